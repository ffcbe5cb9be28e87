//! A whole run of the quickstart, with an empty module cache and with a warm one.

use std::fs;
use std::path::Path;

use anyhow::ensure;

use crate::process::{self, count_lines_with, median};

const QUICKSTART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/quickstart");

pub fn run(sealpipe: &Path, runs: usize) -> anyhow::Result<()> {
    let home = tempfile::tempdir()?;
    println!("| Quickstart | Wall ms | CPU ms | Peak MiB |\n|---|---|---|---|");
    for (label, is_cold) in [("Empty module cache", true), ("Warm", false)] {
        let run = || {
            if is_cold && home.path().join("cache").exists() {
                fs::remove_dir_all(home.path().join("cache"))?;
            }
            let dir = tempfile::tempdir()?;
            for name in ["pipeline.toml", "sample.ndjson"] {
                fs::copy(Path::new(QUICKSTART).join(name), dir.path().join(name))?;
            }
            std::os::unix::fs::symlink(
                format!("{QUICKSTART}/policies"),
                dir.path().join("policies"),
            )?;
            let mut command = process::command(sealpipe, dir.path(), "run --once pipeline.toml");
            command.env("XDG_CACHE_HOME", home.path().join("cache"));
            let cost = process::run(command.env("XDG_STATE_HOME", home.path().join("state")))?;
            let lines = |name| count_lines_with(&dir.path().join(name), "");
            let out = lines("out/events.ndjson")? + lines("out/rejected.ndjson")?;
            ensure!(out == lines("sample.ndjson")?, "the quickstart lost events");
            Ok(cost)
        };
        let cost = median(runs, |cost| cost.wall, run)?;
        let (wall, cpu) = (cost.wall.as_millis(), cost.cpu.as_millis());
        println!("| {label} | {wall} | {cpu} | {} |", cost.peak_mib);
    }
    println!();
    Ok(())
}
