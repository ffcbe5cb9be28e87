//! Where state rests: a map with atomic, durable commits, which other replicas may share.

use std::time::Duration;

/// Cheap to clone, and held inline when it is short.
pub use fjall::Slice as Bytes;

use crate::layout::{joined, split_number, table};
use crate::{Millis, STEP};

pub type Entry = (Bytes, Bytes);
/// A key and its new value, or `None` to delete it.
pub type Change = (Bytes, Option<Bytes>);

#[must_use = "after a conflict the work has to be done again"]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Commit {
    Done,
    /// Something that was read is not what the store holds, and nothing was written.
    Conflict,
}

/// The store is not fit for use, and trying again will not help until someone acts.
#[derive(Debug, thiserror::Error)]
#[error("{problem}\n  fix: {fix}")]
pub struct Refusal {
    problem: String,
    fix: String,
}

impl Refusal {
    pub(crate) fn new(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { problem: problem.into(), fix: fix.into() }
    }

    pub(crate) fn of_format(stored: u32, own: u32) -> Self {
        Self::new(
            format!("the state has format {stored}, and this release reads {own}"),
            "use the release that wrote it, or rename the transform to start afresh",
        )
    }
}

/// After any error the store must be opened again.
pub trait Store: Send {
    /// A shared store may answer with a guess, which the next commit checks.
    fn get(&mut self, key: &[u8]) -> anyhow::Result<Option<Bytes>>;

    /// Up to `limit` timers or held records with `from <= key < to`, in order.
    fn range(&mut self, from: &[u8], to: &[u8], limit: usize) -> anyhow::Result<Vec<Entry>>;

    /// One step through the module's entries, which starts with an empty cursor. Gives the keys
    /// that expired before a time, and the next step's cursor.
    fn expired(
        &mut self,
        cursor: &[u8],
        before: Millis,
    ) -> anyhow::Result<(Vec<Bytes>, Option<Bytes>)> {
        let entries = self.range(cursor.max(&[table::DATA]), &[table::DATA + 1], STEP)?;
        let next = entries.get(STEP - 1).map(|(key, _)| joined(&[key, &[0]]));
        let expired = entries.into_iter().filter(|(_, value)| split_number(value).0 < before);
        Ok((expired.map(|(key, _)| key).collect(), next))
    }

    /// All or nothing, and durable on return. The changes add `growth` to the size of the entries.
    fn commit(&mut self, changes: Vec<Change>, growth: i64) -> anyhow::Result<Commit>;

    fn shared(&mut self) -> Option<&mut dyn Shared> {
        None
    }
}

/// What a store adds when other replicas use it too.
pub trait Shared {
    /// Names this replica's held records. It is new each time that the store is opened.
    fn holder(&self) -> &str;

    /// The size of the entries, when the store last said.
    fn bytes(&self) -> u64;

    /// Tells the others how far this replica's input has got, or with `None` that it has ended.
    fn meet(&mut self, progress: Option<Millis>) -> anyhow::Result<Peers>;

    /// Whether the reads of this transaction may not fit together.
    fn is_guessing(&self) -> bool;

    /// Ends the transaction as a conflict does. The next one reads only what the store holds.
    fn stop_guessing(&mut self) -> anyhow::Result<()>;

    /// All the time that `get` has spent on the network.
    fn waited(&self) -> Duration;

    /// Whether the store has failed.
    fn is_broken(&self) -> bool;
}

/// What is known of all replicas together.
#[derive(Clone, Debug, Default)]
pub struct Peers {
    /// Of the slowest.
    pub progress: Millis,
    /// When the state came back into use after a time in which no replica could use it.
    pub restarted_at: Millis,
    /// When a replica last went with input unread, which has to find its way to another.
    pub lost_at: Millis,
    /// How long that may take.
    pub grace: Millis,
    /// The holders of records that nobody is delivering.
    pub abandoned: Vec<String>,
    pub others: Others,
}

/// The other replicas, as one whose input has ended sees them.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Others {
    /// None has input left.
    #[default]
    Finished,
    /// One has since been heard from, and will see to the open work.
    Running,
    /// One has neither been heard from nor been given up.
    Silent,
}
