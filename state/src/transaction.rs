//! Changes that are not yet committed, with savepoints.

use std::collections::HashMap;

use crate::store::Store;

pub struct Transaction {
    pub store: Box<dyn Store>,
    /// Every key read or written since the last commit.
    seen: HashMap<Vec<u8>, Slot>,
    /// What each write replaced, oldest first.
    undo: Vec<(Vec<u8>, Option<Slot>)>,
}

struct Slot {
    value: Option<Vec<u8>>,
    is_changed: bool,
}

impl Transaction {
    pub fn new(store: Box<dyn Store>) -> Self {
        Self { store, seen: HashMap::new(), undo: Vec::new() }
    }

    pub fn get(&mut self, key: &[u8]) -> anyhow::Result<Option<&[u8]>> {
        if !self.seen.contains_key(key) {
            self.seen.insert(key.to_vec(), Slot { value: self.store.get(key)?, is_changed: false });
        }
        Ok(self.seen[key].value.as_deref())
    }

    pub fn set(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        let before = self.seen.insert(key.clone(), Slot { value, is_changed: true });
        self.undo.push((key, before));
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

    pub fn commit(&mut self) -> anyhow::Result<()> {
        self.undo.clear();
        let changes: Vec<_> = self
            .seen
            .drain()
            .filter(|(_, slot)| slot.is_changed)
            .map(|(key, slot)| (key, slot.value))
            .collect();
        if changes.is_empty() { Ok(()) } else { self.store.commit(changes) }
    }
}
