//! `archive verify-spans`

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use sealpipe_archive::Item;
use sealpipe_pipeline::{SingleModule, SpanCheck, SpanReport};
use serde_json::json;

use crate::archive::Reading;

/// Make the GenAI spans of the archive's events again, and compare them with those that arrived
#[derive(Args)]
pub struct VerifySpans {
    /// What the back end received, as OTLP/JSON or as sealpipe's span events; repeat it for more
    #[arg(long, value_name = "FILE", required = true)]
    spans: Vec<PathBuf>,
    /// The mapper: a built-in module, the path of a signed .wasm file, or an oci:// reference
    #[arg(long, value_name = "MODULE", default_value = "genai-spans")]
    mapper: String,
    /// A public key that may have signed the mapper
    #[arg(long, value_name = "FILE")]
    mapper_key: Vec<PathBuf>,
    /// One of the mapper's options, as in the pipeline's config: --set provider=openai
    #[arg(long, value_name = "OPTION=VALUE")]
    set: Vec<String>,
    /// An attribute that is added on the way to the back end; repeat it for more
    #[arg(long, value_name = "NAME")]
    ignore_attribute: Vec<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

impl VerifySpans {
    pub fn run(self) -> Result<bool> {
        let mut mapper = SingleModule::new(&self.mapper, &self.mapper_key);
        self.set.iter().try_for_each(|option| mapper.assign(option))?;
        let mut check = SpanCheck::new(&mapper, self.ignore_attribute)?;
        for path in &self.spans {
            let read = File::open(path).map_err(Into::into).and_then(|it| check.add_received(it));
            read.with_context(|| format!("cannot read the spans in {}", path.display()))?;
        }
        let archive = self.reading.archive()?.read(|item| match item {
            Item::Event(event) => check.add_event(event),
            Item::Segment { .. } => Ok(()),
        })?;
        let (spans, mut out) = (check.finish()?, io::stdout().lock());
        let passed = archive.is_intact() && spans.agrees();
        if self.json {
            writeln!(out, "{}", json!({"passed": passed, "spans": spans, "archive": archive}))?;
        } else {
            archive
                .faults
                .iter()
                .try_for_each(|it| writeln!(out, "the archive is damaged: {it}"))?;
            describe(&spans, passed, &mut out)?;
        }
        Ok(passed)
    }
}

fn describe(report: &SpanReport, passed: bool, out: &mut impl Write) -> io::Result<()> {
    let SpanReport { rebuilt, received, fault_count, rejected_events, .. } = report;
    for fault in &report.faults {
        writeln!(out, "{}: trace {} span {}", fault.kind, fault.trace_id, fault.span_id)?;
    }
    let verdict = if passed { "Verified OK" } else { "FAILED" };
    writeln!(
        out,
        "{verdict}: spans rebuilt {rebuilt}, received {received}, at fault {fault_count}"
    )?;
    writeln!(out, "rebuilt:  {}\nreceived: {}", report.rebuilt_sha256, report.received_sha256)?;
    writeln!(out, "mapper:   {}", report.mapper_sha256)?;
    if *rejected_events > 0 {
        writeln!(
            out,
            "note: events that the mapper rejects, and that have no span: {rejected_events}"
        )?;
    }
    Ok(())
}
