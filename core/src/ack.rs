//! Tells a source when everything that came of its input is durable.
//!
//! - A receipt says `Delivered` only if every part split from its `Ack` was settled so.
//! - An `Ack` that is dropped (early return, panic, cancellation) means `Retry`.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use crate::progress::Epoch;
use crate::{Provenance, Reply, Round};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Fsynced, or accepted by the remote service.
    Delivered,
    Retry,
}

#[must_use = "an unsettled Ack makes the source send its batch again"]
pub struct Ack {
    tally: Arc<Tally>,
    provenance: Option<Arc<Provenance>>,
    round: Option<Round>,
}

struct Tally {
    undelivered: AtomicUsize,
    receipts: Mutex<Vec<oneshot::Sender<Outcome>>>,
    reply: Option<Reply>,
    epoch: OnceLock<Arc<Epoch>>,
}

impl Ack {
    pub fn new() -> (Self, Receipt) {
        Self::with_reply(None)
    }

    /// The reply is complete when the receipt resolves.
    pub fn with_reply(reply: Option<Reply>) -> (Self, Receipt) {
        let tally = Tally {
            undelivered: AtomicUsize::new(1),
            receipts: Mutex::default(),
            reply,
            epoch: OnceLock::new(),
        };
        let ack = Self { tally: Arc::new(tally), provenance: None, round: None };
        let receipt = ack.receipt();
        (ack, receipt)
    }

    /// Another receipt for the same outcome.
    pub fn receipt(&self) -> Receipt {
        let (sender, receipt) = oneshot::channel();
        self.tally.receipts.lock().unwrap_or_else(PoisonError::into_inner).push(sender);
        Receipt(receipt)
    }

    pub fn reply(&self) -> Option<&Reply> {
        self.tally.reply.as_ref()
    }

    /// Another part that has to be delivered too.
    pub fn split(&self) -> Self {
        self.tally.undelivered.fetch_add(1, Ordering::Relaxed);
        Self {
            tally: self.tally.clone(),
            provenance: self.provenance.clone(),
            round: self.round.clone(),
        }
    }

    /// What handled the events that this part stands for. `None` until they have been routed.
    pub fn provenance(&self) -> Option<&Arc<Provenance>> {
        self.provenance.as_ref()
    }

    pub fn with_provenance(self, provenance: Option<Arc<Provenance>>) -> Self {
        Self { provenance, ..self }
    }

    /// With none, a sink has no reason to wait for more.
    pub fn round(&self) -> Option<&Round> {
        self.round.as_ref()
    }

    pub fn with_round(self, round: Option<Round>) -> Self {
        Self { round, ..self }
    }

    /// Lives until no part is left.
    pub fn waiting(&self) -> crate::metrics::Waiting {
        Arc::downgrade(&self.tally) as _
    }

    pub fn settle(self, outcome: Outcome) {
        if outcome == Outcome::Delivered {
            self.tally.undelivered.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// Only the first outlet that an `Ack` passes, its source's, is held back by it.
    pub(crate) fn hold_back(&self, epoch: impl FnOnce() -> Arc<Epoch>) {
        self.tally.epoch.get_or_init(epoch);
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let outcome =
            if *self.undelivered.get_mut() == 0 { Outcome::Delivered } else { Outcome::Retry };
        if let Some(epoch) = self.epoch.take().filter(|_| outcome == Outcome::Retry) {
            epoch.fail();
        }
        for receipt in self.receipts.get_mut().unwrap_or_else(PoisonError::into_inner).drain(..) {
            let _ = receipt.send(outcome); // A stopped source resumes from its checkpoint.
        }
    }
}

/// Resolves once no part of the `Ack` is left.
pub struct Receipt(oneshot::Receiver<Outcome>);

impl Future for Receipt {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        Pin::new(&mut self.0).poll(context).map(|outcome| outcome.unwrap_or(Outcome::Retry))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::{Outcome::*, *};

    #[test]
    fn a_receipt_waits_for_every_part_and_takes_the_worst() {
        for (case, part, want) in [
            ("both", Some(Delivered), Delivered),
            ("one failed", Some(Retry), Retry),
            ("one dropped", None, Retry),
        ] {
            let (ack, mut receipt) = Ack::new();
            let other = ack.split();
            ack.settle(Delivered);
            assert_eq!((&mut receipt).now_or_never(), None, "{case}");
            match part {
                Some(outcome) => other.settle(outcome),
                None => drop(other),
            }
            assert_eq!(receipt.now_or_never(), Some(want), "{case}");
        }
    }
}
