//! What a server answers: a partial success, or a `google.rpc.Status`.

use std::time::Duration;

use sealpipe_json::Indexer;

use crate::encoded::{Encoded, Result};
use crate::protobuf::{Wire, Writer};
use crate::schema::{Table, Type, word};
use crate::{Encoding, Signal};

const DETAIL: Table = &[word(1, "type", Type::Text), word(2, "value", Type::Bytes)];
const STATUS: Table = &[
    word(1, "code", Type::Count),
    word(2, "message", Type::Text),
    word(3, "details", Type::Messages(DETAIL)),
];
const DURATION: Table = &[word(1, "seconds", Type::Integer), word(2, "nanos", Type::Count)];
const RETRY_INFO: Table = &[word(1, "delay", Type::Message(DURATION))];
const RETRY_INFO_TYPE: &[u8] = b"type.googleapis.com/google.rpc.RetryInfo";

/// The answer to a request that was taken. With nothing rejected, a message is a warning.
#[derive(Debug, Default, PartialEq)]
pub struct Taken {
    pub rejected: u64,
    pub message: String,
}

impl Taken {
    pub fn write(&self, (signal, encoding): (Signal, Encoding)) -> Vec<u8> {
        let mut out = Writer::default();
        if *self != Self::default() {
            out.message(1, |out| {
                out.number(1, Type::Integer, self.rejected);
                out.bytes(2, self.message.as_bytes());
            });
        }
        encoding.render(out.0, signal.layout().response)
    }

    /// `None` if the body is not such an answer.
    pub fn read((signal, encoding): (Signal, Encoding), body: &[u8]) -> Option<Self> {
        let table = signal.layout().response;
        match encoding {
            Encoding::Protobuf => Self::of(Wire::new(body), table).ok(),
            Encoding::Json => Self::of(Indexer::new(16).parse(body).ok()?.root(), table).ok(),
        }
    }

    fn of<'a, E: Encoded<'a>>(response: E, table: Table) -> Result<Self> {
        let ([Some(partial)], Type::Message(table)) = (response.fields(table)?, table[0].kind)
        else {
            return Ok(Self::default());
        };
        let [rejected, message] = partial.fields(table)?;
        Ok(Self {
            rejected: rejected.map_or(Ok(0), |count| count.integer(&table[0]))?,
            message: String::from_utf8_lossy(&message.map(E::text).unwrap_or_default()).into(),
        })
    }
}

/// The body of an HTTP refusal.
pub fn status(code: u32, message: &str, encoding: Encoding) -> Vec<u8> {
    let mut out = Writer::default();
    out.number(1, Type::Count, code.into());
    out.bytes(2, message.as_bytes());
    encoding.render(out.0, STATUS)
}

/// A status in protobuf that asks a gRPC client to wait before it tries again.
pub fn throttling_status(code: u32, message: &str, seconds: u64) -> Vec<u8> {
    let mut out = Writer(status(code, message, Encoding::Protobuf));
    out.message(3, |detail| {
        detail.bytes(1, RETRY_INFO_TYPE);
        detail.message(2, |info| info.message(1, |delay| delay.number(1, Type::Integer, seconds)));
    });
    out.0
}

/// The wait that a status in protobuf asks for.
pub fn retry_delay(status: &[u8]) -> Option<Duration> {
    let [_, _, details] = Wire::new(status).fields(STATUS).ok()?;
    let info = details?.items(&STATUS[2]).find_map(|detail| {
        let [kind, value] = detail.ok()?.fields(DETAIL).ok()?;
        (kind?.text() == RETRY_INFO_TYPE).then(|| value.unwrap_or(Wire::new(&[])))
    })?;
    let [delay] = info.fields(RETRY_INFO).ok()?;
    let parts: [_; 2] = delay.unwrap_or(Wire::new(&[])).fields(DURATION).ok()?;
    let part = |at: usize| parts[at].and_then(|part| part.integer(&DURATION[at]).ok()).unwrap_or(0);
    let seconds = (part(0) as i64).max(0) as u64;
    Some(Duration::from_secs(seconds) + Duration::from_nanos(part(1)))
}
