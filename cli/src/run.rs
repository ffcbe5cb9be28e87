//! `sealpipe run`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use sealpipe_core::metrics;
use sealpipe_pipeline::{Config, Keys, Pipeline, Plan, Services, Summary};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Run a pipeline until SIGINT or SIGTERM
#[derive(Args)]
pub struct Run {
    /// A TOML or YAML file
    config: PathBuf,
    /// Exit when the input ends, and print a summary
    #[arg(long)]
    once: bool,
}

impl Run {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let plan = Plan::build(Config::read(&self.config)?, &Services::new()?, Keys::Stored)?;
        if !self.once {
            for (component, module) in plan.modules() {
                let (manifest, sha256) = (module.manifest(), hex::encode(module.digest()));
                tracing::info!(component, module = manifest.name, version = %manifest.version, sha256, "loaded");
            }
        }
        let progress = if self.once { progress_bar() } else { ProgressBar::hidden() };
        let (summary, status) = drive(plan, self.once, progress)?;
        if self.once {
            eprint!("{summary}");
        }
        Ok(status)
    }
}

/// Runs a plan to its end. The first signal stops it gracefully, and a second one at once.
pub fn drive(plan: Plan, once: bool, progress: ProgressBar) -> anyhow::Result<(Summary, ExitCode)> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut next_signal = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
        let stop = CancellationToken::new();
        let pipeline = Pipeline::start(plan, once, stop.clone())?;
        let summary = pipeline.summary();
        let signals = async {
            next_signal().await;
            tracing::info!("stopping once events in flight are durable");
            stop.cancel();
            next_signal().await;
        };
        let ended = tokio::select! {
            ended = pipeline.finished() => ended,
            () = signals => Err(anyhow::anyhow!("stopped at once; events that were not acknowledged will be read again")),
            never = show_progress(&progress, &summary) => never,
        };
        progress.finish_and_clear();
        let status = ended.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
        Ok((summary, status))
    });
    // A read from stdin may block for ever.
    runtime.shutdown_background();
    result
}

/// Hidden unless stderr is a terminal.
fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template(
        "{wide_bar} {binary_bytes}/{binary_total_bytes} {binary_bytes_per_sec} {eta} left",
    );
    ProgressBar::no_length().with_style(style.expect("the template is valid"))
}

async fn show_progress(bar: &ProgressBar, summary: &Summary) -> anyhow::Result<()> {
    while !bar.is_hidden() {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let read = summary.total(metrics::READ_BYTES);
        bar.set_length(read + summary.total(metrics::UNREAD_BYTES));
        bar.set_position(read);
    }
    std::future::pending().await
}
