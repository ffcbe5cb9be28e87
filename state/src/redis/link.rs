//! Calls `state.lua` on one connection, and keeps count of what Redis has shown to this process.
//!
//! - Every call names the latest commit that the process has seen, and fails if Redis lacks it.
//! - Every call can be repeated, so one that loses its connection is sent once more on a new one.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, bail};
use redis::{Cmd, Connection, RedisResult, Script};
use sealpipe_core::now_millis;
use serde::{Deserialize, Serialize};

use super::server::Server;
use crate::{Millis, Others, Refusal};

/// Of what the script keeps. The entries have their own.
const FORMAT: u32 = 1;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("state.lua")));

/// A function of the script, and its arguments.
#[derive(Serialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum Call<'a> {
    Hello { format: u32, run: &'a str, new_epoch: String, was_running: bool, accepts_loss: bool },
    Join { id: &'a str, timeout: Millis },
    Touch,
    Meet { progress: Millis, is_finished: bool },
    Leave,
    Get,
    Range { limit: usize },
    Expired { before: Millis, count: usize },
    Queue { lease: Millis },
    Commit(&'a Terms),
}

#[derive(Serialize)]
pub struct Terms {
    pub stamp: String,
    pub growth: i64,
    /// How many arguments each part has: reads, sets, deletions, and keys to index and to unindex.
    pub lengths: [usize; 5],
    pub lease: Millis,
    pub wants_turn: bool,
    pub is_abandoned: bool,
}

#[derive(Serialize)]
struct Request<'a> {
    #[serde(flatten)]
    call: &'a Call<'a>,
    #[serde(flatten)]
    memory: &'a Memory,
    now: Millis,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Ok,
    Conflict,
    /// Another replica has the turn.
    Wait,
    /// The others have given this replica up.
    Dismissed,
    Lost,
    LossAccepted,
    OtherFormat,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub status: Status,
    format: u32,
    epoch: String,
    commits: u64,
    pub bytes: u64,
    pub has_turn: bool,
    pub progress: Millis,
    pub restarted_at: Millis,
    pub lost_at: Millis,
    pub others: Others,
    #[serde(skip)]
    pub values: Vec<Option<Vec<u8>>>,
}

/// What a process knows of a state, and leaves to the next one with its `data_dir`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// Its id when it last joined.
    pub replica: String,
    /// Begins whenever another run of Redis serves the state. Empty before the first call.
    epoch: String,
    commits: u64,
}

/// One state in one Redis, as all of a process's connections know it.
pub struct Target {
    pub server: Arc<Server>,
    /// What the names of its two keys start with.
    pub name: String,
    memory: Mutex<Memory>,
    was_running: AtomicBool,
    pub has_joined: OnceLock<()>,
}

impl Target {
    pub fn new(server: Arc<Server>, name: String, memory: Memory) -> Self {
        Self {
            server,
            name,
            memory: Mutex::new(memory),
            was_running: false.into(),
            has_joined: OnceLock::new(),
        }
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Link {
    target: Arc<Target>,
    connection: Option<Connection>,
}

pub fn random_id() -> anyhow::Result<u64> {
    Ok(getrandom::u64().context("the system has no random source")?.max(1))
}

impl Link {
    pub fn new(target: Arc<Target>) -> Self {
        Self { target, connection: None }
    }

    /// False before the first call, and after one that failed.
    pub fn is_up(&self) -> bool {
        self.connection.is_some()
    }

    pub fn call(&mut self, call: &Call<'_>, arguments: impl Fn(&mut Cmd)) -> anyhow::Result<Reply> {
        let mut kept = self.connection.take();
        loop {
            let is_last_try = kept.is_none();
            let mut connection = kept.take().map_or_else(|| self.connect(), Ok)?;
            let server = &self.target.server;
            match self.send(&mut connection, call, &arguments) {
                Ok(reply) if reply.status == Status::Dismissed => {
                    bail!("the other replicas have given this one up, so it joins them again")
                }
                Ok(reply) if reply.status != Status::Lost => {
                    self.connection = Some(connection);
                    return Ok(reply);
                }
                Ok(_) if is_last_try => bail!("{server} has lost state"),
                Err(error) if is_last_try => return Err(server.explain(&error)),
                _ => {}
            }
        }
    }

    fn connect(&self) -> anyhow::Result<Connection> {
        let Target { server, name, was_running, .. } = &*self.target;
        let (mut connection, run) = server.connect()?;
        let hello = Call::Hello {
            format: FORMAT,
            run: &run,
            new_epoch: format!("{:016x}", random_id()?),
            was_running: was_running.load(Relaxed),
            // Only at a start, so that a setting which is left in hides no later loss.
            accepts_loss: !was_running.load(Relaxed)
                && server.options.accept_loss.as_ref() == Some(&run),
        };
        let reply = (SCRIPT.load(&mut connection))
            .and_then(|_| self.send(&mut connection, &hello, |_| {}))
            .map_err(|error| server.explain(&error))?;
        match reply.status {
            Status::OtherFormat => bail!(Refusal::of_format(reply.format, FORMAT)),
            Status::Lost => bail!(server.refuse(
                &format!("has lost some or all of the state {name}, so findings could be wrong or missed"),
                format!(
                    "restore its data, or start one replica with `state.accept_loss = \"{run}\"` to go on with what is left"
                )
            )),
            Status::LossAccepted => tracing::warn!("going on although {server} has lost state of {name}"),
            _ => {}
        }
        was_running.store(true, Relaxed);
        Ok(connection)
    }

    fn send(
        &self,
        connection: &mut Connection,
        call: &Call<'_>,
        arguments: impl Fn(&mut Cmd),
    ) -> RedisResult<Reply> {
        let request = Request { call, memory: &self.target.memory().clone(), now: now_millis() };
        let mut command = redis::cmd("EVALSHA");
        command.arg(SCRIPT.get_hash()).arg(2);
        command.arg(&["entries", "order"].map(|key| format!("{}:{key}", self.target.name))[..]);
        arguments(command.arg(serde_json::to_vec(&request).map_err(std::io::Error::from)?));
        let (reply, values): (Vec<u8>, _) = command.query(connection)?;
        let reply =
            Reply { values, ..serde_json::from_slice(&reply).map_err(std::io::Error::from)? };
        if !matches!(reply.status, Status::Lost | Status::OtherFormat) {
            let mut memory = self.target.memory();
            if memory.epoch != reply.epoch || memory.commits < reply.commits {
                (memory.epoch, memory.commits) = (reply.epoch.clone(), reply.commits);
            }
        }
        Ok(reply)
    }
}
