//! The records of RAG chunk integrity, AID-H-020.001. `docs/modules/chunk-verifier.md` shows the events.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use sealpipe_json::{Kind, Value};
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::signed::schema_version;

pub const CONTROL: &str = "AID-H-020.001";
/// The `event_type` of an event with `request_id` and `chunks`.
pub const RETRIEVAL_EVENT: &str = "rag_retrieval";
/// The control's verifier reads no manifest outside this folder, whatever the policy's prefix.
pub const KEY_ROOT: &str = "chunks/";
pub const MAX_MANIFEST_BYTES: u32 = 16 << 10;

schema_version!(PolicyVersion = "aidefend.rag-integrity-policy.v1");
schema_version!(SignersVersion = "sealpipe.chunk_signers.v1");
schema_version!(RecordVersion = "aidefend.rag-chunk-record.v1");
schema_version!(EnvelopeVersion = "aidefend.rag-chunk-envelope.v1");
schema_version!(VerificationVersion = "aidefend.rag-chunk-verification.v1");
schema_version!(DecisionVersion = "sealpipe.retrieval_decision.v1");
schema_version!(Algorithm = "ECDSA_SHA_256");
schema_version!(Dtype = "float32-little-endian");

/// What precedes the point in the SubjectPublicKeyInfo of every uncompressed P-256 key.
const P256_SPKI_START: &[u8] =
    b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub schema_version: PolicyVersion,
    pub policy_version: String,
    pub manifest_bucket: String,
    pub manifest_key_prefix: String,
    pub signing_kms_key_id: String,
    pub storage_kms_key_id: String,
    pub trusted_signing_kms_key_ids: Vec<String>,
    pub retention_seconds: u32,
    pub minimum_remaining_retention_seconds: u32,
    pub retention_policy_sha256: String,
}

impl Policy {
    /// What is wrong with it, beyond its shape.
    pub fn check(&self) -> Result<(), &'static str> {
        let texts = [
            &self.policy_version,
            &self.manifest_bucket,
            &self.manifest_key_prefix,
            &self.signing_kms_key_id,
            &self.storage_kms_key_id,
            &self.retention_policy_sha256,
        ];
        let trusted = &self.trusted_signing_kms_key_ids;
        if texts.iter().any(|text| text.is_empty()) {
            Err("one of its texts is empty")
        } else if !trusted.is_sorted_by(|a, b| a < b) {
            Err("`trusted_signing_kms_key_ids` is not sorted, or repeats an id")
        } else if !trusted.contains(&self.signing_kms_key_id) {
            Err("`trusted_signing_kms_key_ids` lacks `signing_kms_key_id`")
        } else if !(1..=self.retention_seconds).contains(&self.minimum_remaining_retention_seconds)
        {
            Err("`minimum_remaining_retention_seconds` is not from 1 to `retention_seconds`")
        } else {
            Ok(())
        }
    }

    /// With one final `/`.
    pub fn key_prefix(&self) -> String {
        format!("{}/", self.manifest_key_prefix.trim_end_matches('/'))
    }
}

/// The public halves of the keys that a [`Policy`] names, so that verifying needs no call to KMS.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signers {
    pub schema_version: SignersVersion,
    pub policy_version: String,
    pub keys: Vec<Signer>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signer {
    pub key_id: String,
    /// A SubjectPublicKeyInfo, as KMS's `GetPublicKey` gives it, or an uncompressed point.
    pub public_key_b64: String,
}

impl Signer {
    /// `None` if it is not a P-256 key.
    pub fn point(&self) -> Option<[u8; 65]> {
        let bytes = BASE64_STANDARD.decode(&self.public_key_b64).ok()?;
        let point = bytes.strip_prefix(P256_SPKI_START).unwrap_or(&bytes);
        point.try_into().ok().filter(|_| point.starts_with(&[4]))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub schema_version: RecordVersion,
    pub chunk_id: String,
    pub source_uri: String,
    pub source_version: String,
    pub chunk_sha256: Digest,
    pub embedding_sha256: Digest,
    pub embedding_dtype: Dtype,
    pub embedding_model_sha256: String,
    pub created_at: String,
}

/// A stored manifest. `signature` is DER in base64, over the canonical JSON of `record`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Envelope {
    pub schema_version: EnvelopeVersion,
    pub record: Record,
    pub record_sha256: Digest,
    pub signing_key_id: String,
    pub signing_algorithm: Algorithm,
    pub signature: String,
}

/// The bytes that `embedding_sha256` covers. `None` unless there are values, and all are finite.
pub fn embedding_bytes(values: impl IntoIterator<Item = f32>) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for value in values {
        bytes.extend(value.is_finite().then_some(value)?.to_le_bytes());
    }
    (!bytes.is_empty()).then_some(bytes)
}

/// A JSON array's numbers as Python and NumPy read them: rounded to 64 bits and then to 32, with
/// the integer `-0` as zero. Anything that is not a number is NaN.
pub fn embedding_values(array: Value<'_>) -> impl Iterator<Item = f32> {
    let value = |element: Value<'_>| match element.raw() {
        b"-0" => 0.0,
        _ => element.as_number::<f64>().map_or(f32::NAN, |number| number as f32),
    };
    (array.kind() == Kind::Array).then(|| array.elements().map(value)).into_iter().flatten()
}

/// A time as Python's `isoformat` writes it.
pub fn isoformat(time: Timestamp) -> String {
    let digits = if time.subsec_microsecond() == 0 { 0 } else { 6 };
    format!("{time:.digits$}").replace('Z', "+00:00")
}
