//! Takes a rebalance out of librdkafka's callback, so that the reader can answer it when it is ready.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::offsets::{self, Offsets, PartitionId};

pub type Member = BaseConsumer<Group>;

/// The group waits until it has been answered.
#[derive(Clone)]
pub struct Change {
    pub is_gain: bool,
    pub partitions: Vec<PartitionId>,
}

#[derive(Default)]
pub struct Group {
    unanswered: Mutex<Option<Change>>,
    is_leaving: AtomicBool,
    saw_truncation: AtomicBool,
}

impl Group {
    pub fn unanswered(&self) -> MutexGuard<'_, Option<Change>> {
        self.unanswered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a new leader has turned out to lack messages that were read from the old one.
    pub fn saw_truncation(&self) -> bool {
        self.saw_truncation.load(Ordering::Relaxed)
    }

    /// Gained partitions are read from their offsets in `starts`.
    pub fn answer(&self, member: &Member, starts: &Offsets) -> KafkaResult<()> {
        let Some(Change { is_gain, partitions }) = self.unanswered().take() else { return Ok(()) };
        let start = |id| starts.get(id).map_or(Offset::Invalid, |start| Offset::Offset(*start));
        let list = offsets::list(partitions.iter().map(|id| (id, start(id))));
        match (matches!(member.rebalance_protocol(), RebalanceProtocol::Cooperative), is_gain) {
            (true, true) => member.incremental_assign(&list),
            (true, false) => member.incremental_unassign(&list),
            (false, true) => member.assign(&list),
            (false, false) => member.unassign(),
        }
    }

    /// From now on a change is answered at once, which dropping the member waits for.
    pub fn leave(&self, member: &Member) {
        self.is_leaving.store(true, Ordering::Relaxed);
        let _ = self.answer(member, &Offsets::new()); // Nothing more is read or committed.
    }
}

impl ClientContext for Group {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset) {
            self.saw_truncation.fetch_or(reason.contains("truncation"), Ordering::Relaxed);
        }
    }
}

impl ConsumerContext for Group {
    fn rebalance(&self, member: &Member, code: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let entries = list.elements();
        *self.unanswered() = Some(Change {
            is_gain: code == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS,
            partitions: entries.iter().map(|one| (one.topic().into(), one.partition())).collect(),
        });
        if self.is_leaving.load(Ordering::Relaxed) {
            self.leave(member);
        }
    }
}
