//! `sealpipe produce gate` and `sealpipe verify-gates`.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use jiff::Timestamp;
use sealpipe_evidence::gate::{self, Input, ResultVersion, Verdict};
use sealpipe_evidence::{Digest, canonical};
use sealpipe_json::Value;
use sealpipe_pipeline::{Rerun, SingleModule};
use sealpipe_producer::{Decision, SigningKey, sha256};
use serde::Deserialize;
use serde_json::Map;

use crate::produce::{print, read_stdin, word};

const EVENTS_PER_BATCH: usize = 512;
const MAX_FAULTS_SHOWN: usize = 20;

/// Sign a gate's decision on the normalised prompt on stdin, and print it as a compact JWS
#[derive(Args)]
pub struct Gate {
    /// A key from `sealpipe produce key`; its producer id is the issuer
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// allow, deny or soft_flag
    #[arg(long, value_parser = word::<Verdict>)]
    verdict: Verdict,
    #[arg(long, value_name = "ID")]
    session_id: String,
    /// [default: an anonymous session]
    #[arg(long, value_name = "ID")]
    user_id: Option<String>,
    #[arg(long)]
    route: String,
    #[arg(long)]
    model: String,
    /// The rule that fired, as the policy names it
    #[arg(long, value_name = "CODE")]
    policy_code: Option<String>,
    /// The prompt's SHA-256 in lower-case hex, in place of stdin
    #[arg(long, value_name = "HEX", value_parser = word::<Digest>)]
    normalized_hash: Option<Digest>,
    /// An object of scores and flags, with no content
    #[arg(long, value_name = "JSON", default_value = "{}")]
    signals: String,
    /// [default: random]
    #[arg(long, value_name = "UUID")]
    request_id: Option<String>,
    /// The time to sign, such as 2026-01-15T09:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
}

impl Gate {
    pub fn run(self) -> Result<()> {
        let key = SigningKey::load(&self.key)?;
        let signals = serde_json::from_str(&self.signals).map_err(|_| {
            anyhow!("--signals is not a JSON object\n  fix: write it like '{{\"score\": 0.9}}'")
        })?;
        let decision = Decision {
            verdict: self.verdict,
            session_id: &self.session_id,
            user_id: self.user_id.as_deref(),
            route: &self.route,
            model: &self.model,
            normalized_hash: match self.normalized_hash {
                Some(hash) => hash,
                None => sha256(&read_stdin()?),
            },
            policy_code: self.policy_code.as_deref(),
            signals,
            request_id: self.request_id.as_deref(),
            event_id: None,
            observed_at: self.at,
        };
        print(&decision.sign(&key)?)
    }
}

/// Correlate stored gate events again, and compare each result's digest with the stored one
///
/// It verifies the policies and every event afresh, and runs gate-correlator on an empty state. The
/// exit status is 1 if a result differs or lacks its event, or if an event lacks its result.
#[derive(Args)]
pub struct VerifyGates {
    /// The events as a sink stored them, or as bare lines, in any order
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    events: Vec<PathBuf>,
    /// The results as a sink stored them, in any order
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    findings: Vec<PathBuf>,
    /// The signed key registry
    #[arg(long, value_name = "FILE")]
    registry: String,
    /// The signed correlation policy
    #[arg(long, value_name = "FILE")]
    policy: String,
    /// The signed extension of the policy
    #[arg(long, value_name = "FILE")]
    extension: Option<String>,
    /// A public key that may have signed those
    #[arg(long, value_name = "FILE", required = true)]
    policy_key: Vec<PathBuf>,
    /// The field that holds an event's token
    #[arg(long, default_value = gate::DEFAULT_FIELD)]
    field: String,
    /// Compare only this event's results, so that the files need hold only its windows
    #[arg(long, value_name = "UUID")]
    event_id: Option<String>,
}

/// What a stored result says under `sealpipe`.
#[derive(Deserialize)]
struct Claimed {
    event_id: Option<String>,
    input_sha256: Digest,
    result_sha256: Digest,
    sequence: i64,
    received_at_micros: Option<i64>,
    #[serde(flatten)]
    breached: Breached,
}

/// Alerts go by these, and the digest does not cover them.
#[derive(PartialEq, Deserialize)]
struct Breached {
    session: Option<serde_json::Value>,
    user: Option<serde_json::Value>,
    campaign: Option<serde_json::Value>,
}

struct StoredResult {
    claimed: Claimed,
    /// Of the control's fields as they are stored.
    digest: Digest,
    was_judged: bool,
}

struct StoredEvent {
    digest: Digest,
    is_token: bool,
    json: Vec<u8>,
}

impl VerifyGates {
    pub fn run(self) -> Result<ExitCode> {
        let mut module = SingleModule::new("gate-correlator", &[]);
        module.trust_policies(&self.policy_key).set("field", &*self.field);
        module.set("registry", &*self.registry).set("policy", &*self.policy);
        if let Some(extension) = &self.extension {
            module.set("extension", &**extension);
        }
        let mut rerun = Rerun::start(&module)?;
        let (events, results) = (self.read_events(&mut rerun)?, self.read_results(&mut rerun)?);
        let (reproduced, faults) = self.compare(&mut rerun, &events, &results)?;
        faults.iter().take(MAX_FAULTS_SHOWN).for_each(|fault| eprintln!("{fault}"));
        if reproduced.is_empty() && faults.is_empty() {
            eprintln!("error: the files hold no result to compare");
            return Ok(ExitCode::FAILURE);
        }
        if self.event_id.is_some() {
            reproduced.iter().try_for_each(|digest| print(&format!("result_sha256 {digest}")))?;
        }
        print(&format!("{} results reproduced, {} faults", reproduced.len(), faults.len()))?;
        Ok(if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// The digests that came out the same, and a line for each thing that did not.
    fn compare(
        &self,
        rerun: &mut Rerun,
        events: &[StoredEvent],
        results: &[StoredResult],
    ) -> Result<(Vec<Digest>, Vec<String>)> {
        let is_asked = |result: &StoredResult| {
            let id = result.claimed.event_id.as_deref().unwrap_or_default();
            self.event_id.as_ref().is_none_or(|asked| asked.eq_ignore_ascii_case(id))
        };
        let (mut reproduced, mut faults) = (Vec::new(), Vec::new());

        // Events with no result go first: a canary finding has none if it came before its decision.
        let answered: HashSet<_> =
            results.iter().map(|result| result.claimed.input_sha256).collect();
        let unanswered: Vec<_> =
            events.iter().filter(|event| !answered.contains(&event.digest)).collect();
        for batch in unanswered.chunks(EVENTS_PER_BATCH) {
            rerun.process(None, batch.iter().map(|event| &event.json[..]))?;
        }
        let lacking = unanswered.iter().filter(|event| event.is_token && self.event_id.is_none());
        faults.extend(lacking.map(|event| format!("input {}: it has no result", event.digest)));

        let by_digest: HashMap<_, _> = events.iter().map(|event| (event.digest, event)).collect();
        let fault = |result: &StoredResult, problem| {
            let id = result.claimed.event_id.as_deref().unwrap_or("unknown").escape_debug();
            format!("event {id}, input {}: {problem}", result.claimed.input_sha256)
        };
        let judged = results.iter().filter(|result| result.was_judged);
        let judged: HashSet<_> = judged.map(|result| result.claimed.input_sha256).collect();
        let mut pairs = Vec::new();
        for result in results {
            let input = &result.claimed.input_sha256;
            let problem = match by_digest.get(input) {
                Some(event) if result.was_judged => {
                    pairs.push((result, &event.json[..]));
                    continue;
                }
                Some(_) if judged.contains(input) => continue,
                Some(_) => "it was never judged, since the state was full",
                None => "its event is not in the files",
            };
            faults.extend(is_asked(result).then(|| fault(result, problem)));
        }

        let receipt = |(result, _): &(&StoredResult, _)| result.claimed.received_at_micros;
        let together = pairs.chunk_by(|a, b| receipt(a) == receipt(b));
        for batch in together.flat_map(|run| run.chunks(EVENTS_PER_BATCH)) {
            let again = rerun.process(receipt(&batch[0]), batch.iter().map(|(_, json)| *json))?;
            let mut replayed: Vec<_> = batch.iter().map(|_| None).collect();
            for (index, record) in again.documents().roots().enumerate() {
                replayed[again.offset(index) as usize] = Some(StoredResult::read(record)?);
            }
            for ((result, _), new) in batch.iter().zip(replayed).filter(|(one, _)| is_asked(one.0))
            {
                if result.digest != result.claimed.result_sha256 {
                    faults.push(fault(result, "the stored result does not have its own digest"));
                } else if !new.is_some_and(|new| new.says_the_same(result)) {
                    faults.push(fault(result, "these events and policies give another result"));
                } else {
                    reproduced.push(result.digest);
                }
            }
        }
        Ok((reproduced, faults))
    }

    /// Each once, in the files' order.
    fn read_events(&self, rerun: &mut Rerun) -> Result<Vec<StoredEvent>> {
        let (mut events, mut seen) = (Vec::new(), HashSet::new());
        read_all(rerun, &self.events, |event| {
            if let Some(input) = Input::of(event, &self.field) {
                let (digest, is_token) = (sha256(input.bytes()), matches!(input, Input::Token(_)));
                let stored = || StoredEvent { digest, is_token, json: event.raw().into() };
                events.extend(seen.insert(digest).then(stored));
            }
            Ok(())
        })?;
        Ok(events)
    }

    /// Each once, in the order in which their windows took them.
    fn read_results(&self, rerun: &mut Rerun) -> Result<Vec<StoredResult>> {
        let (mut results, mut seen) = (Vec::new(), HashSet::new());
        read_all(rerun, &self.findings, |record| {
            if record.get("schema_version").is_some_and(|found| found.is(ResultVersion::TEXT)) {
                let result = StoredResult::read(record)?;
                let is_new = seen.insert((result.claimed.input_sha256, result.digest));
                results.extend(is_new.then_some(result));
            }
            Ok(())
        })?;
        results.sort_by_key(|result| result.claimed.sequence);
        Ok(results)
    }
}

impl StoredResult {
    fn says_the_same(&self, other: &Self) -> bool {
        self.digest == other.digest && self.claimed.breached == other.claimed.breached
    }

    fn read(record: Value<'_>) -> Result<Self> {
        let read = || {
            let mut fields: Map<_, _> = serde_json::from_slice(record.raw()).ok()?;
            let claimed = Claimed::deserialize(fields.remove("sealpipe")?).ok()?;
            let was_judged = fields.get("reason")? != gate::STATE_FULL;
            Some(Self { claimed, digest: sha256(&canonical::serialize(&fields).ok()?), was_judged })
        };
        read().context(
            "a result is incomplete\n  fix: give the results as gate-correlator wrote them",
        )
    }
}

fn read_all(
    rerun: &mut Rerun,
    paths: &[PathBuf],
    mut see: impl FnMut(Value<'_>) -> Result<()>,
) -> Result<()> {
    for path in paths {
        let malformed =
            rerun.read(path, |events| events.documents().roots().try_for_each(&mut see))?;
        ensure!(
            malformed == 0,
            "{} has {malformed} lines that are neither JSON objects nor gate events\n  fix: remove them",
            path.display()
        );
    }
    Ok(())
}
