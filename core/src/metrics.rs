//! Counters and gauges, by component. A label is a name or a code, never an event's text.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

/// Events that a source read, rejected ones included, or that a transform or sink was given.
pub const RECEIVED_EVENTS: &str = "received_events_total";
/// Events put on an `output`.
pub const SENT_EVENTS: &str = "sent_events_total";
/// Events that a sink made durable.
pub const DELIVERED_EVENTS: &str = "delivered_events_total";
/// Reject records, by `reason`.
pub const REJECTED_EVENTS: &str = "rejected_events_total";
/// Events that a module left out on purpose.
pub const FILTERED_EVENTS: &str = "filtered_events_total";
/// Calls into a module that failed, by `reason`.
pub const MODULE_FAULTS: &str = "failed_calls_total";
/// Opens the names of what modules count for themselves, by `rule`.
pub const MODULE_COUNT_PREFIX: &str = "module_";
/// Bytes of input that a source has read.
pub const READ_BYTES: &str = "read_bytes_total";
/// Bytes of input that a source knows of and has yet to read.
pub const UNREAD_BYTES: &str = "unread_bytes";
pub const QUEUED_BYTES: &str = "queued_bytes";
/// The size of a detector's entries, which `state.max_size` bounds.
pub const STATE_BYTES: &str = "state_bytes";
/// 1 while a component is retrying after a failure.
pub const BLOCKED: &str = "blocked";
pub const RETRIES: &str = "retries_total";
/// Reloads, by `outcome`: `applied`, or the code of the refusal.
pub const RELOADS: &str = "reloads_total";
/// 1 while what runs is not what is on disk, because the last reload was refused.
pub const RELOAD_REFUSED: &str = "reload_refused";
/// 1 for the `digest` of the module that a transform runs.
pub const LOADED_MODULE: &str = "loaded_module";

/// One series. By Prometheus's convention, it is a counter if its name ends in `_total`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    pub name: String,
    pub component: String,
    pub label: Option<(&'static str, String)>,
}

/// A handle on the process's series that speaks for one component.
#[derive(Clone, Default)]
pub struct Metrics {
    series: Arc<Mutex<BTreeMap<Series, Arc<AtomicI64>>>>,
    component: String,
}

impl Metrics {
    pub fn of(&self, component: &str) -> Self {
        Self { series: self.series.clone(), component: component.to_owned() }
    }

    pub fn component(&self) -> &str {
        &self.component
    }

    pub fn counter(&self, name: &str) -> Counter {
        Counter(self.cell(name, None))
    }

    pub fn counter_by(&self, name: &str, label: &'static str, value: &str) -> Counter {
        Counter(self.cell(name, Some((label, value.to_owned()))))
    }

    pub fn gauge(&self, name: &str) -> Gauge {
        Gauge(self.cell(name, None))
    }

    pub fn gauge_by(&self, name: &str, label: &'static str, value: &str) -> Gauge {
        Gauge(self.cell(name, Some((label, value.to_owned()))))
    }

    /// Every component's series, sorted by name.
    pub fn snapshot(&self) -> Vec<(Series, i64)> {
        let series = self.series.lock().unwrap_or_else(PoisonError::into_inner);
        series
            .iter()
            .map(|(series, value)| (series.clone(), value.load(Ordering::Relaxed)))
            .collect()
    }

    fn cell(&self, name: &str, label: Option<(&'static str, String)>) -> Arc<AtomicI64> {
        let series = Series { name: name.to_owned(), component: self.component.clone(), label };
        self.series
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(series)
            .or_default()
            .clone()
    }
}

#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicI64>);

impl Counter {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as i64, Ordering::Relaxed);
    }
}

#[derive(Clone, Default)]
pub struct Gauge(Arc<AtomicI64>);

impl Gauge {
    pub fn set(&self, value: i64) {
        self.0.store(value, Ordering::Relaxed);
    }

    pub fn add(&self, change: i64) {
        self.0.fetch_add(change, Ordering::Relaxed);
    }
}
