//! `sealpipe validate`

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Args;
use sealpipe_pipeline::{Keys, Services};

use crate::run::ConfigArgs;

/// Check a config, its modules and their signatures, without touching any data
#[derive(Args)]
pub struct Validate {
    #[command(flatten)]
    config: ConfigArgs,
    /// Print only the graph, as a Mermaid flowchart
    #[arg(long)]
    graph: bool,
}

impl Validate {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let file = self.config.file()?;
        let plan = file.plan(&Services::new()?, Keys::Ephemeral)?;
        if self.graph {
            let _ = crate::terminal::print(plan.mermaid())?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut out = io::stdout().lock();
        for (component, inputs) in plan.links() {
            write!(out, "{} -> {component}", inputs.join(", "))?;
            if let Some((_, module)) = plan.modules().find(|(name, _)| *name == component) {
                let manifest = module.manifest();
                write!(
                    out,
                    " ({} {}, sha256:{})",
                    manifest.name,
                    manifest.version,
                    hex::encode(module.digest())
                )?;
            }
            writeln!(out)?;
        }
        writeln!(out, "{} is valid", file.path.display())?;
        Ok(ExitCode::SUCCESS)
    }
}
