//! The records of prompt canaries, AID-D-001.004. `docs/modules/canary-evaluator.md` shows the events.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::signed::schema_version;

pub const CONTROL: &str = "AID-D-001.004";
/// The `event_type` of an event whose `signed` holds an [`Issued`].
pub const ISSUED_EVENT: &str = "canary_issued";
/// The `event_type` of an event whose `signed` holds a [`Response`], beside `value`, and `response` or `response_b64`.
pub const RESPONSE_EVENT: &str = "canary_response";
/// The two fields of a model's reply.
pub const ANSWER_FIELD: &str = "answer";
pub const CHALLENGE_FIELD: &str = "_integrity_challenge";

schema_version!(IssuedVersion = "sealpipe.canary_issued.v1");
schema_version!(ResponseVersion = "sealpipe.canary_response.v1");
schema_version!(PolicyVersion = "sealpipe.canary_policy.v1");
schema_version!(ProfileVersion = "sealpipe.canary_capability_profile.v1");
schema_version!(ResultVersion = "aidefend.d001004-result.v1");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issued {
    pub schema_version: IssuedVersion,
    pub request_id: String,
    pub value_sha256: Digest,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    pub route: String,
    pub model: String,
    /// Of the policy and the capability profile that the issuer went by.
    pub policy_digest: Digest,
    pub capability_digest: Digest,
    pub producer_id: String,
    pub key_id: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Response {
    pub schema_version: ResponseVersion,
    pub response_id: String,
    pub responded_at: Timestamp,
    pub issued: Issued,
    pub response_sha256: Digest,
    pub producer_id: String,
    pub key_id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub schema_version: PolicyVersion,
    pub policy_version: String,
    /// The longest that a challenge may live.
    pub ttl_seconds: u32,
}

/// The routes and models that give strict structured output with a backend-only field.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CapabilityProfile {
    pub schema_version: ProfileVersion,
    pub policy_version: String,
    pub supported: Vec<Supported>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Supported {
    pub route: String,
    pub model: String,
}

impl CapabilityProfile {
    pub fn supports(&self, route: &str, model: &str) -> bool {
        self.supported.iter().any(|supported| supported.route == route && supported.model == model)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ControlStatus {
    Pass,
    Fail,
    InsufficientData,
    NotApplicable,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum FindingStatus {
    Finding,
    NoFinding,
    Unknown,
}

/// An id or digest that is not known is the empty string.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Evaluation {
    pub schema_version: ResultVersion,
    pub control: &'static str,
    pub request_id: String,
    pub control_status: ControlStatus,
    pub finding_status: FindingStatus,
    pub reason: &'static str,
    pub challenge_sha256: String,
    pub response_sha256: String,
    pub policy_digest: String,
    pub capability_digest: String,
}
