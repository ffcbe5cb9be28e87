use sealpipe_sdk::testkit::{self, Harness};
use serde_json::{Value, json};

use super::*;
use crate::operations::MAX_EVENTS;

type Module = Harness<Stateful<McpReconciler>>;

fn listed(operation: &str) -> Value {
    json!({"schema_version": "sealpipe.mcp_ingress.v1", "operation_id": operation, "trace_id": "t"})
}

fn event(operation: &str, sequence: usize, phase: &str) -> Value {
    json!({
        "schema_version": "aidefend.mcp_security_event.v2", "event_id": format!("{operation}{sequence}{phase}"),
        "operation_id": operation, "trace_id": "t", "sequence": sequence, "phase": phase,
    })
}

fn with(mut event: Value, field: &str, value: impl Into<Value>) -> Value {
    event[field] = value.into();
    event
}

/// An ingress record, and a start and a finish around these phases.
fn operation(id: &str, phases: &[&str]) -> Vec<Value> {
    let phases = ["request_received"].iter().chain(phases).chain(&["response_finished"]);
    let events = phases.enumerate().map(|(at, phase)| event(id, at + 1, phase));
    [listed(id)].into_iter().chain(events).collect()
}

/// Each result as "operation revision status violations", once the input has ended.
fn results(module: &mut Module, records: &[Value]) -> Vec<String> {
    let mut emitted: Vec<_> =
        records.iter().flat_map(|record| module.apply(&record.to_string()).emitted).collect();
    emitted.extend(module.fire_timers());
    let brief = |(_, json): (_, String)| {
        let result: Value = serde_json::from_str(&json).unwrap();
        let fields = ["operation_id", "revision", "control_status", "violations"];
        fields.map(|field| result[field].to_string().replace('"', "")).join(" ")
    };
    let mut results: Vec<_> = emitted.into_iter().map(brief).collect();
    results.sort();
    results
}

#[test]
fn a_result_is_the_same_in_either_order_of_delivery() {
    let whole = operation("a", &["handler_started"]);
    let plus = |extra| [&whole[..], &[extra]].concat();
    let effects = ["backend_effect_finished", "backend_effect_started"];
    for (mut records, want) in [
        (whole.clone(), "PASS []"),
        (plus(with(whole[2].clone(), "stamp", 1)), "PASS []"),
        (plus(with(whole[2].clone(), "sequence", 2.0)), "PASS []"),
        (plus(with(whole[2].clone(), "outcome", "failed")), "FAIL [conflicting_duplicate]"),
        (plus(with(listed("a"), "trace_id", "u")), "FAIL [trace_mismatch]"),
        (plus(event("a", 4, "request_failed")), "FAIL [multiple_terminals]"),
        (plus(event("a", 2, "admission_decided")), "FAIL [sequence_conflict]"),
        (plus(event("a", usize::MAX, "handler_started")), "FAIL [phase_order,sequence_gap]"),
        (whole[..1].into(), "INSUFFICIENT_DATA [missing_operation]"),
        (whole[1..].into(), "INSUFFICIENT_DATA [unknown_operation]"),
        (whole[..3].into(), "INSUFFICIENT_DATA [missing_terminal]"),
        (operation("a", &effects), "INSUFFICIENT_DATA [unmatched_backend_effect]"),
    ] {
        for _ in 0..2 {
            assert_eq!(results(&mut testkit::module("{}"), &records), [format!("a 1 {want}")]);
            records.reverse();
        }
    }
}

#[test]
fn late_records_revise_a_result_and_a_replay_repeats_it() {
    let (module, whole) = (&mut testkit::module("{}"), operation("a", &[]));
    assert_eq!(results(module, &whole[..2]), ["a 1 INSUFFICIENT_DATA [missing_terminal]"]);
    assert_eq!(results(module, &whole[2..]), ["a 2 PASS []"]);
    assert_eq!(results(module, &whole), ["a 2 PASS []"]);
    assert_eq!(
        results(module, &[event("a", 3, "request_failed")]),
        ["a 3 FAIL [multiple_terminals]"]
    );
}

#[test]
fn a_task_or_subscription_is_open_until_any_operation_ends_it() {
    for kind in ["task", "subscription"] {
        let naming = |id, phases: &[&str], outcome| {
            let mut records = operation(id, phases);
            records[2][format!("{kind}_id_digest")] = "d".into();
            records[2]["outcome"] = Value::from(outcome);
            records
        };
        let phase = format!("{kind}_state_changed");
        let ended = naming("b", &[&phase], "cancelled");
        for opened in [naming("a", &[&phase], "unknown"), naming("a", &[], "completed")] {
            let module = &mut testkit::module("{}");
            let left_open = format!("a 1 INSUFFICIENT_DATA [{kind}_left_open]");
            assert_eq!(results(module, &opened), [&left_open, "a 1 PASS []"]);
            assert_eq!(results(module, &ended), ["a 2 PASS []", "b 1 PASS []"]);
            let backwards = [ended.clone(), opened].concat();
            assert_eq!(
                results(&mut testkit::module("{}"), &backwards),
                ["a 1 PASS []", "b 1 PASS []"]
            );
        }
    }
}

#[test]
fn what_cannot_be_judged_never_passes() {
    let long = operation("a", &["handler_started"; MAX_EVENTS]);
    let want = ["a 1 INSUFFICIENT_DATA [missing_terminal]"];
    assert_eq!(results(&mut testkit::module("{}"), &long), want);
    for (field, value) in
        [("phase", json!("other")), ("sequence", json!(1.5)), ("trace_id", json!(null))]
    {
        let record = with(event("a", 1, "request_received"), field, value);
        assert_eq!(results(&mut testkit::module("{}"), &[record]), ["a 1 ERROR []"], "{field}");
    }
}
