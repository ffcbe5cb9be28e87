//! Counters and gauges, by component. A label is a name or a code, never an event's text.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Instant;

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
/// Times that a detector did its work again, because a shared state was not what it had read.
pub const STATE_CONFLICTS: &str = "state_conflicts_total";
/// 1 while a component is retrying after a failure.
pub const BLOCKED: &str = "blocked";
pub const RETRIES: &str = "retries_total";
/// Reloads, by `outcome`: `applied`, or the code of the refusal.
pub const RELOADS: &str = "reloads_total";
/// 1 while what runs is not what is on disk, because the last reload was refused.
pub const RELOAD_REFUSED: &str = "reload_refused";
/// 1 for the `digest` of the module that a transform runs.
pub const LOADED_MODULE: &str = "loaded_module";
/// Saves of a source's position that failed.
pub const CHECKPOINT_ERRORS: &str = "checkpoint_errors_total";
/// Attempts of a network sink.
pub const REQUESTS: &str = "requests_total";
pub const REQUEST_BYTES: &str = "request_bytes_total";
/// Attempts that failed in whole or in part, by `reason`.
pub const FAILED_REQUESTS: &str = "failed_requests_total";
/// The age of a component's oldest input that is not yet durable.
pub const ACKNOWLEDGEMENT_LAG: &str = "acknowledgement_lag_seconds";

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
    all: Arc<Registry>,
    component: String,
}

#[derive(Default)]
struct Registry {
    series: Mutex<BTreeMap<Series, Arc<AtomicI64>>>,
    lags: Mutex<BTreeMap<String, Lag>>,
}

impl Metrics {
    pub fn of(&self, component: &str) -> Self {
        Self { all: self.all.clone(), component: component.to_owned() }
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

    pub fn lag(&self) -> Lag {
        lock(&self.all.lags).entry(self.component.clone()).or_default().clone()
    }

    /// Every component's series, sorted by name.
    pub fn snapshot(&self) -> Vec<(Series, i64)> {
        for (component, lag) in lock(&self.all.lags).iter() {
            self.of(component).gauge(ACKNOWLEDGEMENT_LAG).set(lag.seconds());
        }
        lock(&self.all.series)
            .iter()
            .map(|(series, value)| (series.clone(), value.load(Ordering::Relaxed)))
            .collect()
    }

    fn cell(&self, name: &str, label: Option<(&'static str, String)>) -> Arc<AtomicI64> {
        let series = Series { name: name.to_owned(), component: self.component.clone(), label };
        lock(&self.all.series).entry(series).or_default().clone()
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

/// Input that counts as waiting for as long as it exists.
pub type Waiting = Weak<dyn Send + Sync>;

/// Knows how long the oldest input has waited. It is worked out when read, so it needs no timer.
#[derive(Clone, Default)]
pub struct Lag(Arc<Mutex<VecDeque<(Instant, Waiting)>>>);

impl Lag {
    pub fn follow(&self, input: Waiting) {
        let mut waiting = lock(&self.0);
        if waiting.len() == waiting.capacity() {
            waiting.retain(|(_, input)| input.strong_count() > 0);
            let room = waiting.len() + 16;
            waiting.reserve(room);
        }
        waiting.push_back((Instant::now(), input));
    }

    fn seconds(&self) -> i64 {
        let waiting = lock(&self.0);
        let oldest = waiting.iter().find(|(_, input)| input.strong_count() > 0);
        oldest.map_or(0, |(since, _)| since.elapsed().as_secs() as i64)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
