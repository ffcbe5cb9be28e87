//! Ticks off a population's ids as events are seen.
//!
//! It holds 24 bytes for each member and nothing for other events. Ids are kept as half their SHA-256,
//! so the list is read a second time, and checked again, to name them.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use sealpipe_evidence::Digest;
use sealpipe_json::{Kind, Value};
use sealpipe_policy::PublicKey;
use sha2::{Digest as _, Sha256};

use crate::lifecycles::Lifecycles;
use crate::{Discrepancy, Fate, Member, Population, Reconciliation, probe};

pub struct Ledger {
    population: Population,
    population_sha256: Digest,
    dir: PathBuf,
    signer: PublicKey,
    /// Sorted by `id`.
    entries: Vec<Entry>,
    lifecycles: Lifecycles,
    unexpected: u64,
}

struct Entry {
    id: [u8; 16],
    /// In seconds since the Unix epoch: when it was first seen, and so `u32::MAX` until then.
    first_seen: u32,
    deliveries: u16,
    is_altered: bool,
    is_named: bool,
}

/// The time of a delivery that has none.
const UNDATED: u32 = 0;
/// These name an event, and show neither that it was delivered nor that it was judged.
const ABOUT_EVENTS: [&str; 2] = ["sealpipe.alert.v1", "sealpipe.reject.v1"];

impl Ledger {
    /// Verifies the header's signature and its list.
    pub fn open(header: &Path, signer: PublicKey) -> anyhow::Result<Self> {
        let (population, population_sha256) = Population::open(header, &signer)?;
        let dir = header.with_file_name("");
        let mut entries = Vec::new();
        entries
            .try_reserve_exact(population.count.try_into()?)
            .context("the population does not fit in memory")?;
        population.members(&dir, |member| {
            entries.push(Entry {
                id: hash(member.id.as_bytes()),
                first_seen: u32::MAX,
                deliveries: 0,
                is_altered: false,
                is_named: false,
            });
            Ok(())
        })?;
        entries.sort_unstable_by_key(|entry| u128::from_be_bytes(entry.id));
        entries.dedup_by_key(|entry| entry.id);
        let lifecycles = Lifecycles::default();
        Ok(Self { population, population_sha256, dir, signer, entries, lifecycles, unexpected: 0 })
    }

    /// `at` is when the event was delivered, if that is known.
    pub fn observe(&mut self, event: Value<'_>, at: Option<Timestamp>) {
        let version = event.get("schema_version");
        let is_counted = !ABOUT_EVENTS.iter().any(|name| version.is_some_and(|own| own.is(name)))
            && event.get_dotted("sealpipe.finding_id").is_some() == self.population.findings;
        let id = event
            .get_dotted(&self.population.id_field)
            .filter(|_| is_counted)
            .filter(|id| matches!(id.kind(), Kind::String | Kind::Number));
        let id =
            id.map(|id| if id.kind() == Kind::String { id.decoded() } else { id.raw().into() });
        let Some((id, at_index)) = id.and_then(|id| self.position(&id).map(|index| (id, index)))
        else {
            self.unexpected += 1;
            return;
        };
        if !self.lifecycles.observe(at_index, event) {
            return;
        }
        let entry = &mut self.entries[at_index];
        if self.population.probes && !probe::is_authentic(event, &id, &self.signer) {
            entry.is_altered = true;
            return;
        }
        entry.deliveries = entry.deliveries.saturating_add(1);
        entry.first_seen = entry.first_seen.min(at.map_or(UNDATED, seconds));
    }

    /// Accounts for every member, and reports each that was not simply delivered once, in the list's order.
    pub fn close(
        mut self,
        now: Timestamp,
        mut report: impl FnMut(&Discrepancy) -> anyhow::Result<()>,
    ) -> anyhow::Result<Reconciliation> {
        let mut reconciliation =
            Reconciliation::new(&self.population, self.population_sha256, self.unexpected, now);
        let (population, dir) = (self.population.clone(), self.dir.clone());
        population.members(&dir, |Member { id, deadline, excluded }| {
            let index =
                self.position(id.as_bytes()).context("the list changed while it was read")?;
            let entry = &mut self.entries[index];
            ensure!(
                !std::mem::replace(&mut entry.is_named, true),
                "this id is listed twice, so its deliveries cannot be told apart"
            );
            reconciliation.delivered += u64::from(entry.deliveries > 0 && excluded.is_none());
            let fates = entry.fates(deadline.or(population.deadline), excluded.is_some(), now);
            let faults = self.lifecycles.faults(index).filter(|_| excluded.is_none());
            let incomplete = faults.map(|faults| (Fate::Incomplete, Some(faults)));
            for (fate, reason) in fates.map(|fate| (fate, excluded.clone())).chain(incomplete) {
                let discrepancy =
                    Discrepancy { fate, id: id.clone(), deliveries: entry.deliveries, reason };
                report(&discrepancy)?;
                reconciliation.add(discrepancy);
            }
            Ok(())
        })?;
        Ok(reconciliation.concluded(&population))
    }

    fn position(&self, id: &[u8]) -> Option<usize> {
        let id = u128::from_be_bytes(hash(id));
        self.entries.binary_search_by_key(&id, |entry| u128::from_be_bytes(entry.id)).ok()
    }
}

impl Entry {
    fn fates(
        &self,
        deadline: Option<Timestamp>,
        is_excluded: bool,
        now: Timestamp,
    ) -> impl Iterator<Item = Fate> + use<> {
        let timing = match (self.deliveries, deadline) {
            _ if is_excluded => Some(Fate::Excluded),
            (0, Some(deadline)) if now <= deadline => Some(Fate::Pending),
            (0, _) => Some(Fate::Missing),
            (_, Some(_)) if self.first_seen == UNDATED => Some(Fate::Undated),
            (_, deadline) => {
                deadline.filter(|deadline| self.first_seen > seconds(*deadline)).map(|_| Fate::Late)
            }
        };
        [
            timing,
            (self.deliveries > 1).then_some(Fate::Duplicate),
            self.is_altered.then_some(Fate::Altered),
        ]
        .into_iter()
        .flatten()
    }
}

pub(crate) fn hash(id: &[u8]) -> [u8; 16] {
    *Sha256::digest(id).first_chunk().expect("a digest has 32 bytes")
}

fn seconds(time: Timestamp) -> u32 {
    time.as_second().clamp(1, i64::from(u32::MAX) - 1) as u32
}
