//! Takes one component's jobs, runs them on all cores, and queues the results in the jobs' order.
//!
//! - At most two jobs a core are under way, so a full queue soon holds the component back.
//! - A job's `Ack` is settled only after each of its deliveries has taken a part of it.
//! - A stalled pass is made again as soon as a reload brings a new router.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::{FutureExt, StreamExt, stream};
use sealpipe_core::metrics::Lag;
use sealpipe_core::{Ack, Job, Outage, Outputs, Rounds};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::router::{Routed, Router, Stall};
use super::workers::Workers;

const LONGEST_STALL_PAUSE: Duration = Duration::from_secs(30);

/// A stall hands the outputs back for another try, with the router that it happened under.
type Pass = Result<(Routed, TaskTrackerToken), (Stall, Outputs, Arc<Router>)>;

pub struct Pump {
    pub router: watch::Receiver<Arc<Router>>,
    pub workers: Arc<Workers>,
    pub stop: CancellationToken,
    /// Nobody will mend a stalled transform, so a stall ends the run.
    pub once: bool,
    pub lag: Lag,
}

impl Pump {
    /// Ends when the component has dropped its outlet.
    pub async fn run(
        self,
        component: Arc<str>,
        mut jobs: mpsc::Receiver<Job>,
    ) -> anyhow::Result<()> {
        let passes = stream::poll_fn(|context| jobs.poll_recv(context))
            .inspect(|job| self.lag.follow(job.ack.waiting()))
            .map(|Job { work, ack }| self.pass(&component, &ack, work).map(|pass| (pass, ack)))
            .buffered(2 * self.workers.count);
        let (mut passes, mut rounds) = (pin!(passes), Rounds::default());
        while let Some((pass, ack)) = passes.next().await {
            let Some((routed, _under_way)) = self.outlast_stalls(&component, &ack, pass).await?
            else {
                break;
            };
            routed.deliver(ack, &mut rounds).await;
        }
        Ok(())
    }

    fn pass(
        &self,
        component: &Arc<str>,
        ack: &Ack,
        work: impl FnOnce() -> Outputs + Send + 'static,
    ) -> oneshot::Receiver<Pass> {
        let current = self.router.borrow();
        let (router, under_way) = (current.clone(), current.begin_pass());
        let (component, provenance) = (component.clone(), ack.provenance().cloned());
        self.workers.run(move || {
            let outputs = work();
            match router.route(&component, provenance, &outputs) {
                Ok(routed) => Ok((routed, under_way)),
                Err(stall) => Err((stall, outputs, router)),
            }
        })
    }

    /// `None` if the pipeline stopped first.
    async fn outlast_stalls(
        &self,
        component: &Arc<str>,
        ack: &Ack,
        mut pass: Result<Pass, oneshot::error::RecvError>,
    ) -> anyhow::Result<Option<(Routed, TaskTrackerToken)>> {
        let mut outage = None;
        loop {
            let (stall, outputs, stalled) = match pass.context("a worker panicked")? {
                Ok(routed) => return Ok(Some(routed)),
                Err(stalled) => stalled,
            };
            if self.once {
                bail!("\"{}\": {}", stall.transform.component(), stall.cause);
            }
            let mut router = self.router.clone();
            if Arc::ptr_eq(&router.borrow_and_update(), &stalled) {
                let pause = outage
                    .get_or_insert_with(|| Outage::new(&stall.transform, LONGEST_STALL_PAUSE))
                    .failed(&stall.cause);
                tokio::select! {
                    () = self.stop.cancelled() => return Ok(None),
                    Ok(()) = router.changed() => {}
                    () = tokio::time::sleep(pause) => {}
                }
            }
            pass = self.pass(component, ack, || outputs).await;
        }
    }
}
