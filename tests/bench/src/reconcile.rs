//! `sealpipe reconcile` on a large population.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use crate::process;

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
    let run = |arguments| process::run(&mut process::command(sealpipe, dir.path(), arguments));
    run("keygen")?;
    run("population ids.txt --key cosign.key")?;
    let cost = run(
        "reconcile ids.txt.population.json --key cosign.pub --events events.ndjson --output result.json --signing-key cosign.key",
    )?;
    println!(
        "ten million ids reconcile in {:.1?} of CPU, with a peak of {} MiB",
        cost.cpu, cost.peak_mib
    );
    Ok(())
}
