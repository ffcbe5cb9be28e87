//! Runs a stateful module: one batch at a time, on a thread of its own.
//!
//! - Nothing leaves, and nothing is acknowledged, before the state that goes with it is durable.
//!   Batches that queued up meanwhile share one commit.
//! - What a module emits is stored in that same commit, and kept until it has been delivered.
//! - Timers and expiry go by the slowest source upstream. When the input ends for good, all timers fire.
//! - If the store fails, its batches go back to their sources and it is opened again.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use sealpipe_core::metrics::{self, Gauge};
use sealpipe_core::{
    Ack, Batch, Context, Events, Outage, Outcome, Outputs, Progress, Stalled, durable, now_millis,
    queue,
};
use sealpipe_host::Session;
use sealpipe_json::{Indexer, MAX_DOCUMENT_BYTES};
use sealpipe_state::{Embedded, Owner, State, Undelivered};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::deployment::Loaded;
use crate::topology::FINDINGS;

const HOUSEKEEPING_EVERY: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// When a timer that the module failed on is tried again.
const TIMER_RETRY: Duration = Duration::from_secs(60);
const MAX_BATCHES_PER_COMMIT: usize = 8;

pub struct Detector {
    /// Read anew for each group of batches, so that a swap takes effect between two commits.
    pub module: watch::Receiver<Arc<Loaded>>,
    pub max_state_bytes: u64,
    /// Of each source upstream.
    pub progress: watch::Receiver<Vec<Progress>>,
    /// The end of a replay is not the end of the input, so it closes no open work.
    pub is_replay: bool,
}

impl Detector {
    pub async fn run(
        self,
        session: Session,
        input: queue::Receiver,
        context: Context,
    ) -> anyhow::Result<()> {
        let runtime = Handle::current();
        tokio::task::spawn_blocking(move || {
            let running = Running {
                findings_id: format!("{}.{FINDINGS}", context.name),
                state_bytes: context.metrics.gauge(metrics::STATE_BYTES),
                outage: Outage::new(&context.metrics, LONGEST_PAUSE),
                detector: self,
                context,
                input,
                session,
                staged: Vec::new(),
                deliveries: FuturesUnordered::new(),
            };
            runtime.block_on(running.run())
        })
        .await?
    }

    fn open(&self, dir: &Path) -> anyhow::Result<Session> {
        let owner = self.module.borrow().owner().expect("a swap keeps the state version");
        open_state(dir, owner, self.max_state_bytes)
    }
}

pub fn open_state(dir: &Path, owner: Owner, max_bytes: u64) -> anyhow::Result<Session> {
    durable::create_dir(dir)?;
    let store = Box::new(Embedded::open(&dir.join("state"))?);
    let state = State::open(store, owner, max_bytes, now_millis())?;
    Ok(Session { state: Some(state), reply_awaited: false })
}

struct Running {
    detector: Detector,
    context: Context,
    input: queue::Receiver,
    session: Session,
    findings_id: String,
    state_bytes: Gauge,
    outage: Outage,
    /// Outputs that wait for the next commit.
    staged: Vec<Staged>,
    /// Resolve with the serial numbers of held records, and whether those were delivered.
    deliveries: FuturesUnordered<BoxFuture<'static, (Vec<u64>, Outcome)>>,
}

struct Staged {
    outputs: Outputs,
    ack: Ack,
    serials: Vec<u64>,
}

impl Running {
    async fn run(mut self) -> anyhow::Result<()> {
        loop {
            let Err(cause) = self.serve().await else { return Ok(()) };
            self.staged.clear();
            self.deliveries.clear();
            if self.context.once && cause.is::<Stalled>() {
                return Err(cause);
            }
            self.session.state = None;
            let mut failure = Err(cause);
            while let Err(cause) = failure {
                let pause = tokio::time::sleep(self.outage.failed(&cause));
                tokio::select! {
                    () = self.context.stop.cancelled() => return Ok(()),
                    Ok(()) = self.detector.module.changed() => {}
                    () = pause => {}
                }
                failure = self
                    .detector
                    .open(&self.context.state_dir)
                    .map(|session| self.session = session);
            }
        }
    }

    /// An error leaves the state unusable. All that was not committed is then sent again by its source.
    async fn serve(&mut self) -> anyhow::Result<()> {
        let mut next = 0;
        while let Some(serial) = self.resend_from(next).await? {
            next = serial + 1;
        }
        let mut housekeeping_at = Instant::now();
        loop {
            tokio::select! {
                biased;
                () = sleep_until(housekeeping_at) => {
                    let has_more = self.keep_house().await?;
                    housekeeping_at = Instant::now() + if has_more { Duration::from_millis(2) } else { HOUSEKEEPING_EVERY };
                }
                Some((serials, outcome)) = self.deliveries.next() => self.settle(serials, outcome).await?,
                batch = self.input.recv() => match batch {
                    Some(batch) => self.process(batch).await?,
                    None => return self.finish().await,
                },
            }
        }
    }

    async fn process(&mut self, first: Batch) -> anyhow::Result<()> {
        let Some(module) = self.unsuspended_module().await else { return Ok(()) };
        let mut next = Some(first);
        while let Some(Batch { events, ack }) = next {
            self.session.reply_awaited =
                ack.reply().is_some_and(|reply| reply.awaits(&self.findings_id));
            let outputs = module.transform.process(&events, &mut self.session)?;
            let provenance = module.extend(ack.provenance().map(Arc::as_ref));
            self.stage(outputs, ack.with_provenance(Some(provenance)))?;
            next = (self.staged.len() < MAX_BATCHES_PER_COMMIT)
                .then(|| self.input.try_recv())
                .flatten();
        }
        self.commit().await?;
        self.outage.recovered();
        Ok(())
    }

    /// Waits out a suspension, which only a reload ends. `None` if the pipeline stops first.
    async fn unsuspended_module(&mut self) -> Option<Arc<Loaded>> {
        loop {
            let module = self.detector.module.borrow_and_update().clone();
            let Err(suspension) = module.usable() else { return Some(module) };
            self.outage.failed(suspension);
            self.context.stop.run_until_cancelled(self.detector.module.changed()).await?.ok()?;
        }
    }

    /// True if there is more to do at once.
    async fn keep_house(&mut self) -> anyhow::Result<bool> {
        let progress =
            self.detector.progress.borrow().iter().map(Progress::reached).min().unwrap_or_default();
        // A source with nothing more to come is caught up for ever.
        let progress = progress.min(now_millis());
        let has_more =
            self.fire_timers(Some(progress))?.is_some() || self.state().sweep(progress)?;
        self.commit().await?;
        Ok(has_more)
    }

    /// How many the module failed on, or `None` if none was due.
    fn fire_timers(&mut self, progress: Option<u64>) -> anyhow::Result<Option<usize>> {
        let module = self.detector.module.borrow().clone();
        let Ok(transform) = module.usable() else { return Ok(None) };
        let Some(timers) = self.state().take_due_timers(progress)? else { return Ok(None) };
        let timers: Vec<_> = timers.iter().map(Vec::as_slice).collect();
        self.session.reply_awaited = false;
        let (outputs, failed) = transform.fire(&timers, &mut self.session)?;
        if !failed.is_empty() {
            tracing::error!(
                component = self.context.name,
                timers = failed.len(),
                "the module failed on timers; they are kept"
            );
        }
        failed.iter().for_each(|timer| self.state().set_timer(timer, now_millis(), TIMER_RETRY));
        self.stage(outputs, Ack::new().0.with_provenance(Some(module.extend(None))))?;
        Ok(Some(failed.len()))
    }

    async fn finish(&mut self) -> anyhow::Result<()> {
        if self.context.once && !self.detector.is_replay && !self.context.stop.is_cancelled() {
            while let Some(failed) = self.fire_timers(None)? {
                self.commit().await?;
                anyhow::ensure!(
                    failed == 0,
                    Stalled(
                        "the module fails on its timers, so open work could not be closed".into()
                    )
                );
            }
            while self.state().sweep(now_millis())? {
                self.commit().await?;
            }
        }
        while let Some((serials, outcome)) = self.deliveries.next().await {
            self.settle(serials, outcome).await?;
        }
        self.commit().await
    }

    fn stage(&mut self, outputs: Outputs, ack: Ack) -> anyhow::Result<()> {
        let hold = |(output, events): &(String, Events)| {
            self.state().hold(&Undelivered {
                output: output.clone(),
                ndjson: str::from_utf8(events.ndjson())?.to_owned(),
            })
        };
        let serials = outputs.named.iter().map(hold).collect::<anyhow::Result<_>>()?;
        self.staged.push(Staged { outputs, ack, serials });
        Ok(())
    }

    async fn commit(&mut self) -> anyhow::Result<()> {
        self.state().commit().context("cannot write the state")?;
        let bytes = self.state().bytes();
        self.state_bytes.set(bytes as i64);
        for staged in std::mem::take(&mut self.staged) {
            self.send(staged).await;
        }
        Ok(())
    }

    async fn send(&mut self, Staged { outputs, ack, serials }: Staged) {
        if !serials.is_empty() {
            self.deliveries.push(ack.receipt().map(|outcome| (serials, outcome)).boxed());
        }
        self.context.outlet.send(ack, || outputs).await;
    }

    /// After a stop, what was not delivered stays held for the next start.
    async fn settle(&mut self, serials: Vec<u64>, outcome: Outcome) -> anyhow::Result<()> {
        for serial in serials {
            if outcome == Outcome::Delivered {
                self.state().delivered(serial);
            } else if self
                .context
                .stop
                .run_until_cancelled(tokio::time::sleep(HOUSEKEEPING_EVERY))
                .await
                .is_some()
            {
                self.resend_from(serial).await?;
            }
        }
        Ok(())
    }

    /// Sends the first held records at or after a serial number, and returns theirs.
    async fn resend_from(&mut self, serial: u64) -> anyhow::Result<Option<u64>> {
        let Some((serial, Undelivered { output, ndjson })) =
            self.state().undelivered_from(serial)?
        else {
            return Ok(None);
        };
        let (mut records, mut indexer) = (Events::default(), Indexer::new(usize::MAX));
        for line in ndjson.lines() {
            records.push_with(&mut indexer, MAX_DOCUMENT_BYTES, 0, |text| {
                text.extend(line.as_bytes())
            })?;
        }
        let outputs = Outputs { named: vec![(output, records)], ..Outputs::default() };
        self.send(Staged { outputs, ack: Ack::new().0, serials: vec![serial] }).await;
        Ok(Some(serial))
    }

    fn state(&mut self) -> &mut State {
        self.session.state.as_mut().expect("the state is open while serving")
    }
}
