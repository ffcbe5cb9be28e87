//! The messages that carry events, and the answer to one.
//!
//! ```text
//! Message        [tag, time, record, options?]
//! Forward        [tag, [[time, record], …], options?]
//! PackedForward  [tag, the bytes of such entries, options?]    perhaps compressed
//! ```
//!
//! Fluent Bit writes `[time, metadata]` in the place of a time.

use crate::{Error, Extent, Reader, Token};

/// A tag is repeated in each event, so a long one would multiply a message's size.
pub const MAX_TAG_BYTES: usize = 1024;
const MAX_CHUNK_BYTES: usize = 256;

pub struct Message<'a> {
    pub tag: &'a str,
    pub entries: Entries<'a>,
    /// If present, the client waits to have it back.
    pub chunk: Option<&'a [u8]>,
    /// False for Fluent Bit's metrics and traces, which have encodings of their own.
    pub holds_logs: bool,
}

#[derive(Clone, Copy)]
pub enum Entries<'a> {
    /// A time and a record.
    One(&'a [u8]),
    /// Arrays of a time and a record, one after another.
    Many(&'a [u8]),
    Compressed(Compression, &'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    Gzip,
    Zstd,
}

impl<'a> Message<'a> {
    /// Checks the first byte, so that another protocol is refused before more of it is awaited.
    pub fn check_start(bytes: &[u8]) -> Result<(), Error> {
        match bytes.first() {
            None | Some(0x92..=0x94 | 0xdc | 0xdd | 0xc0) => Ok(()),
            Some(0x16) => Err(Error::Expected("a message, not TLS; set `tls` on the source")),
            Some(b'[' | b'{') => Err(Error::Expected("MessagePack, not JSON")),
            Some(_) => Err(Error::Expected("an array that starts with a tag")),
        }
    }

    /// Reads the value that a [`Scanner`](crate::Scanner) found, without looking at its entries.
    /// `None` is a heartbeat.
    pub fn parse(bytes: &'a [u8], extent: Extent) -> Result<Option<Self>, Error> {
        let bytes = bytes.get(..extent.length).ok_or(Error::Truncated)?;
        let mut reader = Reader(bytes);
        let elements = match reader.token()? {
            Token::Nil => return Ok(None),
            Token::Array(elements @ 2..=4) => elements,
            _ => return Err(Error::Expected("an array of two to four values")),
        };
        let tag = reader.token()?.bytes().filter(|tag| tag.len() <= MAX_TAG_BYTES);
        let tag = tag.and_then(|tag| str::from_utf8(tag).ok());
        let tag = tag.ok_or(Error::Expected("a tag of up to 1,024 bytes of UTF-8"))?;

        let (after_tag, second) = (reader.0, reader.token()?);
        let is_single = match second {
            Token::Str(_) | Token::Bin(_) => false,
            Token::Array(2) => !matches!(Reader(reader.0).token()?, Token::Array(_)),
            Token::Array(_) => false,
            _ => true,
        };
        let options = match elements - u32::from(is_single) {
            2 => &[],
            3 => bytes.get(extent.last_element..).ok_or(Error::Truncated)?,
            _ => return Err(Error::Expected("a time and a record, or entries, and then options")),
        };
        let (mut chunk, mut compressed, mut holds_logs) = (None, None, true);
        if !options.is_empty() {
            Reader(options).options(|key, value| match key {
                b"chunk" if value != Token::Nil => chunk = Some(value.bytes()),
                b"compressed" => compressed = value.bytes(),
                b"fluent_signal" => {
                    holds_logs = matches!(value, Token::Unsigned(0) | Token::Signed(0))
                }
                _ => {}
            })?;
        }
        let chunk = chunk.map(|chunk| chunk.filter(|chunk| chunk.len() <= MAX_CHUNK_BYTES));
        let chunk = chunk.map(|chunk| chunk.ok_or(Error::Expected("a chunk of up to 256 bytes")));

        let before_options = |rest: &'a [u8]| {
            rest.len().checked_sub(options.len()).map(|end| &rest[..end]).ok_or(Error::Truncated)
        };
        let entries = match (second.bytes(), compressed) {
            (None, _) if is_single => Entries::One(before_options(after_tag)?),
            (None, _) => Entries::Many(before_options(reader.0)?),
            (Some(packed), None | Some(b"text")) => Entries::Many(packed),
            (Some(packed), Some(b"gzip")) => Entries::Compressed(Compression::Gzip, packed),
            (Some(packed), Some(b"zstd")) => Entries::Compressed(Compression::Zstd, packed),
            _ => return Err(Error::Expected("gzip or zstd as the compression")),
        };
        Ok(Some(Self { tag, entries, chunk: chunk.transpose()?, holds_logs }))
    }
}

/// What comes before a record.
pub struct Entry<'a> {
    pub time: Token<'a>,
    /// A map that is not empty.
    pub metadata: Option<&'a [u8]>,
}

impl<'a> Entry<'a> {
    /// Leaves the reader at the record. Only the entry of a Message has no array of its own.
    pub fn read(reader: &mut Reader<'a>, is_in_array: bool) -> Result<Self, Error> {
        if is_in_array && reader.token()? != Token::Array(2) {
            return Err(Error::Expected("an entry of a time and a record"));
        }
        let (mut time, mut metadata) = (reader.token()?, None);
        if time == Token::Array(2) {
            time = reader.token()?;
            metadata = Some(reader.value()?)
                .filter(|map| !matches!(Reader(map).token(), Ok(Token::Map(0) | Token::Nil)));
        }
        match time {
            Token::Array(_) | Token::Map(_) => Err(Error::Expected("a time")),
            _ => Ok(Self { time, metadata }),
        }
    }

    /// Fluent Bit sets apart the records of one OpenTelemetry resource with entries at the times -1
    /// and -2. `Some(true)` opens such a group, and its record describes it.
    pub fn opens_group(&self) -> Option<bool> {
        let seconds = match self.time {
            Token::Ext(0, time) => i32::from_be_bytes(*time.first_chunk()?).into(),
            Token::Signed(seconds) => seconds,
            _ => return None,
        };
        (-2..0).contains(&seconds).then_some(seconds == -1)
    }
}

/// The chunk that a server's answer names.
pub fn acknowledged_chunk(answer: &[u8]) -> Option<&[u8]> {
    let mut chunk = None;
    let read = Reader(answer).options(|key, value| {
        if key == b"ack" {
            chunk = value.bytes();
        }
    });
    read.ok().and(chunk)
}
