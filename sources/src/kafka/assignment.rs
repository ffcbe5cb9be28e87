//! The partitions that this member reads, and how far each has been read, delivered and committed.
//!
//! - A ticket counts only for the tenure in which it was issued, so a late one cannot move the
//!   offset of a partition that has been another member's meanwhile.
//! - At 6 MiB without a ticket back there is no more room, and reading pauses.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Context as _;
use rdkafka::message::{BorrowedMessage, Headers, Message};
use sealpipe_core::metrics::{self, Counter};
use sealpipe_core::{Context, Origin, Outlet, RejectSealer};
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use super::offsets::{Offsets, PartitionId};
use crate::decode::{MAX_BYTES_IN_FLIGHT, MessageDecoder, Messages, Piece};

const GAP: &str = "kafka_gap";
/// Messages with no value.
const TOMBSTONES: &str = "kafka_tombstones_total";
/// Offsets between two messages, which compaction and transactions leave.
const EMPTY_OFFSETS: &str = "kafka_empty_offsets_total";

pub struct Parcel {
    pub origin: Arc<Origin>,
    pub piece: Option<Piece>,
    pub ticket: Ticket,
}

/// Comes back when its parcel, and all before it, have been delivered.
pub struct Ticket {
    tenure: u64,
    next: i64,
    weight: usize,
}

struct Partition {
    id: PartitionId,
    origin: Arc<Origin>,
    gathered: Messages,
    /// Each of these is the first offset that has not got so far.
    read: i64,
    sent: i64,
    delivered: i64,
    committed: Option<i64>,
}

pub struct Assignment {
    decoder: Arc<MessageDecoder>,
    source: String,
    sealer: Arc<RejectSealer>,
    outbox: UnboundedSender<Parcel>,
    tickets: Receiver<Ticket>,
    /// By tenure, which is a number that is never used again.
    partitions: BTreeMap<u64, Partition>,
    tenures: BTreeMap<String, BTreeMap<i32, u64>>,
    last_tenure: u64,
    gathered_weight: usize,
    sent_weight: usize,
    is_stopped: bool,
    read_bytes: Counter,
    tombstones: Counter,
    empty_offsets: Counter,
}

impl Assignment {
    pub fn new(
        decoder: Arc<MessageDecoder>,
        context: &Context,
        outbox: UnboundedSender<Parcel>,
        tickets: Receiver<Ticket>,
    ) -> Self {
        Self {
            decoder,
            source: context.name.clone(),
            sealer: context.rejects.clone(),
            outbox,
            tickets,
            partitions: BTreeMap::new(),
            tenures: BTreeMap::new(),
            last_tenure: 0,
            gathered_weight: 0,
            sent_weight: 0,
            is_stopped: false,
            read_bytes: context.metrics.counter(metrics::READ_BYTES),
            tombstones: context.metrics.counter(TOMBSTONES),
            empty_offsets: context.metrics.counter(EMPTY_OFFSETS),
        }
    }

    /// Takes a partition on. A `gap` is reported before the commit moves from there to `start`.
    pub fn add(
        &mut self,
        id: &PartitionId,
        committed: Option<i64>,
        start: i64,
        gap: Option<String>,
    ) {
        let ((topic, number), from) = (id, committed.unwrap_or(start));
        self.last_tenure += 1;
        self.tenures.entry(topic.clone()).or_default().insert(*number, self.last_tenure);
        let origin = Arc::new(Origin {
            topic: Some(topic.clone()),
            partition: Some(*number),
            ..self.origin()
        });
        let partition = Partition {
            id: id.clone(),
            origin,
            gathered: Messages::default(),
            read: start,
            sent: start,
            delivered: from,
            committed,
        };
        self.partitions.insert(self.last_tenure, partition);
        if let Some(message) = gap {
            tracing::error!(component = self.source, topic, partition = number, "{message}");
            let notice = Piece::Notice { offset: from as u64, reason: GAP, message };
            self.send(self.last_tenure, Some(notice));
        }
    }

    /// Reports a loss for which librdkafka names no partition.
    pub fn report_gap(&mut self, message: &str) {
        tracing::error!(component = self.source, "{message}");
        let notice = Piece::Notice { offset: 0, reason: GAP, message: message.into() };
        self.send(0, Some(notice));
    }

    pub fn remove(&mut self, (topic, number): &PartitionId) {
        let tenure = self.tenures.get_mut(topic).and_then(|numbers| numbers.remove(number));
        tenure.map(|tenure| self.partitions.remove(&tenure));
    }

    pub fn ids(&self) -> Vec<PartitionId> {
        self.partitions.values().map(|partition| partition.id.clone()).collect()
    }

    /// After an error the message has not been taken, so the partition must be read no further.
    pub fn take(&mut self, message: &BorrowedMessage<'_>) -> anyhow::Result<()> {
        let numbers = self.tenures.get(message.topic());
        let Some(&tenure) = numbers.and_then(|numbers| numbers.get(&message.partition())) else {
            return Ok(()); // Its new owner reads it.
        };
        let (offset, payload) = (message.offset(), message.payload());
        let mut oversized = None;
        if let Some(payload) = payload.filter(|payload| payload.len() > self.decoder.max_bytes()) {
            let spill = || {
                let mut spill = self.sealer.spill()?;
                spill.append(payload).and_then(|()| spill.finish())
            };
            let spilled = spill().context("cannot store an oversized message")?;
            oversized = Some(Piece::Oversized { offset: offset as u64, spilled });
            self.flush();
        }
        let partition = self.partitions.get_mut(&tenure).expect("a tenure has its partition");
        if offset > partition.read {
            self.empty_offsets.add((offset - partition.read) as usize);
        }
        partition.read = offset + 1;
        self.read_bytes.add(message.payload_len());
        match payload {
            // These two count towards a batch as well, so that a run of them does not hold the reader.
            None => {
                self.tombstones.add(1);
                self.gathered_weight += size_of::<Parcel>();
            }
            Some(_) if oversized.is_some() => {
                self.send(tenure, oversized);
                self.gathered_weight = Outlet::BATCH_BYTES;
            }
            Some(payload) => {
                let keys = &self.decoder.keys;
                let key = keys.key_field.as_ref().map(|_| text(message.key()).to_string().into());
                let headers =
                    keys.headers_key.as_ref().map(|_| headers(message).to_string().into());
                self.gathered_weight +=
                    partition.gathered.push(offset as u64, payload, key, headers);
            }
        }
        Ok(())
    }

    /// Moves past transactions' markers, which librdkafka reads and does not hand over.
    pub fn advance_to(&mut self, positions: &Offsets) {
        for partition in self.partitions.values_mut() {
            partition.read = partition.read.max(*positions.get(&partition.id).unwrap_or(&0));
        }
    }

    pub fn has_a_batch(&self) -> bool {
        self.gathered_weight >= Outlet::BATCH_BYTES
    }

    /// Sends all that has been read.
    pub fn flush(&mut self) {
        let mut pieces = Vec::new();
        for (tenure, partition) in &mut self.partitions {
            let messages = std::mem::take(&mut partition.gathered);
            if messages.weight() > 0 {
                pieces
                    .push((*tenure, Some(Piece::Messages(self.decoder.clone(), messages.into()))));
            } else if partition.read != partition.sent {
                pieces.push((*tenure, None));
            }
        }
        pieces.into_iter().for_each(|(tenure, piece)| self.send(tenure, piece));
        self.gathered_weight = 0;
    }

    fn send(&mut self, tenure: u64, piece: Option<Piece>) {
        let (origin, next) = match self.partitions.get_mut(&tenure) {
            Some(partition) => {
                partition.sent = partition.read;
                (partition.origin.clone(), partition.sent)
            }
            None => (Arc::new(self.origin()), 0),
        };
        let weight = piece.as_ref().map_or(size_of::<Parcel>(), Piece::weight);
        self.sent_weight += weight;
        // A source that is stopping takes no more, and then no ticket comes back.
        let _ = self.outbox.send(Parcel { origin, piece, ticket: Ticket { tenure, next, weight } });
    }

    /// Takes the tickets that are back, and waits up to this long for the first.
    pub fn collect(&mut self, mut patience: Duration) {
        loop {
            match self.tickets.recv_timeout(std::mem::take(&mut patience)) {
                Ok(Ticket { tenure, next, weight }) => {
                    self.sent_weight -= weight;
                    self.partitions
                        .entry(tenure)
                        .and_modify(|partition| partition.delivered = next);
                }
                Err(end) => return self.is_stopped = end == RecvTimeoutError::Disconnected,
            }
        }
    }

    /// No more tickets will come.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    pub fn has_room(&self) -> bool {
        self.sent_weight < MAX_BYTES_IN_FLIGHT
    }

    pub fn is_delivered(&self) -> bool {
        self.sent_weight == 0
    }

    pub fn has_read(&self, ends: &Offsets) -> bool {
        self.partitions.values().all(|one| ends.get(&one.id).is_none_or(|end| one.read >= *end))
    }

    pub fn uncommitted(&self) -> Offsets {
        let moved = self.partitions.values().filter(|one| one.committed != Some(one.delivered));
        moved.map(|partition| (partition.id.clone(), partition.delivered)).collect()
    }

    /// Says that [`Self::uncommitted`] has just been committed.
    pub fn mark_committed(&mut self) {
        self.partitions.values_mut().for_each(|one| one.committed = Some(one.delivered));
    }

    fn origin(&self) -> Origin {
        Origin { source: self.source.clone(), ..Origin::default() }
    }
}

fn text(bytes: Option<&[u8]>) -> Value {
    bytes.map(String::from_utf8_lossy).into()
}

fn headers(message: &BorrowedMessage<'_>) -> Value {
    // The client panics on a name that is not UTF-8, which Kafka's protocol forbids.
    let headers = message.headers().into_iter().flat_map(|all| {
        (0..all.count()).flat_map(|index| catch_unwind(AssertUnwindSafe(|| all.get(index))))
    });
    headers.map(|header| (header.key, text(header.value))).collect()
}
