//! The records of turn-chain integrity, AID-D-004.005. `docs/modules/chain-verifier.md` shows the events.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::artifact::Artifact;
use crate::signed::schema_version;

pub const CONTROL: &str = "AID-D-004.005";
/// The `event_type` of an event with `conversation_id`, `envelope`, and `content` or `content_b64`.
pub const TURN_EVENT: &str = "turn";
/// The `event_type` of an event whose `signed` holds a [`Manifest`].
pub const MANIFEST_EVENT: &str = "turn_manifest";
/// What the first turn gives as its predecessor.
pub const ROOT: Digest = Digest([0; 32]);

schema_version!(TurnVersion = "aidefend.turn_envelope.v1");
schema_version!(ManifestVersion = "sealpipe.turn_manifest.v1");
schema_version!(PolicyVersion = "sealpipe.turn_chain_policy.v1");
schema_version!(FindingVersion = "aidefend.turn_chain_finding.v1");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    System,
    Developer,
    User,
    Assistant,
    Tool,
}

/// An envelope's payload. An envelope's digest covers the canonical JSON of payload and signature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Turn {
    pub schema_version: TurnVersion,
    pub conversation_id: String,
    pub turn_id: String,
    pub turn_index: u64,
    pub prev_envelope_sha256: Digest,
    pub producer_id: String,
    pub role: Role,
    pub content_type: String,
    pub content_sha256: Digest,
    pub request_id: String,
    pub issued_at: Timestamp,
    pub key_id: String,
}

/// What a trusted assembler is about to put in a prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub schema_version: ManifestVersion,
    pub conversation_id: String,
    pub assembly_id: String,
    /// How many turns there should be, by the assembler's own count.
    pub expected_turn_count: i64,
    /// The envelopes that it has, in the order that it will use them.
    pub envelope_sha256s: Vec<Digest>,
    /// The digest of the content that it holds for each, which shows a change made after a turn was sent.
    pub content_sha256s: Option<Vec<Digest>>,
    /// How many of the last turns are new in this assembly, and so have to be fresh.
    pub new_turn_count: u64,
    /// Every object that those turns refer to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Artifact>,
    pub policy_version: String,
    pub issued_at: Timestamp,
    pub producer_id: String,
    pub key_id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub schema_version: PolicyVersion,
    pub policy_version: String,
    pub max_age_seconds: u32,
    pub max_future_skew_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    Finding,
    NoFinding,
    InsufficientData,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub schema_version: FindingVersion,
    pub control_id: &'static str,
    pub conversation_id: String,
    pub status: Status,
    pub reason: &'static str,
    pub expected_turn_count: i64,
    pub verified_turn_count: usize,
    pub failing_turn_id: Option<String>,
    pub chain_head_sha256: Option<Digest>,
    pub evidence_sha256s: Vec<Digest>,
}
