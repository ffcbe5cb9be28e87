//! Starts a plan's components, reloads them, and stops them in an order that loses nothing.
//!
//! A [`deployment`] is a plan made ready, and the [`graph`] runs it: a [`slot`] for each source and
//! sink, a [`detector`] for each stateful module, and a [`pump`] that takes the outputs of each
//! through the [`router`].

mod data_dir;
mod deployment;
mod detector;
mod graph;
mod pump;
mod relay;
mod reloading;
mod router;
mod slot;
mod workers;

use std::sync::Arc;

use anyhow::bail;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use sealpipe_core::Outage;
use sealpipe_core::metrics::Metrics;
use sealpipe_state::Refusal;
use tokio_util::sync::CancellationToken;

use self::data_dir::DataDir;
pub use self::data_dir::DataDirInUse;
pub(crate) use self::data_dir::{places, reject_sealer};
pub(crate) use self::deployment::Deployment;
use self::deployment::Prepared;
use self::graph::{Graph, Surroundings};
pub use self::reloading::RELOAD_LOG;
use self::workers::Workers;
use crate::reload::{AT_START, Attempt, Watched};
use crate::{Plan, Reloads, Summary, control, telemetry};

pub struct Pipeline {
    graph: Graph,
    deployment: Arc<Deployment>,
    /// The files of what runs and, after a refusal, of what was refused.
    watched: Watched,
    summary: Summary,
    /// Before `_data_dir`, so that the socket is removed while the lock is held.
    control: Option<control::Server>,
    _data_dir: DataDir,
    _api: Option<telemetry::Server>,
}

impl Pipeline {
    /// Waits out an outage of the store that the plan's detectors share. [`Self::start`] reports
    /// any other trouble with it.
    pub async fn wait_for_state(plan: &Plan) {
        if plan.modules().all(|(_, module)| module.manifest().state_version == 0) {
            return;
        }
        let mut outage =
            Outage::new(&Metrics::default().of("state"), detector::LONGEST_SHARED_PAUSE);
        loop {
            let stores = plan.recipe.stores.clone();
            match tokio::task::spawn_blocking(move || stores.probe()).await {
                Ok(Err(cause)) if !cause.is::<Refusal>() => {
                    tokio::time::sleep(outage.failed(cause)).await
                }
                _ => return outage.recovered(),
            }
        }
    }

    /// With `once`, it ends when the input does. Cancelling `stop` ends it gracefully.
    /// After an error, no input has been read.
    pub fn start(mut plan: Plan, once: bool, stop: CancellationToken) -> anyhow::Result<Self> {
        let data_dir = DataDir::claim(&plan)?;
        let (path, audit) = (data_dir.path.clone(), data_dir.audit.clone());
        let (metrics, watched) =
            (plan.recipe.services.metrics.clone(), std::mem::take(&mut plan.watched));
        let workers = Arc::new(Workers::start()?);
        let api = plan.config.settings.api.as_ref().filter(|api| api.enabled && !plan.is_replay);
        let api = api.map(|api| api.serve(&metrics)).transpose()?;

        let attempt = Attempt::default();
        attempt.notes().config_digest = Some(plan.config.document.digest);
        let prepared = Prepared::new(plan, None, &path, &attempt)
            .and_then(|prepared| prepared.commit(None, AT_START, &audit, &path, &attempt))
            .inspect_err(|error| {
                audit.report(&[attempt.refused(format!("{error:#}"), AT_START, None)])
            })?;

        let deployment = prepared.deployment.clone();
        reloading::announce(None, &deployment, &metrics, !once);
        let summary = Summary::new(metrics.clone(), &deployment.topology, &path);
        let control = (audit.is_kept() && !deployment.is_replay).then(|| {
            control::Server::start(&path, deployment.clone()).inspect_err(|cause| {
                tracing::warn!(
                    "`top` and `tap` will not work: no socket can be made in `data_dir`: {cause}"
                )
            })
        });
        let control = control.and_then(Result::ok);
        let mut graph =
            Graph::new(Surroundings { data_dir: path, metrics, audit, workers, stop, once });
        graph.take_over(prepared);
        Ok(Self { graph, deployment, watched, summary, control, _data_dir: data_dir, _api: api })
    }

    /// A live view of the counts, which outlasts the pipeline.
    pub fn summary(&self) -> Summary {
        self.summary.clone()
    }

    /// Waits until the input has ended, or a stop has finished.
    pub async fn finished(self) -> anyhow::Result<()> {
        self.serve(None).await
    }

    /// As [`Self::finished`], and reloads meanwhile.
    pub async fn serve(mut self, mut reloads: Option<Reloads>) -> anyhow::Result<()> {
        let stop = self.graph.around.stop.clone();
        loop {
            let next = reloads.as_mut().map(|reloads| reloads.next(&self.watched));
            let (file, trigger) = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                () = self.graph.input_ended() => break,
                Some(reason) = OptionFuture::from(next) => reason,
            };
            self.reload(file, trigger).await;
        }
        let patience = self.deployment.recipe.config.shutdown_timeout();
        let overdue = stop.cancelled().then(|()| tokio::time::sleep(patience));
        tokio::select! {
            result = self.graph.drain() => result,
            () = overdue => bail!("gave up waiting for the sinks; events that were not acknowledged will be read again"),
        }
    }
}
