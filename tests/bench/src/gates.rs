//! The gate correlator, from bare lines to a file of events and one of results, with its state.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::ensure;
use jiff::{SignedDuration, Timestamp};
use sealpipe_deployment::Deployment;
use sealpipe_deployment::gates::{self, CONFIG};
use sealpipe_producer::{Decision, Verdict, sha256};
use serde_json::json;

use crate::measure::{Subject, native_verification, run_once};
use crate::process::count_lines_with;

const EVENTS: usize = 300_000;
const WINDOW_SECS: i64 = 600;
/// The signed part of a token.
const MESSAGE_BYTES: usize = 720;

pub fn run(sealpipe: &Subject) -> anyhow::Result<()> {
    // Sessions take turns. With 2,000 of them, no two events of a batch share a window.
    for (window, sessions) in [(10, 10), (10_000, 10), (10, 2_000)] {
        let dir = tempfile::tempdir()?;
        fs::write(dir.path().join("pipeline.toml"), CONFIG)?;
        let deployment = Deployment::new(dir.path());
        deployment.sign_gate_policy(json!({"window_seconds": WINDOW_SECS, "minimum_events": 3}));
        write(&deployment, &dir.path().join("in.ndjson"), window, sessions)?;

        let (cost, native) = (run_once(sealpipe, dir.path())?, native_verification(MESSAGE_BYTES));
        let results = |text: &str| count_lines_with(&dir.path().join("findings.ndjson"), text);
        let full = results(&format!(r#""observation_count":{window},"#))?;
        ensure!(full == EVENTS - sessions * (window - 1), "{full} results saw a full window");
        ensure!(results("deny_burst")? > 0, "no burst was found");
        let per_event = cost.cpu / EVENTS as u32;
        println!(
            "gate events, {sessions} sessions with windows of {window}: {per_event:.1?} CPU an event, {:.2}x a native \
             verification ({native:.1?}); {:.0} events/s; peak {} MiB",
            per_event.div_duration_f64(native),
            EVENTS as f64 / cost.wall.as_secs_f64(),
            cost.peak_mib,
        );
    }
    Ok(())
}

/// Each session has a user of its own. A tenth of the prompts are denied, and a tenth flagged.
fn write(keys: &Deployment, path: &Path, window: usize, sessions: usize) -> anyhow::Result<()> {
    let (mut out, mut rng) = (BufWriter::new(File::create(path)?), fastrand::Rng::new());
    let step = SignedDuration::from_secs(WINDOW_SECS) / window as i32;
    let start = Timestamp::from_second(1_750_000_000)?;
    for number in 0..EVENTS {
        let (round, session) = (number / sessions, number % sessions);
        let (verdict, policy_code) = match rng.u8(..10) {
            0 => (Verdict::Deny, Some("HIGH")),
            1 => (Verdict::SoftFlag, Some("LOW")),
            _ => (Verdict::Allow, None),
        };
        let decision = Decision {
            verdict,
            policy_code,
            session_id: &format!("session-{session}"),
            user_id: Some(&format!("user-{session}")),
            normalized_hash: sha256(&number.to_le_bytes()),
            observed_at: Some(start + step * round as i32),
            ..gates::decision()
        };
        writeln!(out, "{}", decision.sign(&keys.gates)?)?;
    }
    Ok(out.flush()?)
}
