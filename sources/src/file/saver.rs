//! Saves checkpoints on another thread, so that reading does not wait for the fsyncs.
//!
//! - A save is due after 100 ms or 4 MiB of progress, which bounds what a crash repeats.
//! - Both grow with the number of files, since each save writes them all.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use sealpipe_core::Outage;
use sealpipe_core::metrics::{self, Counter, Metrics};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::checkpoint::{Checkpoint, Store};

const SAVE_EVERY: Duration = Duration::from_millis(100);
const SAVE_EVERY_BYTES: u64 = 4 << 20;
/// Each of this many files adds as much again to both.
const FILES_PER_STEP: usize = 250;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Saver {
    store: Arc<Mutex<Store>>,
    running: Option<JoinHandle<anyhow::Result<()>>>,
    outage: Outage,
    errors: Counter,
    due_at: Instant,
    due_after_bytes: u64,
}

impl Saver {
    pub fn new(store: Store, metrics: &Metrics) -> Self {
        Self {
            store: Arc::new(Mutex::new(store)),
            running: None,
            outage: Outage::new(metrics, LONGEST_PAUSE),
            errors: metrics.counter(metrics::CHECKPOINT_ERRORS),
            due_at: Instant::now(),
            due_after_bytes: 0,
        }
    }

    /// When to save this much progress. `None` while a save is under way.
    pub fn due_at(&self, unsaved_bytes: u64, now: Instant) -> Option<Instant> {
        self.running.is_none().then_some(if unsaved_bytes >= self.due_after_bytes {
            now
        } else {
            self.due_at
        })
    }

    pub fn start(&mut self, checkpoint: Checkpoint) {
        let scale = 1 + (checkpoint.files.len() / FILES_PER_STEP) as u32;
        self.due_at = Instant::now() + SAVE_EVERY * scale;
        self.due_after_bytes = SAVE_EVERY_BYTES * u64::from(scale);
        let store = self.store.clone();
        let save = move || store.lock().unwrap_or_else(PoisonError::into_inner).save(&checkpoint);
        self.running = Some(tokio::task::spawn_blocking(save));
    }

    /// Waits for the save that is under way, if there is one. Cancel safe.
    pub async fn finished(&mut self) -> Option<anyhow::Result<()>> {
        let result = self.running.as_mut()?.await.unwrap_or_else(|panic| Err(panic.into()));
        self.running = None;
        match &result {
            Ok(()) => self.outage.recovered(),
            Err(error) => {
                self.errors.add(1);
                self.due_at = Instant::now() + self.outage.failed(error);
                self.due_after_bytes = u64::MAX;
            }
        }
        Some(result)
    }
}
