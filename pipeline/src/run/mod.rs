//! Starts a plan's components, and stops them in an order that loses nothing.
//!
//! - Sources end first. Each sink's queue is closed only after all that feed it have ended.
//! - When one component fails, the rest stop as they do on a signal.
//! - One process at a time runs on a `data_dir`.

mod pump;
mod router;
mod workers;

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sealpipe_core::metrics::{self, Metrics};
use sealpipe_core::{Context, KeyStore, Outlet, RejectKeys, RejectSealer, durable, queue};
use sealpipe_policy::VersionHistory;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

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
    _data_dir_lock: Option<File>,
}

struct Running {
    queue: Option<queue::Sender>,
    task: JoinHandle<anyhow::Result<()>>,
}

type Start = Box<dyn FnOnce(Context) -> BoxFuture<'static, anyhow::Result<()>>>;

impl Pipeline {
    /// With `once`, it ends when the input does. Cancelling `stop` ends it gracefully.
    pub fn start(plan: Plan, once: bool, stop: CancellationToken) -> anyhow::Result<Self> {
        let data_dir = plan.config.data_dir().to_owned();
        let keeps_state = matches!(plan.key_store, KeyStore::Folder(_));
        let data_dir_lock = keeps_state.then(|| lock(&data_dir)).transpose()?;
        if keeps_state {
            VersionHistory::new(&data_dir).record(plan.modules().map(|(_, module)| module))?;
        }
        let Plan { config, topology, parts, key_store, metrics } = plan;
        let sealer = Arc::new(reject_sealer(&config, &key_store)?);

        let prepare =
            |(node, part): (&crate::topology::Node, Part)| prepare(part, &metrics.of(&node.name));
        let (inlets, mut starts): (Vec<_>, Vec<_>) =
            topology.nodes.iter().zip(parts).map(prepare).unzip();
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
            let (outlet, jobs) = Outlet::new();
            let context = Context {
                name: name.clone(),
                outlet,
                state_dir: data_dir.join("components").join(name),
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
            _data_dir_lock: data_dir_lock,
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

fn prepare(part: Part, metrics: &Metrics) -> (Inlet, Option<Start>) {
    match part {
        Part::Source(source) => (Inlet::None, Some(Box::new(|context| source.run(context)))),
        Part::Transform { transform, .. } => (Inlet::Transform(transform), None),
        Part::Sink { sink, queue_bytes } => {
            let (queue, input) = queue::bounded(queue_bytes, metrics.gauge(metrics::QUEUED_BYTES));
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

/// The lock goes with the process, however that ends.
fn lock(data_dir: &Path) -> anyhow::Result<File> {
    let file = durable::create_dir(data_dir).and_then(|()| File::create(data_dir.join("lock")));
    let file = file.with_context(|| format!("cannot use {} as `data_dir`", data_dir.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!("another sealpipe is using {}; give each its own `data_dir`", data_dir.display())
        }
        Err(TryLockError::Error(cause)) => {
            Err(cause).context(format!("cannot lock {}", data_dir.display()))
        }
    }
}

fn reject_sealer(config: &Config, key_store: &KeyStore) -> anyhow::Result<RejectSealer> {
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
    Ok(RejectSealer::new(keys, config.data_dir().join("rejected").join("oversized")))
}
