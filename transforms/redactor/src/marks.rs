//! The scopes that markers such as `"type": "reasoning"` set on their siblings.

use std::collections::BTreeMap;

use sealpipe_sdk::json::Value;

use crate::rules::Scopes;

/// A flattened key is marked only by a sibling that shares one of its last few prefixes.
const MAX_PREFIXES: usize = 8;

#[derive(Default)]
pub struct Marks {
    /// All that are set on any sibling.
    pub union: Scopes,
    plain: Scopes,
    /// By the dotted prefix of the marker's key.
    flattened: Option<BTreeMap<Vec<u8>, Scopes>>,
}

impl Marks {
    pub fn add(&mut self, key: Value<'_>, scopes: Scopes) {
        let key = key.decoded();
        // `event.name` speaks for its whole record, and `part.0.type` only for `part.0`.
        let is_event_name = matches!(&*key, b"event.name" | b"gen_ai.event.name");
        match key.iter().rposition(|&byte| byte == b'.').filter(|_| !is_event_name) {
            Some(dot) => {
                let flattened = self.flattened.get_or_insert_default();
                *flattened.entry(key[..dot].to_vec()).or_default() |= scopes;
            }
            None => self.plain |= scopes,
        }
        self.union |= scopes;
    }

    #[inline]
    pub fn of(&self, key: Value<'_>) -> Scopes {
        self.plain | self.flattened.as_ref().map_or(0, |flattened| by_prefix(flattened, key))
    }
}

fn by_prefix(flattened: &BTreeMap<Vec<u8>, Scopes>, key: Value<'_>) -> Scopes {
    let key = key.decoded();
    let prefixes = memchr::memrchr_iter(b'.', &key).take(MAX_PREFIXES);
    prefixes.filter_map(|dot| flattened.get(&key[..dot])).fold(0, |all, scopes| all | scopes)
}
