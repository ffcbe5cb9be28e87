//! The sinks of sealpipe.

mod archive;
mod blackhole;
mod console;
pub mod file;
mod firehose;
mod http;
mod network;

pub use archive::{Authority, SigningKey, TRUSTING_SINKS, TrustingSink, has_unsealed};
use sealpipe_core::metrics::Counter;
use sealpipe_core::{Batch, Component, Outcome, Sink};
use serde::Deserialize;

pub const SINKS: &[Component<dyn Sink>] = &[
    Component::sink::<firehose::FirehoseConfig>("aws_kinesis_firehose"),
    Component::sink::<blackhole::Blackhole>("blackhole"),
    Component::sink::<console::Console>("console"),
    Component::sink::<file::FileConfig>("file"),
    Component::sink::<http::HttpConfig>("http"),
];

/// Vector's `encoding` table. Events are JSON already, so there is nothing to choose.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Encoding {
    codec: Codec,
}

#[derive(Default, Deserialize)]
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
