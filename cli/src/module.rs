//! `sealpipe module …`

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::ensure;
use clap::Subcommand;
use clap::builder::PossibleValuesParser;

#[derive(Subcommand)]
pub enum Module {
    /// Write a built-in module to stdout
    Export {
        #[arg(value_parser = PossibleValuesParser::new(sealpipe_modules::names()))]
        name: String,
    },
    Push(crate::signing::Push),
}

impl Module {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Export { name } => {
                let mut out = io::stdout().lock();
                ensure!(!out.is_terminal(), "a module is binary\n  fix: add `> {name}.wasm`");
                out.write_all(sealpipe_modules::get(&name).expect("clap checked the name"))?;
                out.flush()?;
                Ok(ExitCode::SUCCESS)
            }
            Self::Push(command) => command.run(),
        }
    }
}
