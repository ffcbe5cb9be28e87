//! Every response. None quotes the request.

use std::collections::{BTreeMap, HashSet};

use http::header::{
    ACCEPT_ENCODING, ALLOW, CONNECTION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE,
};
use http::response::Builder;
use http::{Method, Response, StatusCode};
use sealpipe_core::{Outputs, Records};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::listener::{RETRY_AFTER_SECS, Unauthenticated};

const MAX_LISTED_REJECTS: usize = 100;

#[derive(Clone, Copy)]
pub struct Refusal {
    status: u16,
    code: &'static str,
    message: &'static str,
}

const fn refusal(status: u16, code: &'static str, message: &'static str) -> Refusal {
    Refusal { status, code, message }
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
    pub fn asks_for_retry(self) -> bool {
        matches!(self.status, 429 | 503)
    }

    /// It closes the connection, on which the body may be unread.
    pub fn response(self, allowed: &Method) -> Response<String> {
        let head = Response::builder().status(self.status).header(CONNECTION, "close");
        let head = match self.status {
            401 => head.header(WWW_AUTHENTICATE, "Bearer"),
            405 => head.header(ALLOW, allowed.as_str()),
            415 => head.header(ACCEPT_ENCODING, "gzip"),
            _ if self.asks_for_retry() => head.header(RETRY_AFTER, RETRY_AFTER_SECS),
            _ => head,
        };
        with_json(head, &json!({"error": self.code, "message": self.message}))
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

/// What a body held.
pub struct Counts {
    events: usize,
    bad_lines: usize,
}

impl Counts {
    pub fn of(decoded: &Outputs) -> Self {
        Self { events: decoded.events.len(), bad_lines: decoded.rejects.len() }
    }
}

#[derive(Serialize)]
struct Delivered<'a> {
    received: usize,
    rejected: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rejects: Vec<Rejected<'a>>,
    /// Every awaited output has its list, even an empty one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    verdicts: BTreeMap<&'a str, Vec<&'a RawValue>>,
}

/// The part of a reject record that is the caller's business.
#[derive(Serialize, Deserialize)]
struct Rejected<'a> {
    #[serde(borrow)]
    component: &'a RawValue,
    reason: &'a RawValue,
    message: &'a RawValue,
    #[serde(skip_deserializing)]
    offset: u64,
}

/// The answer to a request whose outputs are durable. It is 400 only if no line was an event.
pub fn delivered(counts: Counts, records: &[Records], awaited: &[String]) -> Response<String> {
    let mut body = Delivered {
        received: counts.events + counts.bad_lines,
        rejected: 0,
        rejects: Vec::new(),
        verdicts: awaited.iter().map(|output| (output.as_str(), Vec::new())).collect(),
    };
    // Events that are sent again can each bring the same stored finding.
    let mut seen = HashSet::new();
    for (output, events) in records {
        let lines = (0..events.len()).map(|index| (index, events.documents().line(index)));
        if let Some(verdicts) = body.verdicts.get_mut(output.as_str()) {
            let new = lines.filter(|(_, line)| seen.insert((output, *line)));
            verdicts
                .extend(new.filter_map(|(_, line)| serde_json::from_slice::<&RawValue>(line).ok()));
        } else if output.ends_with(".dropped") {
            body.rejected += events.len();
            let listed = lines.take(MAX_LISTED_REJECTS - body.rejects.len());
            body.rejects.extend(listed.filter_map(|(index, line)| {
                Some(Rejected {
                    offset: events.offset(index),
                    ..serde_json::from_slice(line).ok()?
                })
            }));
        }
    }
    body.rejects.sort_by_key(|reject| reject.offset);
    let is_all_bad = counts.events == 0 && counts.bad_lines > 0;
    let status = if is_all_bad { StatusCode::BAD_REQUEST } else { StatusCode::OK };
    with_json(Response::builder().status(status), &body)
}

fn with_json(head: Builder, body: &impl Serialize) -> Response<String> {
    let text = serde_json::to_string(body).expect("a response serialises") + "\n";
    head.header(CONTENT_TYPE, "application/json").body(text).expect("the head is valid")
}
