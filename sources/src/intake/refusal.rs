//! Why a request is not taken. No refusal quotes the request.

use std::borrow::Cow;

use http::header::{ACCEPT_ENCODING, ALLOW, CONNECTION, RETRY_AFTER, WWW_AUTHENTICATE};
use http::response::Builder;
use http::{Method, Response};

use crate::listener::{RETRY_AFTER_SECS, Unauthenticated};

#[derive(Clone)]
pub struct Refusal {
    pub status: u16,
    pub code: &'static str,
    pub message: Cow<'static, str>,
}

pub const fn refusal(status: u16, code: &'static str, message: &'static str) -> Refusal {
    Refusal { status, code, message: Cow::Borrowed(message) }
}

#[rustfmt::skip]
impl Refusal {
    pub const TORN: Self = refusal(400, "incomplete_body", "the body ended early, or its chunks are malformed");
    pub const BAD_GZIP: Self = refusal(400, "invalid_gzip", "the body is not whole, valid gzip");
    const TOKEN: Self = refusal(401, "unauthenticated", "send `Authorization: Bearer TOKEN`, with a token from `auth.tokens`");
    const NAMELESS: Self = refusal(401, "unauthenticated", "the client certificate needs a URI or DNS subject alternative name");
    pub const BROWSER: Self = refusal(403, "browser_request", "a request with an `Origin` header needs authentication");
    pub const PATH: Self = refusal(404, "unknown_path", "send events to the source's `path`");
    pub const METHOD: Self = refusal(405, "wrong_method", "use the method in the `Allow` header");
    pub const SLOW: Self = refusal(408, "body_timed_out", "the body did not arrive within `read_timeout_secs`");
    pub const TOO_LARGE: Self = refusal(413, "request_too_large", "the body is over `max_request_bytes`; send smaller batches");
    pub const TOO_MANY_EVENTS: Self = refusal(413, "too_many_events", "the body holds more than `max_request_events`; send smaller batches");
    pub const ENCODING: Self = refusal(415, "unsupported_encoding", "send the body as it is, or with `Content-Encoding: gzip`");
    pub const BUSY: Self = refusal(429, "too_many_bytes", "`max_in_flight_bytes` await delivery; send the request again");
    pub const CROWDED: Self = refusal(429, "too_many_connections", "`connection_limit` is reached; send the request again");
    pub const UNDELIVERED: Self = refusal(503, "not_delivered", "the events are not known to be durable; send the request again");
}

impl Refusal {
    pub fn asks_for_retry(&self) -> bool {
        matches!(self.status, 429 | 503)
    }

    /// It closes an HTTP/1 connection, on which the body may be unread.
    pub fn head(&self, allowed: &Method) -> Builder {
        let head = Response::builder().status(self.status).header(CONNECTION, "close");
        match self.status {
            401 => head.header(WWW_AUTHENTICATE, "Bearer"),
            405 => head.header(ALLOW, allowed.as_str()),
            415 => head.header(ACCEPT_ENCODING, "gzip"),
            _ if self.asks_for_retry() => head.header(RETRY_AFTER, RETRY_AFTER_SECS),
            _ => head,
        }
    }
}

impl From<Unauthenticated> for Refusal {
    fn from(cause: Unauthenticated) -> Self {
        match cause {
            Unauthenticated::Token => Self::TOKEN,
            Unauthenticated::NamelessCertificate => Self::NAMELESS,
        }
    }
}
