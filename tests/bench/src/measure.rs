//! What a detector costs, and the native verification that it is compared with.

use std::fs::File;
use std::hint::black_box;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ed25519_dalek::{Signer, Verifier};
use sealpipe_deployment::redis::Redis;

use crate::process::{self, Cost};

pub struct Subject {
    /// Of the binary.
    pub path: PathBuf,
    pub on_redis: bool,
}

/// Runs `pipeline.toml` of a folder to the end of its input, after a `validate` that warms the module cache.
pub fn run_once(sealpipe: &Subject, dir: &Path) -> anyhow::Result<Cost> {
    let redis = sealpipe.on_redis.then(Redis::start);
    if let Some(redis) = &redis {
        let mut config = File::options().append(true).open(dir.join("pipeline.toml"))?;
        config.write_all(redis.table("sealpipe").as_bytes())?;
    }
    let run = |arguments| process::run(&mut process::command(&sealpipe.path, dir, arguments));
    run("validate pipeline.toml")?;
    let mut cost = run("run --once pipeline.toml")?;
    if let Some(cpu) = redis.map(|redis| redis.cpu()) {
        cost.cpu += cpu;
        print!("[{:.0}% of the CPU in Redis] ", 100.0 * cpu.div_duration_f64(cost.cpu));
    }
    Ok(cost)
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
