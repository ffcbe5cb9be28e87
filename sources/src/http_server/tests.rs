use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use sealpipe_core::{Outcome, Progress, parse_options};
use sealpipe_testkit::{Rig, Running, eventually, numbered, numbers, patiently};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::*;

struct Server {
    source: Running,
    address: SocketAddr,
    progress: Progress,
}

/// All that the server sent before it closed the connection.
struct Answer(String);

impl Answer {
    fn status(&self) -> u16 {
        self.0.split(' ').nth(1).map_or(0, |status| status.parse().unwrap())
    }

    fn body(&self) -> Value {
        serde_json::from_str(self.0.split_once("\r\n\r\n").unwrap().1).unwrap()
    }
}

fn build(options: Value) -> Result<HttpServer, OptionError> {
    parse_options::<HttpServerConfig>(options)?.server(&Rig::default().build_context())
}

fn post(headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let length = body.as_ref().len();
    let head = format!(
        "POST / HTTP/1.1\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n"
    );
    [head.as_bytes(), body.as_ref()].concat()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

impl Server {
    async fn start(options: Value) -> Self {
        let HttpServer { listener, settings } = build(options).unwrap();
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, mut progress) = (socket.local_addr().unwrap(), Progress::default());
        let source = Rig::default().start(false, |context| {
            progress = context.outlet.progress();
            listener.serve_on(socket, Endpoint::new(settings, &context), context)
        });
        Self { source, address, progress }
    }

    fn send(&self, request: Vec<u8>) -> JoinHandle<Answer> {
        let address = self.address;
        tokio::spawn(patiently(async move {
            let (mut stream, mut text) =
                (TcpStream::connect(address).await.unwrap(), String::new());
            stream.write_all(&request).await.unwrap();
            stream.read_to_string(&mut text).await.unwrap();
            Answer(text)
        }))
    }

    /// Delivers whatever comes of the request.
    async fn ask(&mut self, request: Vec<u8>) -> Answer {
        self.source.events.clear();
        self.source.rejects.clear();
        let mut answer = self.send(request);
        loop {
            tokio::select! {
                answer = &mut answer => return answer.unwrap(),
                ack = self.source.take() => ack.unwrap().settle(Outcome::Delivered),
            }
        }
    }
}

#[tokio::test]
async fn a_body_gives_the_same_events_however_it_is_laid_out() {
    let mut server = Server::start(json!({})).await;
    let chunked = "POST /?a=1 HTTP/1.1\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n\
                   3\r\n{\"n\r\nd\r\n\":0}\n{\"n\":1}\n\r\n0\r\n\r\n";
    let members = [gzip("{\"n\":0}\n"), gzip("{\"n\":1}")].concat();
    for (case, request) in [
        ("lines", post("content-type: application/x-ndjson\r\n", numbered(0..2))),
        ("BOM, CRLF, blank lines", post("", "\u{feff}\r\n{\"n\":0}\r\n\r\n{\"n\":1}")),
        (
            "array, as a form",
            post("content-type: application/x-www-form-urlencoded\r\n", r#"[{"n":0},{"n":1}]"#),
        ),
        (
            "pretty array",
            post("", "\u{feff}[\r\n  {\r\n    \"n\": 0\r\n  },\r\n  {\"n\": 1}\r\n]\r\n"),
        ),
        ("pretty objects", post("", "{\n  \"n\": 0\n}\n{\n  \"n\": 1\n}\n")),
        ("wrapped by hand", post("", "{\"a\": {},\n \"n\": 0}\n{\"n\":1}")),
        ("no separator", post("", r#"{"n":0}{"n":1}"#)),
        ("chunked", chunked.into()),
        ("gzip in two members", post("Content-Encoding: GZIP\r\n", members)),
        ("gzip with no header", post("", gzip(&numbered(0..2)))),
    ] {
        let answer = server.ask(request).await;
        assert_eq!(
            (answer.status(), answer.body()),
            (200, json!({"received": 2, "rejected": 0})),
            "{case}"
        );
        assert_eq!(numbers(&server.source.events), [0, 1], "{case}");
    }
}

#[tokio::test]
async fn a_bad_line_is_rejected_and_its_neighbours_arrive() {
    let mut server = Server::start(json!({"max_line_bytes": 20})).await;
    for (body, status, events, offsets) in [
        ("{\"n\":0}\n{\"n\":\n{\"n\":1}", 200, &[0, 1][..], &[8][..]),
        ("{\"torn\":{\n{\"n\":0}\n", 200, &[0], &[0]),
        (r#"[{"n":0},7,{"n":1}]"#, 200, &[0, 1], &[9]),
        ("{\"n\":0}\n{\"long\":\"..............\"}", 200, &[0], &[8]),
        ("hello", 400, &[], &[0]),
        ("[]", 200, &[], &[]),
        ("", 200, &[], &[]),
    ] {
        assert_eq!(server.ask(post("", body)).await.status(), status, "{body}");
        assert_eq!(numbers(&server.source.events), events, "{body}");
        assert!(server.source.rejects.iter().map(|reject| &reject.offset).eq(offsets), "{body}");
    }
}

#[tokio::test]
async fn no_claim_passes_for_a_principal() {
    let auth = json!({"tokens": {"app": ["old", "new\n"], "batch": "other"}});
    for (options, token, sent, want) in [
        (json!({"auth": auth}), "old", r#"{"n":1}"#, r#"{"n":1,"principal_id":"app"}"#),
        (json!({"auth": auth}), "new", "{}", r#"{"principal_id":"app"}"#),
        (
            json!({"auth": auth}),
            "other",
            r#"{"principal\u005fid":"app"}"#,
            r#"{"principal\u005fid":"batch"}"#,
        ),
        (
            json!({"auth": auth, "principal_key": "by", "source_key": "in"}),
            "old",
            r#"{"n":1}"#,
            r#"{"n":1,"in":"under-test","by":"app"}"#,
        ),
        (json!({}), "", r#"{"n":1}"#, r#"{"n":1}"#),
        (json!({}), "", r#"{"principal_id":"app"}"#, r#"{"principal_id":"unverified:app"}"#),
        (
            json!({}),
            "",
            r#"{"principal_id":["app"]}"#,
            r#"{"principal_id":"unverified:[\"app\"]"}"#,
        ),
        (
            json!({"principal_key": ""}),
            "",
            r#"{"principal_id":"app"}"#,
            r#"{"principal_id":"app"}"#,
        ),
    ] {
        let mut server = Server::start(options).await;
        server.ask(post(&format!("authorization: bearer {token}\r\n"), sent)).await;
        assert_eq!(server.source.events, [want]);
    }
}

#[tokio::test]
async fn a_refused_request_delivers_nothing_and_is_told_why() {
    let (auth, small) =
        (json!({"auth": {"tokens": {"app": "right"}}}), json!({"max_request_bytes": 99}));
    let (gzipped, hasty) = ("content-encoding: gzip\r\n", json!({"read_timeout_secs": 0.2}));
    let chunks = "POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n".to_owned()
        + &"3\r\n{}\n\r\n".repeat(40);
    for (options, request, status, code) in [
        (&auth, post("", "{}"), 401, "unauthenticated"),
        (&auth, post("authorization: Bearer righ\r\n", "{}"), 401, "unauthenticated"),
        (&auth, post("authorization: Basic right\r\n", "{}"), 401, "unauthenticated"),
        (&small, post("origin: http://page.test\r\n", "{}"), 403, "browser_request"),
        (&json!({"path": "/events"}), post("", "{}"), 404, "unknown_path"),
        (&small, b"GET / HTTP/1.1\r\n\r\n".into(), 405, "wrong_method"),
        (&hasty, b"POST / HTTP/1.1\r\ncontent-length: 9\r\n\r\n{}\n".into(), 408, "body_timed_out"),
        (&small, post("", "{}\n".repeat(3 << 20)), 413, "request_too_large"),
        (&small, chunks.into(), 413, "request_too_large"),
        (&small, post(gzipped, gzip(&"{}\n".repeat(34))), 413, "request_too_large"),
        (&json!({"max_request_events": 2}), post("", "{}\nx\n{}"), 413, "too_many_events"),
        (&small, post(gzipped, &gzip("{}\n{}\n")[..20]), 400, "invalid_gzip"),
        (&small, post("content-encoding: br\r\n", "{}"), 415, "unsupported_encoding"),
    ] {
        let mut server = Server::start(options.clone()).await;
        let answer = server.ask(request).await;
        assert_eq!((answer.status(), &answer.body()["error"]), (status, &json!(code)));
        assert!(server.source.events.is_empty() && server.source.rejects.is_empty(), "{code}");
    }
}

#[tokio::test]
async fn only_delivery_is_answered_with_success() {
    let mut server = Server::start(json!({"delivery_timeout_secs": 0.2})).await;
    for is_held in [false, true] {
        let answer = server.send(post("", "{}"));
        let _held = server.source.take().await.filter(|_| is_held);
        let answer = answer.await.unwrap();
        assert!(answer.status() == 503 && answer.0.contains("retry-after: 1"), "{}", answer.0);
    }
}

#[tokio::test]
async fn a_request_past_a_bound_is_asked_to_retry_until_there_is_room() {
    for (options, code) in [
        (json!({"max_request_bytes": 10, "max_in_flight_bytes": 10}), "too_many_bytes"),
        (json!({"connection_limit": 1}), "too_many_connections"),
    ] {
        let mut server = Server::start(options).await;
        let first = server.send(post("", numbered(0..1)));
        let ack = server.source.take().await.unwrap();
        let refused = server.ask(post("", numbered(1..2))).await;
        assert_eq!((refused.status(), &refused.body()["error"]), (429, &json!(code)));
        assert!(refused.0.contains("retry-after: 1"));
        ack.settle(Outcome::Delivered);
        assert_eq!(first.await.unwrap().status(), 200);
        assert_eq!(server.ask(post("", numbered(1..2))).await.status(), 200);
    }
}

#[tokio::test]
async fn progress_stands_still_while_a_client_is_being_refused() {
    let mut server = Server::start(json!({})).await;
    eventually(|| server.progress.reached() > 0).await;
    let refused = server.send(post("", "{}"));
    server.source.take().await.unwrap().settle(Outcome::Retry);
    refused.await.unwrap();
    let reached = server.progress.reached();
    tokio::time::sleep(std::time::Duration::from_millis(600)).await;
    assert_eq!(server.progress.reached(), reached);
}

#[tokio::test]
async fn a_client_that_stalls_before_its_request_is_dropped() {
    let server = Server::start(json!({"read_timeout_secs": 0.05})).await;
    for sent in ["", "POST / HT"] {
        assert_eq!(server.send(sent.into()).await.unwrap().0, "");
    }
}

#[tokio::test]
async fn a_stop_finishes_the_requests_in_flight_and_closes_idle_connections() {
    let mut server = Server::start(json!({"read_timeout_secs": 3600})).await;
    let _idle = TcpStream::connect(server.address).await.unwrap();
    let kept_alive = server.send(b"POST / HTTP/1.1\r\ncontent-length: 2\r\n\r\n{}".into());
    let ack = server.source.take().await.unwrap();
    server.source.stop.cancel();
    tokio::task::yield_now().await;
    ack.settle(Outcome::Delivered);
    assert_eq!(kept_alive.await.unwrap().status(), 200);
    server.source.finish().await.unwrap();
}

/// Building opens no socket.
#[test]
fn options_that_are_unsafe_or_cannot_work_are_refused() {
    let (all, long) = ("0.0.0.0:8080", "x".repeat(16));
    for (options, key) in [
        (json!({"address": "[::1]:8080"}), None),
        (json!({"address": all}), Some("address")),
        (json!({"address": all, "tls": {"enabled": false, "ca_file": "ca.pem"}}), Some("address")),
        (json!({"address": all, "allow_unauthenticated": true}), None),
        (json!({"address": all, "auth": {"strategy": "bearer", "tokens": {"a": long}}}), None),
        (json!({"address": all, "auth": {"tokens": {"a": "short"}}}), Some("auth.tokens.a")),
        (json!({"auth": {"tokens": {"a": ""}}}), Some("auth.tokens.a")),
        (json!({"auth": {"tokens": {"a": "t", "b": "t"}}}), Some("auth.tokens.b")),
        (json!({"auth": {"tokens": {}}}), Some("auth.tokens")),
        (json!({"tls": {"verify_certificate": true}}), Some("tls.ca_file")),
        (json!({"tls": {"crt_file": "absent.pem"}}), Some("tls.crt_file")),
        (json!({"source_key": "principal_id"}), Some("principal_key")),
        (json!({"max_in_flight_bytes": 1}), Some("max_in_flight_bytes")),
        (json!({"path": "events"}), Some("path")),
    ] {
        assert_eq!(
            build(options.clone()).err().map(|error| error.key).as_deref(),
            key,
            "{options}"
        );
    }
}
