//! Joins MCP security events with an ingress list, and judges each operation (AID-D-005.001-G007).
//!
//! - A result does not depend on the order of delivery, but for which of two events under one id is kept.
//! - Every operation in either list gets a result. If later records change it, it gets a higher revision.
//! - What is absent is a finding only after its wait, and only if nothing was declined for lack of room.
//! - Events pass on unchanged. State holds digests and bounded ids.

mod handles;
mod lifecycle;
mod operations;
mod record;
mod result;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::time::Duration;

use sealpipe_detector::{Detector, Findings, Judged, Objection, Stateful};
use sealpipe_evidence::{Digest, canonical};
use sealpipe_sdk::{ConfigError, Configure, Event, Setup};
use serde::Deserialize;

use crate::operations::Operation;
use crate::record::Record;

const DAY: u32 = 24 * 3600;

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
struct Options {
    /// How long to wait for more of an operation's records, once the input has caught up.
    wait_secs: u32,
    /// How long a request may run with no event before its terminal event counts as missing.
    /// Default: 1 hour.
    max_silence_secs: u32,
    /// How long a task or subscription may stay open. Default: 1 day.
    max_open_secs: u32,
    /// How long a judged operation is remembered, so that repeats and late events are recognised.
    /// Default: 1 day.
    retention_secs: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self { wait_secs: 30, max_silence_secs: 3600, max_open_secs: DAY, retention_secs: DAY }
    }
}

struct Waits {
    settle: Duration,
    silence: Duration,
    open: Duration,
    retention: Duration,
}

struct McpReconciler {
    waits: Waits,
    canonical: canonical::Writer,
}

struct Input {
    record: Record,
    operation: Option<Operation>,
    /// Another event had this one's id first.
    is_conflict: Cell<bool>,
}

impl Configure for McpReconciler {
    fn configure(setup: &Setup) -> Result<Self, ConfigError> {
        let Options { wait_secs, max_silence_secs, max_open_secs, retention_secs } =
            setup.options()?;
        let seconds = |name, seconds: u32| match seconds {
            0 => Err(ConfigError::new(name, "it is 0", "use 1 or more")),
            _ => Ok(Duration::from_secs(seconds.into())),
        };
        let waits = Waits {
            settle: seconds("wait_secs", wait_secs)?,
            silence: seconds("max_silence_secs", max_silence_secs)?,
            open: seconds("max_open_secs", max_open_secs)?,
            retention: seconds("retention_secs", retention_secs)?,
        };
        Ok(Self { waits, canonical: canonical::Writer::default() })
    }
}

impl Detector for McpReconciler {
    type Input = Input;

    const COUNT: &str = "mcp_results";

    fn read(&mut self, event: &mut Event<'_>, findings: &mut Findings) -> Option<(Input, Digest)> {
        let (record, digest) = Record::read(event.root(), &mut self.canonical)?
            .inspect_err(|operation_id| result::malformed(operation_id.as_deref(), findings))
            .ok()?;
        let operation = Operation::load(&record.operation_id);
        if let Some(step) = &record.step {
            let is_repeat = operation.as_ref().is_some_and(|operation| operation.has(step));
            event.count("mcp_deliveries", if is_repeat { "duplicate" } else { "first" });
        }
        Some((Input { record, operation, is_conflict: Cell::new(false) }, digest))
    }

    fn judge(&mut self, input: Input, findings: &mut Findings) -> Judged {
        let Input { record, operation, is_conflict } = input;
        let operation = operation.unwrap_or_else(|| Operation::new(&record.operation_id));
        if operation.add(&record, is_conflict.get(), &self.waits, findings) {
            record.mentions.iter().for_each(|mention| {
                handles::note(mention, &record.operation_id, &self.waits, findings);
            });
        }
        // The result belongs to the operation, which knows a repeat when it sees one.
        Judged::Provisional
    }

    fn object(&self, input: &Input, objection: Objection, findings: &mut Findings) {
        match objection {
            Objection::Conflict => input.is_conflict.set(true),
            Objection::StateFull => result::declined(&input.record.operation_id, findings),
        }
    }

    fn needs_room(&self, input: &Input) -> bool {
        input.operation.is_none()
    }

    fn time_out(&mut self, timer: &[u8], findings: &mut Findings) {
        let Some((key, due)) = result::split_timer(timer) else { return };
        match key.first() {
            Some(&operations::TABLE) => operations::time_out(key, due, &self.waits, findings),
            _ => handles::time_out(key, due, &self.waits, findings),
        }
    }

    fn retention(&self) -> Duration {
        self.waits.retention
    }
}

sealpipe_sdk::export!(Stateful<McpReconciler>);

#[cfg(test)]
sealpipe_reference::module_options!(Options);
