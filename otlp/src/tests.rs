//! The reference for protobuf is the OpenTelemetry project's own message types.

use std::sync::Arc;

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::*;
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status, span};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use prost::Message;
use sealpipe_core::{ByteSize, Limits};
use sealpipe_json::Indexer;
use serde_json::json;

use super::Encoding::{Json, Protobuf};
use super::Signal::{Logs, Traces};
use super::*;

const ENVELOPE: Envelope<'_> = Envelope { service_name: "app", observed_at_unix_nano: 7 };

fn decode(format: (Signal, Encoding), body: impl AsRef<[u8]>) -> Result<Decoded, Refused> {
    let limits = Limits { max_event_bytes: ByteSize(100_000), ..Limits::default() };
    let decoder = Decoder { limits, max_events: 1000, max_decoded_bytes: 1 << 20 };
    decoder.decode(format, &Arc::default(), &[], body.as_ref())
}

fn text_of(decoded: &Decoded) -> &str {
    str::from_utf8(decoded.events.ndjson()).unwrap().trim_end()
}

fn request_for(event: serde_json::Value) -> serde_json::Value {
    let text = event.to_string();
    let document = Indexer::new(128).parse(text.as_bytes()).unwrap();
    let format = (Signal::of(document.root()), Json);
    serde_json::from_slice(&encode(format, [document.root()].into_iter(), &ENVELOPE)).unwrap()
}

fn wrap(value: Any) -> AnyValue {
    AnyValue { value: Some(value) }
}

fn pair(key: &str, value: AnyValue) -> KeyValue {
    KeyValue { key: key.into(), value: Some(value), ..KeyValue::default() }
}

fn traces(resource: Option<Resource>, spans: Vec<Span>) -> Vec<u8> {
    let scope_spans = vec![ScopeSpans { spans, ..ScopeSpans::default() }];
    let resource_spans = vec![ResourceSpans { resource, scope_spans, ..ResourceSpans::default() }];
    ExportTraceServiceRequest { resource_spans }.encode_to_vec()
}

fn span_with(value: Any) -> Span {
    Span { attributes: vec![pair("a", wrap(value))], ..Span::default() }
}

fn nested(depth: usize) -> Any {
    let around = |inner, _| Any::ArrayValue(ArrayValue { values: vec![wrap(inner)] });
    (0..depth).fold(Any::IntValue(1), around)
}

fn log_with_body(body: &str) -> String {
    format!(r#"{{"resourceLogs":[{{"scopeLogs":[{{"logRecords":[{{"body":{body}}}]}}]}}]}}"#)
}

fn texts() -> impl Strategy<Value = String> {
    let characters = select(&['a', ' ', '"', '\\', '\n', '\0', '\x7f', 'é', '😀', '{', '['][..]);
    prop_oneof![vec(characters, 0..20).prop_map(String::from_iter), Just("long ".repeat(40))]
}

fn pairs_of(values: impl Strategy<Value = AnyValue>) -> impl Strategy<Value = Vec<KeyValue>> {
    let keys =
        [&schema::TAGS[..], &["", "a", "b.c", "é\"", "key", "value", "values", "event.name"]]
            .concat();
    vec((select(keys), values).prop_map(|(key, value)| pair(key, value)), 0..4)
}

fn values() -> BoxedStrategy<AnyValue> {
    let doubles = select(&[0.0, -0.0, 2.0, 1e21, 1e-7, 0.1, f64::NAN, f64::INFINITY, f64::MIN][..]);
    let scalars = prop_oneof![
        Just(AnyValue::default()),
        texts().prop_map(Any::StringValue).prop_map(wrap),
        any::<bool>().prop_map(Any::BoolValue).prop_map(wrap),
        prop_oneof![-1..2i64, any::<i64>()].prop_map(Any::IntValue).prop_map(wrap),
        doubles.prop_map(Any::DoubleValue).prop_map(wrap),
        vec(any::<u8>(), 0..12).prop_map(Any::BytesValue).prop_map(wrap),
    ];
    let containers = |inner: BoxedStrategy<AnyValue>| {
        prop_oneof![
            vec(inner.clone(), 0..3)
                .prop_map(|values| wrap(Any::ArrayValue(ArrayValue { values }))),
            pairs_of(inner).prop_map(|values| wrap(Any::KvlistValue(KeyValueList { values }))),
        ]
    };
    scalars.prop_recursive(3, 12, 3, containers).boxed()
}

/// Every field is set, each to a value of its own.
fn requests(text: &str, attributes: &[KeyValue], body: AnyValue) -> [(Signal, Vec<u8>); 2] {
    let (named, attributes) = (|name: &str| format!("{name}{text}"), || attributes.to_vec());
    let entity = EntityRef {
        schema_url: named("e"),
        r#type: named("t"),
        id_keys: vec![text.into(), "i".into()],
        description_keys: vec![named("d")],
    };
    let resource = |count| {
        let (attributes, entity_refs) = (attributes(), vec![entity.clone()]);
        Some(Resource { attributes, dropped_attributes_count: count, entity_refs })
    };
    let scope = |version: &str| {
        let (name, version, attributes) = (named("s"), version.into(), attributes());
        Some(InstrumentationScope { name, version, attributes, dropped_attributes_count: 2 })
    };
    let span = Span {
        trace_id: vec![0xab; 16],
        span_id: vec![1; 8],
        trace_state: named("state"),
        parent_span_id: vec![2; 8],
        flags: u32::MAX,
        name: text.into(),
        kind: -1,
        start_time_unix_nano: 3,
        end_time_unix_nano: u64::MAX,
        attributes: attributes(),
        dropped_attributes_count: 4,
        events: vec![
            span::Event::default(),
            span::Event {
                time_unix_nano: 5,
                name: named("event"),
                attributes: attributes(),
                dropped_attributes_count: 6,
            },
        ],
        dropped_events_count: 7,
        links: vec![span::Link {
            trace_id: vec![3; 16],
            span_id: vec![4; 8],
            trace_state: named("link"),
            attributes: attributes(),
            dropped_attributes_count: 8,
            flags: 9,
        }],
        dropped_links_count: 10,
        status: Some(Status { message: named("status"), code: 2 }),
    };
    let record = LogRecord {
        time_unix_nano: 1,
        observed_time_unix_nano: 2,
        severity_number: 17,
        severity_text: named("level"),
        body: Some(body),
        attributes: attributes(),
        dropped_attributes_count: 3,
        flags: 4,
        trace_id: vec![5; 16],
        span_id: vec![6; 8],
        event_name: named("name"),
    };
    let spans = |version| {
        let spans = vec![span.clone(), Span::default()];
        ScopeSpans { scope: scope(version), spans, schema_url: named("scope") }
    };
    let resource_spans = Vec::from([0, 1].map(|count| ResourceSpans {
        resource: resource(count),
        scope_spans: vec![spans("1"), spans("2")],
        schema_url: text.into(),
    }));
    let scope_logs =
        vec![ScopeLogs { scope: None, log_records: vec![record], schema_url: String::new() }];
    let resource_logs =
        vec![ResourceLogs { resource: resource(1), scope_logs, schema_url: text.into() }];
    [
        (Traces, ExportTraceServiceRequest { resource_spans }.encode_to_vec()),
        (Logs, ExportLogsServiceRequest { resource_logs }.encode_to_vec()),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_request_comes_back_the_same_through_either_encoding(text in texts(), attributes in pairs_of(values()), body in values()) {
        for (signal, request) in requests(&text, &attributes, body) {
            let decoded = decode((signal, Protobuf), &request).unwrap();
            let encode = |encoding| encode((signal, encoding), decoded.events.documents().roots(), &ENVELOPE);
            let back = encode(Protobuf);
            // Compared as bytes, since NaN is not equal to itself.
            let back = match signal {
                Traces => ExportTraceServiceRequest::decode(&back[..]).unwrap().encode_to_vec(),
                Logs => ExportLogsServiceRequest::decode(&back[..]).unwrap().encode_to_vec(),
            };
            prop_assert!(back == request, "{}", text_of(&decoded));
            let from_json = decode((signal, Json), encode(Json)).unwrap();
            prop_assert_eq!(text_of(&from_json), text_of(&decoded));
        }
    }

    #[test]
    fn damaged_protobuf_is_refused_or_gives_events_that_can_be_sent(at: prop::sample::Index, byte: u8, body in values()) {
        for (signal, mut request) in requests("x", &[pair("a", body.clone())], body) {
            *at.get_mut(&mut request) = byte;
            if let Ok(decoded) = decode((signal, Protobuf), &request) {
                let again = encode((signal, Json), decoded.events.documents().roots(), &ENVELOPE);
                prop_assert_eq!(decode((signal, Json), again).unwrap().events.len(), decoded.events.len());
            }
        }
    }
}

#[test]
fn a_value_is_plain_json_wherever_that_keeps_its_type() {
    for (any_value, want) in [
        (r#"{"stringValue":"a\u0062"}"#, r#""a\u0062""#),
        (r#"{"intValue":"-9223372036854775808"}"#, "-9223372036854775808"),
        (r#"{"int_value":1e3,"future":1}"#, "1000"),
        (r#"{"doubleValue":2}"#, "2.0"),
        (r#"{"doubleValue":"-Infinity"}"#, r#"{"double_value":"-Infinity"}"#),
        (r#"{"bytesValue":"a2V5AP8="}"#, r#"{"bytes_value":"key\u0000ÿ"}"#),
        (r#"{"bytesValue":"_w"}"#, r#"{"bytes_value":"ÿ"}"#),
        (r#"{"stringValue":null}"#, "null"),
        (r#"{"arrayValue":{}}"#, "[]"),
        (
            r#"{"kvlistValue":{"values":[{"key":"a.b","value":{"boolValue":false}}]}}"#,
            r#"{"a.b":false}"#,
        ),
        (
            r#"{"kvlistValue":{"values":[{"key":"a"},{"key":"\u0061"}]}}"#,
            r#"{"kvlist_value":{"values":[{"key":"a","value":null},{"key":"\u0061","value":null}]}}"#,
        ),
    ] {
        let decoded = decode((Logs, Json), format!("\u{feff}{}\r\n", log_with_body(any_value)));
        let want = format!(r#"{{"schema_version":"sealpipe.otlp_log.v1","body":{want}}}"#);
        assert_eq!(text_of(&decoded.unwrap()), want);
    }
}

#[test]
fn a_request_that_is_malformed_or_would_grow_too_large_is_refused() {
    let big = vec![pair("a", wrap(Any::StringValue("x".repeat(50_000))))];
    let big = Some(Resource { attributes: big, ..Resource::default() });
    let spans =
        |json: &str| format!(r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{json}]}}]}}]}}"#);
    let escapes = span_with(Any::StringValue("\0".repeat(200_000)));
    for (encoding, body, want) in [
        (Protobuf, b"not protobuf".to_vec(), "is cut short"),
        (Protobuf, b"\x0a\xff\xff\xff\xff\xff\xff\xff\xff\x7f".to_vec(), "is cut short"),
        (Protobuf, b"\x08\x01".to_vec(), "`resourceSpans` has the wrong type"),
        (Protobuf, b"\x0a\x04\x0a\x00\x0a\x00".to_vec(), "`resource` appears twice"),
        (Protobuf, traces(None, vec![span_with(nested(129))]), "too deeply"),
        (Protobuf, traces(None, vec![Span::default(); 1001]), "`max_request_events`"),
        (Protobuf, traces(big, vec![Span::default(); 999]), "`max_decoded_bytes`"),
        (Protobuf, traces(None, vec![escapes]), "`max_decoded_bytes`"),
        (Json, format!("[{}0]", "0,".repeat(100_000)).into(), "`max_decoded_bytes`"),
        (Json, "[".repeat(5000).into(), "nested deeper"),
        (Json, "[]".into(), "a message has the wrong type"),
        (Json, spans("{").into(), "not valid JSON"),
        (Json, spans("1").into(), "`spans` has the wrong type"),
        (Json, spans(r#"{"name":"a","name":"b"}"#).into(), "appears twice"),
        (Json, spans(r#"{"spanId":"","span_id":""}"#).into(), "`spanId` appears twice"),
        (Json, spans(r#"{"spanId":"7uGbfsPBsXQ="}"#).into(), "`spanId` is not hexadecimal"),
        (Json, spans(r#"{"endTimeUnixNano":-1}"#).into(), "`endTimeUnixNano` has the wrong"),
    ] {
        let refusal = decode((Traces, encoding), body).err().map(|cause| cause.to_string());
        assert!(refusal.as_ref().is_some_and(|text| text.contains(want)), "{want}: {refusal:?}");
    }
}

#[test]
fn a_bad_record_is_rejected_and_its_neighbours_arrive() {
    let mut request = traces(
        None,
        vec![
            Span::default(),
            Span { span_id: vec![1; 7], ..Span::default() },
            Span { name: "####".into(), ..Span::default() },
            span_with(nested(128)),
            span_with(Any::StringValue("x".repeat(100_000))),
            Span::default(),
        ],
    );
    let name = request.windows(4).position(|bytes| bytes == b"####").unwrap();
    request[name] = 0xff;
    let Decoded { events, rejects } = decode((Traces, Protobuf), request).unwrap();
    assert_eq!([events.offset(0), events.offset(1)], [0, 5]);
    assert_eq!(
        Vec::from_iter(rejects.iter().map(|reject| (reject.offset, reject.reason.as_str()))),
        [(1, "invalid_id"), (2, "invalid_utf8"), (3, "too_deep"), (4, "too_large")]
    );
}

#[test]
fn what_a_module_added_or_changed_beyond_its_type_becomes_an_attribute() {
    let request = request_for(json!({
        "schema_version": "sealpipe.otlp_span.v1",
        "attributes": {"key": {"stringValue": "<redacted>"}, "principal_id": "claimed"},
        "kind": "SPAN_KIND_CLIENT",
        "principal_id": "app",
        "resource": "<redacted>",
        "span_id": "<redacted>",
        "status": {"note": 1},
    }));
    let string = |key, text| json!({"key": key, "value": {"stringValue": text}});
    let note = json!({"kvlistValue": {"values": [{"key": "note", "value": {"intValue": "1"}}]}});
    let attributes = json!([
        string("key", "<redacted>"),
        string("principal_id", "app"),
        string("resource", "<redacted>"),
        string("span_id", "<redacted>"),
        {"key": "status", "value": note},
    ]);
    let spans = json!([{"kind": 3, "attributes": attributes}]);
    assert_eq!(request, json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}));
}

#[test]
fn any_other_event_is_the_body_of_a_log_record() {
    let trace_id = "ab".repeat(16);
    let request = request_for(json!({
        "big": u64::MAX,
        "level": "warning",
        "resource": {"bytes_value": "a"},
        "span_id": "none",
        "timestamp": "1970-01-01T00:00:01.5Z",
        "trace_id": trace_id,
    }));
    let group = &request["resourceLogs"][0];
    assert_eq!(group["resource"]["attributes"][0]["value"]["stringValue"], "app");
    let mut record = group["scopeLogs"][0]["logRecords"][0].clone();
    let body = record["body"].take()["kvlistValue"]["values"].take();
    let want = json!({
        "timeUnixNano": "1500000000",
        "observedTimeUnixNano": "7",
        "severityNumber": 13,
        "severityText": "warning",
        "traceId": trace_id,
        "body": null,
    });
    assert_eq!(record, want);
    assert_eq!(body[0]["value"], json!({"stringValue": "18446744073709551615"}));
    assert_eq!(body[2]["value"]["kvlistValue"]["values"][0]["key"], "bytes_value");
}

#[test]
fn what_nests_too_deeply_for_a_receiver_goes_as_text() {
    let deep = format!("{}1{}", r#"{"a":"#.repeat(1000), "}".repeat(1000));
    let marked = format!(r#"{{"schema_version":"sealpipe.otlp_log.v1","body":{deep}}}"#);
    for (text, levels) in [(&deep, 30), (&marked, 128)] {
        let document = Indexer::new(1024).parse(text.as_bytes()).unwrap();
        let encode = |encoding| encode((Logs, encoding), [document.root()].into_iter(), &ENVELOPE);
        let json = String::from_utf8(encode(Json)).unwrap();
        assert!(decode((Logs, Json), &json).is_ok());
        assert_eq!(json.matches("kvlistValue").count(), levels);
        assert_eq!(json.matches(r#"{\"a\":"#).count(), 1000 - levels);
        assert_eq!(ExportLogsServiceRequest::decode(&encode(Protobuf)[..]).is_ok(), levels == 30);
    }
}

#[test]
fn answers_are_read_as_they_were_written() {
    let taken = answer::Taken { rejected: 3, message: "why".into() };
    let response = ExportTraceServiceResponse::decode(&taken.write((Traces, Protobuf))[..]);
    let partial = response.unwrap().partial_success.unwrap();
    assert_eq!((partial.rejected_spans, partial.error_message.as_str()), (3, "why"));
    let json = br#"{"partialSuccess":{"rejectedLogRecords":"3","errorMessage":"why"}}"#;
    assert_eq!(taken.write((Logs, Json)), json);
    assert_eq!(answer::Taken::read((Logs, Json), json), Some(taken));
    assert_eq!(answer::Taken::default().write((Logs, Json)), b"{}");
    let delay = |status: Vec<u8>| answer::retry_delay(&status).map(|delay| delay.as_secs());
    assert_eq!(delay(answer::throttling_status(14, "busy", 9)), Some(9));
    assert_eq!(delay(answer::status(8, "too large", Protobuf)), None);
}

#[test]
fn json_that_holds_something_but_no_resources_is_refused() {
    for (body, is_taken) in
        [("{}", true), (r#"{"resourceLogs":[],"new":1}"#, true), (r#"{"resourceSpans":[]}"#, false)]
    {
        assert_eq!(decode((Logs, Json), body).is_ok(), is_taken, "{body}");
    }
}

/// The first byte picks the signal and the encoding. Events come back from the request that they make.
#[test]
fn fuzz_otlp() {
    const FORMATS: [(Signal, Encoding); 4] =
        [(Logs, Protobuf), (Traces, Protobuf), (Logs, Json), (Traces, Json)];
    let attributes = [pair("a", wrap(nested(2))), pair("b", wrap(Any::BytesValue(vec![1])))];
    let mut seeds = Vec::new();
    for (signal, request) in requests("x", &attributes, wrap(Any::DoubleValue(2.0))) {
        let events = decode((signal, Protobuf), request).unwrap().events;
        for (format, pick) in FORMATS.into_iter().zip(0..).filter(|((it, _), _)| *it == signal) {
            seeds
                .push([vec![pick], encode(format, events.documents().roots(), &ENVELOPE)].concat());
        }
    }
    sealpipe_fuzz::run(seeds, |input| {
        let Some((&pick, body)) = input.split_first() else { return };
        let (signal, encoding) = FORMATS[usize::from(pick) % FORMATS.len()];
        let Ok(Decoded { events, .. }) = decode((signal, encoding), body) else { return };
        for format in [(signal, Protobuf), (signal, Json)] {
            let again =
                decode(format, encode(format, events.documents().roots(), &ENVELOPE)).unwrap();
            assert_eq!(again.events.len(), events.len());
        }
    });
}
