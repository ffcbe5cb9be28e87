//! Runs the real checkpoint, disk buffer and file sink on a disk that fails at every step,
//! and the real detector state on a store that does.
//! A run depends on its seed alone, so a failure can be repeated.
#![cfg(test)]

mod disk;
mod state;
mod store;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;

use disk::Faults;
use store::Flaw;

fn survives(seeds: Range<u64>) {
    let mut faults = Faults::default();
    for seed in seeds {
        let met = world::run(seed, None).unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
        met.into_iter().for_each(|(fault, count)| *faults.entry(fault).or_default() += count);
    }
    println!("{faults:#?}");
    assert_eq!(faults.len(), disk::Fault::COUNT, "every kind of fault was met");
}

fn state_survives(seeds: Range<u64>) {
    let run =
        |seed| state::run(seed, None).unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
    let met: BTreeSet<_> = seeds.flat_map(run).collect();
    assert_eq!(met, BTreeSet::from(store::Fault::ALL), "every kind of fault was met");
}

#[test]
fn state_changes_together_or_not_at_all_and_loses_no_finding_or_timer() {
    state_survives(0..400);
}

#[test]
fn a_commit_that_is_not_durable_or_not_atomic_makes_it_fail() {
    for (flaw, failure) in [(Flaw::NotDurable, "is lost"), (Flaw::NotAtomic, "in part")] {
        let fails = |seed| {
            state::run(seed, Some(flaw)).is_err_and(|error| error.to_string().contains(failure))
        };
        assert!((0..400).any(fails), "nothing went wrong with a store that is {flaw:?}");
    }
}

#[test]
fn no_acknowledged_event_is_lost_and_no_line_is_torn() {
    survives(0..400);
}

#[test]
#[ignore = "takes a while"]
fn nor_in_ten_thousand_more_runs() {
    survives(400..10_400);
    state_survives(400..10_400);
}

#[test]
fn removing_any_fsync_makes_it_fail() {
    for (unsynced, failure) in [
        (".ndjson", "lost"),
        ("/out", "lost"),
        (".seg", "lost"),
        ("/buffer", "lost"),
        ("/sink", "lost"),
        ("checkpoint.tmp", "checkpoint went back"),
        ("/source", "checkpoint went back"),
        ("appending.tmp", "torn"),
    ] {
        let fails = |seed| {
            world::run(seed, Some(unsynced)).is_err_and(|error| error.to_string().contains(failure))
        };
        assert!((0..400).any(fails), "nothing went wrong without the fsync of {unsynced}");
    }
}
