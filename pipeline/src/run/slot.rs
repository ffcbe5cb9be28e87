//! Runs the source or sink that has one name, through all the versions that reloads give it.
//!
//! - A version with the same fingerprint as the one that runs disturbs nothing.
//! - An outgoing version is stopped as on a signal, and abandoned after [`PATIENCE`].
//! - A failure of the version that the process started with ends the run. A later version's is
//!   reported and retried, and a source that fails at once gives way to the version before it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use sealpipe_core::metrics::Metrics;
use sealpipe_core::{Context, Outage, Outlet};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::deployment::Deployment;
use super::relay::{Relay, Terms};
use crate::audit::{Audit, Event};
use crate::plan::Part;
use crate::topology::Kind;

/// How long a reload waits for an outgoing component to finish what it holds.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// A version that has lasted this long has started well.
const PROBATION: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Version {
    pub part: Part,
    pub deployment: Arc<Deployment>,
    /// Held until the version before has ended. A source starts only when all of the same
    /// tracker have been let go, since it may take over another's address.
    pub turn: TaskTrackerToken,
}

pub struct Slot {
    pub name: String,
    pub outlet: Outlet,
    pub state_dir: PathBuf,
    pub metrics: Metrics,
    pub audit: Audit,
    pub stop: CancellationToken,
    pub once: bool,
    /// A sink has one.
    pub relay: Option<Relay>,
    pub versions: mpsc::UnboundedReceiver<Version>,
}

struct Task {
    handle: AbortOnDropHandle<anyhow::Result<()>>,
    stop: CancellationToken,
}

impl Slot {
    pub async fn run(mut self, first: Version, mut is_original: bool) -> anyhow::Result<()> {
        let (mut deployment, mut task) = self.take_up(first);
        let mut outage = Outage::new(&self.metrics, LONGEST_PAUSE);
        let (mut previous, mut is_failing) = (None, false);
        let mut probation = Some(Instant::now() + PROBATION);
        let result = loop {
            let terms = self.terms(&deployment);
            let feeding = self.relay.as_mut().map(|relay| relay.feed(&terms));
            let ended = tokio::select! {
                biased;
                Some(next) = self.versions.recv() => {
                    let fingerprint = |of: &Deployment| of.spec(&self.name).fingerprint;
                    if fingerprint(&next.deployment) == fingerprint(&deployment) {
                        deployment = next.deployment;
                        continue;
                    }
                    self.retire(task).await;
                    previous = Some(deployment).filter(|_| self.relay.is_none() && !is_failing);
                    (deployment, task) = self.take_up(next);
                    (is_original, is_failing) = (false, false);
                    probation = Some(Instant::now() + PROBATION);
                    outage.recovered();
                    continue;
                }
                ended = &mut task.handle => ended.unwrap_or_else(|_| Err(anyhow!("it panicked"))),
                Some(()) = OptionFuture::from(probation.map(sleep_until)) => {
                    (probation, previous, is_failing) = (None, None, false);
                    outage.recovered();
                    continue;
                }
                Some(error) = OptionFuture::from(feeding) => break Err(error),
            };
            let mut cause = match ended {
                Err(cause) if !is_original && !self.stop.is_cancelled() => cause,
                ended => break ended,
            };
            if let Some(relay) = &mut self.relay {
                relay.recall(async { true }).await;
            }
            if !std::mem::replace(&mut is_failing, true) {
                self.report(&deployment, &cause, previous.is_some());
            }
            deployment = previous.take().unwrap_or(deployment);
            let part = loop {
                let pause = sleep(outage.failed(&cause));
                // A reload that mends it is not kept waiting.
                let next = tokio::select! {
                    () = self.stop.cancelled() => return Err(cause),
                    Some(next) = self.versions.recv() => Some(next),
                    () = pause => None,
                };
                if let Some(next) = next {
                    (deployment, is_failing) = (next.deployment, false);
                    break next.part;
                }
                match deployment.recipe.rebuild(
                    &self.name,
                    deployment.spec(&self.name),
                    self.relay.is_some(),
                ) {
                    Ok(part) => break part,
                    Err(error) => cause = error.into(),
                }
            };
            task = self.start(part, &deployment, async {});
            probation = Some(Instant::now() + PROBATION);
        };
        drop((task, self.outlet, self.versions));
        OptionFuture::from(self.relay.map(Relay::finish)).await;
        result
    }

    fn take_up(&mut self, Version { part, deployment, turn }: Version) -> (Arc<Deployment>, Task) {
        let others = self.relay.is_none().then(|| turn.task_tracker().clone());
        drop(turn);
        let ready =
            async move { OptionFuture::from(others.as_ref().map(|o| o.wait())).map(drop).await };
        let task = self.start(part, &deployment, ready);
        (deployment, task)
    }

    fn start(
        &mut self,
        part: Part,
        deployment: &Deployment,
        ready: impl Future<Output = ()> + Send + 'static,
    ) -> Task {
        let stop = self.stop.child_token();
        let context = Context {
            name: self.name.clone(),
            outlet: self.outlet.clone(),
            state_dir: self.state_dir.clone(),
            rejects: deployment.sealer.clone(),
            metrics: self.metrics.clone(),
            stop: stop.clone(),
            once: self.once,
        };
        let handle = match (part, &mut self.relay) {
            (Part::Source(source), None) => tokio::spawn(ready.then(|()| source.run(context))),
            (Part::Sink { sink, queue_bytes }, Some(relay)) => {
                tokio::spawn(sink.run(relay.connect(queue_bytes), context))
            }
            _ => unreachable!("a name keeps its kind"),
        };
        Task { handle: AbortOnDropHandle::new(handle), stop }
    }

    async fn retire(&mut self, Task { handle, stop }: Task) {
        stop.cancel();
        let component = &self.name;
        let ending = timeout(PATIENCE, handle).map(|ended| {
            match &ended {
                Ok(Ok(Err(cause))) => {
                    tracing::info!(component, "replaced while failing: {cause:#}")
                }
                Ok(_) => tracing::info!(component, "replaced"),
                Err(_) => tracing::warn!(
                    component,
                    "replaced before it had finished; what it held may be repeated"
                ),
            }
            ended.is_ok()
        });
        match &mut self.relay {
            Some(relay) => relay.recall(ending).await,
            None => drop(ending.await),
        }
    }

    fn terms(&self, deployment: &Deployment) -> Terms {
        Terms {
            revision: deployment.revision.clone(),
            allow_unredacted: deployment.kind(&self.name)
                == Some(Kind::Sink { allow_unredacted: true }),
            provenance_key: deployment.spec(&self.name).provenance_key,
            is_replay: deployment.is_replay,
        }
    }

    fn report(&self, deployment: &Deployment, cause: &anyhow::Error, restored_previous: bool) {
        let next = if restored_previous {
            "its previous settings are restored"
        } else {
            "it is tried again"
        };
        tracing::error!(component = self.name, "failed after a reload, so {next}: {cause:#}");
        let event = Event::ComponentFailed {
            revision: (*deployment.revision).clone(),
            component: self.name.clone(),
            message: format!("{cause:#}"),
            restored_previous,
        };
        let audit = self.audit.clone();
        tokio::task::spawn_blocking(move || audit.report(&[event]));
    }
}
