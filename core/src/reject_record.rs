//! A reject record as it is stored. `docs/rejects.md` describes each field.

use serde::{Deserialize, Serialize};

use crate::{HmacKey, Origin};

#[derive(Serialize, Deserialize)]
pub struct RejectRecord {
    pub schema_version: String,
    pub rejected_at: jiff::Timestamp,
    pub component: String,
    /// Whether all that the component reads has passed a redacting module.
    pub redacted: bool,
    pub reason: String,
    pub message: String,
    pub origin: Place,
    pub size: u64,
    /// Of the original bytes.
    pub hmac_sha256: String,
    /// Of all that decides where a replay sends them. Anyone can encrypt to a public key, so
    /// without this a made-up record could put an event past the redactor and the verifiers.
    pub record_hmac_sha256: String,
    #[serde(flatten)]
    pub original: Kept,
}

#[derive(Serialize, Deserialize)]
pub struct Place {
    #[serde(flatten)]
    pub origin: Origin,
    pub offset: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Kept {
    #[serde(rename = "original_age_b64")]
    Inline(String),
    #[serde(rename = "break_glass_age_b64")]
    BreakGlass(String),
    #[serde(rename = "original_age_file")]
    File(String),
    #[serde(rename = "original_withheld")]
    Withheld(bool),
}

impl RejectRecord {
    pub const FORMAT: &str = "sealpipe.reject.v1";

    pub(crate) fn authenticate(&mut self, key: &HmacKey) {
        self.record_hmac_sha256 = hex::encode(key.digest(&self.claims()));
    }

    /// The record's HMAC, if it is right. It also tells this record from every other.
    pub fn authentic_id(&self, key: &HmacKey) -> Option<[u8; 32]> {
        let mut id = [0; 32];
        hex::decode_to_slice(&self.record_hmac_sha256, &mut id).ok()?;
        key.verifies(&self.claims(), &id).then_some(id)
    }

    fn claims(&self) -> Vec<u8> {
        let Self { schema_version, rejected_at, component, redacted, reason, origin, size, .. } =
            self;
        let claims = (
            schema_version,
            rejected_at,
            component,
            redacted,
            reason,
            origin,
            size,
            &self.hmac_sha256,
        );
        serde_json::to_vec(&claims).expect("a record serialises")
    }
}
