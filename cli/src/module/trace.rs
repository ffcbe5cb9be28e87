//! `sealpipe module trace`

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use sealpipe_pipeline::{Stretch, trace};

/// Tell which modules handled which lines of a sink's output
///
/// The exit status is 1 if the audit events do not account for every line.
#[derive(Args)]
pub struct Trace {
    /// What the sink wrote, oldest file first; lines are counted through them all
    #[arg(required = true)]
    output: Vec<PathBuf>,
    /// The sink's name in the config
    #[arg(long, value_name = "NAME")]
    sink: String,
    /// Files of audit events, such as those in DATA_DIR/audit
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    audit: Vec<PathBuf>,
}

impl Trace {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let stretches = trace(&self.sink, joined(&self.audit, b"\n")?, joined(&self.output, b"")?)?;
        let mut out = io::stdout().lock();
        for Stretch { lines, modules } in &stretches {
            let lines = format!("lines {}-{}", lines.start(), lines.end());
            if modules.is_none() {
                writeln!(out, "{lines}  unknown: the boundaries of this sink do not tell")?;
            }
            for module in modules.iter().flatten() {
                let words = [
                    &module.component,
                    &module.name,
                    &module.version,
                    &module.digest,
                    &module.revision,
                ];
                let [component, name, version, digest, revision] =
                    words.map(|word| word.escape_debug());
                writeln!(
                    out,
                    "{lines}  {component}: {name} {version} {digest} in revision {revision}"
                )?;
            }
        }
        let is_whole = stretches.iter().all(|stretch| stretch.modules.is_some());
        Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn joined(paths: &[PathBuf], after_each: &'static [u8]) -> anyhow::Result<impl BufRead> {
    let mut all: Box<dyn Read> = Box::new(io::empty());
    for path in paths {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        all = Box::new(all.chain(file).chain(after_each));
    }
    Ok(BufReader::new(all))
}
