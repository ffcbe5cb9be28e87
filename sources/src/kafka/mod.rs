//! Reads Kafka topics as a member of a consumer group.
//!
//! - An offset is committed only when everything before it in its partition has been delivered.
//! - Offsets that the brokers no longer have are reported, and the report is durable first.
//!
//! The [`reader`] polls on a thread of its own, so that it stays in the group while the pipeline
//! is stalled. On another, [`watch`] follows how far the whole group has got.

mod assignment;
mod group;
mod offsets;
mod reader;
mod topics;
mod trouble;
mod watch;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context as _;
use futures_util::future::BoxFuture;
use rdkafka::consumer::BaseConsumer;
use schemars::JsonSchema;
use sealpipe_core::own_output::{OwnOutput, Place};
use sealpipe_core::{BuildContext, ByteSize, Context, Decode, OptionError, Source, SourceConfig};
use sealpipe_kafka::{Connection, NativeOptions, Sasl, Settings, Tls, milliseconds};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use self::assignment::{Assignment, Parcel};
use self::topics::Topics;
use crate::decode::{DecodeOptions, Decoding, Framing, InFlight, MessageDecoder, MessageKeys};

/// How long a stop waits for the last commit, and for leaving the group.
const STOP_PATIENCE: Duration = Duration::from_secs(4);
/// `--once` ends by what is committed, so it commits often.
const ONCE_COMMIT_INTERVAL: Duration = Duration::from_millis(100);
const HOUR_MS: u32 = 3_600_000;

/// Reads Kafka topics as a member of a consumer group.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct KafkaConfig {
    /// Brokers to connect to first, as `HOST:PORT,HOST:PORT`.
    bootstrap_servers: String,
    /// The consumer group. Its members share the partitions, and the brokers keep its offsets.
    group_id: String,
    /// The topics to read. One that starts with `^` is a regular expression.
    topics: Vec<String>,
    /// Where to start in a partition for which the group has no offset.
    #[serde(default)]
    auto_offset_reset: Start,
    /// How often delivered offsets are committed. Default: `1000`.
    commit_interval_ms: Option<u32>,
    /// How long the group waits for a silent member. Default: `10000`.
    session_timeout_ms: Option<u32>,
    /// How long a rebalance waits for events in flight. Default: half the session timeout.
    drain_timeout_ms: Option<u32>,
    /// How long a broker may hold a fetch for which it has nothing. Default: `100`.
    fetch_wait_max_ms: Option<u32>,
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
    /// Lets detectors on the embedded store judge a share of the partitions. Their findings are
    /// [wrong whenever a partition moves](scaling.md#where-state-lives).
    #[serde(default)]
    allow_split_state: bool,
    /// How a message becomes an event.
    #[serde(default)]
    decoding: Decoding,
    /// How a message that holds several events is split.
    #[serde(default)]
    framing: Framing,
    /// A larger message is rejected. Default: `limits.max_event_bytes`.
    max_line_bytes: Option<ByteSize>,
    /// A field to write this source's name in.
    source_key: Option<String>,
    /// A field to write the topic in.
    topic_key: Option<String>,
    /// A field to write the partition's number in.
    partition_key: Option<String>,
    /// A field to write the message's offset in.
    offset_key: Option<String>,
    /// A field to write the message's key in, as text.
    key_field: Option<String>,
    /// A field to write the message's headers in, as an object.
    headers_key: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Start {
    /// At the oldest message that the brokers have.
    #[default]
    #[serde(alias = "smallest", alias = "beginning")]
    #[schemars(extend("aliases" = ["smallest", "beginning"]))]
    Earliest,
    /// After the newest.
    #[serde(alias = "largest", alias = "end")]
    #[schemars(extend("aliases" = ["largest", "end"]))]
    Latest,
}

impl SourceConfig for KafkaConfig {
    fn build(self, context: &BuildContext<'_>) -> Result<Box<dyn Source>, OptionError> {
        if self.group_id.is_empty() {
            return Err(OptionError::new("group_id", "it is empty", "name the consumer group"));
        }
        let topics = Topics::new(self.topics)?;
        let session_timeout = self.session_timeout_ms.unwrap_or(10_000);
        let session = milliseconds("session_timeout_ms", session_timeout, 300_000)?;
        let heartbeat = (session_timeout / 10).clamp(1, 3000).to_string();
        let fetch_wait =
            milliseconds("fetch_wait_max_ms", self.fetch_wait_max_ms.unwrap_or(100), 10_000)?;
        let duration = |key, value| {
            milliseconds(key, value, HOUR_MS).map(|_| Duration::from_millis(value.into()))
        };
        let mut own = vec![
            ("group.id", self.group_id.as_str()),
            ("check.crcs", "true"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            // Any other choice moves past missing offsets without a word.
            ("auto.offset.reset", "error"),
            ("fetch.wait.max.ms", &fetch_wait),
            ("queued.max.messages.kbytes", "8192"),
            ("fetch.max.bytes", "2097152"),
            ("fetch.queue.backoff.ms", "5"),
            ("topic.metadata.refresh.interval.ms", "30000"),
        ];
        // Under the newer group protocol, the brokers choose these.
        if !self.librdkafka_options.sets("group.protocol", "consumer") {
            own.extend([("session.timeout.ms", &*session), ("heartbeat.interval.ms", &heartbeat)]);
        }
        let Self { bootstrap_servers, tls, sasl, allow_plaintext, .. } = self;
        let Self { socket_timeout_ms, librdkafka_options, .. } = self;
        let connection = Connection {
            bootstrap_servers,
            tls,
            sasl,
            allow_plaintext,
            socket_timeout_ms,
            librdkafka_options,
        };
        let Self { decoding, framing, max_line_bytes, source_key, offset_key, .. } = self;
        let file_key = None;
        let options =
            DecodeOptions { decoding, framing, max_line_bytes, source_key, file_key, offset_key };
        let Self { topic_key, partition_key, key_field, headers_key, .. } = self;
        let keys = MessageKeys { topic_key, partition_key, key_field, headers_key };
        let drain_timeout = self.drain_timeout_ms.unwrap_or((session_timeout / 2).max(10));
        Ok(Box::new(KafkaSource {
            topics,
            start: self.auto_offset_reset,
            allow_split_state: self.allow_split_state,
            commit_interval: duration(
                "commit_interval_ms",
                self.commit_interval_ms.unwrap_or(1000),
            )?,
            drain_timeout: duration("drain_timeout_ms", drain_timeout)?,
            decoder: Arc::new(MessageDecoder::new(options, keys, context)?),
            settings: connection.settings::<BaseConsumer>(&own, context.base_dir)?,
            own_output: OwnOutput::default(),
            finish_line: OnceLock::new(),
        }))
    }
}

struct KafkaSource {
    settings: Settings,
    topics: Topics,
    start: Start,
    allow_split_state: bool,
    commit_interval: Duration,
    drain_timeout: Duration,
    decoder: Arc<MessageDecoder>,
    own_output: OwnOutput,
    /// With `--once`: where the partitions ended at the start, once the group has got there.
    finish_line: OnceLock<offsets::Offsets>,
}

impl Source for KafkaSource {
    fn run(mut self: Box<Self>, context: Context) -> BoxFuture<'static, anyhow::Result<()>> {
        if context.once {
            self.commit_interval = self.commit_interval.min(ONCE_COMMIT_INTERVAL);
        }
        Box::pin(forward(Arc::from(self), context))
    }

    fn decoder(&self) -> Option<Arc<dyn Decode>> {
        Some(self.decoder.clone())
    }

    fn check_apart_from(&self, written: &[Place]) -> Result<(), OptionError> {
        let servers = &self.settings.servers;
        self.topics.check_apart_from(written, |topic| {
            topic.servers.iter().any(|server| servers.contains(server))
        })
    }

    fn avoid(&mut self, own_output: OwnOutput) {
        self.own_output = own_output;
    }
}

/// Hands the reader's parcels to the pipeline, and their tickets back once they are delivered.
///
/// The threads end when their channels close, so they also end if this future is dropped.
/// They do not hold the outlet, which a call that waits for a dead broker would keep open.
async fn forward(source: Arc<KafkaSource>, context: Context) -> anyhow::Result<()> {
    let (outbox, mut parcels) = mpsc::unbounded_channel();
    let (delivered, tickets) = std::sync::mpsc::channel();
    let (watching, stop_watching) = std::sync::mpsc::channel();
    let assignment = Assignment::new(source.decoder.clone(), &context, outbox, tickets);
    let reader = reader::Reader::new(source.clone(), assignment, &context);
    let watch = watch::Watch::new(source.clone(), &context);
    let mut reading = spawn_blocking(move || reader.run());
    let mut watch = spawn_blocking(move || watch.run(&stop_watching));

    let mut in_flight = InFlight::new(source.decoder.decoder.clone(), &context);
    let mut watch_ended = None;
    while watch_ended.is_none() {
        tokio::select! {
            biased;
            () = context.stop.cancelled() => break,
            outcome = in_flight.outcome() => {
                in_flight.settle(outcome).await.map(|ticket| delivered.send(ticket));
            }
            ended = &mut watch => watch_ended = Some(ended),
            parcel = parcels.recv() => match parcel {
                Some(Parcel { origin, piece, ticket }) => in_flight.send(origin, piece, ticket).await,
                None => break,
            },
        }
    }
    drop((watching, parcels));
    while let Some(ticket) = in_flight.drain().await {
        let _ = delivered.send(ticket); // A reader that has failed commits no more.
    }
    drop(delivered);

    let watch_ended = async {
        match watch_ended {
            Some(ended) => Ok(ended),
            None => timeout(STOP_PATIENCE / 4, watch).await,
        }
    };
    let (watched, read) = tokio::join!(watch_ended, timeout(STOP_PATIENCE, &mut reading));
    if read.is_err() {
        let component = context.name;
        tracing::warn!(component, "the brokers have not answered; the last events may be repeated");
    }
    [watched, read]
        .into_iter()
        .flatten()
        .try_for_each(|ended| ended.context("a thread panicked")?)
}
