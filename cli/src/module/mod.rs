//! `sealpipe module …`

mod author;
mod inspect;
mod trace;
mod trial;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::ensure;
use clap::Subcommand;
use clap::builder::PossibleValuesParser;

#[derive(Subcommand)]
pub enum Module {
    New(author::New),
    Build(author::Build),
    Inspect(inspect::Inspect),
    List(inspect::List),
    Bench(trial::Bench),
    Diff(trial::Diff),
    Trace(trace::Trace),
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
            Self::New(command) => command.run(),
            Self::Build(command) => command.run(),
            Self::Inspect(command) => command.run(),
            Self::List(command) => command.run(),
            Self::Bench(command) => command.run(),
            Self::Diff(command) => command.run(),
            Self::Trace(command) => command.run(),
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
