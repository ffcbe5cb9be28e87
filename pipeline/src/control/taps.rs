//! Hands samples of events to those who tap them.
//!
//! - While nobody taps, a batch costs one atomic load for each output.
//! - An offer never waits for a reader and copies no event. A tap holds [`MAX_QUEUED_BYTES`] of batches
//!   or one larger batch, and the one that is being written.
//! - Every event of a watched output is either handed over or counted as skipped.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sealpipe_core::Events;
use tokio::sync::Notify;

const MAX_TAPS: usize = 16;
const MAX_QUEUED_BYTES: usize = 4 << 20;
const RATE_WINDOW: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Taps {
    count: AtomicUsize,
    open: Mutex<Vec<Arc<Inbox>>>,
}

/// It is open until it is dropped.
pub struct Tap {
    inbox: Arc<Inbox>,
    taps: Arc<Taps>,
}

/// The first events of a batch.
pub struct Sample {
    pub output: String,
    events: Arc<Events>,
    count: usize,
}

#[derive(Default)]
struct Inbox {
    /// Events a second, for each output, so that a busy one cannot crowd out the findings.
    rate: Option<usize>,
    state: Mutex<State>,
    arrived: Notify,
}

#[derive(Default)]
struct State {
    /// By watched output, when its window began and how many events were taken in it.
    windows: BTreeMap<String, (Instant, usize)>,
    skipped: BTreeMap<String, usize>,
    queue: VecDeque<Sample>,
    queued_bytes: usize,
}

impl Taps {
    pub fn is_watched(&self) -> bool {
        self.count.load(Ordering::Relaxed) > 0
    }

    /// `None` if too many are open.
    pub fn open(self: &Arc<Self>, rate: Option<usize>) -> Option<Tap> {
        let (mut open, inbox) = (lock(&self.open), Arc::new(Inbox { rate, ..Inbox::default() }));
        (open.len() < MAX_TAPS).then(|| {
            open.push(inbox.clone());
            self.count.store(open.len(), Ordering::Relaxed);
            Tap { inbox, taps: self.clone() }
        })
    }

    /// The caller has made sure that the events are redacted.
    pub fn offer(&self, output: &str, events: &Arc<Events>) {
        let now = Instant::now();
        lock(&self.open).iter().for_each(|inbox| inbox.offer(output, events, now));
    }
}

impl Inbox {
    fn offer(&self, output: &str, events: &Arc<Events>, now: Instant) {
        let State { windows, skipped, queue, queued_bytes } = &mut *lock(&self.state);
        let Some((began, taken)) = windows.get_mut(output) else { return };
        if now.duration_since(*began) >= RATE_WINDOW {
            (*began, *taken) = (now, 0);
        }
        let has_room = queue.is_empty() || *queued_bytes + events.weight() <= MAX_QUEUED_BYTES;
        let allowed = if has_room { self.rate.map_or(usize::MAX, |rate| rate - *taken) } else { 0 };
        let count = events.len().min(allowed);
        if count < events.len() {
            *skipped.entry(output.into()).or_default() += events.len() - count;
        }
        if count > 0 {
            *taken += count;
            *queued_bytes += events.weight();
            queue.push_back(Sample { output: output.into(), events: events.clone(), count });
            self.arrived.notify_one();
        }
    }
}

impl Tap {
    pub fn watch(&self, outputs: &BTreeSet<String>) {
        let now = Instant::now();
        lock(&self.inbox.state).windows = outputs.iter().map(|id| (id.clone(), (now, 0))).collect();
    }

    /// Cancel safe.
    pub async fn next(&self) -> Sample {
        loop {
            if let Some(sample) = self.try_next() {
                return sample;
            }
            self.inbox.arrived.notified().await;
        }
    }

    fn try_next(&self) -> Option<Sample> {
        let mut state = lock(&self.inbox.state);
        let sample = state.queue.pop_front()?;
        state.queued_bytes -= sample.events.weight();
        Some(sample)
    }

    /// By output, how many events were left out since the last call.
    pub fn take_skipped(&self) -> BTreeMap<String, usize> {
        std::mem::take(&mut lock(&self.inbox.state).skipped)
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let mut open = lock(&self.taps.open);
        open.retain(|inbox| !Arc::ptr_eq(inbox, &self.inbox));
        self.taps.count.store(open.len(), Ordering::Relaxed);
    }
}

impl Sample {
    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.count).map(|index| self.events.documents().line(index))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use sealpipe_json::Indexer;

    use super::*;

    fn batch(count: usize, bytes: usize) -> Arc<Events> {
        let (mut events, mut indexer) = (Events::default(), Indexer::new(8));
        let event = serde_json::json!({"text": "x".repeat(bytes)});
        (0..count).for_each(|_| events.push_record(&mut indexer, 0, &event));
        Arc::new(events)
    }

    #[test]
    fn each_watched_event_is_handed_over_or_counted_as_skipped() {
        for (case, rate, event_bytes, offers, want_taken, want_skipped) in [
            ("all fit", None, 9, &[("a", 0), ("a", 0)][..], 20, 0),
            ("not watched", None, 9, &[("c", 0)], 0, 0),
            ("past the rate", Some(15), 9, &[("a", 0), ("a", 0), ("a", 0)], 15, 15),
            ("a rate for each output", Some(10), 9, &[("a", 0), ("b", 0)], 20, 0),
            ("the next second", Some(10), 9, &[("a", 0), ("a", 0), ("a", 2)], 20, 10),
            ("nobody reads", None, 150_000, &[("a", 0), ("a", 0), ("a", 0), ("b", 2)], 20, 20),
            ("one large batch", None, 500_000, &[("a", 0), ("a", 0)], 10, 10),
        ] {
            let (events, tap) =
                (batch(10, event_bytes), Arc::<Taps>::default().open(rate).unwrap());
            let start = Instant::now();
            tap.watch(&["a".into(), "b".into()].into());
            for (output, second) in offers {
                tap.inbox.offer(output, &events, start + Duration::from_secs(*second));
            }
            let taken: usize =
                std::iter::from_fn(|| tap.try_next()).map(|s| s.lines().count()).sum();
            let skipped: usize = tap.take_skipped().values().sum();
            assert_eq!((taken, skipped), (want_taken, want_skipped), "{case}");
        }
    }

    #[test]
    fn taps_are_bounded_and_the_last_to_close_leaves_nothing_watched() {
        let taps = Arc::<Taps>::default();
        let open: Vec<_> = std::iter::from_fn(|| taps.open(None)).take(100).collect();
        assert_eq!((open.len(), taps.is_watched()), (MAX_TAPS, true));
        drop(open);
        assert!(!taps.is_watched());
    }
}
