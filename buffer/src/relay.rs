//! Runs a sink behind a spool.
//!
//! - When the input ends, it delivers the backlog. On a stop, the backlog stays for the next run.
//! - A failing disk is retried for ever, and what is stored keeps going out meanwhile.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sealpipe_core::disk::{RealDisk, gather_from, on_own_thread};
use sealpipe_core::metrics::Gauge;
use sealpipe_core::{Batch, Context, KeyStore, Outage, Outcome, Outputs, Rounds, Sink, queue};
use tokio::time::{Instant, sleep_until};

use crate::{BUFFER_BYTES, BUFFER_MAX_BYTES, Cipher, Item, Spool, log};

const DIR: &str = "buffer";
/// These bound what a crash repeats.
const SAVE_EVERY: Duration = Duration::from_millis(100);
const SAVE_EVERY_BYTES: u64 = 8 << 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Buffered {
    pub sink: Box<dyn Sink>,
    pub max_bytes: u64,
    pub keys: KeyStore,
    pub encrypts: bool,
    pub only_for_backlog: bool,
}

impl Sink for Buffered {
    fn run(
        self: Box<Self>,
        input: queue::Receiver,
        context: Context,
    ) -> BoxFuture<'static, anyhow::Result<()>> {
        if self.only_for_backlog && !may_have_backlog(&context.state_dir) {
            return self.sink.run(input, context);
        }
        Box::pin(async { on_own_thread(&context.name.clone(), self.relay(input, context)).await })
    }
}

/// Whether a sink's folder holds any segment of a disk buffer.
pub fn may_have_backlog(state_dir: &Path) -> bool {
    !log::segments_in(&RealDisk, &state_dir.join(DIR)).unwrap_or_default().is_empty()
}

impl Buffered {
    async fn relay(self, input: queue::Receiver, context: Context) -> anyhow::Result<()> {
        let dir = context.state_dir.join(DIR);
        let place = format!("the disk buffer in {}", dir.display());
        let cipher = Cipher::new(&self.keys.hmac_key("buffer")?, self.encrypts);
        let spool = Spool::open(Arc::new(RealDisk), &dir, self.max_bytes, cipher)
            .with_context(|| format!("cannot open {place}"))?;
        context.metrics.gauge(BUFFER_MAX_BYTES).set(self.max_bytes as i64);
        // The spool bounds what it hands out, so this queue never has to wait.
        let (output, sink_input) = queue::bounded(usize::MAX, Gauge::default());
        let sink = tokio::spawn(self.sink.run(sink_input, context.clone()));
        let stop = context.stop.clone();
        let sink = async {
            match sink.await.context("it panicked")? {
                // It has lost nothing, and what is still on its way can be stored.
                Err(_) if stop.is_cancelled() => Ok(()),
                ended => ended,
            }
        };
        let mut relay = Relay { spool, output, context, place };
        let ended = tokio::try_join!(sink, relay.run(input).map(Ok));
        let Relay { mut spool, output, context, place } = relay;
        drop(output);
        while spool.settle().await.is_some() {}
        let (component, bytes) = (&context.name, spool.backlog());
        context.metrics.gauge(BUFFER_BYTES).set(bytes as i64);
        spool.close().with_context(|| format!("cannot update {place}"))?;
        if bytes > 0 {
            tracing::warn!(component, bytes, "events stay in {place} until the next run");
        }
        ended.map(drop)
    }
}

/// A step that is paused after it fails.
struct Step {
    outage: Outage,
    not_before: Instant,
    is_failing: bool,
}

impl Step {
    fn new(context: &Context) -> Self {
        Self {
            outage: Outage::new(&context.metrics, LONGEST_PAUSE),
            not_before: Instant::now(),
            is_failing: false,
        }
    }

    fn note<T>(&mut self, result: anyhow::Result<T>) -> Option<T> {
        self.is_failing = result.is_err();
        match &result {
            Ok(_) => self.outage.recovered(),
            Err(error) => self.not_before = Instant::now() + self.outage.failed(error),
        }
        result.ok()
    }

    /// Resolves when the step may be taken.
    async fn due(&self) {
        if self.not_before > Instant::now() {
            sleep_until(self.not_before).await;
        }
    }
}

struct Relay {
    spool: Spool,
    output: queue::Sender,
    context: Context,
    place: String,
}

impl Relay {
    async fn run(&mut self, mut input: queue::Receiver) {
        let Self { spool, output, context, place } = self;
        let [mut writing, mut reading, mut saving] = [(); 3].map(|()| Step::new(context));
        let mut resending = Outage::new(&context.metrics, LONGEST_PAUSE);
        let backlog = context.metrics.gauge(BUFFER_BYTES);
        let (mut group, mut is_open, mut is_full) = (Vec::<Batch>::new(), true, false);
        let (mut has_given_up, mut rounds) = (false, Rounds::default());
        loop {
            backlog.set(spool.backlog() as i64);
            let is_stopping = context.stop.is_cancelled();
            if !is_open && (is_stopping || spool.backlog() == 0) {
                return output.close();
            }
            if is_stopping && (is_full || writing.is_failing) {
                group.clear(); // Their sources send them again in the next run.
            }
            let (can_hand_out, needs_save) =
                (spool.can_hand_out() && !has_given_up, spool.needs_save());
            if spool.unsaved_bytes() >= SAVE_EVERY_BYTES && !saving.is_failing {
                saving.not_before = Instant::now();
            }
            tokio::select! {
                biased;
                Some(outcome) = spool.settle() => {
                    is_full = false;
                    has_given_up |= outcome == Outcome::Retry && context.stop.is_cancelled();
                    if outcome == Outcome::Retry && !has_given_up {
                        reading.not_before = Instant::now() + resending.failed("a batch was not delivered");
                    } else {
                        resending.recovered();
                    }
                }
                () = saving.due(), if needs_save => {
                    saving.not_before = Instant::now() + SAVE_EVERY;
                    saving.note(spool.save().with_context(|| format!("cannot update {place}")));
                }
                () = writing.due(), if !group.is_empty() && !is_full => {
                    let written = spool.accept(&mut group).with_context(|| format!("cannot write to {place}"));
                    is_full = writing.note(written).is_some() && !group.is_empty();
                }
                () = reading.due(), if can_hand_out => {
                    match reading.note(spool.hand_out().with_context(|| format!("cannot read {place}"))) {
                        Some((Item::Events(events), ack)) => {
                            let (bytes, ack) = (events.ndjson().len(), ack.with_round(Some(rounds.current())));
                            output.send(Batch { events, ack }).await;
                            rounds.sent(bytes);
                        }
                        Some((Item::Damage(reject), ack)) => {
                            tracing::error!(component = context.name, "{}", reject.message);
                            let report = || Outputs { rejects: vec![reject], ..Outputs::default() };
                            context.outlet.send(ack, report).await;
                        }
                        None => {}
                    }
                }
                first = input.recv(), if is_open && group.is_empty() => match first {
                    Some(first) => group = gather_from(first, &mut input).await,
                    None => is_open = false,
                },
                () = context.stop.cancelled(), if !is_stopping => {}
            }
        }
    }
}
