//! Tests that a regular expression cannot make.

use std::ops::Range;

use serde::Deserialize;

const MIN_OPAQUE_BYTES: usize = 16;
const MAX_ID_BYTES: usize = 256;

#[derive(Clone, Copy, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// A payment card: a known issuer, its length, and the Luhn checksum.
    Card,
    Iban,
    /// It looks drawn at random, unlike a word, a number or an identifier in code.
    Opaque,
    /// It has white space, or is too long or too foreign to be an id or a code.
    Prose,
}

impl Check {
    pub fn passes(self, value: &[u8]) -> bool {
        match self {
            Self::Opaque => is_opaque(value),
            Self::Prose => value.len() > MAX_ID_BYTES || !value.iter().all(u8::is_ascii_graphic),
            Self::Card | Self::Iban => !self.spans(value, 0..value.len()).is_empty(),
        }
    }

    /// The parts of a match that pass.
    pub fn spans(self, text: &[u8], span: Range<usize>) -> Vec<Range<usize>> {
        match self {
            Self::Card if continues_a_number(text, &span) => Vec::new(),
            Self::Card => valid_runs(text, span, 24, is_card),
            Self::Iban => valid_runs(text, span, 43, is_iban),
            Self::Opaque | Self::Prose => {
                Vec::from_iter(self.passes(&text[span.clone()]).then_some(span))
            }
        }
    }
}

/// Whether the digits are a decimal fraction, or the tail of a hyphenated id.
fn continues_a_number(text: &[u8], span: &Range<usize>) -> bool {
    match &text[..span.start] {
        [.., digit, b'.'] => digit.is_ascii_digit(),
        [.., a, b, c, d, b'-'] => [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit),
        _ => false,
    }
}

/// The longest runs of whole groups that are valid, since a match may take in a neighbouring number.
fn valid_runs(
    text: &[u8],
    span: Range<usize>,
    max_bytes: usize,
    is_valid: fn(&[u8]) -> bool,
) -> Vec<Range<usize>> {
    let is_gap = |at: usize| at == span.end || matches!(text[at], b' ' | b'-');
    let (mut runs, mut start, mut compact) = (Vec::new(), span.start, Vec::new());
    while start < span.end {
        let mut ends = (start..=span.end.min(start + max_bytes)).rev().filter(|&end| is_gap(end));
        let end = ends.find(|&end| {
            compact.clear();
            compact.extend((start..end).filter(|&at| !is_gap(at)).map(|at| text[at]));
            is_valid(&compact)
        });
        runs.extend(end.map(|end| start..end));
        start = 1 + end.or_else(|| (start..span.end).find(|&at| is_gap(at))).unwrap_or(span.end);
    }
    runs
}

fn is_card(digits: &[u8]) -> bool {
    if digits.len() < 13 || !digits.iter().all(u8::is_ascii_digit) {
        return false;
    }
    let prefix = digits[..4].iter().fold(0, |prefix, digit| prefix * 10 + u32::from(digit - b'0'));
    let has_issuer = match prefix {
        4000..5000 => matches!(digits.len(), 13 | 16 | 19),
        3400..3500 | 3700..3800 => digits.len() == 15,
        3000..3060 | 3600..3700 | 3800..4000 => matches!(digits.len(), 14 | 16),
        2200..=2204 | 2221..=2720 | 5000..5900 => digits.len() == 16,
        3528..3590 | 6000..7000 => matches!(digits.len(), 16 | 19),
        _ => false,
    };
    let weigh = |(place, digit): (usize, &u8)| {
        let value = u32::from(digit - b'0') << (place % 2);
        value / 10 + value % 10
    };
    has_issuer && digits.iter().rev().enumerate().map(weigh).sum::<u32>() % 10 == 0
}

fn is_iban(text: &[u8]) -> bool {
    let shift_in = |rest: u32, byte: &u8| {
        let value = char::from(*byte).to_digit(36)?;
        Some((rest * if value < 10 { 10 } else { 100 } + value) % 97)
    };
    (15..=34).contains(&text.len())
        && text[..2].iter().all(u8::is_ascii_uppercase)
        && text[4..].iter().chain(&text[..4]).try_fold(0, shift_in) == Some(1)
}

/// Random text changes often between lower case, upper case and digits.
fn is_opaque(text: &[u8]) -> bool {
    let changes = |pair: &&[u8]| match (pair[0], pair[1]) {
        (b'a'..=b'z', b'A'..=b'Z') => true,
        (a, b) if a.is_ascii_digit() => b.is_ascii_alphabetic(),
        (a, b) => a.is_ascii_alphabetic() && b.is_ascii_digit(),
    };
    let has_digit = text.iter().any(u8::is_ascii_digit);
    let capitals = text.iter().filter(|byte| byte.is_ascii_uppercase()).count();
    let changes = text.windows(2).filter(changes).count();
    text.len() >= MIN_OPAQUE_BYTES
        && text.iter().all(|byte| byte.is_ascii_graphic() && !br#""'<>{}\"#.contains(byte))
        && changes * 8 >= text.len().min(64)
        && (has_digit || capitals * 4 >= text.len())
}
