//! Counts a window's events, by keeping their times until each is trimmed.
//!
//! - The latest few times are kept in place. Each [`PAGE`] of them is written out once, read when
//!   its turn comes to be trimmed, and deleted.
//! - Pages whose times follow each other form a run, of which only the ends are noted. So the size
//!   of a timeline depends on how far out of order its events come, and not on their number.

use std::time::Duration;

use sealpipe_detector::stored;
use sealpipe_sdk::state;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::table::stored_key;

const PAGES: u8 = b'p';
const PAGE: usize = 32;

#[derive(Default, Serialize, Deserialize)]
pub struct Timeline {
    latest: Times,
    runs: Vec<Run>,
}

#[derive(Serialize, Deserialize)]
struct Run {
    id: u128,
    /// How many of its times are gone, and how many it ever had.
    trimmed: usize,
    length: usize,
    /// No time that it still has is before this.
    earliest: i64,
    last: i64,
    /// The page that the next time is on, once it has been read.
    #[serde(skip)]
    page: Option<Times>,
}

/// In order, and stored as differences.
#[derive(Default)]
struct Times(Vec<i64>);

impl Timeline {
    pub fn count(&self) -> u64 {
        let paged: usize = self.runs.iter().map(|run| run.length - run.trimmed).sum();
        (self.latest.0.len() + paged) as u64
    }

    /// `unique` is a number that no other call is given.
    pub fn insert(&mut self, time: i64, unique: u128, keep: Duration) {
        let times = &mut self.latest.0;
        times.insert(times.partition_point(|other| *other <= time), time);
        if times.len() < PAGE {
            return;
        }
        let (first, last) = (times[0], times[PAGE - 1]);
        let place = self.runs.iter().position(|run| run.last <= first).unwrap_or_else(|| {
            let run = Run { id: unique, trimmed: 0, length: 0, earliest: first, last, page: None };
            self.runs.push(run);
            self.runs.len() - 1
        });
        let run = &mut self.runs[place];
        stored::put(&run.key(run.length), &self.latest, keep);
        (run.length, run.last) = (run.length + PAGE, last);
        self.latest.0.clear();
    }

    /// Forgets the times up to and including this one.
    pub fn trim(&mut self, until: i64) {
        let times = &mut self.latest.0;
        times.drain(..times.partition_point(|time| *time <= until));
        self.runs.retain_mut(|run| run.trim(until));
    }

    /// Reads, in one request, the page that each run will trim next.
    pub fn load_pages<'a>(timelines: impl Iterator<Item = &'a mut Self>) {
        let runs: Vec<_> = timelines.flat_map(|timeline| &mut timeline.runs).collect();
        let keys: Vec<_> = runs.iter().map(|run| run.key(run.trimmed)).collect();
        if !keys.is_empty() {
            runs.into_iter().zip(stored::get_many(&keys)).for_each(|(run, page)| run.page = page);
        }
    }
}

impl Run {
    /// Of the page that holds the time with this number.
    fn key(&self, number: usize) -> Vec<u8> {
        stored_key(PAGES, (self.id, (number / PAGE) as i64))
    }

    /// False once it is empty. Pages that are dropped unread are left to expire, so that no call
    /// has a whole window to delete.
    fn trim(&mut self, until: i64) -> bool {
        while self.earliest <= until && until < self.last {
            let page = self.page.take().or_else(|| stored::get(&self.key(self.trimmed)));
            // A page that has expired is older than any window.
            let page = page.unwrap_or_default();
            let (start, gone) =
                (self.trimmed / PAGE * PAGE, page.0.partition_point(|time| *time <= until));
            if let Some(&earliest) = page.0.get(gone) {
                (self.trimmed, self.earliest, self.page) = (start + gone, earliest, Some(page));
            } else {
                state::delete(&self.key(start));
                self.trimmed = start + PAGE;
                if self.trimmed == self.length {
                    return false;
                }
            }
        }
        until < self.last
    }
}

impl Serialize for Times {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut before = 0;
        serializer
            .collect_seq(self.0.iter().map(|time| time - std::mem::replace(&mut before, *time)))
    }
}

impl<'de> Deserialize<'de> for Times {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut times = Vec::<i64>::deserialize(deserializer)?;
        (1..times.len()).for_each(|at| times[at] += times[at - 1]);
        Ok(Self(times))
    }
}
