use futures_util::FutureExt;
use sealpipe_core::Outcome;
use sealpipe_forward::pack::Packer;
use sealpipe_forward::{read_small_value, to_json};
use sealpipe_testkit::{Rig, patiently, send};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use super::*;

fn parsed(message: &[u8]) -> Value {
    let mut json = Vec::new();
    to_json(message, 8, &mut json).unwrap();
    serde_json::from_slice(&json).unwrap()
}

#[test]
fn neighbours_with_one_plain_tag_share_a_message() {
    let (tag, tag_key, timestamp_key) = ("usual".into(), Some("tag".into()), "at".into());
    let encoder = Encoder {
        tag,
        tag_key,
        timestamp_key,
        mode: Mode::Forward,
        compression: Compression::None,
    };
    let at = "2026-01-02T03:04:05.000000006Z";
    let events =
        ["app.a", "app.a", "../etc", "a..b", "app.a"].map(|tag| json!({"tag": tag, "at": at}));
    let lines = events.each_ref().map(Value::to_string);
    let body = encoder.encode(lines.iter().map(String::as_bytes));
    let messages: Vec<_> =
        encoder::messages(&body).into_iter().map(|span| parsed(&body[span])).collect();
    let runs: Value =
        messages.iter().map(|message| json!([message[0], message[2]["size"]])).collect();
    assert_eq!(runs, json!([["app.a", 2], ["usual", 2], ["app.a", 1]]));
    assert_eq!(messages[2][1], json!([[at, events[4]]]));
}

#[tokio::test]
async fn only_the_acknowledgement_of_its_own_chunk_delivers_an_event() {
    let (rig, server) = (Rig::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let options = json!({"address": server.local_addr().unwrap(), "request": {"timeout_secs": 1, "retry_max_duration_secs": 0.05}});
    let (input, _running) = rig.start_sink(rig.build(crate::SINKS, "fluent", options).unwrap());
    let (mut receipt, mut silent) = (send(&input, r#"{"n":0}"#).await, Vec::new());
    for answer in ["hang up", "silence", "another chunk", "not MessagePack", "its chunk"] {
        let (mut client, _) = patiently(server.accept()).await.unwrap();
        let message = parsed(&read_small_value(&mut client, &mut Vec::new()).await.unwrap());
        assert_eq!((&message[1][0][1], (&mut receipt).now_or_never()), (&json!({"n": 0}), None));
        let bytes = match answer {
            "hang up" => continue,
            "silence" => Vec::new(),
            "another chunk" => Packer::default().acknowledgement(b"other").finish(),
            "not MessagePack" => vec![0xc1],
            _ => Packer::default()
                .acknowledgement(message[2]["chunk"].as_str().unwrap().as_bytes())
                .finish(),
        };
        client.write_all(&bytes).await.unwrap();
        silent.push(client);
    }
    assert_eq!(patiently(receipt).await, Outcome::Delivered);
}

#[test]
fn options_that_the_protocol_cannot_honour_are_refused() {
    for (options, key) in [
        (json!({"address": "fluentd.test:24224"}), "address"),
        (json!({"address": "tcp://localhost:24224"}), "address"),
        (json!({"address": "[::1]:24224", "tag": "{{ app }}"}), "tag"),
        (json!({"address": "[::1]:24224", "compression": "zlib"}), "compression"),
        (json!({"address": "[::1]:24224", "compression": "gzip", "mode": "message"}), "mode"),
        (json!({"address": "[::1]:24224", "tls": {"ca_file": "absent.pem"}}), "tls.ca_file"),
    ] {
        assert_eq!(Rig::default().build(crate::SINKS, "fluent", options).err().unwrap().key, key);
    }
}
