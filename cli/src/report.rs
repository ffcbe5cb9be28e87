//! `sealpipe report`

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use jiff::Timestamp;
use sealpipe_completeness::Status;
use sealpipe_report::{Page, Tally};

use crate::archive::Reading;
use crate::reconcile::{arrival, open_ledger, public_key, read_indexed};

/// Write one HTML page about an archive: integrity, coverage, findings and modules
///
/// The exit status is 1 if the archive is damaged or a population is not shown to be complete.
#[derive(Args)]
pub struct Report {
    /// Where to write the page
    #[arg(long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
    /// Signed populations to check the archive against
    #[arg(long, value_name = "FILE", num_args = 1..)]
    population: Vec<PathBuf>,
    /// A public key that may have signed a population, besides --key
    #[arg(long, value_name = "FILE")]
    population_key: Vec<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

impl Report {
    pub fn run(self) -> Result<ExitCode> {
        let keys =
            self.population_key.iter().chain(&self.reading.keys.key).map(|path| public_key(path));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let mut ledgers = self
            .population
            .iter()
            .map(|path| open_ledger(path, &keys))
            .collect::<Result<Vec<_>>>()?;
        let mut tally = Tally::default();
        let archive = self.reading.archive()?;
        let verification = read_indexed(&archive, |segment, event| match event {
            Some(event) => {
                tally.event(event);
                ledgers.iter_mut().for_each(|ledger| ledger.observe(event, Some(arrival(segment))));
            }
            None => tally.segment(segment),
        })?;
        let made_at = Timestamp::now();
        let coverage = ledgers
            .into_iter()
            .map(|ledger| ledger.close(made_at, |_| Ok(())))
            .collect::<Result<Vec<_>>>()?;
        let location = self.reading.location.to_string();
        let page = Page {
            location: &location,
            since: archive.since.as_ref(),
            verification: &verification,
            tally: &tally,
            coverage: &coverage,
            made_at,
        };
        fs::write(&self.output, page.to_html())
            .with_context(|| format!("cannot write {}", self.output.display()))?;
        eprintln!("Report written to {}", self.output.display());
        let passed = verification.is_intact()
            && coverage.iter().all(|found| found.control_status == Status::Pass);
        Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
