//! Rejects events that lack a required field or hold a model's raw reasoning.

use sealpipe_sdk::json::{Kind, Value, key_hash};
use sealpipe_sdk::{Event, Reason, Transform, Verdict};
use serde::Deserialize;

const REASONING_KEYS: [&str; 4] = ["thought", "chain_of_thought", "scratchpad", "raw_reasoning"];

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Validator {
    /// Top-level fields that every event must have. Null counts as absent.
    required: Vec<String>,
    /// Whether to reject an event with a raw-reasoning key at any depth.
    reject_raw_reasoning: bool,
}

impl Default for Validator {
    fn default() -> Self {
        Self { required: Vec::new(), reject_raw_reasoning: true }
    }
}

impl Transform for Validator {
    fn apply(&mut self, event: &mut Event<'_>) -> Verdict {
        let root = event.root();
        // First, so that no other reason gets the bytes of raw reasoning kept.
        if self.reject_raw_reasoning
            && let Some(key) = reasoning_key(root)
        {
            return Verdict::Reject(
                Reason::new("raw_reasoning", format!("the event has a field named `{key}`"))
                    .barred(),
            );
        }
        match self.required.iter().find(|name| root.get(name).is_none_or(Value::is_null)) {
            Some(name) => Verdict::Reject(Reason::new(
                "missing_field",
                format!("`{name}` is missing or null"),
            )),
            None => Verdict::Keep,
        }
    }
}

fn reasoning_key(root: Value<'_>) -> Option<&'static str> {
    let hashes = REASONING_KEYS.map(|name| key_hash(name.as_bytes()));
    let suspects =
        root.walk().filter(|node| hashes.contains(&node.key_hash()) && node.kind() == Kind::Key);
    suspects.into_iter().find_map(|key| REASONING_KEYS.into_iter().find(|name| key.is(name)))
}

sealpipe_sdk::export!(Validator);

#[cfg(test)]
mod tests;
