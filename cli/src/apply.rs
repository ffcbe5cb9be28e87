//! `sealpipe apply`

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use indicatif::ProgressBar;
use sealpipe_core::metrics;
use sealpipe_pipeline::{Keys, Plan, Services, SingleModule};

/// Pass events from stdin through one module to stdout
///
/// Reject records and the module's other outputs go to stderr, and nothing is stored. The exit
/// status is 1 if any event was rejected. A key that is not set is made afresh for this run.
#[derive(Args)]
pub struct Apply {
    /// A built-in module's name, the path of a signed .wasm file, or an oci:// reference
    module: String,
    #[command(flatten)]
    options: ModuleOptions,
    /// Show on stderr which rule fired where (short for --set explain=true)
    #[arg(long)]
    explain: bool,
}

/// How to run a module that no config names.
#[derive(Args)]
pub struct ModuleOptions {
    /// One of the module's options, with its value in TOML: --set 'required=["event_id"]'
    #[arg(long, value_name = "OPTION=VALUE")]
    set: Vec<String>,
    /// A public key that may have signed the .wasm file
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// A public key that may have signed the policies that the options name
    #[arg(long, value_name = "FILE")]
    policy_key: Vec<PathBuf>,
    /// Read plain lines rather than JSON; each becomes {"message": LINE}
    #[arg(long)]
    pub text: bool,
}

impl ModuleOptions {
    pub fn module(&self, name: &str, more_options: &[String]) -> anyhow::Result<SingleModule> {
        let mut module = SingleModule::new(name, &self.key);
        module.trust_policies(&self.policy_key);
        self.set.iter().chain(more_options).try_for_each(|option| module.assign(option))?;
        Ok(module)
    }
}

impl Apply {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let explain = self.explain.then(|| "explain=true".to_owned());
        let module = self.options.module(&self.module, explain.as_slice())?;
        let config = module.between_stdio(self.options.text)?;
        let plan = Plan::build(config, &Services::new()?, Keys::Ephemeral)?;
        let (summary, status) = crate::run::drive(plan, true, ProgressBar::hidden())?;
        Ok(if summary.total(metrics::REJECTED_EVENTS) > 0 { ExitCode::FAILURE } else { status })
    }
}
