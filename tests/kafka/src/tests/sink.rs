use std::collections::BTreeMap;

use futures_util::FutureExt;
use rdkafka::message::{Headers, Message};
use rdkafka::types::RDKafkaApiKey::Produce;
use rdkafka::types::RDKafkaRespErr::{self, *};
use sealpipe_core::Outcome;
use sealpipe_core::metrics::BLOCKED;
use sealpipe_core::own_output::OwnOutput;
use sealpipe_testkit::{Rig, eventually, numbered, numbers, patiently, send};
use serde_json::json;

use super::{sink, source};
use crate::{Broker, TOPIC};

fn written(broker: &Broker) -> Vec<u64> {
    numbers(
        broker
            .messages(TOPIC)
            .iter()
            .map(|message| message.payload_view::<str>().unwrap().unwrap()),
    )
}

async fn a_key_keeps_its_partition_and_its_order(broker: Broker, compression: &str) {
    let rig = Rig::default();
    let options =
        json!({"key_field": ".user.id", "headers_key": "meta", "compression": compression});
    let (input, _sink) = rig.start_sink(sink(&rig, &broker.servers, options).unwrap());
    let ids = [r#""\u0061""#, r#""a""#, "2.0", r#""c""#, "null"];
    let event =
        |n: usize| format!(r#"{{"n":{n},"user":{{"id":{}}},"meta":{{"v":1}}}}"#, ids[n % 5]);
    let events: Vec<_> = (0..200).map(event).collect();
    let mut receipts = Vec::new();
    for part in events.chunks(50) {
        receipts.push(send(&input, &part.join("\n")).await);
    }
    for receipt in receipts {
        assert_eq!(patiently(receipt).await, Outcome::Delivered);
    }
    let (messages, mut by_key) = (broker.messages(TOPIC), BTreeMap::<_, Vec<_>>::new());
    for message in &messages {
        let text = message.payload_view::<str>().unwrap().unwrap();
        let (number, header) = (numbers([text])[0], message.headers().unwrap().get(0));
        assert_eq!(
            (text, header.key, header.value),
            (&*events[number as usize], "v", Some(&b"1"[..]))
        );
        let key = message.key_view::<str>().map(Result::unwrap);
        by_key.entry(key).or_default().push((message.partition(), number));
    }
    let counts: Vec<_> = by_key.iter().map(|(key, all)| (*key, all.len())).collect();
    assert_eq!(counts, [(None, 40), (Some("2.0"), 40), (Some("a"), 80), (Some("c"), 40)]);
    for all in by_key.values().skip(1) {
        assert!(all.is_sorted_by(|a, b| a.0 == b.0 && a.1 < b.1), "{all:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_keeps_its_partition_and_its_order_under_each_compression() {
    for compression in ["none", "gzip", "snappy", "lz4", "zstd"] {
        a_key_keeps_its_partition_and_its_order(Broker::mock(4), compression).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tansu"]
async fn a_key_keeps_its_partition_and_its_order_on_tansu() {
    a_key_keeps_its_partition_and_its_order(Broker::tansu(4), "zstd").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_that_is_not_the_events_own_costs_none_of_them() {
    let cases: [&[RDKafkaRespErr]; 5] = [
        &[RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS; 3],
        &[RD_KAFKA_RESP_ERR__TRANSPORT],
        &[RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED; 2],
        // Fatal to the producer.
        &[RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER],
        // One partition's batch is too large, while the other's is accepted.
        &[RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE],
    ];
    for errors in cases {
        let (rig, broker) = (Rig::default(), Broker::mock(2));
        let options = json!({"key_field": "n"});
        let (input, mut sink) = rig.start_sink(sink(&rig, &broker.servers, options).unwrap());
        broker.cluster().request_errors(Produce, errors);
        let receipt = send(&input, &numbered(0..20)).await;
        input.close();
        sink.finish().await.unwrap();
        let mut written = written(&broker);
        written.sort();
        written.dedup();
        assert_eq!((receipt.await, sink.reasons()), (Outcome::Delivered, vec![]), "{errors:?}");
        assert_eq!(written, Vec::from_iter(0..20), "{errors:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_that_is_too_large_is_rejected_and_its_neighbours_arrive() {
    let (rig, broker) = (Rig::default(), Broker::mock(1));
    let options = json!({"key_field": "key", "librdkafka_options": {"message.max.bytes": 1000}});
    let (input, mut sink) = rig.start_sink(sink(&rig, &broker.servers, options).unwrap());
    let (large, large_with_its_key) =
        (json!({"pad": "x".repeat(1000)}), json!({"key": "x".repeat(600)}));
    let events = format!("{{\"n\":0}}\n{large}\n{large_with_its_key}\n{{\"n\":1}}");
    let receipt = send(&input, &events).await;
    input.close();
    sink.finish().await.unwrap();
    assert_eq!((receipt.await, sink.reasons()), (Outcome::Delivered, vec!["too_large"; 2]));
    assert_eq!(written(&broker), [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn events_outlast_an_outage_longer_than_the_timeout_and_a_stop_acknowledges_none() {
    let (rig, broker) = (Rig::default(), Broker::mock(1));
    let options = json!({"message_timeout_ms": 500});
    let (input, mut sink) = rig.start_sink(sink(&rig, &broker.servers, options).unwrap());
    assert_eq!(patiently(send(&input, &numbered(0..1)).await).await, Outcome::Delivered);
    broker.cluster().broker_down(1).unwrap();
    let mut receipt = send(&input, &numbered(1..3)).await;
    eventually(|| sink.metric(BLOCKED) == 1).await;
    assert_eq!((&mut receipt).now_or_never(), None);
    broker.cluster().broker_up(1).unwrap();
    assert_eq!((patiently(receipt).await, written(&broker)), (Outcome::Delivered, vec![0, 1, 2]));

    broker.cluster().broker_down(1).unwrap();
    let receipt = send(&input, &numbered(3..4)).await;
    assert!(sink.stop().await.is_err());
    assert_eq!(patiently(receipt).await, Outcome::Retry);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_stops_when_its_own_sink_reaches_its_topic_by_another_address() {
    let (rig, broker, own_output) = (Rig::default(), Broker::mock(1), OwnOutput::default());
    let sink = sink(&rig, &broker.servers.replace("127.0.0.1", "localhost"), json!({})).unwrap();
    let mut source = source(&rig, &broker.servers, json!({})).unwrap();
    own_output.add(sink.place());
    source.check_apart_from(&own_output.all()).unwrap();
    source.avoid(own_output);
    let (input, _sink) = rig.start_sink(sink);
    patiently(send(&input, &numbered(0..1)).await).await;
    let error = rig.start_source(source, false).finish().await.unwrap_err();
    assert!(error.to_string().contains("its own output"), "{error}");
}
