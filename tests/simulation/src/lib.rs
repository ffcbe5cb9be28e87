//! Runs the real checkpoint, disk buffer and file sink on a disk that fails at every step.
//! A run depends on its seed alone, so a failure can be repeated.
#![cfg(test)]

mod disk;
mod world;

use std::ops::Range;

use disk::Faults;

fn survives(seeds: Range<u64>) {
    let mut faults = Faults::default();
    for seed in seeds {
        let met = world::run(seed, None).unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
        met.into_iter().for_each(|(fault, count)| *faults.entry(fault).or_default() += count);
    }
    println!("{faults:#?}");
    assert_eq!(faults.len(), disk::Fault::COUNT, "every kind of fault was met");
}

#[test]
fn no_acknowledged_event_is_lost_and_no_line_is_torn() {
    survives(0..400);
}

#[test]
#[ignore = "takes a while"]
fn nor_in_ten_thousand_more_runs() {
    survives(400..10_400);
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
