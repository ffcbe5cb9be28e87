//! Writes each event to a Kafka topic as one message, with an idempotent producer.
//!
//! - An event is acknowledged only when every in-sync replica of its partition has it.
//! - One batch is under way at a time, so the events of a key keep their order.
//! - A broker refuses a partition's messages together, so a refusal blames none of them as yet.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer,
};
use rdkafka::{ClientConfig, ClientContext};
use schemars::JsonSchema;
use sealpipe_core::own_output::{Place, Topic};
use sealpipe_core::{BuildContext, OptionError, Sink, SinkConfig};
use sealpipe_json::{Indexer, Kind, Value};
use sealpipe_kafka::{
    Connection, LastError, NativeOptions, Problem, Sasl, Tls, check_topic, milliseconds,
};
use sealpipe_network::refuse_template;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::Encoding;
use crate::network::{BatchOptions, Failure, FailureKind, NetworkSink, Pacing, Reply, Service};

const DEFAULT_BATCH_BYTES: usize = 4 << 20;
/// Within what librdkafka queues by default.
const LARGEST_BATCH: (usize, usize) = (64 << 20, 50_000);
/// The most that librdkafka counts for a message beside its key, value and headers.
const MESSAGE_OVERHEAD: usize = 36;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
/// librdkafka reports on each message by its timeout, or when a request that holds it has ended.
const REPORT_MARGIN: Duration = Duration::from_secs(600);

/// Writes each event to a Kafka topic as one message.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaConfig {
    /// Brokers to connect to first, as `HOST:PORT,HOST:PORT`.
    bootstrap_servers: String,
    /// The topic to write to.
    topic: String,
    /// The field whose value is the message's key, and so chooses its partition. Dots lead into objects.
    key_field: Option<String>,
    /// The field whose members become the message's headers.
    headers_key: Option<String>,
    /// How messages are compressed.
    #[serde(default)]
    compression: Compression,
    /// What is handed to the producer at a time: up to 4 MiB and 50,000 events.
    #[serde(default)]
    batch: BatchOptions,
    /// When to give up on events that the brokers refuse.
    #[serde(default)]
    request: Request,
    /// How long the producer tries before the sink counts as blocked and sends again. Default: `30000`.
    message_timeout_ms: Option<u32>,
    /// How long a request may take. Default: `60000`.
    socket_timeout_ms: Option<u32>,
    /// Encrypts the connections.
    #[serde(default)]
    tls: Tls,
    /// Authenticates to the brokers.
    #[serde(default)]
    sasl: Sasl,
    /// Allows connections to another machine without TLS.
    #[serde(default)]
    allow_plaintext: bool,
    /// librdkafka's own settings. Those that could lose events or run other code are refused.
    #[serde(default)]
    librdkafka_options: NativeOptions,
    /// Events are JSON.
    #[serde(default, rename = "encoding")]
    _encoding: Encoding,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "KafkaRequest")]
struct Request {
    /// How many refused events to reject while the brokers accept nothing else.
    refusals_in_a_row: Option<usize>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "KafkaCompression")]
enum Compression {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl SinkConfig for KafkaConfig {
    fn build(self, context: &BuildContext<'_>) -> Result<Box<dyn Sink>, OptionError> {
        refuse_template("topic", &self.topic)?;
        check_topic("topic", &self.topic)?;
        let message_timeout = self.message_timeout_ms.unwrap_or(30_000);
        let codec = match self.compression {
            Compression::None => "none",
            Compression::Gzip => "gzip",
            Compression::Snappy => "snappy",
            Compression::Lz4 => "lz4",
            Compression::Zstd => "zstd",
        };
        let own = [
            ("enable.idempotence", "true"),
            ("acks", "all"),
            ("compression.codec", codec),
            // As Java's clients, so that both put a key in the same partition.
            ("partitioner", "murmur2_random"),
            (
                "message.timeout.ms",
                &milliseconds("message_timeout_ms", message_timeout, 3_600_000)?,
            ),
        ];
        let connection = Connection {
            bootstrap_servers: self.bootstrap_servers,
            tls: self.tls,
            sasl: self.sasl,
            allow_plaintext: self.allow_plaintext,
            socket_timeout_ms: self.socket_timeout_ms,
            librdkafka_options: self.librdkafka_options,
        };
        let settings = connection.settings::<BaseProducer>(&own, context.base_dir)?;
        let max_message = settings.client.get("message.max.bytes").and_then(|max| max.parse().ok());
        let max_event_bytes = max_message.unwrap_or(1_000_000) - MESSAGE_OVERHEAD;
        let bounds = self.batch.bounds(DEFAULT_BATCH_BYTES, LARGEST_BATCH, max_event_bytes)?;
        let pacing = Pacing {
            concurrency: 1,
            timeout: Duration::from_millis(message_timeout.into()) + REPORT_MARGIN,
            longest_pause: Duration::from_secs(5),
            refusals_in_a_row: self.request.refusals_in_a_row,
        };
        // Vector starts a path with a dot.
        let path = |option: Option<String>| {
            option
                .map(|path| path.trim_start_matches('.').to_owned())
                .filter(|path| !path.is_empty())
        };
        let service = Arc::new(Kafka {
            config: settings.client,
            topic: Topic {
                name: self.topic,
                servers: settings.servers,
                cluster_id: Arc::default(),
            },
            key_field: path(self.key_field),
            headers_key: path(self.headers_key),
            link: Mutex::default(),
        });
        Ok(Box::new(NetworkSink { service, bounds, pacing }))
    }
}

struct Kafka {
    config: ClientConfig,
    topic: Topic,
    key_field: Option<String>,
    headers_key: Option<String>,
    link: Mutex<Link>,
}

#[derive(Default)]
struct Link {
    producer: Option<ThreadedProducer<Reports>>,
    /// The topic has been found since the last failure.
    is_sound: bool,
}

/// The failures of one batch, by event. It closes when every message has been reported on.
type Failures = mpsc::UnboundedSender<(usize, Problem)>;

#[derive(Default)]
struct Reports(LastError);

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

/// Stands for a message until its report. Without one, it counts as failed.
struct Pending {
    index: usize,
    problem: Option<Problem>,
    failures: Failures,
}

impl Drop for Pending {
    fn drop(&mut self) {
        // Nobody listens once the sink has stopped, and then the events are not acknowledged.
        self.problem.map(|problem| self.failures.send((self.index, problem)));
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<Pending>;

    fn delivery(&self, result: &DeliveryResult<'_>, mut pending: Box<Pending>) {
        pending.problem =
            result.as_ref().err().map(|(error, _)| self.0.explain(error.clone().into()));
    }
}

impl Service for Arc<Kafka> {
    const BLAMES_EACH_EVENT: bool = false;

    fn size_of(&self, line_bytes: usize) -> usize {
        line_bytes
    }

    fn encode<'a>(&self, lines: impl Iterator<Item = &'a [u8]>) -> Bytes {
        lines.collect::<Vec<_>>().concat().into()
    }

    async fn send(&self, body: Bytes) -> Reply {
        let (kafka, (failures, mut failed)) = (self.clone(), mpsc::unbounded_channel());
        let produced = spawn_blocking(move || kafka.produce(&body, &failures)).await;
        let mut verdicts = match produced.unwrap_or(Err(Problem(Code::Fail))) {
            Ok(count) => vec![Ok(()); count],
            Err(problem) => return Reply::All(Err(self.failure(problem))),
        };
        while let Some((index, problem)) = failed.recv().await {
            verdicts[index] = Err(self.failure(problem));
        }
        if verdicts.iter().any(|one| one.as_ref().is_err_and(|why| !why.kind.blames_events())) {
            self.link.lock().unwrap_or_else(PoisonError::into_inner).is_sound = false;
        }
        Reply::Each(verdicts)
    }

    fn place(&self) -> Option<Place> {
        Some(Place::Topic(self.topic.clone()))
    }
}

impl Kafka {
    /// Hands each line to the producer, and returns how many there were.
    fn produce(&self, lines: &[u8], failures: &Failures) -> Result<usize, Problem> {
        let producer = self.connect()?;
        let (mut indexer, mut start, mut count) = (Indexer::new(usize::MAX), 0, 0);
        let (needs_index, mut halted) =
            (self.key_field.is_some() || self.headers_key.is_some(), None);
        for end in memchr::memchr_iter(b'\n', lines) {
            let (line, index) = (&lines[start..end], count);
            (start, count) = (end + 1, count + 1);
            let problem = halted.or(Some(Problem(Code::Fail)));
            let pending = Box::new(Pending { index, problem, failures: failures.clone() });
            if halted.is_some() {
                continue;
            }
            let document = needs_index.then(|| indexer.parse(line).expect("an event is JSON"));
            let field =
                |path: &Option<String>| document.as_ref()?.root().get_dotted(path.as_ref()?);
            let key = field(&self.key_field).and_then(bytes_of);
            let mut record = BaseRecord::with_opaque_to(&self.topic.name, pending).payload(line);
            (record.key, record.headers) = (key.as_deref(), field(&self.headers_key).map(headers));
            if let Err((error, mut record)) = producer.send(record) {
                record.delivery_opaque.problem = Some(error.into());
                // Later events must not overtake one that will be sent again.
                halted =
                    record.delivery_opaque.problem.filter(|why| why.0 != Code::MessageSizeTooLarge);
            }
        }
        Ok(count)
    }

    /// Looks for the topic first, since the producer would take its whole timeout to say what is wrong.
    fn connect(&self) -> Result<ThreadedProducer<Reports>, Problem> {
        let mut link = self.link.lock().unwrap_or_else(PoisonError::into_inner);
        let usable = link.producer.take().filter(|old| old.client().fatal_error().is_none());
        let producer =
            usable.map_or_else(|| self.config.create_with_context(Reports::default()), Ok)?;
        link.producer = Some(producer.clone());
        if !link.is_sound {
            let (client, last_error) = (producer.client(), &producer.context().0);
            let metadata = client.fetch_metadata(Some(&self.topic.name), LOOKUP_TIMEOUT);
            let metadata = metadata.map_err(|error| last_error.explain(error.into()))?;
            last_error.forget();
            if let Some(error) = metadata.topics().iter().find_map(|topic| topic.error()) {
                return Err(Problem(error.into()));
            }
            let find_id = || client.fetch_cluster_id(Duration::ZERO).unwrap_or_default();
            self.topic.cluster_id.get_or_init(find_id);
            link.is_sound = true;
        }
        Ok(producer)
    }

    fn failure(&self, problem: Problem) -> Failure {
        let kind = match problem.0 {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => FailureKind::TooLarge,
            Code::InvalidRecord => FailureKind::Refused,
            Code::QueueFull | Code::ThrottlingQuotaExceeded => FailureKind::Throttled,
            _ if problem.is_unauthorized() => FailureKind::Unauthorized,
            _ if problem.is_unreachable() || problem.is_tls() => FailureKind::Unreachable,
            _ => FailureKind::Unavailable,
        };
        kind.because(format!("cannot write to `{}`: {problem}", self.topic.name))
    }
}

/// A string's text, and any other value but null as it is written.
fn bytes_of(value: Value<'_>) -> Option<std::borrow::Cow<'_, [u8]>> {
    match value.kind() {
        Kind::String => Some(value.decoded()),
        _ => (!value.is_null()).then(|| value.raw().into()),
    }
}

fn headers(object: Value<'_>) -> OwnedHeaders {
    object.members().fold(OwnedHeaders::new(), |headers, (name, value)| {
        let (name, value) = (name.decoded(), bytes_of(value));
        headers.insert(Header { key: &String::from_utf8_lossy(&name), value: value.as_deref() })
    })
}
