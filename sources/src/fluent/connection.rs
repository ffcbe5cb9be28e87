//! One connection: the handshake, then batches on their way in and acknowledgements on their way out.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use sealpipe_core::metrics::{self, Metrics};
use sealpipe_core::{Ack, Context, Origin, Outage, Outcome, Outlet, Receipt};
use sealpipe_forward::handshake::{Challenge, Server};
use sealpipe_forward::read_small_value;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio_util::sync::CancellationToken;

use super::decoder::{Answer, Decoder};
use super::inflow::{Bounds, Inflow, Messages, Room};
use crate::listener::{Peer, Protocol, Stream};

const REFUSED_CONNECTIONS: &str = "refused_connections_total";
/// Enough for one connection to keep every core and a sink's fsync busy.
const BATCHES_IN_FLIGHT: usize = 12;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// After a delivery this slow, input has been piling up in the clients.
const SLOW_DELIVERY: Duration = Duration::from_secs(1);

pub struct Settings {
    pub server: Option<Server>,
    pub decoder: Arc<Decoder>,
    pub room: Room,
    pub idle_timeout: Duration,
}

pub struct Endpoint {
    settings: Settings,
    outlet: Outlet,
    metrics: Metrics,
}

/// What it takes to offer a batch, for the first time or again.
struct Parcel {
    messages: Messages,
    origin: Arc<Origin>,
    principal: Option<Arc<str>>,
    answer: OnceLock<Answer>,
}

struct Sent {
    parcel: Arc<Parcel>,
    receipt: Receipt,
    since: Instant,
    _room: [Option<OwnedSemaphorePermit>; 2],
}

impl Protocol for Endpoint {
    async fn converse(&self, stream: &mut dyn Stream, peer: &Peer) {
        let mut early = Vec::new();
        match self.admit(stream, &mut early, peer).await {
            Ok(principal) => peer.attend(self.receive(stream, early, principal, peer)).await,
            Err(Some(reason)) => {
                self.metrics.counter_by(REFUSED_CONNECTIONS, "reason", reason).add(1)
            }
            Err(None) => {}
        }
    }
}

impl Endpoint {
    pub fn new(settings: Settings, context: &Context) -> Self {
        Self { settings, outlet: context.outlet.clone(), metrics: context.metrics.clone() }
    }

    /// The principal, or why the client is refused. One that just leaves, as a heartbeat does, has no reason.
    async fn admit(
        &self,
        stream: &mut dyn Stream,
        early: &mut Vec<u8>,
        peer: &Peer,
    ) -> Result<Option<Arc<str>>, Option<&'static str>> {
        if peer.is_over_limit() {
            peer.will_retry();
            return Err(Some("connection_limit"));
        }
        let certified = peer.principal(None).map_err(|_| "nameless_certificate")?;
        let Some(server) = &self.settings.server else { return Ok(certified) };
        let challenge = Challenge::new(server);
        write(stream, &challenge.helo(), peer).await.ok_or(None)?;
        let ping = read_small_value(stream, early).await;
        if ping.is_err() && early.is_empty() {
            return Err(None);
        }
        let (pong, verdict) = challenge.judge(&ping.unwrap_or_default());
        write(stream, &pong, peer).await;
        let user = verdict.map_err(|reason| {
            tracing::debug!(component = self.metrics.component(), "a client is refused: {reason}");
            "handshake"
        })?;
        // As with a token, since a certificate may be a proxy's.
        Ok(user.map(Arc::from).or(certified))
    }

    async fn receive(
        &self,
        stream: &mut dyn Stream,
        early: Vec<u8>,
        principal: Option<Arc<str>>,
        peer: &Peer,
    ) {
        let Settings { decoder, room, idle_timeout, .. } = &self.settings;
        let bounds =
            Bounds { max_message_bytes: decoder.max_message_bytes, idle_timeout: *idle_timeout };
        let (reader, writer) = tokio::io::split(stream);
        let (closing, undelivered) = (CancellationToken::new(), AtomicUsize::new(0));
        let read_bytes = self.metrics.counter(metrics::READ_BYTES);
        let mut inflow = Inflow::new(reader, early, peer, room, bounds, read_bytes);
        let (queue, sent) = mpsc::channel(BATCHES_IN_FLIGHT);
        let read = async {
            let queue = queue;
            while let Ok(place) = queue.reserve().await {
                let next = inflow.next(|| undelivered.load(Ordering::Relaxed) > 0);
                let next = match closing.run_until_cancelled(next).await {
                    Some(next) => next,
                    None => {
                        inflow.end();
                        inflow.next(|| false).await
                    }
                };
                let Some((messages, room)) = next else { break };
                let parcel = self.parcel(messages, principal.clone());
                undelivered.fetch_add(1, Ordering::Relaxed);
                let (since, receipt) = (Instant::now(), self.offer(&parcel).await);
                place.send(Sent { parcel, receipt, since, _room: room });
            }
        };
        tokio::join!(read, self.acknowledge(sent, writer, &undelivered, &closing, peer));
    }

    fn parcel(&self, messages: Messages, principal: Option<Arc<str>>) -> Arc<Parcel> {
        // No time of receipt, as for a file: a forwarder keeps its backlog while we are down.
        let origin =
            Arc::new(Origin { source: self.metrics.component().into(), ..Origin::default() });
        Arc::new(Parcel { messages, origin, principal, answer: OnceLock::new() })
    }

    async fn offer(&self, parcel: &Arc<Parcel>) -> Receipt {
        let (decoder, parcel, (ack, receipt)) =
            (self.settings.decoder.clone(), parcel.clone(), Ack::new());
        let work = move || {
            let (outputs, answer) =
                decoder.decode(&parcel.origin, parcel.principal.as_deref(), &parcel.messages);
            parcel.answer.get_or_init(|| answer);
            outputs
        };
        self.outlet.send(ack, work).await;
        receipt
    }

    /// Sees each batch delivered, whatever becomes of the client.
    async fn acknowledge(
        &self,
        mut sent: mpsc::Receiver<Sent>,
        writer: impl AsyncWrite + Unpin,
        undelivered: &AtomicUsize,
        closing: &CancellationToken,
        peer: &Peer,
    ) {
        let mut writer = Some(writer);
        while let Some(batch) = sent.recv().await {
            let parcel = self.delivered(batch, peer).await;
            undelivered.fetch_sub(1, Ordering::Relaxed);
            let answer = parcel.as_ref().and_then(|parcel| parcel.answer.get());
            if let (Some(stream), Some(answer)) = (&mut writer, answer)
                && write(stream, &answer.acknowledgements, peer).await.is_none()
            {
                writer = None;
            }
            if writer.is_none() || answer.is_none_or(|answer| answer.closes) {
                closing.cancel();
            }
        }
        if let Some(mut writer) = writer {
            // Under TLS this says that nothing was cut off.
            let _ = writer.shutdown().now_or_never();
        }
    }

    /// `None` if the source stops first.
    async fn delivered(&self, mut batch: Sent, peer: &Peer) -> Option<Arc<Parcel>> {
        let mut outage = None;
        while (&mut batch.receipt).await == Outcome::Retry {
            peer.will_retry();
            let outage = outage.get_or_insert_with(|| Outage::new(&self.metrics, LONGEST_PAUSE));
            tokio::select! {
                biased;
                () = peer.stopping() => {
                    tracing::warn!(component = self.metrics.component(), "stopped with a batch undelivered; only a client that awaits acknowledgements will send it again");
                    return None;
                }
                () = tokio::time::sleep(outage.failed("a batch was not delivered")) => {}
            }
            batch.receipt = self.offer(&batch.parcel).await;
        }
        if batch.since.elapsed() > SLOW_DELIVERY {
            peer.will_retry();
        }
        Some(batch.parcel)
    }
}

/// `None` if the client has gone, or does not read.
async fn write(
    stream: &mut (impl AsyncWrite + Unpin + ?Sized),
    bytes: &[u8],
    peer: &Peer,
) -> Option<()> {
    tokio::select! {
        biased;
        written = async { stream.write_all(bytes).await.and(stream.flush().await) } => written.ok(),
        () = peer.overdue() => None,
    }
}
