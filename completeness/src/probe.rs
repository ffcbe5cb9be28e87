//! The signed events with which a running pipeline proves its own coverage.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use sealpipe_evidence::{Signed, canonical};
use sealpipe_json::Value;
use sealpipe_policy::{PrivateKey, PublicKey};
use serde::{Deserialize, Serialize};
use serde_json::json;

const FORMAT: &str = "sealpipe.probe.v1";

#[derive(Clone, Serialize, Deserialize)]
pub struct Probe {
    schema_version: String,
    pub event_id: String,
    pub issued_at: Timestamp,
}

impl Probe {
    pub fn new(event_id: String, issued_at: Timestamp) -> Self {
        Self { schema_version: FORMAT.into(), event_id, issued_at }
    }

    pub fn event(&self, key: &PrivateKey) -> anyhow::Result<serde_json::Value> {
        let signature_b64 =
            BASE64_STANDARD.encode(key.sign(&canonical::serialize(self)?)?.as_bytes());
        let signed = Signed { payload: self, signature_b64 };
        Ok(
            json!({"schema_version": FORMAT, "event_type": "probe", "event_id": self.event_id, "signed": signed}),
        )
    }
}

/// Whether the event holds a probe with this id, unchanged since the key signed it.
pub(crate) fn is_authentic(event: Value<'_>, id: &[u8], key: &PublicKey) -> bool {
    let check = || {
        let signed = event.get("signed")?;
        let (payload, signature) = (signed.get("payload")?, signed.get("signature_b64")?);
        let is_this_probe =
            payload.get("schema_version")?.is(FORMAT) && *payload.get("event_id")?.decoded() == *id;
        Some(
            is_this_probe
                && key.verifies(
                    &canonical::to_vec(payload).ok()?,
                    &BASE64_STANDARD.decode(signature.decoded()).ok()?,
                ),
        )
    };
    check() == Some(true)
}
