//! The protocol's messages, as tables. An event has the names of the .proto files.

use sealpipe_json::key_hash;

use self::Type::*;
use crate::Signal;

pub const VERSION: &str = "schema_version";
pub const RESOURCE_KEY: &str = "resource";
pub const SCOPE_KEY: &str = "scope";
/// What an event has beside its record's fields.
pub const FRAME_KEYS: [&str; 3] = [VERSION, RESOURCE_KEY, SCOPE_KEY];

/// Older exporters name a log event in this attribute. It is repeated beside the body, where the
/// redactor looks for what marks a body as a prompt.
pub const EVENT_NAME: &str = "event.name";

/// Each is the only key of an object that stands for a value which JSON lacks. They follow the
/// protocol's own names, so the redactor sees through them, and it writes the last one itself.
pub const BYTES_TAG: &str = "bytes_value";
pub const DOUBLE_TAG: &str = "double_value";
pub const LIST_TAG: &str = "kvlist_value";
pub const STRING_TAG: &str = "stringValue";
pub const TAGS: [&str; 4] = [BYTES_TAG, DOUBLE_TAG, LIST_TAG, STRING_TAG];

/// Of arrays and maps in a value. It bounds the recursion, and is far past what protobuf's parsers take.
pub const MAX_NESTING: usize = 128;

pub type Table = &'static [Field];
pub const MOST_FIELDS: usize = SPAN.len();

#[derive(Debug)]
pub struct Field {
    pub number: u32,
    pub key: &'static str,
    pub json: &'static str,
    pub kind: Type,
    /// Of `key` and of `json`.
    pub hashes: [u32; 2],
}

#[derive(Clone, Copy, Debug)]
pub enum Type {
    Text,
    Bytes,
    /// So many bytes, which JSON writes in hexadecimal.
    Id(usize),
    Bool,
    Integer,
    Count,
    /// The prefix of its names, and the names by number.
    Enum(&'static str, &'static str),
    Flags,
    Time,
    Double,
    Any,
    Message(Table),
    Texts,
    Anys,
    Attributes,
    Messages(Table),
}

impl Type {
    /// The type of each item, if the field is repeated.
    #[inline(always)]
    pub fn item(self) -> Option<Self> {
        match self {
            Texts => Some(Text),
            Anys => Some(Any),
            Attributes => Some(Message(PAIR)),
            Messages(table) => Some(Message(table)),
            _ => None,
        }
    }
}

pub const fn field(number: u32, key: &'static str, json: &'static str, kind: Type) -> Field {
    let hashes = [key_hash(key.as_bytes()), key_hash(json.as_bytes())];
    Field { number, key, json, kind, hashes }
}

/// A field whose name is one word.
pub const fn word(number: u32, name: &'static str, kind: Type) -> Field {
    field(number, name, name, kind)
}

const fn attributes(number: u32) -> Field {
    word(number, "attributes", Attributes)
}

const fn dropped_attributes(number: u32) -> Field {
    field(number, "dropped_attributes_count", "droppedAttributesCount", Count)
}

const fn trace_id(number: u32) -> Field {
    field(number, "trace_id", "traceId", Id(16))
}

const fn span_id(number: u32) -> Field {
    field(number, "span_id", "spanId", Id(8))
}

const TRACE_STATE: Field = field(3, "trace_state", "traceState", Text);
const TIME: Field = field(1, "time_unix_nano", "timeUnixNano", Time);
/// It stands beside a resource or scope in a request, and inside it in an event.
pub const SCHEMA_URL: Field = field(3, "schema_url", "schemaUrl", Text);

pub const ANY: Table = &[
    field(1, "string_value", "stringValue", Text),
    field(3, "int_value", "intValue", Integer),
    field(2, "bool_value", "boolValue", Bool),
    field(4, "double_value", "doubleValue", Double),
    field(5, "array_value", "arrayValue", Message(&[word(1, "values", Anys)])),
    field(6, "kvlist_value", "kvlistValue", Message(&[word(1, "values", Attributes)])),
    field(7, "bytes_value", "bytesValue", Bytes),
];

pub const PAIR: Table = &[word(1, "key", Text), word(2, "value", Any)];

const ENTITY: Table = &[
    Field { number: 1, ..SCHEMA_URL },
    word(2, "type", Text),
    field(3, "id_keys", "idKeys", Texts),
    field(4, "description_keys", "descriptionKeys", Texts),
];

pub const RESOURCE: Table = &[
    attributes(1),
    dropped_attributes(2),
    field(3, "entity_refs", "entityRefs", Messages(ENTITY)),
];

pub const SCOPE: Table =
    &[word(1, "name", Text), word(2, "version", Text), attributes(3), dropped_attributes(4)];

const EVENT: Table = &[TIME, word(2, "name", Text), attributes(3), dropped_attributes(4)];

const LINK: Table = &[
    trace_id(1),
    span_id(2),
    TRACE_STATE,
    word(6, "flags", Flags),
    attributes(4),
    dropped_attributes(5),
];

const STATUS: Table =
    &[word(3, "code", Enum("STATUS_CODE_", "UNSET OK ERROR")), word(2, "message", Text)];

const SPAN: Table = &[
    trace_id(1),
    span_id(2),
    field(4, "parent_span_id", "parentSpanId", Id(8)),
    TRACE_STATE,
    word(16, "flags", Flags),
    word(5, "name", Text),
    word(6, "kind", Enum("SPAN_KIND_", "UNSPECIFIED INTERNAL SERVER CLIENT PRODUCER CONSUMER")),
    field(7, "start_time_unix_nano", "startTimeUnixNano", Time),
    field(8, "end_time_unix_nano", "endTimeUnixNano", Time),
    attributes(9),
    dropped_attributes(10),
    word(11, "events", Messages(EVENT)),
    field(12, "dropped_events_count", "droppedEventsCount", Count),
    word(13, "links", Messages(LINK)),
    field(14, "dropped_links_count", "droppedLinksCount", Count),
    word(15, "status", Message(STATUS)),
];

pub const SEVERITIES: &str = "UNSPECIFIED TRACE TRACE2 TRACE3 TRACE4 DEBUG DEBUG2 DEBUG3 DEBUG4 \
    INFO INFO2 INFO3 INFO4 WARN WARN2 WARN3 WARN4 ERROR ERROR2 ERROR3 ERROR4 FATAL FATAL2 FATAL3 FATAL4";

pub const LOG: Table = &[
    TIME,
    field(11, "observed_time_unix_nano", "observedTimeUnixNano", Time),
    field(2, "severity_number", "severityNumber", Enum("SEVERITY_NUMBER_", SEVERITIES)),
    field(3, "severity_text", "severityText", Text),
    field(12, "event_name", "eventName", Text),
    trace_id(9),
    span_id(10),
    word(8, "flags", Flags),
    word(5, "body", Any),
    attributes(6),
    dropped_attributes(7),
];

/// A request holds groups by resource, which hold groups by scope, which hold records.
/// Each group has three fields: its resource or scope, its list, and its schema's URL.
pub struct Layout {
    pub request: Table,
    pub by_resource: Table,
    pub by_scope: Table,
    pub record: Table,
    pub response: Table,
}

macro_rules! layout {
    ($record:ident, $records:tt, $scopes:tt, $resources:tt, $rejected:tt) => {{
        const fn named(number: u32, names: [&'static str; 2], kind: Type) -> Field {
            field(number, names[0], names[1], kind)
        }
        const BY_SCOPE: Table = &[
            word(1, SCOPE_KEY, Message(SCOPE)),
            named(2, $records, Messages($record)),
            SCHEMA_URL,
        ];
        const BY_RESOURCE: Table = &[
            word(1, RESOURCE_KEY, Message(RESOURCE)),
            named(2, $scopes, Messages(BY_SCOPE)),
            SCHEMA_URL,
        ];
        const PARTIAL: Table =
            &[named(1, $rejected, Integer), field(2, "error_message", "errorMessage", Text)];
        Layout {
            request: &[named(1, $resources, Messages(BY_RESOURCE))],
            by_resource: BY_RESOURCE,
            by_scope: BY_SCOPE,
            record: $record,
            response: &[field(1, "partial_success", "partialSuccess", Message(PARTIAL))],
        }
    }};
}

const LOGS: Layout = layout!(
    LOG,
    ["log_records", "logRecords"],
    ["scope_logs", "scopeLogs"],
    ["resource_logs", "resourceLogs"],
    ["rejected_log_records", "rejectedLogRecords"]
);

const TRACES: Layout = layout!(
    SPAN,
    ["spans", "spans"],
    ["scope_spans", "scopeSpans"],
    ["resource_spans", "resourceSpans"],
    ["rejected_spans", "rejectedSpans"]
);

impl Signal {
    pub(crate) fn layout(self) -> &'static Layout {
        self.either(&LOGS, &TRACES)
    }
}
