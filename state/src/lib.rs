//! One detector's state, timers and undelivered findings, changed together or not at all.
//!
//! - Nothing is visible after a restart until [`State::commit`] has returned.
//! - Timers and expiry go by the progress that the caller gives, never by the wall clock alone.
//! - Time spent stopped counts towards no timer: after a restart each waits its whole length again.
//! - The size of the entries is counted exactly, so a bound on it holds and eases as they expire.

mod store;
mod transaction;

use std::time::Duration;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

pub use crate::store::{Change, Embedded, Entry, Store};
use crate::transaction::Transaction;

const FORMAT: u32 = 1;
const SWEEP_EVERY: Millis = 600_000;
const SWEEP_WHEN_FULL_EVERY: Millis = 5_000;
/// Entries handled in one step, so that events never wait long for housekeeping.
const STEP: usize = 1024;

/// A key's first byte says what it holds.
mod table {
    /// The module's key; the value is its expiry, then its bytes.
    pub const DATA: u8 = b'd';
    pub const HEADER: u8 = b'h';
    /// A serial number; the value is an [`Undelivered`](super::Undelivered).
    pub const OUTBOX: u8 = b'o';
    /// The due time, then the module's key; the value is the timer's length.
    pub const TIMERS: u8 = b't';
}

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

/// The module that wrote a state. No other can read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub module: String,
    pub state_version: u32,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    owner: Owner,
    tallies: Tallies,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Tallies {
    bytes: u64,
    outbox_serial: u64,
    swept_at: Millis,
}

/// Records that were committed and that no sink has yet acknowledged.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Undelivered {
    pub output: String,
    pub ndjson: String,
}

#[derive(Clone, Copy)]
pub struct Savepoint {
    writes: usize,
    tallies: Tallies,
}

pub struct State {
    transaction: Transaction,
    header: Header,
    max_bytes: u64,
    opened_at: Millis,
    /// No timer is due before this, so a scan need not wade through those that have fired.
    earliest_timer: Millis,
    sweep_from: Option<Vec<u8>>,
}

impl State {
    pub fn open(
        store: Box<dyn Store>,
        owner: Owner,
        max_bytes: u64,
        now: Millis,
    ) -> anyhow::Result<Self> {
        let header = match store.get(&[table::HEADER])? {
            Some(stored) => {
                let (format, _) = postcard::take_from_bytes::<u32>(&stored)?;
                ensure!(
                    format == FORMAT,
                    "the state has format {format}, and this release reads {FORMAT}"
                );
                postcard::from_bytes(&stored).context("the state's header is damaged")?
            }
            None => Header {
                format: FORMAT,
                owner: owner.clone(),
                tallies: Tallies { swept_at: now, ..Tallies::default() },
            },
        };
        let Owner { module, state_version } = &header.owner;
        ensure!(
            header.owner == owner,
            "the state was written by {module} with state version {state_version}, which {} with state version {} cannot read; \
             use a matching module, or rename the transform to start afresh",
            owner.module,
            owner.state_version,
        );
        Ok(Self {
            transaction: Transaction::new(store),
            header,
            max_bytes,
            opened_at: now,
            earliest_timer: 0,
            sweep_from: None,
        })
    }

    /// An entry that has expired is still returned until it is swept.
    pub fn get(&mut self, key: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
        let stored = self.transaction.get(&joined(table::DATA, &[key]))?;
        Ok(stored.map(|stored| split_time(stored).1.to_vec()))
    }

    pub fn put(&mut self, key: &[u8], value: &[u8], expires_at: Millis) -> anyhow::Result<()> {
        self.replace(joined(table::DATA, &[key]), Some([&expires_at.to_be_bytes(), value].concat()))
    }

    pub fn delete(&mut self, key: &[u8]) -> anyhow::Result<()> {
        self.replace(joined(table::DATA, &[key]), None)
    }

    fn replace(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) -> anyhow::Result<()> {
        let size = |value: Option<&[u8]>| value.map_or(0, |value| (key.len() + value.len()) as u64);
        let bytes = &mut self.header.tallies.bytes;
        *bytes = bytes.saturating_sub(size(self.transaction.get(&key)?)) + size(value.as_deref());
        self.transaction.set(key, value);
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.header.tallies.bytes
    }

    pub fn is_full(&self) -> bool {
        self.bytes() >= self.max_bytes
    }

    pub fn set_timer(&mut self, key: &[u8], from: Millis, length: Duration) {
        let length = Millis::try_from(length.as_millis()).unwrap_or(Millis::MAX);
        let due = from.saturating_add(length).min(Millis::MAX - 1);
        self.earliest_timer = self.earliest_timer.min(due);
        self.transaction.set(
            joined(table::TIMERS, &[&due.to_be_bytes(), key]),
            Some(length.to_be_bytes().into()),
        );
    }

    /// Takes the next step's worth of committed timers that are due, or `None` if there is no more to do.
    /// With no `progress`, all are due. If what follows is not committed, open the state again.
    pub fn take_due_timers(
        &mut self,
        progress: Option<Millis>,
    ) -> anyhow::Result<Option<Vec<Vec<u8>>>> {
        let until = progress.unwrap_or(Millis::MAX);
        let bound = |time: Millis| joined(table::TIMERS, &[&time.to_be_bytes()]);
        let due = self.transaction.store.range(&bound(self.earliest_timer), &bound(until), STEP)?;
        let Some((last, _)) = due.last() else {
            self.earliest_timer = self.earliest_timer.max(until);
            return Ok(None);
        };
        self.earliest_timer = split_time(&last[1..]).0;
        let mut keys = Vec::new();
        for (stored_key, value) in due {
            let (key, length) = (split_time(&stored_key[1..]).1.to_vec(), split_time(&value).0);
            self.transaction.set(stored_key, None);
            if progress.is_some_and(|progress| progress <= self.opened_at.saturating_add(length)) {
                self.set_timer(&key, self.opened_at, Duration::from_millis(length));
            } else {
                keys.push(key);
            }
        }
        Ok(Some(keys))
    }

    /// Takes one step towards deleting what expired before `progress`. True if there are more.
    pub fn sweep(&mut self, progress: Millis) -> anyhow::Result<bool> {
        let interval = if self.is_full() { SWEEP_WHEN_FULL_EVERY } else { SWEEP_EVERY };
        let from = match self.sweep_from.take() {
            Some(from) => from,
            None if progress >= self.header.tallies.swept_at.saturating_add(interval) => {
                vec![table::DATA]
            }
            None => return Ok(false),
        };
        let entries = self.transaction.store.range(&from, &[table::DATA + 1], STEP)?;
        self.sweep_from = entries.get(STEP - 1).map(|(key, _)| [key, &[0][..]].concat());
        for (key, _) in entries.into_iter().filter(|(_, value)| split_time(value).0 < progress) {
            // Asked again, since this transaction may have renewed it.
            if self.transaction.get(&key)?.is_some_and(|value| split_time(value).0 < progress) {
                self.replace(key, None)?;
            }
        }
        if self.sweep_from.is_none() {
            self.header.tallies.swept_at = progress;
            self.write_header()?;
        }
        Ok(self.sweep_from.is_some())
    }

    /// Keeps records until [`State::delivered`] is called with the serial number returned.
    pub fn hold(&mut self, records: &Undelivered) -> anyhow::Result<u64> {
        self.header.tallies.outbox_serial += 1;
        let serial = self.header.tallies.outbox_serial;
        self.transaction.set(outbox_key(serial), Some(postcard::to_stdvec(records)?));
        Ok(serial)
    }

    pub fn delivered(&mut self, serial: u64) {
        self.transaction.set(outbox_key(serial), None);
    }

    /// The first committed records held under this serial number or a later one.
    pub fn undelivered_from(&self, serial: u64) -> anyhow::Result<Option<(u64, Undelivered)>> {
        let first =
            self.transaction.store.range(&outbox_key(serial), &[table::OUTBOX + 1], 1)?.pop();
        first
            .map(|(key, value)| Ok((split_time(&key[1..]).0, postcard::from_bytes(&value)?)))
            .transpose()
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint { writes: self.transaction.writes(), tallies: self.header.tallies }
    }

    /// Takes back all that was done since a savepoint of this transaction.
    pub fn roll_back(&mut self, savepoint: Savepoint) {
        self.transaction.roll_back(savepoint.writes);
        self.header.tallies = savepoint.tallies;
    }

    pub fn commit(&mut self) -> anyhow::Result<()> {
        if self.transaction.writes() > 0 {
            self.write_header()?;
        }
        self.transaction.commit()
    }

    fn write_header(&mut self) -> anyhow::Result<()> {
        self.transaction.set(vec![table::HEADER], Some(postcard::to_stdvec(&self.header)?));
        Ok(())
    }
}

fn joined(table: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut key = Vec::with_capacity(1 + parts.iter().map(|part| part.len()).sum::<usize>());
    key.push(table);
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key
}

fn outbox_key(serial: u64) -> Vec<u8> {
    joined(table::OUTBOX, &[&serial.to_be_bytes()])
}

/// The big-endian number that opens a key or value, and the rest.
fn split_time(bytes: &[u8]) -> (u64, &[u8]) {
    bytes.split_first_chunk().map_or((0, &[]), |(number, rest)| (u64::from_be_bytes(*number), rest))
}

#[cfg(test)]
mod tests;
