//! Keeps the latest of `mcp-reconciler`'s results about each member.
//!
//! Results may come in any order and more than once. A first result that passes takes no memory.

use std::collections::BTreeMap;

use sealpipe_evidence::mcp::ResultVersion;
use sealpipe_json::Value;

use crate::ledger::hash;

const MAX_REASON_CHARS: usize = 64;

/// By the member's place and the subject, which is the operation or a task or subscription of it.
#[derive(Default)]
pub struct Lifecycles(BTreeMap<(usize, [u8; 16]), Latest>);

/// Of two results with one revision, the one with a fault is the greater.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Latest {
    revision: u32,
    fault: Option<String>,
}

impl Lifecycles {
    /// False for a result that is about something other than the member itself.
    pub fn observe(&mut self, member: usize, record: Value<'_>) -> bool {
        let is = |name, text| record.get(name).is_some_and(|value| value.is(text));
        if !is("schema_version", ResultVersion::TEXT) {
            return true;
        }
        let reason = || record.get("reason").and_then(Value::as_str).unwrap_or_default();
        let found = Latest {
            revision: record.get("revision").and_then(Value::as_number).unwrap_or(1),
            fault: (!is("control_status", "PASS"))
                .then(|| reason().chars().take(MAX_REASON_CHARS).collect()),
        };
        if found.revision > 1 || found.fault.is_some() {
            let subject = record.get_dotted("sealpipe.subject_id").map(Value::decoded);
            let latest = self.0.entry((member, hash(&subject.unwrap_or_default()))).or_default();
            *latest = found.max(std::mem::take(latest));
        }
        is("subject", "operation")
    }

    pub fn faults(&self, member: usize) -> Option<String> {
        let latest = self.0.range((member, [0; 16])..=(member, [u8::MAX; 16]));
        let mut faults: Vec<_> = latest.filter_map(|(_, latest)| latest.fault.as_deref()).collect();
        faults.sort_unstable();
        faults.dedup();
        (!faults.is_empty()).then(|| faults.join(", "))
    }
}
