//! One client's connection: who it is, and how long it is waited for.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use sealpipe_core::Context;
use sealpipe_core::metrics::Metrics;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Listener;

pub const RETRY_AFTER_SECS: u64 = 1;
/// Several times the pause that clients are asked for, since they add to it.
const RETRIES_EXPECTED_FOR: Duration = Duration::from_secs(5 * RETRY_AFTER_SECS);
/// For a connection that is over the limit, and for any after a stop.
const SHORT_PATIENCE: Duration = Duration::from_secs(5);

/// A clone stands for the same connection, and shares its slot.
#[derive(Clone)]
pub struct Peer {
    pub(super) listener: Arc<Listener>,
    pub(super) metrics: Metrics,
    stop: CancellationToken,
    slot: Option<Arc<OwnedSemaphorePermit>>,
    certified: OnceLock<Option<Arc<str>>>,
    /// How many of its requests are being attended to.
    attended: watch::Sender<usize>,
}

/// Counts for as long as it lives, since a client may cancel a request.
struct Attendance<'a>(&'a watch::Sender<usize>);

impl Drop for Attendance<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|requests| *requests -= 1);
    }
}

pub enum Unauthenticated {
    Token,
    NamelessCertificate,
}

impl Peer {
    pub(super) fn new(
        listener: &Arc<Listener>,
        context: &Context,
        slot: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Self {
            listener: listener.clone(),
            metrics: context.metrics.clone(),
            stop: context.stop.clone(),
            slot: slot.map(Arc::new),
            certified: OnceLock::new(),
            attended: watch::Sender::new(0),
        }
    }

    pub(super) fn certify(&self, principal: Option<Arc<str>>) {
        self.certified.get_or_init(|| principal);
    }

    /// `None` if the listener has no authentication. Where it asks for both, the token names the
    /// principal, since a certificate may be a proxy's.
    pub fn principal(&self, token: Option<&[u8]>) -> Result<Option<Arc<str>>, Unauthenticated> {
        if let Some(tokens) = &self.listener.tokens {
            token.and_then(|token| tokens.principal(token)).map(Some).ok_or(Unauthenticated::Token)
        } else if self.listener.verifies_clients {
            let name = self.certified.get().cloned().flatten();
            name.map(Some).ok_or(Unauthenticated::NamelessCertificate)
        } else {
            Ok(None)
        }
    }

    /// If so, its requests must be refused.
    pub fn is_over_limit(&self) -> bool {
        self.slot.is_none()
    }

    /// Says that it was told to send its input again later.
    pub fn will_retry(&self) {
        self.listener.backlog.note();
    }

    pub async fn stopping(&self) {
        self.stop.cancelled().await;
    }

    /// Keeps the connection from timing out during `request`, which must bound its own time.
    pub async fn attend<T>(&self, request: impl Future<Output = T>) -> T {
        self.attended.send_modify(|requests| *requests += 1);
        let _attendance = Attendance(&self.attended);
        request.await
    }

    /// Resolves when the client has had long enough for one step.
    pub async fn overdue(&self) {
        let shortened = async {
            if !self.is_over_limit() {
                self.stopping().await;
            }
        };
        tokio::select! {
            () = sleep(self.listener.read_timeout) => {}
            () = shortened.then(|()| sleep(SHORT_PATIENCE)) => {}
        }
    }

    /// Resolves when the client is overdue with a handshake or a request, or in reading a response.
    pub async fn stalled(&self) {
        let mut changes = self.attended.subscribe();
        loop {
            let is_attended = *changes.borrow_and_update() > 0;
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = self.overdue(), if !is_attended => return,
            }
        }
    }
}

/// When a client was last left with input that it has yet to send again.
#[derive(Default)]
pub(super) struct Backlog(Mutex<Option<Instant>>);

impl Backlog {
    pub fn note(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
    }

    pub fn is_likely(&self) -> bool {
        let noted = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        noted.is_some_and(|noted| noted.elapsed() < RETRIES_EXPECTED_FOR)
    }
}
