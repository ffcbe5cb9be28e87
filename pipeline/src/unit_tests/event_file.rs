//! Checks a JSONL file of security events with the real validator, for the control's report.
//!
//! - Only LF and CRLF end a line, and a blank line is a failure, as the control has it.
//! - Memory is bounded by a batch and the policy's limit on the report's lists.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use sealpipe_core::{Events, Limits, Outlet, Transform};
use sealpipe_evidence::reports::{FileDigest, Provenance, ValidationReport};
use sealpipe_json::Indexer;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{VALIDATOR, files_of, provenance};
use crate::topology::ALERTS;
use crate::{Keys, Plan, Services, SingleModule};

const SCHEMA: &str = "aidefend.ai_security_event.v1";
const BOM: &[u8] = "\u{feff}".as_bytes();
const MAX_BATCH_LINES: usize = 4096;

/// `policy` must be signed by one of `policy_keys`.
pub fn validate_security_events(
    path: &Path,
    policy: &Path,
    policy_keys: &[PathBuf],
    services: &Services,
) -> anyhow::Result<(ValidationReport, Provenance)> {
    let mut module = SingleModule::new(VALIDATOR, &[]);
    module.trust_policies(policy_keys).set("policy", policy.to_string_lossy());
    module.set("builtin_schemas", SCHEMA).set("default_schema", SCHEMA);
    let plan = Plan::build(module.between_stdio(false)?, services, Keys::Ephemeral)?;
    let validator = plan.transform(SingleModule::NAME).expect("the config has this transform");
    let verified = files_of(&plan, SingleModule::NAME).first().expect("the config has a policy");
    let bounds: Value =
        serde_json::from_slice(verified.contents.strip_prefix(BOM).unwrap_or(&verified.contents))?;
    let max_listed =
        bounds["validation_findings_max_count"].as_u64().expect("the module checked it");

    let mut report = ValidationReport::new(max_listed.try_into().unwrap_or(usize::MAX));
    let unreadable = || format!("cannot read {}", path.display());
    let file = File::open(path).with_context(unreadable)?;
    let mut lines = Lines { reader: BufReader::new(Digesting(file, Sha256::new())), number: 0 };
    while let Some(batch) = lines.next_batch().with_context(unreadable)? {
        judge(batch, &*validator, &mut report)?;
    }
    let sha256 = hex::encode(lines.reader.into_inner().1.finalize());
    let inputs = vec![FileDigest { path: path.display().to_string(), sha256 }];
    Ok((report, Provenance { inputs, ..provenance(&plan) }))
}

/// An event's offset is its line's number.
#[derive(Default)]
struct Batch {
    events: Events,
    failures: BTreeMap<u64, String>,
}

fn judge(
    batch: Batch,
    validator: &dyn Transform,
    report: &mut ValidationReport,
) -> anyhow::Result<()> {
    let Batch { events, mut failures } = batch;
    let outputs = validator.apply(&Arc::new(events))?;
    failures.extend(outputs.rejects.into_iter().map(|reject| (reject.offset, reject.message)));
    failures.into_iter().for_each(|(line, error)| report.add_failure(line, error));
    // The only alert about an event that passes is for its missing chain of custody.
    let alerts = outputs.named.iter().filter(|(output, _)| output == ALERTS);
    let alerted: Vec<_> =
        alerts.flat_map(|(_, alerts)| (0..alerts.len()).map(|at| alerts.offset(at))).collect();
    for (at, event) in outputs.events.documents().roots().enumerate() {
        let lacks_custody = alerted.binary_search(&outputs.events.offset(at)).is_ok();
        let id = event.get("event_id").filter(|_| lacks_custody);
        report.add_valid(id.and_then(|id| Some(id.as_str()?.into_owned())));
    }
    Ok(())
}

struct Lines {
    reader: BufReader<Digesting>,
    number: u64,
}

impl Lines {
    fn next_batch(&mut self) -> io::Result<Option<Batch>> {
        let limits = Limits::default();
        let max_bytes = limits.max_event_bytes.bytes();
        // Enough for the longest line with all that may stand around it, and to see that one is longer.
        let room = max_bytes + BOM.len() + "\r\n".len() + 1;
        let (mut batch, mut indexer, mut line) =
            (Batch::default(), Indexer::new(limits.max_depth), Vec::new());
        let first = self.number;
        while batch.events.ndjson().len() < Outlet::BATCH_BYTES
            && batch.failures.len() < MAX_BATCH_LINES
        {
            line.clear();
            if self.reader.by_ref().take(room as u64).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            if !line.ends_with(b"\n") {
                self.reader.skip_until(b'\n')?;
            }
            self.number += 1;
            let text = line.strip_suffix(b"\n").unwrap_or(&line);
            let text = text.strip_suffix(b"\r").unwrap_or(text);
            let text = text.strip_prefix(BOM).filter(|_| self.number == 1).unwrap_or(text);
            if let Err(error) =
                batch.events.push_with(&mut indexer, max_bytes, self.number, |out| out.extend(text))
            {
                let is_blank = text.trim_ascii().is_empty();
                let error = if is_blank { "the line is blank".into() } else { error.to_string() };
                batch.failures.insert(self.number, error);
            }
        }
        Ok((self.number > first).then_some(batch))
    }
}

/// The digest is of the very bytes that were judged.
struct Digesting(File, Sha256);

impl Read for Digesting {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.update(&buffer[..count]))
    }
}
