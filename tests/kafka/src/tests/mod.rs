mod front;
mod group;
mod options;
mod security;
mod sink;
mod source;

use std::ops::Range;

use sealpipe_core::{OptionError, Sink, Source};
use sealpipe_sinks::SINKS;
use sealpipe_sources::SOURCES;
use sealpipe_testkit::{Rig, Running, numbered};
use serde_json::{Value, json};

use crate::{Broker, GROUP, TOPIC};

fn merged(mut options: Value, more: Value) -> Value {
    options.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    options
}

fn source(rig: &Rig, servers: &str, more: Value) -> Result<Box<dyn Source>, OptionError> {
    let options = json!({
        "bootstrap_servers": servers, "group_id": GROUP, "topics": [TOPIC],
        "session_timeout_ms": 3000, "commit_interval_ms": 100,
    });
    rig.build(SOURCES, "kafka", merged(options, more))
}

fn sink(rig: &Rig, servers: &str, more: Value) -> Result<Box<dyn Sink>, OptionError> {
    let options =
        json!({"bootstrap_servers": servers, "topic": TOPIC, "batch": {"timeout_secs": 0}});
    rig.build(SINKS, "kafka", merged(options, more))
}

fn follow(rig: &Rig, broker: &Broker, more: Value) -> Running {
    rig.start_source(source(rig, &broker.servers, more).unwrap(), false)
}

async fn read_once(rig: &Rig, broker: &Broker, more: Value) -> Running {
    let mut running = rig.start_source(source(rig, &broker.servers, more).unwrap(), true);
    running.finish().await.unwrap();
    running
}

/// Events `{"n":…}`, each with this much padding.
fn events(numbers: Range<u64>, size: usize) -> Vec<String> {
    numbered(numbers).lines().map(|line| line.to_owned() + &" ".repeat(size)).collect()
}
