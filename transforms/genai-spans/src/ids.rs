//! A span's ids. A parent's id comes from fields that its children have too, so no state is needed.

use std::borrow::Cow;

use sealpipe_sdk::digest::sha256;
use sealpipe_sdk::json::Value;

use crate::step::Step;

const TRACE_BYTES: usize = 16;
const SPAN_BYTES: usize = 8;

/// In hexadecimal.
pub struct Ids {
    trace: String,
    span: String,
    parent: Option<String>,
}

impl Ids {
    /// `None` if the event has no id.
    pub fn of(event: Value<'_>, step: Step) -> Option<Self> {
        let text = |key| event.get(key).map(Value::decoded).filter(|text| !text.is_empty());
        let event_id = text("event_id")?;
        let trace_id = text("trace_id").unwrap_or(Cow::Borrowed(&event_id));
        let trace = as_given(&trace_id, TRACE_BYTES)
            .unwrap_or_else(|| derive(&[b"trace", &trace_id], TRACE_BYTES));
        let family = match step {
            Step::McpOperation { .. } | Step::McpPhase => {
                text("operation_id").map(|id| derive(&[b"operation", &id], SPAN_BYTES))
            }
            _ => text("session_id")
                .zip(text("approved_goal_id"))
                .map(|(session, goal)| derive(&[b"goal", &session, &goal], SPAN_BYTES)),
        };
        let is_head = matches!(step, Step::AgentInvocation | Step::McpOperation { .. });
        let (own, head) = if is_head { (family, None) } else { (None, family) };
        let caller =
            ["span_id", "parent_span_id"].iter().find_map(|key| as_given(&text(key)?, SPAN_BYTES));
        let span = own.unwrap_or_else(|| derive(&[b"event", &event_id], SPAN_BYTES));
        Some(Self { trace, span, parent: head.or(caller) })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let Self { trace, span, parent } = self;
        out.extend(format!(r#""trace_id":"{trace}","span_id":"{span}""#).as_bytes());
        if let Some(parent) = parent {
            out.extend(format!(r#","parent_span_id":"{parent}""#).as_bytes());
        }
    }
}

/// An id that is valid as it stands, or once a UUID's hyphens are gone.
fn as_given(id: &[u8], bytes: usize) -> Option<String> {
    let id = hex::decode(Vec::from_iter(id.iter().copied().filter(|&byte| byte != b'-'))).ok()?;
    (id.len() == bytes && id.iter().any(|&byte| byte != 0)).then(|| hex::encode(id))
}

/// The start of the SHA-256 of the parts as netstrings.
fn derive(parts: &[&[u8]], bytes: usize) -> String {
    let netstring = |part: &&[u8]| [format!("{}:", part.len()).as_bytes(), part, b","].concat();
    hex::encode(&sha256(&Vec::from_iter(parts.iter().map(netstring)).concat())[..bytes])
}
