//! A request's way from its head to its answer.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_ENCODING;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use sealpipe_core::metrics::Metrics;
use sealpipe_core::{Context, Reply};

use super::answer::{self, Counts};
use crate::decode::RequestDecoder;
use crate::intake::{self, Bodies, Intake, Refusal};
use crate::listener::{Peer, Protocol, Stream};

const REQUESTS: &str = "http_requests_total";

pub struct Settings {
    pub path: String,
    pub strict_path: bool,
    pub method: Method,
    pub respond_with: Arc<[String]>,
    pub bodies: Arc<Bodies>,
    pub decoder: Arc<RequestDecoder>,
    pub delivery_timeout: Duration,
}

pub struct Endpoint {
    settings: Settings,
    intake: Intake,
    metrics: Metrics,
}

impl Protocol for Endpoint {
    async fn converse(&self, stream: &mut dyn Stream, peer: &Peer) {
        let service = service_fn(|request| peer.attend(self.answer(request, peer)));
        let connection = intake::http1().serve_connection(TokioIo::new(stream), service);
        intake::serve(connection, http1::Connection::graceful_shutdown, peer).await;
    }
}

impl Endpoint {
    pub fn new(settings: Settings, context: &Context) -> Self {
        let intake = Intake::new(settings.bodies.clone(), settings.delivery_timeout, context);
        Self { settings, intake, metrics: context.metrics.clone() }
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
            answer::refused(refusal, &self.settings.method)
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
        let is_gzip = intake::is_gzip(request.headers().get(CONTENT_ENCODING))?;
        let decoder = self.settings.decoder.clone();
        let decode = move |bodies: &Bodies, origin: &_, body: &_| {
            let text = bodies.inflate(body, is_gzip)?;
            decoder.decode(origin, principal.as_deref(), &text).or(Err(Refusal::TOO_MANY_EVENTS))
        };
        let reply = Reply::new(self.settings.respond_with.clone());
        let counts =
            self.intake.take(request.into_body(), peer, &reply, Counts::of, decode).await?;
        Ok(answer::delivered(counts, &reply.take(), &self.settings.respond_with))
    }

    /// The principal, if the request is one to read.
    fn admit(&self, request: &Request<Incoming>, peer: &Peer) -> Result<Option<Arc<str>>, Refusal> {
        let Settings { path, strict_path, method, .. } = &self.settings;
        let principal = intake::principal(request.headers(), peer)?;
        let rest_of_path = request.uri().path().strip_prefix(path);
        if !rest_of_path.is_some_and(|rest| rest.is_empty() || !strict_path) {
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
