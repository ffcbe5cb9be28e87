//! Asks the brokers for the offsets of many partitions at once.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use sealpipe_kafka::Problem;

pub const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// A topic, and a partition's number in it.
pub type PartitionId = (String, i32);
pub type Offsets = BTreeMap<PartitionId, i64>;

/// Leaves out the partitions for which the group has none.
pub fn committed<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    partitions: &[PartitionId],
) -> Result<Offsets, Problem> {
    ask(partitions, Offset::Invalid, |list| consumer.committed_offsets(list, LOOKUP_TIMEOUT))
}

/// Where each partition has its `Offset::Beginning` or its `Offset::End`.
pub fn at<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    partitions: &[PartitionId],
    edge: Offset,
) -> Result<Offsets, Problem> {
    let found = ask(partitions, edge, |list| consumer.offsets_for_times(list, LOOKUP_TIMEOUT))?;
    let is_whole = partitions.iter().all(|id| found.contains_key(id));
    is_whole.then_some(found).ok_or(Problem(RDKafkaErrorCode::LeaderNotAvailable))
}

fn ask(
    partitions: &[PartitionId],
    offset: Offset,
    call: impl FnOnce(TopicPartitionList) -> KafkaResult<TopicPartitionList>,
) -> Result<Offsets, Problem> {
    if partitions.is_empty() {
        return Ok(Offsets::new());
    }
    read(&call(list(partitions.iter().map(|id| (id, offset))))?)
}

pub fn list<'a>(offsets: impl Iterator<Item = (&'a PartitionId, Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for ((topic, number), offset) in offsets {
        list.add_partition(topic, *number).set_offset(offset).expect("no offset is negative");
    }
    list
}

pub fn read(list: &TopicPartitionList) -> Result<Offsets, Problem> {
    let mut offsets = Offsets::new();
    for entry in list.elements() {
        entry.error()?;
        if let Offset::Offset(offset @ 0..) = entry.offset() {
            offsets.insert((entry.topic().into(), entry.partition()), offset);
        }
    }
    Ok(offsets)
}
