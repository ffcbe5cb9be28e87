use std::sync::Arc;
use std::time::Duration;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use sealpipe_core::metrics::{BLOCKED, CHECKPOINT_ERRORS, READ_BYTES};
use sealpipe_core::{Original, Outcome};
use sealpipe_testkit::{Rig, eventually, lines, numbers};
use serde_json::json;

use super::{events, follow, read_once, source};
use crate::{Broker, TOPIC};

#[tokio::test(flavor = "multi_thread")]
async fn an_offset_is_committed_only_after_delivery_and_a_restart_resumes_there() {
    let (rig, broker) = (Rig::default(), Broker::mock(1));
    broker.produce(events(0..1, 0));
    let mut first = follow(&rig, &broker, json!({}));
    first.take().await.unwrap().settle(Outcome::Retry);
    let held = first.take().await.unwrap();
    broker.produce(events(1..2, 0));
    first.deliver(3, 0).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(broker.committed(), Some(0));
    held.settle(Outcome::Delivered);
    eventually(|| broker.committed() == Some(2)).await;

    broker.produce(events(2..3, 0));
    let lost = first.take().await.unwrap();
    first.stop.cancel();
    drop(lost);
    first.finish().await.unwrap();
    assert_eq!(numbers(&first.events), [0, 0, 1, 2]);
    assert_eq!(numbers(read_once(&rig, &broker, json!({})).await.events), [2]);
}

async fn once_reads_what_there_is_and_no_event_twice(broker: Broker) {
    let rig = Rig::default();
    for range in [0..2, 2..200, 200..200] {
        broker.produce(events(range.clone(), 0));
        let mut read = numbers(read_once(&rig, &broker, json!({"topics": ["^eve"]})).await.events);
        read.sort();
        assert_eq!((read, broker.committed()), (range.clone().collect(), Some(range.end as i64)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn once_reads_what_there_is_and_no_event_twice_on_the_mock() {
    once_reads_what_there_is_and_no_event_twice(Broker::mock(3)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tansu"]
async fn once_reads_what_there_is_and_no_event_twice_on_tansu() {
    once_reads_what_there_is_and_no_event_twice(Broker::tansu(3)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_message_becomes_events_or_a_reject_that_says_where_it_was() {
    let (rig, broker) = (Rig::default(), Broker::mock(2));
    let large = format!("{{\"n\":9,\"pad\":\"{}\"}}", "x".repeat(200));
    let payloads: [Option<&[u8]>; 10] = [
        Some(b"\xef\xbb\xbf{\"n\":0,\"big\":18446744073709551615,\"at\":2.0}\r\n"),
        None,
        Some(b""),
        Some(b"{\n  \"n\": 1\n}"),
        Some(b"{\"n\":2}\n\n{\"n\":3}"),
        Some(b"[{\"n\":4},{\"n\":5}]"),
        Some(b"{\"n\":"),
        Some(large.as_bytes()),
        Some(b"{\"n\":6,\"partition\":\"forged\"}"),
        None,
    ];
    broker.produce_records(payloads.map(|payload| {
        let headers = OwnedHeaders::new().insert(Header { key: "trace", value: Some("t\"1") });
        BaseRecord { payload, ..BaseRecord::to(TOPIC).partition(1).key("k").headers(headers) }
    }));
    let stamps = json!({
        "topic_key": "topic", "partition_key": "partition", "offset_key": "offset",
        "key_field": "key", "headers_key": "headers",
    });
    let read =
        read_once(&rig, &broker, super::merged(json!({"max_line_bytes": 100}), stamps.clone()))
            .await;

    assert_eq!(numbers(&read.events), [0, 1, 2, 3, 4, 5, 6]);
    let stamped = r#""topic":"events","partition":1,"key":"k","headers":{"trace":"t\"1"},"offset""#;
    assert_eq!(
        read.events[0],
        format!(r#"{{"n":0,"big":18446744073709551615,"at":2.0,{stamped}:0}}"#)
    );
    assert!(!read.events[6].contains("forged"));
    assert_eq!(read.reasons(), ["malformed_json", "too_large"]);
    let oversized = &read.rejects[1];
    let origin = json!({"source": "under-test", "topic": TOPIC, "partition": 1});
    assert_eq!((json!(*oversized.origin), oversized.offset), (origin, 7));
    assert!(matches!(&oversized.original, Original::Spilled(kept) if kept.size() == 216));
    assert_eq!((read.metric("kafka_tombstones_total"), broker.committed()), (2, Some(10)));

    let decoder = source(&rig, &broker.servers, stamps).unwrap().decoder().unwrap();
    let replayed = lines(&decoder.decode_again(&oversized.origin, 7, large.as_bytes()).events);
    assert!(replayed[0].ends_with(r#""partition":1,"key":null,"headers":null,"offset":7}"#));
}

#[test]
fn plain_text_is_one_event_unless_it_is_framed() {
    for (framing, want) in [(json!({}), 1), (json!({"method": "newline_delimited"}), 2)] {
        let options = json!({"decoding": {"codec": "bytes"}, "framing": framing});
        let decoder = source(&Rig::default(), "localhost", options).unwrap().decoder().unwrap();
        assert_eq!(
            decoder.decode_again(&Arc::default(), 0, b"error\n  at main").events.len(),
            want
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn offsets_that_retention_removed_are_reported_before_they_are_passed() {
    let (rig, broker) = (Rig::default(), Broker::mock(1));
    broker.produce(events(0..10, 1 << 20));
    broker.commit(1);
    let mut source = follow(&rig, &broker, json!({"auto_offset_reset": "latest"}));
    let report = source.take().await.unwrap();
    source.deliver(4, 1).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(broker.committed(), Some(1));
    report.settle(Outcome::Delivered);
    source.stop().await.unwrap();
    assert_eq!((source.reasons(), numbers(&source.events)), (vec!["kafka_gap"], vec![6, 7, 8, 9]));
    assert!(source.rejects[0].message.starts_with("offsets 1 to 5 were removed"));
    assert_eq!(broker.committed(), Some(10));
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_that_overtakes_a_running_source_is_reported() {
    let (rig, broker) = (Rig::default(), Broker::mock(1));
    broker.produce(events(0..1, 0));
    let mut source = follow(&rig, &broker, json!({}));
    source.deliver(1, 0).await;
    let stall = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_REPLICA_NOT_AVAILABLE; 1000];
    broker.cluster().request_errors(RDKafkaApiKey::Fetch, &stall);
    broker.produce(events(1..11, 1 << 20));
    broker.cluster().clear_request_errors(RDKafkaApiKey::Fetch);
    source.deliver(5, 1).await;
    source.stop().await.unwrap();
    assert_eq!(numbers(&source.events), [0, 7, 8, 9, 10]);
    assert!(source.rejects[0].message.starts_with("offsets 1 to 6 were removed"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_was_made_anew_is_reported_and_read_from_its_start() {
    let (rig, broker) = (Rig::default(), Broker::mock(1));
    broker.produce(events(0..3, 0));
    broker.commit(500);
    let read = read_once(&rig, &broker, json!({})).await;
    assert_eq!((read.reasons(), numbers(&read.events)), (vec!["kafka_gap"], vec![0, 1, 2]));
    assert_eq!(broker.committed(), Some(3));
}

#[tokio::test(flavor = "multi_thread")]
async fn latest_leaves_out_only_what_was_there_at_the_first_start() {
    let (rig, broker) = (Rig::default(), Broker::mock(1));
    for (range, want) in [(0..3, vec![]), (3..5, vec![3, 4])] {
        broker.produce(events(range, 0));
        let read = read_once(&rig, &broker, json!({"auto_offset_reset": "largest"})).await;
        assert_eq!(numbers(&read.events), want);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_pipeline_bounds_what_is_read_and_keeps_its_partitions() {
    let (rig, broker) = (Rig::default(), Broker::mock(8));
    broker.produce(events(0..600, 50_000));
    let options = json!({"librdkafka_options": {"max.poll.interval.ms": 3000}});
    let mut source = follow(&rig, &broker, options);
    let first = source.take().await.unwrap();
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert!(source.metric(READ_BYTES) < 7 << 20);
    assert_eq!((source.metric("kafka_consumer_lag"), source.metric(BLOCKED)), (600, 0));
    first.settle(Outcome::Delivered);
    source.deliver(600, 0).await;
    source.stop().await.unwrap();
    let mut read = numbers(&source.events);
    read.sort();
    assert_eq!((read, broker.committed()), ((0..600).collect(), Some(600)));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_or_a_refused_commit_shows_and_passes_by_itself() {
    let (rig, broker) = (Rig::default(), Broker::mock(1));
    let mut source = follow(&rig, &broker, json!({}));
    eventually(|| broker.committed() == Some(0)).await;
    let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED; 2];
    broker.cluster().request_errors(RDKafkaApiKey::OffsetCommit, &refusals);
    broker.produce(events(0..1, 0));
    source.deliver(1, 0).await;
    eventually(|| broker.committed() == Some(1)).await;
    assert_eq!(source.metric(CHECKPOINT_ERRORS), 2);

    broker.cluster().broker_down(1).unwrap();
    eventually(|| source.metric(BLOCKED) > 0).await;
    broker.cluster().broker_up(1).unwrap();
    broker.produce(events(1..2, 0));
    source.deliver(2, 0).await;
    eventually(|| source.metric(BLOCKED) == 0).await;
    source.stop().await.unwrap();
    assert_eq!(numbers(&source.events), [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn once_fails_on_a_topic_that_is_not_there() {
    let (rig, broker) = (Rig::default(), Broker::mock(1));
    let unknown = RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
    broker.cluster().topic_error(TOPIC, unknown).unwrap();
    for topic in [TOPIC, "^other"] {
        let source = source(&rig, &broker.servers, json!({"topics": [topic]})).unwrap();
        let error = rig.start_source(source, true).finish().await.unwrap_err();
        assert!(format!("{error:#}").contains("create the topic"), "{error:#}");
    }
}
