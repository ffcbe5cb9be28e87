//! `sealpipe run`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use sealpipe_core::metrics;
use sealpipe_pipeline::{ConfigFile, Keys, Pipeline, Plan, Reloads, Services, Summary};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::config_path::ConfigPath;

/// Run a pipeline until SIGINT or SIGTERM; SIGHUP reloads it
#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    config: ConfigArgs,
    /// Exit when the input ends, and print a summary
    #[arg(long)]
    once: bool,
    /// Also reload when the config changes, or a module, signature, key or other file that it names
    #[arg(long, short, alias = "watch-config", conflicts_with = "once")]
    watch: bool,
}

#[derive(Args)]
pub struct ConfigArgs {
    #[command(flatten)]
    path: ConfigPath,
    /// Refuse a config that this public key has not signed (CONFIG.sigstore.json)
    #[arg(long, value_name = "FILE")]
    config_key: Option<PathBuf>,
}

impl ConfigArgs {
    pub fn file(self) -> anyhow::Result<ConfigFile> {
        Ok(ConfigFile { path: self.path.find()?, key: self.config_key })
    }
}

impl Run {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let file = self.config.file()?;
        if self.once {
            let plan = file.plan(&Services::new()?, Keys::Stored)?;
            let (summary, status) = drive(plan, true, progress_bar())?;
            eprint!("{summary}");
            if let Some(advice) = summary.advice().filter(|_| status == ExitCode::SUCCESS) {
                eprintln!("\n{advice}");
            }
            return Ok(status);
        }
        let runtime = Runtime::new()?;
        // First, since an unhandled SIGHUP would end the process while modules compile.
        let signal = runtime.block_on(async { signal(SignalKind::hangup()) })?;
        let plan = file.plan(&Services::new()?, Keys::Stored)?;
        let reloads = Reloads { file, signal, watch: self.watch };
        Ok(drive_on(runtime, plan, false, Some(reloads), ProgressBar::hidden())?.1)
    }
}

/// Runs a plan to its end. The first signal stops it gracefully, and a second one at once.
pub fn drive(plan: Plan, once: bool, progress: ProgressBar) -> anyhow::Result<(Summary, ExitCode)> {
    drive_on(Runtime::new()?, plan, once, None, progress)
}

fn drive_on(
    runtime: Runtime,
    plan: Plan,
    once: bool,
    reloads: Option<Reloads>,
    progress: ProgressBar,
) -> anyhow::Result<(Summary, ExitCode)> {
    let result = runtime.block_on(async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut next_signal = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
        let stop = CancellationToken::new();
        tokio::select! {
            () = Pipeline::wait_for_state(&plan) => {}
            () = next_signal() => anyhow::bail!("stopped before any input was read"),
        }
        let pipeline = Pipeline::start(plan, once, stop.clone())?;
        let summary = pipeline.summary();
        let signals = async {
            next_signal().await;
            tracing::info!("stopping once events in flight are durable");
            stop.cancel();
            next_signal().await;
        };
        let ended = tokio::select! {
            ended = pipeline.serve(reloads) => ended,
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
