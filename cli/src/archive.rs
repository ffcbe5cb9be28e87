//! `archive verify`, `find`, `verify-proof`, `verify-spans` and `check`.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Subcommand};
use sealpipe_archive::{Archive, Custody, Head, Item, Proof, Report, Signers, check_bucket};
use sealpipe_objects::{Location, S3Options, Store};
use sealpipe_policy::{PublicKey, read_signable};
use serde_json::json;

use crate::signing::{private_key, usage};

#[derive(Subcommand)]
pub enum ArchiveCommand {
    Verify(Verify),
    Find(Find),
    VerifyProof(VerifyProof),
    VerifySpans(crate::spans::VerifySpans),
    Check(Check),
}

impl ArchiveCommand {
    pub fn run(self) -> Result<ExitCode> {
        let passed = match self {
            Self::Verify(command) => command.run(),
            Self::Find(command) => command.run(),
            Self::VerifyProof(command) => command.run(),
            Self::VerifySpans(command) => command.run(),
            Self::Check(command) => command.run(),
        };
        Ok(if passed? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// How to reach a bucket. Credentials come from the standard AWS chain.
#[derive(Args, Clone)]
#[command(next_help_heading = "S3")]
pub struct Access {
    /// [default: AWS_REGION]
    #[arg(long)]
    region: Option<String>,
    /// An S3-compatible service [default: AWS_ENDPOINT_URL_S3, or else AWS]
    #[arg(long, value_name = "URL", alias = "endpoint-url")]
    endpoint: Option<String>,
    /// The AWS profile to read with
    #[arg(long)]
    profile: Option<String>,
    /// A certificate authority to trust beside the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Allow http:// to a host other than this one
    #[arg(long)]
    allow_plain_http: bool,
}

impl Access {
    pub fn open(&self, location: &Location) -> Result<Store> {
        let Self { region, endpoint, profile, ca_file, allow_plain_http } = self;
        let options: S3Options = serde_json::from_value(json!({
            "region": region,
            "endpoint": endpoint,
            "auth": {"profile": profile},
            "tls": {"ca_file": ca_file},
            "allow_plain_http": allow_plain_http,
        }))?;
        Store::open(location, &options, &std::env::current_dir()?).map_err(|error| {
            anyhow!(
                "{location}: {}\n  fix: {} (each option is a flag here)",
                error.problem,
                error.fix
            )
        })
    }
}

#[derive(Args)]
pub struct Keys {
    /// The writer's public key; repeat it if the key was rotated
    #[arg(long, value_name = "FILE", required = true)]
    pub key: Vec<PathBuf>,
}

impl Keys {
    fn signers(&self) -> Result<Signers> {
        let keys: Result<Vec<_>, _> = self.key.iter().map(|path| PublicKey::read(path)).collect();
        Ok(Signers::new(keys.map_err(usage)?))
    }
}

#[derive(Args)]
pub struct Reading {
    /// A folder, or s3://BUCKET/PREFIX
    pub location: Location,
    #[command(flatten)]
    pub keys: Keys,
    /// A head that was seen earlier; without one, a cut tail cannot be noticed
    #[arg(long)]
    head: Option<Head>,
    /// Read only what was sealed after this head
    #[arg(long, value_name = "HEAD", conflicts_with = "head")]
    since: Option<Head>,
    #[command(flatten)]
    access: Access,
}

impl Reading {
    pub fn archive(&self) -> Result<Archive> {
        let archive = Archive::new(self.access.open(&self.location)?, self.keys.signers()?);
        Ok(Archive { head: self.head.clone(), since: self.since.clone(), ..archive })
    }
}

/// Verify every segment and the chain that links them, with only a public key and read access
#[derive(Args)]
pub struct Verify {
    /// Check custody links: ids that are missing, shared between tenants or in conflict
    #[arg(long)]
    custody: bool,
    /// Also fetch the evidence_refs that lie in this location; repeat it for more
    #[arg(long, value_name = "LOCATION")]
    resolve: Vec<Location>,
    /// Count an object there that no event cites as a fault
    #[arg(long, requires = "resolve", conflicts_with = "since")]
    orphans: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Verify {
    fn run(self) -> Result<bool> {
        let stores = self.resolve.iter().map(|location| self.reading.access.open(location));
        let stores = stores.collect::<Result<Vec<_>>>()?;
        let mut custody = (self.custody || !stores.is_empty()).then(|| Custody::new(stores));
        let mut report = self.reading.archive()?.read(|item| match (item, &mut custody) {
            (Item::Event(event), Some(custody)) => custody.add(event),
            _ => Ok(()),
        })?;
        custody.map(|custody| custody.finish(self.orphans, &mut report)).transpose()?;
        let mut out = io::stdout().lock();
        if self.json {
            writeln!(out, "{}", serde_json::to_string(&report)?)?;
        } else {
            describe(&report, &self.reading, &mut out)?;
        }
        Ok(report.is_intact())
    }
}

fn describe(report: &Report, reading: &Reading, out: &mut impl Write) -> io::Result<()> {
    let Report { segments, events, fault_count, locked_segments, expired_segments, .. } = report;
    report.faults.iter().try_for_each(|fault| writeln!(out, "{fault}"))?;
    let verified = format!("{} in {}", count(*events, "event"), count(*segments, "segment"));
    match fault_count {
        0 => writeln!(out, "Verified OK: {verified}")?,
        _ => writeln!(out, "FAILED with {}; {verified} verified", count(*fault_count, "fault"))?,
    }
    report.head.iter().try_for_each(|head| writeln!(out, "head: {head}"))?;
    if *expired_segments > 0 {
        writeln!(out, "note: {} expired and gone", count(*expired_segments, "segment"))?;
    }
    if let Some(sequence) = report.unfinished_segment {
        writeln!(
            out,
            "note: segment {sequence} is authentic but has no manifest yet, and is not counted"
        )?;
    }
    if reading.head.is_none() {
        writeln!(
            out,
            "note: a cut tail shows only against a known head; keep this one elsewhere, and pass it as --head"
        )?;
    }
    match reading.location {
        Location::Folder(_) => writeln!(out, "note: a folder is tamper-evident, not immutable"),
        Location::S3 { .. } => {
            writeln!(out, "under COMPLIANCE lock: {}", count(*locked_segments, "segment"))
        }
    }
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Print each event with this id, in a proof that can be checked without the archive
#[derive(Args)]
pub struct Find {
    event_id: String,
    #[command(flatten)]
    reading: Reading,
}

impl Find {
    fn run(self) -> Result<bool> {
        let mut found = 0;
        let report = self.reading.archive()?.find(&self.event_id, |proof| {
            found += 1;
            Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&proof)?)?)
        })?;
        if !report.is_intact() {
            describe(&report, &self.reading, &mut io::stderr())?;
        }
        eprintln!("Found {} among {}", found, count(report.events, "event"));
        Ok(found > 0 && report.is_intact())
    }
}

/// Check the proofs that `archive find` printed, and print their events
#[derive(Args)]
pub struct VerifyProof {
    /// A file, or - for stdin
    file: PathBuf,
    #[command(flatten)]
    keys: Keys,
}

impl VerifyProof {
    fn run(self) -> Result<bool> {
        const MAX_STDIN_BYTES: u64 = 256 << 20;
        let (signers, mut text) = (self.keys.signers()?, Vec::new());
        if self.file == Path::new("-") {
            io::stdin().take(MAX_STDIN_BYTES).read_to_end(&mut text)?;
        } else {
            text = read_signable(&self.file).map_err(usage)?;
        }
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let proofs: Result<Vec<Proof>, _> =
            serde_json::Deserializer::from_slice(text).into_iter().collect();
        // Serde's message can quote an event.
        let proofs = proofs.ok().filter(|proofs| !proofs.is_empty());
        let proofs = proofs.with_context(|| {
            format!(
                "{}: not a proof\n  fix: give what `sealpipe archive find` printed",
                self.file.display()
            )
        })?;
        let mut passed = true;
        for proof in proofs {
            match proof.verify(&signers) {
                Ok((manifest, head)) => {
                    writeln!(io::stdout(), "{}", proof.event)?;
                    eprintln!("Verified OK: sealed at {} in {head}", manifest.sealed_at);
                }
                Err(problem) => {
                    eprintln!("error: the proof does not hold: {problem}");
                    passed = false;
                }
            }
        }
        Ok(passed)
    }
}

/// Test that a bucket keeps evidence: write a signed canary, read it back, and try to delete it
#[derive(Args)]
pub struct Check {
    /// s3://BUCKET/PREFIX
    location: Location,
    /// The private key that signs the canary; its password comes from COSIGN_PASSWORD or a prompt
    #[arg(long, value_name = "FILE")]
    signing_key: PathBuf,
    /// The AWS profile that writes the canary and tries to delete it [default: the one that reads]
    #[arg(long, value_name = "PROFILE")]
    writer_profile: Option<String>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    access: Access,
}

impl Check {
    fn run(self) -> Result<bool> {
        let Self { location, signing_key, writer_profile, json, access } = self;
        ensure!(
            matches!(location, Location::S3 { .. }),
            "a folder has no locks to check\n  fix: give s3://BUCKET/PREFIX"
        );
        let writer =
            Access { profile: writer_profile.or(access.profile.clone()), ..access.clone() };
        let checks = check_bucket(
            &access.open(&location)?,
            &writer.open(&location)?,
            &private_key(&signing_key)?,
        )?;
        let mut out = io::stdout().lock();
        if json {
            writeln!(out, "{}", serde_json::to_string(&checks)?)?;
        }
        for check in checks.iter().filter(|_| !json) {
            writeln!(
                out,
                "{} {}: {}",
                if check.passed { "PASS" } else { "FAIL" },
                check.name,
                check.detail
            )?;
        }
        Ok(checks.iter().all(|check| check.passed))
    }
}
