//! The `[api]` table, and the `/metrics` and `/health` that it serves.
//!
//! - Off loopback it needs a token or an explicit opt-out.
//! - A connection gets one answer and ten seconds, and only so many are served at once.

use std::convert::Infallible;
use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::{Method, Request, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use schemars::JsonSchema;
use sealpipe_core::OptionError;
use sealpipe_core::metrics::{self, Metrics, Series};
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const PREFIX: &str = "sealpipe_";

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Api {
    /// `false` is the same as having no table.
    pub enabled: bool,
    /// Any address but loopback needs `token` or `allow_unauthenticated`.
    address: SocketAddr,
    /// Every request must bring `Authorization: Bearer TOKEN`.
    token: Option<String>,
    /// Serves anyone. The pages hold names, codes and counts, and no event text.
    allow_unauthenticated: bool,
}

impl Default for Api {
    fn default() -> Self {
        let address = (Ipv4Addr::LOCALHOST, 8686).into();
        Self { enabled: true, address, token: None, allow_unauthenticated: false }
    }
}

/// It serves until it is dropped.
pub type Server = AbortOnDropHandle<()>;

impl Api {
    pub fn check(&self) -> Result<(), OptionError> {
        let is_exposed = self.enabled && !self.address.ip().to_canonical().is_loopback();
        match &self.token {
            Some(token) if token.trim().is_empty() => {
                Err(OptionError::new("token", "it is empty", "give a long random value"))
            }
            None if is_exposed && !self.allow_unauthenticated => Err(OptionError::new(
                "address",
                "anyone who can reach this address could read the metrics",
                "set `token`, or `allow_unauthenticated = true`, or use 127.0.0.1",
            )),
            _ => Ok(()),
        }
    }

    pub fn serve(&self, metrics: &Metrics) -> anyhow::Result<Server> {
        let bind = || {
            let listener = std::net::TcpListener::bind(self.address)?;
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener)
        };
        let listener = bind()
            .with_context(|| format!("cannot listen on {}, the `api.address`", self.address))?;
        tracing::info!(address = %listener.local_addr()?, "serving /metrics and /health");
        let token = self.token.as_deref().map(token_digest);
        let pages = Arc::new(Pages { metrics: metrics.clone(), token });
        Ok(AbortOnDropHandle::new(tokio::spawn(accept(listener, pages))))
    }
}

async fn accept(listener: TcpListener, pages: Arc<Pages>) {
    let mut connections = JoinSet::new();
    loop {
        if connections.len() == MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await; // Out of file descriptors, most likely.
            continue;
        };
        let pages = pages.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(pages.answer(&request)))
        });
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        connections.spawn(timeout(CONNECTION_TIMEOUT, connection));
    }
}

/// Digests are compared, so that the time taken says nothing of the token.
fn token_digest(token: &str) -> [u8; 32] {
    Sha256::digest(token.trim()).into()
}

struct Pages {
    metrics: Metrics,
    token: Option<[u8; 32]>,
}

impl Pages {
    fn answer<B>(&self, request: &Request<B>) -> Response<String> {
        let page = |status, header: (header::HeaderName, &str), body| {
            let response = Response::builder().status(status).header(header.0, header.1);
            response.body(body).expect("the header is valid")
        };
        if self.token.is_some() && bearer_token(request).map(token_digest) != self.token {
            return page(StatusCode::UNAUTHORIZED, (header::WWW_AUTHENTICATE, "Bearer"), "".into());
        }
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return page(StatusCode::METHOD_NOT_ALLOWED, (header::ALLOW, "GET, HEAD"), "".into());
        }
        let (status, content_type, body) = match request.uri().path() {
            "/metrics" => {
                let text = exposition(&self.metrics.snapshot());
                (StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text)
            }
            "/health" => {
                let blocked = self.blocked();
                let ok = blocked.is_empty();
                let status = if ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
                (status, "application/json", format!("{}\n", json!({"ok": ok, "blocked": blocked})))
            }
            _ => (StatusCode::NOT_FOUND, "text/plain", "try /metrics or /health\n".into()),
        };
        page(status, (header::CONTENT_TYPE, content_type), body)
    }

    fn blocked(&self) -> Vec<String> {
        let series = self.metrics.snapshot().into_iter();
        let blocked =
            series.filter(|(series, value)| series.name == metrics::BLOCKED && *value > 0);
        blocked.map(|(series, _)| series.component).collect()
    }
}

fn bearer_token<B>(request: &Request<B>) -> Option<&str> {
    let (scheme, token) =
        request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// Prometheus's text format.
fn exposition(snapshot: &[(Series, i64)]) -> String {
    let version = env!("CARGO_PKG_VERSION");
    let mut text =
        format!("# TYPE {PREFIX}build_info gauge\n{PREFIX}build_info{{version=\"{version}\"}} 1\n");
    for family in snapshot.chunk_by(|(a, _), (b, _)| a.name == b.name) {
        let name = &family[0].0.name;
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# TYPE {PREFIX}{name} {kind}");
        for (Series { component, label, .. }, value) in family {
            let _ = write!(text, "{PREFIX}{name}{{component=\"{}\"", escaped(component));
            if let Some((label, value)) = label {
                let _ = write!(text, ",{label}=\"{}\"", escaped(value));
            }
            let _ = writeln!(text, "}} {value}");
        }
    }
    text
}

/// A module chooses the names of its rules.
fn escaped(label: &str) -> String {
    label.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

#[test]
fn a_label_cannot_break_out_of_its_quotes() {
    let metrics = Metrics::default().of("redact");
    metrics.counter_by("module_masked_total", "rule", "a\\\"} 1\nb").add(2);
    metrics.gauge("blocked").set(1);
    let want = "# TYPE sealpipe_blocked gauge\n\
                sealpipe_blocked{component=\"redact\"} 1\n\
                # TYPE sealpipe_module_masked_total counter\n\
                sealpipe_module_masked_total{component=\"redact\",rule=\"a\\\\\\\"} 1\\nb\"} 2\n";
    assert!(exposition(&metrics.snapshot()).ends_with(want));
}
