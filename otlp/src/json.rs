//! The protocol's JSON: protobuf's JSON mapping, with ids in hexadecimal and enums as numbers.
//!
//! Reading also takes what protobuf's own parsers do: the .proto names, and enums by name.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{
    STANDARD, STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT,
};
use sealpipe_json::{Kind, Value};

use crate::encoded::{Encoded, Flaw, Malformed, Result};
use crate::protobuf::Wire;
use crate::schema::{ANY, Field, Table, Type};
use crate::text::{separate, write_double, write_integer, write_key};

#[inline(always)]
fn has_type(value: Value<'_>, kind: Type) -> bool {
    match (kind, value.kind()) {
        (Type::Text | Type::Bytes | Type::Id(_), found) => found == Kind::String,
        (Type::Any | Type::Message(_), found) => found == Kind::Object,
        (Type::Bool, found) => matches!(found, Kind::True | Kind::False),
        (_, found) if kind.item().is_some() => found == Kind::Array,
        (_, found) => matches!(found, Kind::Number | Kind::String),
    }
}

/// A number's text, which may be in quotes.
#[inline]
fn digits(value: Value<'_>) -> &str {
    str::from_utf8(if value.is_text() { value.unquoted() } else { value.raw() }).unwrap_or_default()
}

/// An integer in the range of this type, in two's complement.
#[inline]
pub fn integer(value: Value<'_>, kind: Type) -> Option<u64> {
    let text = digits(value);
    // `1e3` and `2.0` are integers too, while a double holds them exactly.
    let whole = || {
        let is_exact = |number: &f64| number.fract() == 0.0 && number.abs() < 2f64.powi(53);
        text.parse().ok().filter(is_exact).map(|number| number as i64)
    };
    let signed = || text.parse().ok().or_else(whole);
    match kind {
        Type::Bool => value.as_bool().map(u64::from),
        Type::Time => text.parse().ok().or_else(|| whole()?.try_into().ok()),
        Type::Count | Type::Flags => u32::try_from(signed()?).ok().map(u64::from),
        Type::Enum(prefix, names) => match text.strip_prefix(prefix) {
            Some(name) => names.split(' ').position(|known| known == name).map(|at| at as u64),
            None => i32::try_from(signed()?).ok().map(|number| number as u64),
        },
        _ => signed().map(|number| number as u64),
    }
}

impl<'a> Encoded<'a> for Value<'a> {
    #[inline(always)]
    fn each(self, table: Table, mut visit: impl FnMut(usize, Self)) -> Result<()> {
        let mut seen = 0u32;
        for (key, value) in self.members() {
            let hash = key.key_hash();
            let is_named = |field: &Field| {
                hash == field.hashes[1] && key.is(field.json)
                    || hash == field.hashes[0] && key.is(field.key)
            };
            let Some(place) = table.iter().position(is_named).filter(|_| !value.is_null()) else {
                continue;
            };
            if !has_type(value, table[place].kind) {
                return Err(Flaw::WrongType.of(&table[place]));
            }
            if seen & 1 << place != 0 {
                return Err(Flaw::Repeated.of(&table[place]));
            }
            seen |= 1 << place;
            visit(place, value);
        }
        Ok(())
    }

    #[inline(always)]
    fn items(self, field: &'static Field) -> impl Iterator<Item = Result<Self>> {
        let kind = if matches!(field.kind, Type::Texts) { Kind::String } else { Kind::Object };
        self.elements()
            .map(move |item| (item.kind() == kind).then_some(item).ok_or(Flaw::WrongType.of(field)))
    }

    #[inline]
    fn integer(self, field: &'static Field) -> Result<u64> {
        integer(self, field.kind).ok_or(Flaw::WrongType.of(field))
    }

    fn double(self, field: &'static Field) -> Result<f64> {
        let is_in_range = |number: &f64| number.is_finite() || self.is_text();
        digits(self).parse().ok().filter(is_in_range).ok_or(Flaw::WrongType.of(field))
    }

    fn bytes(self, field: &'static Field) -> Result<Cow<'a, [u8]>> {
        let text = self.decoded();
        let bytes = STANDARD_PAD_INDIFFERENT.decode(&text);
        let bytes = bytes.or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(&text));
        bytes.map(Cow::Owned).or(Err(Flaw::NotBase64.of(field)))
    }

    fn write_id(self, field: &'static Field, out: &mut Vec<u8>) -> Result<()> {
        let id = self.decoded();
        out.extend(id.iter().map(u8::to_ascii_lowercase));
        let is_hex = id.iter().fold(true, |all, digit| all & digit.is_ascii_hexdigit());
        is_hex.then_some(()).ok_or(Flaw::NotHex.of(field))
    }

    #[inline(always)]
    fn write_text(self, out: &mut Vec<u8>, _: usize) {
        out.extend_from_slice(self.raw());
    }

    #[inline(always)]
    fn text(self) -> Cow<'a, [u8]> {
        self.decoded()
    }

    fn is_empty_text(self) -> bool {
        self.unquoted().is_empty()
    }
}

/// The JSON of a protobuf message that this crate wrote.
pub fn render(message: &[u8], table: Table) -> Vec<u8> {
    let mut out = Vec::with_capacity(2 * message.len());
    write_message(Wire::new(message), table, &mut out).expect("our own protobuf is well formed");
    out
}

fn write_message(message: Wire<'_>, table: Table, out: &mut Vec<u8>) -> Result<()> {
    out.push(b'{');
    // On the heap, since values can be nested deeply.
    let mut fields = Vec::with_capacity(table.len());
    message.each(table, |place, value| fields.push((&table[place], value)))?;
    for (field, value) in fields {
        write_key(out, field.json);
        let Some(kind) = field.kind.item() else {
            write_value(value, field, field.kind, out)?;
            continue;
        };
        out.push(b'[');
        for item in value.items(field) {
            separate(out);
            write_value(item?, field, kind, out)?;
        }
        out.push(b']');
    }
    out.push(b'}');
    Ok(())
}

fn write_value(
    value: Wire<'_>,
    field: &'static Field,
    kind: Type,
    out: &mut Vec<u8>,
) -> Result<()> {
    let is_quoted = matches!(kind, Type::Bytes | Type::Id(_) | Type::Integer | Type::Time);
    out.extend(is_quoted.then_some(b'"'));
    match kind {
        Type::Any => write_message(value, ANY, out)?,
        Type::Message(table) => write_message(value, table, out)?,
        Type::Text => value.write_text(out, usize::MAX),
        Type::Bytes => out.extend(STANDARD.encode(value.text()).bytes()),
        Type::Id(_) => value.write_id(field, out)?,
        Type::Double => write_double(out, value.double(field)?),
        Type::Bool => out.extend((value.integer(field)? != 0).to_string().bytes()),
        _ => write_integer(out, value.integer(field)?, !matches!(kind, Type::Time)),
    }
    out.extend(is_quoted.then_some(b'"'));
    Ok(())
}

/// A document as a message.
pub fn message(root: Value<'_>) -> Result<Value<'_>> {
    (root.kind() == Kind::Object).then_some(root).ok_or(Malformed(Flaw::WrongType, None))
}
