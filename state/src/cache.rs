//! The entries that were used last, up to a size in bytes.

use hashbrown::HashMap;

use crate::store::Bytes;

/// About what an entry takes besides its bytes, in a table that is half empty.
const ENTRY_OVERHEAD: usize = 128;

/// Two generations. When the young one is full, the old one is dropped.
pub struct Cache {
    young: HashMap<Bytes, Bytes>,
    old: HashMap<Bytes, Bytes>,
    young_bytes: usize,
    max_bytes: usize,
}

impl Cache {
    pub fn new(max_bytes: usize) -> Self {
        Self { young: HashMap::new(), old: HashMap::new(), young_bytes: 0, max_bytes }
    }

    pub fn get(&mut self, key: &[u8]) -> Option<Bytes> {
        if let Some(value) = self.young.get(key) {
            return Some(value.clone());
        }
        let (key, value) = self.old.remove_entry(key)?;
        self.set(key, Some(value.clone()));
        Some(value)
    }

    pub fn set(&mut self, key: Bytes, value: Option<Bytes>) {
        let overhead = key.len() + ENTRY_OVERHEAD;
        let size = |value: Option<&Bytes>| value.map_or(0, |value| overhead + value.len());
        self.young_bytes += size(value.as_ref());
        let replaced = match value {
            Some(value) => self.young.insert(key, value),
            None => {
                self.old.remove(&key);
                self.young.remove(&key)
            }
        };
        self.young_bytes -= size(replaced.as_ref());
        if self.young_bytes > self.max_bytes / 2 {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.young_bytes = 0;
        }
    }
}
