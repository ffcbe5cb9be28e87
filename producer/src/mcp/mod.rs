//! Emits the lifecycle of each MCP operation (AID-D-005.001-G007). See `docs/mcp.md`.
//!
//! - Arguments, identities and handles leave only as keyed digests.
//! - No value makes an event impossible: text that does not fit is recorded as its digest.
//! - An [`Operation`] has exactly one terminal event, also when it is dropped or its thread panics.
//! - A phase that the policy requires returns only once its event is durable, or else [`Refusal::Blocked`].
//!   Any other failure is counted and raised as an [`Alert`], and stops nothing.

mod digests;
mod journal;
mod operation;
mod telemetry;
#[cfg(test)]
mod tests;

pub use sealpipe_evidence::mcp::{
    BudgetState, Caller, DisableGeneration, Ingress, Outcome, Phase, PolicyDecision, Transport,
};

pub use self::digests::DigestKey;
pub use self::journal::{Journal, Spool, Unwritten};
pub use self::operation::{Fields, Operation, Refusal};
pub use self::telemetry::{Alert, Health, Request, Telemetry, TelemetryPolicy, ingress};
