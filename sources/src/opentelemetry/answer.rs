//! Answers in the terms of the request's own transport and encoding. None quotes the request.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::ready;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::response::Builder;
use http::{HeaderMap, HeaderName, Method, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use sealpipe_core::Records;
use sealpipe_otlp::answer::{self, Taken};
use sealpipe_otlp::{Encoding, Signal, grpc};

use crate::intake::Refusal;
use crate::listener::RETRY_AFTER_SECS;

pub type Body = BoxBody<Bytes, Infallible>;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Grpc,
    /// With the encoding that its `Content-Type` names.
    Http(Option<Encoding>),
}

impl Dialect {
    pub fn of(headers: &HeaderMap) -> Self {
        let content_type = headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
        match content_type.strip_prefix(grpc::CONTENT_TYPE.as_bytes()) {
            Some([] | b"+proto" | [b';', ..]) => Self::Grpc,
            _ => Self::Http(Encoding::of_content_type(content_type)),
        }
    }

    pub fn encoding(self) -> Option<Encoding> {
        match self {
            Self::Grpc => Some(Encoding::Protobuf),
            Self::Http(encoding) => encoding,
        }
    }

    /// A client that named no encoding is most likely a person.
    fn answers_in(self) -> Encoding {
        self.encoding().unwrap_or(Encoding::Json)
    }

    pub fn taken(self, signal: Signal, taken: &Taken) -> Response<Body> {
        let message = taken.write((signal, self.answers_in()));
        if self != Self::Grpc {
            return self.finish(Response::builder(), Full::from(message).boxed());
        }
        let status =
            HeaderMap::from_iter([(HeaderName::from_static(grpc::STATUS), grpc::OK.into())]);
        let body = Full::from(grpc::frame(&message, false)).with_trailers(ready(Some(Ok(status))));
        self.finish(Response::builder(), body.boxed())
    }

    pub fn refused(self, refusal: &Refusal) -> Response<Body> {
        let (code, message) = (grpc_code(refusal), &*refusal.message);
        if self != Self::Grpc {
            let mut head = refusal.head(&Method::POST);
            // The protocol allows 429 too, which not every exporter retries.
            if refusal.asks_for_retry() {
                head = head.status(503);
            }
            let status = answer::status(code, message, self.answers_in());
            return self.finish(head, Full::from(status).boxed());
        }
        let mut head =
            Response::builder().header(grpc::STATUS, code).header(grpc::MESSAGE, message);
        if code == grpc::UNAVAILABLE {
            let status = answer::throttling_status(code, message, RETRY_AFTER_SECS);
            head = head.header(grpc::DETAILS, BASE64_STANDARD_NO_PAD.encode(status));
        }
        self.finish(head, Body::default())
    }

    fn finish(self, head: Builder, body: Body) -> Response<Body> {
        let head = match self {
            Self::Grpc => {
                head.header(CONTENT_TYPE, grpc::CONTENT_TYPE).header(grpc::ACCEPT_ENCODING, "gzip")
            }
            Self::Http(_) => head.header(CONTENT_TYPE, self.answers_in().content_type()),
        };
        head.body(body).expect("the head is valid")
    }
}

/// With no wait in its details, `RESOURCE_EXHAUSTED` tells a client not to try again.
fn grpc_code(refusal: &Refusal) -> u32 {
    match refusal.status {
        _ if refusal.asks_for_retry() => grpc::UNAVAILABLE,
        401 => grpc::UNAUTHENTICATED,
        403 => grpc::PERMISSION_DENIED,
        404 | 405 | 415 => grpc::UNIMPLEMENTED,
        408 => grpc::DEADLINE_EXCEEDED,
        413 => grpc::RESOURCE_EXHAUSTED,
        _ => grpc::INVALID_ARGUMENT,
    }
}

/// A record that two components rejected counts once.
pub fn rejections(records: &[Records]) -> Taken {
    let (mut rejected, mut causes) = (BTreeSet::new(), BTreeSet::new());
    for (output, events) in records.iter().filter(|(output, _)| output.ends_with(".dropped")) {
        for (index, record) in events.documents().roots().enumerate() {
            rejected.insert(events.offset(index));
            let reason = record.get("reason").and_then(|reason| reason.as_str());
            causes.insert(format!("{} in {output}", reason.unwrap_or_default()));
        }
    }
    Taken { rejected: rejected.len() as u64, message: Vec::from_iter(causes).join(", ") }
}
