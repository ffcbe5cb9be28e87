//! The components that run, and how a prepared plan takes their place.
//!
//! - A pass runs wholly under one router, so a batch sees the old modules or the new, never both.
//! - What the new plan lacks keeps the old router, and ends upstream first, as at a stop.
//! - When one component fails, the rest stop as they do on a signal.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, anyhow};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use sealpipe_core::metrics::{self, Metrics};
use sealpipe_core::{Context, Outlet, Progress, queue};
use sealpipe_state::{Location, State};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::deployment::{Deployment, Loaded, Prepared, state_dir};
use super::detector::Detector;
use super::pump::Pump;
use super::relay::Relay;
use super::router::{Inlet, Router};
use super::slot::{PATIENCE, Slot, Version};
use super::workers::Workers;
use crate::audit::Audit;
use crate::plan::Part;

const DETECTOR_QUEUE_BYTES: usize = 4 << 20;

/// What every component is started with.
pub struct Surroundings {
    pub data_dir: PathBuf,
    pub metrics: Metrics,
    pub audit: Audit,
    pub workers: Arc<Workers>,
    pub stop: CancellationToken,
    pub once: bool,
}

pub struct Graph {
    pub around: Surroundings,
    /// Upstream first. A stateless transform is not among them: it runs inside the router.
    components: Vec<Running>,
    router: Option<Arc<Router>>,
    /// Empty once every source has ended.
    sources: TaskTracker,
}

struct Running {
    name: String,
    /// A source has none.
    queue: Option<queue::Sender>,
    router: watch::Sender<Arc<Router>>,
    progress: Progress,
    control: Control,
    stop: CancellationToken,
    task: AbortOnDropHandle<anyhow::Result<()>>,
}

enum Control {
    Slot(mpsc::UnboundedSender<Version>),
    Detector(watch::Sender<Arc<Loaded>>, watch::Sender<Vec<Progress>>),
}

/// The ends of a new component's channels, which have to exist before the router can.
struct Wiring {
    outlet: Outlet,
    jobs: mpsc::Receiver<sealpipe_core::Job>,
    stop: CancellationToken,
    queue: Option<queue::Sender>,
    detector_input: Option<queue::Receiver>,
    relay: Option<Relay>,
}

/// What is left to do once the new plan has taken over.
pub struct Outgoing {
    removed: Vec<Running>,
    router: Option<Arc<Router>>,
    /// Empty once each replaced source, and each replaced sink, has ended.
    turns: [TaskTracker; 2],
    removed_sources: tokio_util::task::task_tracker::TaskTrackerToken,
}

impl Graph {
    pub fn new(around: Surroundings) -> Self {
        let sources = TaskTracker::new();
        sources.close();
        Self { around, components: Vec::new(), router: None, sources }
    }

    /// It neither waits nor fails.
    pub fn take_over(&mut self, prepared: Prepared) -> Outgoing {
        let Prepared { deployment, parts, mut sessions, .. } = prepared;
        let topology = &deployment.topology;
        let order: Vec<_> = self.components.iter().map(|old| old.name.clone()).collect();
        let mut old: BTreeMap<_, _> =
            self.components.drain(..).map(|running| (running.name.clone(), running)).collect();

        let (mut inlets, mut wirings, mut progress) = (Vec::new(), Vec::new(), Vec::new());
        for (node, part) in topology.nodes.iter().zip(&parts) {
            let stateless = deployment.modules.get(&node.name).filter(|m| m.owner().is_none());
            let kept = old.get(&node.name);
            let wiring =
                (stateless.is_none() && kept.is_none()).then(|| self.wire(&node.name, part));
            let ends = (kept.map(|kept| (kept.queue.clone(), kept.progress.clone())))
                .or(wiring.as_ref().map(|new| (new.queue.clone(), new.outlet.progress())));
            let (queue, reached) = ends.unwrap_or_default();
            inlets.push(match stateless {
                Some(loaded) => Inlet::Transform(loaded.clone()),
                None => queue.map_or(Inlet::None, Inlet::Queue),
            });
            wirings.push(wiring);
            progress.push(reached);
        }
        let router = Arc::new(Router::new(&deployment, inlets, &self.around.metrics));

        let turns = [TaskTracker::new(), TaskTracker::new()];
        let removed_sources = turns[0].token();
        let mut parts: Vec<_> = parts.into_iter().map(Some).collect();
        for index in topology.upstream_first() {
            let name = &topology.nodes[index].name;
            let part = parts[index].take().expect("each node comes once");
            let turn = turns[usize::from(matches!(part, Part::Sink { .. }))].token();
            let version = Version { part, deployment: deployment.clone(), turn };
            let upstream = topology.sources_of(index).map(|source| progress[source].clone());
            let upstream: Vec<_> = upstream.collect();
            if let Some(kept) = old.remove(name) {
                match &kept.control {
                    Control::Slot(versions) => drop(versions.send(version)),
                    Control::Detector(module, progress) => {
                        progress.send_replace(upstream);
                        module.send_replace(deployment.modules[name].clone());
                    }
                }
                self.components.push(kept);
            } else if let Some(mut wiring) = wirings[index].take() {
                let (control, task) = match sessions.remove(name) {
                    Some(session) => {
                        self.detector(name, &mut wiring, &deployment, upstream, session)
                    }
                    None => self.slot(name, &mut wiring, version),
                };
                let running = self.spawn(name, wiring, &router, control, task);
                self.components.push(running);
            }
        }
        // Last, so that each sink has its new terms before anything comes by the new routes.
        self.components
            .iter()
            .for_each(|running| drop(running.router.send_replace(router.clone())));
        turns.iter().for_each(|turn| _ = turn.close());
        let removed: Vec<_> = order.iter().filter_map(|name| old.remove(name)).collect();
        removed.iter().for_each(|running| running.stop.cancel());
        Outgoing { removed, router: self.router.replace(router), turns, removed_sources }
    }

    pub async fn input_ended(&self) {
        self.sources.wait().await;
    }

    /// Sources end first. Each queue is closed only after all that feed it have ended.
    pub async fn drain(&mut self) -> anyhow::Result<()> {
        let mut first_failure = Ok(());
        for running in &mut self.components {
            first_failure = first_failure.and(running.end().await);
        }
        first_failure
    }

    fn wire(&self, name: &str, part: &Part) -> Wiring {
        let ((outlet, jobs), stop) = (Outlet::new(), self.around.stop.child_token());
        let metrics = self.around.metrics.of(name);
        let mut wiring =
            Wiring { outlet, jobs, stop, queue: None, detector_input: None, relay: None };
        match part {
            Part::Source(_) => {}
            Part::Transform { .. } => {
                let queued_bytes = metrics.gauge(metrics::QUEUED_BYTES);
                (wiring.queue, wiring.detector_input) =
                    Some(queue::bounded(DETECTOR_QUEUE_BYTES, queued_bytes)).unzip();
            }
            Part::Sink { .. } => {
                let (audit, stop) = (self.around.audit.clone(), wiring.stop.clone());
                (wiring.queue, wiring.relay) = Some(Relay::new(audit, metrics, stop)).unzip();
            }
        }
        wiring
    }

    fn slot(&self, name: &str, wiring: &mut Wiring, first: Version) -> (Control, Work) {
        let (control, versions) = mpsc::unbounded_channel();
        let slot = Slot {
            name: name.into(),
            outlet: wiring.outlet.clone(),
            state_dir: state_dir(&self.around.data_dir, name),
            metrics: self.around.metrics.of(name),
            audit: self.around.audit.clone(),
            stop: wiring.stop.clone(),
            once: self.around.once,
            relay: wiring.relay.take(),
            versions,
        };
        (Control::Slot(control), slot.run(first, self.router.is_none()).boxed())
    }

    fn detector(
        &self,
        name: &str,
        wiring: &mut Wiring,
        deployment: &Deployment,
        upstream: Vec<Progress>,
        (location, state): (Location, State),
    ) -> (Control, Work) {
        let module = watch::Sender::new(deployment.modules[name].clone());
        let progress = watch::Sender::new(upstream);
        let detector = Detector {
            module: module.subscribe(),
            location,
            progress: progress.subscribe(),
            is_replay: deployment.is_replay,
        };
        let context = Context {
            name: name.into(),
            outlet: wiring.outlet.clone(),
            state_dir: state_dir(&self.around.data_dir, name),
            rejects: deployment.sealer.clone(),
            metrics: self.around.metrics.of(name),
            stop: wiring.stop.clone(),
            once: self.around.once,
        };
        let input = wiring.detector_input.take().expect("a detector is wired with a queue");
        (Control::Detector(module, progress), detector.run(state, input, context).boxed())
    }

    fn spawn(
        &self,
        name: &str,
        Wiring { outlet, jobs, stop, queue, .. }: Wiring,
        router: &Arc<Router>,
        control: Control,
        work: Work,
    ) -> Running {
        let router = watch::Sender::new(router.clone());
        let pump = Pump {
            router: router.subscribe(),
            workers: self.around.workers.clone(),
            stop: stop.clone(),
            once: self.around.once,
            lag: self.around.metrics.of(name).lag(),
        };
        let work = self.supervised(work, &stop);
        let pump = self.supervised(pump.run(name.into(), jobs).boxed(), &stop);
        let (label, reading) =
            (format!("\"{name}\""), queue.is_none().then(|| self.sources.token()));
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let (worked, pumped) = tokio::join!(work, pump);
            drop(reading);
            pumped.and(worked.context(label))
        }));
        Running {
            name: name.into(),
            queue,
            router,
            progress: outlet.progress(),
            control,
            stop,
            task,
        }
    }

    /// Runs a task, and stops the pipeline if it fails or panics before it is told to stop.
    fn supervised(&self, work: Work, own: &CancellationToken) -> Work {
        let (own, all) = (own.clone(), self.around.stop.clone());
        let ended = AbortOnDropHandle::new(tokio::spawn(work)).map(move |ended| {
            let result = ended.unwrap_or_else(|_| Err(anyhow!("it panicked")));
            if result.is_err() && !own.is_cancelled() {
                all.cancel();
            }
            result
        });
        ended.boxed()
    }
}

type Work = BoxFuture<'static, anyhow::Result<()>>;

impl Running {
    async fn end(&mut self) -> anyhow::Result<()> {
        self.queue.iter().for_each(queue::Sender::close);
        (&mut self.task).await?
    }

    async fn remove(mut self, deadline: Instant) {
        let ended = timeout_at(deadline, self.end()).await;
        let component = self.name;
        match ended {
            Ok(Ok(())) => tracing::info!(component, "removed"),
            Ok(Err(cause)) => tracing::warn!(component, "removed while failing: {cause:#}"),
            Err(_) => tracing::warn!(
                component,
                "removed before it had finished; what it held goes back to its source"
            ),
        }
    }
}

impl Outgoing {
    /// Takes twice [`PATIENCE`] at most.
    pub async fn retire(self) {
        let (sources, others): (Vec<_>, Vec<_>) =
            self.removed.into_iter().partition(|running| running.queue.is_none());
        let deadline = Instant::now() + PATIENCE;
        join_all(sources.into_iter().map(|source| source.remove(deadline))).await;
        drop(self.removed_sources);
        if let Some(router) = self.router.as_ref().filter(|_| !others.is_empty()) {
            let _ = timeout_at(deadline, router.idle()).await;
        }
        for running in others {
            running.remove(deadline + PATIENCE).await;
        }
        join_all(self.turns.iter().map(TaskTracker::wait)).await;
    }
}
