//! The ways in which logs give a value a name without making it a key.

use sealpipe_sdk::json::{Kind, Value};

const MAX_NAME_BYTES: usize = 128;

/// What a key says about the structure around it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    None,
    /// Its value names the sibling that has the role `Value`.
    Name,
    Value,
    /// Its array alternates names and values.
    Headers,
    /// Its array lists names, so none is the value of another.
    Names,
    /// Its number tells apart the streams whose chunks are interleaved.
    Index,
}

impl Role {
    pub fn of(words: &str) -> Self {
        match words {
            "name" | "key" | "k" | "type" | "header" | "field" | "parameter_key"
            | "parameter_name" | "header_name" => Self::Name,
            "value" | "values" | "string_value" | "val" | "v" | "parameter_value"
            | "header_value" => Self::Value,
            "required" | "enum" | "fields" | "columns" | "scopes" | "tags" | "include"
            | "property_ordering" => Self::Names,
            "index" => Self::Index,
            _ if words.ends_with("headers") => Self::Headers,
            _ => Self::None,
        }
    }
}

/// Whether an array's element names the next: `[name, value]`, a flat header list, or a flag.
#[inline]
pub fn names_next(role: Role, index: usize, is_pair: bool, element: Value<'_>) -> bool {
    let text = element.unquoted();
    let is_placed = (index == 0 && is_pair)
        || (role == Role::Headers && index.is_multiple_of(2))
        || (text.starts_with(b"-") && !text.contains(&b'='));
    is_placed
        && role != Role::Names
        && (1..=MAX_NAME_BYTES).contains(&text.len())
        && !text.contains(&b' ')
}

/// The scalars with which an array starts, if the first is a string, as in a command's arguments.
#[inline]
pub fn arguments(array: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    array.elements().enumerate().map_while(|(index, element)| {
        let value = unwrap_any_value(element).map_or(element, |(value, _)| value);
        (value.kind() == Kind::String || index > 0 && !value.is_container()).then_some(value)
    })
}

#[inline]
pub fn is_flag(argument: Value<'_>) -> bool {
    argument.kind() == Kind::String
        && matches!(argument.unquoted(), [b'-', b'-' | b'a'..=b'z' | b'A'..=b'Z', ..])
}

/// An OTLP attribute, `{"key": name, "value": value}`, in either order.
#[inline]
pub fn attribute(element: Value<'_>) -> Option<(Value<'_>, Value<'_>)> {
    let mut members = element.members();
    let (first, second) = (members.next()?, members.next()?);
    let (name, value) = match (first.0.unquoted(), second.0.unquoted()) {
        (b"key", b"value") => (first.1, second.1),
        (b"value", b"key") => (second.1, first.1),
        _ => return None,
    };
    (name.kind() == Kind::String).then_some((name, value))
}

/// What an OTLP `AnyValue` holds, and the kind that it stands for.
#[inline(always)]
pub fn unwrap_any_value(value: Value<'_>) -> Option<(Value<'_>, Kind)> {
    only_member(value).and_then(|(key, inner)| unwrap_member(key, inner))
}

#[inline(never)]
fn unwrap_member<'v>(key: Value<'v>, inner: Value<'v>) -> Option<(Value<'v>, Kind)> {
    let key = key.unquoted();
    let kind = match key.strip_suffix(b"Value").or_else(|| key.strip_suffix(b"_value"))? {
        b"string" | b"bytes" | b"bool" if !inner.is_container() => inner.kind(),
        b"int" | b"double" if !inner.is_container() => Kind::Number,
        list @ (b"array" | b"kvlist") => {
            let (_, values) = only_member(inner).filter(|(key, _)| key.is("values"))?;
            let kind = if list == b"array" { Kind::Array } else { Kind::Object };
            return (values.kind() == Kind::Array).then_some((values, kind));
        }
        _ => return None,
    };
    Some((inner, kind))
}

#[inline(always)]
fn only_member(object: Value<'_>) -> Option<(Value<'_>, Value<'_>)> {
    object.members().next().filter(|(_, value)| value.end_position() == object.end_position())
}
