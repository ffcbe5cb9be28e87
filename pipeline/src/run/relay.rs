//! Stands between a sink's queue and the sink, so that the sink can be replaced.
//!
//! - The sink is lent each batch under an `Ack` of its own. What an outgoing sink did not deliver
//!   goes to its successor, in order, and neither the source nor any other sink notices.
//! - A batch that opens a boundary is acknowledged only once the audit log has that boundary.
//! - Unredacted events from before a reload never reach a sink that refuses such events now.
//!   They go back to their source, and through the new graph.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use sealpipe_core::metrics::{self, Metrics};
use sealpipe_core::{Ack, Batch, Outage, Outcome, Receipt, Revision, queue};
use tokio_util::sync::CancellationToken;

use crate::audit::{self, Audit, Boundaries, Event};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// What the sink that runs now asks of its input.
pub struct Terms {
    pub revision: Arc<Revision>,
    pub allow_unredacted: bool,
    pub provenance_key: Option<String>,
    pub is_replay: bool,
}

pub struct Relay {
    /// `None` once it is closed and empty.
    input: Option<queue::Receiver>,
    /// Taken back from earlier sinks.
    backlog: VecDeque<Batch>,
    lent: FuturesUnordered<Loan>,
    loans: u64,
    sink: Option<queue::Sender>,
    sending: Option<BoxFuture<'static, ()>>,
    boundaries: Boundaries,
    audit: Audit,
    metrics: Metrics,
    stop: CancellationToken,
}

struct Loan {
    batch: Option<(u64, Batch)>,
    receipt: Receipt,
}

impl Future for Loan {
    type Output = ((u64, Batch), Outcome);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(self.receipt.poll_unpin(context));
        Poll::Ready((self.batch.take().expect("a loan ends once"), outcome))
    }
}

impl Relay {
    pub fn new(audit: Audit, metrics: Metrics, stop: CancellationToken) -> (queue::Sender, Self) {
        let (queue, input) = queue::handoff();
        let relay = Self {
            input: Some(input),
            backlog: VecDeque::new(),
            lent: FuturesUnordered::new(),
            loans: 0,
            sink: None,
            sending: None,
            boundaries: Boundaries::new(metrics.component()),
            audit,
            metrics,
            stop,
        };
        (queue, relay)
    }

    /// The input of the next sink.
    pub fn connect(&mut self, queue_bytes: usize) -> queue::Receiver {
        let (sink, input) = queue::bounded(queue_bytes, self.metrics.gauge(metrics::QUEUED_BYTES));
        (self.sink, self.boundaries) = (Some(sink), Boundaries::new(self.metrics.component()));
        input
    }

    /// Returns only on an error. Cancel safe.
    pub async fn feed(&mut self, terms: &Terms) -> anyhow::Error {
        loop {
            if self.sending.is_none() {
                if let Some(batch) = self.backlog.pop_front() {
                    match self.lend(batch, terms) {
                        Ok(()) => continue,
                        Err(error) => return error,
                    }
                } else if self.input.is_none() {
                    self.sink = None;
                }
            }
            let input = self.input.as_mut().filter(|_| self.sending.is_none());
            tokio::select! {
                biased;
                Some(((_, batch), outcome)) = self.lent.next() => batch.ack.settle(outcome),
                Some(()) = OptionFuture::from(self.sending.as_mut()) => self.sending = None,
                Some(next) = OptionFuture::from(input.map(queue::Receiver::recv)) => match next {
                    Some(batch) => self.backlog.push_back(batch),
                    None => self.input = None,
                },
                else => std::future::pending().await,
            }
        }
    }

    /// Closes the sink's input, and takes back what the sink leaves undelivered. `ending` tells
    /// whether it ended by itself. If not, it may hold its batches for ever.
    pub async fn recall(&mut self, ending: impl Future<Output = bool>) {
        (self.sink, self.sending) = (None, None);
        let mut returned = Vec::new();
        let mut ending = std::pin::pin!(ending);
        let mut settle = |((serial, batch), outcome): ((u64, Batch), Outcome)| match outcome {
            Outcome::Delivered => batch.ack.settle(outcome),
            Outcome::Retry => returned.push((serial, batch)),
        };
        let has_ended = loop {
            tokio::select! {
                Some(ended) = self.lent.next() => settle(ended),
                has_ended = &mut ending => break has_ended,
            }
        };
        for mut loan in std::mem::take(&mut self.lent) {
            match tokio::task::unconstrained(&mut loan).now_or_never() {
                Some(ended) => settle(ended),
                // Its rejects are still on their way.
                None if has_ended => self.lent.push(loan),
                None => loan.batch.into_iter().for_each(|batch| settle((batch, Outcome::Retry))),
            }
        }
        returned.sort_by_key(|(serial, _)| std::cmp::Reverse(*serial));
        returned.into_iter().for_each(|(_, batch)| self.backlog.push_front(batch));
    }

    /// After the last sink: passes on the outcomes that are still to come.
    pub async fn finish(mut self) {
        (self.input, self.sending) = (None, None);
        self.backlog.clear();
        while let Some(((_, batch), outcome)) = self.lent.next().await {
            batch.ack.settle(outcome);
        }
    }

    fn lend(&mut self, batch: Batch, terms: &Terms) -> anyhow::Result<()> {
        let provenance = batch.ack.provenance().cloned();
        let events = match (&provenance, &terms.provenance_key) {
            (Some(from), _)
                if from.is_unredacted
                    && !terms.allow_unredacted
                    && from.revision != terms.revision =>
            {
                return Ok(());
            }
            // What this sink rejected keeps the stamp that names the modules it went through.
            (Some(from), Some(key))
                if terms.is_replay
                    && from.modules.is_empty()
                    && batch.events.documents().roots().all(|root| root.get(key).is_some()) =>
            {
                batch.events.clone()
            }
            (Some(from), Some(key)) => Arc::new(audit::stamped(&batch.events, key, from)?),
            _ => batch.events.clone(),
        };
        if self.audit.is_kept()
            && let Some(boundary) = self.boundaries.pass(&events, provenance.as_deref())
        {
            self.record(Event::Boundary(boundary), batch.ack.split());
        }
        let (ack, receipt) = Ack::with_reply(batch.ack.reply().cloned());
        let ack = ack.with_round(batch.ack.round().cloned());
        self.loans += 1;
        self.lent.push(Loan { batch: Some((self.loans, batch)), receipt });
        let sink = self.sink.clone().expect("a sink is connected while there is input");
        let batch = Batch { events, ack: ack.with_provenance(provenance) };
        self.sending = Some(async move { sink.send(batch).await }.boxed());
        Ok(())
    }

    fn record(&self, event: Event, ack: Ack) {
        let (audit, stop) = (self.audit.clone(), self.stop.clone());
        let mut outage = Outage::new(&self.metrics, LONGEST_PAUSE);
        tokio::task::spawn_blocking(move || {
            let events = [event];
            while let Err(cause) = audit.record(&events) {
                let pause = stop.run_until_cancelled(tokio::time::sleep(outage.failed(cause)));
                if tokio::runtime::Handle::current().block_on(pause).is_none() {
                    return;
                }
            }
            ack.settle(Outcome::Delivered);
        });
    }
}
