//! The few calls of the S3 API that evidence needs.

mod client;
mod listing;
mod settings;

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{RoundMode, TimestampRound, Unit};
use sealpipe_core::OptionError;

pub use self::client::S3Options;
use self::client::{Client, Request};
pub use self::settings::BucketSettings;
use crate::location::check_key;
use crate::{Error, ErrorKind, Lock, LockMode, Metadata, Object};

const VERSION_ID: &str = "x-amz-version-id";
const LOCK_MODE: &str = "x-amz-object-lock-mode";
const RETAIN_UNTIL: &str = "x-amz-object-lock-retain-until-date";
const LEGAL_HOLD: &str = "x-amz-object-lock-legal-hold";
const KMS_KEY_ID: &str = "x-amz-server-side-encryption-aws-kms-key-id";

/// A prefix of a bucket.
pub struct Bucket {
    client: Client,
    prefix: String,
}

impl Bucket {
    pub(crate) fn new(
        bucket: &str,
        prefix: &str,
        options: &S3Options,
        base_dir: &Path,
    ) -> Result<Self, OptionError> {
        Ok(Self { client: Client::new(bucket, options, base_dir)?, prefix: prefix.into() })
    }

    fn request(&self, method: Method, key: &str, version: Option<&str>) -> Result<Request, Error> {
        // The service would read an empty id as no id, and give the current version.
        if version == Some("") {
            return Err(ErrorKind::Absent.because("the version id is empty"));
        }
        let query = version.map(|version| ("versionId", version));
        Ok(Request::new(method, &format!("{}{key}", self.prefix), query.as_slice()))
    }

    pub(crate) fn get(&self, key: &str, version: Option<&str>) -> Result<Object, Error> {
        self.fetch(Method::GET, key, version)
    }

    pub(crate) fn head(&self, key: &str, version: Option<&str>) -> Result<Metadata, Error> {
        Ok(self.fetch(Method::HEAD, key, version)?.metadata)
    }

    fn fetch(&self, method: Method, key: &str, version: Option<&str>) -> Result<Object, Error> {
        let (headers, body) = self.client.send(self.request(method, key, version)?)?;
        let metadata = metadata(&headers)?;
        if version.is_some_and(|asked| metadata.version_id.as_deref().unwrap_or("null") != asked) {
            return Err(ErrorKind::Absent.because("the service gave another version"));
        }
        Ok(Object { metadata, body: Box::new(body) })
    }

    /// The new version's id, or `None` if the key is taken.
    pub(crate) fn create(
        &self,
        key: &str,
        body: Bytes,
        sha256: &[u8],
        content_type: &str,
        lock: &Lock,
    ) -> Result<Option<String>, Error> {
        let mut headers = vec![
            ("content-type", content_type.to_owned()),
            ("if-none-match", "*".into()),
            ("x-amz-sdk-checksum-algorithm", "SHA256".into()),
            ("x-amz-checksum-sha256", BASE64_STANDARD.encode(sha256)),
        ];
        if let Some(until) = lock.retain_until {
            let whole_seconds = TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Ceil);
            let until = until.round(whole_seconds).unwrap_or(until);
            headers.extend([(LOCK_MODE, "COMPLIANCE".into()), (RETAIN_UNTIL, until.to_string())]);
        }
        if lock.legal_hold {
            headers.push((LEGAL_HOLD, "ON".into()));
        }
        if let Some(id) = &lock.kms_key_id {
            headers.extend([
                ("x-amz-server-side-encryption", "aws:kms".into()),
                (KMS_KEY_ID, id.clone()),
            ]);
        }
        let mut request = Request { body, ..self.request(Method::PUT, key, None)? };
        for (name, value) in headers {
            let value = HeaderValue::try_from(value).map_err(|_| {
                ErrorKind::Refused.because(format!("`{name}` cannot hold a control character"))
            })?;
            request.headers.insert(HeaderName::from_static(name), value);
        }
        match self.client.send(request) {
            Ok((headers, _)) => Ok(Some(text(&headers, VERSION_ID).unwrap_or("null").into())),
            Err(error) if error.kind == ErrorKind::Exists => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Asks for a version to be deleted for good. It is how a lock is put to the test.
    pub fn delete_version(&self, key: &str, version: &str) -> Result<(), Error> {
        check_key(key)?;
        self.client.send(self.request(Method::DELETE, key, Some(version))?).map(drop)
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn metadata(headers: &HeaderMap) -> Result<Metadata, Error> {
    let text = |name| text(headers, name);
    let length = text("content-length").and_then(|length| length.parse().ok());
    Ok(Metadata {
        version_id: text(VERSION_ID).filter(|id| *id != "null").map(Into::into),
        length: length.ok_or_else(|| ErrorKind::Outage.because("the answer has no length"))?,
        modified: text("last-modified")
            .and_then(|time| DateTimeParser::new().parse_timestamp(time).ok()),
        content_type: text("content-type").map(Into::into),
        content_encoding: text("content-encoding").map(Into::into),
        lock_mode: text(LOCK_MODE).and_then(lock_mode),
        retain_until: text(RETAIN_UNTIL).and_then(|time| time.parse().ok()),
        legal_hold: text(LEGAL_HOLD) == Some("ON"),
        kms_key_id: text(KMS_KEY_ID).map(Into::into),
    })
}

fn lock_mode(name: &str) -> Option<LockMode> {
    match name {
        "COMPLIANCE" => Some(LockMode::Compliance),
        "GOVERNANCE" => Some(LockMode::Governance),
        _ => None,
    }
}
