//! Protobuf's wire format, read in place and written in one buffer.

use std::borrow::Cow;
use std::iter;

use prost::encoding::{WireType, encode_key, encode_varint};

use crate::encoded::{Encoded, Flaw, Malformed, Result};
use crate::schema::{Field, Table, Type};
use crate::text;

const FRAMING: Malformed = Malformed(Flaw::Framing, None);

/// For a repeated field, `bytes` is the rest of its message from its first item on.
#[derive(Clone, Copy)]
pub struct Wire<'a> {
    bytes: &'a [u8],
    number: u64,
}

impl<'a> Wire<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, number: 0 }
    }
}

#[inline(always)]
fn wire_type(kind: Type) -> WireType {
    match kind {
        Type::Bool | Type::Integer | Type::Count | Type::Enum(..) => WireType::Varint,
        Type::Time | Type::Double => WireType::SixtyFourBit,
        Type::Flags => WireType::ThirtyTwoBit,
        _ => WireType::LengthDelimited,
    }
}

#[inline(always)]
fn varint(rest: &mut &[u8]) -> Option<u64> {
    match **rest {
        [byte @ ..0x80, ref after @ ..] => {
            *rest = after;
            Some(byte.into())
        }
        _ => prost::encoding::decode_varint(rest).ok(),
    }
}

/// A field's tag, which holds its number and wire type, and its value.
#[inline(always)]
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(u64, Wire<'a>)> {
    let (tag, bytes) = (varint(rest).filter(|tag| tag >> 3 != 0)?, &[][..]);
    let value = match WireType::try_from(tag & 7).ok()? {
        WireType::LengthDelimited => {
            let length = usize::try_from(varint(rest)?).ok()?;
            Wire::new(rest.split_off(..length)?)
        }
        WireType::Varint => Wire { bytes, number: varint(rest)? },
        WireType::SixtyFourBit => {
            Wire { bytes, number: u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?) }
        }
        WireType::ThirtyTwoBit => {
            Wire { bytes, number: u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?).into() }
        }
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((tag, value))
}

impl<'a> Encoded<'a> for Wire<'a> {
    #[inline(always)]
    fn each(self, table: Table, mut visit: impl FnMut(usize, Self)) -> Result<()> {
        let (mut rest, mut seen) = (self.bytes, 0u32);
        while !rest.is_empty() {
            let from_here = Self::new(rest);
            let (tag, value) = next_field(&mut rest).ok_or(FRAMING)?;
            let Some(place) = table.iter().position(|field| u64::from(field.number) == tag >> 3)
            else {
                continue;
            };
            let (field, is_first) = (&table[place], seen & 1 << place == 0);
            seen |= 1 << place;
            if tag & 7 != wire_type(field.kind) as u64 {
                return Err(Flaw::WrongType.of(field));
            }
            match (field.kind, field.kind.item(), is_first) {
                (_, Some(_), true) => visit(place, from_here),
                (_, Some(_), false) => {}
                // Protobuf would merge the two. No exporter relies on that, and taking one would lose the other.
                (Type::Any | Type::Message(_), _, false) => return Err(Flaw::Repeated.of(field)),
                _ => visit(place, value),
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn items(self, field: &'static Field) -> impl Iterator<Item = Result<Self>> {
        let mut rest = self.bytes;
        // `each` has been over these bytes, so only their end stops this.
        iter::from_fn(move || next_field(&mut rest))
            .filter(move |(tag, _)| tag >> 3 == u64::from(field.number))
            .map(|(_, item)| Ok(item))
    }

    #[inline(always)]
    fn integer(self, field: &'static Field) -> Result<u64> {
        Ok(match field.kind {
            Type::Count => (self.number as u32).into(),
            Type::Enum(..) => self.number as i32 as u64,
            _ => self.number,
        })
    }

    fn double(self, _: &'static Field) -> Result<f64> {
        Ok(f64::from_bits(self.number))
    }

    fn bytes(self, _: &'static Field) -> Result<Cow<'a, [u8]>> {
        Ok(self.bytes.into())
    }

    fn write_id(self, _: &'static Field, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        out.resize(start + 2 * self.bytes.len(), 0);
        hex::encode_to_slice(self.bytes, &mut out[start..]).or(Err(FRAMING))
    }

    #[inline(always)]
    fn write_text(self, out: &mut Vec<u8>, limit: usize) {
        text::write_string(out, self.bytes, limit);
    }

    #[inline(always)]
    fn text(self) -> Cow<'a, [u8]> {
        self.bytes.into()
    }

    fn is_empty_text(self) -> bool {
        self.bytes.is_empty()
    }
}

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn bytes(&mut self, number: u32, bytes: &[u8]) {
        encode_key(number, WireType::LengthDelimited, &mut self.0);
        encode_varint(bytes.len() as u64, &mut self.0);
        self.0.extend_from_slice(bytes);
    }

    /// A negative integer is in two's complement, and a double is its bits.
    pub fn number(&mut self, number: u32, kind: Type, value: u64) {
        encode_key(number, wire_type(kind), &mut self.0);
        match wire_type(kind) {
            WireType::SixtyFourBit => self.0.extend(value.to_le_bytes()),
            WireType::ThirtyTwoBit => self.0.extend((value as u32).to_le_bytes()),
            _ => encode_varint(value, &mut self.0),
        }
    }

    /// Leaves one byte for the length, and moves the message if that is too few.
    pub fn message(&mut self, number: u32, write: impl FnOnce(&mut Self)) {
        self.bytes(number, &[]);
        let start = self.0.len();
        write(self);
        let (end, mut digits) = (self.0.len(), [0; 10]);
        encode_varint((end - start) as u64, &mut &mut digits[..]);
        let more = prost::length_delimiter_len(end - start) - 1;
        if more > 0 {
            self.0.resize(end + more, 0);
            self.0.copy_within(start..end, start + more);
        }
        self.0[start - 1..start + more].copy_from_slice(&digits[..=more]);
    }
}
