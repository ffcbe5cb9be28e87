//! Times each case that the filters choose, prints a table, and names the worst gaps.

mod case;
mod commands;
mod pipeline;
mod services;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::ensure;

pub use self::case::Filters;
use self::case::{Case, Volume};
use self::commands::Command;
pub use self::pipeline::FILE_SOURCE;
use crate::process::{Cost, median};
use crate::site::Site;
use crate::traffic::{Counts, Generator};

const GAPS_NAMED: usize = 5;

struct Figures {
    counts: Counts,
    cost: Cost,
}

impl Figures {
    fn nanos_a_byte(&self) -> f64 {
        self.cost.cpu.as_nanos() as f64 / self.counts.bytes as f64
    }
}

pub fn run(sealpipe: &Path, filters: &Filters, bytes: usize, runs: usize) -> anyhow::Result<()> {
    let cases: Vec<_> = filters.cases().into_iter().collect();
    let mut results = BTreeMap::<Case, Figures>::new();
    println!(
        "| Case | Events | Bytes each | CPU µs an event | CPU ns a byte | Against files | Wall s | Peak MiB |\n{}|",
        "|---".repeat(8)
    );
    let corpus_of = |case: &Case| (case.volume, case.kind, case.size, case.traffic());
    for group in cases.chunk_by(|one, other| corpus_of(one) == corpus_of(other)) {
        let ((volume, kind, size, traffic), site) = (corpus_of(&group[0]), Site::new(sealpipe)?);
        let counts =
            Generator::new(&site, traffic, size as usize, kind)?.corpus(bytes * volume as usize)?;
        for &case in group {
            match measure(&site, case, counts, runs) {
                Ok(cost) => {
                    results.insert(case, Figures { counts, cost });
                    print_row(case, &results);
                }
                Err(error) => println!("| {case} | FAILED: {error:#} |"),
            }
        }
    }
    print_gaps(&results);
    ensure!(results.len() == cases.len(), "{} cases failed", cases.len() - results.len());
    Ok(())
}

fn measure(site: &Site, case: Case, counts: Counts, runs: usize) -> anyhow::Result<Cost> {
    if case.command == Command::Run {
        return median(
            runs,
            |cost| cost.cpu,
            || site.clear().and_then(|()| pipeline::run(site, case, counts)),
        );
    }
    site.clear()?;
    median(runs, |cost| cost.cpu, case.command.prepare(site, case, counts)?)
}

fn print_row(case: Case, results: &BTreeMap<Case, Figures>) {
    let figures @ Figures { counts, cost } = &results[&case];
    let between_files = results.get(&case.between_files()).filter(|_| case != case.between_files());
    let ratio = between_files.map(|files| cost.cpu.div_duration_f64(files.cost.cpu));
    println!(
        "| {case} | {} | {} | {:.1} | {:.1} | {} | {:.2} | {} |",
        counts.events,
        counts.bytes / counts.events,
        cost.cpu.as_secs_f64() * 1e6 / counts.events as f64,
        figures.nanos_a_byte(),
        ratio.map_or_else(String::new, |ratio| format!("{ratio:.2}")),
        cost.wall.as_secs_f64(),
        cost.peak_mib,
    );
}

fn print_gaps(results: &BTreeMap<Case, Figures>) {
    let growth = |of: fn(&Figures) -> f64| {
        let tenfold = results.iter().filter(|(case, _)| case.volume == Volume::Tenfold);
        let against_usual = |(case, figures): (&Case, _)| {
            Some((*case, of(figures) / of(results.get(&Case { volume: Volume::Usual, ..*case })?)))
        };
        tenfold.filter_map(against_usual).collect()
    };
    println!();
    let costs = results.iter().map(|(case, figures)| (*case, figures.nanos_a_byte())).collect();
    print_worst("The most CPU ns a byte", costs);
    print_worst(
        "At ten times the volume, CPU a byte is multiplied by",
        growth(Figures::nanos_a_byte),
    );
    print_worst("And peak memory by", growth(|figures| figures.cost.peak_mib as f64));
}

fn print_worst(title: &str, mut figures: Vec<(Case, f64)>) {
    figures.sort_by(|one, other| other.1.total_cmp(&one.1));
    let worst =
        figures.iter().take(GAPS_NAMED).map(|(case, figure)| format!("{figure:.2} ({case})"));
    if !figures.is_empty() {
        println!("- {title}: {}", worst.collect::<Vec<_>>().join("; "));
    }
}
