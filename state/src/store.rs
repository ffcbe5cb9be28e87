//! Where state rests: an ordered map with atomic, durable commits.

use std::path::Path;

use fjall::config::PinningPolicy;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};

pub type Entry = (Vec<u8>, Vec<u8>);
/// A key and its new value, or `None` to delete it.
pub type Change = (Vec<u8>, Option<Vec<u8>>);

pub trait Store: Send {
    fn get(&self, key: &[u8]) -> anyhow::Result<Option<Vec<u8>>>;

    /// Up to `limit` entries with `from <= key < to`, in order.
    fn range(&self, from: &[u8], to: &[u8], limit: usize) -> anyhow::Result<Vec<Entry>>;

    /// All or nothing, and durable on return. After an error the store must be opened again.
    fn commit(&mut self, changes: Vec<Change>) -> anyhow::Result<()>;
}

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
    fn get(&self, key: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(self.entries.get(key)?.map(|value| value.to_vec()))
    }

    fn range(&self, from: &[u8], to: &[u8], limit: usize) -> anyhow::Result<Vec<Entry>> {
        let entries =
            self.entries.range(from..to.max(from)).take(limit).map(|entry| entry.into_inner());
        entries.map(|entry| Ok(entry.map(|(key, value)| (key.to_vec(), value.to_vec()))?)).collect()
    }

    fn commit(&mut self, mut changes: Vec<Change>) -> anyhow::Result<()> {
        // In order, each insertion finds the path of the one before still in the cache.
        changes.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut batch = self.database.batch().durability(Some(PersistMode::SyncData));
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(&self.entries, key, value),
                None => batch.remove(&self.entries, key),
            }
        }
        Ok(batch.commit()?)
    }
}
