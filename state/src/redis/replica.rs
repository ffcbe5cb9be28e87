//! A process's place among the replicas of one state.
//!
//! - A thread of its own says that the replica lives, since the detector may be held up by a sink
//!   for any length of time, and its backlog has to hold the timers meanwhile.
//! - What the process has seen is saved in `data_dir` twice a second and at the end, so that the
//!   next process notices a Redis that has gone back in time.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, bail};
use sealpipe_core::durable;
use serde::{Deserialize, Serialize};

use super::link::{Call, Link, Memory, Target, random_id};
use super::server::Server;
use crate::{Millis, Refusal};

const FORMAT: u32 = 1;
const TOUCH_EVERY: Duration = Duration::from_millis(500);

pub struct Replica {
    pub target: Arc<Target>,
    file: Arc<File>,
    heartbeat: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

struct File {
    path: PathBuf,
    saved: Mutex<Memory>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    format: u32,
    state: String,
    memory: Memory,
}

impl Replica {
    pub fn start(server: Arc<Server>, detector: &str, dir: &Path) -> anyhow::Result<Arc<Self>> {
        // The braces keep both keys together behind a proxy that shards.
        let name = format!("{}:{{{detector}}}", server.options.key_prefix);
        let path = dir.join("redis.json");
        let memory =
            read(&path, &name).with_context(|| format!("cannot read {}", path.display()))?;
        if memory.is_none() && dir.join("state").exists() {
            tracing::warn!(component = detector, "its embedded state is not carried over to Redis");
        }
        let memory = memory.unwrap_or_default();
        let file = Arc::new(File { path, saved: Mutex::new(memory.clone()) });
        let target = Arc::new(Target::new(server, name, memory));
        let (stop, stopped) = mpsc::channel();
        let beat = {
            let (target, file) = (target.clone(), file.clone());
            move || beat(&target, &file, &stopped)
        };
        let thread = thread::Builder::new().name("heartbeat".into()).spawn(beat)?;
        Ok(Arc::new(Self { target, file, heartbeat: Some((stop, thread)) }))
    }

    pub fn timeout(&self) -> Millis {
        self.target.server.options.replica_timeout_secs * 1000
    }

    /// Joins under a new id, in place of the last one. A commit of that one which is still on its
    /// way is refused from now on, and its records are left for adoption.
    pub fn join(&self, link: &mut Link) -> anyhow::Result<String> {
        let id = format!("{:016x}", random_id()?);
        link.call(&Call::Join { id: &id, timeout: self.timeout() }, |_| {})?;
        self.target.memory().replica = id.clone();
        self.target.has_joined.get_or_init(|| ());
        self.file.save(&self.target)?;
        Ok(id)
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.heartbeat.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// The detector meets the same failures, and reports them.
fn beat(target: &Arc<Target>, file: &File, stopped: &mpsc::Receiver<()>) {
    let mut link = Link::new(target.clone());
    let mut is_last = false;
    while !is_last {
        is_last = stopped.recv_timeout(TOUCH_EVERY) != Err(RecvTimeoutError::Timeout);
        if target.has_joined.get().is_some() {
            let _ = link.call(if is_last { &Call::Leave } else { &Call::Touch }, |_| {});
            if let Err(cause) = file.save(target)
                && is_last
            {
                tracing::warn!("{cause:#}");
            }
        }
    }
}

impl File {
    fn save(&self, target: &Target) -> anyhow::Result<()> {
        let mut saved = self.saved.lock().unwrap_or_else(PoisonError::into_inner);
        let new =
            Saved { format: FORMAT, state: target.name.clone(), memory: target.memory().clone() };
        if *saved != new.memory {
            durable::replace(&self.path, &serde_json::to_vec(&new)?)
                .with_context(|| format!("cannot write {}", self.path.display()))?;
            *saved = new.memory;
        }
        Ok(())
    }
}

/// `None` if this `data_dir` has not been used with this state.
fn read(path: &Path, state: &str) -> anyhow::Result<Option<Memory>> {
    let saved: Saved = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => serde_json::from_slice(&text?)?,
    };
    if saved.format != FORMAT {
        bail!(Refusal::of_format(saved.format, FORMAT));
    }
    Ok((saved.state == state).then_some(saved.memory))
}
