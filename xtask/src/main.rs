//! Project tasks, run as `cargo xtask`.

mod modules;

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};

use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Rebuild the checked-in WebAssembly modules
    Modules {
        /// Change nothing, and fail unless a fresh build equals what is checked in
        #[arg(long)]
        check: bool,
        /// Only these modules
        names: Vec<String>,
    },
    /// Run a folder of conformance vectors through the real modules
    Conformance {
        dir: OsString,
        /// Only these files, without `.ndjson`
        names: Vec<OsString>,
    },
}

fn main() -> anyhow::Result<ExitCode> {
    let passed = match Task::parse() {
        Task::Modules { check, names } => modules::rebuild(&names, check)?,
        // A crate of its own, so that rebuilding modules needs no wasmtime.
        Task::Conformance { dir, names } => {
            run_package("sealpipe-conformance", [dir].into_iter().chain(names))?
        }
    };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run_package(package: &str, arguments: impl Iterator<Item = OsString>) -> anyhow::Result<bool> {
    let mut cargo = Command::new(env!("CARGO"));
    // Some build scripts watch these, and would run again if they saw the outer cargo's values.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    cargo
        .args(["run", "--quiet", "--package", package, "--manifest-path"])
        .arg(workspace().join("Cargo.toml"));
    Ok(cargo.arg("--").args(arguments).status()?.success())
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}
