//! Events a second on one core against two. It needs Linux's `taskset`.

use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};

use crate::matrix::FILE_SOURCE;
use crate::process::{self, count_lines_with, median};
use crate::site::{Module, Site, file_sink};
use crate::traffic::{CORPUS, Generator, Kind, Traffic};

const EVIDENCE: &str = include_str!("../../../examples/bench/evidence.toml");
/// Times the matrix's usual volume, so that start-up counts for little.
const VOLUME: usize = 4;

pub fn run(sealpipe: &Path, bytes: usize, runs: usize) -> anyhow::Result<()> {
    let cores = allowed_cores().context("this needs Linux")?;
    ensure!(cores.len() >= 2, "this needs two cores; name the other benchmarks to run them alone");
    let site = Site::new(sealpipe)?;
    fs::write(site.path("evidence.toml"), EVIDENCE)?;
    let chain = [
        format!("[sources.in]\n{FILE_SOURCE}\n"),
        site.transform(Module::ChainVerifier, "in"),
        file_sink("out", "chain-verifier", "out"),
        file_sink("findings", "*.findings", "findings"),
    ];
    site.configure("chain", &chain.concat())?;

    println!("| Workload | Events a second, one core | Two cores | Ratio |\n|---|---|---|---|");
    for (workload, traffic) in [("evidence", Traffic::Calls), ("chain", Traffic::Turns)] {
        let counts = Generator::new(&site, traffic, 1400, Kind::Clean)?.corpus(bytes * VOLUME)?;
        let pinned = |cores: &[usize], verb: &str| {
            site.clear()?;
            let list: Vec<_> = cores.iter().map(usize::to_string).collect();
            let mut command = process::command("taskset".as_ref(), &site.path(""), "--cpu-list");
            command.arg(list.join(",")).arg(sealpipe).args(verb.split(' '));
            command.arg(format!("{workload}.toml")).envs([
                ("DATA_DIR", "run/data"),
                ("INPUT", CORPUS),
                ("OUTPUT", "run/out.ndjson"),
                ("REJECTS", "run/rejected.ndjson"),
                ("AIDEFEND_LOG_HMAC_KEY", &"0".repeat(64)),
            ]);
            process::run(&mut command)
        };
        pinned(&cores, "validate")?;
        let rate = |cores| {
            let run = || {
                let cost = pinned(cores, "run --once")?;
                let verdict = traffic.verdict(Kind::Clean).unwrap_or_default();
                let out = count_lines_with(&site.path("run/out.ndjson"), "")?;
                let findings = count_lines_with(&site.path("run/findings.ndjson"), verdict)?;
                ensure!(
                    (out, findings) == (counts.events, counts.findings),
                    "{workload} lost events"
                );
                Ok(cost)
            };
            anyhow::Ok(
                counts.events as f64 / median(runs, |cost| cost.wall, run)?.wall.as_secs_f64(),
            )
        };
        let (one, two) = (rate(&cores[..1])?, rate(&cores[..2])?);
        println!("| {workload} | {one:.0} | {two:.0} | {:.2} |", two / one);
    }
    println!();
    Ok(())
}

/// From a list such as `0-3,8`.
fn allowed_cores() -> Option<Vec<usize>> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    Some(list.trim().split(',').filter_map(range).flatten().collect())
}
