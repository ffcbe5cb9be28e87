//! Turns OTLP requests into events, one for each span or log record, and events into requests.
//!
//! - No tree is built either way: one table of the protocol's fields drives every conversion.
//! - A request gives the same events in protobuf and in JSON, and they give that request back.
//! - An event that modules have changed in any way still makes a valid request.

pub mod answer;
mod decode;
mod encode;
mod encoded;
pub mod grpc;
mod json;
mod protobuf;
mod schema;
#[cfg(test)]
mod tests;
mod text;

use sealpipe_core::Events;
use sealpipe_json::Value;

pub use crate::decode::{Decoded, Decoder, Refused};
pub use crate::encode::{Envelope, encode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Logs,
    Traces,
}

impl Signal {
    pub const ALL: [Self; 2] = [Self::Logs, Self::Traces];

    pub fn name(self) -> &'static str {
        self.either("logs", "traces")
    }

    pub fn http_path(self) -> &'static str {
        self.either("/v1/logs", "/v1/traces")
    }

    pub fn grpc_path(self) -> &'static str {
        self.either(
            "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
            "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
        )
    }

    /// Whatever is not a span goes out as a log record.
    pub fn of(event: Value<'_>) -> Self {
        if Self::Traces.marks(event) { Self::Traces } else { Self::Logs }
    }

    /// The events that go out as this signal.
    pub fn select(self, events: &Events) -> Events {
        let mut selected = Events::new(events.origin().clone());
        for (index, event) in events.documents().roots().enumerate() {
            if Self::of(event) == self {
                selected.extend_from(events, index..index + 1);
            }
        }
        selected
    }

    fn schema_version(self) -> &'static str {
        self.either("sealpipe.otlp_log.v1", "sealpipe.otlp_span.v1")
    }

    fn marks(self, event: Value<'_>) -> bool {
        event.get(schema::VERSION).is_some_and(|version| version.is(self.schema_version()))
    }

    fn either<T>(self, logs: T, traces: T) -> T {
        if self == Self::Logs { logs } else { traces }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Protobuf,
    Json,
}

impl Encoding {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Protobuf => "application/x-protobuf",
            Self::Json => "application/json",
        }
    }

    /// The value of a `Content-Type` header, which may have parameters.
    pub fn of_content_type(value: &[u8]) -> Option<Self> {
        let media_type = value.split(|&byte| byte == b';').next()?.trim_ascii();
        match &media_type.to_ascii_lowercase()[..] {
            b"application/x-protobuf" | b"application/protobuf" => Some(Self::Protobuf),
            b"application/json" => Some(Self::Json),
            _ => None,
        }
    }

    /// Gives one of our own protobuf messages this encoding.
    fn render(self, message: Vec<u8>, table: schema::Table) -> Vec<u8> {
        match self {
            Self::Protobuf => message,
            Self::Json => json::render(&message, table),
        }
    }
}

/// Whether a span's or log record's event can have a field of this name.
pub fn is_reserved(key: &str) -> bool {
    let fields = Signal::ALL.into_iter().flat_map(|signal| signal.layout().record);
    fields.map(|field| field.key).chain(schema::FRAME_KEYS).any(|taken| taken == key)
        || key == schema::EVENT_NAME
}
