//! One long run with every detector, reloads and a sink that keeps going down. Linux only.
//!
//! State is swept every ten minutes, so a series is a saw blade. It has levelled off if its peak in
//! the second half of the run is near that in the first, where steady growth would double it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rustix::process::Signal;
use serde_json::json;

use crate::process::{self, Process, free_address};
use crate::site::{Link, Module, Site, file_sink, name, sink};
use crate::traffic::{Counts, Generator, Kind, Traffic};

/// Each module, and the conversations, exchanges or operations that it gets in a round. A store's journal
/// is first replaced at 64 MB, so each detector is given enough to write that in the first half.
const MODULES: [(Module, usize); 6] = [
    (Module::ChainVerifier, 4),
    (Module::CanaryEvaluator, 8),
    (Module::GateCorrelator, 14),
    (Module::McpReconciler, 14),
    (Module::ChunkVerifier, 1),
    (Module::Redactor, 4),
];
const ROUNDS_A_SECOND: u64 = 10;
const RETENTION_SECS: u64 = 60;
const RELOAD_EVERY_SECS: u64 = 4;
/// The sink is down for the last `OUTAGE_SECS` of each minute. Each minute has its own input file.
const OUTAGE_SECS: u64 = 15;
const GROWTH_ALLOWED: f64 = 1.25;
/// Each series, and a growth too small to mean anything.
const SERIES: [(&str, f64); 6] = [
    ("Memory, MiB", 8.0),
    ("Descriptors", 4.0),
    ("Threads", 2.0),
    ("State, MiB", 1.0),
    ("State on disk, MiB", 4.0),
    ("Buffer on disk, MiB", 4.0),
];
const OUT: &str = "run/out.ndjson";
const FINDINGS: &str = "run/findings.ndjson";
const MIB: f64 = (1 << 20) as f64;

type Sample = [f64; SERIES.len()];

pub fn run(sealpipe: &Path, minutes: u64) -> anyhow::Result<()> {
    let site = Site::new(sealpipe)?;
    site.clear()?;
    let ages = json!({"max_event_age_seconds": 30, "replay_ttl_seconds": 2 * RETENTION_SECS});
    site.keys.sign_gate_policy(ages);
    let generator = |(module, share)| {
        let kind = if module == Module::Redactor { Kind::Secrets } else { Kind::Clean };
        anyhow::Ok((Generator::new(&site, Traffic::of(module), 1000, kind)?, share))
    };
    let generators = MODULES.into_iter().map(generator).collect::<Result<Vec<_>, _>>()?;
    let (link, api) = (Link::http(free_address()?), free_address()?);
    configure(&site, &link, api, 0)?;
    let mut receiver = Some(site.receiver(&link.source, "in")?);
    process::run(&mut site.command("validate soak.toml"))?;
    let mut subject = Process::start(&mut site.command("run soak.toml"))?;
    subject.until("it serves metrics", |_| Ok(metric(api, "build_info").is_ok()))?;

    println!("| Minute | {} |", SERIES.map(|(name, _)| name).join(" | "));
    println!("|---{}|", "|---".repeat(SERIES.len()));
    let (start, mut sent) = (Instant::now(), Counts::default());
    let (mut events, mut findings) = (Seen::default(), Seen::default());
    let mut samples = Vec::new();
    for minute in 0..minutes {
        let input = |minute| site.path(&format!("run/in-{minute}.log"));
        let mut log = File::create(input(minute))?;
        if minute >= 2 {
            fs::remove_file(input(minute - 2))?;
        }
        for second in 0..60 {
            for round in 0..ROUNDS_A_SECOND {
                let mut lines = Vec::new();
                for (generator, share) in &generators {
                    for _ in 0..*share {
                        sent += generator.write_some(&mut lines)?;
                    }
                }
                log.write_all(&lines)?;
                let due = Duration::from_secs(minute * 60 + second)
                    + Duration::from_millis(1000 * (round + 1) / ROUNDS_A_SECOND);
                thread::sleep(due.saturating_sub(start.elapsed()));
            }
            if second == 60 - OUTAGE_SECS {
                receiver.take().map(Process::stop).transpose()?;
            }
            samples.push(sample(&site, subject.id()?, api)?);
            if second % RELOAD_EVERY_SECS == 0 {
                configure(&site, &link, api, samples.len() as u64 / RELOAD_EVERY_SECS)?;
                subject.signal(Signal::HUP)?;
            }
        }
        // Its writer is down, so it can be emptied, and the run needs little disk.
        events.read(&site.path(OUT), event_id)?;
        fs::remove_file(site.path(OUT))?;
        events.offset = 0;
        findings.read(&site.path(FINDINGS), finding_id)?;
        receiver = Some(site.receiver(&link.source, "in")?);
        let peaks = peaks(&samples[samples.len() - 60..]).map(|peak| format!("{peak:.0}"));
        println!("| {} | {} |", minute + 1, peaks.join(" | "));
    }

    subject.until("every event has arrived", |_| {
        Ok(events.read(&site.path(OUT), event_id)? == sent.events)
    })?;
    subject.until("every finding has arrived", |_| {
        Ok(findings.read(&site.path(FINDINGS), finding_id)? >= sent.findings)
    })?;
    let (reloads, applied) = (metric(api, "reloads_total")?, metric(api, r#""applied""#)?);
    let cost = subject.stop()?;
    println!(
        "\nAll {} events and {} findings arrived, through {applied} reloads and {minutes} outages, on {:.0}% of a core.",
        sent.events,
        sent.findings,
        100.0 * cost.cpu.div_duration_f64(cost.wall)
    );
    ensure!(applied > 0.0 && applied == reloads, "{applied} of {reloads} reloads were applied");
    let growing = growing(&samples);
    ensure!(growing.is_empty(), "these did not level off: {}", growing.join("; "));
    println!("Every series levelled off.");
    Ok(())
}

/// Each version changes the detectors, and in turn the source or the sink.
fn configure(site: &Site, link: &Link, api: SocketAddr, version: u64) -> anyhow::Result<()> {
    let mut tables = format!(
        "api.address = '{api}'\n[sources.in]\ntype = 'file'\ninclude = ['run/in-*.log']\nmax_line_bytes = {}\n",
        1_000_000 + version / 2
    );
    let mut input = "in".to_owned();
    for (module, _) in MODULES {
        tables += &site.transform(module, &input);
        if let Module::ChainVerifier | Module::CanaryEvaluator | Module::McpReconciler = module {
            tables += &format!("retention_secs = {}\n", RETENTION_SECS + version % 2);
        }
        input = name(module);
    }
    let options = format!(
        "{}\nbuffer = {{ type = 'disk', max_size = '64 MiB' }}\nbatch.max_bytes = {}",
        link.sink,
        1_000_000 + version.div_ceil(2)
    );
    tables += &sink("out", &input, &options);
    site.configure("soak", &(tables + &file_sink("findings", "*.findings", "findings")))
}

fn sample(site: &Site, id: i32, api: SocketAddr) -> anyhow::Result<Sample> {
    let status = fs::read_to_string(format!("/proc/{id}/status"))?;
    let field = |name| {
        let rest = status.lines().find_map(|line| line.strip_prefix(name))?;
        rest.split_whitespace().next()?.parse::<f64>().ok()
    };
    let on_disk = |name: String| disk_bytes(&site.path("run/soak/components").join(name)) as f64;
    Ok([
        field("VmRSS:").context("the process has ended")? / 1024.0,
        fs::read_dir(format!("/proc/{id}/fd"))?.count() as f64,
        field("Threads:").context("the process has ended")?,
        metric(api, "sealpipe_state_bytes")? / MIB,
        MODULES.map(|(module, _)| on_disk(name(module))).iter().sum::<f64>() / MIB,
        on_disk("out".into()) / MIB,
    ])
}

/// Files may vanish meanwhile.
fn disk_bytes(path: &Path) -> u64 {
    let inside = fs::read_dir(path).into_iter().flatten().flatten();
    path.metadata().map_or(0, |metadata| metadata.blocks() * 512)
        + inside.map(|entry| disk_bytes(&entry.path())).sum::<u64>()
}

/// The sum of the series whose lines hold this text.
fn metric(api: SocketAddr, text: &str) -> anyhow::Result<f64> {
    let (mut stream, mut page) = (TcpStream::connect(api)?, String::new());
    write!(stream, "GET /metrics HTTP/1.1\r\nhost: {api}\r\nconnection: close\r\n\r\n")?;
    stream.read_to_string(&mut page)?;
    let lines = page.lines().filter(|line| line.starts_with("sealpipe_") && line.contains(text));
    Ok(lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
}

/// The ids in a file that is still being written. Delivery is at least once, so they may repeat.
#[derive(Default)]
struct Seen {
    ids: HashSet<u64>,
    offset: u64,
}

impl Seen {
    /// Reads the whole lines that are new, and returns how many ids there are in all.
    fn read(&mut self, path: &Path, id: fn(&str) -> anyhow::Result<&str>) -> anyhow::Result<usize> {
        if path.exists() {
            let (mut file, mut line) = (BufReader::new(File::open(path)?), String::new());
            file.seek(SeekFrom::Start(self.offset))?;
            while file.read_line(&mut line)? > 0 && line.ends_with('\n') {
                self.ids.insert(BuildHasherDefault::<DefaultHasher>::new().hash_one(id(&line)?));
                self.offset += line.len() as u64;
                line.clear();
            }
        }
        Ok(self.ids.len())
    }
}

fn event_id(line: &str) -> anyhow::Result<&str> {
    text_after(line, r#""event_id":""#)
}

/// All the input is sound, so any other verdict is a fault of the pipeline's own.
fn finding_id(line: &str) -> anyhow::Result<&str> {
    let verdicts = MODULES.map(|(module, _)| Traffic::of(module).verdict(Kind::Clean));
    let is_due = verdicts.iter().flatten().any(|verdict| line.contains(verdict));
    ensure!(is_due, "sound events got this finding: {line}");
    text_after(line, r#""finding_id":""#)
}

fn text_after<'a>(line: &'a str, key: &str) -> anyhow::Result<&'a str> {
    let rest = line.split_once(key).and_then(|(_, rest)| rest.split_once('"'));
    Ok(rest.with_context(|| format!("a record has no {key}"))?.0)
}

fn peaks(samples: &[Sample]) -> Sample {
    std::array::from_fn(|series| samples.iter().map(|sample| sample[series]).fold(0.0, f64::max))
}

fn growing(samples: &[Sample]) -> Vec<String> {
    let (first, second) = samples.split_at(samples.len() / 2);
    let halves = peaks(first).into_iter().zip(peaks(second));
    (SERIES.iter().zip(halves))
        .filter(|((_, noise), (first, second))| *second > first * GROWTH_ALLOWED + noise)
        .map(|((name, _), (first, second))| format!("{name}: {first:.0}, then {second:.0}"))
        .collect()
}

#[test]
fn steady_growth_fails_and_a_saw_blade_passes() {
    let flat: fn(u32) -> u32 = |_| 100;
    let shapes = [
        ("flat", flat, 0),
        ("a saw blade", |second| 60 + second % 600, 0),
        ("steady growth", |second| 100 + second, SERIES.len()),
    ];
    for (case, shape, wanted) in shapes {
        let samples: Vec<_> = (0..1200).map(|at| [f64::from(shape(at)); SERIES.len()]).collect();
        assert_eq!(growing(&samples).len(), wanted, "{case}");
    }
}
