//! The records of gate decision correlation, AID-D-001.006. `docs/modules/gate-correlator.md` shows them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sealpipe_json::{Kind, Value};
use serde::{Deserialize, Serialize};

use crate::canary;
use crate::signed::schema_version;

pub const CONTROL: &str = "AID-D-001.006";
/// The `typ`, `alg` and `aud` of every gate event.
pub const TOKEN_TYPE: &str = "gate-event+jwt";
pub const ALGORITHM: &str = "EdDSA";
pub const AUDIENCE: &str = "aidefend:d001006";
/// Where an event holds its token, unless the config names another field.
pub const DEFAULT_FIELD: &str = "jws";
/// What a result's `event_type` says that it is about.
pub const TOKEN_EVENT: &str = "gate_event";
pub const CANARY_EVENT: &str = "canary_finding";
/// The reason of a result whose event entered no window for want of room.
pub const STATE_FULL: &str = "state full";

const MAX_HEADER_CHARS: usize = 1024;
const SIGNATURE_CHARS: usize = 86;

schema_version!(EventVersion = "aidefend.gate-event.v1");
schema_version!(PolicyVersion = "aidefend.d001006-policy.v1");
schema_version!(ExtensionVersion = "sealpipe.gate_policy_extension.v1");
schema_version!(ResultVersion = "aidefend.d001006-result.v1");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    #[default]
    Allow,
    Deny,
    SoftFlag,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub schema_version: PolicyVersion,
    pub policy_version: String,
    pub applicable_routes: Vec<String>,
    pub applicable_model_prefixes: Vec<String>,
    pub window_seconds: NonZeroU64,
    pub minimum_events: NonZeroU64,
    pub max_event_age_seconds: NonZeroU64,
    pub max_future_skew_seconds: NonZeroU64,
    pub replay_ttl_seconds: NonZeroU64,
    pub deny_burst_threshold: NonZeroU64,
    pub soft_flag_variant_threshold: NonZeroU64,
    pub cumulative_risk_threshold: f64,
    pub policy_code_weights: BTreeMap<String, f64>,
}

/// A document of its own, since the control's policy may have no other field.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Extension {
    pub schema_version: ExtensionVersion,
    pub policy_version: String,
    pub campaign: Option<Campaign>,
    /// What a request's canary finding adds to the risk of its session and its user.
    pub canary_finding_weight: Option<f64>,
}

/// One `normalized_hash` from many identities.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Campaign {
    pub identity_threshold: NonZeroU64,
    pub window_seconds: NonZeroU64,
    /// Count prompts that the gate allowed too, although many people send the same harmless ones.
    #[serde(default)]
    pub include_allowed: bool,
}

impl Policy {
    /// What is wrong with it, beyond its shape.
    pub fn check(&self) -> Result<(), &'static str> {
        let is_a_set = |names: &[String]| {
            let mut seen = BTreeSet::new();
            !names.is_empty() && names.iter().all(|name| !name.is_empty() && seen.insert(name))
        };
        let weights = &self.policy_code_weights;
        if !is_a_set(&self.applicable_routes) {
            Err("`applicable_routes` needs one or more routes, none empty or repeated")
        } else if !is_a_set(&self.applicable_model_prefixes) {
            Err("`applicable_model_prefixes` needs one or more prefixes, none empty or repeated")
        } else if self.cumulative_risk_threshold <= 0.0 {
            Err("`cumulative_risk_threshold` must be above 0")
        } else if weights.is_empty()
            || weights.iter().any(|(code, weight)| code.is_empty() || *weight < 0.0)
        {
            Err("`policy_code_weights` needs one or more named codes, each weighing 0 or more")
        } else {
            Ok(())
        }
    }

    pub fn applies_to(&self, route: &[u8], model: &[u8]) -> bool {
        let prefixes = &self.applicable_model_prefixes;
        self.applicable_routes.iter().any(|listed| listed.as_bytes() == route)
            && prefixes.iter().any(|prefix| model.starts_with(prefix.as_bytes()))
    }
}

impl Extension {
    /// What is wrong with it, beyond its shape.
    pub fn check(&self) -> Result<(), &'static str> {
        if self.canary_finding_weight.is_some_and(|weight| weight <= 0.0) {
            Err("`canary_finding_weight` must be above 0")
        } else if self.campaign.as_ref().is_some_and(|rule| rule.identity_threshold.get() < 2) {
            Err("`campaign.identity_threshold` must be 2 or more")
        } else {
            Ok(())
        }
    }
}

/// What an event brings to the correlator. A result's `input_sha256` is the digest of these bytes.
pub enum Input<'a> {
    /// Meant as a compact JWS, and not yet checked.
    Token(Cow<'a, [u8]>),
    /// The `request_id` of a finding on an authentic canary response.
    CanaryFinding(Cow<'a, [u8]>),
}

impl<'a> Input<'a> {
    /// Whatever `field` holds is taken for a token. Another top-level string has to say that it is one.
    pub fn of(event: Value<'a>, field: &str) -> Option<Self> {
        if let Some(named) = event.get_dotted(field).filter(|value| !value.is_null()) {
            let is_string = named.kind() == Kind::String;
            return Some(Self::Token(if is_string { named.decoded() } else { named.raw().into() }));
        }
        if let Some((_, token)) = event.members().find(|(_, value)| is_token(value.unquoted())) {
            return Some(Self::Token(token.decoded()));
        }
        let says = |name, text| event.get(name).is_some_and(|value| value.is(text));
        // Any other status is about a record that the canary evaluator could not authenticate.
        let is_finding = says("schema_version", canary::ResultVersion::TEXT)
            && says("control_status", "PASS")
            && says("finding_status", "FINDING");
        is_finding.then(|| event.get("request_id"))?.map(|id| Self::CanaryFinding(id.decoded()))
    }

    pub fn bytes(&self) -> &[u8] {
        let (Self::Token(bytes) | Self::CanaryFinding(bytes)) = self;
        bytes
    }
}

/// Whether text starts with a JWS header that names the type of gate events. Nothing is verified.
pub fn is_token(text: &[u8]) -> bool {
    // In base64, an opening brace starts with this letter.
    if !text.starts_with(b"e") {
        return false;
    }
    let header = text.iter().take(MAX_HEADER_CHARS).position(|byte| *byte == b'.');
    let header = header.and_then(|end| BASE64_URL_SAFE_NO_PAD.decode(&text[..end]).ok());
    header.is_some_and(|json| str::from_utf8(&json).is_ok_and(|json| json.contains(TOKEN_TYPE)))
}

/// Whether it is a token that has all of its signature.
pub fn is_whole_token(text: &[u8]) -> bool {
    is_token(text)
        && text.split(|byte| *byte == b'.').nth(2).map(<[u8]>::len) == Some(SIGNATURE_CHARS)
}

/// A UUID in either case, with its four hyphens or none.
pub fn uuid(text: &[u8]) -> Option<[u8; 16]> {
    let mut id = [0; 16];
    if text.len() == 36 && [8, 13, 18, 23].iter().all(|at| text[*at] == b'-') {
        for (hyphens, group) in [0..4, 4..6, 6..8, 8..10, 10..16].into_iter().enumerate() {
            let digits = &text[2 * group.start + hyphens..2 * group.end + hyphens];
            hex::decode_to_slice(digits, &mut id[group]).ok()?;
        }
    } else {
        hex::decode_to_slice(text, &mut id).ok()?;
    }
    Some(id)
}
