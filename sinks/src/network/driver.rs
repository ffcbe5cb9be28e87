//! Runs a [`Service`]: sends what is due, and acts on each reply.
//!
//! - During an outage one request at a time probes the service, after a growing pause.
//! - A refused request is halved until the events to blame are alone.
//! - After `stop` it goes on while events are being settled, and gives up soon when they are not.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use sealpipe_core::metrics::{self, Counter};
use sealpipe_core::{Batch, Context, Outage, Outcome, Outputs, Reject, queue};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep_until, timeout};

use super::backlog::{Backlog, Event, Parcel};
use super::refusals::{Attempt, Refusals, WAIT_FOR_PROOF};
use super::{Bounds, Failure, FailureKind, Pacing, Reply, Service, Verdict};

/// How long a stop waits for progress from a service that is failing, and from one that is not.
const STOP_PATIENCE_FAILING: Duration = Duration::from_secs(1);
const STOP_PATIENCE: Duration = Duration::from_secs(4);
/// With `--once`, nobody is there to mend a service that refuses everything.
const ONCE_FRUITLESS_PAUSES: u32 = 8;
const PARTLY_REJECTED: &str = "partly_rejected";
const HELD_BACK: &str = "the service has accepted nothing since, so the fault may not be the \
    events', and they are held; check the sink's options, or set `request.refusals_in_a_row` to \
    reject that many";

pub struct Driver<S> {
    service: Arc<S>,
    pacing: Pacing,
    max_event_bytes: usize,
    context: Context,
    backlog: Backlog,
    refusals: Refusals,
    requests: JoinSet<anyhow::Result<(Parcel, Attempt, Reply)>>,
    events_in_requests: usize,
    outage: Outage,
    /// Present from a failure until the service works again.
    failing: Option<String>,
    paused_until: Instant,
    last_progress: Instant,
    fruitless_pauses: u32,
    delivered: Counter,
}

impl<S: Service> Driver<S> {
    pub fn new(service: Arc<S>, bounds: Bounds, pacing: Pacing, context: Context) -> Self {
        let metrics = &context.metrics;
        // A series that starts at 1 shows no increase.
        for kind in FailureKind::ALL {
            metrics.counter_by(metrics::FAILED_REQUESTS, "reason", kind.code());
        }
        Self {
            service,
            pacing,
            max_event_bytes: bounds.max_event_bytes,
            backlog: Backlog::new(bounds, pacing.concurrency, metrics.lag()),
            refusals: Refusals::new(pacing.refusals_in_a_row),
            requests: JoinSet::new(),
            events_in_requests: 0,
            outage: Outage::new(metrics, pacing.longest_pause),
            failing: None,
            paused_until: Instant::now(),
            last_progress: Instant::now(),
            fruitless_pauses: 0,
            delivered: metrics.counter(metrics::DELIVERED_EVENTS),
            context,
        }
    }

    pub async fn run(mut self, mut input: queue::Receiver) -> anyhow::Result<()> {
        let (stop, mut is_open, mut is_stopping) = (self.context.stop.clone(), true, false);
        while is_open || !self.is_idle() {
            let next_request = self.next_request(is_stopping || !is_open);
            if next_request.is_some_and(|due| due <= Instant::now()) {
                self.start_request();
                continue;
            }
            let patience = self.failing.as_ref().map_or(STOP_PATIENCE, |_| STOP_PATIENCE_FAILING);
            let give_up = (is_stopping && !self.is_idle()).then_some(self.last_progress + patience);
            tokio::select! {
                biased;
                Some(ended) = self.requests.join_next() => {
                    let (parcel, attempt, reply) = ended.context("a request panicked")??;
                    self.settle(parcel, attempt, reply).await?;
                }
                () = stop.cancelled(), if !is_stopping => {
                    (is_stopping, self.last_progress) = (true, Instant::now());
                }
                () = at(give_up) => {
                    let cause = self.failing.as_deref().unwrap_or("the service has not answered");
                    bail!("stopped with events undelivered: {cause}");
                }
                batch = input.recv(), if is_open && self.backlog.wants_input() => match batch {
                    Some(batch) => self.take(batch).await,
                    None => is_open = false,
                },
                () = at(next_request) => {}
            }
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.backlog.is_empty() && self.requests.is_empty()
    }

    async fn take(&mut self, batch: Batch) {
        if self.is_idle() {
            self.last_progress = Instant::now();
        }
        for event in self.backlog.add(batch, |bytes| self.service.size_of(bytes)) {
            let (size, limit) = (event.line().len() - 1, self.max_event_bytes);
            let cause = format!("the event has {size} bytes, and this sink takes at most {limit}");
            self.reject(event, FailureKind::TooLarge.because(cause)).await;
        }
    }

    fn next_request(&self, hurry: bool) -> Option<Instant> {
        let connections = if self.failing.is_some() { 1 } else { self.pacing.concurrency };
        let due = self.backlog.due(hurry).filter(|_| self.requests.len() < connections);
        due.map(|due| due.max(self.paused_until))
    }

    fn start_request(&mut self) {
        let parcel = match self.fruitless_pauses {
            0 => self.backlog.next(),
            pauses => self.backlog.sample(pauses % 2 == 1),
        };
        let parcel = parcel.expect("a request is due only when events wait");
        self.events_in_requests += parcel.events.len();
        let (service, attempt) = (self.service.clone(), self.refusals.attempt());
        let (metrics, limit) = (self.context.metrics.clone(), self.pacing.timeout);
        self.requests.spawn(async move {
            let encode =
                move || (service.encode(parcel.events.iter().map(Event::line)), service, parcel);
            let (body, service, parcel) =
                spawn_blocking(encode).await.context("a request panicked")?;
            metrics.counter(metrics::REQUESTS).add(1);
            metrics.counter(metrics::REQUEST_BYTES).add(body.len());
            let reply = timeout(limit, service.send(body)).await.unwrap_or_else(|_| {
                let cause = format!("no answer within {limit:?}, which is `request.timeout_secs`");
                Reply::All(Err(FailureKind::Unreachable.because(cause)))
            });
            Ok((parcel, attempt, reply))
        });
    }

    async fn settle(
        &mut self,
        parcel: Parcel,
        attempt: Attempt,
        reply: Reply,
    ) -> anyhow::Result<()> {
        self.events_in_requests -= parcel.events.len();
        let failure = match reply {
            Reply::All(Ok(())) => {
                self.deliver(parcel.events, attempt);
                self.recover();
                return Ok(());
            }
            Reply::Each(verdicts) if verdicts.len() == parcel.events.len() => {
                return self.settle_each(parcel, attempt, verdicts).await;
            }
            Reply::Each(_) => FailureKind::Unavailable
                .because("the service's answer does not speak of each event that was sent"),
            Reply::Invalid(failure)
                if parcel.events.len() == 1 && self.refusals.takes_its_word() =>
            {
                self.count(&failure);
                self.reject_all(parcel.events, failure.kind.code(), failure.cause).await;
                self.recover();
                return Ok(());
            }
            Reply::PartlyRejected(cause) => {
                self.refusals.accepted(attempt);
                self.reject_all(parcel.events, PARTLY_REJECTED, cause).await;
                self.recover();
                return Ok(());
            }
            Reply::All(Err(failure)) | Reply::Invalid(failure) => failure,
        };
        self.count(&failure);
        self.fail(parcel, attempt, failure).await
    }

    async fn settle_each(
        &mut self,
        Parcel { events, suspicion }: Parcel,
        attempt: Attempt,
        verdicts: Vec<Verdict>,
    ) -> anyhow::Result<()> {
        let (mut accepted, mut refused, mut deferred) = (Vec::new(), Vec::new(), Vec::new());
        verdicts
            .iter()
            .find_map(|verdict| verdict.as_ref().err())
            .inspect(|first| self.count(first));
        for (event, verdict) in events.into_iter().zip(verdicts) {
            match verdict {
                Ok(()) => accepted.push(event),
                Err(failure) if failure.kind.blames_events() => refused.push((event, failure)),
                Err(failure) => deferred.push((event, failure)),
            }
        }
        if !accepted.is_empty() {
            self.deliver(accepted, attempt);
            // The service took their neighbours, so the fault is their own.
            for (event, failure) in refused.extract_if(.., |_| S::BLAMES_EACH_EVENT) {
                self.reject(event, failure).await;
            }
            if deferred.is_empty() {
                self.recover();
            }
        }
        for failed in [refused, deferred] {
            let (events, failures): (Vec<_>, Vec<_>) = failed.into_iter().unzip();
            if let Some(failure) = failures.into_iter().next() {
                self.fail(Parcel { events, suspicion }, attempt, failure).await?;
            }
        }
        Ok(())
    }

    async fn fail(
        &mut self,
        parcel: Parcel,
        attempt: Attempt,
        failure: Failure,
    ) -> anyhow::Result<()> {
        if !failure.kind.blames_events() {
            self.backlog.send_first(parcel);
            self.pause(failure.cause, failure.retry_after);
            return Ok(());
        }
        let mut events = parcel.events;
        let history = self.refusals.refused(parcel.suspicion, events.len());
        let suspicion = Some(history);
        if events.len() > 1 {
            let second_half = events.split_off(events.len() / 2);
            self.backlog.send_first(Parcel { events: second_half, suspicion });
            self.backlog.send_first(Parcel { events, suspicion });
        } else {
            let others = self.backlog.unsettled() + self.events_in_requests;
            if self.refusals.blames(history, attempt, others) {
                self.reject(events.remove(0), failure).await;
                self.recover();
                return Ok(());
            }
            self.backlog.send_last(Parcel { events, suspicion });
        }
        if self.refusals.calls_for_a_pause(history) {
            let cause = format!("{}; {HELD_BACK}", failure.cause);
            self.fruitless_pauses = self.fruitless_pauses.saturating_add(1);
            if self.context.once
                && self.fruitless_pauses > ONCE_FRUITLESS_PAUSES
                && history.first_refused.elapsed() > 2 * WAIT_FOR_PROOF
            {
                bail!(cause);
            }
            self.pause(cause, failure.retry_after);
        }
        Ok(())
    }

    fn deliver(&mut self, events: Vec<Event>, attempt: Attempt) {
        self.refusals.accepted(attempt);
        self.delivered.add(events.len());
        self.last_progress = Instant::now();
        events.into_iter().for_each(|event| event.ack.settle(Outcome::Delivered));
    }

    async fn reject(&mut self, event: Event, Failure { kind, cause, .. }: Failure) {
        self.reject_all(vec![event], kind.code(), cause).await;
    }

    async fn reject_all(&mut self, events: Vec<Event>, reason: &str, cause: String) {
        let component = &self.context.name;
        match events.len() {
            1 => tracing::warn!(component, "an event is rejected: {cause}"),
            count => tracing::warn!(component, "{count} events are rejected: {cause}"),
        }
        for event in events {
            let rejects = vec![Reject::event(event.batch(), event.index, reason, &cause)];
            self.context.outlet.send(event.ack, || Outputs { rejects, ..Outputs::default() }).await;
        }
        self.last_progress = Instant::now();
    }

    fn count(&self, failure: &Failure) {
        let reason = failure.kind.code();
        self.context.metrics.counter_by(metrics::FAILED_REQUESTS, "reason", reason).add(1);
    }

    fn pause(&mut self, cause: String, retry_after: Option<Duration>) {
        let pause = self.outage.failed(&cause).max(retry_after.unwrap_or_default());
        self.paused_until = self.paused_until.max(Instant::now() + pause);
        self.failing = Some(cause);
    }

    /// A pause that the service asked for still runs its course.
    fn recover(&mut self) {
        self.outage.recovered();
        (self.failing, self.fruitless_pauses) = (None, 0);
    }
}

async fn at(instant: Option<Instant>) {
    match instant {
        Some(instant) => sleep_until(instant).await,
        None => std::future::pending().await,
    }
}
