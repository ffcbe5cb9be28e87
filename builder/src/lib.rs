//! Builds a module's crate into a component whose bytes depend only on its sources.
//!
//! That takes one compiler version, no inherited flags, and no path of this machine in the output.

mod scaffold;
mod toolchain;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, anyhow, ensure};
use serde_json::Value;
use wasm_encoder::{ComponentSection, CustomSection};

pub use crate::scaffold::{provide_sdk, scaffold};
pub use crate::toolchain::{RUST_VERSION, Toolchain};

const TARGET: &str = "wasm32-unknown-unknown";
/// Where Cargo unpacks crates.io's crates, unless it is set to use a mirror.
const CRATES_IO_DIR: &str = "index.crates.io-1949cf8c6b5b557f";
const MANIFEST_SECTION: &str = "sealpipe.module";

/// Stated here, so that no workspace's profile can change the bytes.
const PROFILE: [(&str, &str); 9] = [
    ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "3"),
    ("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1"),
    ("CARGO_PROFILE_RELEASE_LTO", "true"),
    ("CARGO_PROFILE_RELEASE_PANIC", "abort"),
    ("CARGO_PROFILE_RELEASE_DEBUG", "false"),
    ("CARGO_PROFILE_RELEASE_STRIP", "true"),
    ("CARGO_PROFILE_RELEASE_DEBUG_ASSERTIONS", "false"),
    ("CARGO_PROFILE_RELEASE_OVERFLOW_CHECKS", "false"),
    ("CARGO_INCREMENTAL", "0"),
];

/// Builds the crate in `crate_dir`, and puts the `module.toml` beside its `Cargo.toml` inside the result.
pub fn build(
    toolchain: &Toolchain,
    crate_dir: &Path,
    target_dir: &Path,
) -> anyhow::Result<Vec<u8>> {
    let manifest = read_manifest(crate_dir)?;
    let core_module = fs::read(compile(toolchain, crate_dir, target_dir)?)?;
    let component = wit_component::ComponentEncoder::default()
        .validate(true)
        .module(&core_module)
        .and_then(|encoder| encoder.encode())
        .context("the crate is not a sealpipe module; does it call `sealpipe_sdk::export!`?")?;
    Ok(with_manifest(component, &manifest))
}

/// The crate's `module.toml`, the same however an editor or a checkout has saved it.
pub fn read_manifest(crate_dir: &Path) -> anyhow::Result<String> {
    let path = crate_dir.join("module.toml");
    let text = fs::read_to_string(&path).map_err(|cause| {
        anyhow!(
            "cannot read {}: {cause}\n  fix: name a folder that `sealpipe module new` made",
            path.display()
        )
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim_end().to_owned() + "\n")
}

/// Appends the manifest to a component that has none, so that a signature of the file covers it.
pub fn with_manifest(mut component: Vec<u8>, manifest: &str) -> Vec<u8> {
    CustomSection { name: MANIFEST_SECTION.into(), data: manifest.as_bytes().into() }
        .append_to_component(&mut component);
    component
}

fn compile(toolchain: &Toolchain, crate_dir: &Path, target_dir: &Path) -> anyhow::Result<PathBuf> {
    let mut located = toolchain.cargo();
    let located = located.current_dir(crate_dir).args([
        "locate-project",
        "--workspace",
        "--message-format=plain",
    ]);
    let workspace =
        PathBuf::from(String::from_utf8(located.stderr(Stdio::inherit()).output()?.stdout)?.trim());
    let workspace =
        workspace.parent().with_context(|| format!("{} is not a crate", crate_dir.display()))?;

    // A mirror's folder appears only with the first download from it.
    let flags = rustc_flags(toolchain, workspace)?;
    let built = cargo_build(toolchain, crate_dir, target_dir, &flags)?;
    match rustc_flags(toolchain, workspace)? {
        now if now == flags => Ok(built),
        now => cargo_build(toolchain, crate_dir, target_dir, &now),
    }
}

/// Source paths end up in panic locations, so each is given a name that is the same everywhere.
fn rustc_flags(toolchain: &Toolchain, workspace: &Path) -> anyhow::Result<Vec<String>> {
    let cargo_home = toolchain::cargo_home()?;
    let registries = fs::read_dir(cargo_home.join("registry/src")).into_iter().flatten().flatten();
    let mut names: Vec<_> = registries
        .filter(|registry| registry.file_name() != CRATES_IO_DIR)
        .map(|mirror| (mirror.path(), format!("cargo/registry/src/{CRATES_IO_DIR}")))
        .chain([
            (workspace.into(), ".".into()),
            (cargo_home, "cargo".into()),
            toolchain.library_sources(),
        ])
        .collect();
    // The last match wins, and a folder sorts before what it holds.
    names.sort();
    let remaps =
        names.iter().map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display()));
    let fixed = ["-Ctarget-feature=+simd128", "--cfg=getrandom_backend=\"custom\""];
    Ok(fixed.map(String::from).into_iter().chain(remaps).collect())
}

fn cargo_build(
    toolchain: &Toolchain,
    crate_dir: &Path,
    target_dir: &Path,
    flags: &[String],
) -> anyhow::Result<PathBuf> {
    let output = toolchain
        .cargo()
        .current_dir(crate_dir)
        .args([
            "build",
            "--release",
            "--target",
            TARGET,
            "--message-format=json-render-diagnostics",
            "--target-dir",
        ])
        .arg(std::path::absolute(target_dir)?)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .envs(PROFILE)
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "cargo could not build {}", crate_dir.display());
    let messages =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().flatten();
    let files =
        messages.flat_map(|message| message["filenames"].as_array().cloned().unwrap_or_default());
    let wasm = files
        .filter_map(|file| file.as_str().map(PathBuf::from))
        .filter(|file| file.extension() == Some("wasm".as_ref()));
    wasm.last().context("cargo made no .wasm file; set `crate-type = [\"cdylib\"]` under `[lib]`")
}
