//! `sealpipe population` and `sealpipe reconcile`.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use jiff::Timestamp;
use sealpipe_archive::{Archive, Head, Item, Manifest as Segment, Report, Signers};
use sealpipe_completeness::{Discrepancy, Ledger, Population, Reconciliation, Status};
use sealpipe_evidence::Digest;
use sealpipe_json::{Indexer, Value};
use sealpipe_objects::Location;
use sealpipe_policy::PublicKey;
use serde::Serialize;
use sha2::{Digest as _, Sha256};

use crate::archive::Access;
use crate::schema_report::ReportWriter;
use crate::signing::usage;

const IDS_SHOWN: usize = 10;

/// Sign a list of the ids that are expected, as LIST.population.json
#[derive(Args)]
pub struct SignPopulation {
    /// One id a line, or {"id": …} with a "deadline" or an "excluded" reason
    list: PathBuf,
    /// The private key; its password comes from COSIGN_PASSWORD or a prompt
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Where an event or a finding holds its id, as a dotted path
    #[arg(long, value_name = "PATH", default_value = "event_id")]
    id_field: String,
    /// Count a detector's findings instead of events, to show that each id was evaluated
    #[arg(long)]
    findings: bool,
    /// An id that is delivered after this is late (RFC 3339)
    #[arg(long, value_name = "TIME")]
    deadline: Option<Timestamp>,
}

impl SignPopulation {
    pub fn run(self) -> Result<ExitCode> {
        let mut population = Population::of(&self.list, &self.id_field)?;
        (population.deadline, population.findings) = (self.deadline, self.findings);
        ReportWriter::new(Some(&self.key), [&self.list])?
            .write(&Population::header_path(&self.list), &population)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Account for every id of a signed population in what was delivered or evaluated
///
/// The exit status is 1 unless the result is PASS.
#[derive(Args)]
#[command(group(ArgGroup::new("delivered").required(true).args(["events", "archive"])))]
pub struct Reconcile {
    /// A signed NAME.population.json
    population: PathBuf,
    /// The public key that signed the population
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// NDJSON files of events or findings; - is stdin
    #[arg(long, value_name = "FILE", num_args = 1..)]
    events: Vec<PathBuf>,
    /// Where those events say when they were delivered, as a dotted path
    #[arg(long, value_name = "PATH", conflicts_with = "archive")]
    time_field: Option<String>,
    /// A sealed archive, which is verified on the way: a folder, or s3://BUCKET/PREFIX
    #[arg(long, value_name = "LOCATION")]
    archive: Option<Location>,
    /// The archive's public keys [default: --key]
    #[arg(long, value_name = "FILE", requires = "archive")]
    archive_key: Vec<PathBuf>,
    /// Read only what was sealed after this head
    #[arg(long, value_name = "HEAD", requires = "archive")]
    since: Option<Head>,
    /// Write the manifest here, and every discrepancy to FILE.ndjson
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Sign the manifest with this private key; its password comes from COSIGN_PASSWORD or a prompt
    #[arg(long, value_name = "FILE", requires = "output")]
    signing_key: Option<PathBuf>,
    #[command(flatten)]
    access: Access,
}

#[derive(Serialize)]
struct Manifest {
    #[serde(flatten)]
    reconciliation: Reconciliation,
    /// What the population was compared with.
    files: Vec<(PathBuf, Digest)>,
    archive: Option<Report>,
    discrepancies_sha256: Option<Digest>,
}

impl Reconcile {
    pub fn run(self) -> Result<ExitCode> {
        let writer = ReportWriter::new(
            self.signing_key.as_deref(),
            self.events.iter().chain([&self.population, &self.key]),
        )?;
        let mut ledger = open_ledger(&self.population, &[public_key(&self.key)?])?;
        let mut files = Vec::new();
        for path in &self.events {
            let input = if path == "-" { File::open("/dev/stdin") } else { File::open(path) };
            let digest = input
                .map_err(Into::into)
                .and_then(|input| ledger.observe_lines(input, self.time_field.as_deref()));
            files.push((
                path.clone(),
                digest.with_context(|| format!("cannot read {}", path.display()))?,
            ));
        }
        let archive = self
            .archive
            .as_ref()
            .map(|location| self.read_archive(location, &mut ledger))
            .transpose()?;

        let list = self.output.as_ref().map(|output| output.with_added_extension("ndjson"));
        let (mut reconciliation, discrepancies_sha256) = close(ledger, list.as_deref(), &writer)?;
        for fault in archive.iter().flat_map(|report| &report.faults) {
            eprintln!("the archive is damaged: {fault}");
            reconciliation.control_status = Status::Fail;
        }
        describe(&reconciliation, &mut io::stdout().lock())?;
        let passed = reconciliation.control_status == Status::Pass;
        if let Some(output) = &self.output {
            writer.write(
                output,
                &Manifest { reconciliation, files, archive, discrepancies_sha256 },
            )?;
        }
        Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn read_archive(&self, location: &Location, ledger: &mut Ledger) -> Result<Report> {
        let keys = if self.archive_key.is_empty() {
            std::slice::from_ref(&self.key)
        } else {
            &self.archive_key
        };
        let signers =
            Signers::new(keys.iter().map(|path| public_key(path)).collect::<Result<Vec<_>>>()?);
        let archive = Archive {
            since: self.since.clone(),
            ..Archive::new(self.access.open(location)?, signers)
        };
        read_indexed(&archive, |segment, event| {
            event.into_iter().for_each(|event| ledger.observe(event, Some(arrival(segment))))
        })
    }
}

pub fn public_key(path: &Path) -> Result<PublicKey> {
    PublicKey::read(path).map_err(usage)
}

/// The first of the keys that signed the population.
pub fn open_ledger(population: &Path, keys: &[PublicKey]) -> Result<Ledger> {
    let mut opened = keys.iter().map(|key| Ledger::open(population, key.clone()));
    let first = opened.next().context("no key was given")?;
    first.or_else(|refusal| opened.flatten().next().ok_or(refusal))
}

/// The earliest that a segment's events can have arrived, so that none is called late in error.
pub fn arrival(segment: &Segment) -> Timestamp {
    segment.contents.written[0]
}

/// Visits each verified segment once with no event, and then with each of its events.
pub fn read_indexed(
    archive: &Archive,
    mut visit: impl FnMut(&Segment, Option<Value<'_>>),
) -> Result<Report> {
    let (mut indexer, mut nodes, mut segment) = (Indexer::new(usize::MAX), Vec::new(), None);
    archive.read(|item| {
        match item {
            Item::Segment { manifest, .. } => visit(segment.insert(manifest.clone()), None),
            Item::Event(text) => {
                nodes.clear();
                indexer.index(text, &mut nodes).context("an archived event is not JSON")?;
                visit(
                    segment.as_ref().expect("a segment comes before its events"),
                    Some(Value::root(text, &nodes)),
                );
            }
        }
        Ok(())
    })
}

/// Also returns the digest of the list of discrepancies, if one is written.
fn close(
    ledger: Ledger,
    list: Option<&Path>,
    writer: &ReportWriter,
) -> Result<(Reconciliation, Option<Digest>)> {
    let Some(path) = list else { return Ok((ledger.close(Timestamp::now(), |_| Ok(()))?, None)) };
    writer.check_is_no_input(path)?;
    let file = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(path));
    let mut file =
        BufWriter::new(file.with_context(|| format!("cannot write {}", path.display()))?);
    let mut digest = Sha256::new();
    let reconciliation = ledger.close(Timestamp::now(), |discrepancy: &Discrepancy| {
        let line = serde_json::to_string(discrepancy)? + "\n";
        digest.update(&line);
        Ok(file.write_all(line.as_bytes())?)
    })?;
    file.flush()?;
    Ok((reconciliation, Some(Digest(digest.finalize().into()))))
}

fn describe(found: &Reconciliation, out: &mut impl Write) -> Result<()> {
    writeln!(out, "expected   {:>10}\ndelivered  {:>10}", found.expected, found.delivered)?;
    for (fate, count) in found.counts.iter().filter(|(_, count)| **count > 0) {
        writeln!(out, "{:10} {count:>10}", fate.name())?;
        found.ids[fate]
            .iter()
            .take(IDS_SHOWN)
            .try_for_each(|id| writeln!(out, "  {}", id.escape_debug()))?;
    }
    writeln!(out, "not listed {:>10}", found.unexpected)?;
    if found.delivered == 0 && found.unexpected > 0 {
        writeln!(out, "  nothing matched; check the population's --id-field and --findings")?;
    }
    Ok(writeln!(
        out,
        "{}",
        serde_json::to_value(found.control_status)?.as_str().unwrap_or_default()
    )?)
}
