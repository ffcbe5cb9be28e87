//! Starts the binary, and learns what it cost.
//!
//! Linux counts a parent's peak memory in its child's, and this process holds brokers and corpora.
//! So each command is started by a fresh copy of this program, which does nothing but wait for it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use wait4::Wait4;

/// Names the folder in which the waiting copy leaves `pid` and then `ended`.
pub const NOTES_VARIABLE: &str = "SEALPIPE_BENCH_NOTES";
/// Only a run that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(120);
const LONG_RUN: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct Cost {
    /// User and system time of all threads.
    pub cpu: Duration,
    pub wall: Duration,
    pub peak_mib: u64,
}

/// All that the waiting copy does.
pub fn wait_and_note(notes: &Path, command: &[OsString]) -> anyhow::Result<()> {
    let start = Instant::now();
    let mut child = Command::new(&command[0]).args(&command[1..]).spawn()?;
    fs::write(notes.join("pid"), child.id().to_string())?;
    let ended = child.wait4()?;
    let (cpu, wall) = (ended.rusage.utime + ended.rusage.stime, start.elapsed());
    let note = (ended.status.code(), cpu, wall, ended.rusage.maxrss >> 20);
    Ok(fs::write(notes.join("ended"), serde_json::to_string(&note)?)?)
}

/// The words of `arguments` follow the program's name, and are run in `dir`.
pub fn command(program: &Path, dir: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env::current_exe().expect("a program has a path"));
    command.arg(program).args(arguments.split_whitespace()).current_dir(dir);
    command.env("COSIGN_PASSWORD", "").env("SEALPIPE_LOG", "info");
    command.env("AWS_EC2_METADATA_DISABLED", "true").stdin(Stdio::null()).stdout(Stdio::null());
    command
}

/// Runs a [`command`], which must succeed.
pub fn run(command: &mut Command) -> anyhow::Result<Cost> {
    Process::start(command)?.finish()
}

/// Of several runs, the one whose `time` is the median. A first run that is long is not repeated.
pub fn median(
    runs: usize,
    time: fn(&Cost) -> Duration,
    mut run: impl FnMut() -> anyhow::Result<Cost>,
) -> anyhow::Result<Cost> {
    let mut costs = vec![run()?];
    while costs.len() < runs && costs[0].wall < LONG_RUN {
        costs.push(run()?);
    }
    costs.sort_by_key(time);
    Ok(costs[costs.len() / 2])
}

/// Killed when dropped.
pub struct Process {
    waiter: Child,
    notes: TempDir,
}

impl Process {
    pub fn start(command: &mut Command) -> anyhow::Result<Self> {
        let notes = tempfile::tempdir()?;
        command.env(NOTES_VARIABLE, notes.path()).stderr(File::create(notes.path().join("log"))?);
        Ok(Self { waiter: command.spawn()?, notes })
    }

    /// Returns once its source takes connections.
    pub fn listening(command: &mut Command) -> anyhow::Result<Self> {
        let mut process = Self::start(command)?;
        process.until("it listens", |process| Ok(process.log().contains("listening")))?;
        Ok(process)
    }

    /// Fails if the process ends first.
    pub fn until(
        &mut self,
        what: &str,
        mut holds: impl FnMut(&Self) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let start = Instant::now();
        while !holds(self)? {
            if self.waiter.try_wait()?.is_some() || start.elapsed() > PATIENCE {
                bail!("gave up waiting until {what}: {}", self.last_words());
            }
            thread::sleep(Duration::from_millis(5) + start.elapsed() / 10);
        }
        Ok(())
    }

    pub fn id(&self) -> anyhow::Result<i32> {
        Ok(fs::read_to_string(self.note("pid"))?.parse()?)
    }

    pub fn signal(&mut self, signal: Signal) -> anyhow::Result<()> {
        ensure!(self.waiter.try_wait()?.is_none(), "it has ended: {}", self.last_words());
        Ok(kill_process(Pid::from_raw(self.id()?).context("no process")?, signal)?)
    }

    pub fn stop(mut self) -> anyhow::Result<Cost> {
        self.signal(Signal::TERM)?;
        self.finish()
    }

    pub fn finish(mut self) -> anyhow::Result<Cost> {
        self.exits_with(0)
    }

    pub fn exits_with(&mut self, status: i32) -> anyhow::Result<Cost> {
        ensure!(self.waiter.wait()?.success(), "it did not start: {}", self.last_words());
        let (code, cpu, wall, peak_mib): (Option<i32>, _, _, _) =
            serde_json::from_slice(&fs::read(self.note("ended"))?)?;
        ensure!(code == Some(status), "it ended with {code:?}: {}", self.last_words());
        Ok(Cost { cpu, wall, peak_mib })
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.note("log")).unwrap_or_default()
    }

    fn last_words(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(4)..].join(" / ")
    }

    fn note(&self, name: &str) -> PathBuf {
        self.notes.path().join(name)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.signal(Signal::KILL).is_ok() {
            let _ = self.waiter.wait();
        }
    }
}

pub fn free_address() -> anyhow::Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

/// A file that is absent has none.
pub fn count_lines_with(path: &Path, text: &str) -> anyhow::Result<usize> {
    if !path.exists() {
        return Ok(0);
    }
    BufReader::new(File::open(path)?)
        .lines()
        .try_fold(0, |count, line| Ok(count + usize::from(line?.contains(text))))
}
