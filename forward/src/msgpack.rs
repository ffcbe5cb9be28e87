//! Reads MessagePack a token at a time, and finds where values end in a stream.
//!
//! `rmp` has a finder of ends too, but it panics on an extension, which is what a time is.

use std::io;

use rmp::Marker;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::Error;

/// For a handshake or an acknowledgement.
const MAX_SMALL_VALUE_BYTES: usize = 4096;

/// A scalar, or the head of a container with its number of elements or pairs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Nil,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    F32(f32),
    F64(f64),
    /// Not yet checked to be UTF-8.
    Str(&'a [u8]),
    Bin(&'a [u8]),
    Ext(i8, &'a [u8]),
    Array(u32),
    Map(u32),
}

impl<'a> Token<'a> {
    /// Clients use a string and a binary value alike.
    #[inline]
    pub fn bytes(self) -> Option<&'a [u8]> {
        if let Self::Str(bytes) | Self::Bin(bytes) = self { Some(bytes) } else { None }
    }

    /// How many values follow it as its own.
    #[inline]
    fn children(self) -> u64 {
        match self {
            Self::Array(elements) => elements.into(),
            Self::Map(pairs) => 2 * u64::from(pairs),
            _ => 0,
        }
    }
}

/// What is left to read. After an error its place is unspecified.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn token(&mut self) -> Result<Token<'a>, Error> {
        Ok(match Marker::from_u8(self.fixed::<1>()?[0]) {
            Marker::FixStr(length) => Token::Str(self.take(length.into())?),
            Marker::FixPos(number) => Token::Unsigned(number.into()),
            Marker::FixNeg(number) => Token::Signed(number.into()),
            Marker::FixMap(pairs) => Token::Map(pairs.into()),
            Marker::FixArray(elements) => Token::Array(elements.into()),
            Marker::Null => Token::Nil,
            Marker::Reserved => return Err(Error::Reserved),
            Marker::False => Token::Bool(false),
            Marker::True => Token::Bool(true),
            Marker::U8 => Token::Unsigned(self.unsigned::<1>()?),
            Marker::U16 => Token::Unsigned(self.unsigned::<2>()?),
            Marker::U32 => Token::Unsigned(self.unsigned::<4>()?),
            Marker::U64 => Token::Unsigned(self.unsigned::<8>()?),
            Marker::I8 => Token::Signed(i8::from_be_bytes(self.fixed()?).into()),
            Marker::I16 => Token::Signed(i16::from_be_bytes(self.fixed()?).into()),
            Marker::I32 => Token::Signed(i32::from_be_bytes(self.fixed()?).into()),
            Marker::I64 => Token::Signed(i64::from_be_bytes(self.fixed()?)),
            Marker::F32 => Token::F32(f32::from_be_bytes(self.fixed()?)),
            Marker::F64 => Token::F64(f64::from_be_bytes(self.fixed()?)),
            Marker::Str8 => Token::Str(self.sized::<1>()?),
            Marker::Str16 => Token::Str(self.sized::<2>()?),
            Marker::Str32 => Token::Str(self.sized::<4>()?),
            Marker::Bin8 => Token::Bin(self.sized::<1>()?),
            Marker::Bin16 => Token::Bin(self.sized::<2>()?),
            Marker::Bin32 => Token::Bin(self.sized::<4>()?),
            Marker::Array16 => Token::Array(self.unsigned::<2>()? as u32),
            Marker::Array32 => Token::Array(self.unsigned::<4>()? as u32),
            Marker::Map16 => Token::Map(self.unsigned::<2>()? as u32),
            Marker::Map32 => Token::Map(self.unsigned::<4>()? as u32),
            Marker::FixExt1 => self.extension(1)?,
            Marker::FixExt2 => self.extension(2)?,
            Marker::FixExt4 => self.extension(4)?,
            Marker::FixExt8 => self.extension(8)?,
            Marker::FixExt16 => self.extension(16)?,
            Marker::Ext8 => self.unsigned::<1>().and_then(|length| self.extension(length))?,
            Marker::Ext16 => self.unsigned::<2>().and_then(|length| self.extension(length))?,
            Marker::Ext32 => self.unsigned::<4>().and_then(|length| self.extension(length))?,
        })
    }

    /// The bytes of the next whole value.
    pub fn value(&mut self) -> Result<&'a [u8], Error> {
        let extent = Scanner::default().scan(self.0)?.ok_or(Error::Truncated)?;
        self.take(extent.length as u64)
    }

    /// Reads a map, and shows each key with the first token of its value.
    pub(crate) fn options(&mut self, mut each: impl FnMut(&[u8], Token<'a>)) -> Result<(), Error> {
        let pairs = match self.token()? {
            Token::Map(pairs) => pairs,
            Token::Nil => 0,
            _ => return Err(Error::Expected("a map of options")),
        };
        for _ in 0..pairs {
            let (key, value) = (Reader(self.value()?).token()?, Reader(self.value()?).token()?);
            each(key.bytes().unwrap_or_default(), value);
        }
        Ok(())
    }

    #[inline(always)]
    fn take(&mut self, length: u64) -> Result<&'a [u8], Error> {
        self.0.split_off(..length as usize).ok_or(Error::Truncated)
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Error::Truncated)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline(always)]
    fn unsigned<const N: usize>(&mut self) -> Result<u64, Error> {
        Ok(self.fixed::<N>()?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    #[inline(always)]
    fn sized<const N: usize>(&mut self) -> Result<&'a [u8], Error> {
        let length = self.unsigned::<N>()?;
        self.take(length)
    }

    #[inline]
    fn extension(&mut self, length: u64) -> Result<Token<'a>, Error> {
        Ok(Token::Ext(i8::from_be_bytes(self.fixed()?), self.take(length)?))
    }
}

/// Where a whole value lies, counted from its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub length: usize,
    /// The start of a container's last element, which is where a message has its options.
    pub(crate) last_element: usize,
}

/// Finds the end of a value that arrives in parts. It reads each token once, at any depth, in fixed memory.
#[derive(Default)]
pub struct Scanner {
    scanned: usize,
    awaited_values: u64,
    last_element: usize,
}

impl Scanner {
    /// Give it the value from its start each time. After an extent it is ready for the next value.
    pub fn scan(&mut self, bytes: &[u8]) -> Result<Option<Extent>, Error> {
        let Self { mut scanned, awaited_values, mut last_element } = std::mem::take(self);
        let mut awaited_values = awaited_values.max(1);
        let mut reader = Reader(bytes.get(scanned..).unwrap_or_default());
        while awaited_values > 0 {
            if awaited_values == 1 && last_element == 0 {
                last_element = scanned;
            }
            match reader.token() {
                Ok(token) => awaited_values = (awaited_values - 1).saturating_add(token.children()),
                Err(Error::Truncated) => {
                    *self = Self { scanned, awaited_values, last_element };
                    return Ok(None);
                }
                Err(error) => return Err(error),
            }
            scanned = bytes.len() - reader.0.len();
        }
        Ok(Some(Extent { length: scanned, last_element }))
    }
}

/// Takes one short value from `buffer`, reading into it as need be. What follows the value stays there.
pub async fn read_small_value(
    stream: &mut (impl AsyncRead + Unpin + ?Sized),
    buffer: &mut Vec<u8>,
) -> io::Result<Vec<u8>> {
    let invalid = |error| io::Error::new(io::ErrorKind::InvalidData, error);
    let mut scanner = Scanner::default();
    loop {
        if let Some(extent) = scanner.scan(buffer).map_err(invalid)? {
            return Ok(buffer.drain(..extent.length).collect());
        }
        if buffer.len() >= MAX_SMALL_VALUE_BYTES {
            return Err(invalid(Error::TooLarge(MAX_SMALL_VALUE_BYTES)));
        }
        buffer.reserve(MAX_SMALL_VALUE_BYTES);
        if stream.read_buf(buffer).await? == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed"));
        }
    }
}
