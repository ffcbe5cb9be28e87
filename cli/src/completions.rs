//! `sealpipe completions`

use std::process::ExitCode;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

/// Print a script that completes sealpipe's commands and flags in a shell
#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(
            self.shell,
            &mut crate::Arguments::command(),
            "sealpipe",
            &mut script,
        );
        let _ = crate::terminal::print(script)?;
        Ok(ExitCode::SUCCESS)
    }
}
