//! `sealpipe reconcile` on a large population.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::ensure;

use crate::measure::cost_of;

const IDS: u32 = 10_000_000;

pub fn run(sealpipe: &Path) -> anyhow::Result<()> {
    let dir = tempfile::tempdir()?;
    let create = |name| File::create(dir.path().join(name)).map(BufWriter::new);
    let (mut ids, mut events) = (create("ids.txt")?, create("events.ndjson")?);
    for _ in 0..IDS {
        let id = fastrand::u128(..);
        writeln!(ids, "{id:032x}")?;
        writeln!(events, r#"{{"event_id":"{id:032x}"}}"#)?;
    }
    ids.flush().and(events.flush())?;
    let command = |arguments: &str| {
        let mut command = Command::new(sealpipe);
        command
            .args(arguments.split(' '))
            .current_dir(&dir)
            .env("COSIGN_PASSWORD", "")
            .stderr(Stdio::null());
        command
    };
    for arguments in ["keygen", "population ids.txt --key cosign.key"] {
        ensure!(command(arguments).status()?.success(), "`{arguments}` failed");
    }
    let cost = cost_of(command(
        "reconcile ids.txt.population.json --key cosign.pub --events events.ndjson --output result.json --signing-key cosign.key",
    ))?;
    println!(
        "ten million ids reconcile in {:.1?} of CPU, with a peak of {} MiB",
        cost.cpu, cost.peak_mib
    );
    Ok(())
}
