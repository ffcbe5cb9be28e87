//! How far a source has got, as a time: all input that existed then has been delivered.
//!
//! Detectors' timers go by this rather than by the wall clock, so a backlog times nothing out.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::SystemTime;

/// Milliseconds since the Unix epoch.
pub fn now_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}

#[derive(Clone, Default)]
pub struct Progress {
    reached: Arc<AtomicU64>,
    epochs: Arc<Mutex<Epochs>>,
    is_split: Arc<AtomicBool>,
}

#[derive(Default)]
struct Epochs {
    open: Option<Arc<Epoch>>,
    closed: Weak<Epoch>,
}

/// The input handed over between two marks. Each `Ack` of that input holds it.
pub(crate) struct Epoch {
    closed_at: OnceLock<u64>,
    failed: AtomicBool,
    reached: Arc<AtomicU64>,
}

impl Progress {
    /// In milliseconds since the Unix epoch, or 0 before the source has caught up once.
    pub fn reached(&self) -> u64 {
        self.reached.load(Ordering::Acquire)
    }

    /// Says that all input which existed at this time has been handed to the outlet.
    pub fn caught_up(&self, at_millis: u64) {
        let mut epochs = self.epochs.lock().unwrap_or_else(PoisonError::into_inner);
        if epochs.closed.strong_count() == 0 {
            let epoch = epochs.open.take().unwrap_or_else(|| self.new_epoch());
            epoch.closed_at.get_or_init(|| at_millis);
            epochs.closed = Arc::downgrade(&epoch);
        }
    }

    /// Whether other processes read a share of this source's input, and shares move between them.
    pub fn is_split(&self) -> bool {
        self.is_split.load(Ordering::Acquire)
    }

    /// Call it before handing over input of a new share.
    pub fn set_split(&self, is_split: bool) {
        self.is_split.store(is_split, Ordering::Release);
    }

    pub(crate) fn open_epoch(&self) -> Arc<Epoch> {
        self.epochs
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .open
            .get_or_insert_with(|| self.new_epoch())
            .clone()
    }

    fn new_epoch(&self) -> Arc<Epoch> {
        Arc::new(Epoch {
            closed_at: OnceLock::new(),
            failed: AtomicBool::new(false),
            reached: self.reached.clone(),
        })
    }
}

impl Epoch {
    pub(crate) fn fail(&self) {
        self.failed.store(true, Ordering::Relaxed);
    }
}

impl Drop for Epoch {
    fn drop(&mut self) {
        if let Some(&closed_at) =
            self.closed_at.get().filter(|_| !self.failed.load(Ordering::Relaxed))
        {
            self.reached.fetch_max(closed_at, Ordering::Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Ack, Outcome, Outlet, Outputs};

    #[tokio::test]
    async fn progress_waits_for_the_delivery_of_all_earlier_input() {
        let (outlet, mut jobs) = Outlet::new();
        let progress = outlet.progress();
        for (mark, outcome, want) in
            [(10, Outcome::Delivered, 10), (20, Outcome::Retry, 10), (30, Outcome::Delivered, 30)]
        {
            let before = progress.reached();
            outlet.send(Ack::new().0, Outputs::default).await;
            progress.caught_up(mark);
            progress.caught_up(mark + 1);
            assert_eq!(progress.reached(), before);
            jobs.recv().await.unwrap().ack.settle(outcome);
            assert_eq!(progress.reached(), want);
        }
    }
}
