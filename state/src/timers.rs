//! Timers. Each fires once, in whichever replica takes it first.

use std::time::Duration;

use crate::layout::{split_number, timer_key};
use crate::{Millis, Others, Peers, STEP, State};

const LONGEST_WAIT_AFTER_RESTART: Millis = 3_600_000;

impl State {
    pub fn set_timer(&mut self, key: &[u8], from: Millis, length: Duration) {
        let length = Millis::try_from(length.as_millis()).unwrap_or(Millis::MAX);
        self.set_timer_for(from.saturating_add(length), key, length);
    }

    fn set_timer_for(&mut self, due: Millis, key: &[u8], length: Millis) {
        let due = due.min(Millis::MAX - 1);
        self.cursors.earliest_timer = self.cursors.earliest_timer.min(due);
        self.transaction.set(timer_key(due, key), Some(length.to_be_bytes().into()));
    }

    /// Takes the next step's worth of committed timers that are due, or `None` if there is no more to do.
    /// With no `progress`, all are due once every replica's input has ended.
    /// What follows must be committed, or the state opened again.
    pub fn take_due_timers(
        &mut self,
        progress: Option<Millis>,
    ) -> anyhow::Result<Option<Vec<Vec<u8>>>> {
        // Another replica may have set one before the cursor.
        let from = if self.is_shared() { 0 } else { self.cursors.earliest_timer };
        let until = progress.unwrap_or(Millis::MAX);
        let due =
            self.transaction.store.range(&timer_key(from, &[]), &timer_key(until, &[]), STEP)?;
        let Some((last, _)) = due.last() else {
            self.cursors.earliest_timer = from.max(until);
            return Ok(None);
        };
        // Asked after the scan, which may have met a timer of a replica that has only just joined.
        if progress.is_none() && self.end_input()? != Others::Finished {
            return Ok(Some(Vec::new()));
        }
        self.cursors.earliest_timer = split_number(&last[1..]).0;
        let mut keys = Vec::new();
        for (stored_key, value) in due {
            let (key, length) = (split_number(&stored_key[1..]).1, split_number(&value).0);
            self.transaction.take(&stored_key)?;
            match self.peers.earliest_for(length) {
                due if progress.is_some_and(|progress| progress <= due) => {
                    self.set_timer_for(due, key, length)
                }
                _ => keys.push(key.to_vec()),
            }
        }
        Ok(Some(keys))
    }
}

impl Peers {
    /// Neither delays a long timer by its whole length, or daily restarts, and replicas that come
    /// and go, could keep it from ever firing.
    fn earliest_for(&self, length: Millis) -> Millis {
        let after_loss = self.lost_at.saturating_add(length.min(self.grace));
        self.restarted_at.saturating_add(length.min(LONGEST_WAIT_AFTER_RESTART)).max(after_loss)
    }
}
