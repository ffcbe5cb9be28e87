//! Collects the records that came of one request, so that a source can answer with them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::Events;

/// An output's id, such as `chain.findings`, and some of its records.
pub type Records = (String, Arc<Events>);

/// It is given only records that hold no content: findings, alerts and rejects.
#[derive(Clone, Default)]
pub struct Reply {
    awaited: Arc<[String]>,
    records: Arc<Mutex<Vec<Records>>>,
    is_unread: Arc<AtomicBool>,
}

impl Reply {
    /// `awaited` are the outputs whose verdicts the caller waits for. Their detectors answer at once,
    /// with what they know, rather than wait for more events.
    pub fn new(awaited: Arc<[String]>) -> Self {
        Self { awaited, ..Self::default() }
    }

    pub fn awaits(&self, output_id: &str) -> bool {
        self.awaited.iter().any(|awaited| awaited == output_id)
    }

    pub fn add(&self, records: impl IntoIterator<Item = Records>) {
        self.records.lock().unwrap_or_else(PoisonError::into_inner).extend(records);
    }

    pub fn mark_unread(&self) {
        self.is_unread.store(true, Ordering::Relaxed);
    }

    /// Whether the events went to an output that nothing reads, and so were not taken.
    pub fn is_unread(&self) -> bool {
        self.is_unread.load(Ordering::Relaxed)
    }

    pub fn take(&self) -> Vec<Records> {
        std::mem::take(&mut self.records.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
