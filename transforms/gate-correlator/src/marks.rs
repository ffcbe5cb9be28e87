//! The events of a window that count towards a threshold, and what they add up to.
//!
//! A stretch of time that has reached a threshold stays there whatever else it holds. So a list needs
//! only the marks that it takes to reach each one from its ends, and [`Marks::prune`] drops the rest.

use std::collections::{BTreeMap, VecDeque};

use sealpipe_detector::stored::Short;
use serde::{Deserialize, Serialize};

/// Pruning a list this short costs more than it saves.
const FEW_MARKS: usize = 6;
/// Only thresholds in the thousands let a pruned list grow this long.
const MAX_MARKS: usize = 16_384;
/// The risk threshold, in the whole units that let a sum be kept up exactly.
const FULL_RISK: u64 = 1 << 40;
/// More than rounding can put between that sum and the floating-point one.
const RISK_MARGIN: u64 = 1 << 20;

/// Times are in microseconds.
#[derive(Clone)]
pub struct Rules {
    pub span: i64,
    /// A window that receives nothing for longer starts afresh.
    pub idle_limit: i64,
    pub minimum: u64,
    pub denies: u64,
    pub variants: u64,
    pub risk: f64,
    pub weights: BTreeMap<String, f64>,
    pub canary_weight: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Mark {
    pub at: i64,
    #[serde(with = "whole")]
    pub event_id: Short,
    pub kind: Kind,
    /// Kept in place of its weight, so that a new policy weighs it anew.
    pub code: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Allowed,
    Denied,
    /// The start of a digest of what has to differ.
    Variant([u8; 8]),
    /// A finding on the event's request. It adds risk, and is no event of its own.
    Canary,
}

/// The thresholds that have been reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Breaches {
    pub denies: bool,
    pub variants: bool,
    pub risk: bool,
}

/// In order of time, and then of event id.
#[derive(Default, Serialize, Deserialize)]
pub struct Marks {
    pub list: VecDeque<Mark>,
    /// Marks up to this time were dropped for want of room.
    pub lost_until: Option<i64>,
    #[serde(skip)]
    pub added_since_pruning: usize,
}

#[derive(Default)]
pub struct Tally {
    pub events: u64,
    denies: u64,
    risk: u64,
    variants: BTreeMap<u64, u32>,
    pub unmapped_codes: BTreeMap<String, u32>,
}

impl Mark {
    pub fn place(&self) -> (i64, Short, bool) {
        (self.at, self.event_id, self.kind == Kind::Canary)
    }

    /// `None` if the policy does not know its code.
    fn weight(&self, rules: &Rules) -> Option<f64> {
        match (&self.code, self.kind) {
            (Some(code), _) => rules.weights.get(code).copied(),
            (None, Kind::Canary) => Some(rules.canary_weight),
            (None, _) => Some(0.0),
        }
    }
}

impl std::ops::BitOr for Breaches {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            denies: self.denies | other.denies,
            variants: self.variants | other.variants,
            risk: self.risk | other.risk,
        }
    }
}

impl Marks {
    /// False if it is there already.
    pub fn insert(&mut self, mark: &Mark) -> bool {
        let Err(place) = self.list.binary_search_by_key(&mark.place(), Mark::place) else {
            return false;
        };
        self.list.insert(place, mark.clone());
        self.added_since_pruning += 1;
        true
    }

    /// Changes the verdict on no stretch that runs to the list's end, nor, if `keep_start`, on one
    /// that runs from its start.
    pub fn prune(&mut self, rules: &Rules, keep_start: bool) {
        if std::mem::take(&mut self.added_since_pruning) == 0 || self.list.len() <= FEW_MARKS {
            return;
        }
        let (mut from_start, mut from_end) = (Tally::default(), Tally::default());
        let mut matters: Vec<_> =
            self.list.iter().rev().map(|mark| from_end.add(mark, rules)).collect();
        self.list.retain(|mark| {
            (matters.pop() == Some(true)) | (keep_start && from_start.add(mark, rules))
        });
        let excess = self.list.len().saturating_sub(MAX_MARKS);
        let lost = self.list.drain(..excess).next_back();
        self.lost_until = self.lost_until.max(lost.map(|mark| mark.at));
    }
}

impl Tally {
    /// Whether the mark brought any threshold nearer, or a new unmapped code.
    pub fn add(&mut self, mark: &Mark, rules: &Rules) -> bool {
        let is_event = mark.kind != Kind::Canary;
        let mut matters = is_event && self.events < rules.minimum;
        self.events += u64::from(is_event);
        match mark.kind {
            Kind::Denied => {
                matters |= self.denies < rules.denies;
                self.denies += 1;
            }
            Kind::Variant(digest) => {
                let is_new = count_up(&mut self.variants, u64::from_le_bytes(digest));
                matters |= is_new && self.variants.len() as u64 <= rules.variants;
            }
            Kind::Allowed | Kind::Canary => {}
        }
        match mark.weight(rules).map(|weight| units(weight, rules)) {
            Some(units) => {
                matters |= units > 0 && self.risk < FULL_RISK + RISK_MARGIN;
                self.risk += units;
            }
            None => {
                matters |= count_up(&mut self.unmapped_codes, mark.code.clone().unwrap_or_default())
            }
        }
        matters
    }

    pub fn remove(&mut self, mark: &Mark, rules: &Rules) {
        self.events -= u64::from(mark.kind != Kind::Canary);
        self.denies -= u64::from(mark.kind == Kind::Denied);
        if let Kind::Variant(digest) = mark.kind {
            count_down(&mut self.variants, &u64::from_le_bytes(digest));
        }
        match mark.weight(rules) {
            Some(weight) => self.risk -= units(weight, rules),
            None => mark.code.iter().for_each(|code| count_down(&mut self.unmapped_codes, code)),
        }
    }

    /// `marks` are those that it holds, in order. The control adds their weights as floats in that
    /// order, so that is done here too, but only where rounding could tip the result.
    pub fn breaches<'a>(&self, marks: impl Iterator<Item = &'a Mark>, rules: &Rules) -> Breaches {
        let risk = if self.risk.abs_diff(FULL_RISK) < RISK_MARGIN {
            marks.filter_map(|mark| mark.weight(rules)).sum::<f64>() >= rules.risk
        } else {
            self.risk > FULL_RISK
        };
        Breaches {
            denies: self.denies >= rules.denies,
            variants: self.variants.len() as u64 >= rules.variants,
            risk,
        }
    }
}

fn units(weight: f64, rules: &Rules) -> u64 {
    if weight == 0.0 {
        return 0;
    }
    ((weight / rules.risk).min(2.0) * FULL_RISK as f64).ceil() as u64
}

/// True if it is the first.
fn count_up<K: Ord>(counts: &mut BTreeMap<K, u32>, key: K) -> bool {
    let count = counts.entry(key).or_default();
    *count += 1;
    *count == 1
}

fn count_down<K: Ord>(counts: &mut BTreeMap<K, u32>, key: &K) {
    match counts.get_mut(key) {
        Some(count @ 2..) => *count -= 1,
        _ => drop(counts.remove(key)),
    }
}

/// Stores an id in one copy, where serde would take an array a byte at a time.
mod whole {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use super::Short;

    pub fn serialize<S: Serializer>(id: &Short, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(id)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Short, D::Error> {
        let id = <&[u8]>::deserialize(deserializer)?.try_into();
        id.map_err(|_| de::Error::custom("an id has 16 bytes"))
    }
}
