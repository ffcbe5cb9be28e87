//! The sliding window of one session, user or prompt.
//!
//! - An event is judged as the control does it: it joins the window, and trims all that is a
//!   window's length older than itself.
//! - That would let the order of our own reading make or hide a finding. So an event that was
//!   overtaken on its way through the pipeline is judged by signed times instead: it breaches a
//!   threshold if any stretch of a window's length around it does. The last event of a burst to
//!   arrive therefore finds the burst, in whatever order they came.
//! - For that, marks are also kept by period. A period is as long as the window, so each stretch is
//!   the end of one period and the start of the next, and a period needs only the marks at its ends.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::marks::{Breaches, Kind, Mark, Marks, Rules, Tally};
use crate::table::{Key, Table};
use crate::timeline::Timeline;

const WINDOWS: u8 = b'w';
const PERIODS: u8 = b'h';
const MAX_CODES_REPORTED: usize = 64;
/// How many marks a period may gain before it is pruned in the middle of a call.
const PRUNE_AFTER: usize = 8;

/// The windows that one set of rules governs, for the length of a call.
pub struct Windows<'a> {
    rules: &'a Rules,
    keep: Duration,
    windows: Table<Window>,
    periods: Table<Marks>,
}

#[derive(Default, Serialize, Deserialize)]
struct Window {
    /// Of the last event that it took.
    sequence: i64,
    /// The latest signed time, and the latest receipt.
    newest: i64,
    last_receipt: i64,
    times: Timeline,
    marks: Marks,
    /// The period of `newest`. Earlier ones have entries of their own.
    period: Marks,
    /// Of `marks`.
    #[serde(skip)]
    tally: Option<Tally>,
    /// What `newest` will be, and whether `period` will have marks, as [`Windows::load`] looks ahead.
    #[serde(skip)]
    foreseen: Option<(i64, bool)>,
}

/// An event on its way into its windows.
#[derive(Clone, Copy)]
pub struct Arrival {
    /// When a live source received it, or else its signed time.
    pub receipt: i64,
    /// Above that of every event which any of its windows took before.
    pub sequence: i64,
}

#[derive(Debug, Default, PartialEq)]
pub struct Assessment {
    pub count: u64,
    /// None while the window is below the minimum.
    pub breaches: Breaches,
    pub unmapped_codes: Vec<String>,
    /// Marks that it should have seen were dropped for want of room.
    pub is_partial: bool,
}

impl<'a> Windows<'a> {
    pub fn new(rules: &'a Rules, keep: Duration) -> Self {
        Self { rules, keep, windows: Table::new(WINDOWS), periods: Table::new(PERIODS) }
    }

    /// Reads ahead, in three requests, what events of these subjects, times and kinds will need.
    pub fn load(&mut self, coming: impl Iterator<Item = (u128, i64, Kind)> + Clone) {
        let rules = self.rules;
        self.windows.load(coming.clone().map(|(subject, ..)| (subject, 0)));
        Timeline::load_pages(self.windows.values_mut().map(|window| &mut window.times));
        let mut periods = Vec::new();
        for (subject, at, kind) in coming {
            let window = self.windows.peek((subject, 0));
            let stored = (window.newest, !window.period.list.is_empty());
            let (newest, has_marks) = window.foreseen.get_or_insert(stored);
            let (own, current) =
                (period_of(subject, at, rules), period_of(subject, *newest, rules));
            if at < *newest {
                periods.extend(around(own, rules).into_iter().filter(|key| *key < current));
            } else if own != current && std::mem::take(has_marks) {
                periods.push(current);
            }
            (*newest, *has_marks) = (at.max(*newest), *has_marks || is_remembered(kind, rules));
        }
        self.periods.load(periods);
    }

    pub fn sequence(&mut self, subject: u128) -> i64 {
        self.windows.peek((subject, 0)).sequence
    }

    pub fn add(&mut self, subject: u128, mark: &Mark, arrival: Arrival) -> Assessment {
        let (rules, window) = (self.rules, self.windows.edit((subject, 0)));
        let is_overtaken = mark.at < window.newest && arrival.receipt < window.last_receipt;
        if arrival.receipt > window.last_receipt.saturating_add(rules.idle_limit) {
            (window.times, window.marks, window.tally) = Default::default();
        }
        window.remember(subject, mark, rules, &mut self.periods);
        window.sequence = arrival.sequence;
        window.last_receipt = window.last_receipt.max(arrival.receipt);

        let is_current = !is_overtaken || mark.at > window.newest - rules.span;
        if is_current {
            window.times.trim(mark.at - rules.span);
            if mark.kind != Kind::Canary {
                window.times.insert(mark.at, subject ^ arrival.sequence as u128, self.keep);
            }
        }
        let current = if is_current { window.slide(mark, rules) } else { Assessment::default() };
        if !is_overtaken {
            return current;
        }
        let by_signed_time = window.assess_around(subject, mark, rules, &mut self.periods);
        Assessment { count: current.count.max(by_signed_time.count), ..by_signed_time }
    }

    pub fn save(self) {
        self.windows.save(self.keep, |window| {
            window.marks.prune(self.rules, false);
            window.period.prune(self.rules, true);
        });
        self.periods.save(self.keep, |period| period.prune(self.rules, true));
    }
}

impl Window {
    /// Files a mark under its period.
    fn remember(&mut self, subject: u128, mark: &Mark, rules: &Rules, periods: &mut Table<Marks>) {
        let own = period_of(subject, mark.at, rules);
        let current = period_of(subject, self.newest, rules);
        if own > current && !self.period.list.is_empty() {
            *periods.edit(current) = std::mem::take(&mut self.period);
        }
        self.newest = self.newest.max(mark.at);
        if is_remembered(mark.kind, rules) {
            (if own < current { periods.edit(own) } else { &mut self.period }).insert(mark);
        }
    }

    fn slide(&mut self, mark: &Mark, rules: &Rules) -> Assessment {
        let (marks, start) = (&mut self.marks, mark.at - rules.span);
        let tally = self.tally.get_or_insert_with(|| {
            let mut tally = Tally::default();
            marks.list.iter().for_each(|mark| _ = tally.add(mark, rules));
            tally
        });
        while let Some(old) = marks.list.pop_front_if(|old| old.at <= start) {
            tally.remove(&old, rules);
        }
        if mark.kind != Kind::Allowed && marks.insert(mark) {
            tally.add(mark, rules);
        }
        let count = self.times.count();
        let breaches = (count >= rules.minimum).then(|| tally.breaches(marks.list.iter(), rules));
        Assessment {
            count,
            breaches: breaches.unwrap_or_default(),
            unmapped_codes: unmapped_codes(tally),
            is_partial: marks.lost_until > Some(start),
        }
    }

    /// Tries the stretch that ends at the mark, and each that ends at a later one and still holds it.
    /// Events are counted only up to the minimum.
    fn assess_around(
        &mut self,
        subject: u128,
        mark: &Mark,
        rules: &Rules,
        periods: &mut Table<Marks>,
    ) -> Assessment {
        let (current, start) = (period_of(subject, self.newest, rules), mark.at - rules.span);
        let (mut near, mut assessment) = (Vec::new(), Assessment::default());
        let keys = around(period_of(subject, mark.at, rules), rules);
        for key in keys.into_iter().filter(|key| *key <= current) {
            let period = if key == current { &mut self.period } else { periods.peek(key) };
            if period.added_since_pruning > PRUNE_AFTER {
                period.prune(rules, true);
            }
            // The second test fails only for marks filed under another length of window.
            let is_near = |other: &&Mark| {
                other.at.abs_diff(mark.at) < rules.span as u64
                    && period_of(subject, other.at, rules) == key
            };
            near.extend(period.list.iter().filter(is_near).cloned());
            assessment.is_partial |= period.lost_until > Some(start);
        }

        let (mut tally, mut first, mut next, mut end) = (Tally::default(), 0, 0, Some(mark.at));
        while let Some(until) = end {
            while let Some(entering) = near.get(next).filter(|other| other.at <= until) {
                tally.add(entering, rules);
                next += 1;
            }
            while let Some(leaving) = near.get(first).filter(|old| old.at <= until - rules.span) {
                tally.remove(leaving, rules);
                first += 1;
            }
            if until == mark.at {
                assessment.unmapped_codes = unmapped_codes(&tally);
            }
            assessment.count = assessment.count.max(tally.events.clamp(1, rules.minimum));
            if tally.events.max(1) >= rules.minimum {
                let breaches = tally.breaches(near[first..next].iter(), rules);
                assessment.breaches = assessment.breaches | breaches;
            }
            end = near.get(next).map(|other| other.at);
        }
        assessment
    }
}

/// An allowed event counts only towards the minimum, and any one event meets a minimum of one.
fn is_remembered(kind: Kind, rules: &Rules) -> bool {
    kind != Kind::Allowed || rules.minimum > 1
}

/// A period is known by the time at which it starts.
fn period_of(subject: u128, time: i64, rules: &Rules) -> Key {
    (subject, time - time.rem_euclid(rules.span))
}

fn around((subject, start): Key, rules: &Rules) -> [Key; 3] {
    [start - rules.span, start, start + rules.span].map(|start| (subject, start))
}

fn unmapped_codes(tally: &Tally) -> Vec<String> {
    tally.unmapped_codes.keys().take(MAX_CODES_REPORTED).cloned().collect()
}
