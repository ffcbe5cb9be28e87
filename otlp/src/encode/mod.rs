//! Makes a request of events.
//!
//! - Events that have the same resource and scope share them, and keep their order.
//! - A member that the protocol has no field for, or that no longer fits its field, becomes an
//!   attribute, and replaces any of that name. So what a source or module adds is not lost.

mod plain;
mod values;

use std::collections::{HashMap, HashSet};

use sealpipe_json::{Kind, Value};

use self::values::{Style, text};
use crate::protobuf::Writer;
use crate::schema::{EVENT_NAME, FRAME_KEYS, Field, SCHEMA_URL, Table, Type, VERSION};
use crate::{Encoding, Signal, json};

/// What the log record of an event that did not come from OTLP is given.
pub struct Envelope<'a> {
    pub service_name: &'a str,
    pub observed_at_unix_nano: u64,
}

struct Placed<'a> {
    /// The numbers of its resource and its scope, in the order of their first events.
    groups: [usize; 2],
    shared: [Option<Value<'a>>; 2],
    is_plain: bool,
    event: Value<'a>,
}

/// The events must all be [of](Signal::of) this signal.
pub fn encode<'a>(
    (signal, encoding): (Signal, Encoding),
    events: impl Iterator<Item = Value<'a>>,
    envelope: &Envelope<'_>,
) -> Vec<u8> {
    let (layout, mut numbers, mut bytes) = (signal.layout(), HashMap::new(), 0);
    let groups = [&layout.by_resource[0], &layout.by_scope[0]];
    let place = |event: Value<'a>| {
        bytes += event.raw().len();
        let is_plain = !signal.marks(event);
        let shared = groups.map(|field| {
            event.get(field.key).filter(|shared| !is_plain && shared.kind() == Kind::Object)
        });
        let groups = shared.map(|shared| {
            let next = numbers.len();
            *numbers.entry((is_plain, shared.map(Value::raw))).or_insert(next)
        });
        Placed { groups, shared, is_plain, event }
    };
    let mut placed = Vec::from_iter(events.map(place));
    placed.sort_by_key(|placed| placed.groups);

    let mut out = Writer(Vec::with_capacity(bytes));
    for by_resource in placed.chunk_by(|a, b| a.groups[0] == b.groups[0]) {
        out.message(layout.request[0].number, |out| {
            if by_resource[0].is_plain {
                out.message(groups[0].number, |out| plain::resource(out, envelope));
            }
            out.shared(groups[0], by_resource[0].shared[0]);
            for by_scope in by_resource.chunk_by(|a, b| a.groups == b.groups) {
                out.message(layout.by_resource[1].number, |out| {
                    out.shared(groups[1], by_scope[0].shared[1]);
                    for placed in by_scope {
                        let write = |out: &mut Writer| out.record(placed, layout.record, envelope);
                        out.message(layout.by_scope[1].number, write);
                    }
                });
            }
        });
    }
    encoding.render(out.0, layout.request)
}

impl Writer {
    fn shared(&mut self, field: &Field, object: Option<Value<'_>>) {
        let (Type::Message(table), Some(object)) = (field.kind, object) else { return };
        let url = object.get(SCHEMA_URL.key).filter(|url| url.is_text());
        let is_own = |(key, _): &(Value<'_>, _)| url.is_none() || !key.is(SCHEMA_URL.key);
        self.message(field.number, |out| out.members(table, object.members().filter(is_own)));
        url.into_iter().for_each(|url| self.field(&SCHEMA_URL, url));
    }

    fn record(&mut self, placed: &Placed<'_>, table: Table, envelope: &Envelope<'_>) {
        if placed.is_plain {
            return plain::record(self, placed.event, envelope);
        }
        let has_event_name = || {
            let attributes = placed.event.get("attributes").into_iter();
            attributes.flat_map(|it| values::pairs(it, Style::OTLP)).any(|it| it.0.is(EVENT_NAME))
        };
        let is_framing = |key: Value<'_>, value: Value<'_>| {
            key.is(VERSION)
                || key.is(EVENT_NAME) && has_event_name()
                || value.kind() == Kind::Object && FRAME_KEYS.iter().any(|it| key.is(it))
        };
        self.members(
            table,
            placed.event.members().filter(|(key, value)| !is_framing(*key, *value)),
        );
    }

    fn members<'a>(&mut self, table: Table, members: impl Iterator<Item = (Value<'a>, Value<'a>)>) {
        let (mut attributes, mut others) = (None, Vec::new());
        for (key, value) in members {
            match fitting(table, key, value) {
                Some(Field { kind: Type::Attributes, .. }) => attributes = Some(value),
                Some(field) => self.field(field, value),
                None => others.push((key, value)),
            }
        }
        let Some(Field { number, .. }) = attributes_of(table) else { return };
        let replaced: HashSet<_> = others.iter().map(|(key, _)| key.decoded()).collect();
        let is_kept =
            |(key, _): &(Value<'_>, _)| replaced.is_empty() || !replaced.contains(&*key.decoded());
        let own = attributes.into_iter().flat_map(|object| values::pairs(object, Style::OTLP));
        for (key, value) in own.filter(is_kept).chain(others.iter().copied()) {
            self.pair(*number, key, value, Style::OTLP);
        }
    }

    /// The value [`fits`] the field.
    fn field(&mut self, field: &Field, value: Value<'_>) {
        match field.kind.item() {
            Some(kind) => value.elements().for_each(|item| self.item(field.number, kind, item)),
            None => self.item(field.number, field.kind, value),
        }
    }

    fn item(&mut self, number: u32, kind: Type, value: Value<'_>) {
        match kind {
            Type::Text => self.bytes(number, &text(value)),
            Type::Id(length) => {
                id(value, length).into_iter().for_each(|id| self.bytes(number, &id[..length]));
            }
            Type::Any => self.message(number, |out| out.any(value, Style::OTLP)),
            Type::Message(table) => self.message(number, |out| out.members(table, value.members())),
            _ => self.number(number, kind, json::integer(value, kind).unwrap_or_default()),
        }
    }
}

fn attributes_of(table: Table) -> Option<&'static Field> {
    table.iter().find(|field| matches!(field.kind, Type::Attributes))
}

fn fitting(table: Table, key: Value<'_>, value: Value<'_>) -> Option<&'static Field> {
    let field = table.iter().find(|field| field.hashes[0] == key.key_hash() && key.is(field.key));
    field.filter(|field| fits(value, field.kind))
}

fn fits(value: Value<'_>, kind: Type) -> bool {
    match (kind, kind.item()) {
        (Type::Any, _) => true,
        (Type::Text, _) => value.is_text(),
        (Type::Id(length), _) => id(value, length).is_some(),
        (Type::Attributes, _) => value.kind() == Kind::Object,
        (Type::Message(table), _) => {
            let has_a_field = |(key, value)| fitting(table, key, value).is_some();
            value.kind() == Kind::Object
                && (attributes_of(table).is_some() || value.members().all(has_a_field))
        }
        (_, Some(kind)) => {
            value.kind() == Kind::Array && value.elements().all(|item| fits(item, kind))
        }
        _ => json::integer(value, kind).is_some(),
    }
}

/// The id is at the start of the array.
fn id(value: Value<'_>, length: usize) -> Option<[u8; 16]> {
    let mut id = [0; 16];
    hex::decode_to_slice(value.decoded(), &mut id[..length]).ok().map(|()| id)
}
