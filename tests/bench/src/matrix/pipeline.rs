//! `sealpipe run`, from a case's source, through its module, to its sink.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{self as system, Stdio};

use anyhow::{Context, ensure};
use serde_json::{Map, Value};

use crate::matrix::case::{Case, Sink, Size, Source};
use crate::matrix::services::{Firehose, Kafka};
use crate::process::{self, Cost, Process, count_lines_with, free_address};
use crate::site::{Link, Module, Site, file_sink, name, sink};
use crate::traffic::{CORPUS, Counts, Kind, MAX_DEPTH, Traffic};

pub const FILE_SOURCE: &str = "type = 'file'\ninclude = ['corpus.ndjson']";

/// Leaves `subject.toml`, and what it wrote in `run/`.
pub fn run(site: &Site, case: Case, counts: Counts) -> anyhow::Result<Cost> {
    let (outlet, sink_options) = Outlet::open(site, case.sink)?;
    let link = link(case.source)?;
    let kafka = (case.source == Source::Kafka).then(|| Kafka::holding(&site.path(CORPUS)));
    let kafka = kafka.transpose()?;
    let source = match (&link, &kafka) {
        (Some(link), _) => link.source.clone(),
        (_, Some(kafka)) => kafka.source(),
        _ if case.source == Source::Stdin => "type = 'stdin'".into(),
        _ => FILE_SOURCE.into(),
    };
    configure(site, case, &source, &sink_options)?;
    // It also fills the module cache.
    process::run(&mut site.command("validate subject.toml"))?;

    let mut command =
        site.command(if link.is_some() { "run subject.toml" } else { "run --once subject.toml" });
    if case.sink == Sink::Console {
        command.stdout(File::create(site.path("run/out.ndjson"))?);
    }
    let cost = if let Some(link) = link {
        let mut subject = Process::listening(&mut command)?;
        let out = sink("out", "in", &link.sink);
        site.configure("sender", &format!("[sources.in]\n{FILE_SOURCE}\n{out}"))?;
        process::run(&mut site.command("run --once sender.toml")).context("the sender failed")?;
        // A stop would leave a disk buffer's backlog, and findings that wait for a timer.
        if case.sink == Sink::DiskBuffer {
            let is_drained = |_: &_| Ok(outlet.delivered(site)? >= counts.events - counts.rejected);
            subject.until("the buffer is empty", is_drained)?;
        }
        let findings = || count_lines_with(&site.path("run/findings.ndjson"), "");
        subject.until("the findings have come", |_| Ok(findings()? >= counts.findings))?;
        subject.stop()?
    } else if case.source == Source::Stdin {
        let mut cat = system::Command::new("cat");
        let mut cat = cat.arg(site.path(CORPUS)).stdout(Stdio::piped()).spawn()?;
        let cost = process::run(command.stdin(cat.stdout.take().context("it is piped")?));
        drop(command);
        cat.wait()?;
        cost?
    } else {
        process::run(&mut command)?
    };
    check(site, case, counts, &outlet)?;
    Ok(cost)
}

/// `None` unless a second sealpipe sends.
fn link(source: Source) -> anyhow::Result<Option<Link>> {
    let address = free_address()?;
    Ok(match source {
        Source::File | Source::Stdin | Source::Kafka => None,
        Source::HttpServer => Some(Link::http(address)),
        Source::OtlpGrpc => Some(Link::otlp(address, "grpc")),
        Source::OtlpProtobuf => Some(Link::otlp(address, "http/protobuf")),
        Source::OtlpJson => Some(Link::otlp(address, "http/json")),
        Source::OtlpGrpcGzip => Some(Link::otlp(address, "grpc").with("compression = 'gzip'")),
        Source::Fluent => Some(Link::fluent(address)),
        Source::FluentGzip => Some(Link::fluent(address).with("compression = 'gzip'")),
        Source::FluentMessages => Some(Link::fluent(address).with("mode = 'message'")),
    })
}

fn configure(site: &Site, case: Case, source: &str, sink_options: &str) -> anyhow::Result<()> {
    let mut tables = String::new();
    if (case.traffic(), case.kind) == (Traffic::Calls, Kind::Rejects) {
        tables += &format!("limits.max_depth = {MAX_DEPTH}\n");
    }
    tables += &format!("[sources.in]\n{source}\n");
    let input = match case.source {
        Source::OtlpGrpc | Source::OtlpProtobuf | Source::OtlpJson | Source::OtlpGrpcGzip => {
            if case.module == Module::Redactor {
                "in.logs"
            } else {
                tables += &uncover(site)?;
                "uncover"
            }
        }
        _ => "in",
    };
    tables += &site.transform(case.module, input);
    let output = name(case.module) + if case.module == Module::Route { ".kept" } else { "" };
    tables += &sink("out", &output, sink_options);
    tables += &file_sink("rejects", "*.dropped", "rejected");
    if case.traffic().verdict(case.kind).is_some() {
        tables += &file_sink("findings", "*.findings", "findings");
    }
    site.configure("subject", &tables)
}

/// By OTLP an event comes as a log record's body, where only the redactor would look. This moves it up.
fn uncover(site: &Site) -> anyhow::Result<String> {
    let mut keys = BTreeSet::new();
    for line in BufReader::new(File::open(site.path(CORPUS))?).lines().take(10) {
        keys.extend(serde_json::from_str::<Map<_, _>>(&line?)?.into_iter().map(|(key, _)| key));
    }
    let renames: String =
        keys.iter().map(|key| format!("rename.'body.{key}' = '{key}'\n")).collect();
    Ok(format!("[transforms.uncover]\ntype = 'edit'\ninputs = ['in.logs']\n{renames}"))
}

fn check(site: &Site, case: Case, counts: Counts, outlet: &Outlet) -> anyhow::Result<()> {
    let lines = |file, text| count_lines_with(&site.path(&format!("run/{file}.ndjson")), text);
    let mut wanted = (counts.events - counts.rejected, counts.rejected);
    if (case.sink, case.size) == (Sink::Firehose, Size::Huge) {
        let over_its_limit = lines("rejected", r#""reason":"too_large""#)?;
        wanted = (wanted.0.saturating_sub(over_its_limit), wanted.1 + over_its_limit);
    }
    let got = (outlet.delivered(site)?, lines("rejected", "")?);
    ensure!(got == wanted, "delivered and rejected are {got:?}, and should be {wanted:?}");
    if let Some(verdict) = case.traffic().verdict(case.kind) {
        let (got, wanted) = (lines("findings", verdict)?, counts.findings);
        ensure!(got == wanted, "{got} findings have {verdict}, and {wanted} should");
    }
    if case.module == Module::Redactor {
        ensure!(lines("out", "ghp_")? == 0, "a secret passed the redactor");
    }
    Ok(())
}

/// Where the events end up.
enum Outlet {
    /// `run/out.ndjson`, which a second sealpipe may be writing.
    File {
        _receiver: Option<Process>,
    },
    Archive,
    Firehose(Firehose),
    Kafka(Kafka),
}

impl Outlet {
    /// With the options of a sink that leads there.
    fn open(site: &Site, sink: Sink) -> anyhow::Result<(Self, String)> {
        let address = free_address()?;
        let direct = |options: &str| Ok((Self::File { _receiver: None }, options.into()));
        let through = |link: Link, output| {
            Ok((Self::File { _receiver: Some(site.receiver(&link.source, output)?) }, link.sink))
        };
        let file = "type = 'file'\npath = 'run/out.ndjson'";
        match sink {
            Sink::File => direct(file),
            Sink::Console => direct("type = 'console'"),
            Sink::DiskBuffer => {
                direct(&format!("{file}\nbuffer = {{ type = 'disk', max_size = '256 MiB' }}"))
            }
            Sink::Archive => Ok((Self::Archive, "type = 'archive'\npath = 'run/archive'".into())),
            Sink::Http => through(Link::http(address), "in"),
            Sink::OtlpGrpc => through(Link::otlp(address, "grpc"), "in.*"),
            Sink::OtlpProtobuf => through(Link::otlp(address, "http/protobuf"), "in.*"),
            Sink::OtlpJson => through(Link::otlp(address, "http/json"), "in.*"),
            Sink::Fluent => through(Link::fluent(address), "in"),
            Sink::Firehose => {
                let firehose = Firehose::start();
                let options = firehose.sink();
                Ok((Self::Firehose(firehose), options))
            }
            Sink::Kafka => {
                let kafka = Kafka::empty(8);
                let options = kafka.sink();
                Ok((Self::Kafka(kafka), options))
            }
        }
    }

    fn delivered(&self, site: &Site) -> anyhow::Result<usize> {
        match self {
            Self::File { .. } => count_lines_with(&site.path("run/out.ndjson"), ""),
            Self::Firehose(firehose) => Ok(firehose.records()),
            Self::Kafka(kafka) => kafka.messages(),
            Self::Archive => {
                let files = fs::read_dir(site.path("run/archive")).into_iter().flatten().flatten();
                let paths = files.map(|entry| entry.path());
                let manifests =
                    paths.filter(|path| path.to_string_lossy().ends_with(".manifest.json"));
                manifests
                    .map(|path| {
                        let manifest: Value = serde_json::from_slice(&fs::read(path)?)?;
                        Ok(manifest["contents"]["events"].as_u64().context("no count")? as usize)
                    })
                    .sum()
            }
        }
    }
}
