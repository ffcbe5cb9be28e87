//! The one writer of evidence.
//!
//! - It never replaces an object. Writing the same bytes again gives the first write's receipt.
//! - A receipt means that the very version was read back, with the right digest and, in a bucket,
//!   with the COMPLIANCE lock, legal hold and encryption that were asked for.

use std::io::{BufRead, BufReader};

use aws_lc_rs::digest::{self, SHA256};
use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Backend, Error, ErrorKind, Metadata, Object, Store};

/// How far the service's clock may be from ours before it refuses our signatures.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(15);

/// How a bucket is to protect an object. A folder can do none of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lock {
    /// `None` leaves it to the bucket's default retention, which must be in COMPLIANCE mode.
    pub retain_until: Option<Timestamp>,
    pub legal_hold: bool,
    /// `None` leaves it to the bucket's default encryption.
    pub kms_key_id: Option<String>,
}

/// What was read back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub uri: String,
    pub version_id: Option<String>,
    /// In hex.
    pub sha256: String,
    pub bytes: u64,
    pub retained_until: Option<Timestamp>,
    pub legal_hold: bool,
    pub kms_key_id: Option<String>,
    pub read_back_at: Timestamp,
}

impl Store {
    /// Fails with [`ErrorKind::Exists`] if other bytes have the key.
    pub fn put_locked(
        &self,
        key: &str,
        body: impl Into<Bytes>,
        content_type: &str,
        lock: &Lock,
    ) -> Result<Receipt, Error> {
        let body = body.into();
        let sha256 = digest::digest(&SHA256, &body);
        let (is_new, version) = self.on(key, |backend| match backend {
            Backend::Folder(folder) => Ok((folder.create(key, &body)?, None)),
            Backend::S3(bucket) => {
                let version =
                    bucket.create(key, body.clone(), sha256.as_ref(), content_type, lock)?;
                Ok((version.is_some(), version))
            }
        })?;
        let mut stored = self.get(key, version.as_deref())?;
        self.on(key, |backend| {
            match (holds(&mut stored, &body)?, is_new) {
                (true, _) => {}
                (false, true) => return Err(unconfirmed("other bytes came back")),
                (false, false) => {
                    return Err(ErrorKind::Exists.because("another object has this key"));
                }
            }
            if matches!(backend, Backend::S3(_)) {
                lock.confirm(&stored.metadata, is_new)?;
            }
            let Metadata { version_id, length, retain_until, legal_hold, kms_key_id, .. } =
                stored.metadata;
            Ok(Receipt {
                uri: self.location.uri(key),
                version_id,
                sha256: hex::encode(sha256),
                bytes: length,
                retained_until: retain_until,
                legal_hold,
                kms_key_id,
                read_back_at: Timestamp::now(),
            })
        })
    }
}

fn holds(stored: &mut Object, mut expected: &[u8]) -> Result<bool, Error> {
    let mut stored = BufReader::with_capacity(128 << 10, stored);
    loop {
        let part = stored.fill_buf().map_err(|error| ErrorKind::Outage.because(error))?;
        let length = part.len();
        match expected.strip_prefix(part) {
            Some(rest) if length > 0 => expected = rest,
            rest => return Ok(rest.is_some_and(<[u8]>::is_empty)),
        }
        stored.consume(length);
    }
}

impl Lock {
    pub(crate) fn confirm(&self, stored: &Metadata, is_new: bool) -> Result<(), Error> {
        let now = Timestamp::now();
        // An earlier write of these bytes counts if it was locked for as long, from its own time.
        let age = match stored.modified {
            Some(modified) if !is_new => now.duration_since(modified).abs() + CLOCK_SKEW,
            _ => SignedDuration::ZERO,
        };
        let least = self.retain_until.unwrap_or(now).checked_sub(age).unwrap_or(Timestamp::MIN);
        if stored.version_id.is_none() || !stored.is_immutable_until(least) {
            return Err(unconfirmed(
                "it shows no COMPLIANCE lock of the length asked for; check that the bucket has \
                 Object Lock, and that this identity has s3:GetObjectRetention",
            ));
        }
        if self.legal_hold && !stored.legal_hold {
            return Err(unconfirmed(
                "it shows no legal hold; check that this identity has s3:GetObjectLegalHold",
            ));
        }
        // The service names a key by its ARN, which an alias is no part of.
        let is_ours = |asked: &str| {
            stored
                .kms_key_id
                .as_ref()
                .is_some_and(|used| !is_new || used.ends_with(asked) || asked.contains("alias/"))
        };
        match self.kms_key_id.as_deref() {
            Some(asked) if !is_ours(asked) => {
                Err(unconfirmed("it is not encrypted with the KMS key"))
            }
            _ => Ok(()),
        }
    }
}

fn unconfirmed(problem: &str) -> Error {
    ErrorKind::Unconfirmed.because(format!("it was written, but {problem}"))
}
