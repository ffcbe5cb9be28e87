//! One detector's state, timers and undelivered findings, changed together or not at all.
//!
//! - Nothing is visible after a restart, or to another replica, until [`State::commit`] is done.
//!   A commit that ends in a conflict leaves the state as the one before left it.
//! - Timers and expiry go by the progress that the caller gives, never by the wall clock alone.
//! - After a restart each timer waits its whole length again, or an hour if that is less.
//! - The size of the entries is counted exactly, so a bound on it holds and eases as they expire.

mod cache;
mod embedded;
mod layout;
mod options;
mod outbox;
mod redis;
mod store;
mod timers;
mod transaction;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

pub use crate::embedded::Embedded;
use crate::layout::{data_key, joined, split_number, table};
pub use crate::options::{Location, StateOptions, Stores};
pub use crate::outbox::Undelivered;
pub use crate::store::{Bytes, Change, Commit, Entry, Others, Peers, Refusal, Shared, Store};
use crate::transaction::Transaction;

/// The first is this one without the embedded store's log, so it is read too.
const FORMAT: u32 = 2;
const SWEEP_EVERY: Millis = 600_000;
const SWEEP_WHEN_FULL_EVERY: Millis = 5_000;
/// Entries handled in one step, so that events never wait long for housekeeping.
const STEP: usize = 1024;
/// A shared store serves nobody else during a commit, and a conflict wastes all that led to it.
const LARGE_TRANSACTION_KEYS: usize = 8192;

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

/// The module that wrote a state. No other can read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub module: String,
    pub state_version: u32,
}

/// Replicas would conflict on it at every commit, so in a shared store only a sweep writes it.
/// There the store counts the bytes, and each holder its own serial numbers.
#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    owner: Owner,
    bytes: u64,
    outbox_serial: u64,
    swept_at: Millis,
}

#[derive(Clone, Copy)]
pub struct Savepoint {
    writes: usize,
    growth: i64,
}

/// Where housekeeping has got to, which a conflict takes back.
#[derive(Clone, Default)]
struct Cursors {
    /// No timer is due before this, so a scan need not wade through those that have fired.
    earliest_timer: Millis,
    swept_at: Millis,
    sweep: Option<Bytes>,
}

pub struct State {
    transaction: Transaction,
    owner: Owner,
    max_bytes: u64,
    committed_bytes: u64,
    growth: i64,
    cursors: Cursors,
    committed_cursors: Cursors,
    /// Empty unless the store is shared.
    holder: String,
    outbox_serial: u64,
    /// Held records that the next commit deletes.
    delivered: Vec<u64>,
    peers: Peers,
}

impl State {
    pub fn open(
        mut store: Box<dyn Store>,
        owner: Owner,
        max_bytes: u64,
        now: Millis,
    ) -> anyhow::Result<Self> {
        let mut state = Self {
            holder: store.shared().map_or("", |shared| shared.holder()).into(),
            transaction: Transaction::new(store),
            owner,
            max_bytes,
            committed_bytes: 0,
            growth: 0,
            cursors: Cursors::default(),
            committed_cursors: Cursors::default(),
            outbox_serial: 0,
            delivered: Vec::new(),
            peers: Peers { restarted_at: now, ..Peers::default() },
        };
        loop {
            let header = state.read_header()?;
            state.cursors.swept_at = header.as_ref().map_or(now, |header| header.swept_at);
            match header {
                Some(header) => {
                    (state.committed_bytes, state.outbox_serial) =
                        (header.bytes, header.outbox_serial);
                }
                None if state.is_shared() => state.write_header()?,
                None => {}
            }
            if state.commit()? == Commit::Done {
                return Ok(state);
            }
        }
    }

    /// An entry that has expired is still returned until it is swept.
    pub fn get(&mut self, key: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(self.transaction.get(data_key(key))?.map(|stored| split_number(stored).1.to_vec()))
    }

    pub fn put(&mut self, key: &[u8], value: &[u8], expires_at: Millis) -> anyhow::Result<()> {
        self.replace(data_key(key), Some(joined(&[&expires_at.to_be_bytes(), value])))
    }

    pub fn delete(&mut self, key: &[u8]) -> anyhow::Result<()> {
        self.replace(data_key(key), None)
    }

    fn replace(&mut self, key: Bytes, value: Option<Bytes>) -> anyhow::Result<()> {
        let size = |value: Option<&[u8]>| value.map_or(0, |value| (key.len() + value.len()) as i64);
        self.growth += size(value.as_deref()) - size(self.transaction.get(key.clone())?);
        self.transaction.set(key, value);
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.committed_bytes.saturating_add_signed(self.growth)
    }

    pub fn is_full(&self) -> bool {
        self.bytes() >= self.max_bytes
    }

    /// Takes one step towards deleting what expired before `progress`. True if there are more.
    pub fn sweep(&mut self, progress: Millis) -> anyhow::Result<bool> {
        let cursor = match self.cursors.sweep.take() {
            Some(cursor) => cursor,
            None if self.begin_sweep(progress)? => Bytes::default(),
            None => return Ok(false),
        };
        let (keys, next) = self.transaction.store.expired(&cursor, progress)?;
        self.cursors.sweep = next;
        for key in keys {
            // Asked again, since this transaction may have renewed it.
            let value = self.transaction.get(key.clone())?;
            if value.is_some_and(|value| split_number(value).0 < progress) {
                self.replace(key, None)?;
            }
        }
        // Otherwise a process that never runs for long would leave the last keys unswept.
        if self.cursors.sweep.is_none() && !self.is_shared() {
            self.cursors.swept_at = progress;
            self.write_header()?;
        }
        Ok(self.cursors.sweep.is_some())
    }

    /// False if none is due. Of several replicas, the one that commits the header sweeps.
    fn begin_sweep(&mut self, progress: Millis) -> anyhow::Result<bool> {
        let interval = if self.is_full() { SWEEP_WHEN_FULL_EVERY } else { SWEEP_EVERY };
        let is_due = |swept_at: Millis| progress >= swept_at.saturating_add(interval);
        if !is_due(self.cursors.swept_at) || !self.is_shared() {
            return Ok(is_due(self.cursors.swept_at));
        }
        self.cursors.swept_at = self.read_header()?.map_or(0, |header| header.swept_at);
        let is_due = is_due(self.cursors.swept_at);
        if is_due {
            self.cursors.swept_at = progress;
            self.write_header()?;
        }
        Ok(is_due)
    }

    /// `None` unless other replicas may use the store.
    pub fn shared(&mut self) -> Option<&mut dyn Shared> {
        self.transaction.store.shared()
    }

    pub fn is_shared(&self) -> bool {
        !self.holder.is_empty()
    }

    /// Takes this replica's progress, and gives that of the slowest.
    pub fn slowest(&mut self, progress: Millis) -> anyhow::Result<Millis> {
        self.peers.progress = progress;
        self.meet(Some(progress))?;
        // Progress from before a loss says nothing of the input that the lost replica had.
        Ok(if self.peers.progress > self.peers.lost_at { self.peers.progress } else { 0 })
    }

    /// Says that this replica's input has ended for good.
    pub fn end_input(&mut self) -> anyhow::Result<Others> {
        self.meet(None)?;
        Ok(self.peers.others)
    }

    fn meet(&mut self, progress: Option<Millis>) -> anyhow::Result<()> {
        if let Some(shared) = self.transaction.store.shared() {
            self.peers = shared.meet(progress)?;
            self.committed_bytes = shared.bytes();
        }
        Ok(())
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint { writes: self.transaction.writes(), growth: self.growth }
    }

    /// Takes back the writes since a savepoint of this transaction.
    pub fn roll_back(&mut self, savepoint: Savepoint) {
        self.transaction.roll_back(savepoint.writes);
        self.growth = savepoint.growth;
    }

    /// Whether it had better be committed before it grows.
    pub fn is_transaction_large(&self) -> bool {
        self.is_shared() && self.transaction.keys() >= LARGE_TRANSACTION_KEYS
    }

    /// Whether what was read may not fit together, so that a module is not to blame if it fails.
    pub fn is_guessing(&mut self) -> bool {
        self.shared().is_some_and(|shared| shared.is_guessing())
    }

    /// Ends the transaction as a conflict does. The next one does not guess.
    pub fn stop_guessing(&mut self) -> anyhow::Result<()> {
        self.transaction.discard();
        self.shared().map_or(Ok(()), |shared| shared.stop_guessing())?;
        self.end_transaction(Commit::Conflict);
        Ok(())
    }

    pub fn commit(&mut self) -> anyhow::Result<Commit> {
        self.delete_delivered();
        if self.transaction.writes() > 0 && !self.is_shared() {
            self.write_header()?;
        }
        let commit = self.transaction.commit(self.growth)?;
        self.end_transaction(commit);
        Ok(commit)
    }

    fn end_transaction(&mut self, commit: Commit) {
        if commit == Commit::Done {
            (self.committed_bytes, self.committed_cursors) = (self.bytes(), self.cursors.clone());
            self.delivered.clear();
        }
        if let Some(shared) = self.transaction.store.shared() {
            self.committed_bytes = shared.bytes();
        }
        (self.growth, self.cursors) = (0, self.committed_cursors.clone());
    }

    fn read_header(&mut self) -> anyhow::Result<Option<Header>> {
        let Some(stored) = self.transaction.get([table::HEADER].into())? else { return Ok(None) };
        let (format, _) = postcard::take_from_bytes::<u32>(stored)?;
        if !(1..=FORMAT).contains(&format) {
            bail!(Refusal::of_format(format, FORMAT));
        }
        let header: Header =
            postcard::from_bytes(stored).context("the state's header is damaged")?;
        if header.owner != self.owner {
            let [stored, own] = [&header.owner, &self.owner].map(|owner| {
                format!("{} with state version {}", owner.module, owner.state_version)
            });
            bail!(Refusal::new(
                format!("the state was written by {stored}, which {own} cannot read"),
                "use a matching module, or rename the transform to start afresh"
            ));
        }
        Ok(Some(header))
    }

    fn write_header(&mut self) -> anyhow::Result<()> {
        let header = Header {
            format: FORMAT,
            owner: self.owner.clone(),
            bytes: self.bytes(),
            outbox_serial: self.outbox_serial,
            swept_at: self.cursors.swept_at,
        };
        self.transaction.set([table::HEADER].into(), Some(postcard::to_stdvec(&header)?.into()));
        Ok(())
    }
}

#[cfg(test)]
mod tests;
