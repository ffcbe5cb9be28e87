//! Project tasks, run as `cargo xtask`.

mod dist;
mod fuzz;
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
    /// Rewrite the modules' schemas and the manual's option tables from the config types
    Reference {
        /// Only these modules' schemas, and the tables
        names: Vec<String>,
    },
    /// Pack a release build into a tarball and a .deb
    Dist {
        /// Pack this binary, and build none
        #[arg(long, value_name = "FILE")]
        binary: Option<PathBuf>,
        /// Where to write them [default: target/dist]
        #[arg(long, value_name = "FOLDER")]
        out: Option<PathBuf>,
    },
    /// Time a release build of the whole pipeline
    #[command(disable_help_flag = true)]
    Bench {
        /// `cargo xtask bench --help` lists them
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run the fuzz targets under libFuzzer, one after another
    Fuzz {
        /// How long each runs
        #[arg(long, default_value_t = 300)]
        seconds: u32,
        /// Only these targets, without `fuzz_`
        names: Vec<String>,
    },
    /// Run a folder of conformance vectors through the real modules
    Conformance {
        /// Start a Redis (`REDIS_SERVER`, or redis-server on PATH), and keep the detectors' state in it
        #[arg(long)]
        redis: bool,
        dir: OsString,
        /// Only these files, without `.ndjson`
        names: Vec<OsString>,
    },
}

fn main() -> anyhow::Result<ExitCode> {
    let passed = match Task::parse() {
        Task::Modules { check, names } => modules::rebuild(&names, check)?,
        Task::Reference { names } => rewrite_reference(names)?,
        Task::Fuzz { seconds, names } => fuzz::run(&names, seconds)?,
        Task::Dist { binary, out } => {
            let is_built = binary.is_some()
                || cargo(&["build", "--release", "--locked", "--package=sealpipe"], [])?;
            if is_built {
                let binary = binary.unwrap_or_else(|| target_dir().join("release/sealpipe"));
                dist::pack(&binary, &out.unwrap_or_else(|| target_dir().join("dist")))?;
            }
            is_built
        }
        // One build, so that the two share their dependencies.
        Task::Bench { arguments } => {
            let built = target_dir().join("release");
            let mut bench = Command::new(built.join("sealpipe-bench"));
            bench.arg("--sealpipe").arg(built.join("sealpipe")).args(arguments);
            cargo(&["build", "--release", "--package=sealpipe", "--package=sealpipe-bench"], [])?
                && bench.status()?.success()
        }
        // A crate of its own, so that rebuilding modules needs no wasmtime.
        Task::Conformance { redis, dir, names } => {
            let arguments = redis.then(|| "--redis".into()).into_iter().chain([dir]).chain(names);
            cargo(&["run", "--package=sealpipe-conformance", "--"], arguments)?
        }
    };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs the tests that check these files, and has them write instead. The tables need the schemas.
fn rewrite_reference(mut names: Vec<String>) -> anyhow::Result<bool> {
    if names.is_empty() {
        let crates = std::fs::read_dir(workspace().join("transforms"))?.flatten();
        names.extend(crates.map(|entry| entry.file_name().to_string_lossy().into_owned()));
    }
    let rewrite = |targets: &[&str], packages: &[String]| {
        let mut test = cargo_command(&["test", "the_reference_is_current"]);
        test.args(targets).args(packages.iter().map(|name| format!("--package={name}")));
        anyhow::Ok(test.env("SEALPIPE_REWRITE_REFERENCE", "1").status()?.success())
    };
    Ok(rewrite(&["--lib"], &names)? && rewrite(&["--test=e2e"], &["sealpipe".into()])?)
}

fn cargo(command: &[&str], arguments: impl IntoIterator<Item = OsString>) -> anyhow::Result<bool> {
    Ok(cargo_command(command).args(arguments).status()?.success())
}

fn cargo_command(command: &[&str]) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // Some build scripts watch these, and would run again if they saw the outer cargo's values.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    cargo.args([command[0], "--quiet", "--manifest-path"]).arg(workspace().join("Cargo.toml"));
    cargo.args(&command[1..]);
    cargo
}

fn target_dir() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| workspace().join("target"), PathBuf::from)
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}
