//! A request's way from its head to its answer.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::{AUTHORIZATION, ORIGIN};
use http::{HeaderMap, Method, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use sealpipe_core::metrics::{self, Counter, Metrics};
use sealpipe_core::{Ack, Context, Origin, Outcome, Outlet, Outputs, Reply};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::answer::{self, Counts, Refusal};
use super::body::{self, Bodies};
use crate::decode::RequestDecoder;
use crate::listener::{Peer, Protocol, Stream};

const REQUESTS: &str = "http_requests_total";
/// Bounds a request's head, and the memory of a connection beside its body.
const MAX_BUFFER_BYTES: usize = 128 << 10;

pub struct Settings {
    pub path: String,
    pub strict_path: bool,
    pub method: Method,
    pub respond_with: Arc<[String]>,
    pub bodies: Bodies,
    pub decoder: Arc<RequestDecoder>,
    pub delivery_timeout: Duration,
}

pub struct Endpoint {
    settings: Arc<Settings>,
    name: String,
    outlet: Outlet,
    metrics: Metrics,
    read_bytes: Counter,
}

impl Protocol for Endpoint {
    async fn converse(&self, stream: &mut dyn Stream, peer: &Peer) {
        let service = service_fn(|request| peer.attend(self.answer(request, peer)));
        let mut builder = http1::Builder::new();
        builder.half_close(true).max_buf_size(MAX_BUFFER_BYTES).header_read_timeout(None);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        // An error is a client's bad framing, which hyper has answered, or its going away.
        let _ = tokio::select! {
            biased;
            ended = &mut connection => ended,
            () = peer.stopping() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
    }
}

impl Endpoint {
    pub fn new(settings: Settings, context: &Context) -> Self {
        Self {
            settings: Arc::new(settings),
            name: context.name.clone(),
            outlet: context.outlet.clone(),
            metrics: context.metrics.clone(),
            read_bytes: context.metrics.counter(metrics::READ_BYTES),
        }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        peer: &Peer,
    ) -> Result<Response<String>, Infallible> {
        let response = self.receive(request, peer).await.unwrap_or_else(|refusal| {
            if refusal.asks_for_retry() {
                peer.will_retry();
            }
            refusal.response(&self.settings.method)
        });
        self.metrics.counter_by(REQUESTS, "status", response.status().as_str()).add(1);
        Ok(response)
    }

    async fn receive(
        &self,
        request: Request<Incoming>,
        peer: &Peer,
    ) -> Result<Response<String>, Refusal> {
        let principal = self.admit(&request, peer)?;
        let is_gzip = body::is_gzip(request.headers())?;
        let (body, _room) = tokio::select! {
            biased;
            read = self.settings.bodies.read(request.into_body()) => read?,
            () = peer.overdue() => return Err(Refusal::SLOW),
        };
        self.read_bytes.add(body.len());

        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (source, received_at_micros) = (self.name.clone(), Some(now.as_micros() as i64));
        let origin = Arc::new(Origin { source, received_at_micros, ..Origin::default() });
        let (settings, (report, decoded)) = (self.settings.clone(), oneshot::channel());
        // Inflating is part of the job, so only as many bodies are inflated as there are jobs under way.
        let work = move || {
            let outputs = settings.bodies.inflate(body, is_gzip).and_then(|text| {
                let outputs = settings.decoder.decode(&origin, principal.as_deref(), &text);
                outputs.map_err(|_| Refusal::TOO_MANY_EVENTS)
            });
            let _ = report.send(outputs.as_ref().map(Counts::of).map_err(|refusal| *refusal));
            outputs.unwrap_or_else(|_| Outputs::default())
        };
        let reply = Reply::new(self.settings.respond_with.clone());
        let (ack, receipt) = Ack::with_reply(Some(reply.clone()));
        let delivery = async {
            self.outlet.send(ack, work).await;
            match (receipt.await, decoded.await) {
                (Outcome::Delivered, Ok(counts)) => counts,
                _ => Err(Refusal::UNDELIVERED),
            }
        };
        let counts = timeout(self.settings.delivery_timeout, delivery).await;
        let counts = counts.unwrap_or(Err(Refusal::UNDELIVERED))?;
        Ok(answer::delivered(counts, &reply.take(), &self.settings.respond_with))
    }

    /// The principal, if the request is one to read.
    fn admit(&self, request: &Request<Incoming>, peer: &Peer) -> Result<Option<Arc<str>>, Refusal> {
        let Settings { path, strict_path, method, .. } = &*self.settings;
        let principal = peer.principal(bearer_token(request.headers()))?;
        let rest_of_path = request.uri().path().strip_prefix(path);
        // Any web page can post to loopback, and browsers alone send this header.
        if principal.is_none() && request.headers().contains_key(ORIGIN) {
            Err(Refusal::BROWSER)
        } else if !rest_of_path.is_some_and(|rest| rest.is_empty() || !strict_path) {
            Err(Refusal::PATH)
        } else if request.method() != method {
            Err(Refusal::METHOD)
        } else if peer.is_over_limit() {
            Err(Refusal::CROWDED)
        } else {
            Ok(principal)
        }
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().as_bytes())
}
