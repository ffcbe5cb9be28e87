//! Tells a source when everything that came of its input is durable.
//!
//! - A receipt says `Delivered` only if every part split from its `Ack` was settled so.
//! - An `Ack` that is dropped (early return, panic, cancellation) means `Retry`.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use tokio::sync::oneshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Fsynced, or accepted by the remote service.
    Delivered,
    Retry,
}

#[must_use = "an unsettled Ack makes the source send its batch again"]
pub struct Ack(Arc<Tally>);

struct Tally {
    undelivered: AtomicUsize,
    source: Option<oneshot::Sender<Outcome>>,
}

impl Ack {
    pub fn new() -> (Self, Receipt) {
        let (source, receipt) = oneshot::channel();
        (
            Self(Arc::new(Tally { undelivered: AtomicUsize::new(1), source: Some(source) })),
            Receipt(receipt),
        )
    }

    /// Another part that has to be delivered too.
    pub fn split(&self) -> Self {
        self.0.undelivered.fetch_add(1, Ordering::Relaxed);
        Self(self.0.clone())
    }

    pub fn settle(self, outcome: Outcome) {
        if outcome == Outcome::Delivered {
            self.0.undelivered.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let outcome =
            if *self.undelivered.get_mut() == 0 { Outcome::Delivered } else { Outcome::Retry };
        if let Some(source) = self.source.take() {
            let _ = source.send(outcome); // A stopped source resumes from its checkpoint.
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
