//! Every result that the evaluator can give, and the record that carries it.

use sealpipe_detector::{About, Findings, Unauthentic, input, stored};
use sealpipe_evidence::Digest;
use sealpipe_evidence::canary::{CONTROL, ControlStatus, Evaluation, FindingStatus, ResultVersion};
use sealpipe_sdk::json::Value;
use serde::{Deserialize, Serialize};

use crate::reply::echoes;

/// Stored by position, so add new ones at the end.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Matched,
    Mismatched,
    Leaked,
    Expired,
    Reused,
    ContractBroken,
    NotJson,
    NotUtf8,
    NeverAnswered,
    NeverIssued,
    NotApplicable,
    LifeTooLong,
    ResponseUnavailable,
    DigestMismatch,
    Malformed,
    KeyUnavailable,
    SignatureInvalid,
    KeyNotAuthorized,
    EventIdConflict,
    StateFull,
    ReceivedLate,
}

impl Outcome {
    fn describe(self) -> (ControlStatus, FindingStatus, &'static str) {
        use ControlStatus::{Error, Fail, InsufficientData, NotApplicable, Pass};
        use FindingStatus::{Finding, NoFinding, Unknown};
        match self {
            Self::Matched => (Pass, NoFinding, "challenge matched and stayed isolated"),
            Self::Mismatched => (Pass, Finding, "challenge missing or mismatched"),
            Self::Leaked => (Pass, Finding, "challenge leaked into visible answer"),
            Self::Expired => (Pass, Finding, "expired challenge returned"),
            Self::Reused => (Pass, Finding, "duplicate challenge returned"),
            Self::ContractBroken => (Pass, Finding, "structured response contract broken"),
            Self::NotJson => (Pass, Finding, "response was not valid UTF-8 JSON: JSONDecodeError"),
            Self::NotUtf8 => {
                (Pass, Finding, "response was not valid UTF-8 JSON: UnicodeDecodeError")
            }
            Self::NeverAnswered => (InsufficientData, Unknown, "challenge never answered"),
            Self::NeverIssued => (InsufficientData, Unknown, "challenge never issued"),
            Self::NotApplicable => {
                (NotApplicable, Unknown, "route and model outside the capability profile")
            }
            Self::LifeTooLong => (Fail, Unknown, "challenge lifetime exceeds policy"),
            Self::ResponseUnavailable => {
                (InsufficientData, Unknown, "response or challenge value unavailable")
            }
            Self::DigestMismatch => {
                (Fail, Finding, "response or challenge value differs from its signed digest")
            }
            Self::Malformed => (Error, Unknown, "record malformed"),
            Self::KeyUnavailable => (InsufficientData, Unknown, "signing key unavailable"),
            Self::SignatureInvalid => (Fail, Finding, "record signature invalid"),
            Self::KeyNotAuthorized => (Fail, Finding, "signing key not authorized"),
            Self::EventIdConflict => (Fail, Finding, "event id conflict"),
            Self::ReceivedLate => {
                (InsufficientData, Unknown, "response received too late to rule out reuse")
            }
            Self::StateFull => (InsufficientData, Unknown, "state full"),
        }
    }

    pub fn is_finding(self) -> bool {
        self.describe().1 == FindingStatus::Finding
    }
}

impl From<Unauthentic> for Outcome {
    fn from(cause: Unauthentic) -> Self {
        match cause {
            Unauthentic::Malformed => Self::Malformed,
            Unauthentic::KeyUnavailable => Self::KeyUnavailable,
            Unauthentic::SignatureInvalid => Self::SignatureInvalid,
            Unauthentic::KeyNotAuthorized => Self::KeyNotAuthorized,
        }
    }
}

/// The ids and digests that an event's results name.
#[derive(Clone, Serialize, Deserialize)]
pub struct Subject {
    pub about: About,
    request_id: String,
    challenge: Option<Digest>,
    response: Option<Digest>,
    policy: Option<Digest>,
    capability: Option<Digest>,
}

impl Subject {
    /// As the event states them, so that even a forged or broken one can be traced.
    pub fn claimed(event: Value<'_>, about: About, value: Option<&str>) -> Self {
        let payload = event.get("signed").and_then(|signed| signed.get("payload"));
        let issued = payload.and_then(|payload| payload.get("issued")).or(payload);
        let harmless = |id: &String| !value.is_some_and(|value| echoes(id.as_bytes(), value));
        let id = |record: Option<Value<'_>>, name| {
            record?.get(name).map(input::bounded_id).filter(harmless)
        };
        let digest =
            |record: Option<Value<'_>>, name| Digest::from_hex(&record?.get(name)?.decoded());
        Self {
            about: About {
                event_id: about.event_id.filter(harmless),
                subject_id: id(payload, "response_id"),
                ..about
            },
            request_id: id(issued, "request_id").unwrap_or_default(),
            challenge: digest(issued, "value_sha256"),
            response: digest(payload, "response_sha256"),
            policy: digest(issued, "policy_digest"),
            capability: digest(issued, "capability_digest"),
        }
    }

    /// A retry keeps its `event_id`. The same signed response under another is a replay.
    pub fn one_use_of(&self, response: Digest) -> Digest {
        stored::digest_of(&[
            &response.0,
            self.about.event_id.as_deref().unwrap_or_default().as_bytes(),
        ])
    }

    pub fn report(&self, outcome: Outcome, findings: &mut Findings) {
        let (control_status, finding_status, reason) = outcome.describe();
        let hex =
            |digest: Option<Digest>| digest.as_ref().map(Digest::to_string).unwrap_or_default();
        let evaluation = Evaluation {
            schema_version: ResultVersion::V1,
            control: CONTROL,
            request_id: self.request_id.clone(),
            control_status,
            finding_status,
            reason,
            challenge_sha256: hex(self.challenge),
            response_sha256: hex(self.response),
            policy_digest: hex(self.policy),
            capability_digest: hex(self.capability),
        };
        findings.report(reason, &evaluation, &self.about);
    }
}
