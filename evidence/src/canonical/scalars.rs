//! Strings and numbers as Python writes them.

use fearless_simd::{prelude::*, u8x32};
use sealpipe_json::Value;

use super::Error;

const LANES: usize = 32;

/// Rewrites a string or key, quotes included, without decoding it. It may stop once `out` reaches `end`.
///
/// Whole blocks are copied as they are tested, and the excess is cut, since a copy of any other
/// length is a call to the host in WebAssembly.
#[inline(always)]
pub fn string<S: Simd>(simd: S, value: Value<'_>, end: usize, out: &mut Vec<u8>) {
    let (text, length, mut at) = (value.onward(), value.span().len(), 0);
    while at < length && out.len() < end {
        let Some(block) = text[at..].first_chunk::<LANES>() else {
            return last_bytes(&text[at..length], out);
        };
        let bytes = u8x32::from_slice(simd, block);
        let stops = (bytes.simd_eq(b'\\') | bytes.simd_ge(0x7f)).to_bitmask();
        let (most, start) = (LANES.min(length - at), out.len());
        out.extend_from_slice(block);
        if stops & ((1 << most) - 1) == 0 {
            out.truncate(start + most);
            at += most;
        } else {
            let plain = stops.trailing_zeros() as usize;
            out.truncate(start + plain);
            at += plain + rewrite_character(&text[at + plain..], out);
        }
    }
}

#[inline(never)]
fn last_bytes(mut raw: &[u8], out: &mut Vec<u8>) {
    while let Some(&byte) = raw.first() {
        if matches!(byte, b'\\' | 0x7f..) {
            raw = &raw[rewrite_character(raw, out)..];
        } else {
            out.push(byte);
            raw = &raw[1..];
        }
    }
}

/// Writes the escape or character that opens `raw`, and returns its length there.
#[inline(never)]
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

#[inline(never)]
pub fn number(value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
    let raw = value.raw();
    if raw == b"-0" {
        out.push(b'0');
    } else if is_written_as_python_would(raw) {
        raw.iter().for_each(|byte| out.push(*byte));
    } else {
        let float = value.as_number::<f64>().filter(|float| float.is_finite());
        float_repr(float.ok_or(Error::NonFiniteNumber)?, out);
    }
    Ok(())
}

/// True for an integer. No two decimals of 15 digits are the same float, so one of those is its own
/// shortest form unless it ends in a needless zero or is small enough for an exponent.
fn is_written_as_python_would(raw: &[u8]) -> bool {
    let digits = raw.strip_prefix(b"-").unwrap_or(raw);
    let Some(point) = digits.iter().position(|byte| !byte.is_ascii_digit()) else { return true };
    let fraction = &digits[point + 1..];
    digits[point] == b'.'
        && digits.len() <= 16
        && fraction.iter().all(u8::is_ascii_digit)
        && !matches!(fraction, [_, .., b'0'])
        && !matches!(digits, [b'0', b'.', b'0', b'0', b'0', b'0', ..])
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
