//! The validator in a pipeline, and `sealpipe schema-report`.

use serde_json::{Value, json};

use crate::project::{CONFIG, Project, files_below};

const POLICY: &str = r#"{"schema_version":"aidefend.ai-security-event-schema-policy.v1",
    "policy_version":"1","event_id_min_length":5,"event_type_min_length":3,"event_type_max_length":8,
    "evidence_refs_max_count":1,"validation_findings_max_count":2}"#;

fn project(options: &str) -> Project {
    Project::new(&format!(
        r#"
        sources.app = {{ type = "file", include = ["in.ndjson"] }}
        sinks.out = {{ type = "file", inputs = ["check"], path = "out.ndjson", allow_unredacted = true }}
        sinks.rejects = {{ type = "file", inputs = ["*.dropped"], path = "rejects.ndjson" }}
        [transforms.check]
        type = "schema-validator"
        inputs = ["app"]
        {options}
        "#
    ))
}

fn security_event(id: &str, retention_class: &str) -> Value {
    json!({
        "schema_version": "aidefend.ai_security_event.v1", "event_id": id, "event_type": "denied",
        "observed_at": "2026-01-02T03:04:05Z", "severity": "low", "tenant_id": "t", "trace_id": "t",
        "retention_class": retention_class, "redaction_profile": "r", "policy_version": "1",
    })
}

#[test]
fn events_are_held_to_their_own_schema_and_no_record_quotes_them() {
    let project = project("schemas = 'schemas'");
    let order = json!({"properties": {"schema_version": {"const": "order"}, "tags": {"$ref": "shared/tags.json"}}});
    project.write("schemas/order.json", order.to_string());
    project.write(
        "schemas/shared/tags.json",
        r##"{"type":["object","string"],"additionalProperties":{"$ref":"#"}}"##,
    );
    let secret = ["made", "up", "secret"].join("-");
    let deep = format!("{}1{}", r#"{"a":"#.repeat(126), "}".repeat(126));
    let good = r#"{"tags": {"a": "\u0062"}, "schema_version": "order"}"#;
    let lines = [
        good.into(),
        json!({"schema_version": "order", "tags": {&secret: 1}}).to_string(),
        json!({"schema_version": secret}).to_string(),
        json!({"event_id": "e4", &secret: {"thought": secret}}).to_string(),
        r#"{"schema_version":"order","a":1,"a":2}"#.into(),
        format!(r#"{{"schema_version":"order","tags":{deep}}}"#),
    ];
    project.write("in.ndjson", lines.join("\n") + "\n");
    project.run_once();

    assert_eq!(project.read("out.ndjson"), format!("{good}\n"));
    assert_eq!(
        project
            .column("rejects.ndjson", "reason")
            .iter()
            .filter(|reason| **reason != "duplicate_key")
            .collect::<Vec<_>>(),
        ["schema_violation", "unknown_schema", "raw_reasoning", "schema_violation"]
    );
    assert_eq!(project.events("rejects.ndjson").len(), 5);
    assert!(
        project
            .read("rejects.ndjson")
            .contains("does not fit schemas/order.json: `/tags/*` fails type")
    );
    let alerts = std::fs::read(&files_below(&project.path("data/alerts"))[0]).unwrap();
    let alert: Value = serde_json::from_slice(&alerts).unwrap();
    assert_eq!((&alert["alert"], &alert["event_id"]), (&json!("raw_reasoning"), &json!("e4")));
    assert!(!project.leaks(&secret, &["in.ndjson"]));
}

#[test]
fn bounds_count_only_from_a_policy_that_a_trusted_key_signed() {
    let project = project(
        "builtin_schemas = '*'\npolicy = 'policy.json'\n[trust.policies]\nkeys = ['ops.pub']",
    );
    project.write("policy.json", POLICY);
    project.sign("ops", "policy.json");
    let events = ["long enough", "e1"].map(|id| security_event(id, "standard").to_string() + "\n");
    project.write("in.ndjson", events.concat());
    project.run_once();
    assert_eq!(project.column("out.ndjson", "event_id"), ["long enough"]);

    project.write("policy.json", POLICY.replace(":5,", ":1,"));
    project.sealpipe(&["validate", CONFIG]).expect(2).says("transforms.check.policy");
}

#[test]
fn the_validation_report_counts_every_line_and_can_be_signed() {
    let project = project("");
    project.write("policy.json", POLICY);
    project.sign("ops", "policy.json");
    let report = |text: String, more: &[&str], status| {
        project.write("events.jsonl", text);
        let arguments =
            ["schema-report", "events.jsonl", "--policy", "policy.json", "--policy-key", "ops.pub"];
        project.sealpipe(&[&arguments, more].concat()).expect(status).stdout
    };
    let (good, uncustodied) =
        (security_event("event-1", "standard"), security_event("event 2", "legal_hold"));

    let oversized = format!("{{\"a\":\"{}\"}}", "x".repeat(9 << 20));
    let text = format!("{good}\n{oversized}\n{uncustodied}\n{{}}\n\n{good}");
    let failed: Value = serde_json::from_str(&report(text, &[], 1)).unwrap();
    assert_eq!(
        (&failed["validated_event_count"], &failed["schema_failure_count"]),
        (&json!(3), &json!(3))
    );
    let listed: Vec<_> = failed["schema_failures"]
        .as_array()
        .unwrap()
        .iter()
        .map(|failure| &failure["line"])
        .collect();
    assert_eq!(listed, [2, 4]);
    assert_eq!(
        (&failed["missing_chain_of_custody"], &failed["control_status"]),
        (&json!(["event 2"]), &json!("FAIL"))
    );

    report(String::new(), &[], 1);
    report(format!("{good}\n"), &["--output", "events.jsonl"], 2);
    report(format!("\u{feff}{good}\r\n"), &["--output", "out/report.json", "--key", "ops.key"], 0);
    project.sealpipe(&["verify", "out/report.json", "--key", "ops.pub"]).expect(0);
    let passed: Value = serde_json::from_str(&project.read("out/report.json")).unwrap();
    assert_eq!(passed["provenance"]["modules"][0]["files"][0]["path"], "policy.json");
}

#[test]
fn each_built_in_format_is_valid_before_and_after_the_redactor() {
    let (uuid, digest) = ("5d1f0c52-7a3e-4b19-9c44-0e6f2a8b7d31", "3c".repeat(32));
    let with = |mut event: Value, names: &str, value: &str| {
        names.split(' ').for_each(|name| event[name] = value.into());
        event
    };
    let shared = "event_id trace_id principal_id authentication_event_id policy_id policy_version verifier_evidence_ref";
    let interaction = json!({
        "schema_version": "aidefend.ai_interaction.v2", "event_type": "ai_interaction", "model_id": "m",
        "observed_at_unix": 1.5, "latency_ms": 9, "request_payload": {"prompt": "hi"}, "response_payload": "hello",
    });
    let step = json!({
        "schema_version": "aidefend.agent_forensic.v2", "event_type": "agent_policy_verdict", "session_id": uuid,
        "allowed": true, "verifier_id": "v", "tool_args_hmac_sha256": digest, "rationale_summary": "in scope",
        "observed_at": "2026-01-02T03:04:05Z",
    });
    let mcp = json!({
        "schema_version": "aidefend.mcp_security_event.v2", "observed_at": "2026-01-02T03:04:05.006Z",
        "operation_id": uuid, "trace_id": uuid, "sequence": 1, "phase": "request_received", "transport": "stdio",
        "policy_decision": "ALLOW", "budget_state": "RESERVED", "outcome": "unknown", "duration_ms": null,
        "disable_generations": [{"kind": "tool", "generation": 2}],
    });
    let mcp = with(
        mcp,
        "transition_key server_version method digest_key_version telemetry_policy_version",
        "a",
    );
    let digests = "event_id principal_digest tenant_digest client_digest argument_digest telemetry_policy_digest";
    let events = [
        with(interaction, shared, uuid),
        with(step, shared, uuid),
        with(mcp, digests, &digest),
        security_event(uuid, "standard"),
    ];
    for redactor in ["", "content = 'keep'", "profile = 'recursive-v2'"] {
        let project = Project::new(&format!(
            r#"
            sources.app = {{ type = "file", include = ["in.ndjson"] }}
            sinks.out = {{ type = "file", inputs = ["after"], path = "out.ndjson" }}
            transforms.before = {{ type = "schema-validator", inputs = ["app"], builtin_schemas = "*" }}
            transforms.after = {{ type = "schema-validator", inputs = ["redact"], builtin_schemas = "*" }}
            [transforms.redact]
            type = "redactor"
            inputs = ["before"]
            {redactor}
            "#
        ));
        project.write(
            "in.ndjson",
            events.iter().map(|event| format!("{event}\n")).collect::<String>(),
        );
        let summary = project.run_once().stderr;
        assert_eq!(project.events("out.ndjson").len(), events.len(), "{redactor}: {summary}");
    }
}
