//! Project tasks, run as `cargo xtask`.

mod modules;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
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
    /// Time a release build of the whole pipeline
    Bench {
        /// Only these benchmarks
        names: Vec<OsString>,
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
        Task::Bench { names } => {
            let sealpipe =
                [OsString::from("--sealpipe"), target_dir().join("release/sealpipe").into()];
            cargo(&["build", "--release", "--package=sealpipe"], [])?
                && cargo(
                    &["run", "--release", "--package=sealpipe-bench", "--"],
                    sealpipe.into_iter().chain(names),
                )?
        }
        // A crate of its own, so that rebuilding modules needs no wasmtime.
        Task::Conformance { dir, names } => {
            cargo(&["run", "--package=sealpipe-conformance", "--"], [dir].into_iter().chain(names))?
        }
    };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn cargo(command: &[&str], arguments: impl IntoIterator<Item = OsString>) -> anyhow::Result<bool> {
    let mut cargo = Command::new(env!("CARGO"));
    // Some build scripts watch these, and would run again if they saw the outer cargo's values.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    cargo.args([command[0], "--quiet", "--manifest-path"]).arg(workspace().join("Cargo.toml"));
    Ok(cargo.args(&command[1..]).args(arguments).status()?.success())
}

fn target_dir() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| workspace().join("target"), PathBuf::from)
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}
