//! What a whole process costs.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::ensure;
use wait4::Wait4;

pub struct Cost {
    /// User and system time of all threads.
    pub cpu: Duration,
    pub wall: Duration,
    pub peak_mib: u64,
}

/// Runs `pipeline.toml` of a folder to the end of its input, after a `validate` that warms the module cache.
pub fn run_once(sealpipe: &Path, dir: &Path) -> anyhow::Result<Cost> {
    let command = |arguments: &[&str]| {
        let mut command = Command::new(sealpipe);
        command.args(arguments).arg(dir.join("pipeline.toml")).stdout(Stdio::null());
        command
    };
    ensure!(command(&["validate"]).status()?.success(), "the config is refused");
    cost_of(command(&["run", "--once"]))
}

/// The command must succeed.
pub fn cost_of(mut command: Command) -> anyhow::Result<Cost> {
    let start = Instant::now();
    let ended = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?.wait4()?;
    ensure!(ended.status.success(), "sealpipe failed");
    Ok(Cost {
        cpu: ended.rusage.utime + ended.rusage.stime,
        wall: start.elapsed(),
        peak_mib: ended.rusage.maxrss >> 20,
    })
}

pub fn count_lines_with(path: &Path, text: &str) -> anyhow::Result<usize> {
    BufReader::new(File::open(path)?)
        .lines()
        .try_fold(0, |count, line| Ok(count + usize::from(line?.contains(text))))
}
