//! Finds or installs the one Rust version that modules are built with.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail};
use etcetera::BaseStrategy;

use crate::TARGET;

pub const RUST_VERSION: &str = "1.96.0";

/// An outer `cargo run`, or the user's shell, may have set these, and each can change the bytes.
const INHERITED_PREFIXES: [&str; 7] = [
    "RUSTC",
    "RUSTFLAGS",
    "RUSTUP_TOOLCHAIN",
    "CARGO_BUILD_",
    "CARGO_PROFILE_",
    "CARGO_RESOLVER_",
    "CARGO_UNSTABLE_",
];

pub struct Toolchain {
    sysroot: PathBuf,
    commit: String,
}

impl Toolchain {
    /// Prefers one that is installed. Otherwise micromamba puts one in the user's cache folder.
    pub fn find() -> anyhow::Result<Self> {
        let cached = etcetera::choose_base_strategy()?
            .cache_dir()
            .join("sealpipe")
            .join(format!("rust-{RUST_VERSION}"));
        let mut rustup = Command::new("rustup");
        rustup.args(["run", RUST_VERSION, "rustc"]).env("RUSTUP_AUTO_INSTALL", "0");
        let in_cache = || Command::new(cached.join("bin/rustc"));
        if let Some(found) =
            [Command::new("rustc"), rustup, in_cache()].into_iter().find_map(Self::of)
        {
            return Ok(found);
        }
        let installed = Command::new("micromamba")
            .args([
                "create",
                "--yes",
                "--quiet",
                "--override-channels",
                "--channel",
                "conda-forge",
                "--prefix",
            ])
            .arg(&cached)
            .args([format!("rust={RUST_VERSION}"), format!("rust-std-{TARGET}={RUST_VERSION}")])
            .stdout(std::io::stderr())
            .status();
        match installed.ok().and_then(|_| Self::of(in_cache())) {
            Some(found) => Ok(found),
            None => bail!(
                "modules are built with Rust {RUST_VERSION} for {TARGET}, which is not installed\n  \
                 fix: run `rustup toolchain install {RUST_VERSION} --target {TARGET}`, or install micromamba"
            ),
        }
    }

    fn of(mut rustc: Command) -> Option<Self> {
        let sysroot = PathBuf::from(
            String::from_utf8(rustc.args(["--print", "sysroot"]).output().ok()?.stdout)
                .ok()?
                .trim(),
        );
        let version = Command::new(sysroot.join("bin/rustc")).arg("-vV").output().ok()?.stdout;
        let version = String::from_utf8(version).ok()?;
        let commit = version.lines().find_map(|line| line.strip_prefix("commit-hash: "))?.into();
        let fits = version.starts_with(&format!("rustc {RUST_VERSION} "));
        (fits && sysroot.join("lib/rustlib").join(TARGET).is_dir())
            .then_some(Self { sysroot, commit })
    }

    /// Where the `rust-src` component goes, and what rustc calls those files when it is not installed.
    pub(crate) fn library_sources(&self) -> (PathBuf, String) {
        (self.sysroot.join("lib/rustlib/src/rust"), format!("/rustc/{}", self.commit))
    }

    pub(crate) fn cargo(&self) -> Command {
        let mut cargo = Command::new(self.sysroot.join("bin/cargo"));
        for (name, _) in env::vars_os() {
            if INHERITED_PREFIXES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                cargo.env_remove(name);
            }
        }
        // A relative one would start at the crate's folder.
        cargo.envs(cargo_home().ok().map(|home| ("CARGO_HOME", home)));
        cargo.env("RUSTC", self.sysroot.join("bin/rustc"));
        // conda-forge's rustc would otherwise link build scripts with a compiler of its own.
        for arch in ["X86_64", "AARCH64"] {
            cargo.env(format!("CARGO_TARGET_{arch}_UNKNOWN_LINUX_GNU_LINKER"), "cc");
        }
        cargo
    }
}

pub fn cargo_home() -> anyhow::Result<PathBuf> {
    let default = || env::home_dir().map(|home| Path::new(&home).join(".cargo"));
    env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(default)
        .and_then(|home| std::path::absolute(home).ok())
        .context("neither CARGO_HOME nor HOME is set")
}
