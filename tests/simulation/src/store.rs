//! A store for detector state that fails in each way that its contract allows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::ensure;
use fastrand::Rng;
use sealpipe_state::{Bytes, Change, Commit, Entry, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    FailedGet,
    FailedRange,
    CrashBeforeCommit,
    CrashAfterCommit,
    /// As after a failed fsync, the changes may be there or not.
    FailedCommit,
    Conflict,
}

impl Fault {
    pub const ALL: [Self; 6] = [
        Self::FailedGet,
        Self::FailedRange,
        Self::CrashBeforeCommit,
        Self::CrashAfterCommit,
        Self::FailedCommit,
        Self::Conflict,
    ];
}

/// A breach of the contract, which the simulation has to notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// A commit is durable only once the next one begins.
    NotDurable,
    /// A commit that fails leaves some of its changes.
    NotAtomic,
}

type Entries = BTreeMap<Bytes, Bytes>;

#[derive(Clone)]
pub struct Medium {
    rng: Rng,
    flaw: Option<Flaw>,
    visible: Entries,
    durable: Entries,
    pub fault_rate: f64,
    pub faults: BTreeSet<Fault>,
}

impl Medium {
    pub fn cut_power(&mut self) {
        self.visible = self.durable.clone();
    }

    fn survive(&mut self, fault: Fault, weight: f64) -> anyhow::Result<()> {
        let strikes = self.rng.f64() < self.fault_rate * weight;
        self.faults.extend(strikes.then_some(fault));
        ensure!(!strikes, "{fault:?}");
        Ok(())
    }

    fn apply(&mut self, changes: Vec<Change>) {
        let before = self.visible.clone();
        for (key, value) in changes {
            match value {
                Some(value) => self.visible.insert(key, value),
                None => self.visible.remove(&key),
            };
        }
        self.durable =
            if self.flaw == Some(Flaw::NotDurable) { before } else { self.visible.clone() };
    }
}

#[derive(Clone)]
pub struct SimulatedStore(Arc<Mutex<Medium>>);

impl SimulatedStore {
    pub fn new(rng: Rng, fault_rate: f64, flaw: Option<Flaw>) -> Self {
        let (visible, durable, faults) = Default::default();
        Self(Arc::new(Mutex::new(Medium { rng, flaw, visible, durable, fault_rate, faults })))
    }

    pub fn medium(&self) -> MutexGuard<'_, Medium> {
        self.0.lock().unwrap()
    }

    /// A copy that never fails, to be looked into.
    pub fn healthy_copy(&self) -> Self {
        Self(Arc::new(Mutex::new(Medium { fault_rate: 0.0, ..self.medium().clone() })))
    }
}

impl Store for SimulatedStore {
    fn get(&mut self, key: &[u8]) -> anyhow::Result<Option<Bytes>> {
        let mut medium = self.medium();
        medium.survive(Fault::FailedGet, 1.0)?;
        Ok(medium.visible.get(key).cloned())
    }

    fn range(&mut self, from: &[u8], to: &[u8], limit: usize) -> anyhow::Result<Vec<Entry>> {
        let mut medium = self.medium();
        medium.survive(Fault::FailedRange, 1.0)?;
        let entries = medium.visible.range(Bytes::new(from)..Bytes::new(to.max(from))).take(limit);
        Ok(entries.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn commit(&mut self, mut changes: Vec<Change>, _: i64) -> anyhow::Result<Commit> {
        let mut medium = self.medium();
        if changes.is_empty() {
            return Ok(Commit::Done);
        }
        if medium.survive(Fault::Conflict, 5.0).is_err() {
            return Ok(Commit::Conflict);
        }
        medium.survive(Fault::CrashBeforeCommit, 2.0)?;
        let result = medium.survive(Fault::FailedCommit, 2.0);
        if result.is_err() {
            changes.sort(); // They come in a hash map's order, which no seed fixes.
            let kept = match medium.flaw {
                Some(Flaw::NotAtomic) => medium.rng.usize(..=changes.len()),
                _ => changes.len() * medium.rng.usize(..2),
            };
            changes.truncate(kept);
        }
        medium.apply(changes);
        result.and_then(|()| medium.survive(Fault::CrashAfterCommit, 2.0)).map(|()| Commit::Done)
    }
}
