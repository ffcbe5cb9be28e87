//! What every store must do. [`replicas`] and [`server`] have what only Redis must.

mod replicas;
mod server;

use std::time::Duration;

use sealpipe_core::{now_millis, parse_options};
use sealpipe_deployment::redis::Redis;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Millis = 3_600_000;

/// One process's `data_dir` and `[state]` table.
struct Site {
    dir: TempDir,
    options: Value,
}

impl Site {
    fn embedded() -> Self {
        Self { dir: tempfile::tempdir().unwrap(), options: json!({"max_size": 100}) }
    }

    fn on(redis: &Redis) -> Self {
        Self::embedded().with("type", "redis").with("url", redis.url())
    }

    fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.options[key] = value.into();
        self
    }

    fn locate(&self) -> anyhow::Result<Location> {
        let stores = Stores::new(&parse_options(self.options.clone())?, self.dir.path())?;
        stores.locate("detector", self.dir.path())
    }

    fn open_as(&self, state_version: u32) -> anyhow::Result<State> {
        self.locate()?.open(owner(state_version))
    }

    #[track_caller]
    fn open(&self) -> State {
        self.open_as(1).unwrap()
    }

    #[track_caller]
    fn refusal(&self) -> String {
        format!("{:#}", self.open_as(1).err().expect("it is refused"))
    }
}

fn owner(state_version: u32) -> Owner {
    Owner { module: "m".into(), state_version }
}

fn transact<T>(state: &mut State, mut work: impl FnMut(&mut State) -> anyhow::Result<T>) -> T {
    loop {
        let done = work(state).unwrap();
        if state.commit().unwrap() == Commit::Done {
            return done;
        }
    }
}

fn read(state: &mut State, key: &[u8]) -> Option<Vec<u8>> {
    transact(state, |state| state.get(key))
}

fn write(state: &mut State, key: &[u8], value: &[u8]) {
    transact(state, |state| state.put(key, value, Millis::MAX));
}

fn fired(state: &mut State, progress: Option<Millis>) -> Vec<Vec<u8>> {
    let progress = progress.map(|progress| state.slowest(progress).unwrap());
    std::iter::from_fn(|| transact(state, |state| state.take_due_timers(progress)))
        .flatten()
        .collect()
}

fn findings(ndjson: &str) -> Undelivered {
    Undelivered { output: "findings".into(), ndjson: ndjson.into() }
}

/// All that the state has to deliver, once it has adopted what it can.
fn to_deliver(state: &mut State) -> Vec<String> {
    state.slowest(0).unwrap();
    while transact(state, State::adopt).is_some() {}
    let (mut next, mut all) = (0, Vec::new());
    while let Some((serial, records)) = state.undelivered_from(next).unwrap() {
        all.push(records.ndjson);
        next = serial + 1;
    }
    all
}

macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        mod embedded {
            $(#[test] fn $test() { super::$test(&super::Site::embedded()) })*
        }
        mod redis {
            $(#[test] #[ignore = "needs redis-server"]
            fn $test() { super::$test(&super::Site::on(&super::Redis::start())) })*
        }
    };
}

on_both_stores! {
    only_what_was_committed_and_not_rolled_back_survives,
    timers_follow_progress_and_start_again_after_a_restart,
    a_full_state_has_room_again_once_entries_expire,
    keys_and_values_of_any_bytes_and_size_come_back,
    the_latest_value_is_read_through_sweeps_restarts_and_far_more_than_memory_holds,
}

fn only_what_was_committed_and_not_rolled_back_survives(site: &Site) {
    let mut state = site.open();
    state.put(b"kept", b"1", 9).unwrap();
    let first = state.hold(&findings("first")).unwrap();
    state.hold(&findings("second")).unwrap();
    let (savepoint, bytes) = (state.savepoint(), state.bytes());
    state.put(b"kept", b"22", 9).unwrap();
    state.put(b"undone", b"1", 9).unwrap();
    state.set_timer(b"undone", 0, SECOND);
    state.roll_back(savepoint);
    state.delivered(first);
    assert_eq!(state.commit().unwrap(), Commit::Done);
    state.put(b"uncommitted", b"1", 9).unwrap();
    drop(state);

    let mut state = site.open();
    let values = [&b"kept"[..], b"undone", b"uncommitted"].map(|key| read(&mut state, key));
    assert_eq!((values, state.bytes()), ([Some(b"1".into()), None, None], bytes));
    assert_eq!(to_deliver(&mut state), ["second"]);
    assert!(fired(&mut state, None).is_empty());
    drop(state);
    assert!(site.open_as(2).err().unwrap().to_string().contains("state version 1"));
}

fn timers_follow_progress_and_start_again_after_a_restart(site: &Site) {
    let mut state = site.open();
    let now = now_millis();
    transact(&mut state, |state| {
        state.set_timer(b"soon", now, SECOND);
        state.set_timer(b"distant", now, SECOND * 36_000);
        Ok(())
    });
    assert!(fired(&mut state, Some(now + 999)).is_empty());
    assert_eq!(fired(&mut state, Some(now + 1001)), [b"soon"]);
    transact(&mut state, |state| {
        state.set_timer(b"overdue", now - 25 * HOUR, SECOND * 86_400);
        Ok(())
    });
    drop(state);

    let mut state = site.open();
    assert!(fired(&mut state, Some(now + HOUR)).is_empty(), "downtime times nothing out");
    assert_eq!(fired(&mut state, Some(now_millis() + HOUR + 1)), [b"overdue"]);
    assert_eq!(fired(&mut state, None), [b"distant"]);
}

fn a_full_state_has_room_again_once_entries_expire(site: &Site) {
    let (mut state, now) = (site.open(), now_millis());
    transact(&mut state, |state| {
        let expiry = |n| now + if n == 2500 { 20_000 } else { 10_000 };
        (0..3000u32).try_for_each(|n| state.put(&n.to_be_bytes(), b"value", expiry(n)))
    });
    for (progress, is_full) in [(9_000, true), (15_000, false)] {
        while transact(&mut state, |state| state.sweep(now + progress)) {}
        assert_eq!(state.is_full(), is_full);
    }
    let kept = [2499u32, 2500].map(|n| read(&mut state, &n.to_be_bytes()).is_some());
    assert_eq!((kept, state.bytes()), ([false, true], 1 + 4 + 8 + 5));
}

fn keys_and_values_of_any_bytes_and_size_come_back(site: &Site) {
    let all_bytes: Vec<u8> = (0..=255).collect();
    let entries: [(&[u8], &[u8]); 4] =
        [(b"", b"1"), (b"!", b""), (&all_bytes, &all_bytes), (b"large", &vec![7; 16 << 20])];
    let mut state = site.open();
    entries.iter().for_each(|(key, value)| write(&mut state, key, value));
    drop(state);
    let mut state = site.open();
    assert!(entries.iter().all(|(key, value)| read(&mut state, key).as_deref() == Some(value)));
}

fn the_latest_value_is_read_through_sweeps_restarts_and_far_more_than_memory_holds(site: &Site) {
    let (mut rng, mut model) = (fastrand::Rng::with_seed(1), vec![None; 200]);
    let (mut state, mut now) = (site.open(), now_millis());
    for round in 0..150 {
        let changes = [(); 12].map(|()| {
            let length = if rng.u8(..6) == 0 { 400_000 } else { 3 };
            (rng.u8(..200), (rng.u8(..4) > 0).then(|| vec![rng.u8(..); length]))
        });
        transact(&mut state, |state| {
            changes.iter().try_for_each(|(key, value)| match value {
                Some(value) => state.put(&[*key], value, Millis::MAX),
                None => state.delete(&[*key]),
            })
        });
        changes.into_iter().for_each(|(key, value)| model[usize::from(key)] = value);
        if round % 70 == 69 {
            now += HOUR;
            while transact(&mut state, |state| state.sweep(now)) {}
        } else if round % 49 == 48 {
            drop(state);
            state = site.open();
        }
        if round % 10 == 9 {
            let read_all = |state: &mut State| (0..200).map(|key| state.get(&[key])).collect();
            assert!(transact::<Vec<_>>(&mut state, read_all) == model, "round {round}");
        }
    }
}
