//! Input that has been sent and awaits its receipt.
//!
//! - Tokens come back in the order of sending, and only once their input is delivered.
//! - Input is kept until then, and is sent again after a pause if it comes back as `Retry`.
//! - At 6 MiB in flight there is no more room, and the source stops reading.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sealpipe_core::{
    Ack, Context, Origin, Original, Outage, Outcome, Outlet, Outputs, Receipt, Reject, Spilled,
};
use tokio_util::sync::CancellationToken;

use super::{Decoder, MessageDecoder, Messages, Method};

pub const MAX_BYTES_IN_FLIGHT: usize = 6 << 20;
/// What a piece costs in bookkeeping along the pipeline, however small it is.
const PIECE_OVERHEAD: usize = 1 << 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub enum Piece {
    Events {
        method: Method,
        offset: u64,
        text: Bytes,
    },
    Messages(Arc<MessageDecoder>, Arc<Messages>),
    Oversized {
        offset: u64,
        spilled: Spilled,
    },
    /// A report about the input itself, such as a gap in it.
    Notice {
        offset: u64,
        reason: &'static str,
        message: String,
    },
}

impl Piece {
    pub fn weight(&self) -> usize {
        let input = match self {
            Self::Events { text, .. } => text.len(),
            Self::Messages(_, messages) => messages.weight(),
            _ => 0,
        };
        PIECE_OVERHEAD + input
    }

    pub fn decode(self, decoder: &Decoder, origin: Arc<Origin>) -> Outputs {
        let (offset, (reason, message), original) = match self {
            Self::Events { method, offset, text } => {
                return decoder.decode(&origin, method, offset, &text);
            }
            Self::Messages(decoder, messages) => return decoder.decode(&origin, &messages),
            Self::Oversized { offset, spilled } => {
                (offset, decoder.too_large(), Original::Spilled(spilled))
            }
            Self::Notice { offset, reason, message } => {
                (offset, (reason, message), Original::Bytes(Vec::new()))
            }
        };
        let reject = Reject { reason: reason.into(), message, origin, offset, original };
        Outputs { rejects: vec![reject], ..Outputs::default() }
    }
}

struct Sent<T> {
    token: T,
    /// Absent for a token that only keeps its place in the order.
    input: Option<(Arc<Origin>, Piece, Receipt)>,
}

pub struct InFlight<T> {
    decoder: Arc<Decoder>,
    outlet: Outlet,
    stop: CancellationToken,
    outage: Outage,
    sent: VecDeque<Sent<T>>,
    bytes: usize,
}

impl<T> InFlight<T> {
    pub fn new(decoder: Arc<Decoder>, context: &Context) -> Self {
        Self {
            decoder,
            outlet: context.outlet.clone(),
            stop: context.stop.clone(),
            outage: Outage::new(&context.metrics, LONGEST_PAUSE),
            sent: VecDeque::new(),
            bytes: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sent.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.bytes < MAX_BYTES_IN_FLIGHT
    }

    pub async fn send(&mut self, origin: Arc<Origin>, piece: Option<Piece>, token: T) {
        let mut input = None;
        if let Some(piece) = piece {
            self.bytes += piece.weight();
            let receipt = self.dispatch(origin.clone(), piece.clone()).await;
            input = Some((origin, piece, receipt));
        }
        self.sent.push_back(Sent { token, input });
    }

    /// The outcome of the oldest input, which must go to [`Self::settle`]. Cancel safe.
    pub async fn outcome(&mut self) -> Outcome {
        match self.sent.front_mut() {
            Some(Sent { input: Some((_, _, receipt)), .. }) => receipt.await,
            Some(_) => Outcome::Delivered,
            None => std::future::pending().await,
        }
    }

    /// Returns the oldest token if its input was delivered, and else sends that input again.
    pub async fn settle(&mut self, outcome: Outcome) -> Option<T> {
        let mut oldest = self.sent.pop_front()?;
        match &mut oldest.input {
            Some((origin, piece, receipt)) if outcome == Outcome::Retry => {
                let pause = tokio::time::sleep(self.outage.failed("a batch was not delivered"));
                *receipt = match self.stop.run_until_cancelled(pause).await {
                    Some(()) => self.dispatch(origin.clone(), piece.clone()).await,
                    None => Ack::new().1,
                };
                self.sent.push_front(oldest);
                None
            }
            input => {
                self.bytes -= input.as_ref().map_or(0, |(_, piece, _)| piece.weight());
                self.outage.recovered();
                Some(oldest.token)
            }
        }
    }

    /// For a source that is stopping: the next token, or `None` at the first undelivered input.
    pub async fn drain(&mut self) -> Option<T> {
        if self.is_empty() || self.outcome().await == Outcome::Retry {
            return None;
        }
        self.settle(Outcome::Delivered).await
    }

    async fn dispatch(&mut self, origin: Arc<Origin>, piece: Piece) -> Receipt {
        let (decoder, (ack, receipt)) = (self.decoder.clone(), Ack::new());
        self.outlet.send(ack, move || piece.decode(&decoder, origin)).await;
        receipt
    }
}
