//! Builds a module's crate into a component whose bytes depend only on its sources.
//!
//! That takes one compiler version, no inherited flags, and no path of this machine in the output.

mod toolchain;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, ensure};
use serde_json::Value;
use wasm_encoder::{ComponentSection, CustomSection};

pub use crate::toolchain::{RUST_VERSION, Toolchain};

const TARGET: &str = "wasm32-unknown-unknown";
const MANIFEST_SECTION: &str = "sealpipe.module";

/// Stated here, so that no workspace's profile can change the bytes.
const PROFILE: [(&str, &str); 7] = [
    ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "3"),
    ("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1"),
    ("CARGO_PROFILE_RELEASE_LTO", "true"),
    ("CARGO_PROFILE_RELEASE_PANIC", "abort"),
    ("CARGO_PROFILE_RELEASE_DEBUG", "false"),
    ("CARGO_PROFILE_RELEASE_STRIP", "true"),
    ("CARGO_INCREMENTAL", "0"),
];

/// Builds the crate in `crate_dir`, and puts the `module.toml` beside its `Cargo.toml` inside the result.
pub fn build(
    toolchain: &Toolchain,
    crate_dir: &Path,
    target_dir: &Path,
) -> anyhow::Result<Vec<u8>> {
    let manifest_path = crate_dir.join("module.toml");
    let manifest = fs::read_to_string(&manifest_path)
        .with_context(|| format!("cannot read {}", manifest_path.display()))?;
    let core_module = fs::read(compile(toolchain, crate_dir, target_dir)?)?;
    let component = wit_component::ComponentEncoder::default()
        .validate(true)
        .module(&core_module)
        .and_then(|encoder| encoder.encode())
        .context("the crate is not a sealpipe module; does it call `sealpipe_sdk::export!`?")?;
    Ok(with_manifest(component, &manifest))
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

    let mut flags = vec![
        "-Ctarget-feature=+simd128".to_owned(),
        "--cfg=getrandom_backend=\"custom\"".to_owned(),
    ];
    let remap = |from: &Path, to: &str| format!("--remap-path-prefix={}={to}", from.display());
    flags.push(remap(workspace, "."));
    flags.push(remap(&toolchain::cargo_home()?, "cargo"));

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
