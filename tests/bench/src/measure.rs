//! What a whole process costs.

use std::fs::File;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::ensure;
use ed25519_dalek::{Signer, Verifier};
use sealpipe_deployment::redis::Redis;
use wait4::Wait4;

pub struct Subject {
    /// Of the binary.
    pub path: PathBuf,
    pub on_redis: bool,
}

pub struct Cost {
    /// User and system time of all threads.
    pub cpu: Duration,
    pub wall: Duration,
    pub peak_mib: u64,
}

/// Runs `pipeline.toml` of a folder to the end of its input, after a `validate` that warms the module cache.
pub fn run_once(sealpipe: &Subject, dir: &Path) -> anyhow::Result<Cost> {
    let redis = sealpipe.on_redis.then(Redis::start);
    if let Some(redis) = &redis {
        let mut config = File::options().append(true).open(dir.join("pipeline.toml"))?;
        config.write_all(redis.table("sealpipe").as_bytes())?;
    }
    let command = |arguments: &[&str]| {
        let mut command = Command::new(&sealpipe.path);
        command.args(arguments).arg(dir.join("pipeline.toml")).stdout(Stdio::null());
        command
    };
    ensure!(command(&["validate"]).status()?.success(), "the config is refused");
    let mut cost = cost_of(command(&["run", "--once"]))?;
    if let Some(cpu) = redis.map(|redis| redis.cpu()) {
        cost.cpu += cpu;
        print!("[{:.0}% of the CPU in Redis] ", 100.0 * cpu.div_duration_f64(cost.cpu));
    }
    Ok(cost)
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

/// The best of several rounds of `ed25519-dalek`'s plain `verify`, on messages of this size.
/// A round is shorter than a time slice, so that a busy machine does not lengthen the best one.
pub fn native_verification(bytes: usize) -> Duration {
    let key = ed25519_dalek::SigningKey::from_bytes(&[7; 32]);
    let signed: Vec<_> =
        (0..8).map(|byte| (vec![byte; bytes], key.sign(&vec![byte; bytes]))).collect();
    let (public_key, count) = (key.verifying_key(), signed.len() as u32);
    let round = |_| {
        let start = Instant::now();
        assert!(signed.iter().all(|(message, signature)| {
            black_box(&public_key).verify(message, signature).is_ok()
        }));
        start.elapsed() / count
    };
    (0..1280).map(round).min().expect("there are rounds")
}
