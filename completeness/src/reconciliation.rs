//! The manifest that accounts for a population.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sealpipe_evidence::Digest;
use serde::{Deserialize, Serialize};

use crate::Population;

/// How many ids of each fate the manifest names itself. The rest are in the list beside it.
const NAMED_PER_FATE: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Missing,
    /// An MCP operation whose latest result is not a pass.
    Incomplete,
    /// A probe with this id came, and its signature does not hold.
    Altered,
    Late,
    /// Not yet delivered, and not yet due.
    Pending,
    /// Delivered, but nothing says whether in time.
    Undated,
    /// Delivery is at least once, so this is no fault.
    Duplicate,
    Excluded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    Pass,
    Fail,
    InsufficientData,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Discrepancy {
    pub fate: Fate,
    pub id: String,
    pub deliveries: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
enum Version {
    #[serde(rename = "sealpipe.reconciliation.v1")]
    V1,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reconciliation {
    schema_version: Version,
    pub control_status: Status,
    pub reconciled_at: Timestamp,
    pub population: String,
    pub population_sha256: Digest,
    pub expected: u64,
    pub delivered: u64,
    /// Records that the population does not list, or that are not of the kind that it counts.
    pub unexpected: u64,
    pub counts: BTreeMap<Fate, u64>,
    pub ids: BTreeMap<Fate, Vec<String>>,
}

impl Fate {
    pub const ALL: [Self; 8] = [
        Self::Missing,
        Self::Incomplete,
        Self::Altered,
        Self::Late,
        Self::Pending,
        Self::Undated,
        Self::Duplicate,
        Self::Excluded,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Reconciliation {
    pub(crate) fn new(
        population: &Population,
        population_sha256: Digest,
        unexpected: u64,
        now: Timestamp,
    ) -> Self {
        Self {
            schema_version: Version::V1,
            control_status: Status::InsufficientData,
            reconciled_at: now,
            population: population.list.clone(),
            population_sha256,
            expected: population.count,
            delivered: 0,
            unexpected,
            counts: Fate::ALL.map(|fate| (fate, 0)).into(),
            ids: BTreeMap::new(),
        }
    }

    pub(crate) fn add(&mut self, Discrepancy { fate, id, .. }: Discrepancy) {
        *self.counts.entry(fate).or_default() += 1;
        let named = self.ids.entry(fate).or_default();
        if named.len() < NAMED_PER_FATE {
            named.push(id);
        }
    }

    /// An empty population proves nothing, so it does not pass. A probe is always under way, so one
    /// that is not yet due does not count.
    pub(crate) fn concluded(self, population: &Population) -> Self {
        let any = |fates: &[Fate]| fates.iter().any(|fate| self.counts[fate] > 0);
        let control_status = if any(&[Fate::Missing, Fate::Incomplete, Fate::Altered, Fate::Late]) {
            Status::Fail
        } else if self.delivered == 0
            || any(&[Fate::Undated])
            || (any(&[Fate::Pending]) && !population.probes)
        {
            Status::InsufficientData
        } else {
            Status::Pass
        };
        Self { control_status, ..self }
    }
}
