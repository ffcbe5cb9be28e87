use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sealpipe_sdk::testkit::{self, Harness};
use serde_json::{Value as Tree, json};

use super::*;

const INTERACTION: &str = r#"{"schema_version":"aidefend.ai_interaction.v2","event_id":"e1",
    "observed_at_unix":1.5,"event_type":"ai_interaction","trace_id":"t","principal_id":"p",
    "authentication_event_id":"a","model_id":"m","policy_id":"p","policy_version":"1",
    "verifier_evidence_ref":"s3://v","latency_ms":3,"request_payload":{},"response_payload":"hi"}"#;
const VERDICT: &str = r#"{"schema_version":"aidefend.agent_forensic.v2","event_id":"e1",
    "event_type":"agent_policy_verdict","session_id":"s","trace_id":"t","principal_id":"p",
    "authentication_event_id":"a","policy_id":"p","policy_version":"1","allowed":false,
    "verifier_id":"v","verifier_evidence_ref":"s3://v","observed_at":"2026-01-02T03:04:05Z"}"#;
const SECURITY: &str = r#"{"schema_version":"aidefend.ai_security_event.v1","event_id":"event-1",
    "observed_at":"2026-01-02T03:04:05Z","event_type":"denied","severity":"low","tenant_id":"t",
    "trace_id":"t","retention_class":"standard","redaction_profile":"r","policy_version":"1"}"#;
const POLICY: &str = r#"{"schema_version":"aidefend.ai-security-event-schema-policy.v1",
    "policy_version":"1","event_id_min_length":5,"event_type_min_length":3,"event_type_max_length":8,
    "evidence_refs_max_count":1,"validation_findings_max_count":2}"#;

fn with_schema(schema: &Tree) -> Harness<Validator> {
    let setup = testkit::setup(r#"{"schema":"s.json","target_field":"data"}"#);
    setup.file("schema", "s.json", schema.to_string()).start().unwrap()
}

/// Empty if the event passes.
fn objection(validator: &mut Harness<Validator>, event: &str) -> String {
    match validator.apply(event).verdict {
        Verdict::Reject(reason) => format!("{}: {}", reason.code, reason.message),
        _ => String::new(),
    }
}

#[track_caller]
fn assert_ends(got: &str, want: &str) {
    assert!(
        got.ends_with(want) && got.is_empty() == want.is_empty(),
        "{got:?} does not end in {want:?}"
    );
}

/// A null in `changes` removes the field.
fn changed(event: &str, changes: &Tree) -> String {
    let mut event: serde_json::Map<_, _> = serde_json::from_str(event).unwrap();
    event.extend(changes.as_object().unwrap().clone());
    event.retain(|_, value| !value.is_null());
    Tree::from(event).to_string()
}

#[test]
fn an_event_needs_its_fields_and_no_raw_reasoning() {
    let mut validator = testkit::module::<Validator>(r#"{"required": ["event_id"]}"#);
    let (missing, barred) = (Some(("missing_field", false)), Some(("raw_reasoning", true)));
    for (case, event, want) in [
        ("present", r#"{"event_id":0}"#, None),
        ("absent", "{}", missing),
        ("null", r#"{"event_id":null}"#, missing),
        ("only nested", r#"{"meta":{"event_id":"a"}}"#, missing),
        ("reasoning as a value", r#"{"event_id":"thought"}"#, None),
        ("deep reasoning", r#"{"event_id":1,"a":[{"scratchpad":""}]}"#, barred),
        ("escaped reasoning", r#"{"event_id":1,"th\u006fught":1}"#, barred),
        ("both faults", r#"{"raw_reasoning":"x"}"#, barred),
        ("set flag", r#"{"event_id":1,"thought":true}"#, barred),
        ("unset flag", r#"{"event_id":1,"thought":null}"#, Some(("raw_reasoning", false))),
        ("unset flag first", r#"{"event_id":1,"thought":false,"scratchpad":"x"}"#, barred),
    ] {
        let applied = validator.apply(event);
        let got = match applied.verdict {
            Verdict::Reject(reason) => Some((reason.code, reason.barred)),
            _ => None,
        };
        assert_eq!(got, want, "{case}");
        let alerts = usize::from(want.is_some_and(|(code, _)| code == "raw_reasoning"));
        assert_eq!(applied.emitted.len(), alerts, "{case}");
    }
}

#[test]
fn flags_can_be_let_through_to_a_redactor() {
    let mut validator = testkit::module::<Validator>(r#"{"allow_reasoning_flags": true}"#);
    assert_ends(&objection(&mut validator, r#"{"parts":[{"thought":true,"text":"x"}]}"#), "");
    let event = r#"{"thought":true,"parts":[{"thought":"x"}]}"#;
    assert_ends(&objection(&mut validator, event), "at `/*/0/thought`");
}

#[test]
fn an_alert_holds_only_plain_ids() {
    let event =
        r#"{"event_id":"0190f31a-1f3e","trace_id":"let me think it over","k":{"thought":"x"}}"#;
    let (output, alert) = testkit::module::<Validator>("{}").apply(event).emitted.remove(0);
    let want = json!({
        "schema_version": "sealpipe.alert.v1",
        "alert": "raw_reasoning",
        "message": "the event has a field named `thought`, at `/*/thought`",
        "event_id": "0190f31a-1f3e",
    });
    assert_eq!((&*output, serde_json::from_str::<Tree>(&alert).unwrap()), ("alerts", want));
}

#[test]
fn a_rejection_names_the_path_and_the_rule_and_nothing_of_the_event() {
    let strings = json!({"type": "string"});
    let nested = json!({"type": "array", "items": {"$ref": "#"}});
    for (schema, data, want) in [
        (
            json!({"properties": {"a/b": {"items": strings}}}),
            r#"{"a/b":["",7]}"#,
            "`/data/a~1b/1` fails type",
        ),
        (
            json!({"required": ["a", "b"]}),
            "{}",
            "`/data/a` fails required; `/data/b` fails required",
        ),
        (json!({"additionalProperties": strings}), r#"{"hidden":1}"#, "`/data/*` fails type"),
        (json!({"additionalProperties": strings}), r#"{"4111":1}"#, "`/data/*` fails type"),
        (
            json!({"properties": {"a": {}}, "additionalProperties": false}),
            r#"{"hidden":1}"#,
            "`/data` fails additionalProperties",
        ),
        (json!({"unevaluatedProperties": false}), r#"{"hidden":1}"#, "fails unevaluatedProperties"),
        (json!({"propertyNames": {"maxLength": 1}}), r#"{"hidden":1}"#, "fails propertyNames"),
        (
            json!({"anyOf": [{"const": 1}, {"maxLength": 1}], "type": "string"}),
            r#""hidden""#,
            "fails anyOf (#/anyOf)",
        ),
        (
            json!({"anyOf": [strings, nested, nested]}),
            &format!("{}1{}", "[".repeat(100), "]".repeat(100)),
            "too many ways to list",
        ),
        (json!({"items": strings}), "[1,2,3,4,5,6,7]", "`/data/4` fails type; and more"),
        (
            json!({"items": strings}),
            &format!("[{}1]", "1,".repeat(9_000)),
            ": `/data/0` fails type",
        ),
        (
            json!({"items": strings}),
            &format!("[{}1]", "1,".repeat(200_000)),
            ": `/data/0` fails type",
        ),
    ] {
        let got = objection(&mut with_schema(&schema), &format!(r#"{{"data":{data}}}"#));
        assert_ends(&got, want);
        assert!(!got.contains("hidden") && !got.contains("4111"), "{got}");
    }
}

#[test]
fn a_value_counts_by_its_meaning_and_not_its_spelling() {
    let unique = json!({"uniqueItems": true});
    for (schema, data, valid) in [
        (json!({"required": ["name"]}), r#"{"n\u0061me":1}"#, true),
        (json!({"const": "é"}), r#""\u00e9""#, true),
        (json!({"maxLength": 1}), r#""\ud83d\ude42""#, true),
        (json!({"minLength": 2}), r#""\ud83d\ude42""#, false),
        (json!({"type": "integer"}), "1e2", true),
        (json!({"maximum": 5}), "1e999", false),
        (json!({"maximum": 5}), "-1e999", true),
        (unique.clone(), "[100,1e2]", false),
        (unique.clone(), "[0,-0.0]", false),
        (unique.clone(), "[9007199254740993,9007199254740992]", true),
        (unique.clone(), r#"[{"a":1,"b":2},{"\u0062":2,"a":1.0}]"#, false),
        (unique, r#"[["a","b"],["a\u0004b"],[["a"],"b"],[["a","b"]]]"#, true),
    ] {
        let got = objection(&mut with_schema(&schema), &format!(r#"{{"data":{data}}}"#));
        assert_eq!(got.is_empty(), valid, "{schema} {data}: {got}");
    }
}

#[test]
fn an_event_picks_only_a_schema_that_pins_its_field() {
    let start = |more: &str| {
        let order = json!({"properties": {"v": {"enum": ["order", 2]}}, "$ref": "shared/id.json"});
        testkit::setup(&format!(r#"{{"schemas":"./my schemas/","schema_field":"v"{more}}}"#))
            .file("schemas", "order.json", format!("\u{feff}{order}\r\n"))
            .file("schemas", "shared/id.json", r#"{"$ref":"https://example.com/id"}"#)
            .file("schemas", "by-id.json", r#"{"$id":"https://example.com/id","required":["id"]}"#)
            .start::<Validator>()
            .unwrap()
    };
    for (options, event, want) in [
        ("", r#"{"v":"order","id":1}"#, ""),
        ("", r#"{"v":2.0}"#, "`/id` fails required"),
        ("", r#"{"v":"by-id","id":1}"#, "set `unknown_schema`"),
        ("", r#"{"id":1}"#, "set `default_schema`"),
        (r#","default_schema":2"#, "{}", "`/id` fails required"),
        (r#","default_schema":2"#, r#"{"v":null,"id":1}"#, "set `unknown_schema`"),
        (r#","unknown_schema":"keep""#, r#"{"v":"other"}"#, ""),
        (r#","unknown_schema":"keep""#, r#"{"v":"order"}"#, "`/id` fails required"),
    ] {
        assert_ends(&objection(&mut start(options), event), want);
    }
}

#[test]
fn options_and_files_that_cannot_work_are_refused() {
    let (one, chosen) =
        (r#"{"schema":"s.json"}"#, r#"{"schemas":["s.json"],"builtin_schemas":"*"}"#);
    let bounded = r#"{"builtin_schemas":"*","policy":"s.json"}"#;
    let taken = r#"{"properties":{"schema_version":{"const":"aidefend.ai_interaction.v2"}}}"#;
    for (options, option, file, want) in [
        (one, "schema", "{", "is not JSON"),
        (one, "schema", "{\"type\":\"object\",\n\"type\":\"array\"}", "repeats a key at line 2"),
        (one, "schema", r#"{"type":"text"}"#, "is not a schema, at #/type"),
        (one, "schema", r#"{"$ref":"https://example.com/a"}"#, "no local file"),
        (one, "schema", r#"{"$ref":"../other.json"}"#, "no local file"),
        (r#"{"schema":"folder"}"#, "schema", "{}", "names a folder"),
        (chosen, "schemas", "{}", "nothing in s.json says which value"),
        (chosen, "schemas", taken, "would choose both"),
        (r#"{"schemas":"folder"}"#, "schemas", "{}", "no file in it"),
        (r#"{"builtin_schemas":["ai"]}"#, "", "", "no built-in schema"),
        (r#"{"default_schema":"a"}"#, "", "", "no schema is chosen"),
        (r#"{"target_field":"a"}"#, "", "", "no schema to use it for"),
        (r#"{"policy":"s.json"}"#, "policy", POLICY, "not in use"),
        (bounded, "policy", &changed(POLICY, &json!({"extra": 1})), "unknown field"),
        (bounded, "policy", &changed(POLICY, &json!({"event_id_min_length": 0})), "nonzero"),
        (bounded, "policy", &changed(POLICY, &json!({"event_type_min_length": 9})), "is above"),
        (bounded, "policy", &changed(POLICY, &json!({"schema_version": "v2"})), "`schema_version`"),
        (bounded, "policy", &POLICY.replace('}', r#","policy_version":"2"}"#), "duplicate field"),
    ] {
        let started = testkit::setup(options).file(option, "s.json", file).start::<Validator>();
        let problem = started.err().map(|error| error.problem).unwrap_or_default();
        assert!(problem.contains(want), "{options} {file}: {problem:?}");
    }
}

#[test]
fn the_built_in_schemas_hold_events_to_the_control() {
    let options = r#"{"builtin_schemas":"*","policy":"p","missing_custody":"reject"}"#;
    let mut validator = testkit::setup(options).policy("policy", POLICY).start().unwrap();
    let digest = "0f".repeat(32);
    for (event, changes, want) in [
        (INTERACTION, json!({}), ""),
        (INTERACTION, json!({"request_payload": null, "request_hmac_sha256": digest}), ""),
        (INTERACTION, json!({"request_payload": null}), "`/request_hmac_sha256` fails required"),
        (
            INTERACTION,
            json!({"response_hmac_sha256": "raw"}),
            "`/response_hmac_sha256` fails pattern",
        ),
        (VERDICT, json!({}), ""),
        (VERDICT, json!({"allowed": null}), "`/allowed` fails required"),
        (VERDICT, json!({"allowed": null, "event_type": "rag_retrieval"}), ""),
        (VERDICT, json!({"observed_at": "2026-02-30T00:00:00Z"}), "`/observed_at` fails format"),
        (SECURITY, json!({"legal_hold": true}), ""),
        (SECURITY, json!({"event_id": "éééé"}), "`/event_id` fails minLength"),
        (SECURITY, json!({"event_type": "much too long"}), "`/event_type` fails maxLength"),
        (SECURITY, json!({"evidence_refs": ["a://b", "a://c"]}), "`/evidence_refs` fails maxItems"),
        (SECURITY, json!({"retention_class": "legal_hold", "chain_of_custody_id": "c"}), ""),
        (
            SECURITY,
            json!({"retention_class": "security_7y", "chain_of_custody_id": ""}),
            "`chain_of_custody_id`",
        ),
    ] {
        assert_ends(&objection(&mut validator, &changed(event, &changes)), want);
    }
}

#[test]
fn an_event_without_custody_is_kept_unchanged_and_alerted_on() {
    let event = changed(SECURITY, &json!({"retention_class": "legal_hold"}));
    let applied = testkit::module::<Validator>(r#"{"builtin_schemas":"*"}"#).apply(&event);
    assert_eq!((applied.verdict, applied.text), (Verdict::Keep, event));
    assert!(applied.emitted[0].1.contains(r#""alert":"missing_chain_of_custody""#));
}

#[test]
fn the_normal_form_has_the_control_s_fields_and_one_way_to_write_a_time() {
    let mut validator = testkit::module::<Validator>(r#"{"builtin_schemas":"*","normalize":true}"#);
    for (time, want) in [
        ("2026-01-02t03:04:05.5z", "2026-01-02T03:04:05.500000Z"),
        ("2026-01-02T03:04:05.0000009-00:00", "2026-01-02T03:04:05Z"),
        ("2026-01-02T03:04:05+10:00", "2026-01-02T03:04:05+10:00"),
    ] {
        let event = changed(SECURITY, &json!({"observed_at": time, "extra": 1}));
        let got: Tree = serde_json::from_str(&validator.apply(&event).text).unwrap();
        assert_eq!((&got["observed_at"], &got["legal_hold"]), (&json!(want), &json!(false)));
        assert_eq!(got.get("extra"), None);
    }
}

fn trees() -> impl Strategy<Value = Tree> {
    let leaves =
        [json!(null), json!(true), json!(1), json!(1.0), json!(-2.5), json!("a"), json!("é\n")];
    prop::sample::select(leaves.to_vec()).prop_recursive(3, 12, 3, |inner| {
        let names = prop::sample::select(&["a", "b", "a long name \"quoted\""][..]);
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Tree::from),
            prop::collection::vec((names, inner), 0..4).prop_map(Tree::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_index_gets_the_verdict_that_a_tree_would(data in trees(), other in trees()) {
        for schema in [
            json!({"enum": [other, {"a": other}]}),
            json!({"const": data}),
            json!({"uniqueItems": true, "items": {"$ref": "#"}, "additionalProperties": {"$ref": "#"}}),
            json!({"required": ["a long name \"quoted\""], "maxProperties": 2, "minLength": 2, "minimum": 0}),
            json!({"propertyNames": {"maxLength": 1}, "contains": {"type": "integer"}}),
        ] {
            let got = objection(&mut with_schema(&schema), &json!({"data": data}).to_string());
            prop_assert_eq!(got.is_empty(), jsonschema::is_valid(&schema, &data), "{}: {}", schema, got);
        }
    }
}
