//! One run: the real [`State`] takes random transactions through many crashes, beside a model.
//! After each crash it must hold the last commit that returned, or all of one that was under way.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use sealpipe_state::{Commit, Millis, Owner, State, Undelivered};

use crate::store::{Fault, Flaw, SimulatedStore};

const TRANSACTIONS: usize = 120;
const KEYS: u8 = 12;
/// An entry's table and expiry, which count beside its key and value.
const ENTRY_OVERHEAD: usize = 1 + 8;
/// Longer than the state waits between two sweeps.
const SWEEP_PAUSE: Millis = 3_600_000;

/// What a user of the state can see.
#[derive(Clone, Debug, Default, PartialEq)]
struct Contents {
    entries: BTreeMap<u8, Vec<u8>>,
    bytes: u64,
    timers: BTreeSet<Vec<u8>>,
    held: BTreeMap<u64, String>,
}

#[derive(Clone, Default)]
struct Model {
    contents: Contents,
    expiries: BTreeMap<u8, Millis>,
    /// When each timer was set, and its length.
    due: BTreeMap<Vec<u8>, (Millis, Millis)>,
}

struct World {
    rng: Rng,
    store: SimulatedStore,
    now: Millis,
    opened_at: Millis,
    committed: Model,
    /// Numbers the timers and findings, so that no two are alike.
    made: u64,
    /// The first promise that a running state broke. Errors are the store's, and expected.
    broken: Option<&'static str>,
}

pub fn run(seed: u64, flaw: Option<Flaw>) -> Result<BTreeSet<Fault>> {
    let mut rng = Rng::with_seed(seed);
    let store = SimulatedStore::new(rng.fork(), [0.002, 0.01, 0.04][rng.usize(..3)], flaw);
    let committed = Model::default();
    let mut world = World { rng, store, now: 0, opened_at: 0, committed, made: 0, broken: None };
    let mut running = None;
    for left in (0..TRANSACTIONS).rev() {
        if running.is_none() {
            (running, world.opened_at) = (open(world.store.clone(), world.now).ok(), world.now);
        }
        let Some(state) = &mut running else { continue };
        let mut model = world.committed.clone();
        let is_built = world.transact(state, &mut model).is_ok();
        if let Some(promise) = world.broken {
            bail!(promise);
        }
        let is_killed = world.rng.u8(..30) == 0;
        let mut under_way = (is_built && !is_killed).then_some(model);
        let mut commit = under_way.as_ref().and_then(|_| state.commit().ok());
        // What was delivered stays so through a conflict, and waits for the next commit.
        while let Some(model) = under_way.as_mut().filter(|_| commit == Some(Commit::Conflict)) {
            let mut kept = world.committed.clone();
            kept.contents.held.retain(|serial, _| model.contents.held.contains_key(serial));
            (*model, commit) = (kept, state.commit().ok());
        }
        if let Some(model) = under_way.as_ref().filter(|_| commit.is_some()) {
            world.committed = model.clone();
            if left > 0 && world.rng.u8(..20) > 0 {
                continue;
            }
        }
        running = None;
        world.recover(under_way)?;
    }
    Ok(world.store.medium().faults.clone())
}

fn open(store: SimulatedStore, now: Millis) -> Result<State> {
    State::open(Box::new(store), Owner { module: "simulated".into(), state_version: 1 }, 200, now)
}

impl World {
    fn transact(&mut self, state: &mut State, model: &mut Model) -> Result<()> {
        self.now += self.rng.u64(1..400);
        match self.rng.u8(..8) {
            0 | 1 => self.fire_timers(state, model)?,
            2 => {
                if let Some((serial, _)) = state.undelivered_from(0)? {
                    state.delivered(serial);
                    let oldest = model.contents.held.pop_first().map(|(oldest, _)| oldest);
                    self.require(oldest == Some(serial), "a held finding was passed over");
                }
            }
            3 if self.rng.u8(..4) == 0 => {
                self.now += SWEEP_PAUSE;
                while state.sweep(self.now)? {}
                model.expiries.retain(|_, expiry| *expiry >= self.now);
                model.contents.entries.retain(|key, _| model.expiries.contains_key(key));
            }
            _ => {}
        }
        for _ in 0..self.rng.u8(..4) {
            let (savepoint, before) = (state.savepoint(), model.clone());
            let handled = (0..self.rng.u8(1..4)).try_for_each(|_| self.change(state, model));
            if handled.is_err() || self.rng.u8(..5) == 0 {
                state.roll_back(savepoint);
                *model = before;
            }
        }
        let sizes = model.contents.entries.values().map(|value| 1 + value.len() + ENTRY_OVERHEAD);
        model.contents.bytes = sizes.sum::<usize>() as u64;
        self.require(state.bytes() == model.contents.bytes, "the size count is off");
        Ok(())
    }

    fn change(&mut self, state: &mut State, model: &mut Model) -> Result<()> {
        self.made += 1;
        let key = self.rng.u8(..KEYS);
        match self.rng.u8(..6) {
            0 | 1 => {
                let value = self.made.to_be_bytes().repeat(self.rng.usize(1..4));
                let expiry = self.now + self.rng.u64(..2 * SWEEP_PAUSE);
                state.put(&[key], &value, expiry)?;
                model.contents.entries.insert(key, value);
                model.expiries.insert(key, expiry);
            }
            2 => {
                state.delete(&[key])?;
                model.contents.entries.remove(&key);
                model.expiries.remove(&key);
            }
            3 => {
                let is_current = state.get(&[key])?.as_ref() == model.contents.entries.get(&key);
                self.require(is_current, "a read missed a write");
            }
            4 => {
                let (name, length) = (self.made.to_be_bytes().to_vec(), self.rng.u64(..2000));
                state.set_timer(&name, self.now, Duration::from_millis(length));
                model.due.insert(name.clone(), (self.now, length));
                model.contents.timers.insert(name);
            }
            _ => self.hold(state, model)?,
        }
        Ok(())
    }

    fn hold(&mut self, state: &mut State, model: &mut Model) -> Result<()> {
        self.made += 1;
        let ndjson = format!("{{\"n\":{}}}\n", self.made);
        let serial =
            state.hold(&Undelivered { output: "findings".into(), ndjson: ndjson.clone() })?;
        let is_new = model.contents.held.insert(serial, ndjson).is_none();
        self.require(is_new, "a held finding was overwritten");
        Ok(())
    }

    /// Each timer that fires turns into a finding, in the same transaction.
    fn fire_timers(&mut self, state: &mut State, model: &mut Model) -> Result<()> {
        let fired = state.take_due_timers(Some(self.now))?.unwrap_or_default();
        let is_due = |(_, (from, length)): &(_, &(Millis, Millis))| {
            self.opened_at.max(*from) + length < self.now
        };
        let due: BTreeSet<_> = model.due.iter().filter(is_due).map(|(name, _)| name).collect();
        self.require(due == fired.iter().collect(), "a timer fired early, twice or not at all");
        for name in fired {
            model.due.remove(&name);
            model.contents.timers.remove(&name);
            self.hold(state, model)?;
        }
        Ok(())
    }

    fn require(&mut self, holds: bool, promise: &'static str) {
        self.broken = self.broken.or((!holds).then_some(promise));
    }

    /// Cuts the power, and checks what is left.
    fn recover(&mut self, under_way: Option<Model>) -> Result<()> {
        self.store.medium().cut_power();
        let (found, before) = (contents(self.store.healthy_copy())?, &self.committed.contents);
        match under_way.filter(|model| model.contents != *before) {
            Some(model) if found == model.contents => self.committed = model,
            Some(_) => ensure!(found == *before, "a commit was applied in part: {found:?}"),
            None => ensure!(found == *before, "a commit is lost: {found:?} is not {before:?}"),
        }
        Ok(())
    }
}

fn contents(store: SimulatedStore) -> Result<Contents> {
    let mut state = open(store, 0)?;
    let mut found = Contents { bytes: state.bytes(), ..Contents::default() };
    for key in 0..KEYS {
        found.entries.extend(state.get(&[key])?.map(|value| (key, value)));
    }
    let mut next = 0;
    while let Some((serial, records)) = state.undelivered_from(next)? {
        found.held.insert(serial, records.ndjson);
        next = serial + 1;
    }
    while let Some(names) = state.take_due_timers(None)? {
        for name in names {
            ensure!(found.timers.insert(name), "a timer is stored twice");
        }
        ensure!(state.commit()? == Commit::Done, "a healthy store has no conflicts");
    }
    Ok(found)
}
