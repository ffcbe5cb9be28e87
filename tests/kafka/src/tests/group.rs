use std::collections::BTreeSet;
use std::time::Duration;

use sealpipe_core::{Outcome, Progress, now_millis};
use sealpipe_testkit::{Rig, Running, eventually, numbers, patiently};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{events, follow, source};
use crate::Broker;

/// Delivers what comes within a short while.
async fn serve(member: &mut Running) {
    while let Ok(Some(ack)) = timeout(Duration::from_millis(50), member.take()).await {
        ack.settle(Outcome::Delivered);
    }
}

/// The first member never delivers anything, so all must come through the second.
async fn what_is_in_flight_at_a_rebalance_is_read_again(broker: Broker, native: Value) {
    let (rig, options) = (Rig::default(), json!({"librdkafka_options": native}));
    broker.produce(events(0..40, 0));
    let mut first = follow(&rig, &broker, options.clone());
    let mut held = Vec::new();
    while first.events.len() < 40 {
        held.push(first.take().await.unwrap());
    }
    let mut second = follow(&rig, &broker, options);
    second.deliver(20, 0).await;
    first.stop.cancel();
    drop(held);
    while first.take().await.is_some() {}
    broker.produce(events(40..80, 0));
    patiently(async {
        while BTreeSet::from_iter(numbers(&second.events)) != (0..80).collect() {
            serve(&mut second).await;
        }
    })
    .await;
    second.stop().await.unwrap();
    assert_eq!(broker.committed(), Some(80));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_in_flight_at_a_rebalance_is_read_again_under_each_protocol() {
    let run = |native| what_is_in_flight_at_a_rebalance_is_read_again(Broker::mock(4), native);
    tokio::join!(
        run(json!({})),
        run(json!({"partition.assignment.strategy": "cooperative-sticky"})),
        run(json!({"group.protocol": "consumer"})),
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tansu"]
async fn what_is_in_flight_at_a_rebalance_is_read_again_on_tansu() {
    what_is_in_flight_at_a_rebalance_is_read_again(Broker::tansu(4), json!({})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rebalance_waits_for_deliveries_and_then_repeats_nothing() {
    let (rig, broker) = (Rig::default(), Broker::mock(2));
    let options = json!({
        "librdkafka_options": {"group.protocol": "consumer"},
        "drain_timeout_ms": 60_000,
    });
    broker.produce(events(0..2, 0));
    let mut first = follow(&rig, &broker, options.clone());
    let held = [first.take().await.unwrap(), first.take().await.unwrap()];
    let mut second = follow(&rig, &broker, options);
    sleep(Duration::from_secs(5)).await;
    held.into_iter().for_each(|ack| ack.settle(Outcome::Delivered));
    sleep(Duration::from_secs(1)).await;
    broker.produce(events(2..4, 0));
    tokio::join!(first.deliver(3, 0), second.deliver(1, 0));
    let mut read = numbers(first.events.iter().chain(&second.events));
    read.sort();
    assert_eq!(read, [0, 1, 2, 3]);
    tokio::try_join!(first.stop(), second.stop()).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn progress_waits_for_the_backlog_of_another_member() {
    let (rig, broker) = (Rig::default(), Broker::mock(2));
    let (mut slow, mut progress) = (follow(&rig, &broker, json!({})), Progress::default());
    let source = source(&rig, &broker.servers, json!({})).unwrap();
    let mut quick = rig.start(false, |context| {
        progress = context.outlet.progress();
        source.run(context)
    });
    eventually(|| broker.committed() == Some(0)).await;
    broker.produce(events(0..2, 0));
    let (produced_at, held) = (now_millis(), slow.take().await.unwrap());
    quick.deliver(1, 0).await;
    eventually(|| broker.committed() == Some(1)).await;
    sleep(Duration::from_millis(500)).await;
    assert!((1..=produced_at).contains(&progress.reached()));
    held.settle(Outcome::Delivered);
    eventually(|| progress.reached() > produced_at).await;
    tokio::try_join!(slow.stop(), quick.stop()).unwrap();
}
