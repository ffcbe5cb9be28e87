//! Keeps the checked-in modules in step with their sources.
//!
//! Beside each `NAME.wasm` is `NAME.sources`, a digest of the files that it was built from. That lets
//! a plain `cargo test`, with no Wasm toolchain, notice a stale module.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use sealpipe_builder::Toolchain;
use sha2::{Digest, Sha256};

use crate::{target_dir, workspace};

/// Folders of module crates, and where their components go.
const GROUPS: [(&str, &str); 2] = [("transforms", "modules"), ("tests/fixtures", "tests/fixtures")];
const MAX_TOTAL_BYTES: u64 = 10_000_000;

struct Module {
    name: String,
    crate_dir: PathBuf,
    wasm: PathBuf,
}

/// Returns whether all is well.
pub fn rebuild(names: &[String], check: bool) -> anyhow::Result<bool> {
    let modules = all()?;
    for name in names {
        ensure!(modules.iter().any(|module| module.name == *name), "no module is named `{name}`");
    }
    let toolchain = Toolchain::find()?;
    let mut all_current = true;
    for module in modules.iter().filter(|module| names.is_empty() || names.contains(&module.name)) {
        let wasm =
            sealpipe_builder::build(&toolchain, &module.crate_dir, &target_dir().join("modules"))?;
        let summary = format!(
            "{} ({} bytes, sha256:{})",
            module.name,
            wasm.len(),
            hex::encode(Sha256::digest(&wasm))
        );
        let files =
            [(module.wasm.clone(), wasm), (module.stamp(), module.sources_digest()?.into_bytes())];
        let stale: Vec<_> = files
            .iter()
            .filter(|(path, built)| fs::read(path).ok().as_ref() != Some(built))
            .collect();
        if stale.is_empty() {
            println!("current: {summary}");
        } else if check {
            println!("STALE: {summary}; run `cargo xtask modules`");
            all_current = false;
        } else {
            stale.iter().try_for_each(|(path, built)| fs::write(path, built))?;
            println!("rebuilt: {summary}");
        }
    }
    let total: u64 = modules
        .iter()
        .filter_map(|module| module.wasm.metadata().ok())
        .map(|file| file.len())
        .sum();
    ensure!(
        total <= MAX_TOTAL_BYTES,
        "the modules take {total} bytes together, and may take {MAX_TOTAL_BYTES}"
    );
    Ok(all_current)
}

fn all() -> anyhow::Result<Vec<Module>> {
    let mut modules = Vec::new();
    for (crates, output) in GROUPS {
        for crate_dir in sorted_entries(&workspace().join(crates))? {
            if let Some(name) =
                crate_dir.file_name().filter(|_| crate_dir.join("module.toml").exists())
            {
                let name = name.to_string_lossy().into_owned();
                modules.push(Module {
                    wasm: workspace().join(output).join(format!("{name}.wasm")),
                    name,
                    crate_dir,
                });
            }
        }
    }
    Ok(modules)
}

impl Module {
    fn stamp(&self) -> PathBuf {
        self.wasm.with_extension("sources")
    }

    fn sources_digest(&self) -> anyhow::Result<String> {
        let mut files = BTreeSet::new();
        collect_crate(&self.crate_dir, &mut files)?;
        let mut digest = Sha256::new();
        for file in files {
            digest.update(file.strip_prefix(workspace())?.as_os_str().as_encoded_bytes());
            digest.update(Sha256::digest(fs::read(&file)?));
        }
        Ok(hex::encode(digest.finalize()) + "\n")
    }
}

/// The files of a crate and of the workspace's crates that it depends on.
fn collect_crate(crate_dir: &Path, files: &mut BTreeSet<PathBuf>) -> anyhow::Result<()> {
    collect_files(crate_dir, files)?;
    let read = |dir: &Path| {
        anyhow::Ok(fs::read_to_string(dir.join("Cargo.toml"))?.parse::<toml::Table>()?)
    };
    let (root, manifest) = (read(workspace())?, read(crate_dir)?);
    for name in manifest["dependencies"].as_table().into_iter().flat_map(toml::Table::keys) {
        let shared = root["workspace"]["dependencies"].get(name);
        if let Some(path) = shared.and_then(|dependency| dependency.get("path")?.as_str()) {
            collect_crate(&workspace().join(path), files)?;
        }
    }
    Ok(())
}

fn collect_files(dir: &Path, files: &mut BTreeSet<PathBuf>) -> anyhow::Result<()> {
    for path in sorted_entries(dir)? {
        if path.file_stem().is_some_and(|stem| stem == "tests" || stem == "fuzz") {
            continue;
        } else if path.is_dir() {
            collect_files(&path, files)?;
        } else if path
            .extension()
            .is_some_and(|kind| ["rs", "toml", "wit", "json"].iter().any(|known| kind == *known))
        {
            files.insert(path);
        }
    }
    Ok(())
}

fn sorted_entries(dir: &Path) -> anyhow::Result<BTreeSet<PathBuf>> {
    let entries = fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

#[test]
fn the_checked_in_modules_were_built_from_these_sources() {
    let modules = all().unwrap();
    assert!(!modules.is_empty());
    for module in modules {
        let stamp = fs::read_to_string(module.stamp()).unwrap_or_default();
        assert_eq!(
            stamp,
            module.sources_digest().unwrap(),
            "{} is stale; run `cargo xtask modules`",
            module.name
        );
    }
}
