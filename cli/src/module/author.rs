//! `sealpipe module new` and `build`

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::Args;
use sealpipe_builder::Toolchain;
use sealpipe_policy::{Digest, Manifest};

use crate::signing::usage;

/// Start a module: a Rust crate with a test, a sample pipeline and a copy of the SDK
#[derive(Args)]
pub struct New {
    /// A new folder, whose name becomes the module's
    dir: PathBuf,
}

impl New {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        sealpipe_builder::scaffold(&self.dir)?;
        let dir = self.dir.display();
        eprintln!("Created {dir}. Edit its src/lib.rs, and then run: sealpipe module build {dir}");
        Ok(ExitCode::SUCCESS)
    }
}

/// Build a module reproducibly, and print its digest
#[derive(Args)]
pub struct Build {
    /// The folder with its Cargo.toml and module.toml
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Where to write it [default: DIR/NAME.wasm]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Build {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // Before the compiler is looked for, so that a slip costs no build.
        let manifest = Manifest::parse(sealpipe_builder::read_manifest(&self.dir)?.as_bytes())
            .map_err(usage)?;
        sealpipe_builder::provide_sdk(&self.dir)?;
        let wasm =
            sealpipe_builder::build(&Toolchain::find()?, &self.dir, &self.dir.join("target"))?;
        if let Some(capability) = manifest.undeclared_import(&wasm) {
            bail!(
                "the module uses the capability {capability:?}, and does not ask for it\n  fix: add it to `capabilities` in module.toml"
            );
        }
        ensure!(
            manifest.state_version > 0 || !manifest.capabilities.iter().any(|name| name == "state"),
            "the module asks for the capability \"state\", and has no state version\n  fix: add `state_version = 1` to module.toml"
        );
        let output =
            self.output.unwrap_or_else(|| self.dir.join(format!("{}.wasm", manifest.name)));
        fs::write(&output, &wasm).with_context(|| format!("cannot write {}", output.display()))?;
        writeln!(io::stdout(), "{}  {}", Digest::of(&wasm), output.display())?;
        Ok(ExitCode::SUCCESS)
    }
}
