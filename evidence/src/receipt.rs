//! What the host signs on a module's behalf.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::signed::schema_version;

schema_version!(ReceiptVersion = "sealpipe.receipt.v1");

/// The payload of a [`Signed`](crate::Signed). The module chooses `statement`, and the host all else.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt<T> {
    pub schema_version: ReceiptVersion,
    /// The SHA-256 of the signing key's SubjectPublicKeyInfo.
    pub key_id: Digest,
    pub module: String,
    pub module_sha256: String,
    /// By option.
    pub policy_sha256s: BTreeMap<String, String>,
    pub issued_at: Timestamp,
    pub statement: T,
}
