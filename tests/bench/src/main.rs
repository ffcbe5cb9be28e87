//! `cargo xtask bench`: times the real binary on generated input, and checks what it gave.

mod cores;
mod detectors;
mod gates;
mod matrix;
mod measure;
mod process;
mod reconcile;
mod site;
mod soak;
mod start;
mod text;
mod traffic;

use std::env;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use crate::matrix::Filters;
use crate::measure::Subject;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", args_override_self = true)]
struct Arguments {
    /// The binary to time
    #[arg(long, value_name = "FILE")]
    sealpipe: PathBuf,
    /// For the input [default: a fresh one]
    #[arg(long)]
    seed: Option<u64>,
    /// Start a Redis for the state of `turns`, `gates` and `conversations`, and count its CPU time too
    #[arg(long)]
    redis: bool,
    /// How long `soak` runs. Its verdict needs 20, since state is swept every ten
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
    minutes: u64,
    /// [default: start, cores and matrix, or with a filter the matrix alone]
    benchmarks: Vec<Benchmark>,
    /// The usual volume of a case's input
    #[arg(long, default_value_t = 70, value_parser = clap::value_parser!(u16).range(1..))]
    megabytes: u16,
    /// How often each case runs, unless it takes over 3 s. The run with the median time is shown
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// Modules, sources, sinks and commands, on input of each size, kind and volume
    Matrix,
    /// Events a second on one core and on two
    Cores,
    /// The quickstart with an empty module cache, and with a warm one
    Start,
    /// CPU for each turn, against one native Ed25519 verification
    Turns,
    /// CPU for each gate event, against the same, with windows of 10 and 10,000 events
    Gates,
    /// Peak memory with a million open conversations
    Conversations,
    /// Peak memory of `reconcile` with ten million ids
    Reconcile,
    /// A long run with every detector, reloads and outages, which fails unless its resources level off
    Soak,
}

fn main() -> anyhow::Result<()> {
    if let Some(notes) = env::var_os(process::NOTES_VARIABLE) {
        return process::wait_and_note(notes.as_ref(), &env::args_os().skip(1).collect::<Vec<_>>());
    }
    let Arguments { sealpipe, seed, redis, minutes, mut benchmarks, megabytes, runs, filters } =
        Arguments::parse();
    let sealpipe = Subject { path: sealpipe.canonicalize()?, on_redis: redis };
    let seed = seed.unwrap_or_else(|| fastrand::u64(..));
    fastrand::seed(seed);
    println!("Seed {seed}\n");
    if benchmarks.is_empty() {
        if filters == Filters::default() {
            benchmarks.extend([Benchmark::Start, Benchmark::Cores]);
        }
        benchmarks.push(Benchmark::Matrix);
    }
    let (bytes, runs) = (usize::from(megabytes) * 1_000_000, usize::from(runs));
    for benchmark in benchmarks {
        match benchmark {
            Benchmark::Matrix => matrix::run(&sealpipe.path, &filters, bytes, runs)?,
            Benchmark::Cores => cores::run(&sealpipe.path, bytes, runs)?,
            Benchmark::Start => start::run(&sealpipe.path, runs)?,
            Benchmark::Turns => detectors::turns(&sealpipe)?,
            Benchmark::Gates => gates::run(&sealpipe)?,
            Benchmark::Conversations => detectors::conversations(&sealpipe)?,
            Benchmark::Reconcile => reconcile::run(&sealpipe.path)?,
            Benchmark::Soak => soak::run(&sealpipe.path, minutes)?,
        }
    }
    Ok(())
}
