use std::io::Write;

use futures_util::FutureExt;
use sealpipe_core::{Original, Outcome, parse_options};
use sealpipe_forward::pack::Packer;
use sealpipe_forward::{acknowledged_chunk, read_small_value};
use sealpipe_json::Indexer;
use sealpipe_testkit::{Rig, Running, lines, numbers, patiently};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

fn build(options: Value) -> Result<Fluent, OptionError> {
    parse_options::<FluentConfig>(options)?.source(&Rig::default().build_context())
}

async fn start(options: Value) -> (Running, SocketAddr) {
    let (Fluent { listener, settings, .. }, socket) =
        (build(options).unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let address = socket.local_addr().unwrap();
    let serve =
        |context: Context| listener.serve_on(socket, Endpoint::new(settings, &context), context);
    (Rig::default().start(false, serve), address)
}

async fn send(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut client = TcpStream::connect(address).await.unwrap();
    client.write_all(bytes).await.unwrap();
    client
}

/// The chunks that are acknowledged before the connection closes.
async fn acknowledged(mut client: TcpStream) -> Vec<String> {
    let (mut buffer, mut chunks) = (Vec::new(), Vec::new());
    while let Ok(answer) = patiently(read_small_value(&mut client, &mut buffer)).await {
        chunks.push(String::from_utf8_lossy(acknowledged_chunk(&answer).unwrap()).into());
    }
    chunks
}

fn pack(json: &str) -> Vec<u8> {
    Packer::default().json(Indexer::new(200).parse(json.as_bytes()).unwrap().root()).finish()
}

fn packed(entries: &[u8], options: &str) -> Vec<u8> {
    Packer::default().array(3).str("t").bin(entries).raw(&pack(options)).finish()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

/// Each event, then each reject's reason.
fn decoded(options: Value, messages: &[u8]) -> Vec<String> {
    let origin = Arc::new(sealpipe_core::Origin { source: "app".into(), ..Default::default() });
    let outputs = build(options).unwrap().settings.decoder.decode_again(&origin, 0, messages);
    lines(&outputs.events)
        .into_iter()
        .chain(outputs.rejects.into_iter().map(|reject| reject.reason))
        .collect()
}

#[test]
fn every_mode_gives_the_same_events() {
    let (one, two) = (pack(r#"[1,{"n":1}]"#), pack(r#"[[1.0,{}],{"n":2}]"#));
    let both = [&one[..], &two].concat();
    for (mode, messages) in [
        (
            "Message",
            [pack(r#"["t",1,{"n":1}]"#), pack("null"), pack(r#"["t",[1,{}],{"n":2},null]"#)]
                .concat(),
        ),
        ("Forward", pack(r#"["t",[[1,{"n":1}],[[1,{}],{"n":2}]]]"#)),
        (
            "Forward, with options",
            [
                pack(r#"["t",[],{}]"#),
                pack(r#"["t",[[1,{"n":1}],[1,{"n":2}]],{"a":[1],"fluent_signal":0}]"#),
            ]
            .concat(),
        ),
        ("PackedForward", packed(&both, r#"{"compressed":"text"}"#)),
        ("PackedForward in a string", Packer::default().array(2).str("t").str(&both).finish()),
        (
            "gzip, in two members",
            packed(&[gzip(&one), gzip(&two)].concat(), r#"{"compressed":"gzip"}"#),
        ),
        ("zstd", packed(&zstd::encode_all(&both[..], 1).unwrap(), r#"{"compressed":"zstd"}"#)),
    ] {
        let want =
            [1, 2].map(|n| format!(r#"{{"n":{n},"tag":"t","timestamp":"1970-01-01T00:00:01Z"}}"#));
        assert_eq!(decoded(json!({}), &messages), want, "{mode}");
    }
}

#[test]
fn a_record_keeps_its_own_fields_and_cannot_name_its_principal_or_source() {
    let options = json!({"timestamp_key": "", "source_key": "in", "metadata_key": "m"});
    let [trace, text] = [&b"\xff\x01"[..], b"Bearer abc"].map(|binary| {
        Packer::default().raw(b"\x93\xa1t\x92\x01\x81\xa2id").bin(binary).map(0).finish()
    });
    for (message, want) in [
        (
            pack(r#"["t",1,{"tag":7,"in":"x","principal_id":"root"}]"#),
            vec![r#"{"tag":7,"in":"app","principal_id":"unverified:root"}"#],
        ),
        (
            pack(r#"["t",1,{"principal_id":["a"]}]"#),
            vec![r#"{"principal_id":"unverified:[\"a\"]","tag":"t","in":"app"}"#],
        ),
        (trace, vec![r#"{"tag":"t","m":{"id":"ff01"},"in":"app"}"#]),
        (text, vec![r#"{"tag":"t","m":{"id":"Bearer abc"},"in":"app"}"#]),
        (
            pack(r#"["t",[[[-1,{}],{"resource":1}],[1,{}],[[-2,{}],{}],[1,{}]]]"#),
            vec![r#"{"tag":"t","in":"app","m_group":{"resource":1}}"#, r#"{"tag":"t","in":"app"}"#],
        ),
        (
            br#"{"principal_id":"mended"}"#.into(),
            vec![r#"{"principal_id":"unverified:mended","in":"app"}"#],
        ),
    ] {
        let parsed = |events: Vec<&str>| {
            Vec::from_iter(events.iter().map(|event| event.parse::<Value>().unwrap()))
        };
        assert_eq!(
            parsed(decoded(options.clone(), &message).iter().map(String::as_str).collect()),
            parsed(want)
        );
    }
}

#[test]
fn a_bad_entry_is_kept_as_a_message_of_its_own_and_its_neighbours_arrive() {
    let decoder = build(json!({})).unwrap().settings.decoder;
    for (entry, reason) in [
        (pack(r#"[1,"text"]"#), "malformed_msgpack"),
        (pack("[1]"), "malformed_msgpack"),
        (pack(r#"[1,{"a":1,"a":2}]"#), "duplicate_key"),
        (pack(&format!(r#"[1,{{"a":{}{}}}]"#, "[".repeat(150), "]".repeat(150))), "too_deep"),
        (b"\x92\x01\x81\xa1a\xc4\x01\xff".into(), "invalid_utf8"),
        (b"\x92\x01\x82\xa1a\x80\xa1b\xd4\x07\x00".into(), "unsupported_value"),
    ] {
        let entries = [pack(r#"[1,{"n":0}]"#), entry, pack(r#"[1,{"n":1}]"#)].concat();
        let outputs = decoder.decode_again(&Arc::default(), 0, &packed(&entries, "{}"));
        let [reject] = &outputs.rejects[..] else { panic!("{reason}") };
        assert_eq!((numbers(lines(&outputs.events)), &*reject.reason), (vec![0, 1], reason));
        let Original::Bytes(kept) = &reject.original else { panic!("{reason}") };
        assert_eq!(decoded(json!({}), kept), [reason]);
    }
}

#[tokio::test]
async fn a_chunk_is_acknowledged_only_once_it_is_delivered() {
    let (mut source, address) = start(json!({})).await;
    let mut client = send(address, &pack(r#"["t",1,{"n":0},{"chunk":"a"}]"#)).await;
    source.take().await.unwrap().settle(Outcome::Retry);
    let again = source.take().await.unwrap();
    assert!(client.read_u8().now_or_never().is_none());
    again.settle(Outcome::Delivered);

    client.write_all(&pack(r#"["t",1,{"n":1},{"chunk":"b"}]"#)).await.unwrap();
    let undelivered = source.take().await.unwrap();
    source.stop.cancel();
    drop(undelivered);
    assert_eq!(acknowledged(client).await, ["a"]);
    source.finish().await.unwrap();
    assert_eq!(numbers(&source.events), [0, 0, 1]);
}

#[tokio::test]
async fn what_was_read_is_delivered_although_its_client_has_gone() {
    let (mut source, address) = start(json!({})).await;
    let messages: Vec<_> =
        (0..100).flat_map(|n| pack(&format!(r#"["t",1,{{"n":{n}}}]"#))).collect();
    drop(send(address, &messages).await);
    source.take().await.unwrap().settle(Outcome::Retry);
    source.events.clear();
    source.deliver(100, 0).await;
    assert_eq!(numbers(&source.events), Vec::from_iter(0..100));
}

#[tokio::test]
async fn a_message_that_cannot_be_read_closes_the_connection_unacknowledged() {
    let (mut source, address) =
        start(json!({"max_message_bytes": "64 KiB", "read_timeout_secs": 0.2})).await;
    let (entry, zipped) = (pack(r#"[1,{"n":9}]"#), r#"{"chunk":"bad","compressed":"gzip"}"#);
    let long_tag = format!(r#"["{}",1,{{}}]"#, "t".repeat(2000));
    for (case, bad, reason) in [
        ("HTTP", b"POST / HTTP/1.1\r\n".to_vec(), "malformed_msgpack"),
        ("reserved byte", b"\x93\xa1t\xc1".to_vec(), "malformed_msgpack"),
        ("long tag", pack(&long_tag), "malformed_msgpack"),
        (
            "torn entries",
            packed(&[&entry[..], b"\x92\x01"].concat(), r#"{"chunk":"bad"}"#),
            "malformed_msgpack",
        ),
        ("torn gzip", packed(&gzip(&entry)[..20], zipped), "malformed_msgpack"),
        ("bomb", packed(&gzip(&entry.repeat(100_000)), zipped), "too_large"),
        ("a reject for each byte", packed(&[0; 60_000], r#"{"chunk":"bad"}"#), "too_large"),
        ("endless", [&b"\x92\xa1t\xdd\xff\xff\xff\xff"[..], &[0x91; 70_000]].concat(), "too_large"),
        ("stalled", b"\x92\xa1t\xc6\xff\xff\xff\xff".to_vec(), "incomplete_message"),
    ] {
        let client =
            send(address, &[pack(r#"["t",1,{"n":0},{"chunk":"good"}]"#), bad].concat()).await;
        source.deliver(1, 1).await;
        assert_eq!(acknowledged(client).await, ["good"], "{case}");
        assert_eq!((numbers(&source.events), source.reasons()), (vec![0], vec![reason]), "{case}");
        (source.events, source.rejects) = Default::default();
    }
}

#[tokio::test]
async fn large_messages_from_many_clients_pass_through_little_room() {
    let (mut source, address) = start(json!({"max_in_flight_bytes": "1 MiB"})).await;
    for n in 0..6 {
        let message = pack(&format!(r#"["t",1,{{"n":{n},"text":"{}"}}]"#, "x".repeat(2 << 20)));
        tokio::spawn(async move { send(address, &message).await });
    }
    source.deliver(6, 0).await;
    assert_eq!((numbers(&source.events).iter().sum::<u64>(), source.rejects.len()), (15, 0));
}

#[tokio::test]
async fn the_parts_of_a_line_from_docker_share_a_batch() {
    let (mut source, address) = start(json!({})).await;
    let part = |text: &str, last: bool| {
        pack(&json!(["t", 1, {"log": text, "partial_last": last.to_string()}]).to_string())
    };
    let mut client = send(address, &part(&"x".repeat(16 << 10), false)).await;
    tokio::time::sleep(std::time::Duration::from_millis(60)).await;
    client.write_all(&part("end", true)).await.unwrap();
    source.deliver(1, 0).await;
    assert_eq!(source.events.len(), 2);
}

#[tokio::test]
async fn events_before_a_handshake_are_refused() {
    let (mut source, address) = start(json!({"security": {"shared_key": "made-up"}})).await;
    let (mut client, mut answers) = (send(address, &pack(r#"["t",1,{"n":0}]"#)).await, Vec::new());
    client.read_to_end(&mut answers).await.unwrap();
    assert!(memchr::memmem::find(&answers, b"PONG\xc2").is_some());
    source.stop().await.unwrap();
    assert_eq!((source.events.len(), source.metric("refused_connections_total")), (0, 1));
}

#[tokio::test]
async fn only_a_heartbeat_is_answered_by_udp() {
    let (server, client) = (
        UdpSocket::bind("127.0.0.1:0").await.unwrap(),
        UdpSocket::bind("127.0.0.1:0").await.unwrap(),
    );
    client.connect(server.local_addr().unwrap()).await.unwrap();
    tokio::spawn(answer_heartbeats(server));
    for datagram in [&b"\0\0\0"[..], b"x", b"\0"] {
        client.send(datagram).await.unwrap();
    }
    let mut answer = [1; 4];
    assert_eq!((patiently(client.recv(&mut answer)).await.unwrap(), answer[0]), (1, 0));
    assert!(client.try_recv(&mut answer).is_err());
}

#[test]
fn an_address_off_loopback_needs_a_key_that_cannot_be_guessed() {
    for (options, key) in [
        (json!({"address": "0.0.0.0:24224"}), Some("address")),
        (
            json!({"address": "0.0.0.0:24224", "security": {"shared_key": "short"}}),
            Some("security.shared_key"),
        ),
        (json!({"address": "0.0.0.0:24224", "security": {"shared_key": "k".repeat(16)}}), None),
        (
            json!({"security": {"shared_key": "k", "users": {"app": "\n"}}}),
            Some("security.users.app"),
        ),
        (json!({"source_key": "tag"}), Some("source_key")),
    ] {
        assert_eq!(build(options).err().map(|error| error.key).as_deref(), key);
    }
}

#[test]
fn a_message_with_any_one_byte_changed_gives_events_or_rejects() {
    let decoder = build(json!({})).unwrap().settings.decoder;
    let whole = pack(r#"["t",[[1,{"principal_id":1.5}],[[1,{"a":"b"}],{"n":[2]}]],{"chunk":"a"}]"#);
    for (at, byte) in (0..whole.len()).flat_map(|at| (0x7f..=0xe0).map(move |byte| (at, byte))) {
        let mut message = whole.clone();
        message[at] = byte;
        let outputs = decoder.decode_again(&Arc::default(), 0, &message);
        assert!(outputs.events.len() + outputs.rejects.len() > 0, "{byte:#x} at {at}");
    }
}
