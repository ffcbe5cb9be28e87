//! Collects the records that came of one request, so that a source can answer with them.

use std::sync::{Arc, Mutex, PoisonError};

use crate::Events;

/// An output's id, such as `chain.findings`, and some of its records.
pub type Records = (String, Arc<Events>);

/// It is given only records that hold no content: findings, alerts and rejects.
#[derive(Clone, Default)]
pub struct Reply {
    awaited: Arc<[String]>,
    records: Arc<Mutex<Vec<Records>>>,
}

impl Reply {
    /// `awaited` are the outputs whose verdicts the caller waits for. Their detectors answer at once,
    /// with what they know, rather than wait for more events.
    pub fn new(awaited: Arc<[String]>) -> Self {
        Self { awaited, records: Arc::default() }
    }

    pub fn awaits(&self, output_id: &str) -> bool {
        self.awaited.iter().any(|awaited| awaited == output_id)
    }

    pub fn add(&self, records: impl IntoIterator<Item = Records>) {
        self.records.lock().unwrap_or_else(PoisonError::into_inner).extend(records);
    }

    pub fn take(&self) -> Vec<Records> {
        std::mem::take(&mut self.records.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
