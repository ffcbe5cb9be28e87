//! `sealpipe test`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use clap::{ArgGroup, Args};
use sealpipe_evidence::reports::{RedactionReport, SchemaReport, Traced};
use sealpipe_pipeline::{Services, TestResult, TestRun, run_tests};

use crate::config_path::ConfigPath;
use crate::schema_report::ReportWriter;

/// Run the tests that a config declares, through its real modules
///
/// No source, sink or data_dir is touched. The exit status is 1 if a test fails, if there are no
/// tests, or if a report that was asked for says FAIL.
#[derive(Args)]
#[command(group(ArgGroup::new("reports").multiple(true)))]
pub struct Test {
    #[command(flatten)]
    path: ConfigPath,
    /// Write the redaction-test report here
    #[arg(long, value_name = "FILE", group = "reports")]
    redaction_report: Option<PathBuf>,
    /// Write the schema-conformance report here
    #[arg(long, value_name = "FILE", group = "reports")]
    schema_report: Option<PathBuf>,
    /// Sign each report with this private key; its password comes from COSIGN_PASSWORD or a prompt
    #[arg(long, value_name = "FILE", requires = "reports")]
    key: Option<PathBuf>,
}

impl Test {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        ensure!(
            self.redaction_report.is_none() || self.redaction_report != self.schema_report,
            "both reports would go to one file\n  fix: name two files"
        );
        let config = self.path.find()?;
        let writer = ReportWriter::new(self.key.as_deref(), [&config])?;
        let TestRun { results, provenance } =
            tokio::runtime::Runtime::new()?.block_on(run_tests(&config, &Services::new()?))?;
        let mut passed = print(&results)?;
        if results.is_empty() {
            let config = config.display();
            eprintln!("error: {config} declares no tests\n  fix: add a [[tests]] table");
            passed = false;
        }
        let mut shortfalls = Vec::new();
        if let Some(path) = &self.redaction_report {
            let report =
                RedactionReport::new(results.iter().map(|test| test.redaction.clone()).collect());
            writer.write(path, &Traced { report: &report, provenance: &provenance })?;
            shortfalls.extend(report.shortfalls.into_iter().map(|shortfall| (path, shortfall)));
        }
        if let Some(path) = &self.schema_report {
            let report =
                SchemaReport::new(results.iter().map(|test| test.schema.clone()).collect());
            writer.write(path, &Traced { report: &report, provenance: &provenance })?;
            shortfalls.extend(report.shortfalls.into_iter().map(|shortfall| (path, shortfall)));
        }
        for (path, shortfall) in &shortfalls {
            eprintln!("{} says FAIL: {shortfall}", path.display());
        }
        Ok(if passed && shortfalls.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Returns whether all passed.
fn print(results: &[TestResult]) -> io::Result<bool> {
    let mut out = io::stdout().lock();
    for TestResult { name, failures, .. } in results {
        writeln!(out, "test {name} ... {}", if failures.is_empty() { "passed" } else { "FAILED" })?;
        failures.iter().try_for_each(|failure| writeln!(out, "    {failure}"))?;
    }
    let failed = results.iter().filter(|result| !result.failures.is_empty()).count();
    writeln!(out, "{} passed, {failed} failed", results.len() - failed)?;
    Ok(failed == 0)
}
