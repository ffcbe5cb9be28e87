//! How a bucket is set up.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Bucket, lock_mode};
use crate::{Error, ErrorKind, LockMode};

#[derive(Clone, Debug, PartialEq)]
pub struct BucketSettings {
    pub is_versioned: bool,
    pub has_object_lock: bool,
    /// The lock of an object that is written with none, and its length in days.
    pub default_retention: Option<(LockMode, u32)>,
    /// Such as `aws:kms`.
    pub default_encryption: Option<String>,
    pub default_kms_key_id: Option<String>,
}

/// The three documents have no element in common but `Rule`, so one shape reads them all.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Document {
    status: String,
    object_lock_enabled: String,
    rule: Rule,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Rule {
    default_retention: Retention,
    apply_server_side_encryption_by_default: Encryption,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Retention {
    mode: String,
    days: u32,
    years: u32,
}

#[derive(Default, Deserialize)]
struct Encryption {
    #[serde(rename = "SSEAlgorithm")]
    algorithm: Option<String>,
    #[serde(rename = "KMSMasterKeyID")]
    key_id: Option<String>,
}

impl Bucket {
    pub fn settings(&self) -> Result<BucketSettings, Error> {
        let versioning: Document = self.setting("versioning")?;
        let lock: Document = self.setting("object-lock")?;
        let encryption =
            self.setting::<Document>("encryption")?.rule.apply_server_side_encryption_by_default;
        let Retention { mode, days, years } = lock.rule.default_retention;
        Ok(BucketSettings {
            is_versioned: versioning.status == "Enabled",
            has_object_lock: lock.object_lock_enabled == "Enabled",
            default_retention: lock_mode(&mode)
                .map(|mode| (mode, days.max(years.saturating_mul(365)))),
            default_encryption: encryption.algorithm,
            default_kms_key_id: encryption.key_id,
        })
    }

    fn setting<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T, Error> {
        match self.client.query(&[(name, "")]) {
            Err(error) if error.kind == ErrorKind::Absent => Ok(T::default()),
            result => {
                result.map_err(|error| error.about(format!("the {name} setting of the bucket")))
            }
        }
    }
}
