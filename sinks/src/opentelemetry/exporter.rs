//! One signal's requests, and what the answers to them mean.
//!
//! The protocol has a client drop what a service will not take. Here that is rejected if the service
//! blames the data, and held if the fault is in the credentials, the address or the service.

use std::io::Read;
use std::sync::OnceLock;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method};
use sealpipe_json::{DocumentBuf, Indexer, MAX_DOCUMENT_BYTES};
use sealpipe_network::Url;
use sealpipe_otlp::answer::{self, Taken};
use sealpipe_otlp::{Encoding, Envelope, Signal, grpc};

use crate::network::{Compression, Endpoint, Failure, FailureKind, Reply, Response, Service};

const MAX_ANSWER_BYTES: u64 = 16 << 20;

pub struct Exporter {
    pub endpoint: Endpoint,
    pub url: Url,
    pub headers: HeaderMap,
    pub format: (Signal, Encoding),
    pub is_grpc: bool,
    pub compression: Compression,
    pub service_name: String,
    pub has_warned: OnceLock<()>,
}

impl Service for Exporter {
    fn size_of(&self, line_bytes: usize) -> usize {
        // The protocol's JSON wraps each attribute in about as much again.
        if self.format.1 == Encoding::Json { 2 * line_bytes } else { line_bytes }
    }

    fn encode<'a>(&self, lines: impl Iterator<Item = &'a [u8]>) -> Bytes {
        let (mut events, mut indexer) = (DocumentBuf::default(), Indexer::new(usize::MAX));
        for line in lines {
            let write = |text: &mut Vec<u8>| text.extend_from_slice(line.trim_ascii_end());
            events.push_with(&mut indexer, MAX_DOCUMENT_BYTES, write).expect("it is an event");
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let envelope = Envelope { service_name: &self.service_name, observed_at_unix_nano: now };
        let mut body = sealpipe_otlp::encode(self.format, events.view().roots(), &envelope);
        if let Some(mut compressor) = self.compression.compressor() {
            body = compressor.compress(&body);
        }
        if self.is_grpc {
            body = grpc::frame(&body, self.compression != Compression::None);
        }
        body.into()
    }

    async fn send(&self, body: Bytes) -> Reply {
        match self.endpoint.call(Method::POST, self.url.clone(), self.headers.clone(), body).await {
            Ok(response) if self.is_grpc && response.status == 200 => self.by_grpc(&response),
            Ok(response) => self.by_http(&response),
            Err(failure) => Reply::All(Err(failure)),
        }
    }
}

impl Exporter {
    fn by_http(&self, response: &Response) -> Reply {
        let content_type = response.headers.get(CONTENT_TYPE).map_or(&[][..], |it| it.as_bytes());
        let kind = match response.status.as_u16() {
            // The answer is not from a gRPC server, so it cannot be about the events.
            status @ (401 | 403 | 413 | 429) if self.is_grpc => FailureKind::of_status(status),
            _ if self.is_grpc => return self.not_otlp(response),
            200..=204 if content_type.starts_with(b"text/html") => return self.not_otlp(response),
            200..=204 => {
                let encoding = Encoding::of_content_type(content_type).unwrap_or(self.format.1);
                return self.taken(response, encoding, &response.body);
            }
            400 => return Reply::Invalid(self.failure(FailureKind::Refused, response, "")),
            // A collector says this both of data that it cannot take and of its own faults.
            500 => FailureKind::Refused,
            status => FailureKind::of_status(status),
        };
        Reply::All(Err(self.failure(kind, response, "")))
    }

    fn by_grpc(&self, response: &Response) -> Reply {
        let header = |name| response.headers.get(name)?.to_str().ok();
        let Some(code) = header(grpc::STATUS).and_then(|code| code.parse().ok()) else {
            return self.not_otlp(response);
        };
        let details = header(grpc::DETAILS).and_then(|it| STANDARD_PAD_INDIFFERENT.decode(it).ok());
        let delay = details.and_then(|status| answer::retry_delay(&status));
        let kind = match code {
            grpc::OK => return self.grpc_taken(response),
            grpc::RESOURCE_EXHAUSTED | grpc::UNAVAILABLE if delay.is_some() => {
                FailureKind::Throttled
            }
            grpc::RESOURCE_EXHAUSTED => FailureKind::TooLarge,
            grpc::INVALID_ARGUMENT | grpc::INTERNAL | grpc::UNKNOWN => FailureKind::Refused,
            grpc::UNAUTHENTICATED | grpc::PERMISSION_DENIED => FailureKind::Unauthorized,
            _ => FailureKind::Unavailable,
        };
        let note = format!(", with the gRPC status {}", grpc::code_name(code));
        let failure = self.failure(kind, response, &note).after(delay);
        if code == grpc::INVALID_ARGUMENT {
            Reply::Invalid(failure)
        } else {
            Reply::All(Err(failure))
        }
    }

    /// A server may answer in the compression that it was sent.
    fn grpc_taken(&self, response: &Response) -> Reply {
        let (message, is_compressed) = grpc::unframe(&response.body).unwrap_or_default();
        let mut inflated = Vec::new();
        if is_compressed {
            let mut inflater = flate2::read::GzDecoder::new(message).take(MAX_ANSWER_BYTES);
            if inflater.read_to_end(&mut inflated).is_err() {
                return self.not_otlp(response);
            }
        }
        self.taken(response, Encoding::Protobuf, if is_compressed { &inflated } else { message })
    }

    /// Some services answer success with a body of their own, which then reports no rejection.
    fn taken(&self, response: &Response, encoding: Encoding, body: &[u8]) -> Reply {
        let Taken { rejected, message } =
            Taken::read((self.format.0, encoding), body).unwrap_or_default();
        if rejected > 0 {
            let note =
                format!(", but rejected {rejected} of a request's events without saying which");
            return Reply::PartlyRejected(
                self.failure(FailureKind::Refused, response, &note).cause,
            );
        }
        if !message.is_empty() {
            self.has_warned.get_or_init(|| {
                let note = ", with a warning that is not logged, since it may quote an event";
                tracing::warn!("{}", self.failure(FailureKind::Refused, response, note).cause);
            });
        }
        Reply::All(Ok(()))
    }

    fn not_otlp(&self, response: &Response) -> Reply {
        let note = ", not as an OTLP server does; check `endpoint` and `protocol`";
        Reply::All(Err(self.failure(FailureKind::Unavailable, response, note)))
    }

    fn failure(&self, kind: FailureKind, response: &Response, note: &str) -> Failure {
        self.endpoint.failure(kind, response, &format!(" to {}{note}", self.format.0.name()))
    }
}
