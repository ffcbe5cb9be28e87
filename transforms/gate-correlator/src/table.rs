//! Stored values of one type, held for the length of a call: read together, and written once.

use std::collections::BTreeMap;
use std::time::Duration;

use sealpipe_detector::stored;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// An id, and the number of one of its parts.
pub type Key = (u128, i64);

pub struct Table<T> {
    name: u8,
    places: BTreeMap<Key, usize>,
    slots: Vec<Slot<T>>,
}

struct Slot<T> {
    value: T,
    is_changed: bool,
}

impl<T: Default + Serialize + DeserializeOwned> Table<T> {
    pub fn new(name: u8) -> Self {
        Self { name, places: BTreeMap::new(), slots: Vec::new() }
    }

    /// Reads, in one request, those that are not yet held.
    pub fn load(&mut self, keys: impl IntoIterator<Item = Key>) {
        let mut wanted = Vec::new();
        for key in keys {
            self.places.entry(key).or_insert_with(|| {
                wanted.push(stored_key(self.name, key));
                self.slots.len() + wanted.len() - 1
            });
        }
        if !wanted.is_empty() {
            let slot =
                |value: Option<T>| Slot { value: value.unwrap_or_default(), is_changed: false };
            self.slots.extend(stored::get_many(&wanted).map(slot));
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
        for (key, place) in self.places {
            if let Slot { value, is_changed: true } = &mut self.slots[place] {
                tidy(value);
                stored::put(&stored_key(self.name, key), value, keep);
            }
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

pub fn stored_key(table: u8, (id, part): Key) -> Vec<u8> {
    let mut key = Vec::with_capacity(25);
    key.push(table);
    key.extend(id.to_be_bytes());
    if part != 0 {
        key.extend(part.to_be_bytes());
    }
    key
}
