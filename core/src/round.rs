//! Tells sinks which batches to cover with one fsync.
//!
//! A sink cannot tell from its own input whether more is coming: three reject records may be a
//! trickle, or the dregs of a backlog. So the sender decides, from the size of its input.
//!
//! - A round ends at a small batch, after 3 MiB, or when a queue is full. A trickle never waits.

use tokio_util::sync::CancellationToken;

use crate::Outlet;

/// Half of what a source keeps in flight, so that the next round fills while this one is synced.
pub(crate) const ROUND_BYTES: usize = 3 << 20;

#[derive(Clone, Default)]
pub struct Round(CancellationToken);

impl Round {
    pub(crate) fn end(&self) {
        self.0.cancel();
    }

    pub(crate) async fn ended(&self) {
        self.0.cancelled().await;
    }
}

/// One sender's rounds. Dropping it ends the last.
#[derive(Default)]
pub struct Rounds {
    current: Round,
    bytes: usize,
}

impl Rounds {
    /// The round that the next batch belongs to.
    pub fn current(&mut self) -> Round {
        if self.current.0.is_cancelled() {
            *self = Self::default();
        }
        self.current.clone()
    }

    /// Call it once all that came of this much input is in its queues.
    pub fn sent(&mut self, input_bytes: usize) {
        const SMALL: usize = Outlet::BATCH_BYTES / 2;
        self.bytes += input_bytes;
        if input_bytes < SMALL || self.bytes + SMALL >= ROUND_BYTES {
            self.current.end();
        }
    }
}

impl Drop for Rounds {
    fn drop(&mut self) {
        self.current.end();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_round_ends_at_a_small_batch_or_when_it_is_full() {
        const FULL: usize = Outlet::BATCH_BYTES - 700;
        for (case, batches, has_ended) in [
            ("a trickle", &[100][..], true),
            ("a backlog", &[FULL; 5], false),
            ("the end of a backlog", &[FULL, 100], true),
            ("a long backlog", &[FULL; 6], true),
        ] {
            let mut rounds = Rounds::default();
            let round = rounds.current();
            batches.iter().for_each(|bytes| rounds.sent(*bytes));
            assert_eq!(round.ended().now_or_never().is_some(), has_ended, "{case}");
            assert!(rounds.current().ended().now_or_never().is_none(), "{case}");
        }
    }
}
