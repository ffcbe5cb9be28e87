//! An export request's way from its head to its answer.

use std::convert::Infallible;
use std::sync::Arc;

use http::header::CONTENT_ENCODING;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use sealpipe_core::metrics::Metrics;
use sealpipe_core::{Context, Origin, Outputs, Reply};
use sealpipe_otlp::{Decoded, Refused, Signal, grpc};
use tokio::io::AsyncReadExt;
use tokio_util::sync::CancellationToken;

use super::Settings;
use super::answer::{self, Body, Dialect};
use crate::intake::{self, Bodies, Intake, Refusal, refusal};
use crate::listener::{Peer, Protocol, Stream};

const REQUESTS: &str = "otlp_requests_total";
const HTTP2_START: &[u8; 4] = b"PRI ";
const MAX_STREAMS: u32 = 64;
const MAX_FRAME_BYTES: u32 = 128 << 10;

#[rustfmt::skip]
impl Refusal {
    const NOT_AN_EXPORT: Self = refusal(404, "unknown_path", "this source takes logs and traces; over HTTP, at /v1/logs and /v1/traces");
    const UNREAD: Self = refusal(404, "unread_signal", "the config reads nothing from this source's output for this signal");
    const MEDIA_TYPE: Self = refusal(415, "unsupported_media_type", "send `Content-Type: application/x-protobuf` or `application/json`");
    const FRAME: Self = refusal(400, "malformed", "the body is not exactly one gRPC message");
}

#[derive(Clone)]
pub struct Endpoint {
    settings: Arc<Settings>,
    intake: Arc<Intake>,
    metrics: Metrics,
}

impl Protocol for Endpoint {
    async fn converse(&self, stream: &mut dyn Stream, peer: &Peer) {
        // HTTP/2 serves each request in a task, which must not outlive its connection.
        let ended = CancellationToken::new();
        let _end = ended.clone().drop_guard();
        let service = service_fn(|request| {
            let (endpoint, peer, ended) = (self.clone(), peer.clone(), ended.clone());
            async move {
                let dialect = Dialect::of(Request::headers(&request));
                let answer = peer.attend(endpoint.answer(request, dialect, &peer));
                let answer = ended.run_until_cancelled(answer).await;
                Ok::<_, Infallible>(
                    answer.unwrap_or_else(|| dialect.refused(&Refusal::UNDELIVERED)),
                )
            }
        });
        let ((mut reader, writer), mut start) = (tokio::io::split(stream), [0; HTTP2_START.len()]);
        tokio::select! {
            biased;
            read = reader.read_exact(&mut start) => if read.is_err() { return },
            () = peer.stopping() => return,
        }
        let stream = TokioIo::new(tokio::io::join(start.chain(reader), writer));
        if start == *HTTP2_START {
            let mut http2 = http2::Builder::new(TokioExecutor::new());
            http2.max_concurrent_streams(MAX_STREAMS).max_frame_size(MAX_FRAME_BYTES);
            let connection = http2.serve_connection(stream, service);
            intake::serve(connection, http2::Connection::graceful_shutdown, peer).await;
        } else {
            let connection = intake::http1().serve_connection(stream, service);
            intake::serve(connection, http1::Connection::graceful_shutdown, peer).await;
        }
    }
}

impl Endpoint {
    pub fn new(settings: Arc<Settings>, context: &Context) -> Self {
        let intake = Intake::new(settings.bodies.clone(), settings.delivery_timeout, context);
        Self { settings, intake: intake.into(), metrics: context.metrics.clone() }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        dialect: Dialect,
        peer: &Peer,
    ) -> Response<Body> {
        let (result, response) =
            self.receive(request, dialect, peer).await.unwrap_or_else(|refusal| {
                if refusal.asks_for_retry() {
                    peer.will_retry();
                }
                (refusal.code, dialect.refused(&refusal))
            });
        self.metrics.counter_by(REQUESTS, "result", result).add(1);
        response
    }

    async fn receive(
        &self,
        request: Request<Incoming>,
        dialect: Dialect,
        peer: &Peer,
    ) -> Result<(&'static str, Response<Body>), Refusal> {
        let (head, body) = request.into_parts();
        let principal = intake::principal(&head.headers, peer)?;
        let is_grpc = dialect == Dialect::Grpc;
        let path = if is_grpc { Signal::grpc_path } else { Signal::http_path };
        let signal = Signal::ALL.into_iter().find(|signal| path(*signal) == head.uri.path());
        let signal = signal.ok_or(Refusal::NOT_AN_EXPORT)?;
        if head.method != Method::POST {
            return Err(Refusal::METHOD);
        }
        let format = (signal, dialect.encoding().ok_or(Refusal::MEDIA_TYPE)?);
        let compression = if is_grpc { grpc::ENCODING } else { CONTENT_ENCODING.as_str() };
        let is_gzip = intake::is_gzip(head.headers.get(compression))?;
        if peer.is_over_limit() {
            return Err(Refusal::CROWDED);
        }

        let settings = self.settings.clone();
        let decode = move |bodies: &Bodies, origin: &Arc<Origin>, body: &[u8]| {
            let unframed = if is_grpc { grpc::unframe(body) } else { Some((body, is_gzip)) };
            let (message, is_gzip) = unframed.ok_or(Refusal::FRAME)?;
            let message = bodies.inflate(message, is_gzip)?;
            let stamps = [
                (&*settings.source_key, Some(&*origin.source)),
                (&*settings.principal_key, principal.as_deref()),
            ];
            let stamps = stamps.into_iter().filter(|(key, _)| !key.is_empty());
            let stamps = Vec::from_iter(stamps.filter_map(|(key, text)| Some((key, text?))));
            let Decoded { events, rejects } =
                settings.decoder.decode(format, origin, &stamps, &message)?;
            Ok(Outputs {
                named: vec![(signal.name().into(), events)],
                rejects,
                ..Outputs::default()
            })
        };
        let reply = Reply::default();
        self.intake.take(body, peer, &reply, |_| (), decode).await?;
        if reply.is_unread() {
            return Err(Refusal::UNREAD);
        }
        let taken = answer::rejections(&reply.take());
        let result = if taken.rejected == 0 { "success" } else { "partial_success" };
        Ok((result, dialect.taken(signal, &taken)))
    }
}

impl From<Refused> for Refusal {
    fn from(cause: Refused) -> Self {
        let like = match cause {
            Refused::Malformed(_) | Refused::Json(_) | Refused::NoResources => Self::FRAME,
            Refused::TooManyEvents => Self::TOO_MANY_EVENTS,
            Refused::TooLarge => Self::TOO_LARGE,
        };
        Self { message: cause.to_string().into(), ..like }
    }
}
