//! Writes a new module's crate, with a copy of the SDK, so that it builds with nothing but crates.io.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use toml::{Table, Value};

/// Inside a module's folder.
const SDK_DIR: &str = "sealpipe-sdk";
const SDK_FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sdk.rs"));
const WORKSPACE: &str = include_str!("../../Cargo.toml");

const NAME_PLACEHOLDER: &str = "MODULE_NAME";
const TEMPLATE: [(&str, &str); 7] = [
    (".gitignore", include_str!("../template/gitignore")),
    ("Cargo.toml", include_str!("../template/Cargo.toml.in")),
    // Cargo drops what is not used, and the rest are the versions that the SDK was tested with.
    ("Cargo.lock", include_str!("../../Cargo.lock")),
    ("module.toml", include_str!("../template/module.toml")),
    ("src/lib.rs", include_str!("../template/src/lib.rs")),
    ("pipeline.toml", include_str!("../template/pipeline.toml")),
    ("events.ndjson", include_str!("../template/events.ndjson")),
];

/// The folder's name becomes the module's.
pub fn scaffold(dir: &Path) -> anyhow::Result<()> {
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
    ensure!(
        name.len() <= 64
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(is_plain),
        "{name:?} cannot be a module's name\n  fix: use up to 64 lower-case letters, digits, `-` and `_`, and start with a letter"
    );
    ensure!(
        !fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()),
        "{} is not empty\n  fix: name a new folder",
        dir.display()
    );
    for (path, text) in TEMPLATE {
        write(&dir.join(path), &text.replace(NAME_PLACEHOLDER, &name))?;
    }
    provide_sdk(dir)
}

/// Writes the SDK into a crate that asks for it there and lacks it. One that is there is left alone.
pub fn provide_sdk(crate_dir: &Path) -> anyhow::Result<()> {
    let (dir, manifest) = (crate_dir.join(SDK_DIR), crate_dir.join("Cargo.toml"));
    let is_wanted =
        fs::read_to_string(manifest).is_ok_and(|text| text.contains(&format!("{SDK_DIR}/sdk")));
    if !is_wanted || dir.join("Cargo.toml").exists() {
        return Ok(());
    }
    SDK_FILES.iter().try_for_each(|(path, text)| write(&dir.join(path), text))?;
    write(&dir.join("Cargo.toml"), &sdk_workspace()?)
}

/// Our own workspace, cut down to what the SDK's crates inherit from it.
fn sdk_workspace() -> anyhow::Result<String> {
    let manifests =
        SDK_FILES.iter().filter_map(|(path, text)| Some((path.strip_suffix("/Cargo.toml")?, text)));
    let members: Vec<_> = manifests.clone().map(|(member, _)| member).collect();
    let inherited: BTreeSet<_> = manifests
        .flat_map(|(_, text)| text.lines())
        .filter_map(|line| line.split([' ', '.']).next())
        .collect();
    let mut root: Table = WORKSPACE.parse()?;
    root.retain(|key, _| key == "workspace");
    let workspace = root["workspace"].as_table_mut().expect("it is a table");
    workspace.remove("default-members");
    workspace.insert("members".into(), members.into());
    if let Some(Value::Table(dependencies)) = workspace.get_mut("dependencies") {
        dependencies.retain(|name, _| inherited.contains(name));
    }
    Ok(root.to_string())
}

fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    let written =
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    written.with_context(|| format!("cannot write {}", path.display()))
}
