//! Writes a record as an event's text.
//!
//! - A field at its default is left out, so that both encodings give the same text.
//! - Attributes are an object's members, and a value is plain JSON wherever that keeps its type.
//! - Bytes are a string of one character each, so that a secret among them can still be found.

use std::collections::HashSet;

use sealpipe_json::write_escaped;

use super::Refused;
use crate::encoded::{Encoded, Flaw, Result};
use crate::schema::{
    ANY, BYTES_TAG, DOUBLE_TAG, EVENT_NAME, Field, LIST_TAG, LOG, MAX_NESTING, MOST_FIELDS, PAIR,
    SCHEMA_URL, TAGS, Table, Type,
};
use crate::text::{separate, write_double, write_integer, write_key};

#[derive(Default)]
pub struct Line {
    out: Vec<u8>,
    /// Past this length the text is left unfinished.
    limit: usize,
    compares_keys: bool,
    nesting: usize,
    /// The name and proper length of an id that has another.
    pub invalid_id: Option<(&'static str, usize)>,
}

impl Line {
    pub fn start(&mut self, opening: &[u8], limit: usize, compares_keys: bool) {
        self.out.clear();
        self.append(opening);
        (self.limit, self.compares_keys, self.invalid_id) = (limit, compares_keys, None);
    }

    pub fn append(&mut self, text: &[u8]) {
        self.out.extend_from_slice(text);
    }

    pub fn text(&self) -> &[u8] {
        &self.out
    }

    pub fn finished(&self) -> std::result::Result<&[u8], Refused> {
        if self.is_full() { Err(Refused::TooLarge) } else { Ok(&self.out) }
    }

    fn is_full(&self) -> bool {
        self.out.len() > self.limit
    }

    /// The member for a resource or a scope, if the group says anything of it.
    pub fn shared<'a, E: Encoded<'a>>(
        &mut self,
        field: &'static Field,
        message: Option<E>,
        schema_url: Option<E>,
    ) -> Result<()> {
        let schema_url = schema_url.filter(|url| !url.is_empty_text());
        if let (Type::Message(table), Some(_)) = (field.kind, message.or(schema_url)) {
            write_key(&mut self.out, field.key);
            self.out.push(b'{');
            message.map_or(Ok(()), |message| self.members(message, table))?;
            schema_url.map_or(Ok(()), |url| self.member(url, &SCHEMA_URL))?;
            self.out.push(b'}');
        }
        Ok(())
    }

    pub fn members<'a>(&mut self, message: impl Encoded<'a>, table: Table) -> Result<()> {
        let values = message.fields::<MOST_FIELDS>(table)?;
        for (field, value) in table.iter().zip(&values) {
            value.map_or(Ok(()), |value| self.member(value, field))?;
        }
        Ok(())
    }

    pub fn event_name<'a>(&mut self, record: impl Encoded<'a>) -> Result<()> {
        let values = record.fields::<MOST_FIELDS>(LOG)?;
        let is_attributes = |(field, _): &(&Field, _)| matches!(field.kind, Type::Attributes);
        let Some((field, Some(list))) = LOG.iter().zip(values).find(is_attributes) else {
            return Ok(());
        };
        for pair in list.items(field) {
            if let [Some(key), Some(value)] = pair?.fields(PAIR)?
                && [EVENT_NAME, "gen_ai.event.name"]
                    .iter()
                    .any(|name| *key.text() == *name.as_bytes())
            {
                write_key(&mut self.out, EVENT_NAME);
                return self.any(value);
            }
        }
        Ok(())
    }

    fn member<'a>(&mut self, value: impl Encoded<'a>, field: &'static Field) -> Result<()> {
        let start = self.out.len();
        write_key(&mut self.out, field.key);
        let is_default = match field.kind {
            Type::Text => {
                value.write_text(&mut self.out, self.limit);
                value.is_empty_text()
            }
            Type::Id(bytes) => {
                self.out.push(b'"');
                let first_digit = self.out.len();
                value.write_id(field, &mut self.out)?;
                if ![0, 2 * bytes].contains(&(self.out.len() - first_digit)) {
                    self.invalid_id = Some((field.key, bytes));
                }
                self.out.push(b'"');
                value.is_empty_text()
            }
            Type::Time | Type::Count | Type::Flags | Type::Enum(..) => {
                let number = value.integer(field)?;
                write_integer(&mut self.out, number, matches!(field.kind, Type::Enum(..)));
                number == 0
            }
            kind => {
                self.value(value, field, kind)?;
                kind.item().is_some() && value.items(field).next().is_none()
            }
        };
        if is_default {
            self.out.truncate(start);
        }
        Ok(())
    }

    fn value<'a>(
        &mut self,
        value: impl Encoded<'a>,
        field: &'static Field,
        kind: Type,
    ) -> Result<()> {
        match (kind, kind.item()) {
            (Type::Any, _) => self.any(value)?,
            (Type::Attributes, _) => self.attributes(value, field)?,
            (Type::Message(table), _) => {
                self.out.push(b'{');
                self.members(value, table)?;
                self.out.push(b'}');
            }
            (_, Some(kind)) => {
                self.out.push(b'[');
                for item in value.items(field) {
                    if self.is_full() {
                        break;
                    }
                    separate(&mut self.out);
                    self.value(item?, field, kind)?;
                }
                self.out.push(b']');
            }
            _ => value.write_text(&mut self.out, self.limit),
        }
        Ok(())
    }

    fn attributes<'a, E: Encoded<'a>>(&mut self, list: E, field: &'static Field) -> Result<()> {
        let is_list = self.needs_a_list(list, field)?;
        self.out.push(b'{');
        if is_list {
            write_key(&mut self.out, LIST_TAG);
            self.append(br#"{"values":["#);
        }
        for pair in list.items(field) {
            if self.is_full() {
                break;
            }
            let [key, value] = pair?.fields(PAIR)?;
            separate(&mut self.out);
            if is_list {
                self.append(br#"{"key":"#);
            }
            match key {
                Some(key) => key.write_text(&mut self.out, self.limit),
                None => self.append(b"\"\""),
            }
            if is_list {
                self.append(br#","value""#);
            }
            self.out.push(b':');
            match value {
                Some(value) => self.any(value)?,
                None => self.append(b"null"),
            }
            if is_list {
                self.out.push(b'}');
            }
        }
        self.append(if is_list { b"]}}" } else { b"}" });
        Ok(())
    }

    /// Whether an object would repeat a key, or would pass for a tagged value.
    fn needs_a_list<'a, E: Encoded<'a>>(&self, list: E, field: &'static Field) -> Result<bool> {
        let key_of = |pair: Result<E>| {
            let [key, _] = pair?.fields(PAIR)?;
            Ok(key.map(E::text).unwrap_or_default())
        };
        let mut pairs = list.items(field);
        if let (Some(only), None) = (pairs.next(), pairs.next()) {
            let key = key_of(only)?;
            return Ok(TAGS.iter().any(|tag| *key == *tag.as_bytes()));
        }
        if self.compares_keys {
            let mut keys = HashSet::new();
            for pair in list.items(field) {
                if !keys.insert(key_of(pair)?) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    #[inline(always)]
    fn any<'a>(&mut self, any: impl Encoded<'a>) -> Result<()> {
        let mut chosen = None;
        any.each(ANY, |place, value| chosen = Some((&ANY[place], value)))?;
        match chosen {
            Some((Field { kind: Type::Text, .. }, text)) => {
                text.write_text(&mut self.out, self.limit)
            }
            Some((field, value)) => self.other_than_text(value, field)?,
            None => self.append(b"null"),
        }
        Ok(())
    }

    fn other_than_text<'a>(
        &mut self,
        value: impl Encoded<'a>,
        field: &'static Field,
    ) -> Result<()> {
        match field.kind {
            Type::Bool => self.append(if value.integer(field)? == 0 { b"false" } else { b"true" }),
            Type::Double => match value.double(field)? {
                number if number.is_finite() => write_double(&mut self.out, number),
                number => self.tagged(DOUBLE_TAG, |out| write_double(out, number)),
            },
            Type::Bytes => {
                let (bytes, limit) = (value.bytes(field)?, self.limit);
                self.tagged(BYTES_TAG, |out| write_bytes(out, &bytes, limit));
            }
            Type::Message(_) if self.nesting == MAX_NESTING => return Err(Flaw::TooDeep.of(field)),
            Type::Message(table) => {
                self.nesting += 1;
                match (value.fields(table)?, table[0].kind) {
                    ([Some(list)], kind) => self.value(list, &table[0], kind)?,
                    ([None], Type::Attributes) => self.append(b"{}"),
                    ([None], _) => self.append(b"[]"),
                }
                self.nesting -= 1;
            }
            _ => write_integer(&mut self.out, value.integer(field)?, true),
        }
        Ok(())
    }

    fn tagged(&mut self, tag: &str, write: impl FnOnce(&mut Vec<u8>)) {
        self.out.push(b'{');
        write_key(&mut self.out, tag);
        write(&mut self.out);
        self.out.push(b'}');
    }
}

fn write_bytes(out: &mut Vec<u8>, bytes: &[u8], limit: usize) {
    out.push(b'"');
    for part in bytes.chunks(4096) {
        if out.len() <= limit {
            write_escaped(out, &String::from_iter(part.iter().copied().map(char::from)));
        }
    }
    out.push(b'"');
}
