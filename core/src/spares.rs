//! Keeps batch-sized buffers for the next batch.
//!
//! One thread fills a buffer and another frees it. Left to the allocator, each thread would keep a
//! peak's worth of its own, or hand pages back to the kernel only to fault them in again.

use std::sync::{Mutex, PoisonError};

use crate::Outlet;

/// What one busy source has in flight. Past it, buffers are freed.
const MAX_KEPT: usize = 16;

pub struct Spares<T>(Mutex<Vec<T>>);

impl<T: Default> Spares<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// An empty buffer, which has been used before if `bytes` is about a batch.
    pub fn take(&self, bytes: usize) -> T {
        let pop = || self.0.lock().unwrap_or_else(PoisonError::into_inner).pop();
        is_about_a_batch(bytes).then(pop).flatten().unwrap_or_default()
    }

    /// `empty` takes up `bytes`.
    pub fn keep(&self, bytes: usize, empty: T) {
        if is_about_a_batch(bytes) {
            let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            if kept.len() < MAX_KEPT {
                kept.push(empty);
            }
        }
    }
}

impl<T: Default> Default for Spares<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Queues count what a buffer holds, so a small batch must not take a large one.
pub(crate) fn is_about_a_batch(bytes: usize) -> bool {
    (Outlet::BATCH_BYTES * 3 / 4..=Outlet::BATCH_BYTES * 4).contains(&bytes)
}
