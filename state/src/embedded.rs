//! The default store, which one process owns: an LSM tree in a folder.
//!
//! A module's keys are digests, so a B-tree would rewrite a page for each, and a memtable would miss
//! the CPU's cache at every level. They go around it:
//!
//! - A commit logs them as one value, in the batch that writes its timers and held records.
//! - They are read from a hash map until that is full. A thread then writes it out as a sorted
//!   table, and only after that deletes its part of the log. Opening replays what is left.
//! - At most two maps exist, each of about [`MAX_RECENT_BYTES`] and one commit.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, anyhow};
use fjall::config::PinningPolicy;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};
use hashbrown::HashMap;

use crate::layout::{split_number, table};
use crate::store::{Bytes, Change, Commit, Entry, Store};

/// As logged, and with [`ENTRY_OVERHEAD`] for each key.
const MAX_RECENT_BYTES: usize = 24 << 20;
const ENTRY_OVERHEAD: usize = 96;
/// In the log, in place of a value's length.
const DELETED: u32 = u32::MAX;

type Changes = HashMap<Bytes, Option<Bytes>>;

pub struct Embedded {
    tree: Tree,
    recent: Changes,
    recent_bytes: usize,
    /// The numbers of the log's values that `recent` was made from.
    logged: Range<u64>,
    /// What `recent` was before, which `writer` may still be writing out.
    earlier: Arc<Changes>,
    writer: Option<JoinHandle<fjall::Result<()>>>,
}

#[derive(Clone)]
struct Tree {
    entries: Keyspace,
    log: Keyspace,
    database: Database,
}

impl Embedded {
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        // Keys are digests and `recent` has the hot ones, so a larger cache or memtable saves no CPU.
        let database = Database::builder(dir)
            .cache_size(8 << 20)
            .worker_threads(1)
            .max_journaling_size(128 << 20)
            .open()?;
        // Most reads are of keys that do not exist, and a filter in memory answers those.
        let options = || {
            KeyspaceCreateOptions::default()
                .max_memtable_size(4 << 20)
                .filter_block_pinning_policy(PinningPolicy::all(true))
                .index_block_pinning_policy(PinningPolicy::all(true))
        };
        let (entries, log) =
            (database.keyspace("entries", options)?, database.keyspace("log", options)?);
        let mut store = Self {
            tree: Tree { entries, log, database },
            recent: Changes::new(),
            recent_bytes: 0,
            logged: 0..0,
            earlier: Arc::default(),
            writer: None,
        };
        for logged in store.tree.log.iter() {
            let (number, bytes) = logged.into_inner()?;
            let number = split_number(&number).0;
            if store.logged.is_empty() {
                store.logged.start = number;
            }
            store.remember(number, bytes.len(), decode(&bytes).context("the state is damaged")?);
        }
        Ok(store)
    }

    fn remember(&mut self, number: u64, bytes: usize, changes: Vec<Change>) {
        let known = self.recent.len();
        self.recent.extend(changes);
        self.recent_bytes += bytes + (self.recent.len() - known) * ENTRY_OVERHEAD;
        self.logged.end = number + 1;
    }

    fn start_writing_out(&mut self) -> anyhow::Result<()> {
        self.finish_writing_out()?;
        self.earlier = Arc::default();
        let next = Changes::with_capacity(self.recent.len());
        self.earlier = Arc::new(std::mem::replace(&mut self.recent, next));
        let (tree, changes, logged) =
            (self.tree.clone(), self.earlier.clone(), self.logged.clone());
        (self.recent_bytes, self.logged.start) = (0, logged.end);
        let write = move || tree.write_out(&changes, logged);
        self.writer = Some(thread::Builder::new().name("state".into()).spawn(write)?);
        Ok(())
    }

    fn finish_writing_out(&mut self) -> anyhow::Result<()> {
        let Some(writer) = self.writer.take() else { return Ok(()) };
        Ok(writer.join().map_err(|_| anyhow!("the state's writer panicked"))??)
    }
}

impl Tree {
    fn write_out(&self, changes: &Changes, logged: Range<u64>) -> fjall::Result<()> {
        // The number decides nearly every comparison, with no key to fetch from elsewhere.
        let opening = |key: &[u8]| {
            (0..8).fold(0, |number, at| number << 8 | u64::from(*key.get(at).unwrap_or(&0)))
        };
        let mut sorted: Vec<_> =
            changes.iter().map(|(key, value)| (opening(key), key, value)).collect();
        sorted.sort_unstable_by(|a, b| (a.0, a.1).cmp(&(b.0, b.1)));
        if !sorted.is_empty() {
            let mut table = self.entries.start_ingestion()?;
            for (_, key, value) in sorted {
                match value {
                    Some(value) => table.write(key.clone(), value.clone())?,
                    None => table.write_tombstone(key.clone())?,
                }
            }
            table.finish()?;
        }
        // If a crash undoes this, replaying the values changes nothing.
        let mut batch = self.database.batch();
        logged.for_each(|number| batch.remove(&self.log, number.to_be_bytes()));
        batch.commit()
    }
}

impl Store for Embedded {
    fn get(&mut self, key: &[u8]) -> anyhow::Result<Option<Bytes>> {
        match self.recent.get(key).or_else(|| self.earlier.get(key)) {
            Some(value) => Ok(value.clone()),
            None => Ok(self.tree.entries.get(key)?),
        }
    }

    fn range(&mut self, from: &[u8], to: &[u8], limit: usize) -> anyhow::Result<Vec<Entry>> {
        // A sweep begins, and has to see all that was committed before it.
        if from == [table::DATA] {
            self.start_writing_out()?;
            self.finish_writing_out()?;
        }
        let entries = self.tree.entries.range(from..to.max(from)).take(limit);
        entries.map(|entry| Ok(entry.into_inner()?)).collect()
    }

    fn commit(&mut self, mut changes: Vec<Change>, _: i64) -> anyhow::Result<Commit> {
        if changes.is_empty() {
            return Ok(Commit::Done);
        }
        if self.recent_bytes >= MAX_RECENT_BYTES {
            self.start_writing_out()?;
        }
        let Tree { entries, log, database } = &self.tree;
        let mut batch = database.batch().durability(Some(PersistMode::SyncData));
        for (key, value) in changes.extract_if(.., |(key, _)| key[0] != table::DATA) {
            match value {
                Some(value) => batch.insert(entries, key, value),
                None => batch.remove(entries, key),
            }
        }
        if changes.is_empty() {
            batch.commit()?;
        } else {
            let (number, bytes) = (self.logged.end, encode(&changes));
            batch.insert(log, number.to_be_bytes(), &bytes[..]);
            batch.commit()?;
            self.remember(number, bytes.len(), changes);
        }
        Ok(Commit::Done)
    }
}

impl Drop for Embedded {
    /// The writer has the folder locked. If it failed, the log is still there.
    fn drop(&mut self) {
        let _ = self.finish_writing_out();
    }
}

/// Keys and values by turns, each after its length.
fn encode(changes: &[Change]) -> Vec<u8> {
    let parts = changes.iter().flat_map(|(key, value)| [Some(key), value.as_ref()]);
    let mut bytes =
        Vec::with_capacity(parts.clone().map(|part| 4 + part.map_or(0, |part| part.len())).sum());
    for part in parts {
        bytes.extend(part.map_or(DELETED, |part| part.len() as u32).to_le_bytes());
        bytes.extend_from_slice(part.map_or(&[], |part| part));
    }
    bytes
}

fn decode(mut bytes: &[u8]) -> Option<Vec<Change>> {
    let part = |bytes: &mut &[u8]| match u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?)
    {
        DELETED => Some(None),
        length => bytes.split_off(..length as usize).map(|part| Some(Bytes::new(part))),
    };
    let mut changes = Vec::new();
    while !bytes.is_empty() {
        changes.push((part(&mut bytes)??, part(&mut bytes)?));
    }
    Some(changes)
}
