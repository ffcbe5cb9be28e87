//! Brokers on loopback: librdkafka's mock cluster, and tansu, which `TANSU` names.
//!
//! - The mock keeps 5 MiB a partition, and refuses commits during a rebalance.
//! - tansu skips the rest of a producer's batch when a consumer resumes inside it, so each
//!   message is produced alone. It has no TLS, and with its memory store no accounts.

#[cfg(test)]
mod tests;

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

pub const TOPIC: &str = "events";
pub const GROUP: &str = "sealpipe";
/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// A cluster that has [`TOPIC`].
pub struct Broker {
    pub servers: String,
    partitions: i32,
    server: Server,
}

enum Server {
    Mock(MockCluster<'static, DefaultProducerContext>),
    Tansu(Child),
}

impl Broker {
    pub fn mock(partitions: i32) -> Self {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic(TOPIC, partitions, 1).unwrap();
        Self { servers: cluster.bootstrap_servers(), partitions, server: Server::Mock(cluster) }
    }

    pub fn tansu(partitions: i32) -> Self {
        Self::tansu_behind(partitions, None)
    }

    /// Clients are told to use the address `advertised`, if there is one.
    pub fn tansu_behind(partitions: i32, advertised: Option<&str>) -> Self {
        let servers = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let (url, advertised) = (format!("tcp://{servers}"), advertised.unwrap_or(&servers));
        let mut broker = tansu();
        broker.args(["broker", "--silent", "--listener-url", &url, "--advertised-listener-url"]);
        let child = broker.arg(format!("tcp://{advertised}")).stdout(Stdio::null()).spawn();
        let broker = Self { servers, partitions, server: Server::Tansu(child.unwrap()) };
        let began = Instant::now();
        while TcpStream::connect(&broker.servers).is_err() {
            assert!(began.elapsed() < PATIENCE, "tansu did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        broker.create_topic(TOPIC);
        broker
    }

    pub fn create_topic(&self, name: &str) {
        if let Server::Mock(cluster) = &self.server {
            return cluster.create_topic(name, self.partitions, 1).unwrap();
        }
        let (mut create, url) = (tansu(), format!("tcp://{}", self.servers));
        create.args(["topic", "create", name, "--broker", &url, "--partitions"]);
        let created = create.arg(self.partitions.to_string()).output().unwrap();
        assert!(created.status.success(), "{created:?}");
    }

    pub fn cluster(&self) -> &MockCluster<'static, DefaultProducerContext> {
        let Server::Mock(cluster) = &self.server else { panic!("only the mock takes orders") };
        cluster
    }

    pub fn client(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.servers);
        config
    }

    /// Deals the messages out to the partitions in turn.
    pub fn produce(&self, messages: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let messages: Vec<_> = messages.into_iter().collect();
        self.produce_records((0..self.partitions).cycle().zip(&messages).map(
            |(partition, text)| BaseRecord::to(TOPIC).partition(partition).payload(text.as_ref()),
        ));
    }

    pub fn produce_records<'a>(
        &self,
        records: impl IntoIterator<Item = BaseRecord<'a, str, [u8]>>,
    ) {
        let mut config = self.client();
        config.set("batch.num.messages", "1").set("message.max.bytes", "8000000");
        let producer: BaseProducer = config.create().unwrap();
        for record in records {
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }

    /// All that the topic holds.
    pub fn messages(&self, topic: &str) -> Vec<OwnedMessage> {
        let (consumer, mut messages, mut ended) = (self.consumer("onlooker"), Vec::new(), 0);
        consumer.assign(&self.all(topic, Offset::Beginning)).unwrap();
        while ended < self.partitions {
            match consumer.poll(PATIENCE).expect("a partition ends") {
                Err(KafkaError::PartitionEOF(_)) => ended += 1,
                message => messages.push(message.unwrap().detach()),
            }
        }
        messages
    }

    /// The sum of [`GROUP`]'s offsets, or `None` unless each partition has one.
    pub fn committed(&self) -> Option<i64> {
        let list =
            self.consumer(GROUP).committed_offsets(self.all(TOPIC, Offset::Invalid), PATIENCE);
        let offsets = list.unwrap().to_topic_map().into_values();
        offsets.map(|offset| offset.to_raw().filter(|offset| *offset >= 0)).sum()
    }

    pub fn commit(&self, offset: i64) {
        self.consumer(GROUP)
            .commit(&self.all(TOPIC, Offset::Offset(offset)), CommitMode::Sync)
            .unwrap();
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = self.client();
        config.set("group.id", group).set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "50").create().unwrap()
    }

    fn all(&self, topic: &str, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(topic, 0, self.partitions - 1);
        list.set_all_offsets(offset).unwrap();
        list
    }
}

fn tansu() -> Command {
    Command::new(std::env::var_os("TANSU").expect("TANSU names the program"))
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Server::Tansu(child) = &mut self.server {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
