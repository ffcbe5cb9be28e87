//! Strings, numbers and key order as JavaScript has them.
//!
//! - The last of a repeated key wins, as in `JSON.parse`.
//! - A fraction is written as RFC 8785 says. An integer that a double cannot hold keeps its digits,
//!   and so does a number beyond a double's range, so that different arguments stay different.

use std::collections::BTreeMap;

use fearless_simd::Simd;
use sealpipe_json::{Kind, Value};

use super::scalars::code_unit;
use super::{Dialect, Error, Step};

const MAX_SAFE_INTEGER: f64 = 9_007_199_254_740_991.0;

/// Whether the control's own code accepts the value, and so gives the same text.
pub fn holds_only_safe_integers(value: Value<'_>) -> bool {
    let is_safe = |number: f64| number.fract() == 0.0 && number.abs() <= MAX_SAFE_INTEGER;
    let mut numbers = value.walk().filter(|node| node.kind() == Kind::Number);
    numbers.all(|number| number.as_number().is_some_and(is_safe))
}

pub(super) struct JavaScript;

impl Dialect for JavaScript {
    fn string<S: Simd>(_: S, text: Value<'_>, _end: usize, out: &mut Vec<u8>) {
        if !text.is_escaped() {
            return out.extend_from_slice(text.raw());
        }
        out.push(b'"');
        let decoded = text.decoded();
        let mut rest = &decoded[..];
        loop {
            rest = match rest {
                [] => break out.push(b'"'),
                // A lone surrogate, in WTF-8.
                [0xed, high @ 0xa0..=0xbf, low, rest @ ..] => {
                    code_unit(0xd000 | u32::from(high & 0x3f) << 6 | u32::from(low & 0x3f), out);
                    rest
                }
                [byte @ (..0x20 | b'"' | b'\\'), rest @ ..] => {
                    code_unit(u32::from(*byte), out);
                    rest
                }
                [byte, rest @ ..] => {
                    out.push(*byte);
                    rest
                }
            };
        }
    }

    fn number(value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        let raw = value.raw();
        let is_integer = raw != b"-0" && !raw.iter().any(|byte| b".eE".contains(byte));
        let float = if is_integer { None } else { value.as_number::<f64>() };
        match float.filter(|float| float.is_finite()) {
            Some(float) => write_float(float, out),
            None => out.extend_from_slice(raw),
        }
        Ok(())
    }

    fn sort(object: Value<'_>, steps: &mut Vec<Step>, first: usize) -> Result<(), Error> {
        if steps.len() - first > 1 {
            let mut members = BTreeMap::new();
            members.extend(steps.drain(first..).map(|step| (utf16_order(step.key(object)), step)));
            steps.extend(members.into_values().rev());
        }
        Ok(())
    }
}

/// A key's UTF-16 code units.
fn utf16_order(key: Value<'_>) -> Vec<u16> {
    let decoded = key.decoded();
    let (mut rest, mut units) = (&decoded[..], Vec::with_capacity(decoded.len()));
    while !rest.is_empty() {
        let (point, length) = super::scalars::first_code_point(rest);
        match char::from_u32(point) {
            Some(character) => units.extend_from_slice(character.encode_utf16(&mut [0; 2])),
            None => units.push(point as u16),
        }
        rest = &rest[length..];
    }
    units
}

/// ECMAScript's `Number::toString`, from the shortest digits that zmij finds.
fn write_float(float: f64, out: &mut Vec<u8>) {
    if float == 0.0 {
        return out.push(b'0');
    }
    let mut buffer = zmij::Buffer::new();
    let shortest = buffer.format_finite(float.abs());
    let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let padded = [whole, fraction].concat();
    let digits = padded.trim_start_matches('0');
    // How many digits stand before the decimal point.
    let point = exponent.parse::<i32>().expect("zmij writes an exponent in decimal")
        + digits.len() as i32
        - fraction.len() as i32;
    let (digits, places) = (digits.trim_end_matches('0'), point.unsigned_abs() as usize);
    let text = match point {
        1..=21 if digits.len() <= places => format!("{digits:0<places$}"),
        1..=21 => format!("{}.{}", &digits[..places], &digits[places..]),
        -5..=0 => format!("0.{}{digits}", "0".repeat(places)),
        _ if digits.len() == 1 => format!("{digits}e{:+}", point - 1),
        _ => format!("{}.{}e{:+}", &digits[..1], &digits[1..], point - 1),
    };
    out.extend((float < 0.0).then_some(b'-'));
    out.extend_from_slice(text.as_bytes());
}
