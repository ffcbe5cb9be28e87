//! The default store, which one process owns.

use std::path::Path;

use fjall::config::PinningPolicy;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};

use crate::store::{Bytes, Change, Commit, Entry, Store};

/// An LSM tree in a folder. Keys are digests, so a B-tree would rewrite a page for each one.
pub struct Embedded {
    database: Database,
    entries: Keyspace,
}

impl Embedded {
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        let database = Database::builder(dir)
            .cache_size(32 << 20)
            .worker_threads(1)
            .max_journaling_size(128 << 20)
            .open()?;
        // Most reads are of keys that do not exist, and a filter in memory answers those.
        let options = || {
            KeyspaceCreateOptions::default()
                .max_memtable_size(16 << 20)
                .filter_block_pinning_policy(PinningPolicy::all(true))
                .index_block_pinning_policy(PinningPolicy::all(true))
        };
        Ok(Self { entries: database.keyspace("entries", options)?, database })
    }
}

impl Store for Embedded {
    fn get(&mut self, key: &[u8]) -> anyhow::Result<Option<Bytes>> {
        Ok(self.entries.get(key)?)
    }

    fn range(&mut self, from: &[u8], to: &[u8], limit: usize) -> anyhow::Result<Vec<Entry>> {
        let entries = self.entries.range(from..to.max(from)).take(limit);
        entries.map(|entry| Ok(entry.into_inner()?)).collect()
    }

    fn commit(&mut self, mut changes: Vec<Change>, _: i64) -> anyhow::Result<Commit> {
        if changes.is_empty() {
            return Ok(Commit::Done);
        }
        // In order, each insertion finds the path of the one before still in the cache.
        changes.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut batch = self.database.batch().durability(Some(PersistMode::SyncData));
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(&self.entries, key, value),
                None => batch.remove(&self.entries, key),
            }
        }
        batch.commit()?;
        Ok(Commit::Done)
    }
}
