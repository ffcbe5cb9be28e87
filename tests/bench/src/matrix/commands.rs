//! The commands that read data. What one needs is made first, and not timed.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};

use anyhow::{Context, ensure};
use clap::ValueEnum;
use serde_json::Value;

use crate::matrix::case::{Case, Sink, Volume};
use crate::matrix::pipeline;
use crate::process::{self, Cost, Process, count_lines_with};
use crate::site::{Module, Site, file_sink};
use crate::traffic::{CORPUS, Counts, Kind, PRODUCE_CHUNKS};

const ARCHIVE: &str = "run/archive --key run/subject/keys/archive.pub";
const POPULATION: &str = "population run/ids --key operator.key";
const SIGN: &str = "sign corpus.ndjson --key operator.key --bundle run/bundle";
const OUTPUT: &str = "run/stdout";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Command {
    Run,
    Apply,
    ModuleDiff,
    SchemaReport,
    Replay,
    Population,
    Reconcile,
    Report,
    ArchiveVerify,
    ArchiveFind,
    ArchiveVerifySpans,
    VerifyGates,
    VerifyReceipt,
    ProduceChunks,
    Sign,
    Verify,
}

/// How a command shows that it read everything.
enum Proof {
    /// This file, or its log, has this number.
    Wrote(&'static str, usize),
    /// It prints this many lines.
    Lines(usize),
    /// It would fail otherwise.
    Status,
}

impl Command {
    /// Each reads files, and one module's events. Only some can meet rejects.
    pub fn fit(self, case: Case) -> Case {
        let is_bad = case.kind == Kind::Rejects;
        let (module, meets_rejects) = match self {
            Self::Run => return case,
            Self::Apply | Self::ModuleDiff if is_bad => (Module::SchemaValidator, true),
            Self::SchemaReport => (Module::SchemaValidator, true),
            Self::ArchiveVerifySpans => (Module::GenaiSpans, false),
            Self::VerifyGates => (Module::GateCorrelator, true),
            Self::VerifyReceipt => (Module::ChunkVerifier, true),
            Self::ProduceChunks => (Module::ChunkVerifier, false),
            _ => (Module::Redactor, false),
        };
        let kind = if is_bad && !meets_rejects { Kind::Clean } else { case.kind };
        // They refuse a file over 256 MiB.
        let volume = if let Self::Sign | Self::Verify = self { Volume::Usual } else { case.volume };
        Case { module, kind, volume, ..case.between_files() }
    }

    /// Makes what the command reads, and returns what runs it once.
    pub fn prepare(
        self,
        site: &Site,
        case: Case,
        counts: Counts,
    ) -> anyhow::Result<impl Fn() -> anyhow::Result<Cost>> {
        let pipeline = |module, sink| pipeline::run(site, Case { module, sink, ..case }, counts);
        let first = |arguments: &str| process::run(&mut site.command(arguments));
        let (module, options) = match case.module {
            Module::SchemaValidator => ("schema-validator", "--set builtin_schemas='*'"),
            _ => ("redactor", "--set content='keep'"),
        };
        let (all, passed) = (Proof::Wrote(OUTPUT, counts.events), counts.events - counts.rejected);
        let (mut input, mut status) = (CORPUS, 0);
        let (arguments, proof) = match self {
            Self::Run => unreachable!("it has sources and sinks"),
            Self::Apply => {
                status = i32::from(counts.rejected > 0);
                first(&format!("apply {module} {options}"))?;
                (format!("apply {module} {options}"), Proof::Lines(passed))
            }
            Self::ModuleDiff => {
                (format!("module diff {module} {module} --input {CORPUS} {options}"), all)
            }
            Self::SchemaReport => {
                status = i32::from(counts.rejected > 0);
                (
                    format!(
                        "schema-report {CORPUS} --policy bounds.json --policy-key security.pub"
                    ),
                    all,
                )
            }
            Self::Replay => {
                let requiring = |field| {
                    let tables = [
                        format!("[sources.in]\n{}\n", pipeline::FILE_SOURCE),
                        site.transform(Module::SchemaValidator, "in"),
                        format!("unknown_schema = 'keep'\nrequired = ['{field}']\n"),
                        file_sink("out", "schema-validator", "out"),
                        file_sink("rejects", "*.dropped", "rejected"),
                    ];
                    site.configure("subject", &tables.concat())
                };
                requiring("absent")?;
                first("run --once subject.toml")?;
                requiring("event_id")?;
                fs::rename(site.path("run/rejected.ndjson"), site.path("run/records"))?;
                ("replay subject.toml run/records --again".into(), all)
            }
            Self::Population => {
                list_ids(site)?;
                (POPULATION.into(), Proof::Wrote("run/ids.population.json", counts.events))
            }
            Self::Reconcile => {
                list_ids(site)?;
                first(POPULATION)?;
                let events = format!("--key operator.pub --events {CORPUS}");
                (format!("reconcile run/ids.population.json {events}"), all)
            }
            Self::Report => {
                pipeline(case.module, Sink::Archive)?;
                list_ids(site)?;
                first(POPULATION)?;
                let population =
                    "--population run/ids.population.json --population-key operator.pub";
                (
                    format!("report {ARCHIVE} --output run/report.html {population}"),
                    Proof::Wrote("run/report.html", counts.events),
                )
            }
            Self::ArchiveVerify => {
                pipeline(case.module, Sink::Archive)?;
                (format!("archive verify {ARCHIVE}"), all)
            }
            Self::ArchiveFind => {
                pipeline(case.module, Sink::Archive)?;
                (format!("archive find {} {ARCHIVE}", list_ids(site)?), Proof::Lines(1))
            }
            Self::ArchiveVerifySpans => {
                pipeline(case.module, Sink::File)?;
                fs::rename(site.path("run/out.ndjson"), site.path("spans"))?;
                site.clear()?;
                pipeline(Module::SchemaValidator, Sink::Archive)?;
                fs::rename(site.path("spans"), site.path("run/spans"))?;
                (format!("archive verify-spans {ARCHIVE} --spans run/spans"), all)
            }
            Self::VerifyGates => {
                pipeline(case.module, Sink::File)?;
                let files = "--events run/out.ndjson --findings run/findings.ndjson";
                let policies =
                    "--registry gate-keys.json --policy gate.json --policy-key security.pub";
                (format!("verify-gates {files} {policies}"), all)
            }
            Self::VerifyReceipt => {
                pipeline(case.module, Sink::File)?;
                input = "run/findings.ndjson";
                let key = "run/subject/keys/chunk-verifier.receipts.pub";
                (format!("verify-receipt --key {key}"), Proof::Lines(counts.findings))
            }
            Self::ProduceChunks => {
                input = "run/chunks";
                extract(site, input, |retrieval| {
                    let mut chunk = retrieval["chunks"][0].clone();
                    chunk["metadata"]["chunk_id"] = retrieval["event_id"].clone();
                    chunk.to_string()
                })?;
                (PRODUCE_CHUNKS.into(), Proof::Lines(counts.events))
            }
            Self::Sign => (SIGN.into(), Proof::Status),
            Self::Verify => {
                first(SIGN)?;
                (format!("verify {CORPUS} --key operator.pub --bundle run/bundle"), Proof::Status)
            }
        };
        Ok(move || {
            let mut process = Process::start(&mut site.filter(&arguments, input, OUTPUT)?)?;
            let cost = process.exits_with(status)?;
            proof.check(site, &process)?;
            Ok(cost)
        })
    }
}

impl Proof {
    fn check(&self, site: &Site, process: &Process) -> anyhow::Result<()> {
        match *self {
            Self::Wrote(file, number) => {
                let said = fs::read_to_string(site.path(file))? + &process.log();
                let digits = said.replace(',', "");
                let mut numbers = digits.split(|letter: char| !letter.is_ascii_alphanumeric());
                ensure!(
                    numbers.any(|word| word.parse() == Ok(number)),
                    "{number} is not in: {said:.400}"
                );
            }
            Self::Lines(wanted) => {
                let got = count_lines_with(&site.path(OUTPUT), "")?;
                ensure!(got == wanted, "it printed {got} lines, and should print {wanted}");
            }
            Self::Status => {}
        }
        Ok(())
    }
}

/// Writes `run/ids`, and returns the last.
fn list_ids(site: &Site) -> anyhow::Result<String> {
    extract(site, "run/ids", |event| event["event_id"].as_str().unwrap_or_default().into())
}

/// Writes a line for each event of the corpus, and returns the last.
fn extract(site: &Site, file: &str, part: fn(&Value) -> String) -> anyhow::Result<String> {
    let (mut out, mut last) = (BufWriter::new(File::create(site.path(file))?), None);
    for line in BufReader::new(File::open(site.path(CORPUS))?).lines() {
        writeln!(out, "{}", last.insert(part(&serde_json::from_str(&line?)?)))?;
    }
    out.flush()?;
    last.context("the corpus is empty")
}
