//! What indexed values mean, and when two are equal.
//!
//! - Repeats are found by sorting, so no input makes that quadratic.
//! - A number past the range of `f64` counts as the largest `f64` of its sign.

use std::borrow::Cow;

use sealpipe_sdk::json::{Kind, Value};
use serde_json::Number;

/// Of a string or a key.
#[inline(never)]
pub fn text_of(value: Value<'_>) -> Cow<'_, str> {
    value.as_str().unwrap_or_default()
}

pub fn number(value: Value<'_>) -> Number {
    let digits = value.raw();
    if digits.len() < 20 && digits.iter().all(u8::is_ascii_digit) {
        return digits.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0')).into();
    }
    serde_json::from_slice(digits).unwrap_or_else(|_| {
        let largest = if digits.starts_with(b"-") { f64::MIN } else { f64::MAX };
        Number::from_f64(largest).expect("it is finite")
    })
}

/// With no loop for the lengths that names have, since Wasm's `memcmp` takes a byte at a time.
#[inline(always)]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    // Compares as many bytes as an integer has, at both ends.
    macro_rules! same_ends {
        ($word:ty) => {{
            let word = |bytes: Option<&_>| bytes.copied().map(<$word>::from_le_bytes);
            word(a.first_chunk()) == word(b.first_chunk())
                && word(a.last_chunk()) == word(b.last_chunk())
        }};
    }
    match a.len() {
        length if length != b.len() => false,
        4..8 => same_ends!(u32),
        8..16 => same_ends!(u64),
        16..=32 => same_ends!(u128),
        _ => a == b,
    }
}

pub fn all_differ<'a>(values: impl Iterator<Item = Value<'a>>) -> bool {
    let mut identities = Vec::new();
    let write = |value| {
        let start = identities.len();
        write_identity(value, &mut identities);
        start..identities.len()
    };
    let spans: Vec<_> = values.map(write).collect();
    let mut sorted: Vec<_> = spans.into_iter().map(|span| &identities[span]).collect();
    sorted.sort_unstable();
    sorted.windows(2).all(|pair| pair[0] != pair[1])
}

/// Appends bytes that are equal for two values exactly when JSON Schema calls them equal.
fn write_identity(value: Value<'_>, out: &mut Vec<u8>) {
    out.push(value.kind() as u8);
    match value.kind() {
        Kind::Null | Kind::False | Kind::True => {}
        Kind::Number => {
            let number = number(value);
            let float = number.as_f64().unwrap_or_default();
            let is_whole = float.fract() == 0.0 && float.abs() < 1e30;
            let whole = number.as_i128().or(is_whole.then_some(float as i128));
            let text =
                whole.map_or_else(|| format!("f{}", float.to_bits()), |whole| whole.to_string());
            out.extend(text.bytes());
        }
        Kind::String | Kind::Key => out.extend(&*value.decoded()),
        Kind::Array => value.elements().for_each(|element| write_identity(element, out)),
        Kind::Object => {
            let mut keys: Vec<_> =
                value.members().map(|(key, _)| (key.decoded(), key.position())).collect();
            keys.sort_unstable();
            for (_, key) in keys {
                write_identity(value.at(key), out);
                write_identity(value.at(key + 1), out);
            }
        }
    }
    // No kind and no text holds this byte.
    out.push(0xff);
}

#[test]
fn a_difference_is_seen_at_every_place_of_every_length() {
    for length in 0..40 {
        let same = vec![b'a'; length];
        assert!(same_bytes(&same, &same) && !same_bytes(&same, &[b'a'; 40]));
        for at in 0..length {
            let mut other = same.clone();
            other[at] = b'b';
            assert!(!same_bytes(&same, &other), "{at} of {length}");
        }
    }
}
