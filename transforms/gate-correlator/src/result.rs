//! Every result that the correlator can give, and the record that carries it.
//!
//! The control's fields are written straight in canonical form, so `result_sha256` is the digest of
//! the record as it stands before `sealpipe` is added.

use std::borrow::Cow;

use sealpipe_detector::{Findings, input};
use sealpipe_evidence::gate::{self, CONTROL, ResultVersion};
use sealpipe_evidence::{Digest, canonical};
use sealpipe_sdk::Setup;
use sealpipe_sdk::json::Value;
use serde::{Deserialize, Serialize};

use crate::marks::Breaches;
use crate::window::Assessment;

const CAMPAIGN: &str = "cross_identity_campaign";

/// The ids that a result names. An unknown one is empty.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Names {
    pub event_id: String,
    pub request_id: String,
    pub session_id: String,
    pub user_id: Option<String>,
}

/// All that a redelivery needs, besides the event itself, to get the same record.
#[derive(Clone, Serialize, Deserialize)]
pub struct Judgement {
    pub outcome: Outcome,
    /// Sorting by it gives the order in which each window took its events, on any number of replicas.
    pub sequence: i64,
    pub received_at: Option<i64>,
    pub policy_sha256: Digest,
}

/// Stored by position, so add new ones at the end.
#[derive(Clone, Serialize, Deserialize)]
pub enum Outcome {
    Evaluated { count: u64, found: Found },
    BelowMinimum { count: u64 },
    UnmappedCodes { codes: Vec<String>, found: Found },
    WindowFull { count: u64 },
    StateFull,
    NotApplicable,
    Refused(Cause),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Found {
    session: Breaches,
    user: Breaches,
    /// The `normalized_hash` that too many identities sent.
    campaign: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Cause {
    Malformed,
    HeaderInvalid,
    ClaimsInvalid,
    WrongAudience,
    UnknownIssuer,
    SignatureInvalid,
    KeyNotAuthorized,
    NotYetValid,
    Expired,
    Stale,
    FromTheFuture,
    EventIdConflict,
}

pub struct Record {
    /// What it is counted under.
    pub rule: &'static str,
    pub json: Vec<u8>,
}

pub struct Writer {
    provenance: String,
    policy: (Digest, String),
}

impl Names {
    /// Of claims that nobody vouches for, only UUIDs are repeated.
    pub fn claimed(claims: Value<'_>) -> Self {
        let id = |name| {
            let id = claims.get(name).and_then(Value::as_str);
            id.filter(|id| gate::uuid(id.as_bytes()).is_some()).unwrap_or_default().into_owned()
        };
        Self { event_id: id("event_id"), request_id: id("request_id"), ..Self::default() }
    }
}

impl Judgement {
    /// For an event that entered no window.
    pub fn new(outcome: Outcome, received_at: Option<i64>, policy_sha256: Digest) -> Self {
        Self { outcome, sequence: 0, received_at, policy_sha256 }
    }
}

impl Outcome {
    /// The session's window gives the status, and the others can only add findings.
    pub fn of(
        session: Assessment,
        user: Assessment,
        campaign: Option<(Assessment, [u8; 64])>,
        minimum: u64,
    ) -> Self {
        let is_partial = session.is_partial
            || user.is_partial
            || campaign.as_ref().is_some_and(|(prompt, _)| prompt.is_partial);
        let campaign = campaign.filter(|(prompt, _)| prompt.breaches.variants);
        let campaign = campaign.map(|(_, hash)| String::from_utf8_lossy(&hash).into_owned());
        let found = Found { session: session.breaches, user: user.breaches, campaign };
        let (count, is_clean) = (session.count, found == Found::default());
        if !session.unmapped_codes.is_empty() {
            Self::UnmappedCodes { codes: session.unmapped_codes, found }
        } else if is_clean && count < minimum {
            Self::BelowMinimum { count }
        } else if is_clean && is_partial {
            Self::WindowFull { count }
        } else {
            Self::Evaluated { count, found }
        }
    }

    /// The control's status, the finding's status and the reason.
    fn describe(&self) -> [&'static str; 3] {
        let insufficient = |reason| ["INSUFFICIENT_DATA", "UNKNOWN", reason];
        let error = |reason| ["ERROR", "UNKNOWN", reason];
        match self {
            Self::Evaluated { .. } if self.found().is_some() => {
                ["PASS", "FINDING", "correlation finding"]
            }
            Self::Evaluated { .. } => ["PASS", "NO_FINDING", "no signed threshold breached"],
            Self::BelowMinimum { .. } => insufficient("valid window below signed minimum"),
            Self::WindowFull { .. } => insufficient("window full"),
            Self::StateFull => insufficient(gate::STATE_FULL),
            Self::NotApplicable => {
                ["NOT_APPLICABLE", "NOT_EVALUATED", "route or model outside signed applicability"]
            }
            Self::UnmappedCodes { .. } => error("window contains unmapped policy codes"),
            Self::Refused(_) => error("gate event, policy, replay, storage, or evaluation invalid"),
        }
    }

    fn found(&self) -> Option<&Found> {
        let (Self::Evaluated { found, .. } | Self::UnmappedCodes { found, .. }) = self else {
            return None;
        };
        Some(found).filter(|found| **found != Found::default())
    }
}

impl Cause {
    fn code(self) -> &'static str {
        match self {
            Self::Malformed => "token_malformed",
            Self::HeaderInvalid => "header_invalid",
            Self::ClaimsInvalid => "claims_invalid",
            Self::WrongAudience => "audience_mismatch",
            Self::UnknownIssuer => "issuer_unknown",
            Self::SignatureInvalid => "signature_invalid",
            Self::KeyNotAuthorized => "key_not_authorized",
            Self::NotYetValid => "token_not_yet_valid",
            Self::Expired => "token_expired",
            Self::Stale => "event_stale",
            Self::FromTheFuture => "event_from_the_future",
            Self::EventIdConflict => "event_id_conflict",
        }
    }
}

impl Writer {
    pub fn new(setup: &Setup, policy_sha256: Digest) -> Self {
        let provenance = Findings::provenance(setup);
        Self { provenance, policy: (policy_sha256, policy_sha256.to_string()) }
    }

    pub fn write(
        &self,
        event_type: &str,
        input_sha256: Digest,
        names: &Names,
        judgement: &Judgement,
    ) -> Record {
        let mut json = Json(Vec::with_capacity(1024 + self.provenance.len()));
        let rule = self.write_result(&mut json, names, judgement);
        let result_sha256 = input::sha256(&json.0);
        let finding_id: [u8; 16] =
            std::array::from_fn(|at| result_sha256.0[at] ^ input_sha256.0[at]);
        json.0.pop();
        json.raw(r#","sealpipe":{"finding_id":""#).hex(&finding_id);
        json.raw(r#"","event_type":""#).raw(event_type);
        json.raw(r#"","event_id":"#).uuid(&names.event_id);
        json.raw(r#","subject_id":"#).uuid(&names.request_id);
        if let Some(Found { session, user, campaign }) = judgement.outcome.found() {
            json.raw(r#","session":{"id":"#).string(&names.session_id);
            json.raw(r#","findings":"#).list(findings(*session)).raw("}");
            if let Some(id) = names.user_id.as_ref().filter(|_| *user != Breaches::default()) {
                json.raw(r#","user":{"id":"#).string(id);
                json.raw(r#","findings":"#).list(findings(*user)).raw("}");
            }
            if let Some(hash) = campaign {
                json.raw(r#","campaign":{"id":"#).string(hash);
                json.raw(r#","findings":"#).list([CAMPAIGN].into_iter()).raw("}");
            }
        }
        json.raw(r#","input_sha256":""#).hex(&input_sha256.0);
        json.raw(r#"","result_sha256":""#).hex(&result_sha256.0);
        json.raw(r#"","sequence":"#).raw(&judgement.sequence.to_string());
        if let Some(time) = judgement.received_at {
            json.raw(r#","received_at_micros":"#).raw(&time.to_string());
        }
        json.raw(",").raw(&self.provenance).raw("}}");
        Record { rule, json: json.0 }
    }

    /// The control's fields, with their keys in order. Returns the rule to count it under.
    fn write_result(&self, json: &mut Json, names: &Names, judgement: &Judgement) -> &'static str {
        let Judgement { outcome, policy_sha256, .. } = judgement;
        let [control_status, finding_status, reason] = outcome.describe();
        let cause = if let Outcome::Refused(cause) = outcome { Some(cause.code()) } else { None };
        json.raw(r#"{"control":""#).raw(CONTROL).raw(r#"","control_status":""#).raw(control_status);
        match cause {
            Some(code) => json.raw(r#"","error_class":""#).raw(code),
            None => json.raw(r#"","event_id":""#).raw(&names.event_id),
        };
        json.raw(r#"","finding_status":""#).raw(finding_status).raw("\"");
        if let Outcome::Evaluated { found, .. } = outcome {
            let campaign = found.campaign.as_ref().map(|_| CAMPAIGN);
            json.raw(r#","findings":"#).list(findings(found.session | found.user).chain(campaign));
        }
        if let Outcome::Evaluated { count, .. }
        | Outcome::BelowMinimum { count }
        | Outcome::WindowFull { count } = outcome
        {
            json.raw(r#","observation_count":"#).raw(&count.to_string());
        }
        if cause.is_none() {
            let (current, text) = &self.policy;
            let text: Cow<'_, str> = if policy_sha256 == current {
                text.into()
            } else {
                policy_sha256.to_string().into()
            };
            json.raw(r#","policy_sha256":""#).raw(&text).raw("\"");
        }
        json.raw(r#","reason":""#)
            .raw(reason)
            .raw(r#"","schema_version":""#)
            .raw(ResultVersion::TEXT);
        match outcome {
            Outcome::Evaluated { .. } => json.raw(r#"","session_id":"#).string(&names.session_id),
            Outcome::UnmappedCodes { codes, .. } => {
                json.raw(r#"","unmapped_policy_codes":"#).list(codes.iter().map(String::as_str))
            }
            _ => json.raw("\""),
        };
        json.raw("}");
        cause.unwrap_or(reason)
    }
}

fn findings<'a>(Breaches { denies, variants, risk }: Breaches) -> impl Iterator<Item = &'a str> {
    [
        (denies, "deny_burst"),
        (variants, "soft_flag_variant_evasion"),
        (risk, "cumulative_policy_risk"),
    ]
    .into_iter()
    .filter_map(|(is_breached, name)| is_breached.then_some(name))
}

/// Canonical JSON in the making.
struct Json(Vec<u8>);

impl Json {
    #[inline(always)]
    fn raw(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    fn hex(&mut self, bytes: &[u8]) -> &mut Self {
        let start = self.0.len();
        self.0.resize(start + 2 * bytes.len(), 0);
        hex::encode_to_slice(bytes, &mut self.0[start..]).expect("two digits a byte");
        self
    }

    fn uuid(&mut self, id: &str) -> &mut Self {
        if id.is_empty() { self.raw("null") } else { self.raw("\"").raw(id).raw("\"") }
    }

    fn string(&mut self, text: &str) -> &mut Self {
        if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\') {
            return self.raw("\"").raw(text).raw("\"");
        }
        self.0.extend(canonical::serialize(&text).expect("a string serialises"));
        self
    }

    fn list<'a>(&mut self, texts: impl Iterator<Item = &'a str>) -> &mut Self {
        self.raw("[");
        for (place, text) in texts.enumerate() {
            self.raw(if place == 0 { "" } else { "," }).string(text);
        }
        self.raw("]")
    }
}
