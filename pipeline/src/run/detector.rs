//! Runs a stateful module: one batch at a time, on a thread of its own.
//!
//! - Nothing leaves, and nothing is acknowledged, before the state that goes with it is durable.
//!   Batches that queued up meanwhile share one commit.
//! - What a module emits is stored in that same commit, and kept until it has been delivered.
//! - Timers and expiry go by the slowest source upstream, of any replica that shares the state.
//!   When the input of them all has ended for good, all timers fire.
//! - Work whose commit ends in a conflict is done again, and nothing of the first attempt leaves.
//! - If the store fails, it is opened again. Batches wait out an outage of a shared store here, so
//!   that they keep their order, and otherwise go back to their sources.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use sealpipe_core::metrics::{self, Counter, Gauge};
use sealpipe_core::{
    Ack, Batch, Context, Events, Outage, Outcome, Outputs, Progress, Stalled, now_millis, queue,
};
use sealpipe_host::Session;
use sealpipe_json::{Indexer, MAX_DOCUMENT_BYTES};
use sealpipe_state::{Location, Others, Refusal, State, Undelivered};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::deployment::Loaded;
use crate::topology::FINDINGS;

const HOUSEKEEPING_EVERY: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Others may be waiting for this replica's progress.
pub const LONGEST_SHARED_PAUSE: Duration = Duration::from_secs(2);
/// When a timer that the module failed on is tried again.
const TIMER_RETRY: Duration = Duration::from_secs(60);
const MAX_BATCHES_PER_COMMIT: usize = 8;
const SPLIT_INPUT: &str = "other members of the consumer group read a share of the input, and \
    this detector's state is its own; set `state.type = \"redis\"`, or run a single member";

pub struct Detector {
    /// Read anew for each group of batches, so that a swap takes effect between two commits.
    pub module: watch::Receiver<Arc<Loaded>>,
    pub location: Location,
    /// Of each source upstream.
    pub progress: watch::Receiver<Vec<Progress>>,
    /// The end of a replay is not the end of the input, so it closes no open work.
    pub is_replay: bool,
}

impl Detector {
    pub async fn run(
        self,
        state: State,
        input: queue::Receiver,
        context: Context,
    ) -> anyhow::Result<()> {
        let runtime = Handle::current();
        tokio::task::spawn_blocking(move || {
            let longest_pause =
                if state.is_shared() { LONGEST_SHARED_PAUSE } else { LONGEST_PAUSE };
            let running = Running {
                conflicts: context.metrics.counter(metrics::STATE_CONFLICTS),
                findings_id: format!("{}.{FINDINGS}", context.name),
                state_bytes: context.metrics.gauge(metrics::STATE_BYTES),
                outage: Outage::new(&context.metrics, longest_pause),
                detector: self,
                context,
                input,
                session: Session::new(state),
                batches: Vec::new(),
                deliveries: FuturesUnordered::new(),
            };
            runtime.block_on(running.run())
        })
        .await?
    }

    fn open(&self) -> anyhow::Result<Session> {
        let owner = self.module.borrow().owner().expect("a swap keeps the state version");
        self.location.open(owner).map(Session::new)
    }
}

struct Running {
    detector: Detector,
    context: Context,
    input: queue::Receiver,
    session: Session,
    findings_id: String,
    state_bytes: Gauge,
    conflicts: Counter,
    outage: Outage,
    /// Taken from the input, and not yet committed.
    batches: Vec<Batch>,
    /// Resolve with the serial numbers of held records, and whether those were delivered.
    deliveries: FuturesUnordered<BoxFuture<'static, (Vec<u64>, Outcome)>>,
}

/// Outputs that wait for their commit.
struct Staged {
    outputs: Outputs,
    serials: Vec<u64>,
}

impl Running {
    async fn run(mut self) -> anyhow::Result<()> {
        loop {
            let Err(mut cause) = self.serve().await else { return Ok(()) };
            self.deliveries.clear();
            let is_outage = self.state().shared().is_some_and(|store| store.is_broken());
            if self.context.once && cause.is::<Stalled>() && !is_outage {
                return Err(cause);
            }
            if !is_outage {
                self.batches.clear();
            }
            self.session = Session::default();
            self.session = loop {
                if self.context.once && cause.is::<Refusal>() {
                    return Err(cause);
                }
                let pause = tokio::time::sleep(self.outage.failed(&cause));
                tokio::select! {
                    () = self.context.stop.cancelled() => return Ok(()),
                    Ok(()) = self.detector.module.changed() => {}
                    () = pause => {}
                }
                match self.detector.open() {
                    Ok(session) => break session,
                    Err(next) => cause = next,
                }
            };
            // A module that stalls has recovered only when a batch has passed.
            if is_outage {
                self.outage.recovered();
            }
        }
    }

    /// An error leaves the state unusable.
    async fn serve(&mut self) -> anyhow::Result<()> {
        let mut next = 0;
        while let Some((serial, records)) = self.state().undelivered_from(next)? {
            self.resend(serial, records).await?;
            next = serial + 1;
        }
        if !self.batches.is_empty() {
            self.process().await?;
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
                    Some(batch) => {
                        self.batches.push(batch);
                        self.process().await?
                    }
                    None => return self.finish().await,
                },
            }
        }
    }

    /// Does the work as often as it takes to commit it.
    fn transact<T>(
        &mut self,
        mut work: impl FnMut(&mut Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        loop {
            let attempt = work(self);
            if let Some(done) = self.session.conclude(attempt)? {
                let bytes = self.state().bytes();
                self.state_bytes.set(bytes as i64);
                return Ok(done);
            }
            self.conflicts.add(1);
        }
    }

    /// Findings from a share of the input would be false, unless the state is shared too.
    fn lacks_input(&mut self) -> bool {
        !self.state().is_shared() && self.detector.progress.borrow().iter().any(Progress::is_split)
    }

    async fn wait_for_whole_input(&mut self) -> anyhow::Result<()> {
        while self.lacks_input() {
            anyhow::ensure!(!self.context.once, Stalled(SPLIT_INPUT.into()));
            let pause = tokio::time::sleep(self.outage.failed(SPLIT_INPUT).min(HOUSEKEEPING_EVERY));
            if self.context.stop.run_until_cancelled(pause).await.is_none() {
                self.batches.clear();
                break;
            }
        }
        Ok(())
    }

    async fn process(&mut self) -> anyhow::Result<()> {
        self.wait_for_whole_input().await?;
        let Some(module) = self.unsuspended_module().await else {
            self.batches.clear();
            return Ok(());
        };
        let mut may_grow = self.batches.len() == 1;
        let staged = self.transact(|this| {
            let (mut staged, may_grow) = (Vec::new(), std::mem::take(&mut may_grow));
            while let Some(Batch { events, ack }) = this.batches.get(staged.len()) {
                this.session.reply_awaited =
                    ack.reply().is_some_and(|reply| reply.awaits(&this.findings_id));
                let outputs = module.transform.process(events, &mut this.session)?;
                staged.push(this.stage(outputs)?);
                if may_grow
                    && staged.len() < MAX_BATCHES_PER_COMMIT
                    && !this.state().is_transaction_large()
                {
                    this.batches.extend(this.input.try_recv());
                }
            }
            Ok(staged)
        })?;
        for (staged, Batch { ack, .. }) in staged.into_iter().zip(std::mem::take(&mut self.batches))
        {
            let provenance = module.extend(ack.provenance().map(Arc::as_ref));
            self.send(staged, ack.with_provenance(Some(provenance))).await;
        }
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
        if self.lacks_input() {
            return Ok(false);
        }
        let progress =
            self.detector.progress.borrow().iter().map(Progress::reached).min().unwrap_or_default();
        // A source with nothing more to come is caught up for ever.
        let progress = self.state().slowest(progress.min(now_millis()))?;
        Ok(self.adopt().await?
            || self.fire_timers(Some(progress)).await?.is_some()
            || self.transact(|this| this.state().sweep(progress))?)
    }

    /// Sends records that another replica held. False if there are none.
    async fn adopt(&mut self) -> anyhow::Result<bool> {
        let Some((serial, records)) = self.transact(|this| this.state().adopt())? else {
            return Ok(false);
        };
        self.resend(serial, records).await.map(|()| true)
    }

    /// How many the module failed on, or `None` if none was due.
    async fn fire_timers(&mut self, progress: Option<u64>) -> anyhow::Result<Option<usize>> {
        let module = self.detector.module.borrow().clone();
        let Ok(transform) = module.usable() else { return Ok(None) };
        self.session.reply_awaited = false;
        let fired = self.transact(|this| {
            let Some(timers) = this.state().take_due_timers(progress)? else { return Ok(None) };
            let timers: Vec<_> = timers.iter().map(Vec::as_slice).collect();
            let (outputs, failed) = transform.fire(&timers, &mut this.session)?;
            failed.iter().for_each(|key| this.state().set_timer(key, now_millis(), TIMER_RETRY));
            Ok(Some((this.stage(outputs)?, failed.len())))
        })?;
        let Some((staged, failed)) = fired else { return Ok(None) };
        if failed > 0 {
            tracing::error!(
                component = self.context.name,
                timers = failed,
                "the module failed on timers; they are kept"
            );
        }
        self.send(staged, Ack::new().0.with_provenance(Some(module.extend(None)))).await;
        Ok(Some(failed))
    }

    async fn finish(&mut self) -> anyhow::Result<()> {
        if self.context.once && !self.context.stop.is_cancelled() {
            if self.detector.is_replay {
                self.state().end_input()?;
            } else {
                self.close_open_work().await?;
            }
        }
        while let Some((serials, outcome)) = self.deliveries.next().await {
            self.settle(serials, outcome).await?;
        }
        self.transact(|_| Ok(()))
    }

    /// Unless another replica runs on, whose input may yet complete that work.
    async fn close_open_work(&mut self) -> anyhow::Result<()> {
        let mut looks = 0;
        while !self.context.stop.is_cancelled() {
            let others = self.state().end_input()?;
            while self.adopt().await? {}
            if others == Others::Running {
                let component = &self.context.name;
                tracing::info!(component, "open work is left to the replicas that still run");
                break;
            } else if others == Others::Silent {
                looks += 1;
                if looks == 8 {
                    tracing::info!(
                        component = self.context.name,
                        "waiting up to `state.replica_timeout_secs` for a replica that is silent"
                    );
                }
                tokio::time::sleep(HOUSEKEEPING_EVERY).await;
            } else if let Some(failed) = self.fire_timers(None).await? {
                let stall = "the module fails on its timers, so open work could not be closed";
                anyhow::ensure!(failed == 0, Stalled(stall.into()));
            } else if !self.transact(|this| this.state().sweep(now_millis()))? {
                break;
            }
        }
        Ok(())
    }

    fn stage(&mut self, outputs: Outputs) -> anyhow::Result<Staged> {
        let hold = |(output, events): &(String, Events)| {
            self.state().hold(&Undelivered {
                output: output.clone(),
                ndjson: str::from_utf8(events.ndjson())?.to_owned(),
            })
        };
        let serials = outputs.named.iter().map(hold).collect::<anyhow::Result<_>>()?;
        Ok(Staged { outputs, serials })
    }

    async fn send(&mut self, Staged { outputs, serials }: Staged, ack: Ack) {
        if !serials.is_empty() {
            self.deliveries.push(ack.receipt().map(|outcome| (serials, outcome)).boxed());
        }
        self.context.outlet.send(ack, || outputs).await;
    }

    /// After a stop, what was not delivered stays held for the next start, or for another replica.
    async fn settle(&mut self, serials: Vec<u64>, outcome: Outcome) -> anyhow::Result<()> {
        for serial in serials {
            let pause = tokio::time::sleep(HOUSEKEEPING_EVERY);
            if outcome == Outcome::Delivered {
                self.state().delivered(serial);
            } else if self.context.stop.run_until_cancelled(pause).await.is_some()
                && let Some((held, records)) = self.state().undelivered_from(serial)?
                && held == serial
            {
                self.resend(serial, records).await?;
            }
        }
        Ok(())
    }

    async fn resend(&mut self, serial: u64, held: Undelivered) -> anyhow::Result<()> {
        let (mut records, mut indexer) = (Events::default(), Indexer::new(usize::MAX));
        for line in held.ndjson.lines() {
            records.push_with(&mut indexer, MAX_DOCUMENT_BYTES, 0, |text| {
                text.extend(line.as_bytes())
            })?;
        }
        let outputs = Outputs { named: vec![(held.output, records)], ..Outputs::default() };
        self.send(Staged { outputs, serials: vec![serial] }, Ack::new().0).await;
        Ok(())
    }

    fn state(&mut self) -> &mut State {
        self.session.state.as_mut().expect("the state is open while serving")
    }
}
