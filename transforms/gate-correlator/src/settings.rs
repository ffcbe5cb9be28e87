//! The options and the signed policies, and the checks that need no state.

use std::num::NonZeroU64;
use std::time::Duration;

use sealpipe_detector::input;
use sealpipe_evidence::Digest;
use sealpipe_evidence::gate::{DEFAULT_FIELD, Extension, Policy};
use sealpipe_sdk::clock::Moment;
use sealpipe_sdk::{ConfigError, Setup};
use serde::Deserialize;

use crate::marks::Rules;
use crate::result::{Cause, Outcome};
use crate::token::Decision;

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
struct Options {
    /// The signed key registry. A gate's key has the purpose `gates`, and its `producer_id` is the issuer.
    /// Required.
    registry: String,
    /// The signed correlation policy: routes, models, the window and its thresholds. Required.
    policy: String,
    /// A signed extension of the policy, which adds campaigns and weighs canary findings.
    extension: Option<String>,
    /// The dotted path of the field that holds the compact JWS. Bare lines are found without it.
    field: String,
}

impl Default for Options {
    fn default() -> Self {
        let (registry, policy, extension) = Default::default();
        Self { registry, policy, extension, field: DEFAULT_FIELD.into() }
    }
}

pub struct Settings {
    pub field: String,
    pub policy: Policy,
    pub policy_sha256: Digest,
    /// For the windows of sessions and of users.
    pub identities: Rules,
    /// For the windows of prompts, whose variants are the identities that sent them.
    pub campaigns: Option<Rules>,
    pub campaigns_include_allowed: bool,
    /// Long enough that nothing is forgotten while a fresh event could repeat it or share its window.
    pub retention: Duration,
}

impl Settings {
    pub fn configure(setup: &Setup) -> Result<Self, ConfigError> {
        let Options { field, .. } = setup.options()?;
        let policy: Policy = input::required_policy(setup, "policy")?;
        let extension: Extension = input::policy(setup, "extension")?.unwrap_or_default();
        for (option, check) in [("policy", policy.check()), ("extension", extension.check())] {
            let fix = "correct the document and sign it again";
            check.map_err(|problem| ConfigError::new(option, problem, fix))?;
        }
        let identities = Rules {
            span: micros(policy.window_seconds),
            idle_limit: micros(policy.replay_ttl_seconds),
            minimum: policy.minimum_events.get(),
            denies: policy.deny_burst_threshold.get(),
            variants: policy.soft_flag_variant_threshold.get(),
            risk: policy.cumulative_risk_threshold,
            weights: policy.policy_code_weights.clone(),
            canary_weight: extension.canary_finding_weight.unwrap_or_default(),
        };
        let campaigns = extension.campaign.as_ref().map(|campaign| Rules {
            span: micros(campaign.window_seconds),
            idle_limit: i64::MAX,
            minimum: 1,
            variants: campaign.identity_threshold.get(),
            ..identities.clone()
        });
        let longest = identities.span.max(campaigns.as_ref().map_or(0, |rules| rules.span));
        let freshness =
            micros(policy.max_event_age_seconds) + micros(policy.max_future_skew_seconds);
        let retention = identities.idle_limit.max(longest + freshness);
        let digest =
            setup.files("policy").find_map(|file| Digest::from_hex(file.sha256.as_bytes()));
        Ok(Self {
            field,
            policy,
            policy_sha256: digest.expect("the policy was read"),
            identities,
            campaigns,
            campaigns_include_allowed: extension.campaign.is_some_and(|rule| rule.include_allowed),
            retention: Duration::from_micros(retention as u64),
        })
    }

    pub fn weighs_canaries(&self) -> bool {
        self.identities.canary_weight > 0.0
    }

    /// Whether an authentic decision enters the windows, and the time of receipt that this went by.
    ///
    /// Recorded input has none. It counts as received as soon as it was valid, so that a backlog makes
    /// nothing stale, unless it is dated ahead of the clock.
    pub fn admit(&self, decision: &Decision, moment: Moment) -> (Result<(), Outcome>, Option<i64>) {
        let Decision { observed_at, valid_from, expires_at, .. } = *decision;
        let skew = micros(self.policy.max_future_skew_seconds);
        let received_at =
            moment.received_at.or((observed_at > moment.now + skew).then_some(moment.now));
        let now = received_at.unwrap_or(observed_at.max(valid_from));
        let age = now.saturating_sub(observed_at);
        let objection = if now < valid_from {
            Outcome::Refused(Cause::NotYetValid)
        } else if now >= expires_at {
            Outcome::Refused(Cause::Expired)
        } else if age > micros(self.policy.max_event_age_seconds) {
            Outcome::Refused(Cause::Stale)
        } else if age < -skew {
            Outcome::Refused(Cause::FromTheFuture)
        } else if !decision.is_applicable {
            Outcome::NotApplicable
        } else {
            return (Ok(()), received_at);
        };
        (Err(objection), received_at)
    }
}

/// Cut at some 35,000 years, which exceeds the range of times and lets no sum of a few overflow.
fn micros(seconds: NonZeroU64) -> i64 {
    seconds.get().min(1 << 40) as i64 * 1_000_000
}

#[cfg(test)]
sealpipe_reference::module_options!(Options);
