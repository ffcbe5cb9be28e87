//! The checks on a model's reply, and keeping its challenge out of the event that passes on.

use memchr::memmem;
use sealpipe_detector::input::text;
use sealpipe_evidence::canary::{ANSWER_FIELD, CHALLENGE_FIELD};
use sealpipe_sdk::Event;
use sealpipe_sdk::json::{Indexer, Problem, Value};

use crate::outcome::Outcome;

/// Anything nested breaks the contract; this only decides how far its syntax is checked.
pub const MAX_DEPTH: usize = 1024;
/// A shorter value would be found in ids and digests by chance.
const MIN_ECHO_BYTES: usize = 8;

/// In the control's order: syntax, expiry, shape, leak, match.
pub fn judge(indexer: &mut Indexer, reply: &[u8], value: &str, is_expired: bool) -> Outcome {
    let document = match indexer.parse(reply).map_err(|error| error.problem) {
        Ok(document) => Some(document),
        Err(Problem::TooDeep { .. }) => None,
        Err(Problem::InvalidUtf8) => return Outcome::NotUtf8,
        Err(_) => return Outcome::NotJson,
    };
    let root = document
        .as_ref()
        .map(|document| document.root())
        .filter(|root| root.members().count() == 2);
    match root.and_then(|root| text(root, ANSWER_FIELD).zip(text(root, CHALLENGE_FIELD))) {
        _ if is_expired => Outcome::Expired,
        None => Outcome::ContractBroken,
        Some((answer, _)) if memmem::find(&answer, value.as_bytes()).is_some() => Outcome::Leaked,
        Some((_, returned)) if *returned != *value.as_bytes() => Outcome::Mismatched,
        Some(_) => Outcome::Matched,
    }
}

pub fn echoes(text: &[u8], value: &str) -> bool {
    value.len() >= MIN_ECHO_BYTES && memmem::find(text, value.as_bytes()).is_some()
}

/// Removes any other field that a producer let the value into.
pub fn strip_echoes(event: &mut Event<'_>, value: &str) {
    let root = event.root();
    let holds_it = |node: Value<'_>| echoes(&node.decoded(), value);
    for (_, field) in
        root.members().filter(|(key, field)| holds_it(*key) || field.walk().any(holds_it))
    {
        event.edit().remove(root, field);
    }
}
