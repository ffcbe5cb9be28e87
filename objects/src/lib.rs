//! Objects in a folder or an S3 bucket, and the one writer of locked objects.
//!
//! - Every call blocks, and may be made from any thread. None retries.
//! - A key never leads out of its location: `..`, symbolic links and redirects are refused.
//! - An object is never replaced, and a write succeeds only once it has been read back.
//! - An error tells an absent object from a denied one and from an outage.

mod error;
mod folder;
mod location;
mod lock;
mod s3;
#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

pub use error::{Error, ErrorKind};
use jiff::Timestamp;
pub use location::{Location, ObjectUri};
pub use lock::{Lock, Receipt};
pub use s3::{Bucket, BucketSettings, S3Options};
use sealpipe_core::OptionError;

use crate::folder::Folder;
use crate::location::check_key;

/// An open location. Keys are relative to it.
#[derive(Clone)]
pub struct Store {
    location: Location,
    backend: Backend,
}

#[derive(Clone)]
enum Backend {
    Folder(Folder),
    S3(Arc<Bucket>),
}

/// What is known of one version of an object. A file has only a length and a time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    /// `None` in a folder, or in a bucket that kept no versions when it was written.
    pub version_id: Option<String>,
    pub length: u64,
    pub modified: Option<Timestamp>,
    pub content_type: Option<String>,
    pub content_encoding: Option<String>,
    /// This and `retain_until` are shown only to an identity with `s3:GetObjectRetention`.
    pub lock_mode: Option<LockMode>,
    pub retain_until: Option<Timestamp>,
    /// Shown only to an identity with `s3:GetObjectLegalHold`.
    pub legal_hold: bool,
    pub kms_key_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    Compliance,
    Governance,
}

impl Metadata {
    /// Whether nobody can delete this version before `time`.
    pub fn is_immutable_until(&self, time: Timestamp) -> bool {
        self.lock_mode == Some(LockMode::Compliance) && self.retain_until >= Some(time)
    }
}

/// An object's stored bytes, as they arrive. A read that fails is an outage.
pub struct Object {
    pub metadata: Metadata,
    body: Box<dyn Read + Send>,
}

impl Read for Object {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer)
    }
}

/// A version, or a delete marker, in a listing.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    pub version_id: Option<String>,
    pub length: u64,
    pub is_delete_marker: bool,
}

pub type Entries<'a> = Box<dyn Iterator<Item = Result<Entry, Error>> + 'a>;

impl Store {
    /// Checks the options and touches nothing. A relative folder starts at `base_dir`.
    pub fn open(location: &Location, s3: &S3Options, base_dir: &Path) -> Result<Self, OptionError> {
        Ok(match location {
            Location::Folder(path) => {
                let root = base_dir.join(path).components().collect::<std::path::PathBuf>();
                Self {
                    location: Location::Folder(root.clone()),
                    backend: Backend::Folder(Folder(root)),
                }
            }
            Location::S3 { bucket, prefix } => {
                let bucket = Bucket::new(bucket, prefix, s3, base_dir)?;
                Self { location: location.clone(), backend: Backend::S3(Arc::new(bucket)) }
            }
        })
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// What only a bucket can do. `None` for a folder, which has no versions and no locks.
    pub fn bucket(&self) -> Option<&Bucket> {
        match &self.backend {
            Backend::Folder(_) => None,
            Backend::S3(bucket) => Some(bucket),
        }
    }

    /// With no version, the current one. A folder has no versions, so any that is named is absent.
    pub fn get(&self, key: &str, version: Option<&str>) -> Result<Object, Error> {
        self.on(key, |backend| match backend {
            Backend::Folder(folder) => folder.get(key, version),
            Backend::S3(bucket) => bucket.get(key, version),
        })
    }

    pub fn head(&self, key: &str, version: Option<&str>) -> Result<Metadata, Error> {
        self.on(key, |backend| match backend {
            Backend::Folder(folder) => Ok(folder.get(key, version)?.metadata),
            Backend::S3(bucket) => bucket.head(key, version),
        })
    }

    /// A whole object, unless it is longer than `max_bytes`.
    pub fn read(
        &self,
        key: &str,
        version: Option<&str>,
        max_bytes: u64,
    ) -> Result<(Metadata, Vec<u8>), Error> {
        let Object { metadata, body } = self.get(key, version)?;
        self.on(key, |_| {
            if metadata.length > max_bytes {
                return Err(
                    ErrorKind::TooLarge.because(format!("it is longer than {max_bytes} bytes"))
                );
            }
            let mut bytes = Vec::with_capacity(metadata.length as usize);
            match body.take(metadata.length).read_to_end(&mut bytes) {
                Ok(length) if length as u64 == metadata.length => Ok((metadata, bytes)),
                Ok(_) => Err(ErrorKind::Outage.because("it ended early")),
                Err(error) => Err(ErrorKind::Outage.because(error)),
            }
        })
    }

    /// Every version and delete marker whose key starts with `prefix`, fetched a page at a time.
    /// Keys ascend, and a key's newest version comes before its older ones.
    pub fn list(&self, prefix: &str) -> Entries<'_> {
        let entries: Entries<'_> = match &self.backend {
            Backend::Folder(folder) => match folder.list(prefix) {
                Ok(entries) => Box::new(entries.into_iter().map(Ok)),
                Err(error) => Box::new(std::iter::once(Err(error))),
            },
            Backend::S3(bucket) => Box::new(bucket.list(prefix)),
        };
        Box::new(entries.map(|entry| entry.map_err(|error| error.about(&self.location))))
    }

    /// Frees the space of writes to a folder that a crash cut short. No listing shows them.
    pub fn remove_partial_writes(&self) {
        if let Backend::Folder(folder) = &self.backend {
            folder.remove_partial_writes();
        }
    }

    fn on<T>(
        &self,
        key: &str,
        action: impl FnOnce(&Backend) -> Result<T, Error>,
    ) -> Result<T, Error> {
        check_key(key)
            .and_then(|()| action(&self.backend))
            .map_err(|error| error.about(self.location.uri(key)))
    }
}
