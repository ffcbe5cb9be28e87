//! The `[state]` table, and the store that it gives each detector.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use schemars::JsonSchema;
use sealpipe_core::{ByteSize, OptionError, durable, now_millis};
use serde::Deserialize;

use crate::redis::{Redis, Replica, Server};
use crate::{Embedded, Owner, State, Store};

/// Where detectors keep their state.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StateOptions {
    /// `embedded` keeps it under `data_dir`. With `redis`, replicas share it in Redis or Valkey.
    /// Default: `"embedded"`.
    #[serde(rename = "type")]
    kind: Kind,
    /// The most that one detector's entries may take. At this bound it answers `INSUFFICIENT_DATA`.
    max_size: ByteSize,
    /// The Redis primary, as `rediss://HOST[:PORT][/DATABASE]`, or with `redis://` for no TLS, or as `unix:///PATH`.
    pub(crate) url: Option<String>,
    /// The Redis user. If unset, it is the one in `url`, or else Redis's default user.
    pub(crate) user: Option<String>,
    /// That user's password. It is never logged.
    pub(crate) password: Option<String>,
    /// Certificates for `rediss://`. The files are read again for each connection.
    pub(crate) tls: Tls,
    /// The Redis keys are `PREFIX:{NAME}:entries` and `PREFIX:{NAME}:order`. Detectors with the same prefix and name share one state.
    pub(crate) key_prefix: String,
    /// How long timers wait for a replica that has stopped or died. Keep it above the time that
    /// its input takes to reach another replica, such as Kafka's session timeout.
    pub(crate) replica_timeout_secs: u64,
    /// Memory for each detector's copy of the Redis entries that it used last.
    pub(crate) cache_size: ByteSize,
    /// Allows `redis://` to a host that is not loopback.
    pub(crate) allow_plain_tcp: bool,
    /// Allows a Redis that answers a write before it is on disk, and so may lose it.
    pub(crate) allow_volatile: bool,
    /// Goes on after Redis has [lost state](state.md#lost-state). Its value is given in the error that reports the loss.
    pub(crate) accept_loss: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Embedded,
    Redis,
}

#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Tls {
    /// A PEM file of the authorities to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// A PEM file with the client's certificate and its chain. It may hold the key too.
    pub crt_file: Option<PathBuf>,
    /// A PEM file with the client's key.
    pub key_file: Option<PathBuf>,
}

impl Default for StateOptions {
    fn default() -> Self {
        Self {
            kind: Kind::Embedded,
            max_size: ByteSize(4 << 30),
            url: None,
            user: None,
            password: None,
            tls: Tls::default(),
            key_prefix: "sealpipe".into(),
            replica_timeout_secs: 60,
            cache_size: ByteSize(256 << 20),
            allow_plain_tcp: false,
            allow_volatile: false,
            accept_loss: None,
        }
    }
}

impl StateOptions {
    /// For a test, which must not touch a state that others use.
    pub fn unshared(&self) -> Self {
        Self { max_size: self.max_size, ..Self::default() }
    }
}

/// Checked options.
#[derive(Clone)]
pub struct Stores {
    max_bytes: u64,
    redis: Option<Arc<Server>>,
}

/// One detector's store, which can be opened again after a failure.
#[derive(Clone)]
pub struct Location {
    dir: PathBuf,
    max_bytes: u64,
    replica: Option<Arc<Replica>>,
}

impl Stores {
    /// It connects to nothing.
    pub fn new(options: &StateOptions, base_dir: &Path) -> Result<Self, OptionError> {
        let redis = match options.kind {
            Kind::Redis => Some(Arc::new(Server::new(options.clone(), base_dir)?)),
            Kind::Embedded if options.url.is_none() => None,
            Kind::Embedded => {
                let fix = "add `type = \"redis\"`, or remove it";
                return Err(OptionError::new("url", "it has no effect on the embedded store", fix));
            }
        };
        Ok(Self { max_bytes: options.max_size.0, redis })
    }

    /// An error that is no [`Refusal`](crate::Refusal) may pass.
    pub fn probe(&self) -> anyhow::Result<()> {
        self.redis.iter().try_for_each(|server| server.connect().map(drop))
    }

    /// `dir` is the detector's own folder.
    pub fn locate(&self, detector: &str, dir: &Path) -> anyhow::Result<Location> {
        durable::create_dir(dir).with_context(|| format!("cannot make {}", dir.display()))?;
        let replica = self.redis.clone().map(|server| Replica::start(server, detector, dir));
        Ok(Location { dir: dir.into(), max_bytes: self.max_bytes, replica: replica.transpose()? })
    }
}

impl Location {
    pub fn open(&self, owner: Owner) -> anyhow::Result<State> {
        let store: Box<dyn Store> = match &self.replica {
            Some(replica) => Box::new(Redis::join(replica.clone())?),
            None => Box::new(Embedded::open(&self.dir.join("state"))?),
        };
        State::open(store, owner, self.max_bytes, now_millis())
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.replica {
            Some(_) => f.write_str("Redis"),
            None => self.dir.display().fmt(f),
        }
    }
}
