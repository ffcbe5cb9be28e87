//! A queue of batches, bounded in bytes.
//!
//! - Senders wait, in turn, while it is full. A batch larger than the bound passes alone.
//! - After `close`, the receiver gets what is queued and then `None`; later batches are dropped.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::Batch;
use crate::metrics::Gauge;

enum Message {
    Batch(Batch, Room),
    Close,
}

/// A batch's share of the bound.
struct Room {
    permit: OwnedSemaphorePermit,
    queued_bytes: Gauge,
}

impl Drop for Room {
    fn drop(&mut self) {
        self.queued_bytes.add(-(self.permit.num_permits() as i64));
    }
}

pub fn bounded(max_bytes: usize, queued_bytes: Gauge) -> (Sender, Receiver) {
    let max_bytes = max_bytes.clamp(1, u32::MAX as usize);
    let (messages, receiver) = mpsc::unbounded_channel();
    (
        Sender {
            messages,
            room: Arc::new(Semaphore::new(max_bytes)),
            max_bytes,
            queued_bytes,
            ends_rounds: true,
        },
        Receiver(receiver),
    )
}

/// Holds one batch, on its way to a real queue.
pub fn handoff() -> (Sender, Receiver) {
    let (sender, receiver) = bounded(1, Gauge::default());
    (Sender { ends_rounds: false, ..sender }, receiver)
}

#[derive(Clone)]
pub struct Sender {
    messages: mpsc::UnboundedSender<Message>,
    room: Arc<Semaphore>,
    max_bytes: usize,
    queued_bytes: Gauge,
    /// Its receiver may be waiting for the end of a round that does not fit.
    ends_rounds: bool,
}

impl Sender {
    /// If the receiver is gone the batch is dropped, which means retry.
    pub async fn send(&self, batch: Batch) {
        let weight = batch.events.weight().min(self.max_bytes) as u32;
        if self.ends_rounds
            && self.room.available_permits() < weight as usize
            && let Some(round) = batch.ack.round()
        {
            round.end();
        }
        let permit = self
            .room
            .clone()
            .acquire_many_owned(weight)
            .await
            .expect("the semaphore is never closed");
        self.queued_bytes.add(weight.into());
        let _ = self
            .messages
            .send(Message::Batch(batch, Room { permit, queued_bytes: self.queued_bytes.clone() }));
    }

    pub fn close(&self) {
        let _ = self.messages.send(Message::Close);
    }
}

pub struct Receiver(mpsc::UnboundedReceiver<Message>);

impl Receiver {
    /// Cancel safe.
    pub async fn recv(&mut self) -> Option<Batch> {
        loop {
            let message = self.0.recv().await?;
            if let Some(batch) = self.open(message) {
                return Some(batch);
            }
        }
    }

    /// The next batch, if one is waiting.
    pub fn try_recv(&mut self) -> Option<Batch> {
        let message = self.0.try_recv().ok()?;
        self.open(message)
    }

    fn open(&mut self, message: Message) -> Option<Batch> {
        match message {
            Message::Batch(batch, _room) => Some(batch),
            Message::Close => {
                self.0.close();
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::{Ack, Events};

    #[tokio::test]
    async fn a_full_queue_holds_the_sender_and_a_closed_one_drains() {
        let batch = || Batch { events: Arc::default(), ack: Ack::new().0 };
        let (sender, mut receiver) = bounded(2 * Events::default().weight(), Gauge::default());
        sender.send(batch()).await;
        sender.send(batch()).await;
        let mut third = Box::pin(sender.send(batch()));
        assert!((&mut third).now_or_never().is_none());
        assert!(receiver.try_recv().is_some());
        third.await;
        sender.close();
        let mut drained = 0;
        while receiver.recv().await.is_some() {
            drained += 1;
        }
        assert_eq!(drained, 2);
    }
}
