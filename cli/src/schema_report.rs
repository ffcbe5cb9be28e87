//! `sealpipe schema-report`, and the writing and signing of every report.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Args;
use sealpipe_evidence::reports::{ControlStatus, Traced};
use sealpipe_pipeline::{Services, validate_security_events};
use sealpipe_policy::{PrivateKey, default_bundle_path};
use serde::Serialize;

/// Validate a JSONL file of aidefend.ai_security_event.v1 events, and write the validation report
///
/// The exit status is 1 unless the report says PASS.
#[derive(Args)]
pub struct SchemaReport {
    /// One event a line
    events: PathBuf,
    /// The schema's bounds, signed in FILE.sigstore.json
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// A public key that may have signed the policy
    #[arg(long, value_name = "FILE", required = true)]
    policy_key: Vec<PathBuf>,
    /// Write the report here rather than to stdout
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Sign the report with this private key; its password comes from COSIGN_PASSWORD or a prompt
    #[arg(long, value_name = "FILE", requires = "output")]
    key: Option<PathBuf>,
}

impl SchemaReport {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let inputs = [&self.events, &self.policy].into_iter().chain(&self.policy_key);
        let writer = ReportWriter::new(self.key.as_deref(), inputs)?;
        let (report, provenance) = validate_security_events(
            &self.events,
            &self.policy,
            &self.policy_key,
            &Services::new()?,
        )?;
        let traced = Traced { report: &report, provenance: &provenance };
        match &self.output {
            Some(path) => writer.write(path, &traced)?,
            None => io::stdout().write_all(&text_of(&traced)?)?,
        }
        eprintln!(
            "{} valid, {} of them with no chain of custody; {} invalid",
            report.validated_event_count, report.missing_custody_count, report.schema_failure_count
        );
        let passed = report.control_status == ControlStatus::Pass;
        Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

pub struct ReportWriter {
    key: Option<PrivateKey>,
    /// Files that no report may replace.
    inputs: Vec<PathBuf>,
}

impl ReportWriter {
    pub fn new<'a>(
        key: Option<&'a Path>,
        inputs: impl IntoIterator<Item = &'a PathBuf>,
    ) -> anyhow::Result<Self> {
        let inputs = inputs.into_iter().map(PathBuf::as_path).chain(key);
        Ok(Self {
            inputs: inputs.filter_map(|path| path.canonicalize().ok()).collect(),
            key: key.map(crate::signing::private_key).transpose()?,
        })
    }

    pub fn check_is_no_input(&self, path: &Path) -> anyhow::Result<()> {
        let is_input = path.canonicalize().is_ok_and(|path| self.inputs.contains(&path));
        ensure!(
            !is_input,
            "the report would overwrite {}\n  fix: name another file",
            path.display()
        );
        Ok(())
    }

    /// With a key, the signature goes in `PATH.sigstore.json`.
    pub fn write(&self, path: &Path, report: &impl Serialize) -> anyhow::Result<()> {
        self.check_is_no_input(path)?;
        let text = text_of(report)?;
        let bundle = self.key.as_ref().map(|key| key.bundle_for(&text)).transpose()?;
        let write = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, &text)?;
            bundle.as_ref().map_or(Ok(()), |bundle| fs::write(default_bundle_path(path), bundle))
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        let state = if bundle.is_some() { "signed" } else { "not signed, since no key was given" };
        eprintln!("Written to {} ({state})", path.display());
        Ok(())
    }
}

fn text_of(report: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    serde_json::to_string_pretty(report).map(|text| (text + "\n").into_bytes())
}
