//! Stands between an MCP client and an unchanged server, and records each operation. See `docs/mcp.md`.
//!
//! - Messages pass byte for byte. The proxy speaks for itself only to refuse one.
//! - A request is in the ingress list and the events before the server sees it, and its end is
//!   recorded before the client sees that.
//! - Every operation that starts gets one terminal event, however its client or server ends.
//! - Memory is bounded: messages by a [budget](capture::Budget), and open work by [`open::MAX_OPEN`].

mod capture;
mod http;
mod identity;
mod message;
mod open;
mod recorder;
mod refusal;
mod stdio;
#[cfg(test)]
mod tests;
mod tracker;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sealpipe_core::HmacKey;
use sealpipe_producer::mcp::TelemetryPolicy;
use tokio::signal::unix::{SignalKind, signal};

pub use crate::http::{HttpOptions, serve_http};
pub use crate::identity::{Identities, Identity};
pub use crate::stdio::serve_stdio;
use crate::tracker::Tracker;

/// How long a server or a connection has to finish once it has been told to.
const GRACE: Duration = Duration::from_secs(5);

pub struct Options {
    pub log_dir: PathBuf,
    pub digest_key: HmacKey,
    pub policy: TelemetryPolicy,
    pub identities: Identities,
    /// If absent, what the server says of itself.
    pub server_version: Option<String>,
    pub max_message_bytes: usize,
}

/// Runs a transport on one thread, which spares each call a hand-over, and then ends what is open.
fn run<T>(
    tracker: &Arc<Tracker>,
    serve: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let swept = tracker.clone();
    runtime.spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            swept.sweep(Instant::now());
        }
    });
    let served = runtime.block_on(serve);
    let closed = tracker.close(open::Ending::PROXY_STOPPED);
    runtime.shutdown_background();
    served.and_then(|value| closed.map(|()| value))
}

/// Listens from the call on, so that no signal is missed before the future is awaited.
fn stop_signal(is_hangup_a_stop: bool) -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (mut terminate, mut hangup) =
        (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv(), if is_hangup_a_stop => {}
        }
    })
}
