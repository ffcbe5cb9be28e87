//! Changes that are not yet committed, with savepoints.

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use crate::store::{Bytes, Commit, Store};

pub struct Transaction {
    pub store: Box<dyn Store>,
    /// Every key read or written since the last commit.
    seen: HashMap<Bytes, Slot>,
    /// What each write replaced, oldest first.
    undo: Vec<(Bytes, Option<Slot>)>,
}

struct Slot {
    value: Option<Bytes>,
    is_changed: bool,
}

impl Transaction {
    pub fn new(store: Box<dyn Store>) -> Self {
        Self { store, seen: HashMap::new(), undo: Vec::new() }
    }

    pub fn get(&mut self, key: Bytes) -> anyhow::Result<Option<&[u8]>> {
        let slot = match self.seen.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let value = self.store.get(new.key())?;
                new.insert(Slot { value, is_changed: false })
            }
        };
        Ok(slot.value.as_deref())
    }

    pub fn set(&mut self, key: Bytes, value: Option<Bytes>) {
        let before = self.seen.insert(key.clone(), Slot { value, is_changed: true });
        self.undo.push((key, before));
    }

    /// Reads a key and deletes it, so that of two replicas that do this only one commits.
    pub fn take(&mut self, key: &Bytes) -> anyhow::Result<Option<Bytes>> {
        let value = self.get(key.clone())?.map(Bytes::new);
        self.set(key.clone(), None);
        Ok(value)
    }

    pub fn keys(&self) -> usize {
        self.seen.len()
    }

    pub fn writes(&self) -> usize {
        self.undo.len()
    }

    /// Takes back all but the first `writes`.
    pub fn roll_back(&mut self, writes: usize) {
        for (key, before) in self.undo.drain(writes..).rev() {
            match before {
                Some(slot) => self.seen.insert(key, slot),
                None => self.seen.remove(&key),
            };
        }
    }

    pub fn discard(&mut self) {
        self.undo.clear();
        self.seen.clear();
    }

    pub fn commit(&mut self, growth: i64) -> anyhow::Result<Commit> {
        self.undo.clear();
        let changed = self.seen.drain().filter(|(_, slot)| slot.is_changed);
        self.store.commit(changed.map(|(key, slot)| (key, slot.value)).collect(), growth)
    }
}
