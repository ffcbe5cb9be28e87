//! What the sources that speak HTTP share: one request's way from its body to durable events.
//!
//! - One request is one job. It succeeds only once all that came of it is durable.
//! - A body counts against `max_in_flight_bytes` until it is answered.

mod body;
mod refusal;

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::{AUTHORIZATION, ORIGIN};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use sealpipe_core::metrics::{self, Counter};
use sealpipe_core::{Ack, Context, Origin, Outcome, Outlet, Outputs, Reply};
use tokio::sync::oneshot;
use tokio::time::timeout;

pub use self::body::{Bodies, is_gzip};
pub use self::refusal::{Refusal, refusal};
use crate::listener::Peer;

/// Bounds a request's head, and the memory of a connection beside its bodies.
const MAX_BUFFER_BYTES: usize = 128 << 10;

pub struct Intake {
    bodies: Arc<Bodies>,
    delivery_timeout: Duration,
    name: String,
    outlet: Outlet,
    read_bytes: Counter,
}

impl Intake {
    pub fn new(bodies: Arc<Bodies>, delivery_timeout: Duration, context: &Context) -> Self {
        let (name, outlet) = (context.name.clone(), context.outlet.clone());
        let read_bytes = context.metrics.counter(metrics::READ_BYTES);
        Self { bodies, delivery_timeout, name, outlet, read_bytes }
    }

    /// Returns what `decode` made, as `summary` puts it. Inflating is part of `decode`, so only as
    /// many bodies are inflated as there are jobs under way.
    pub async fn take<T: Send + 'static>(
        &self,
        body: Incoming,
        peer: &Peer,
        reply: &Reply,
        summary: fn(&Outputs) -> T,
        decode: impl FnOnce(&Bodies, &Arc<Origin>, &[u8]) -> Result<Outputs, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (body, _room) = tokio::select! {
            biased;
            read = self.bodies.read(body) => read?,
            () = peer.overdue() => return Err(Refusal::SLOW),
        };
        self.read_bytes.add(body.len());

        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (source, received_at_micros) = (self.name.clone(), Some(now.as_micros() as i64));
        let origin = Arc::new(Origin { source, received_at_micros, ..Origin::default() });
        let (bodies, (report, decoded)) = (self.bodies.clone(), oneshot::channel());
        let work = move || {
            let outputs = decode(&bodies, &origin, &body);
            let _ = report.send(outputs.as_ref().map(summary).map_err(Refusal::clone));
            outputs.unwrap_or_default()
        };
        let (ack, receipt) = Ack::with_reply(Some(reply.clone()));
        let delivery = async {
            self.outlet.send(ack, work).await;
            match (receipt.await, decoded.await) {
                (Outcome::Delivered, Ok(summary)) => summary,
                _ => Err(Refusal::UNDELIVERED),
            }
        };
        timeout(self.delivery_timeout, delivery).await.unwrap_or(Err(Refusal::UNDELIVERED))
    }
}

pub fn http1() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.half_close(true).max_buf_size(MAX_BUFFER_BYTES).header_read_timeout(None);
    builder
}

/// Runs a connection to its end. What it ends with is a client's bad framing, which hyper has
/// answered, or its going away.
pub async fn serve<C: Future>(connection: C, close: impl FnOnce(Pin<&mut C>), peer: &Peer) {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = peer.stopping() => {}
        () = peer.stalled() => {}
    }
    close(connection.as_mut());
    connection.await;
}

/// Who sent a request. `None` if the listener has no authentication.
pub fn principal(headers: &HeaderMap, peer: &Peer) -> Result<Option<Arc<str>>, Refusal> {
    match peer.principal(bearer_token(headers))? {
        // Any web page can post to loopback, and browsers alone send this header.
        None if headers.contains_key(ORIGIN) => Err(Refusal::BROWSER),
        principal => Ok(principal),
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().as_bytes())
}
