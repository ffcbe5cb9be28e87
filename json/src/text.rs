//! Between the raw text of a JSON string and the text that it stands for.
//!
//! Raw text here is what stands between the quotes of a string that the indexer accepted.

use memchr::memchr;

/// The code point of the escape that opens `raw`, and the escape's length.
/// A surrogate with no partner comes back as itself.
#[inline]
fn read_escape(raw: &[u8]) -> (u32, usize) {
    let simple = match raw[1] {
        b'u' => {
            let unit = hex_unit(&raw[2..]).unwrap_or_default();
            return match raw[6..].strip_prefix(b"\\u").and_then(hex_unit) {
                Some(low @ 0xdc00..=0xdfff) if (0xd800..0xdc00).contains(&unit) => {
                    (0x10000 + ((unit - 0xd800) << 10) + (low - 0xdc00), 12)
                }
                _ => (unit, 6),
            };
        }
        b'b' => 0x08,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        other => other,
    };
    (simple.into(), 2)
}

/// The value of the four hex digits that open `digits`.
#[inline]
pub(crate) fn hex_unit(digits: &[u8]) -> Option<u32> {
    digits
        .first_chunk::<4>()?
        .iter()
        .try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LoneSurrogate {
    /// Encode it like any code point (WTF-8), so that distinct strings stay distinct.
    Keep,
    /// Write U+FFFD, which is as long.
    Replace,
}

pub(crate) fn unescape(mut raw: &[u8], lone: LoneSurrogate, out: &mut Vec<u8>) {
    out.reserve(raw.len());
    while let Some(at) = memchr(b'\\', raw) {
        out.extend_from_slice(&raw[..at]);
        let (point, length) = read_escape(&raw[at..]);
        match char::from_u32(point) {
            Some(ascii @ ..='\x7f') => out.push(ascii as u8),
            None if lone == LoneSurrogate::Keep => {
                out.extend([0xed, 0x80 | (point >> 6 & 0x3f) as u8, 0x80 | (point & 0x3f) as u8]);
            }
            other => out.extend(
                other.unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf8(&mut [0; 4]).as_bytes(),
            ),
        }
        raw = &raw[at + length..];
    }
    out.extend_from_slice(raw);
}

/// Maps offsets in a string's decoded text to offsets in its document, in one forward pass.
pub struct RawOffsets<'a> {
    rest: &'a [u8],
    raw: usize,
    decoded: usize,
}

impl<'a> RawOffsets<'a> {
    pub(crate) fn new(raw: &'a [u8], start: usize) -> Self {
        Self { rest: raw, raw: start, decoded: 0 }
    }

    /// Where `decoded` stands in the document. Offsets must be asked for in rising order.
    pub fn of(&mut self, decoded: usize) -> usize {
        while self.decoded < decoded && !self.rest.is_empty() {
            let window = &self.rest[..self.rest.len().min(decoded - self.decoded)];
            let (raw_length, decoded_length) = match memchr(b'\\', window).unwrap_or(window.len()) {
                0 => {
                    let (point, length) = read_escape(self.rest);
                    (
                        length,
                        char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER).len_utf8(),
                    )
                }
                plain => (plain, plain),
            };
            self.rest = &self.rest[raw_length..];
            self.raw += raw_length;
            self.decoded += decoded_length;
        }
        self.raw
    }
}
