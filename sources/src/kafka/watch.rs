//! Follows how far the whole group has got.
//!
//! It notes where every partition ends, and waits until the group has committed that far. Only
//! then has the source caught up with that moment. So a backlog times nothing out, even if it is
//! another member's, or belongs to a member that has died.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Context as _;
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use sealpipe_core::metrics::Gauge;
use sealpipe_core::{Context, Progress, now_millis};
use sealpipe_kafka::{LastError, Problem};

use super::KafkaSource;
use super::offsets::{self, Offsets};
use super::trouble::Trouble;

/// Messages that the group has yet to commit.
const CONSUMER_LAG: &str = "kafka_consumer_lag";
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Onlooker(LastError);

impl rdkafka::ClientContext for Onlooker {
    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ConsumerContext for Onlooker {}

/// Where the partitions ended at a time.
#[derive(Clone)]
struct Mark {
    at_millis: u64,
    ends: Offsets,
}

pub struct Watch {
    source: Arc<KafkaSource>,
    once: bool,
    progress: Progress,
    lag: Gauge,
    trouble: Trouble,
    /// The oldest that the group has not reached.
    awaited: Option<Mark>,
    cluster_id: Option<String>,
}

impl Watch {
    pub fn new(source: Arc<KafkaSource>, context: &Context) -> Self {
        Self {
            source,
            once: context.once,
            progress: context.outlet.progress(),
            lag: context.metrics.gauge(CONSUMER_LAG),
            trouble: Trouble::new(context),
            awaited: None,
            cluster_id: None,
        }
    }

    /// Runs until `stop` is closed. Its client never joins the group.
    pub fn run(mut self, stop: &Receiver<()>) -> anyhow::Result<()> {
        let client: BaseConsumer<Onlooker> = (self.source.settings.client)
            .create_with_context(Onlooker::default())
            .map_err(Problem::from)?;
        loop {
            let looked = self.look(&client);
            while client.poll(Duration::ZERO).is_some() {}
            let pause = match looked {
                Ok(()) => {
                    self.check_apart(&client)?;
                    client.context().0.forget();
                    self.trouble.recovered();
                    self.source.commit_interval.min(LONGEST_INTERVAL)
                }
                Err(mut cause) => {
                    if let Some(problem) = cause.downcast_mut::<Problem>() {
                        *problem = client.context().0.explain(*problem);
                    }
                    self.trouble.failed(cause)?
                }
            };
            if stop.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                return Ok(());
            }
        }
    }

    fn look(&mut self, client: &BaseConsumer<Onlooker>) -> anyhow::Result<()> {
        let newest = match self.awaited.clone().filter(|_| self.once) {
            Some(first) => first,
            None => {
                let (at_millis, partitions) =
                    (now_millis(), self.source.topics.partitions(client)?);
                let ends = offsets::at(client, &partitions, Offset::End);
                Mark { at_millis, ends: ends.context("cannot find where the partitions end")? }
            }
        };
        let partitions: Vec<_> = newest.ends.keys().cloned().collect();
        let committed =
            offsets::committed(client, &partitions).context("cannot read the group's offsets")?;
        // A partition that is gone, or was cut short, holds nothing back by what it has lost.
        let lag = |mark: &Mark| -> i64 {
            let ends =
                mark.ends.iter().flat_map(|(id, end)| Some((id, end.min(newest.ends.get(id)?))));
            ends.map(|(id, end)| (end - committed.get(id).unwrap_or(&0)).max(0)).sum()
        };
        self.lag.set(lag(&newest));
        let marks = self.awaited.take().into_iter().chain([newest.clone()]);
        let (reached, ahead): (Vec<_>, Vec<_>) = marks.partition(|mark| lag(mark) == 0);
        self.awaited = ahead.into_iter().next();
        if let Some(mark) = reached.into_iter().next_back() {
            self.progress.caught_up(mark.at_millis);
            if self.once {
                self.source.finish_line.get_or_init(|| mark.ends.clone());
                self.awaited = Some(mark);
            }
        }
        Ok(())
    }

    /// The config cannot tell that two addresses lead to one cluster, but the brokers can.
    fn check_apart(&mut self, client: &BaseConsumer<Onlooker>) -> anyhow::Result<()> {
        if self.cluster_id.is_none() {
            self.cluster_id = client.client().fetch_cluster_id(Duration::ZERO);
        }
        Ok(self.source.topics.check_apart_from(&self.source.own_output.all(), |topic| {
            self.cluster_id.is_some() && topic.cluster_id.get() == self.cluster_id.as_ref()
        })?)
    }
}
