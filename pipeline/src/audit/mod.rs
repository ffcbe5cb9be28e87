//! The audit log: every load, swap and refusal, and where each sink's events changed hands.
//!
//! - An event is appended to a file under `data_dir` and fsynced before what it describes happens.
//! - A source of type `audit` follows those files, so events are routed like any others, and a
//!   refusal at start-up is delivered by the next run.
//! - Events hold names, codes and digests, never an event's text or an option's value.

mod boundaries;
mod event;
mod trace;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use jiff::Timestamp;
use schemars::JsonSchema;
use sealpipe_core::{BuildContext, Limits, OptionError, Source, durable, parse_options};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub(crate) use self::boundaries::{Boundaries, stamped};
pub(crate) use self::event::{Event, FileFacts, ModuleFacts, Refused};
pub use self::trace::{Stretch, trace};
use crate::Config;
use crate::config::Table;

/// The `type` of the source that reads the log.
pub(crate) const SOURCE_TYPE: &str = "audit";
const FORMAT: &str = "sealpipe.audit.v1";
const FOLDER: &str = "audit";

/// The default keeps nothing, for commands that must leave no trace.
#[derive(Clone, Default)]
pub(crate) struct Audit {
    dir: Option<PathBuf>,
}

#[derive(Serialize)]
struct Record<'a> {
    schema_version: &'static str,
    event_id: String,
    timestamp: Timestamp,
    #[serde(flatten)]
    event: &'a Event,
}

/// Reads the pipeline's own [audit log](audit.md).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NoOptions {}

impl Audit {
    pub fn in_data_dir(data_dir: &Path) -> Self {
        Self { dir: Some(data_dir.join(FOLDER)) }
    }

    /// Keeps nothing unless a pipeline has run there before.
    pub fn if_present(data_dir: &Path) -> Self {
        Self { dir: Some(data_dir.join(FOLDER)).filter(|dir| dir.is_dir()) }
    }

    pub fn is_kept(&self) -> bool {
        self.dir.is_some()
    }

    /// Blocks until the events are durable.
    pub fn record(&self, events: &[Event]) -> anyhow::Result<()> {
        let Some(dir) = &self.dir else { return Ok(()) };
        let (mut lines, timestamp) = (Vec::new(), Timestamp::now());
        for event in events {
            let record = Record { schema_version: FORMAT, event_id: random_id(), timestamp, event };
            serde_json::to_writer(&mut lines, &record)?;
            lines.push(b'\n');
        }
        let path = dir.join(timestamp.strftime("audit-%Y-%m.ndjson").to_string());
        append(dir, &path, lines)
            .with_context(|| format!("cannot write the audit log {}", path.display()))
    }

    /// For what has happened whether or not it can be recorded.
    pub fn report(&self, events: &[Event]) {
        if let Err(error) = self.record(events) {
            tracing::error!("{error:#}");
        }
    }
}

/// A file source that follows the log. The config's own limits are for its events, not for these.
pub(crate) fn source(table: &mut Table, config: &Config) -> Result<Box<dyn Source>, OptionError> {
    table.take::<String>("type")?;
    parse_options::<NoOptions>(table.options())?;
    let dir = glob::Pattern::escape(&config.data_dir().join(FOLDER).to_string_lossy());
    let context = BuildContext { base_dir: config.base_dir(), limits: Limits::default() };
    let file = sealpipe_sources::SOURCES.iter().find(|source| source.name == "file");
    let options = json!({"include": [format!("{dir}/audit-*.ndjson")]});
    (file.expect("there is a file source").build)(options, &context)
}

fn random_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// The lock keeps out other threads, and a second process that is recording its own refusal.
fn append(dir: &Path, path: &Path, mut lines: Vec<u8>) -> io::Result<()> {
    durable::create_dir(dir)?;
    let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    file.lock()?;
    let (size, mut last) = (file.metadata()?.len(), [b'\n']);
    if size > 0 {
        file.read_exact_at(&mut last, size - 1)?;
    }
    // What a crash left unfinished stays as it is, on a line of its own.
    if last != [b'\n'] {
        lines.insert(0, b'\n');
    }
    if let Err(error) = file.write_all(&lines).and_then(|()| file.sync_data()) {
        let _ = file.set_len(size); // If this fails too, the next append ends the line.
        return Err(error);
    }
    if size == 0 { durable::sync_dir(dir) } else { Ok(()) }
}
