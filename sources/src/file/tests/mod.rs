mod reading;
mod rotation;

use sealpipe_testkit::{Rig, Running, numbers};
use serde_json::{Value, json};

use crate::SOURCES;

fn start(rig: &Rig, options: Value, once: bool) -> Running {
    rig.start_source(rig.build(SOURCES, "file", options).unwrap(), once)
}

fn tail(rig: &Rig, include: &str) -> Running {
    start(rig, json!({"include": [include]}), false)
}

async fn once(rig: &Rig, include: &str) -> Running {
    let mut source = start(rig, json!({"include": [include]}), true);
    source.finish().await.unwrap();
    source
}

#[track_caller]
fn assert_got(source: &Running, events: impl IntoIterator<Item = u64>, reasons: &[&str]) {
    assert_eq!(source.reasons(), reasons);
    assert_eq!(numbers(&source.events), Vec::from_iter(events));
}
