//! The gate correlator's config and policy.

use sealpipe_producer::{Decision, Purpose};
use serde_json::{Value, json};

use crate::{Deployment, SUPPORTED};

/// Reads `in.ndjson`, and writes `findings.ndjson`, `rejected.ndjson` and `out.ndjson`.
pub const CONFIG: &str = r#"
trust.policies.keys = ["security.pub"]
sources.app = { type = "file", include = ["in.ndjson"] }
transforms.gate = { type = "gate-correlator", inputs = ["app"], registry = "gate-keys.json", policy = "gate.json" }
sinks.findings = { type = "file", inputs = ["*.findings"], path = "findings.ndjson" }
sinks.rejects = { type = "file", inputs = ["*.dropped"], path = "rejected.ndjson" }
sinks.out = { type = "file", inputs = ["gate"], path = "out.ndjson", allow_unredacted = true }
"#;

/// An allowed request that the policy covers, in session `s` of user `u`.
pub fn decision() -> Decision<'static> {
    let (route, model) = (SUPPORTED.route, SUPPORTED.model);
    Decision { session_id: "s", user_id: Some("u"), route, model, ..Decision::default() }
}

impl Deployment {
    /// Writes `gate-keys.json`, which lists its own key for gate events after these.
    pub fn sign_gate_registry(&self, mut keys: Vec<Value>) {
        keys.push(json!(self.gates.registry_entry(Purpose::Gates, &[])));
        self.sign_policy("gate-keys.json", "sealpipe.key_registry.v1", json!({"keys": keys}));
    }

    /// Writes `gate.json`. Unless `changes` say otherwise, a minute's window is breached by three
    /// denials, three variants or a risk of 10, where `LOW` weighs 1 and `HIGH` 5.
    pub fn sign_gate_policy(&self, changes: Value) {
        let mut policy = json!({
            "applicable_routes": [SUPPORTED.route],
            "applicable_model_prefixes": [SUPPORTED.model],
            "window_seconds": 60,
            "minimum_events": 1,
            "max_event_age_seconds": 300,
            "max_future_skew_seconds": 5,
            "replay_ttl_seconds": 900,
            "deny_burst_threshold": 3,
            "soft_flag_variant_threshold": 3,
            "cumulative_risk_threshold": 10,
            "policy_code_weights": {"LOW": 1, "HIGH": 5},
        });
        for (name, value) in changes.as_object().into_iter().flatten() {
            policy[name] = value.clone();
        }
        self.sign_policy("gate.json", "aidefend.d001006-policy.v1", policy);
    }
}
