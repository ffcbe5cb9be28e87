//! Stored values of one type, held for the length of a call: read together, and written once.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::time::Duration;

use sealpipe_detector::stored;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// An id, and the number of one of its parts.
pub type Key = (u128, i64);

pub struct Table<T> {
    name: u8,
    places: HashMap<Key, usize, BuildHasherDefault<Mixer>>,
    slots: Vec<Slot<T>>,
}

/// Ids are digests and signed UUIDs, and a table lasts for one batch, so a quick hash will do.
#[derive(Default)]
struct Mixer(u64);

struct Slot<T> {
    key: Key,
    value: T,
    is_changed: bool,
}

impl<T: Default + Serialize + DeserializeOwned> Table<T> {
    pub fn new(name: u8) -> Self {
        Self { name, places: HashMap::default(), slots: Vec::new() }
    }

    /// Reads, in one request, those that are not yet held.
    pub fn load(&mut self, keys: impl IntoIterator<Item = Key>) {
        let mut wanted = Vec::new();
        for key in keys {
            self.places.entry(key).or_insert_with(|| {
                wanted.push(key);
                self.slots.len() + wanted.len() - 1
            });
        }
        if !wanted.is_empty() {
            let stored: Vec<_> = wanted.iter().map(|key| stored_key(self.name, *key)).collect();
            let slot = |(key, value): (_, Option<T>)| Slot {
                key,
                value: value.unwrap_or_default(),
                is_changed: false,
            };
            self.slots.extend(wanted.into_iter().zip(stored::get_many(&stored)).map(slot));
        }
    }

    /// What is changed through this is not saved on that account.
    pub fn peek(&mut self, key: Key) -> &mut T {
        &mut self.slot(key).value
    }

    pub fn edit(&mut self, key: Key) -> &mut T {
        let slot = self.slot(key);
        slot.is_changed = true;
        &mut slot.value
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().map(|slot| &mut slot.value)
    }

    pub fn save(mut self, keep: Duration, mut tidy: impl FnMut(&mut T)) {
        for Slot { key, value, .. } in self.slots.iter_mut().filter(|slot| slot.is_changed) {
            tidy(value);
            stored::put(&stored_key(self.name, *key), value, keep);
        }
    }

    fn slot(&mut self, key: Key) -> &mut Slot<T> {
        let place = self.places.get(&key).copied().unwrap_or_else(|| {
            self.load([key]);
            self.slots.len() - 1
        });
        &mut self.slots[place]
    }
}

impl Hasher for Mixer {
    fn write(&mut self, bytes: &[u8]) {
        for word in bytes.as_chunks().0 {
            let mixed = (self.0 ^ u64::from_le_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            self.0 = mixed ^ mixed >> 32;
        }
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub fn stored_key(table: u8, (id, part): Key) -> Vec<u8> {
    let mut key = Vec::with_capacity(25);
    key.push(table);
    key.extend(id.to_be_bytes());
    if part != 0 {
        key.extend(part.to_be_bytes());
    }
    key
}
