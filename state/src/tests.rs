use std::path::Path;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn open_as(dir: &Path, state_version: u32, now: Millis) -> anyhow::Result<State> {
    State::open(
        Box::new(Embedded::open(dir)?),
        Owner { module: "m".into(), state_version },
        100,
        now,
    )
}

fn open(dir: &Path, now: Millis) -> State {
    open_as(dir, 1, now).unwrap()
}

fn fired(state: &mut State, progress: Option<Millis>) -> Vec<Vec<u8>> {
    let mut keys = Vec::new();
    while let Some(due) = state.take_due_timers(progress).unwrap() {
        keys.extend(due);
        state.commit().unwrap();
    }
    keys
}

#[test]
fn only_what_was_committed_and_not_rolled_back_survives() {
    let dir = tempfile::tempdir().unwrap();
    let findings = || Undelivered { output: "findings".into(), ndjson: "{}\n".into() };
    let mut state = open(dir.path(), 0);
    state.put(b"kept", b"1", 9).unwrap();
    let (first, second) = (state.hold(&findings()).unwrap(), state.hold(&findings()).unwrap());
    let (savepoint, bytes) = (state.savepoint(), state.bytes());
    state.put(b"kept", b"22", 9).unwrap();
    state.put(b"undone", b"1", 9).unwrap();
    state.set_timer(b"undone", 0, SECOND);
    state.roll_back(savepoint);
    state.delivered(first);
    state.commit().unwrap();
    state.put(b"uncommitted", b"1", 9).unwrap();
    drop(state);

    let mut state = open(dir.path(), 0);
    let values = [&b"kept"[..], b"undone", b"uncommitted"].map(|key| state.get(key).unwrap());
    assert_eq!((values, state.bytes()), ([Some(b"1".into()), None, None], bytes));
    assert_eq!(state.undelivered_from(0).unwrap(), Some((second, findings())));
    assert!(fired(&mut state, None).is_empty());
    drop(state);
    assert!(open_as(dir.path(), 2, 0).err().unwrap().to_string().contains("state version 1"));
}

#[test]
fn timers_follow_progress_and_start_again_after_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let mut state = open(dir.path(), 0);
    for (key, seconds) in [(b"a", 1), (b"b", 5), (b"c", 1000)] {
        state.set_timer(key, 0, SECOND * seconds);
    }
    state.commit().unwrap();
    assert!(fired(&mut state, Some(999)).is_empty());
    assert_eq!(fired(&mut state, Some(1001)), [b"a"]);
    drop(state);

    let mut state = open(dir.path(), 60_000);
    assert!(fired(&mut state, Some(64_000)).is_empty(), "downtime times nothing out");
    assert_eq!(fired(&mut state, Some(65_001)), [b"b"]);
    assert_eq!(fired(&mut state, None), [b"c"]);
}

#[test]
fn a_full_state_has_room_again_once_entries_expire() {
    let dir = tempfile::tempdir().unwrap();
    let mut state = open(dir.path(), 0);
    for n in 0..3000u32 {
        state.put(&n.to_be_bytes(), b"value", if n == 2500 { 20_000 } else { 10_000 }).unwrap();
    }
    state.commit().unwrap();
    for (progress, is_full) in [(9_000, true), (15_000, false)] {
        while state.sweep(progress).unwrap() {
            state.commit().unwrap();
        }
        assert_eq!(state.is_full(), is_full);
    }
    assert_eq!(
        [2499u32, 2500].map(|n| state.get(&n.to_be_bytes()).unwrap().is_some()),
        [false, true]
    );
}
