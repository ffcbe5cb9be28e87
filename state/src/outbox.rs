//! Records that are kept from their commit to their delivery, under the replica that delivers them.

use serde::{Deserialize, Serialize};

use crate::layout::{outbox_key, split_number};
use crate::{Bytes, Entry, State};

/// Records that were committed and that no sink has yet acknowledged.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Undelivered {
    pub output: String,
    pub ndjson: String,
}

impl State {
    /// Keeps records until [`State::delivered`] is called with the serial number returned.
    pub fn hold(&mut self, records: &Undelivered) -> anyhow::Result<u64> {
        Ok(self.hold_encoded(postcard::to_stdvec(records)?.into()))
    }

    fn hold_encoded(&mut self, records: Bytes) -> u64 {
        self.outbox_serial += 1;
        self.transaction.set(outbox_key(&self.holder, self.outbox_serial), Some(records));
        self.outbox_serial
    }

    /// Takes effect with the next commit that is done.
    pub fn delivered(&mut self, serial: u64) {
        self.delivered.push(serial);
    }

    pub(crate) fn delete_delivered(&mut self) {
        for &serial in &self.delivered {
            self.transaction.set(outbox_key(&self.holder, serial), None);
        }
    }

    /// The first committed records that this replica holds under this serial number or a later one.
    pub fn undelivered_from(&mut self, serial: u64) -> anyhow::Result<Option<(u64, Undelivered)>> {
        let first = self.first_held(&self.holder.clone(), serial)?;
        let serial_of = |key: &[u8]| split_number(&key[1 + self.holder.len()..]).0;
        first.map(|(key, value)| Ok((serial_of(&key), postcard::from_bytes(&value)?))).transpose()
    }

    /// Takes over the next records of a replica that was gone or silent when the replicas last met.
    /// They are this one's to deliver once that is committed.
    pub fn adopt(&mut self) -> anyhow::Result<Option<(u64, Undelivered)>> {
        while let Some(holder) = self.peers.abandoned.last().cloned() {
            if let Some((key, value)) = self.first_held(&holder, 0)? {
                self.transaction.take(&key)?;
                let records = postcard::from_bytes(&value)?;
                return Ok(Some((self.hold_encoded(value), records)));
            }
            self.peers.abandoned.pop();
        }
        Ok(None)
    }

    fn first_held(&mut self, holder: &str, from: u64) -> anyhow::Result<Option<Entry>> {
        let [from, to] = [from, u64::MAX].map(|serial| outbox_key(holder, serial));
        Ok(self.transaction.store.range(&from, &to, 1)?.pop())
    }
}
