//! Starts a plan's components, and stops them in an order that loses nothing.
//!
//! - Sources end first. Each sink's queue is closed only after all that feed it have ended.
//! - When one component fails, the rest stop as they do on a signal.

mod data_dir;
mod detector;
mod pump;
mod router;
mod workers;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sealpipe_core::metrics::{self, Metrics};
use sealpipe_core::{Context, KeyStore, Outlet, Progress, RejectKeys, RejectSealer, queue};
use sealpipe_state::Owner;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use self::data_dir::DataDir;
use self::detector::Detector;
use self::pump::Pump;
use self::router::{Inlet, Router};
use self::workers::Workers;
use crate::plan::Part;
use crate::{Config, Plan, Summary};

pub struct Pipeline {
    /// Upstream first.
    components: Vec<Running>,
    stop: CancellationToken,
    shutdown_timeout: Duration,
    summary: Summary,
    _router: watch::Sender<Arc<Router>>,
    _data_dir: DataDir,
}

struct Running {
    queue: Option<queue::Sender>,
    task: JoinHandle<anyhow::Result<()>>,
}

const DETECTOR_QUEUE_BYTES: usize = 4 << 20;

type Start = Box<dyn FnOnce(Context) -> BoxFuture<'static, anyhow::Result<()>>>;

impl Pipeline {
    /// With `once`, it ends when the input does. Cancelling `stop` ends it gracefully.
    pub fn start(plan: Plan, once: bool, stop: CancellationToken) -> anyhow::Result<Self> {
        let data_dir = DataDir::claim(&plan)?;
        let Plan { config, topology, parts, key_store, metrics } = plan;
        let sealer = Arc::new(reject_sealer(&config, &key_store, &data_dir.path)?);

        let (outlets, jobs): (Vec<_>, Vec<_>) = parts.iter().map(|_| Outlet::new()).unzip();
        let prepare = |(index, part): (usize, Part)| {
            let progress = topology.sources_of(index).map(|source| outlets[source].progress());
            prepare(part, &config, progress.collect(), &metrics.of(&topology.nodes[index].name))
        };
        let (inlets, mut starts): (Vec<_>, Vec<_>) =
            parts.into_iter().enumerate().map(prepare).unzip();
        let mut outlets: Vec<_> = outlets.into_iter().zip(jobs).map(Some).collect();
        let queue_of = |inlet: &Inlet| {
            if let Inlet::Queue(queue) = inlet { Some(queue.clone()) } else { None }
        };
        let mut queues: Vec<_> = inlets.iter().map(queue_of).collect();
        let router =
            watch::Sender::new(Arc::new(Router::new(&topology, inlets, &metrics, sealer.clone())));
        let pump = Pump {
            router: router.subscribe(),
            workers: Arc::new(Workers::start()?),
            stop: stop.clone(),
            once,
        };

        let mut components = Vec::new();
        for index in topology.upstream_first() {
            let Some(start) = starts[index].take() else { continue };
            let name = &topology.nodes[index].name;
            let (outlet, jobs) = outlets[index].take().expect("each node comes once");
            let context = Context {
                name: name.clone(),
                outlet,
                state_dir: data_dir.path.join("components").join(name),
                rejects: sealer.clone(),
                metrics: metrics.of(name),
                stop: stop.clone(),
                once,
            };
            let component = supervised(start(context), &stop);
            let pump = supervised(pump.clone().run(name.as_str().into(), jobs), &stop);
            let name = name.clone();
            let task = tokio::spawn(async move {
                let (component, pump) = tokio::join!(component, pump);
                pump.and(component.with_context(|| format!("\"{name}\"")))
            });
            components.push(Running { queue: queues[index].take(), task });
        }
        let summary = Summary::new(metrics, &topology);
        Ok(Self {
            components,
            stop,
            shutdown_timeout: config.shutdown_timeout(),
            summary,
            _router: router,
            _data_dir: data_dir,
        })
    }

    /// A live view of the counts, which outlasts the pipeline.
    pub fn summary(&self) -> Summary {
        self.summary.clone()
    }

    /// Waits until the input has ended, or a stop has finished.
    pub async fn finished(mut self) -> anyhow::Result<()> {
        let drained = async {
            let mut first_failure = Ok(());
            for Running { queue, task } in &mut self.components {
                queue.iter().for_each(queue::Sender::close);
                first_failure = first_failure.and(task.await?);
            }
            first_failure
        };
        let overdue = self.stop.cancelled().then(|()| tokio::time::sleep(self.shutdown_timeout));
        tokio::select! {
            result = drained => result,
            () = overdue => bail!("gave up waiting for the sinks; events that were not acknowledged will be read again"),
        }
    }
}

fn prepare(
    part: Part,
    config: &Config,
    progress: Vec<Progress>,
    metrics: &Metrics,
) -> (Inlet, Option<Start>) {
    let bounded = |bytes| queue::bounded(bytes, metrics.gauge(metrics::QUEUED_BYTES));
    match part {
        Part::Source(source) => (Inlet::None, Some(Box::new(|context| source.run(context)))),
        Part::Transform { transform, module } if module.manifest().state_version == 0 => {
            (Inlet::Transform(transform), None)
        }
        Part::Transform { transform, module } => {
            let (manifest, (queue, input)) = (module.manifest(), bounded(DETECTOR_QUEUE_BYTES));
            let detector = Detector {
                module: watch::channel(transform).1,
                owner: Owner {
                    module: manifest.name.clone(),
                    state_version: manifest.state_version,
                },
                max_state_bytes: config.settings.state.max_size.0,
                progress: watch::channel(progress).1,
            };
            (Inlet::Queue(queue), Some(Box::new(|context| detector.run(input, context).boxed())))
        }
        Part::Sink { sink, queue_bytes } => {
            let (queue, input) = bounded(queue_bytes);
            (Inlet::Queue(queue), Some(Box::new(|context| sink.run(input, context))))
        }
    }
}

/// Runs a task, and stops the pipeline if it fails or panics.
fn supervised<F>(
    task: F,
    stop: &CancellationToken,
) -> impl Future<Output = anyhow::Result<()>> + use<F>
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let stop = stop.clone();
    tokio::spawn(task).map(move |ended| {
        ended.unwrap_or_else(|_| Err(anyhow!("it panicked"))).inspect_err(|_| stop.cancel())
    })
}

fn reject_sealer(
    config: &Config,
    key_store: &KeyStore,
    data_dir: &Path,
) -> anyhow::Result<RejectSealer> {
    let settings = &config.settings.rejects;
    let recipients = match &settings.recipients {
        Some(recipients) => recipients.clone(),
        None => vec![key_store.recipient("rejects")?],
    };
    let keys = RejectKeys {
        digest: key_store.hmac_key("rejects")?,
        recipients,
        break_glass: settings.break_glass_recipients.clone(),
    };
    Ok(RejectSealer::new(keys, data_dir.join("rejected").join("oversized")))
}
