use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use http::HeaderMap;
use http_body_util::BodyExt;
use sealpipe_core::{Outcome, parse_options};
use sealpipe_otlp::grpc;
use sealpipe_testkit::{Rig, Running, patiently};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::*;

/// One resource, one scope, and a span named `a`.
const SPAN: &[u8] = b"\x0a\x07\x12\x05\x12\x03\x2a\x01a";
const PROTOBUF: (&str, &str) = ("content-type", "application/x-protobuf");
const GRPC: (&str, &str) = ("content-type", "application/grpc");

struct Server {
    source: Running,
    address: SocketAddr,
    client: reqwest::Client,
}

/// The trailers are among the headers.
struct Answer {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Answer {
    fn grpc_status(&self) -> u32 {
        self.headers[grpc::STATUS].to_str().unwrap().parse().unwrap()
    }
}

fn build(options: Value) -> Result<Receiver, OptionError> {
    parse_options::<OpenTelemetryConfig>(options)?.receiver(&Rig::default().build_context())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

impl Server {
    async fn start(options: Value) -> Self {
        let Receiver { mut listeners, settings, .. } = build(options).unwrap();
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        let source = Rig::default().start(false, |context| {
            listeners.remove(0).serve_on(socket, Endpoint::new(settings, &context), context)
        });
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        Self { source, address, client: client.http2_prior_knowledge().build().unwrap() }
    }

    fn send(&self, path: &str, headers: &[(&str, &str)], body: Vec<u8>) -> JoinHandle<Answer> {
        let request = self.client.post(format!("http://{}{path}", self.address)).body(body);
        let request = headers.iter().fold(request, |request, (k, v)| request.header(*k, *v));
        tokio::spawn(patiently(async {
            let (head, body) = http::Response::from(request.send().await.unwrap()).into_parts();
            let (mut headers, body) = (head.headers, body.collect().await.unwrap());
            headers.extend(body.trailers().cloned().unwrap_or_default());
            Answer { status: head.status.as_u16(), headers, body: body.to_bytes().into() }
        }))
    }

    fn export(&self) -> JoinHandle<Answer> {
        self.send(Signal::Traces.grpc_path(), &[GRPC], grpc::frame(SPAN, false))
    }

    /// Delivers whatever comes of the request.
    async fn ask(&mut self, path: &str, headers: &[(&str, &str)], body: Vec<u8>) -> Answer {
        let mut answer = self.send(path, headers, body);
        loop {
            tokio::select! {
                answer = &mut answer => return answer.unwrap(),
                ack = self.source.take() => ack.unwrap().settle(Outcome::Delivered),
            }
        }
    }
}

#[tokio::test]
async fn each_fault_gets_the_refusal_of_its_transport_and_delivers_nothing() {
    let options = json!({"max_request_bytes": 10_000, "auth": {"tokens": {"app": "t"}}});
    let mut server = Server::start(options).await;
    let (token, bomb) = ("Bearer t", gzip(&vec![0; 1 << 20]));
    let cut = &gzip(SPAN)[..15];
    for (case, token, compression, body, want) in [
        ("bad protobuf", token, "identity", &b"\x0a\x09"[..], (400, grpc::INVALID_ARGUMENT)),
        ("broken gzip", token, "gzip", cut, (400, grpc::INVALID_ARGUMENT)),
        ("a bomb", token, "gzip", &bomb, (413, grpc::RESOURCE_EXHAUSTED)),
        ("too large", token, "identity", &[0; 20_000], (413, grpc::RESOURCE_EXHAUSTED)),
        ("another compression", token, "br", SPAN, (415, grpc::UNIMPLEMENTED)),
        ("a wrong token", "Bearer u", "identity", SPAN, (401, grpc::UNAUTHENTICATED)),
    ] {
        let headers = [PROTOBUF, ("authorization", token), ("content-encoding", compression)];
        let by_http = server.ask("/v1/traces", &headers, body.into()).await;
        assert_eq!(by_http.headers["content-type"], PROTOBUF.1, "{case}");
        assert_eq!(by_http.body[..2], [8, want.1 as u8], "{case}");
        let headers = [GRPC, ("authorization", token), (grpc::ENCODING, compression)];
        let body = grpc::frame(body, compression == "gzip");
        let by_grpc = server.ask(Signal::Traces.grpc_path(), &headers, body).await;
        assert_eq!((by_http.status, by_grpc.grpc_status()), want, "{case}");
        assert!(!by_grpc.headers.contains_key(grpc::DETAILS), "{case}");
    }
    let token = ("authorization", token);
    assert_eq!(server.ask("/v1/metrics", &[PROTOBUF, token], vec![]).await.status, 404);
    assert_eq!(server.ask("/v1/logs", &[token], vec![]).await.status, 415);
    let two = grpc::frame(SPAN, false).repeat(2);
    let answer = server.ask(Signal::Traces.grpc_path(), &[GRPC, token], two).await;
    assert_eq!(answer.grpc_status(), grpc::INVALID_ARGUMENT);
    assert_eq!(server.source.events, [""; 0]);

    let headers = [GRPC, token, (grpc::ENCODING, "gzip")];
    let answer =
        server.ask(Signal::Traces.grpc_path(), &headers, grpc::frame(&gzip(SPAN), true)).await;
    assert_eq!((answer.grpc_status(), answer.body), (grpc::OK, vec![0; 5]));
    let event = r#"{"schema_version":"sealpipe.otlp_span.v1","principal_id":"app","name":"a"}"#;
    assert_eq!(server.source.events, [event]);
}

#[tokio::test]
async fn success_waits_for_delivery_and_anything_less_asks_for_a_retry() {
    let mut server =
        Server::start(json!({"max_request_bytes": 20, "max_in_flight_bytes": 30})).await;
    let (first, first_ack) = (server.export(), server.source.take().await.unwrap());
    let (second, second_ack) = (server.export(), server.source.take().await.unwrap());
    let busy = server.send("/v1/traces", &[PROTOBUF], SPAN.into()).await.unwrap();
    assert_eq!((busy.status, &busy.headers["retry-after"]), (503, &1.into()));

    second_ack.settle(Outcome::Retry);
    let undelivered = second.await.unwrap();
    assert_eq!(undelivered.grpc_status(), grpc::UNAVAILABLE);
    assert!(undelivered.headers.contains_key(grpc::DETAILS));

    server.source.stop.cancel();
    assert!(!first.is_finished());
    first_ack.settle(Outcome::Delivered);
    assert_eq!(first.await.unwrap().grpc_status(), grpc::OK);
    server.source.finish().await.unwrap();
}

#[tokio::test]
async fn a_stalled_client_is_told_so_and_closed() {
    let server = Server::start(json!({"read_timeout_secs": 0.05})).await;
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let preface = [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(4, 0, 0, b"")].concat();
    let path = Signal::Logs.grpc_path().as_bytes();
    let head = [b"\x83\x86\x04", &[path.len() as u8][..], path, b"\x0f\x10\x10application/grpc"];
    let half_a_call = [preface.clone(), frame(1, 4, 1, &head.concat()), frame(0, 0, 1, b"\0")];
    let half_a_post =
        "POST /v1/logs HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: 9\r\n\r\n{";
    let (go_away, last_headers) = (&b"\0\0\x08\x07"[..], &b"\x01\x05\0\0\0\x01"[..]);
    for (case, sent, want) in [
        ("silent", vec![], &b""[..]),
        ("idle", preface, go_away),
        ("half a call", half_a_call.concat(), last_headers),
        ("half a post", half_a_post.into(), b"HTTP/1.1 408"),
    ] {
        let (mut stream, mut got) = (TcpStream::connect(server.address).await.unwrap(), Vec::new());
        stream.write_all(&sent).await.unwrap();
        patiently(stream.read_to_end(&mut got)).await.unwrap();
        assert!(memchr::memmem::find(&got, want).is_some(), "{case}: {got:?}");
    }
}

#[test]
fn options_are_checked_under_their_own_names() {
    let address = |address| json!({"address": address});
    for (options, want) in [
        (json!({}), Ok(2)),
        (json!({"http": {}}), Ok(1)),
        (json!({"grpc": address("0.0.0.0:4317")}), Err("grpc.address")),
        (json!({"grpc": address("127.0.0.1:4318"), "http": {}}), Err("http.address")),
        (json!({"http": {"tls": {}}}), Err("http.tls.crt_file")),
        (json!({"tls": {}}), Err("tls.crt_file")),
        (json!({"source_key": "name"}), Err("source_key")),
        (json!({"source_key": "principal_id"}), Err("principal_key")),
        (json!({"max_decoded_bytes": "1 GiB"}), Err("max_decoded_bytes")),
    ] {
        let got = build(options).map(|receiver| receiver.listeners.len());
        assert_eq!(got.map_err(|error| error.key), want.map_err(String::from));
    }
}
