//! `cargo xtask conformance [--redis] DIR [NAME…]`: each line of `DIR/NAME.ndjson` is one case.

mod canary;
mod canonical_js;
mod canonical_json;
mod case;
mod event_schema;
mod gate_correlation;
mod harness;
#[cfg(test)]
mod json_schema;
mod mcp_lifecycle;
mod rag_chunk;
mod redactor;
mod stream;
mod turn_chain;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, anyhow};
use sealpipe_deployment::redis::Redis;

use crate::case::Case;
use crate::harness::Harness;

/// An error means that the case failed.
type Runner = fn(&Harness, &Case) -> anyhow::Result<()>;

const RUNNERS: &[(&str, Runner)] = &[
    ("canary", canary::run),
    ("turn_chain", turn_chain::run),
    ("canonical_js", canonical_js::run),
    ("canonical_json", canonical_json::run),
    ("event_schema", event_schema::run),
    ("gate_correlation", gate_correlation::run),
    ("mcp_lifecycle", mcp_lifecycle::run),
    ("rag_chunk", rag_chunk::run),
    ("redactor", redactor::run),
];

fn main() -> anyhow::Result<ExitCode> {
    let mut arguments = env::args().skip(1).peekable();
    let redis = arguments.next_if_eq("--redis").map(|_| Redis::start());
    let dir = PathBuf::from(
        arguments.next().context("usage: cargo xtask conformance [--redis] DIR [NAME…]")?,
    );
    let mut names: Vec<_> = arguments.collect();
    if names.is_empty() {
        names = vector_files(&dir)?;
    }
    let harness = Harness { redis, ..Harness::new()? };
    let (mut passed, mut failed) = (0, 0);
    for name in names {
        let path = dir.join(format!("{name}.ndjson"));
        let text =
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let runner = RUNNERS.iter().find(|(known, _)| *known == name);
        for line in
            text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim().is_empty())
        {
            let case = Case::parse(line)
                .with_context(|| format!("{} has a line that is not a case", path.display()))?;
            match runner
                .map_or(Err(anyhow!("sealpipe does not implement these vectors")), |(_, run)| {
                    run(&harness, &case)
                }) {
                Ok(()) => passed += 1,
                Err(cause) => {
                    println!("FAILED {name}/{}: {cause:#}", case.name);
                    failed += 1;
                }
            }
        }
    }
    println!("{passed} passed, {failed} failed");
    Ok(if failed == 0 && passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn vector_files(dir: &Path) -> anyhow::Result<Vec<String>> {
    let entries = fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))?;
    let mut names: Vec<_> = entries
        .flatten()
        .filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".ndjson")?.to_owned()))
        .collect();
    names.sort();
    Ok(names)
}
