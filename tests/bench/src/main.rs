//! `cargo xtask bench`: times the real binary on generated input, and checks what it gave.

mod detectors;
mod gates;
mod measure;
mod reconcile;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use crate::measure::Subject;

#[derive(Parser)]
struct Arguments {
    /// The binary to time
    #[arg(long)]
    sealpipe: PathBuf,
    /// Start a Redis for the detectors' state, and count its CPU time too
    #[arg(long)]
    redis: bool,
    /// Only these; by default, all
    benchmarks: Vec<Benchmark>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// CPU for each turn, against one native Ed25519 verification
    Turns,
    /// CPU for each gate event, against the same, with windows of 10 and 10,000 events
    Gates,
    /// Peak memory with a million open conversations
    Conversations,
    /// Peak memory of `reconcile` with ten million ids
    Reconcile,
}

fn main() -> anyhow::Result<()> {
    let Arguments { sealpipe, redis, benchmarks } = Arguments::parse();
    let sealpipe = Subject { path: sealpipe.canonicalize()?, on_redis: redis };
    for benchmark in if benchmarks.is_empty() { Benchmark::value_variants() } else { &benchmarks } {
        match benchmark {
            Benchmark::Turns => detectors::turns(&sealpipe)?,
            Benchmark::Gates => gates::run(&sealpipe)?,
            Benchmark::Conversations => detectors::conversations(&sealpipe)?,
            Benchmark::Reconcile => reconcile::run(&sealpipe.path)?,
        }
    }
    Ok(())
}
