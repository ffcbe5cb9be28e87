//! Writes JSON values as the protocol's `AnyValue`.

use std::borrow::Cow;

use sealpipe_json::{Kind, Value};

use crate::protobuf::Writer;
use crate::schema::{BYTES_TAG, DOUBLE_TAG, LIST_TAG, MAX_NESTING, STRING_TAG, Type};

/// The fields of `AnyValue`, of `KeyValue`, and of both kinds of list.
pub const STRING: u32 = 1;
const BOOL: u32 = 2;
const INTEGER: u32 = 3;
const DOUBLE: u32 = 4;
const ARRAY: u32 = 5;
const MAP: u32 = 6;
const BYTES: u32 = 7;
pub const KEY: u32 = 1;
pub const VALUE: u32 = 2;
const ITEM: u32 = 1;

#[derive(Clone, Copy)]
pub struct Style {
    /// Only in an event that came from OTLP does an object with one key stand for something else.
    reads_tags: bool,
    /// How many more levels may nest. An array or object below them goes as its JSON text.
    levels: usize,
}

impl Style {
    pub const OTLP: Self = Self { reads_tags: true, levels: MAX_NESTING };
    /// Protobuf's parsers refuse messages that nest over 100 deep, and a map takes three.
    pub const PLAIN: Self = Self { reads_tags: false, levels: 30 };
}

/// Always UTF-8, which protobuf requires of a string.
pub fn text(value: Value<'_>) -> Cow<'_, [u8]> {
    if value.is_escaped() {
        value.as_str().unwrap_or_default().into_owned().into_bytes().into()
    } else {
        value.unquoted().into()
    }
}

fn only<'a>(object: Value<'a>, name: &str) -> Option<Value<'a>> {
    let (key, value) = object.members().next()?;
    (value.end_position() == object.end_position() && key.is(name)).then_some(value)
}

fn listed_pair(item: Value<'_>) -> Option<(Value<'_>, Value<'_>)> {
    let (key, value) = (item.get("key")?, item.get("value")?);
    (key.is_text() && item.members().count() == 2).then_some((key, value))
}

/// An object's members, or those of the list that it stands for.
pub fn pairs(object: Value<'_>, style: Style) -> impl Iterator<Item = (Value<'_>, Value<'_>)> {
    let list = only(object, LIST_TAG).and_then(|inner| only(inner, "values")).filter(|list| {
        let is_pair = |item| listed_pair(item).is_some();
        style.reads_tags && list.kind() == Kind::Array && list.elements().all(is_pair)
    });
    let listed = list.into_iter().flat_map(Value::elements).filter_map(listed_pair);
    listed.chain(object.members().filter(move |_| list.is_none()))
}

impl Writer {
    pub(super) fn pair(&mut self, number: u32, key: Value<'_>, value: Value<'_>, style: Style) {
        self.message(number, |out| {
            out.bytes(KEY, &text(key));
            out.message(VALUE, |out| out.any(value, style));
        });
    }

    pub(super) fn any(&mut self, value: Value<'_>, style: Style) {
        let inner = Style { levels: style.levels.saturating_sub(1), ..style };
        match value.kind() {
            Kind::Null => {}
            Kind::String | Kind::Key => self.bytes(STRING, &text(value)),
            Kind::False => self.number(BOOL, Type::Bool, 0),
            Kind::True => self.number(BOOL, Type::Bool, 1),
            Kind::Number => self.any_number(value),
            Kind::Object if style.reads_tags && self.tagged(value).is_some() => {}
            _ if style.levels == 0 => self.bytes(STRING, value.raw()),
            Kind::Array => self.message(ARRAY, |out| {
                for item in value.elements() {
                    out.message(ITEM, |out| out.any(item, inner));
                }
            }),
            Kind::Object => self.message(MAP, |out| {
                for (key, value) in pairs(value, style) {
                    out.pair(ITEM, key, value, inner);
                }
            }),
        }
    }

    /// A number that neither type can hold goes as a string, so that its digits stay.
    fn any_number(&mut self, value: Value<'_>) {
        let is_double = || value.raw().iter().any(|byte| matches!(byte, b'.' | b'e' | b'E'));
        if let Some(integer) = value.as_number::<i64>() {
            self.number(INTEGER, Type::Integer, integer as u64);
        } else if let Some(double) =
            value.as_number::<f64>().filter(|it| it.is_finite() && is_double())
        {
            self.number(DOUBLE, Type::Double, double.to_bits());
        } else {
            self.bytes(STRING, value.raw());
        }
    }

    /// Writes the scalar that an object stands for, if it does.
    fn tagged(&mut self, object: Value<'_>) -> Option<()> {
        let content = |tag| only(object, tag)?.as_str();
        if let Some(text) = content(STRING_TAG) {
            self.bytes(STRING, text.as_bytes());
        } else if let Some(text) = content(BYTES_TAG) {
            // A module may have put any text there.
            let bytes: Result<Vec<_>, _> = text.chars().map(u8::try_from).collect();
            self.bytes(BYTES, bytes.as_deref().unwrap_or(text.as_bytes()));
        } else {
            self.number(DOUBLE, Type::Double, content(DOUBLE_TAG)?.parse::<f64>().ok()?.to_bits());
        }
        Some(())
    }
}
