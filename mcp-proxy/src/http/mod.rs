//! A reverse proxy for Streamable HTTP. Every path is passed on, so OAuth discovery works through it.
//!
//! - Bodies and end-to-end headers are unchanged, but the server is asked not to compress.
//! - A server on loopback sees the client's `Host`, and keeps its own defence against DNS rebinding.
//!   For any other server `Host` is rewritten, and the proxy makes that check in its place.

mod exchange;
mod sse;

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header, request};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use sealpipe_network::{Endpoint, TlsOptions, is_loopback};
use sealpipe_producer::mcp::Transport;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::exchange::{Exchange, Watched};
use crate::capture::{Budget, Capture};
use crate::open::{Ending, Scope};
use crate::refusal::{self, Cause, Refused};
use crate::tracker::{Channel, Tracker};
use crate::{GRACE, Identities, Options};

const MAX_CONNECTIONS: usize = 1024;
/// For a request's head, for its body, and between two requests.
const READ_TIMEOUT: Duration = Duration::from_secs(75);
const LINGER: Duration = Duration::from_secs(2);
const MAX_READ_BUFFER: usize = 64 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// A longer message is read on another thread, so that it holds up no other call.
const LONGEST_INLINE: usize = 256 << 10;
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub struct HttpOptions {
    pub listen: SocketAddr,
    /// The server's MCP endpoint.
    pub upstream: String,
    pub allow_plain_http: bool,
    pub allow_unauthenticated: bool,
}

struct Proxy {
    tracker: Arc<Tracker>,
    upstream: Endpoint,
    identities: Identities,
    budget: Arc<Budget>,
    is_exposed: bool,
    channels: AtomicU64,
}

type Body = Either<Watched, Full<Bytes>>;

pub fn serve_http(options: Options, http: HttpOptions) -> anyhow::Result<()> {
    let is_exposed = !http.listen.ip().to_canonical().is_loopback();
    ensure!(
        !is_exposed || http.allow_unauthenticated,
        "the proxy has no TLS and checks no credentials, so anyone who can reach --listen could reach the server\n  \
         fix: use 127.0.0.1, or add --allow-unauthenticated"
    );
    let upstream = Endpoint::new(
        "--upstream",
        &http.upstream,
        http.allow_plain_http,
        &TlsOptions::default(),
        Path::new(""),
    )
    .map_err(|refusal| {
        let fix = refusal.fix.replace("set `allow_plain_http = true`", "add --allow-plain-http");
        anyhow!("--upstream: {}\n  fix: {fix}", refusal.problem)
    })?;
    let url = upstream.url();
    ensure!(
        url.username().is_empty() && url.password().is_none() && url.query().is_none(),
        "--upstream holds credentials or a query\n  fix: leave them out, and let the client send them"
    );
    let (identities, budget) = (options.identities.clone(), Budget::new(options.max_message_bytes));
    let tracker = Arc::new(Tracker::new(options, Transport::StreamableHttp)?);
    let proxy = Proxy {
        tracker: tracker.clone(),
        upstream,
        identities,
        budget,
        is_exposed,
        channels: 0.into(),
    };
    crate::run(&tracker, Arc::new(proxy).listen(http.listen))
}

impl Proxy {
    async fn listen(self: Arc<Self>, address: SocketAddr) -> anyhow::Result<()> {
        let (mut stop, connections) = (pin!(crate::stop_signal(false)?), GracefulShutdown::new());
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!(address = %listener.local_addr()?, "listening");
        loop {
            let has_room = connections.count() < MAX_CONNECTIONS;
            let (stream, peer) = tokio::select! {
                () = &mut stop => break,
                () = sleep(ACCEPT_PAUSE), if !has_room => continue,
                accepted = listener.accept(), if has_room => match accepted {
                    Ok(accepted) => accepted,
                    Err(cause) => {
                        tracing::warn!("cannot accept a connection: {cause}");
                        sleep(ACCEPT_PAUSE).await;
                        continue;
                    }
                },
            };
            let _ = stream.set_nodelay(true); // A connection that is already gone fails on its first read.
            let proxy = self.clone();
            let service = service_fn(move |request| {
                let proxy = proxy.clone();
                async move { Ok::<_, Infallible>(proxy.relay(request, peer.ip()).await) }
            });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(READ_TIMEOUT)
                .max_buf_size(MAX_READ_BUFFER)
                .auto_date_header(false)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(connections.watch(connection));
        }
        drop(listener);
        let _ = timeout(GRACE, connections.shutdown()).await;
        Ok(())
    }

    /// If the client disconnects, this future is dropped, and with it the exchange.
    async fn relay(&self, request: Request<Incoming>, peer: IpAddr) -> Response<Body> {
        let (head, body) = request.into_parts();
        let keeps_host = is_loopback(self.upstream.url());
        if !keeps_host && !self.is_exposed && !names_loopback(&head.headers) {
            return answer(StatusCode::MISDIRECTED_REQUEST, String::new());
        }
        let Some(message) = self.read(body).await else {
            return answer(StatusCode::REQUEST_TIMEOUT, String::new());
        };
        let exchange = Exchange::new(self.tracker.clone(), self.channel(&head.headers, peer));
        let (mut exchange, message) = match self.record(exchange, message, &head.headers).await {
            Ok(recorded) => recorded,
            Err(Refused { cause, reply }) => return answer(status_of(cause), reply),
        };

        let (mut url, role) = (self.upstream.url().clone(), self.role(&head));
        url.set_path(head.uri.path());
        url.set_query(head.uri.query());
        let mut headers = end_to_end(head.headers);
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if !keeps_host {
            headers.remove(header::HOST);
        }
        match self.upstream.stream(head.method, url, headers, message.clone()).await {
            Ok(response) => {
                let (mut head, body) = Response::from(response).into_parts();
                head.headers = end_to_end(head.headers);
                head.version = http::Version::HTTP_11;
                let body = exchange.watch(&head, body, role, &self.budget);
                Response::from_parts(head, Either::Left(body))
            }
            Err(failure) => {
                tracing::warn!("{}", failure.cause);
                exchange.end(&Ending::SERVER_UNREACHABLE);
                answer(
                    StatusCode::BAD_GATEWAY,
                    refusal::undelivered(&message, &Ending::SERVER_UNREACHABLE),
                )
            }
        }
    }

    /// `None` if the client stalls or leaves. A body over the limit is read on for a little, since
    /// a client that is still sending would not see why it was refused.
    async fn read(&self, mut body: Incoming) -> Option<Capture> {
        let (mut message, mut deadline) =
            (Capture::new(&self.budget), Instant::now() + READ_TIMEOUT);
        loop {
            match timeout_at(deadline, body.frame()).await {
                Ok(None) => return Some(message),
                Ok(Some(Ok(frame))) if Instant::now() < deadline => {
                    frame.data_ref().into_iter().for_each(|data| message.push(data));
                }
                _ => return message.is_over_the_limit().then_some(message),
            }
            if message.is_over_the_limit() {
                deadline = deadline.min(Instant::now() + LINGER);
            }
        }
    }

    async fn record(
        &self,
        exchange: Exchange,
        message: Capture,
        headers: &HeaderMap,
    ) -> Result<(Exchange, Bytes), Refused> {
        // A form, such as an OAuth token request, unless a server could take it for JSON.
        let is_form = has_type(headers, "application/x-www-form-urlencoded")
            && !headers.contains_key(header::CONTENT_ENCODING)
            && message.is_whole()
            && !message.as_ref().contains(&b'{');
        if is_form || message.length() == 0 {
            return Ok((exchange, Bytes::from_owner(message)));
        }
        let is_slow = self.tracker.recorder.audits_first() || message.length() > LONGEST_INLINE;
        let record =
            move || exchange.client_sent(&message).map(|()| (exchange, Bytes::from_owner(message)));
        match is_slow {
            true => tokio::task::spawn_blocking(record).await.expect("recording does not panic"),
            false => record(),
        }
    }

    fn channel(&self, headers: &HeaderMap, peer: IpAddr) -> Channel {
        let (number, telemetry) =
            (self.channels.fetch_add(1, Ordering::Relaxed), &self.tracker.recorder.telemetry);
        let session = headers
            .get("mcp-session-id")
            .map(|id| telemetry.key().of_bytes("session", id.as_bytes()));
        let caller = self.identities.of_request(telemetry, headers, peer);
        Channel { number, scope: session.map_or(Scope::Channel(number), Scope::Session), caller }
    }

    fn role(&self, head: &request::Parts) -> Role {
        let endpoint = self.upstream.url().path().trim_end_matches('/');
        match head.method {
            _ if head.uri.path().trim_end_matches('/') != endpoint => Role::Elsewhere,
            Method::DELETE => Role::EndsSession,
            Method::GET if head.headers.contains_key("last-event-id") => Role::Resumes,
            _ => Role::Messages,
        }
    }
}

/// What a request means for its session.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Messages,
    Resumes,
    EndsSession,
    /// It is not for the MCP endpoint, so its status says nothing of the session.
    Elsewhere,
}

fn names_loopback(headers: &HeaderMap) -> bool {
    let url = |host: &HeaderValue| format!("http://{}", host.to_str().ok()?).parse().ok();
    headers.get(header::HOST).and_then(url).is_some_and(|url| is_loopback(&url))
}

fn has_type(headers: &HeaderMap, media_type: &str) -> bool {
    let value = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    value
        .and_then(|value| value.split(';').next())
        .is_some_and(|own| own.trim().eq_ignore_ascii_case(media_type))
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<_> =
        listed.flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect();
    // The body's length is given afresh if its framing changes.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    // Without its `Host` a request would get the server's own, which passes any check.
    for name in HOP_BY_HOP.into_iter().chain(listed.iter().map(String::as_str)) {
        if !name.eq_ignore_ascii_case("host") {
            headers.remove(name);
        }
    }
    headers
}

fn status_of(cause: Cause) -> StatusCode {
    match cause {
        Cause::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Cause::Unreadable => StatusCode::BAD_REQUEST,
        Cause::Busy | Cause::AuditUnavailable | Cause::Stopping => StatusCode::SERVICE_UNAVAILABLE,
    }
}

fn answer(status: StatusCode, json: String) -> Response<Body> {
    let response =
        Response::builder().status(status).header(header::CONTENT_TYPE, "application/json");
    response.body(Either::Right(json.into())).expect("the head is valid")
}

#[test]
fn only_a_loopback_host_passes_the_rebinding_check() {
    for (host, passes) in
        [("localhost:1", true), ("[::1]", true), ("127.0.0.1.test", false), ("", false)]
    {
        let headers = HeaderMap::from_iter([(header::HOST, HeaderValue::from_static(host))]);
        assert_eq!(names_loopback(&headers), passes, "{host}");
    }
}
