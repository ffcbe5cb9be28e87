//! Writes MessagePack as JSON, in one pass with no recursion.
//!
//! - Members keep their order, integers their digits, and floats their value.
//! - A string that needs no escape is copied unchecked, since the JSON index checks UTF-8 next.
//! - What JSON has no place for becomes a string where that is exact, and is otherwise an error.

use std::io::Write;

use jiff::Timestamp;
use sealpipe_json::write_escaped;

use crate::{Error, Reader, Token};

/// Fluentd's EventTime, and MessagePack's own timestamp.
const EVENT_TIME: i8 = 0;
const TIMESTAMP: i8 = -1;

/// Appends the JSON of the value that `msgpack` starts with. After an error, `json` holds a part of it.
pub fn to_json(msgpack: &[u8], max_depth: usize, json: &mut Vec<u8>) -> Result<(), Error> {
    Transcoder::new(max_depth).value(&mut Reader(msgpack), json)
}

/// Holds scratch space, so keep one and reuse it.
pub struct Transcoder {
    max_depth: usize,
    /// For each open container, its closing bracket and how many values it has yet to give.
    open: Vec<(u8, u32)>,
    /// For metadata, which has binary ids. Any other value must be text, as hex would hide a secret.
    pub writes_ids_as_hex: bool,
}

impl Transcoder {
    pub fn new(max_depth: usize) -> Self {
        Self { max_depth, open: Vec::new(), writes_ids_as_hex: false }
    }

    pub fn value(&mut self, reader: &mut Reader<'_>, json: &mut Vec<u8>) -> Result<(), Error> {
        self.open.clear();
        loop {
            match reader.token()? {
                Token::Str(text) => string(text, json)?,
                Token::Array(count) => self.enter(*b"[]", count, json)?,
                Token::Map(count) => self.enter(*b"{}", count, json)?,
                other => self.scalar(other, json)?,
            }
            loop {
                let Some((closer, left)) = self.open.last_mut() else { return Ok(()) };
                if *left == 0 {
                    json.push(*closer);
                    self.open.pop();
                    continue;
                }
                *left -= 1;
                if *closer == b'}' {
                    self.key(reader.token()?, json)?;
                } else if json.last() != Some(&b'[') {
                    json.push(b',');
                }
                break;
            }
        }
    }

    /// Appends a member's key and colon, after a comma unless it is the first.
    #[inline]
    pub fn key(&self, key: Token<'_>, json: &mut Vec<u8>) -> Result<(), Error> {
        if json.last() != Some(&b'{') {
            json.push(b',');
        }
        if let Some(text) = key.bytes() {
            string(text, json)?;
        } else {
            let start = json.len();
            self.scalar(key, json)?;
            if json[start] != b'"' {
                json.insert(start, b'"');
                json.push(b'"');
            }
        }
        json.push(b':');
        Ok(())
    }

    /// Appends an entry's time in RFC 3339. One that is no date, such as milliseconds, stays as it is.
    pub fn time(&self, time: Token<'_>, json: &mut Vec<u8>) -> Result<(), Error> {
        let instant = match time {
            Token::Unsigned(seconds) => i64::try_from(seconds).ok().map(Timestamp::from_second),
            Token::Signed(seconds) => Some(Timestamp::from_second(seconds)),
            // A float of this size holds no finer digits than these.
            Token::F64(seconds) if seconds.is_finite() => {
                Some(Timestamp::from_microsecond((seconds * 1e6).round() as i64))
            }
            _ => None,
        };
        match instant {
            Some(Ok(instant)) => write_instant(instant, json),
            _ => self.scalar(time, json)?,
        }
        Ok(())
    }

    #[inline]
    fn enter(&mut self, brackets: [u8; 2], count: u32, json: &mut Vec<u8>) -> Result<(), Error> {
        if self.open.len() >= self.max_depth {
            return Err(Error::TooDeep(self.max_depth));
        }
        json.push(brackets[0]);
        self.open.push((brackets[1], count));
        Ok(())
    }

    #[inline]
    fn scalar(&self, token: Token<'_>, json: &mut Vec<u8>) -> Result<(), Error> {
        if let Token::Bin(bytes) = token
            && self.writes_ids_as_hex
            && is_id(bytes, json)
        {
            return string(hex::encode(bytes).as_bytes(), json);
        }
        let mut write = |text: &str| json.extend_from_slice(text.as_bytes());
        match token {
            Token::Nil => write("null"),
            Token::Bool(truth) => write(if truth { "true" } else { "false" }),
            Token::Unsigned(number) => write(itoa::Buffer::new().format(number)),
            Token::Signed(number) => write(itoa::Buffer::new().format(number)),
            Token::F32(number) if number.is_finite() => write(zmij::Buffer::new().format(number)),
            Token::F64(number) if number.is_finite() => write(zmij::Buffer::new().format(number)),
            Token::F32(number) => write(name_of(number.into())),
            Token::F64(number) => write(name_of(number)),
            Token::Str(text) | Token::Bin(text) => string(text, json)?,
            Token::Ext(kind, bytes) => {
                let unknown = Error::Unsupported("an extension other than a valid time");
                write_instant(instant(kind, bytes).ok_or(unknown)?, json)
            }
            Token::Array(_) | Token::Map(_) => {
                return Err(Error::Unsupported("a key that is an array or a map"));
            }
        }
        Ok(())
    }
}

/// As in the JSON form of Protocol Buffers.
fn name_of(not_finite: f64) -> &'static str {
    match not_finite {
        f64::INFINITY => "\"Infinity\"",
        f64::NEG_INFINITY => "\"-Infinity\"",
        _ => "\"NaN\"",
    }
}

#[inline]
fn string(text: &[u8], json: &mut Vec<u8>) -> Result<(), Error> {
    json.reserve(text.len() + 4);
    json.push(b'"');
    if needs_escape(text) {
        write_escaped(json, simdutf8::basic::from_utf8(text).map_err(|_| Error::InvalidUtf8)?);
    } else {
        json.extend_from_slice(text);
    }
    json.push(b'"');
    Ok(())
}

/// Looks at blocks of a fixed size, the last one overlapping, since those compile to vector code.
#[inline]
fn needs_escape(text: &[u8]) -> bool {
    #[inline(always)]
    fn any(block: &[u8]) -> bool {
        block
            .iter()
            .fold(false, |found, &byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\'))
    }
    #[inline(always)]
    fn in_blocks<const N: usize>(text: &[u8]) -> Option<bool> {
        Some(any(text.last_chunk::<N>()?) || text.as_chunks::<N>().0.iter().any(|block| any(block)))
    }
    in_blocks::<16>(text).or_else(|| in_blocks::<8>(text)).unwrap_or_else(|| any(text))
}

fn instant(kind: i8, bytes: &[u8]) -> Option<Timestamp> {
    let number = |bytes: &[u8]| bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte));
    let (seconds, nanoseconds) = match (kind, bytes.len()) {
        (EVENT_TIME, 8) => (number(&bytes[..4]), number(&bytes[4..])),
        (TIMESTAMP, 4) => (number(bytes), 0),
        (TIMESTAMP, 8) => (number(bytes) & ((1 << 34) - 1), number(bytes) >> 34),
        (TIMESTAMP, 12) => (number(&bytes[4..]), number(&bytes[..4])),
        _ => return None,
    };
    // Some clients round up to a whole second's worth of nanoseconds.
    let total = i128::from(seconds as i64) * 1_000_000_000 + i128::from(nanoseconds);
    (Timestamp::MIN.as_nanosecond()..=Timestamp::MAX.as_nanosecond())
        .contains(&total)
        .then(|| Timestamp::from_nanosecond(total).ok())?
}

fn write_instant(instant: Timestamp, json: &mut Vec<u8>) {
    write!(json, "\"{instant}\"").expect("writing to memory succeeds");
}

/// No longer than a trace id, and either not text or named as an id by the key that ends `json`.
fn is_id(bytes: &[u8], json: &[u8]) -> bool {
    bytes.len() <= 16 && (json.ends_with(b"_id\":") || str::from_utf8(bytes).is_err())
}
