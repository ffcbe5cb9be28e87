//! `sealpipe module diff` and `bench`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use sealpipe_pipeline::Trials;

use crate::apply::ModuleOptions;

/// Show how verdicts and outputs would change from one module to another
///
/// It prints places and counts, never a value, nor a key that either module redacts. The exit
/// status is 1 if they differ.
#[derive(Args)]
pub struct Diff {
    /// A built-in module's name, the path of a signed .wasm file, or an oci:// reference
    old: String,
    /// The same, for the module that would take its place
    new: String,
    /// Events to try them on
    #[arg(long, value_name = "FILE")]
    input: PathBuf,
    #[command(flatten)]
    options: ModuleOptions,
    /// As --set, for OLD alone
    #[arg(long, value_name = "OPTION=VALUE")]
    set_old: Vec<String>,
    /// As --set, for NEW alone
    #[arg(long, value_name = "OPTION=VALUE")]
    set_new: Vec<String>,
}

impl Diff {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let old = self.options.module(&self.old, &self.set_old)?;
        let new = self.options.module(&self.new, &self.set_new)?;
        let differences = Trials::on(&self.input, self.options.text)?.diff(&old, &new)?;
        write!(io::stdout(), "{differences}")?;
        Ok(if differences.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Time a module in the sandbox, on one thread
#[derive(Args)]
pub struct Bench {
    /// A built-in module's name, the path of a signed .wasm file, or an oci:// reference
    module: String,
    /// Events to time it on; the first 64 MiB are used
    #[arg(long, value_name = "FILE")]
    input: PathBuf,
    #[command(flatten)]
    options: ModuleOptions,
    /// How long to repeat the input for
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
}

impl Bench {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let duration = Duration::try_from_secs_f64(self.seconds).context("--seconds")?;
        let module = self.options.module(&self.module, &[])?;
        let speed = Trials::on(&self.input, self.options.text)?.bench(&module, duration)?;
        write!(io::stdout(), "{speed}")?;
        Ok(ExitCode::SUCCESS)
    }
}
