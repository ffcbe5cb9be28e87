//! Takes one component's jobs, runs them on all cores, and queues the results in the jobs' order.
//!
//! - At most two jobs a core are under way, so a full queue soon holds the component back.
//! - A job's `Ack` is settled only after each of its deliveries has taken a part of it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::{FutureExt, StreamExt, stream};
use sealpipe_core::{Job, Outage, Outputs};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::router::{Routed, Router, Stall};
use super::workers::Workers;

const LONGEST_STALL_PAUSE: Duration = Duration::from_secs(30);

/// A stall hands the outputs back, for another try.
type Pass = Result<Routed, (Stall, Outputs)>;

#[derive(Clone)]
pub struct Pump {
    pub router: watch::Receiver<Arc<Router>>,
    pub workers: Arc<Workers>,
    pub stop: CancellationToken,
    /// Nobody will mend a stalled transform, so a stall ends the run.
    pub once: bool,
}

impl Pump {
    /// Ends when the component has dropped its outlet.
    pub async fn run(
        self,
        component: Arc<str>,
        mut jobs: mpsc::Receiver<Job>,
    ) -> anyhow::Result<()> {
        let passes = stream::poll_fn(|context| jobs.poll_recv(context))
            .map(|Job { work, ack }| self.pass(&component, work).map(|pass| (pass, ack)))
            .buffered(2 * self.workers.count);
        let mut passes = pin!(passes);
        while let Some((pass, ack)) = passes.next().await {
            let Some(routed) = self.outlast_stalls(&component, pass).await? else { break };
            routed.deliver(ack).await;
        }
        Ok(())
    }

    fn pass(
        &self,
        component: &Arc<str>,
        work: impl FnOnce() -> Outputs + Send + 'static,
    ) -> oneshot::Receiver<Pass> {
        let (router, component) = (self.router.borrow().clone(), component.clone());
        self.workers.run(move || {
            let outputs = work();
            router.route(&component, &outputs).map_err(|stall| (stall, outputs))
        })
    }

    /// `None` if the pipeline stopped first.
    async fn outlast_stalls(
        &self,
        component: &Arc<str>,
        mut pass: Result<Pass, oneshot::error::RecvError>,
    ) -> anyhow::Result<Option<Routed>> {
        let mut outage = None;
        loop {
            let (stall, outputs) = match pass.context("a worker panicked")? {
                Ok(routed) => return Ok(Some(routed)),
                Err(stalled) => stalled,
            };
            if self.once {
                bail!("\"{}\": {}", stall.transform.component(), stall.cause);
            }
            let pause = outage
                .get_or_insert_with(|| Outage::new(&stall.transform, LONGEST_STALL_PAUSE))
                .failed(&stall.cause);
            if self.stop.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
                return Ok(None);
            }
            pass = self.pass(component, || outputs).await;
        }
    }
}
