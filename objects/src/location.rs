//! How places and objects are written.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::{Error, ErrorKind};

const MAX_KEY_BYTES: usize = 1024;

/// A folder (a path or `file:///path`), or `s3://bucket/prefix`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Folder(PathBuf),
    /// The prefix is empty or ends in `/`.
    S3 {
        bucket: String,
        prefix: String,
    },
}

impl FromStr for Location {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let refuse = |problem| Err(ErrorKind::BadKey.because(problem));
        match text.split_once("://") {
            None if !text.is_empty() => Ok(Self::Folder(text.into())),
            Some(("file", path)) if path.starts_with('/') => Ok(Self::Folder(path.into())),
            Some(("s3", rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let is_allowed = |c: u8| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-');
                let is_label = |label: &str| !label.is_empty() && label.bytes().all(is_allowed);
                if !(3..=63).contains(&bucket.len()) || !bucket.split('.').all(is_label) {
                    return refuse(
                        "a bucket's name is 3 to 63 lower-case letters, digits, `.` and `-`",
                    );
                }
                let prefix = match prefix.trim_end_matches('/') {
                    "" => String::new(),
                    prefix => check_key(prefix).map(|()| format!("{prefix}/"))?,
                };
                Ok(Self::S3 { bucket: bucket.into(), prefix })
            }
            _ => refuse("a location is a folder, file:///PATH or s3://BUCKET/PREFIX"),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(formatter),
            Self::S3 { bucket, prefix } => write!(formatter, "s3://{bucket}/{prefix}"),
        }
    }
}

impl Location {
    pub fn uri(&self, key: &str) -> String {
        match self {
            Self::Folder(path) => path.join(key).display().to_string(),
            Self::S3 { .. } => format!("{self}{key}"),
        }
    }

    /// The key of an object that lies inside this location. Only whole path segments match.
    pub fn key_of<'a>(&self, object: &'a ObjectUri) -> Option<&'a str> {
        let key = match (self, &object.bucket) {
            (Self::Folder(root), None) => {
                Path::new(&object.path).strip_prefix(root).ok()?.to_str()?
            }
            (Self::S3 { bucket, prefix }, Some(named)) if bucket == named => {
                object.path.strip_prefix(prefix)?
            }
            _ => return None,
        };
        check_key(key).ok().map(|()| key)
    }
}

/// `s3://bucket/key` or `file:///path`, then `?versionId=ID` if it names a version.
/// As with the AWS CLI, the key is taken as it stands, with no percent-decoding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectUri {
    /// `None` for a file.
    pub bucket: Option<String>,
    pub path: String,
    pub version_id: Option<String>,
}

impl ObjectUri {
    pub fn parse(text: &str) -> Option<Self> {
        let (text, version_id) = match text.rsplit_once("?versionId=") {
            Some((text, id)) => (text, Some(percent_decode_str(id).decode_utf8().ok()?.into())),
            None => (text, None),
        };
        let (bucket, path) = match text.split_once("://")? {
            ("s3", rest) => rest.split_once('/').map(|(bucket, key)| (Some(bucket.into()), key))?,
            ("file", path) if path.starts_with('/') => (None, path),
            _ => return None,
        };
        Some(Self { bucket, path: path.into(), version_id })
    }
}

/// A URL or a file system would take `.`, `..` or an empty segment to mean another object.
pub(crate) fn check_key(key: &str) -> Result<(), Error> {
    let is_plain = !key.split('/').any(|segment| matches!(segment, "" | "." | ".."));
    if is_plain && key.len() <= MAX_KEY_BYTES && !key.chars().any(char::is_control) {
        return Ok(());
    }
    Err(ErrorKind::BadKey.because("a key has at most 1,024 bytes, no control character, and no part that is empty, `.` or `..`"))
}
