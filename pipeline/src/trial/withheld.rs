//! Decides which keys a diff may print. It prints no value at all, but a key can be a secret too.
//!
//! A key is shown only if it reads like a field's name, and neither version took that word out of
//! any event of the input, from a key or from a value.

use std::collections::{HashMap, HashSet};

use sealpipe_json::Value;

const MAX_NAME_BYTES: usize = 48;
const MAX_DIGITS: usize = 3;
/// A word this long that was taken out also hides every key that contains it.
const TELLING_BYTES: usize = 8;
/// Past this many, no key is shown.
const MAX_WORDS: usize = 1 << 20;

#[derive(Default)]
pub struct Withheld(HashSet<Vec<u8>>);

pub fn is_like_a_name(text: &[u8]) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
        && text.iter().all(|&byte| is_in_a_word(byte))
        && text.iter().filter(|byte| byte.is_ascii_digit()).count() <= MAX_DIGITS
}

impl Withheld {
    /// Notes each word that `output` holds less often than `input` did.
    pub fn compare(&mut self, input: Value<'_>, output: Value<'_>) {
        if input.raw() == output.raw() || self.0.len() >= MAX_WORDS {
            return;
        }
        let mut surplus = HashMap::<Vec<u8>, isize>::new();
        for (event, change) in [(input, 1), (output, -1)] {
            for text in event.walk().map(Value::decoded) {
                let words = text.split(|&byte| !is_in_a_word(byte)).map(trimmed);
                for word in words.filter(|word| is_like_a_name(word)) {
                    *surplus.entry(word.to_ascii_lowercase()).or_default() += change;
                }
            }
        }
        self.0.extend(surplus.into_iter().filter(|(_, count)| *count > 0).map(|(word, _)| word));
    }

    pub fn hides(&self, key: &str) -> bool {
        let key = trimmed(key.as_bytes()).to_ascii_lowercase();
        let mut parts = (TELLING_BYTES..key.len()).flat_map(|length| key.windows(length));
        self.0.len() >= MAX_WORDS
            || self.0.contains(&key)
            || parts.any(|part| self.0.contains(part))
    }
}

fn is_in_a_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)
}

/// Without the punctuation around it, such as a sentence's full stop.
fn trimmed(word: &[u8]) -> &[u8] {
    let start = word.iter().position(u8::is_ascii_alphanumeric).unwrap_or(word.len());
    &word[start..word.iter().rposition(u8::is_ascii_alphanumeric).map_or(start, |last| last + 1)]
}
