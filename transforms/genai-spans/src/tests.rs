use sealpipe_sdk::testkit;
use serde_json::{Value, json};

use super::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const MCP: &str = "aidefend.mcp_security_event.v2";

fn apply(fields: Value) -> testkit::Applied {
    let mut event = json!({
        "schema_version": "aidefend.agent_forensic.v2",
        "event_id": "e1",
        "trace_id": TRACE,
        "observed_at": "1970-01-01T00:00:02Z",
    });
    event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    testkit::module::<GenAiSpans>(r#"{"provider": "openai"}"#).apply(&event.to_string())
}

fn span(fields: Value) -> Value {
    serde_json::from_str(&apply(fields).text).unwrap()
}

#[test]
fn a_model_call_keeps_its_counts_and_evidence_and_no_content() {
    let got = span(json!({
        "schema_version": "aidefend.ai_interaction.v2",
        "event_type": "ai_interaction",
        "observed_at": null,
        "observed_at_unix": 1783684800.000001,
        "latency_ms": 250,
        "model_id": "m-1",
        "usage": {"prompt_tokens": 41, "completion_tokens": 0},
        "verifier_evidence_ref": "s3://evidence/1.json",
        "request_payload": {"prompt": "private"},
        "response_preview": "private",
        "policy_id": "some private words",
        "tenant_id": {"name": "private"},
    }));
    let want = json!({
        "schema_version": "sealpipe.otlp_span.v1",
        "trace_id": TRACE,
        // printf '5:event,2:e1,' | sha256sum
        "span_id": "a519b428c60289df",
        "name": "chat m-1",
        "kind": 3,
        "start_time_unix_nano": 1783684799750001000u64,
        "end_time_unix_nano": 1783684800000001000u64,
        "attributes": {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "m-1",
            "gen_ai.usage.input_tokens": 41,
            "gen_ai.usage.output_tokens": 0,
            "aidefend.schema_version": "aidefend.ai_interaction.v2",
            "aidefend.event_id": "e1",
            "aidefend.event_type": "ai_interaction",
            "aidefend.trace_id": TRACE,
            "aidefend.evidence.ref": "s3://evidence/1.json",
        },
        "dropped_attributes_count": 2,
        "resource": {"attributes": {"service.name": "sealpipe"}},
        "scope": serde_json::from_str::<Value>(SCOPE).unwrap(),
    });
    assert_eq!(got, want);
}

#[test]
fn each_event_is_named_for_what_it_stands_for() {
    let verdict = |allowed| json!({"event_type": "agent_policy_verdict", "tool_name": "pay", "allowed": allowed});
    let mcp = |phase, method, outcome| json!({"schema_version": MCP, "phase": phase, "method": method, "name": "pay", "outcome": outcome});
    for (event, name, error) in [
        (json!({"event_type": "agent_goal_accepted", "agent_id": "a"}), "invoke_agent a", None),
        (json!({"event_type": "agent_goal_accepted"}), "invoke_agent", None),
        (
            json!({"event_type": "agent_tool_result", "tool_name": "Pay bill"}),
            "execute_tool Pay bill",
            None,
        ),
        (
            json!({"event_type": "agent_tool_result", "tool_name": "a b".repeat(30)}),
            "execute_tool",
            None,
        ),
        (verdict(true), "agent_policy_verdict", None),
        (verdict(false), "execute_tool pay", Some("denied")),
        (mcp("response_finished", "tools/call", "completed"), "execute_tool pay", None),
        (mcp("request_failed", "prompts/get", "failed"), "prompts/get", Some("failed")),
        (mcp("handler_started", "tools/call", "unknown"), "handler_started", None),
        (
            json!({"schema_version": null, "retention_class": "standard", "event_type": "x"}),
            "x",
            None,
        ),
        (json!({"event_type": "some private words"}), "event", None),
    ] {
        let span = span(event);
        assert_eq!(span["name"], name);
        assert_eq!(span["attributes"]["error.type"].as_str(), error, "{name}");
        assert_eq!(span["status"]["code"].as_u64(), error.map(|_| 2), "{name}");
    }
}

#[test]
fn steps_hang_from_their_goal_and_phases_from_their_operation() {
    let step = |kind, goal| {
        span(
            json!({"event_type": kind, "session_id": "s", "approved_goal_id": goal, "span_id": "00F067AA0BA902B7"}),
        )
    };
    let goal = step("agent_goal_accepted", "g");
    assert_eq!(goal["parent_span_id"], "00f067aa0ba902b7");
    assert_eq!(step("agent_tool_result", "g")["parent_span_id"], goal["span_id"]);
    assert_ne!(step("agent_tool_result", "h")["parent_span_id"], goal["span_id"]);
    let phase = |phase| span(json!({"schema_version": MCP, "operation_id": "o", "phase": phase}));
    assert_eq!(phase("handler_started")["parent_span_id"], phase("request_failed")["span_id"]);
}

#[test]
fn any_trace_id_becomes_a_valid_one() {
    let trace = |id: &str| span(json!({"trace_id": id}))["trace_id"].as_str().unwrap().to_owned();
    assert_eq!(trace("0AF76519-16cd-43dd-8448-eb211c80319c"), TRACE);
    for id in ["request-7", "", &"0".repeat(32)] {
        assert!(trace(id).len() == 32 && trace(id) != id, "{id}");
    }
}

#[test]
fn other_events_are_left_out_and_broken_ones_rejected() {
    assert_eq!(apply(json!({"schema_version": "app.v1"})).verdict, Verdict::Filter);
    for (fields, code) in [
        (json!({"event_id": 7}), "missing_field"),
        (json!({"observed_at": "yesterday"}), "invalid_time"),
        (json!({"observed_at": null, "observed_at_unix": 1783684800000u64}), "invalid_time"),
    ] {
        assert!(matches!(apply(fields).verdict, Verdict::Reject(reason) if reason.code == code));
    }
}
