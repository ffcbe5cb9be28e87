//! The services that no second sealpipe can play. They run in this process, so they are not timed.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use sealpipe_deployment::bucket::{Version, listen};
use sealpipe_kafka_tests::{Broker, GROUP, TOPIC};

/// The mock drops what a partition holds beyond 5 MiB, and a message has a few bytes of its own.
const PARTITION_BYTES: usize = 3_000_000;
const MAX_MESSAGE_BYTES: &str = "8000000";
const PATIENCE: Duration = Duration::from_secs(60);

/// librdkafka's mock cluster.
pub struct Kafka {
    broker: Broker,
    partitions: i32,
}

impl Kafka {
    pub fn empty(partitions: i32) -> Self {
        Self { broker: Broker::mock(partitions), partitions }
    }

    /// With a message for each line, in a producer's usual batches.
    pub fn holding(corpus: &Path) -> anyhow::Result<Self> {
        let partition = |offset: usize| (offset / PARTITION_BYTES) as i32;
        let kafka = Self::empty(partition(corpus.metadata()?.len() as usize) + 1);
        let (producer, mut offset) = (kafka.producer()?, 0);
        for line in BufReader::new(File::open(corpus)?).lines() {
            let line = line?;
            let record = BaseRecord::<(), _>::to(TOPIC).partition(partition(offset)).payload(&line);
            producer.send(record).map_err(|(error, _)| error)?;
            if partition(offset) != partition(offset + line.len() + 1) {
                producer.flush(PATIENCE)?;
            }
            offset += line.len() + 1;
        }
        producer.flush(PATIENCE)?;
        Ok(kafka)
    }

    pub fn source(&self) -> String {
        format!("{}\ngroup_id = '{GROUP}'\ntopics = ['{TOPIC}']", self.options())
    }

    pub fn sink(&self) -> String {
        let limit = format!("librdkafka_options.'message.max.bytes' = '{MAX_MESSAGE_BYTES}'");
        format!("{}\ntopic = '{TOPIC}'\nkey_field = 'event_id'\n{limit}", self.options())
    }

    /// All that it has ever taken.
    pub fn messages(&self) -> anyhow::Result<usize> {
        let producer = self.producer()?;
        let end = |partition| producer.client().fetch_watermarks(TOPIC, partition, PATIENCE);
        (0..self.partitions).map(|partition| Ok(end(partition)?.1 as usize)).sum()
    }

    fn options(&self) -> String {
        format!("type = 'kafka'\nbootstrap_servers = '{}'", self.broker.servers)
    }

    fn producer(&self) -> anyhow::Result<BaseProducer> {
        Ok(self.broker.client().set("message.max.bytes", MAX_MESSAGE_BYTES).create()?)
    }
}

/// Accepts every record, and counts them.
pub struct Firehose {
    url: String,
    records: Arc<AtomicUsize>,
}

impl Firehose {
    pub fn start() -> Self {
        let records = Arc::<AtomicUsize>::default();
        let total = records.clone();
        let url = listen(move |_, _, sent| {
            // A record's data is in base64, so each brace but the body's own opens a record.
            let count = str::from_utf8(&sent.body).map_or(0, |body| body.matches('{').count() - 1);
            total.fetch_add(count, Ordering::Relaxed);
            let each = vec![r#"{"RecordId":"1"}"#; count].join(",");
            (200, Version::new(format!(r#"{{"FailedPutCount":0,"RequestResponses":[{each}]}}"#)))
        });
        Self { url, records }
    }

    pub fn sink(&self) -> String {
        format!(
            "type = 'aws_kinesis_firehose'\nstream_name = 'events'\nregion = 'us-east-1'\nendpoint = '{}'\n\
             auth = {{ access_key_id = 'bench', secret_access_key = 'none' }}",
            self.url
        )
    }

    pub fn records(&self) -> usize {
        self.records.load(Ordering::Relaxed)
    }
}
