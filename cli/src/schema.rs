//! `sealpipe schema`

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Args;

/// Print the config's JSON Schema, for editors
#[derive(Args)]
pub struct Schema {}

impl Schema {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        writeln!(io::stdout().lock(), "{:#}", sealpipe_pipeline::config_schema())?;
        Ok(ExitCode::SUCCESS)
    }
}
