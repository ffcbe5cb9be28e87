//! The `opentelemetry` source and sink in whole pipelines, and `genai-spans` with its verifier.

use std::fs;

use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::http_server::{listen, post};
use crate::mock::{Answer, Mock, Request, status};
use crate::project::{CONFIG, Project, Running};

pub const SOURCE: &str = "sources.otel = { type = 'opentelemetry', grpc.address = '127.0.0.1:0' }";
const SECRET: &str = concat!("sk-", "Zq7Lm2Xv9Rt4", "Kp8Wn3Hs6Bd1");

/// A sink named `out`.
pub fn sink(inputs: &str, endpoint: &str, protocol: &str) -> String {
    format!(
        "[sinks.out]\ntype = 'opentelemetry'\ninputs = ['{inputs}']\nendpoint = '{endpoint}'\n\
         protocol = '{protocol}'\nallow_unredacted = true\nbatch.timeout_secs = 0\n"
    )
}

/// Passes on what it is sent, unchanged.
pub fn relay(endpoint: &str, protocol: &str) -> (Project, Running, String) {
    let sink = sink("otel.[lt]*", endpoint, protocol);
    let project = Project::new(&format!("{SOURCE}\n{sink}compression = 'gzip'"));
    let (running, address) = listen(&project);
    (project, running, format!("http://{address}"))
}

pub fn export(url: &str, signal: &str, request: &str) -> (u16, Value) {
    let json = [("content-type".parse().unwrap(), "application/json".parse().unwrap())];
    let client = Client::builder().default_headers(json.into_iter().collect());
    post(client, format!("{url}/v1/{signal}"), request).unwrap()
}

fn spans(spans: Value) -> Value {
    json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
}

fn attribute(key: &str, value: Value) -> Value {
    json!({"key": key, "value": value})
}

/// A project that sends `events` to the mock once.
fn sending(mock: &Mock, events: &str) -> Project {
    let source = "sources.app = { type = 'file', include = ['in.ndjson'] }
        sinks.rejects = { type = 'file', inputs = ['*.dropped'], path = 'rejects.ndjson' }";
    let project = Project::new(&format!("{source}\n{}", sink("app", &mock.url(), "http/json")));
    project.write("in.ndjson", events);
    project
}

#[test]
fn a_redacted_span_keeps_its_types_through_every_protocol() {
    let text = |text: &str| json!({"stringValue": text});
    let bytes = |text: &str| json!({"bytesValue": base64::Engine::encode(&base64::prelude::BASE64_STANDARD, text)});
    let request = |[password, in_bytes, repeated]: [Value; 3]| {
        let attributes = [
            attribute("gen_ai.usage.input_tokens", json!({"intValue": "41"})),
            attribute("temperature", json!({"doubleValue": 1.0})),
            attribute("score", json!({"doubleValue": "NaN"})),
            attribute("password", password),
            attribute("frame", in_bytes),
        ];
        let twice = [attribute("api_key", repeated.clone()), attribute("api_key", repeated)];
        spans(
            json!([{"name": "chat", "attributes": attributes, "events": [{"attributes": twice}]}]),
        )
    };
    let sent = request([bytes("abc"), bytes(&format!("\0é {SECRET}")), json!({"intValue": "7"})]);
    let want = request([text("<redacted>"), bytes("\0é <redacted>"), text("<redacted>")]);

    let mock = Mock::start(|_| status(200));
    let (_last, _running, last) = relay(&mock.url(), "http/json");
    let (_middle, _running, middle) = relay(&last, "http/protobuf");
    let redact = "transforms.redact = { type = 'redactor', inputs = ['otel.traces'] }";
    let first = Project::new(&format!("{SOURCE}\n{redact}\n{}", sink("redact", &middle, "grpc")));
    let (_running, address) = listen(&first);
    let url = format!("http://{address}");
    assert_eq!(export(&url, "traces", &sent.to_string()), (200, json!({})));
    let [Request { line, body, .. }] = &mock.requests()[..] else { panic!("not one request") };
    assert_eq!((line.as_str(), body.parse::<Value>().unwrap()), ("POST /v1/traces", want));

    let unread = json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [{}]}]}]});
    assert_eq!(export(&url, "logs", &unread.to_string()).0, 404);
}

#[test]
fn a_prompt_is_known_by_an_event_name_in_either_place() {
    let project = Project::new(&format!(
        "{SOURCE}
        transforms.redact = {{ type = 'redactor', inputs = ['otel.logs'] }}
        sinks.out = {{ type = 'file', inputs = ['redact'], path = 'out.ndjson' }}"
    ));
    let (_running, address) = listen(&project);
    let (name, body) = ("gen_ai.user.message", json!({"stringValue": "plain words"}));
    let records = json!([
        {"body": body, "eventName": name},
        {"body": body, "attributes": [attribute("event.name", json!({"stringValue": name}))]},
        {"body": body},
    ]);
    let request = json!({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]});
    export(&format!("http://{address}"), "logs", &request.to_string());
    let bodies = project.column("out.ndjson", "body");
    assert_eq!(
        Vec::from_iter(bodies.iter().map(|body| body == "plain words")),
        [false, false, true]
    );
}

#[test]
fn a_sink_may_not_send_to_its_own_source() {
    for (endpoint, status) in [("http://localhost:4318", 2), ("http://127.0.0.2:4318", 0)] {
        let sink = sink("otel.logs", endpoint, "grpc");
        let project = Project::new(&format!("sources.otel.type = 'opentelemetry'\n{sink}"));
        let ran = project.sealpipe(&["validate", CONFIG]).expect(status);
        assert_eq!(ran.stderr.contains("go round for ever"), status == 2);
    }
}

#[test]
fn rejected_records_make_a_partial_success_and_can_be_replayed() {
    let config = format!(
        "{SOURCE}
        limits.max_event_bytes = 200
        transforms.check = {{ type = 'schema-validator', inputs = ['otel.traces'], required = ['attributes.a.b'] }}
        sinks.out = {{ type = 'file', inputs = ['check'], path = 'out.ndjson', allow_unredacted = true }}"
    );
    let project = Project::new(&config);
    let (running, address) = listen(&project);
    let span = |name: &str, key| json!({"name": name, "attributes": [attribute(key, json!({"boolValue": true}))]});
    let long = "x".repeat(200);
    let request = spans(json!([span("good", "a.b"), span("lacking", "c"), span(&long, "a.b")]));
    let message = "missing_field in check.dropped, too_large in otel.dropped";
    assert_eq!(
        export(&format!("http://{address}"), "traces", &request.to_string()),
        (200, json!({"partialSuccess": {"rejectedSpans": "2", "errorMessage": message}}))
    );
    assert_eq!(running.stop(), 0);
    project.write(CONFIG, config.replace("200", "2000"));
    project.sealpipe(&["replay", CONFIG]);
    assert_eq!(project.column("out.ndjson", "name"), ["good", &long]);
}

#[test]
fn the_sink_retries_only_what_may_succeed_and_loses_nothing() {
    let json = |body: Value| status(200).header("content-type", "application/json").body(body);
    let partial = |count| {
        json(json!({"partialSuccess": {"rejectedLogRecords": count, "errorMessage": SECRET}}))
    };
    let page = status(200).header("content-type", "text/html");
    let cases: [(&str, Answer, usize, &[&str]); 8] = [
        ("throttled", status(429).header("retry-after", "0"), 2, &[]),
        ("unavailable", status(503), 2, &[]),
        ("forbidden", status(403), 2, &[]),
        ("a fault of its own", status(500), 2, &[]),
        ("a login page", page, 2, &[]),
        ("a warning", partial(0), 1, &[]),
        ("a partial success", partial(1), 1, &["partly_rejected"]),
        ("bad data", status(400).body(SECRET), 1, &["refused"]),
    ];
    for (case, answer, requests, rejects) in cases {
        let mut first = Some(answer);
        let mock = Mock::start(move |_| first.take().unwrap_or(status(200)));
        let project = sending(&mock, "{\"n\":1}\n");
        let ran = project.run_once();
        assert_eq!(mock.count(), requests, "{case}");
        assert_eq!(project.column("rejects.ndjson", "reason"), rejects, "{case}");
        assert!(!ran.stderr.contains(SECRET) && !project.leaks(SECRET, &[]), "{case}");
    }
}

#[test]
fn a_batch_is_sorted_by_signal_and_only_a_bad_event_is_rejected() {
    let mock = Mock::start(crate::mock::refuse_poison);
    let span = |name| json!({"schema_version": "sealpipe.otlp_span.v1", "name": name});
    let project = sending(&mock, &format!("{}\n{{\"n\":1}}\n{}\n", span("poison"), span("fine")));
    project.run_once();
    let taken = mock.requests().into_iter().filter(|request| request.status == 200);
    let mut taken = Vec::from_iter(taken.map(|it| (it.line, it.body.contains("fine"))));
    taken.sort();
    assert_eq!(taken, [("POST /v1/logs".into(), false), ("POST /v1/traces".into(), true)]);
    assert_eq!(project.column("rejects.ndjson", "reason"), ["refused"]);
}

#[test]
fn grpc_works_over_tls_with_a_token_and_is_halved_when_too_large() {
    let rcgen::CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let server = Project::new(
        "sinks.out = { type = 'file', inputs = ['otel.logs'], path = 'out.ndjson', allow_unredacted = true }
        [sources.otel]
        type = 'opentelemetry'
        grpc = { address = '127.0.0.1:0', tls.crt_file = 'server.pem' }
        auth.tokens.edge = 'made-up'
        max_request_events = 2",
    );
    server.write("server.pem", cert.pem() + &signing_key.serialize_pem());
    let (_running, address) = listen(&server);
    let sink =
        sink("app", &format!("https://{}", address.replace("127.0.0.1", "localhost")), "grpc");
    let client = Project::new(&format!(
        "sources.app = {{ type = 'file', include = ['in.ndjson'] }}\n{sink}\
         tls.ca_file = 'ca.pem'\nauth = {{ strategy = 'bearer', token = 'made-up' }}"
    ));
    client.write("ca.pem", cert.pem());
    client.write("in.ndjson", crate::mock::events(0..5, |_| false));
    client.run_once();
    assert_eq!(server.column("out.ndjson", "principal_id"), ["edge"; 5]);
}

#[test]
fn spans_are_rebuilt_from_the_archive_and_any_difference_shows() {
    let mock = Mock::start(|_| status(200));
    let project = Project::new(&format!(
        "sources.app = {{ type = 'file', include = ['in.ndjson'] }}
        transforms.redact = {{ type = 'redactor', inputs = ['app'] }}
        transforms.spans = {{ type = 'genai-spans', inputs = ['redact'] }}
        sinks.archive = {{ type = 'archive', inputs = ['redact'] }}
        sinks.copy = {{ type = 'file', inputs = ['spans'], path = 'events.ndjson' }}\n{}",
        sink("spans", &mock.url(), "http/json")
    ));
    for (id, event_type) in
        ["agent_goal_accepted", "agent_tool_result", "ai_interaction"].iter().enumerate()
    {
        let event = json!({
            "schema_version": "aidefend.agent_forensic.v2",
            "event_id": id.to_string(),
            "event_type": event_type,
            "observed_at": "2026-07-10T12:00:00Z",
            "tool_name": "päy",
            "request_payload": {"prompt": SECRET},
        });
        project.append("in.ndjson", format!("{event}\n{{\"message\":\"no span\"}}\n"));
    }
    project.run_once();
    let sent = String::from_iter(mock.requests().into_iter().map(|request| request.body));
    assert!(sent.contains("execute_tool päy") && sent.contains("aidefend.request.hmac_sha256"));

    let events = project.read("events.ndjson");
    let (first, others) = events.split_once('\n').unwrap();
    let forged = first.replace("\"span_id\":\"", "\"span_id\":\"ff");
    let verify =
        "archive verify-spans archive --key data/keys/archive.pub --spans spans.json --json";
    let verify = |received: &str| {
        project.write("spans.json", received);
        let ran = project.sealpipe(&Vec::from_iter(verify.split(' ')));
        (ran.status, ran.stdout.parse::<Value>().expect(&ran.stderr)["spans"].take())
    };
    for (received, want) in [
        (format!("\u{feff}{:#}\r\n", sent.parse::<Value>().unwrap()), &[][..]),
        (format!("{events}{sent}"), &[]),
        (others.into(), &["missing"]),
        (sent.replace("execute_tool päy", "execute_tool pay"), &["altered"]),
        (format!("{sent}{}", first.replace("\"aidefend.event_id\"", "\"x\"")), &["altered"]),
        (format!("{events}{forged}"), &["extra"]),
    ] {
        let (status, report) = verify(&received);
        let faults =
            Vec::from_iter(report["faults"].as_array().unwrap().iter().map(|it| &it["kind"]));
        assert_eq!((status, json!(faults)), (i32::from(!want.is_empty()), json!(want)));
        assert_eq!(report["rebuilt_sha256"] == report["received_sha256"], want.is_empty());
    }
    let files = crate::project::files_below(&project.path("archive"));
    fs::write(
        files.iter().find(|path| path.extension().is_some_and(|it| it == "zst")).unwrap(),
        "",
    )
    .unwrap();
    assert_eq!(verify("").0, 1);
}
