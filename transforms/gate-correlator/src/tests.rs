//! Windows against models that keep every event.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use sealpipe_sdk::state;

use crate::marks::{Breaches, Kind, Mark, Rules};
use crate::table::stored_key;
use crate::window::{Arrival, Assessment, Windows};

fn rules(rng: &mut Rng) -> Rules {
    let weights = [("a", 0.1), ("b", 0.2), ("c", 0.3), ("zero", 0.0)];
    Rules {
        span: [10, 60, 400][rng.usize(..3)],
        idle_limit: i64::MAX,
        minimum: rng.u64(1..6),
        denies: rng.u64(1..9),
        variants: rng.u64(1..5),
        risk: [0.3, 0.6, 0.6000000000000001, 2.0][rng.usize(..4)],
        weights: weights.map(|(code, weight)| (code.to_owned(), weight)).into(),
        canary_weight: 0.0,
    }
}

/// About one for each unit of time, each up to `jitter` early.
fn marks(rng: &mut Rng, count: i64, jitter: i64, one_flagged_in: u8) -> Vec<Mark> {
    let mark = |n| {
        let kind = match (rng.u8(..one_flagged_in), rng.bool()) {
            (0, true) => Kind::Denied,
            (0, false) => Kind::Variant([rng.u8(..6); 8]),
            _ => Kind::Allowed,
        };
        let code = if rng.u8(..60) == 0 { "new" } else { ["a", "b", "c", "zero"][rng.usize(..4)] };
        Mark {
            at: 10_000 + n - rng.i64(0..=jitter),
            event_id: rng.u128(..).to_be_bytes(),
            kind,
            code: (kind != Kind::Allowed).then(|| code.into()),
        }
    };
    (0..count).map(mark).collect()
}

/// Feeds marks in calls of random size. Live ones are received in the order given.
fn feed(rng: &mut Rng, rules: &Rules, marks: &[Mark], is_live: bool) -> (u128, Vec<Assessment>) {
    let (subject, mut assessments) = (rng.u128(..), Vec::new());
    for call in marks.chunks([1, 7, 300][rng.usize(..3)]) {
        let mut windows = Windows::new(rules, Duration::MAX);
        windows.load(call.iter().map(|mark| (subject, mark.at, mark.kind)));
        for mark in call {
            let sequence = windows.sequence(subject) + 1;
            let receipt = if is_live { sequence } else { mark.at };
            assessments.push(windows.add(subject, mark, Arrival { receipt, sequence }));
        }
        windows.save();
    }
    (subject, assessments)
}

fn assess(mut window: Vec<&Mark>, rules: &Rules) -> Assessment {
    window.sort_by_key(|mark| mark.place());
    let codes = || window.iter().filter_map(|mark| mark.code.as_ref());
    let variant =
        |mark: &&Mark| if let Kind::Variant(hash) = mark.kind { Some(hash) } else { None };
    let unmapped: BTreeSet<_> = codes().filter(|code| !rules.weights.contains_key(*code)).collect();
    let breaches = Breaches {
        denies: window.iter().filter(|mark| mark.kind == Kind::Denied).count() as u64
            >= rules.denies,
        variants: BTreeSet::from_iter(window.iter().filter_map(variant)).len() as u64
            >= rules.variants,
        risk: codes().filter_map(|code| rules.weights.get(code)).sum::<f64>() >= rules.risk,
    };
    let count = window.len() as u64;
    Assessment {
        count,
        breaches: if count >= rules.minimum { breaches } else { Breaches::default() },
        unmapped_codes: unmapped.into_iter().cloned().collect(),
        is_partial: false,
    }
}

#[test]
fn live_events_get_what_a_window_of_every_event_gives() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let (rules, jitter, rarity) = (rules(rng), [0, 5, 500][rng.usize(..3)], rng.u8(1..20));
        let marks = marks(rng, 600, jitter, rarity);
        let mut window = Vec::new();
        for (mark, got) in marks.iter().zip(feed(rng, &rules, &marks, true).1) {
            window.push(mark);
            window.retain(|other| other.at > mark.at - rules.span);
            assert_eq!(got, assess(window.clone(), &rules), "seed {seed}");
        }
    }
}

#[test]
fn recorded_events_in_any_order_breach_what_their_signed_times_do() {
    let mut breached = [0, 0];
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let (rules, rarity) = (rules(rng), rng.u8(1..12));
        let mut marks = marks(rng, 90, 2, rarity);
        rng.shuffle(&mut marks);
        for (last, got) in feed(rng, &rules, &marks, false).1.into_iter().enumerate() {
            let (seen, at) = (&marks[..=last], marks[last].at);
            let stretch = |end: i64| {
                let within = |mark: &&Mark| (end - rules.span + 1..=end).contains(&mark.at);
                assess(seen.iter().filter(within).collect(), &rules).breaches
            };
            let ends =
                seen.iter().map(|mark| mark.at).filter(|end| (at..at + rules.span).contains(end));
            let want = ends.map(stretch).fold(Breaches::default(), |all, one| all | one);
            assert_eq!(got.breaches, want, "seed {seed}, event {last}");
            breached[usize::from(want.denies)] += 1;
        }
    }
    assert!(breached.iter().all(|count| *count > 500), "{breached:?}");
}

#[test]
fn what_an_event_reads_and_writes_stays_small_in_a_window_of_ten_thousand() {
    let rng = &mut Rng::with_seed(1);
    let rules = Rules { span: 10_000, ..rules(rng) };
    let marks = marks(rng, 25_000, 20, 1);
    let (subject, assessments) = feed(rng, &rules, &marks, true);
    assert!(assessments.last().unwrap().count.abs_diff(10_000) < 40);
    let stored = state::get(&stored_key(b'w', (subject, 0))).unwrap();
    assert!(stored.len() < 2048, "{} bytes", stored.len());
}

#[test]
fn a_window_with_more_marks_than_there_is_room_for_says_so() {
    let rng = &mut Rng::with_seed(2);
    let rules = Rules { span: 100_000, denies: u64::MAX, ..rules(rng) };
    let mut windows = Windows::new(&rules, Duration::MAX);
    let add = |windows: &mut Windows<'_>, at| {
        let mark = Mark { at, event_id: [0; 16], kind: Kind::Denied, code: None };
        windows.add(7, &mark, Arrival { receipt: at, sequence: at }).is_partial
    };
    assert!(!(1..20_000).any(|at| add(&mut windows, at)));
    windows.save();
    let mut windows = Windows::new(&rules, Duration::MAX);
    assert_eq!([20_000, 150_000].map(|at| add(&mut windows, at)), [true, false]);
}
