//! Strings and numbers as Python writes them.

use sealpipe_json::Value;

use super::Error;

/// Rewrites a JSON string, quotes included, without decoding it. It may stop once `out` reaches `end`.
///
/// Bytes are copied a word at a time as they are tested, since a short `memcpy` is a call to the
/// host in WebAssembly.
pub fn string(mut raw: &[u8], end: usize, out: &mut Vec<u8>) {
    while out.len() < end {
        if let Some(word) = raw.first_chunk::<8>() {
            let plain = plain_length(u64::from_le_bytes(*word));
            out.extend_from_slice(word);
            if plain == 8 {
                raw = &raw[8..];
                continue;
            }
            out.truncate(out.len() - 8 + plain);
            raw = &raw[plain..];
        }
        raw = match raw {
            [] => return,
            [b'\\' | 0x7f.., ..] => &raw[rewrite_character(raw, out)..],
            [plain, rest @ ..] => {
                out.push(*plain);
                rest
            }
        };
    }
}

/// The number of bytes before the first backslash, DEL or non-ASCII byte.
#[inline]
fn plain_length(word: u64) -> usize {
    const ONES: u64 = u64::MAX / 255;
    // Carries and borrows start only at a byte that is itself a stop, so the lowest bit is exact.
    let backslashes = (word ^ (ONES * u64::from(b'\\'))).wrapping_sub(ONES);
    ((word | word.wrapping_add(ONES) | backslashes) & (ONES << 7)).trailing_zeros() as usize / 8
}

/// Writes the escape or character that opens `raw`, and returns its length there.
fn rewrite_character(raw: &[u8], out: &mut Vec<u8>) -> usize {
    match raw {
        [b'\\', b'u', digits @ ..] => {
            let digit = |byte: &u8| char::from(*byte).to_digit(16).unwrap_or_default();
            code_unit(digits[..4].iter().fold(0, |unit, byte| unit << 4 | digit(byte)), out);
            6
        }
        [b'\\', b'/', ..] => {
            out.push(b'/');
            2
        }
        [b'\\', letter, ..] => {
            out.extend([b'\\', *letter]);
            2
        }
        _ => {
            let (point, length) = first_code_point(raw);
            match point.checked_sub(0x10000) {
                Some(astral) => {
                    code_unit(0xd800 | astral >> 10, out);
                    code_unit(0xdc00 | astral & 0x3ff, out);
                }
                None => code_unit(point, out),
            }
            length
        }
    }
}

/// The code point that opens UTF-8 or WTF-8 text, and its length there.
pub fn first_code_point(text: &[u8]) -> (u32, usize) {
    let length = (text[0].leading_ones() as usize).max(1);
    let head = u32::from(text[0] & (0xff >> length));
    (text[1..length].iter().fold(head, |point, byte| point << 6 | u32::from(byte & 0x3f)), length)
}

pub fn code_unit(unit: u32, out: &mut Vec<u8>) {
    let digit = |shift: u32| b"0123456789abcdef"[(unit >> shift & 15) as usize];
    match unit {
        0x22 | 0x5c => out.extend([b'\\', unit as u8]),
        0x08 => out.extend(b"\\b"),
        0x09 => out.extend(b"\\t"),
        0x0a => out.extend(b"\\n"),
        0x0c => out.extend(b"\\f"),
        0x0d => out.extend(b"\\r"),
        0x20..0x7f => out.push(unit as u8),
        _ => out.extend([b'\\', b'u', digit(12), digit(8), digit(4), digit(0)]),
    }
}

pub fn number(value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
    let raw = value.raw();
    if raw.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) {
        let float = value.as_number::<f64>().filter(|float| float.is_finite());
        float_repr(float.ok_or(Error::NonFiniteNumber)?, out);
    } else {
        out.extend_from_slice(if raw == b"-0" { b"0" } else { raw });
    }
    Ok(())
}

/// zmij finds the same digits as Python, which turns to an exponent sooner and pads it to two digits.
fn float_repr(float: f64, out: &mut Vec<u8>) {
    if float.is_sign_negative() {
        out.push(b'-');
    }
    let mut buffer = zmij::Buffer::new();
    match buffer.format_finite(float.abs()).as_bytes() {
        [b'0', b'.', b'0', b'0', b'0', b'0', first, rest @ ..] => {
            out.push(*first);
            if !rest.is_empty() {
                out.push(b'.');
                out.extend_from_slice(rest);
            }
            out.extend(b"e-05");
        }
        [digits @ .., b'e', b'-', exponent] => {
            out.extend_from_slice(digits);
            out.extend([b'e', b'-', b'0', *exponent]);
        }
        same => out.extend_from_slice(same),
    }
}
