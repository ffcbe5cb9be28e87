//! The records of MCP lifecycles, AID-D-005.001-G007. `docs/mcp.md` shows the events.

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::signed::schema_version;

pub const CONTROL: &str = "AID-D-005.001-G007";

schema_version!(EventVersion = "aidefend.mcp_security_event.v2");
schema_version!(IngressVersion = "sealpipe.mcp_ingress.v1");
schema_version!(PolicyVersion = "sealpipe.mcp_telemetry_policy.v1");
schema_version!(ResultVersion = "sealpipe.mcp_lifecycle_result.v1");

/// Stored by position, so add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    RequestReceived,
    AdmissionDecided,
    HandlerStarted,
    BackendEffectStarted,
    BackendEffectFinished,
    TaskStateChanged,
    SubscriptionStateChanged,
    ResponseFinished,
    RequestFailed,
}

impl Phase {
    /// Within an operation it never falls.
    pub fn rank(self) -> u8 {
        match self {
            Self::RequestReceived => 0,
            Self::AdmissionDecided => 1,
            Self::HandlerStarted => 2,
            _ if self.is_terminal() => 4,
            _ => 3,
        }
    }

    pub fn is_terminal(self) -> bool {
        matches!(self, Self::ResponseFinished | Self::RequestFailed)
    }

    /// Whether it comes before what it records, so that a failure to record it can still stop that.
    pub fn can_block(self) -> bool {
        self.rank() < 3 || self == Self::BackendEffectStarted
    }
}

/// On a change of a task or subscription, anything but `Unknown` says that it has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    Failed,
    Denied,
    Cancelled,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum PolicyDecision {
    Allow,
    Deny,
    #[default]
    NotEvaluated,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum BudgetState {
    #[default]
    NotSelected,
    Reserved,
    PendingReconciliation,
    SettledCommitted,
    SettledNoEffect,
    Denied,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    Stdio,
    StreamableHttp,
}

/// The generation of a kill switch that a request was checked against.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct DisableGeneration<'a> {
    /// A lower-case letter, then up to 63 of those, digits and underscores.
    pub kind: &'a str,
    /// From 1.
    pub generation: u64,
}

/// That an operation came in, from something other than what emits its events.
#[derive(Clone, Debug, Serialize)]
pub struct Ingress {
    pub schema_version: IngressVersion,
    pub event_id: String,
    pub operation_id: String,
    pub trace_id: String,
    pub received_at: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub schema_version: PolicyVersion,
    pub policy_version: String,
    /// Longer text is recorded as its keyed digest.
    pub max_text_length: usize,
    pub max_disable_targets: usize,
    /// What follows one of these goes ahead only once its event is durable.
    pub audit_required_phases: Vec<Phase>,
}

/// What every event of one operation repeats.
#[derive(Clone, Debug, Serialize)]
pub struct Context {
    pub operation_id: String,
    pub trace_id: String,
    pub server_version: String,
    pub transport: Transport,
    pub method: String,
    pub name: Option<String>,
    pub digest_key_version: String,
    #[serde(flatten)]
    pub caller: Caller,
    pub protocol_request_id_digest: Option<Digest>,
    pub argument_digest: Option<Digest>,
    pub telemetry_policy_version: String,
    pub telemetry_policy_digest: Digest,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Caller {
    pub principal_digest: Digest,
    pub tenant_digest: Digest,
    pub client_digest: Digest,
}

/// What one event says of its own.
#[derive(Clone, Debug, Serialize)]
pub struct Transition<'a> {
    pub phase: Phase,
    pub transition_key: String,
    pub task_id_digest: Option<Digest>,
    pub subscription_id_digest: Option<Digest>,
    pub policy_version: Option<String>,
    pub policy_decision: PolicyDecision,
    pub budget_reservation_digest: Option<Digest>,
    pub budget_state: BudgetState,
    pub disable_generations: Vec<DisableGeneration<'a>>,
    pub backend_effect_digest: Option<Digest>,
    pub outcome: Outcome,
    pub error_class: Option<String>,
    pub duration_ms: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct SecurityEvent<'a> {
    pub schema_version: EventVersion,
    pub event_id: Digest,
    pub observed_at: String,
    pub sequence: u64,
    #[serde(flatten)]
    pub context: &'a Context,
    #[serde(flatten)]
    pub transition: &'a Transition<'a>,
}

impl SecurityEvent<'_> {
    /// Any other field was added on the way, and is no part of the event.
    pub const FIELDS: [&'static str; 31] = [
        "argument_digest",
        "backend_effect_digest",
        "budget_reservation_digest",
        "budget_state",
        "client_digest",
        "digest_key_version",
        "disable_generations",
        "duration_ms",
        "error_class",
        "event_id",
        "method",
        "name",
        "observed_at",
        "operation_id",
        "outcome",
        "phase",
        "policy_decision",
        "policy_version",
        "principal_digest",
        "protocol_request_id_digest",
        "schema_version",
        "sequence",
        "server_version",
        "subscription_id_digest",
        "task_id_digest",
        "telemetry_policy_digest",
        "telemetry_policy_version",
        "tenant_digest",
        "trace_id",
        "transition_key",
        "transport",
    ];
}
