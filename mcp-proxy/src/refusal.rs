//! What a client is told when the proxy answers in the server's place.

use sealpipe_json::{Document, Kind, Value};

use crate::message::{MAX_BATCH, Message, messages, parse};
use crate::open::Ending;

/// Why a client's message is not forwarded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    TooLarge,
    Busy,
    AuditUnavailable,
    Unreadable,
    Stopping,
}

impl Cause {
    pub fn class(self) -> &'static str {
        match self {
            Self::TooLarge => "too_large",
            Self::Busy => "proxy_busy",
            Self::AuditUnavailable => "audit_unavailable",
            Self::Unreadable => "unreadable",
            Self::Stopping => "proxy_stopped",
        }
    }
}

pub struct Refused {
    pub cause: Cause,
    /// A JSON-RPC error for the client, on one line.
    pub reply: String,
}

/// An error for each request in a message, or one with no id.
pub fn reply(root: Option<Value<'_>>, class: &str) -> String {
    let error = |id: &str| {
        format!(
            r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":-32603,"message":"sealpipe mcp-proxy: {class}"}}}}"#
        )
    };
    let for_request = |message| match Message::read(message) {
        Message::Request { id: Some(id), .. } if !id.is_container() => {
            Some(error(str::from_utf8(id.raw()).ok()?))
        }
        _ => None,
    };
    let errors: Vec<_> =
        root.into_iter().flat_map(messages).take(MAX_BATCH).filter_map(for_request).collect();
    match root {
        _ if errors.is_empty() => error("null"),
        Some(root) if root.kind() == Kind::Array => format!("[{}]", errors.join(",")),
        _ => errors.concat(),
    }
}

/// What a client is told when its message was recorded and the server could not be reached.
pub fn undelivered(message: &[u8], Ending(_, class): &Ending) -> String {
    reply(parse(message).as_ref().map(Document::root), class)
}
