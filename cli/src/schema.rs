//! `sealpipe schema`

use std::process::ExitCode;

use clap::Args;

/// Print the config's JSON Schema, for editors
#[derive(Args)]
pub struct Schema {}

impl Schema {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let _ = crate::terminal::print(text())?;
        Ok(ExitCode::SUCCESS)
    }
}

pub fn text() -> String {
    format!("{:#}\n", sealpipe_pipeline::config_schema())
}
