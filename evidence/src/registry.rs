//! The signed list of producers' keys, and what each may sign.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::signed::schema_version;
use crate::turn::Role;

schema_version!(RegistryVersion = "sealpipe.key_registry.v1");

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    pub schema_version: RegistryVersion,
    pub policy_version: String,
    pub keys: Vec<Key>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub producer_id: String,
    pub key_id: String,
    /// The 32 raw bytes of an Ed25519 key.
    pub public_key_b64: String,
    pub purpose: Purpose,
    /// The roles that a `turns` key may sign as.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<Role>,
    /// Inclusive bounds on the time inside what it signs. Overlap two keys' bounds to rotate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_after: Option<Timestamp>,
    /// Nothing that it signed counts any more, whatever time that claims.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub revoked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Turns,
    Manifests,
    Canaries,
    Gates,
}

impl Registry {
    /// What is wrong with it, beyond its shape.
    pub fn check(&self) -> Result<(), String> {
        let mut names = std::collections::BTreeSet::new();
        let mut purposes = std::collections::BTreeMap::new();
        for key in &self.keys {
            let problem = if key.public_key().is_none() {
                "is not 32 bytes in base64"
            } else if !names.insert((&key.producer_id, &key.key_id)) {
                "is listed twice"
            } else if *purposes.entry(&key.public_key_b64).or_insert(key.purpose) != key.purpose {
                "is also listed for another purpose"
            } else if key.roles.is_empty() == (key.purpose == Purpose::Turns) {
                "needs `roles` if its purpose is \"turns\", and otherwise has none"
            } else if key.not_before.zip(key.not_after).is_some_and(|(from, to)| from > to) {
                "ends before it begins"
            } else {
                continue;
            };
            return Err(format!("the key {:?} of {:?} {problem}", key.key_id, key.producer_id));
        }
        Ok(())
    }
}

impl Key {
    pub fn public_key(&self) -> Option<[u8; 32]> {
        BASE64_STANDARD.decode(&self.public_key_b64).ok()?.try_into().ok()
    }

    pub fn serves(&self, purpose: Purpose) -> bool {
        self.purpose == purpose && !self.revoked
    }

    pub fn is_valid_at(&self, time: Timestamp) -> bool {
        self.not_before.is_none_or(|from| from <= time)
            && self.not_after.is_none_or(|to| time <= to)
    }
}
