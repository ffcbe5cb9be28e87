//! The sinks of sealpipe.

mod archive;
mod blackhole;
mod console;
pub mod file;
mod firehose;
mod fluent;
mod http;
mod kafka;
mod network;
mod opentelemetry;

pub use archive::{Authority, SigningKey, TRUSTING_SINKS, TrustingSink, has_unsealed};
use schemars::JsonSchema;
use sealpipe_core::metrics::Counter;
use sealpipe_core::{Batch, Component, Outcome, Sink};
use serde::{Deserialize, Serialize};

pub const SINKS: &[Component<dyn Sink>] = &[
    Component::sink::<firehose::FirehoseConfig>("aws_kinesis_firehose"),
    Component::sink::<blackhole::Blackhole>("blackhole"),
    Component::sink::<console::Console>("console"),
    Component::sink::<file::FileConfig>("file"),
    Component::sink::<fluent::FluentConfig>("fluent"),
    Component::sink::<http::HttpConfig>("http"),
    Component::sink::<kafka::KafkaConfig>("kafka"),
    Component::sink::<opentelemetry::OpenTelemetryConfig>("opentelemetry"),
];

/// Vector's `encoding` table. Events are JSON already, so there is nothing to choose.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Encoding {
    /// The only codec.
    codec: Codec,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Codec {
    #[default]
    Json,
}

/// Counts batches that are now durable, and tells their sources.
fn acknowledge(batches: impl IntoIterator<Item = Batch>, delivered_events: &Counter) {
    for Batch { events, ack } in batches {
        delivered_events.add(events.len());
        ack.settle(Outcome::Delivered);
    }
}
