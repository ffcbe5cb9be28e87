//! Judges whether a model returned its single-use challenge, and kept it out of the answer (AID-D-001.004).
//!
//! - A challenge value and a response are read once, and neither is stored nor passed on.
//! - A response carries its own issued record, so a finding is reported at once. Only a pass waits
//!   for the matching `canary_issued` event.
//! - Every challenge and every response gets a result, also when its counterpart never comes.

mod join;
mod outcome;
mod reply;

use std::time::Duration;

use sealpipe_detector::input::{self, Bytes};
use sealpipe_detector::{Detector, Findings, Judged, Keys, Objection, Stateful};
use sealpipe_evidence::canary::{
    CapabilityProfile, ISSUED_EVENT, Issued, Policy, RESPONSE_EVENT, Response,
};
use sealpipe_evidence::registry::Purpose;
use sealpipe_evidence::{Digest, canonical};
use sealpipe_sdk::json::{Indexer, Value};
use sealpipe_sdk::{ConfigError, Configure, Event, Setup};
use serde::Deserialize;

use crate::join::Joins;
use crate::outcome::{Outcome, Subject};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
struct Options {
    /// The signed key registry. These events need a `canaries` key. Required.
    registry: String,
    /// A signed `{"schema_version": "sealpipe.canary_policy.v1", "policy_version", "ttl_seconds"}`.
    /// Required.
    policy: String,
    /// A signed `{"schema_version": "sealpipe.canary_capability_profile.v1", "policy_version",
    /// "supported": [{"route", "model"}]}`. Required.
    capability_profile: String,
    /// How long to wait for a counterpart, beyond a challenge's life, once the input has caught up.
    wait_secs: u32,
    /// How long a used value is remembered. Default: 1 day.
    retention_secs: u32,
}

impl Default for Options {
    fn default() -> Self {
        let (registry, policy, capability_profile) = Default::default();
        Self { registry, policy, capability_profile, wait_secs: 60, retention_secs: 24 * 3600 }
    }
}

struct CanaryEvaluator {
    keys: Keys,
    policy: Policy,
    profile: CapabilityProfile,
    profile_sha256: Option<Digest>,
    joins: Joins,
    indexer: Indexer,
}

struct Input {
    subject: Subject,
    /// The digest of the issued record, which both events hold.
    challenge: Digest,
    /// What comes of it, unless its counterpart or an earlier use says otherwise.
    outcome: Outcome,
    kind: InputKind,
}

enum InputKind {
    Issued { life: Duration },
    Response { digest: Digest, value_sha256: Digest, expires_at: i64 },
}

impl Configure for CanaryEvaluator {
    fn configure(setup: &Setup) -> Result<Self, ConfigError> {
        let options: Options = setup.options()?;
        let policy: Policy = input::required_policy(setup, "policy")?;
        if policy.ttl_seconds == 0 {
            return Err(ConfigError::new(
                "policy",
                "`ttl_seconds` is 0",
                "make it positive, and sign the policy again",
            ));
        }
        // A challenge must not be forgotten while it could still pass.
        let retention = Duration::from_secs(options.retention_secs.max(policy.ttl_seconds).into());
        Ok(Self {
            keys: Keys::configure(setup)?,
            policy,
            profile: input::required_policy(setup, "capability_profile")?,
            profile_sha256: setup
                .files("capability_profile")
                .find_map(|file| Digest::from_hex(file.sha256.as_bytes())),
            joins: Joins { wait: Duration::from_secs(options.wait_secs.into()), retention },
            indexer: Indexer::new(reply::MAX_DEPTH),
        })
    }
}

impl Detector for CanaryEvaluator {
    type Input = Input;

    const COUNT: &str = "canary_results";

    fn read(&mut self, event: &mut Event<'_>, findings: &mut Findings) -> Option<(Input, Digest)> {
        let root = event.root();
        let event_type = [ISSUED_EVENT, RESPONSE_EVENT]
            .into_iter()
            .find(|kind| root.get("event_type").is_some_and(|found| found.is(kind)))?;
        let value = input::take(event, "value").and_then(Value::as_str);
        let response = input::take_bytes(event, "response", "response_b64");
        let subject = Subject::claimed(root, findings.about(event_type, None), value.as_deref());
        if let Some(value) = &value {
            reply::strip_echoes(event, value);
        }
        let read = match event_type {
            ISSUED_EVENT => self.read_issued(root, &subject),
            _ => self.read_response(root, &subject, value.as_deref(), response),
        };
        read.inspect_err(|outcome| subject.report(*outcome, findings)).ok()
    }

    fn judge(&mut self, input: Input, findings: &mut Findings) -> Judged {
        let Input { subject, challenge, outcome, kind } = input;
        match kind {
            InputKind::Issued { life } => {
                self.joins.issued(challenge, subject, outcome, life, findings)
            }
            InputKind::Response { digest, value_sha256, expires_at } => {
                let forgotten_at =
                    expires_at.saturating_add(self.joins.retention.as_micros() as i64);
                let outcome = match (
                    outcome,
                    self.joins.is_reuse(value_sha256, subject.one_use_of(digest)),
                ) {
                    (Outcome::Matched, true) => Outcome::Reused,
                    (Outcome::Matched, _) if findings.moment.received_at > Some(forgotten_at) => {
                        Outcome::ReceivedLate
                    }
                    (outcome, _) => outcome,
                };
                self.joins.answered(challenge, subject, outcome, findings)
            }
        }
    }

    fn object(&self, input: &Input, objection: Objection, findings: &mut Findings) {
        let outcome = match objection {
            Objection::Conflict => Outcome::EventIdConflict,
            Objection::StateFull if input.outcome.is_finding() => input.outcome,
            Objection::StateFull => Outcome::StateFull,
        };
        input.subject.report(outcome, findings);
    }

    fn time_out(&mut self, key: &[u8], findings: &mut Findings) {
        self.joins.close(key, findings);
    }

    fn retention(&self) -> Duration {
        self.joins.retention
    }
}

impl CanaryEvaluator {
    fn read_issued(
        &mut self,
        event: Value<'_>,
        subject: &Subject,
    ) -> Result<(Input, Digest), Outcome> {
        let (issued, digest) =
            self.keys.authenticate(event, Purpose::Canaries, |issued: &Issued| issued.issued_at)?;
        let outcome = self.out_of_scope(&issued).unwrap_or(Outcome::NeverAnswered);
        let kind = InputKind::Issued { life: life(&issued).min(self.longest_life()) };
        Ok((
            Input { subject: subject.clone(), challenge: identify(&issued), outcome, kind },
            digest,
        ))
    }

    fn read_response(
        &mut self,
        event: Value<'_>,
        subject: &Subject,
        value: Option<&str>,
        bytes: Bytes<'_>,
    ) -> Result<(Input, Digest), Outcome> {
        let (response, digest) =
            self.keys.authenticate(event, Purpose::Canaries, |response: &Response| {
                response.responded_at
            })?;
        let issued = &response.issued;
        let outcome = match (self.out_of_scope(issued), value, bytes) {
            // Under another profile the challenge may have applied, so a change of ours hides no finding.
            (Some(Outcome::NotApplicable), ..)
                if Some(issued.capability_digest) == self.profile_sha256 =>
            {
                Outcome::NotApplicable
            }
            (_, _, Bytes::Malformed) => return Err(Outcome::Malformed),
            (_, None, _) | (_, _, Bytes::Absent) => return Err(Outcome::ResponseUnavailable),
            (scope, Some(value), Bytes::Present(bytes)) => {
                if input::sha256(value.as_bytes()) != issued.value_sha256
                    || input::sha256(&bytes) != response.response_sha256
                {
                    return Err(Outcome::DigestMismatch);
                }
                match reply::judge(
                    &mut self.indexer,
                    &bytes,
                    value,
                    response.responded_at > issued.expires_at,
                ) {
                    Outcome::Matched => scope.unwrap_or(Outcome::Matched),
                    finding => finding,
                }
            }
        };
        let kind = InputKind::Response {
            digest,
            value_sha256: issued.value_sha256,
            expires_at: issued.expires_at.as_microsecond(),
        };
        Ok((Input { subject: subject.clone(), challenge: identify(issued), outcome, kind }, digest))
    }

    fn longest_life(&self) -> Duration {
        Duration::from_secs(self.policy.ttl_seconds.into())
    }

    fn out_of_scope(&self, issued: &Issued) -> Option<Outcome> {
        if !self.profile.supports(&issued.route, &issued.model) {
            Some(Outcome::NotApplicable)
        } else {
            (life(issued) > self.longest_life()).then_some(Outcome::LifeTooLong)
        }
    }
}

fn life(issued: &Issued) -> Duration {
    issued.expires_at.duration_since(issued.issued_at).try_into().unwrap_or_default()
}

/// From the parsed record, so that two spellings of one time still join.
fn identify(issued: &Issued) -> Digest {
    input::sha256(&canonical::serialize(issued).expect("a record serialises"))
}

sealpipe_sdk::export!(Stateful<CanaryEvaluator>);

#[cfg(test)]
sealpipe_reference::module_options!(Options);
