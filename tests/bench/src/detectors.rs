//! The chain verifier, from file to file, with its state and every fsync.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use anyhow::ensure;
use sealpipe_deployment::Deployment;
use sealpipe_producer::{Assembly, Conversation, NewTurn, Role};

use crate::measure::{Subject, native_verification, run_once};
use crate::process::{Cost, count_lines_with};

const PAYLOAD_BYTES: usize = 480;
const CONFIG: &str = r#"
trust.policies.keys = ["security.pub"]
sources.app = { type = "file", include = ["in.ndjson"] }
transforms.chain = { type = "chain-verifier", inputs = ["app"], registry = "registry.json" }
sinks.findings = { type = "file", inputs = ["chain.findings"], path = "findings.ndjson" }
sinks.out = { type = "file", inputs = ["chain"], path = "out.ndjson", allow_unredacted = true }
"#;

struct Traffic {
    conversations: usize,
    turns: usize,
    /// How many conversations take their turns in rotation.
    interleaved: usize,
    turns_per_manifest: usize,
}

pub fn turns(sealpipe: &Subject) -> anyhow::Result<()> {
    for (label, turns_per_manifest) in [("once", 20), ("at every turn", 1)] {
        let traffic =
            Traffic { conversations: 10_000, turns: 20, interleaved: 2_000, turns_per_manifest };
        let (cost, native) = (traffic.run(sealpipe)?, native_verification(PAYLOAD_BYTES));
        let turns = (traffic.conversations * traffic.turns) as u32;
        let (per_turn, per_event) =
            (cost.cpu / turns, cost.cpu / (turns + turns / turns_per_manifest as u32));
        println!(
            "20-turn conversations assembled {label}: {per_turn:.1?} CPU a turn with its share of manifests, {:.2}x a native \
             verification ({native:.1?}); {per_event:.1?} a signed event; {:.0} turns/s; peak {} MiB",
            per_turn.div_duration_f64(native),
            f64::from(turns) / cost.wall.as_secs_f64(),
            cost.peak_mib,
        );
    }
    Ok(())
}

/// Every conversation has had a turn, and none a manifest, before the first one goes on.
pub fn conversations(sealpipe: &Subject) -> anyhow::Result<()> {
    let cost = Traffic {
        conversations: 1_000_000,
        turns: 2,
        interleaved: 1_000_000,
        turns_per_manifest: 2,
    }
    .run(sealpipe)?;
    println!(
        "a million open conversations: peak {} MiB; {:.1?} CPU a signed event",
        cost.peak_mib,
        cost.cpu / 3_000_000
    );
    Ok(())
}

impl Traffic {
    fn run(&self, sealpipe: &Subject) -> anyhow::Result<Cost> {
        let dir = tempfile::tempdir()?;
        fs::write(dir.path().join("pipeline.toml"), CONFIG)?;
        self.write(
            &Deployment::new(dir.path()),
            &mut BufWriter::new(File::create(dir.path().join("in.ndjson"))?),
        )?;
        let cost = run_once(sealpipe, dir.path())?;
        let verified =
            count_lines_with(&dir.path().join("findings.ndjson"), "complete_chain_verified")?;
        ensure!(
            verified == self.conversations * self.turns / self.turns_per_manifest,
            "only {verified} assemblies verified"
        );
        Ok(cost)
    }

    fn write(&self, keys: &Deployment, out: &mut impl Write) -> anyhow::Result<()> {
        let text: String = (0..800).map(|_| fastrand::alphanumeric()).collect();
        for first in (0..self.conversations).step_by(self.interleaved) {
            let mut open: Vec<_> = (first..first + self.interleaved)
                .map(|n| Conversation::new(&format!("conversation-{n}")))
                .collect();
            for turn in 1..=self.turns {
                let role = if turn % 2 == 1 { Role::User } else { Role::Assistant };
                for conversation in &mut open {
                    writeln!(
                        out,
                        "{}",
                        conversation
                            .turn(
                                &keys.turns,
                                NewTurn::text(role, &text[..fastrand::usize(20..800)])
                            )
                            .to_json()
                    )?;
                    if turn % self.turns_per_manifest == 0 {
                        writeln!(
                            out,
                            "{}",
                            conversation.manifest(&keys.manifests, Assembly::default())?.to_json()
                        )?;
                    }
                }
            }
        }
        Ok(out.flush()?)
    }
}
