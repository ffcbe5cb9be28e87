//! Writes JSON's scalars.

use std::io::Write;

use sealpipe_json::write_escaped;

/// How many bytes from the start need no escape, tested eight at a time.
#[inline(always)]
fn plain_length(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, byte: u8| word.wrapping_sub(ONES * u64::from(byte)) & !word & ONES << 7;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let (words, tail) = text.as_chunks();
    for (index, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        // A borrow can set the bits of later bytes, but never of an earlier one.
        let found = below(word, b' ') | equal(word, b'"') | equal(word, b'\\');
        if found != 0 {
            return 8 * index + found.trailing_zeros() as usize / 8;
        }
    }
    let is_plain = |byte: &&u8| !matches!(byte, ..b' ' | b'"' | b'\\');
    8 * words.len() + tail.iter().take_while(is_plain).count()
}

/// Leaves the check of UTF-8 to the index. Escapes can make a text six times as long, so it stops
/// early once `out` is longer than `limit`.
#[inline]
pub fn write_string(out: &mut Vec<u8>, mut text: &[u8], limit: usize) {
    out.push(b'"');
    loop {
        let (plain, rest) = text.split_at(plain_length(text));
        out.extend_from_slice(plain);
        let Some((&special, rest)) = rest.split_first().filter(|_| out.len() <= limit) else {
            return out.push(b'"');
        };
        write_escaped(out, char::from(special).encode_utf8(&mut [0; 4]));
        text = rest;
    }
}

#[inline]
pub fn write_integer(out: &mut Vec<u8>, value: u64, is_signed: bool) {
    let written = if is_signed { write!(out, "{}", value as i64) } else { write!(out, "{value}") };
    written.expect("writing to memory succeeds");
}

/// Always with a point or an exponent. One that JSON lacks is a string, as in protobuf's JSON.
pub fn write_double(out: &mut Vec<u8>, value: f64) {
    let mut digits = zmij::Buffer::new();
    out.extend_from_slice(match value {
        f64::INFINITY => b"\"Infinity\"",
        f64::NEG_INFINITY => b"\"-Infinity\"",
        _ if value.is_nan() => b"\"NaN\"",
        _ => digits.format_finite(value).as_bytes(),
    });
}

/// Starts an object's member or an array's item.
#[inline(always)]
pub fn separate(out: &mut Vec<u8>) {
    if !matches!(out.last(), Some(b'{' | b'[')) {
        out.push(b',');
    }
}

/// `key` needs no escape.
#[inline(always)]
pub fn write_key(out: &mut Vec<u8>, key: &str) {
    separate(out);
    out.push(b'"');
    out.extend_from_slice(key.as_bytes());
    out.extend_from_slice(b"\":");
}
