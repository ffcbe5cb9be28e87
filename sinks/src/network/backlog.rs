//! The events that a sink has taken in and has yet to settle, and which of them go next.
//!
//! - What is held stays within a few requests' worth of memory; beyond that, input waits.
//! - Events to send again go before new ones, so a single connection keeps their order.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sealpipe_core::metrics::Lag;
use sealpipe_core::{Ack, Batch, Events, Outcome};
use tokio::time::Instant;

use super::Bounds;
use super::refusals::Suspicion;

/// Enough to look past a long run of events that the service refuses.
const LEAST_MEMORY: usize = 16 << 20;

/// A batch, which stays in memory while any of its events does.
struct Held {
    events: Arc<Events>,
    since: Instant,
    weight: usize,
    memory: Arc<AtomicUsize>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.memory.fetch_sub(self.weight, Ordering::Relaxed);
    }
}

pub struct Event {
    batch: Arc<Held>,
    pub index: usize,
    pub ack: Ack,
}

impl Event {
    pub fn batch(&self) -> &Events {
        &self.batch.events
    }

    /// Its text and its LF.
    pub fn line(&self) -> &[u8] {
        let documents = self.batch().documents();
        &documents.text[documents.start(self.index).0..documents.start(self.index + 1).0]
    }
}

/// The events of one request.
pub struct Parcel {
    pub events: Vec<Event>,
    pub suspicion: Option<Suspicion>,
}

pub struct Backlog {
    bounds: Bounds,
    /// Never sent, each with its size in a request.
    fresh: VecDeque<(Event, usize)>,
    fresh_bytes: usize,
    again: VecDeque<Parcel>,
    memory: Arc<AtomicUsize>,
    max_memory: usize,
    lag: Lag,
}

impl Backlog {
    pub fn new(bounds: Bounds, concurrency: usize, lag: Lag) -> Self {
        Self {
            bounds,
            fresh: VecDeque::new(),
            fresh_bytes: 0,
            again: VecDeque::new(),
            memory: Arc::default(),
            // An event's index weighs about as much as its text.
            max_memory: (2 * bounds.max_bytes * (concurrency + 1)).max(LEAST_MEMORY),
            lag,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.again.is_empty()
    }

    pub fn wants_input(&self) -> bool {
        self.memory.load(Ordering::Relaxed) < self.max_memory && !self.fills_a_request()
    }

    fn fills_a_request(&self) -> bool {
        self.fresh_bytes >= self.bounds.max_bytes || self.fresh.len() >= self.bounds.max_events
    }

    /// Returns the events that are too large to send.
    pub fn add(&mut self, batch: Batch, size_of_line: impl Fn(usize) -> usize) -> Vec<Event> {
        let Batch { events, ack } = batch;
        let weight = events.weight() + events.len() * size_of::<(Event, usize)>();
        self.memory.fetch_add(weight, Ordering::Relaxed);
        let memory = self.memory.clone();
        let held = Arc::new(Held { events, since: Instant::now(), weight, memory });
        self.lag.follow(Arc::downgrade(&held) as _);
        let mut oversized = Vec::new();
        for index in 0..held.events.len() {
            let event = Event { batch: held.clone(), index, ack: ack.split() };
            let length = event.line().len();
            if length - 1 > self.bounds.max_event_bytes {
                oversized.push(event);
            } else {
                let size = size_of_line(length);
                self.fresh_bytes += size;
                self.fresh.push_back((event, size));
            }
        }
        ack.settle(Outcome::Delivered);
        oversized
    }

    /// When there will next be something to send. With `hurry`, no event waits for others.
    pub fn due(&self, hurry: bool) -> Option<Instant> {
        if !self.again.is_empty() {
            return Some(Instant::now());
        }
        let since = self.fresh.front()?.0.batch.since;
        Some(if hurry || !self.wants_input() { since } else { since + self.bounds.linger })
    }

    pub fn next(&mut self) -> Option<Parcel> {
        self.again.pop_front().or_else(|| self.cut())
    }

    /// One event to try a service with that has refused all else, of those least tried alone.
    ///
    /// The newest finds the end of a run of bad events, and one at random finds good ones among many.
    pub fn sample(&mut self, newest: bool) -> Option<Parcel> {
        let fresh = self.cut();
        self.again.extend(fresh);
        let promise = |parcel: &Parcel| {
            let tries = parcel.suspicion.map_or(0, |suspicion| suspicion.alone);
            let arrival = parcel.events.last().map(|event| (event.batch.since, event.index));
            (Reverse(tries), arrival.filter(|_| newest), parcel.events.len())
        };
        let (at, parcel) = self.again.iter_mut().enumerate().max_by_key(|(_, p)| promise(p))?;
        let last = parcel.events.len() - 1;
        if last == 0 {
            return self.again.remove(at);
        }
        let event = parcel.events.remove(if newest { last } else { fastrand::usize(..last) });
        Some(Parcel { events: vec![event], suspicion: parcel.suspicion })
    }

    pub fn send_first(&mut self, parcel: Parcel) {
        self.again.push_front(parcel);
    }

    pub fn send_last(&mut self, parcel: Parcel) {
        self.again.push_back(parcel);
    }

    /// How many events wait to be sent again.
    pub fn unsettled(&self) -> usize {
        self.again.iter().map(|parcel| parcel.events.len()).sum()
    }

    fn cut(&mut self) -> Option<Parcel> {
        let (mut events, mut bytes) = (Vec::new(), 0);
        while events.len() < self.bounds.max_events
            && let Some((event, size)) = self.fresh.pop_front_if(|(_, size)| {
                events.is_empty() || bytes + *size <= self.bounds.max_bytes
            })
        {
            bytes += size;
            events.push(event);
        }
        self.fresh_bytes -= bytes;
        (!events.is_empty()).then_some(Parcel { events, suspicion: None })
    }
}
