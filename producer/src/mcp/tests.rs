use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use sealpipe_evidence::mcp::SecurityEvent;
use serde_json::{Value, json};

use super::*;

#[derive(Clone, Default)]
struct Memory(Arc<(Mutex<Vec<Value>>, AtomicBool)>);

impl Spool for Memory {
    fn append(&self, line: &[u8]) -> Result<(), Unwritten> {
        self.0.0.lock().unwrap().push(serde_json::from_slice(line).unwrap());
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        if self.0.1.load(Ordering::Relaxed) {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }
}

impl Memory {
    fn telemetry(&self, required: &[Phase]) -> Telemetry {
        let policy = TelemetryPolicy::built_in(required).unwrap();
        Telemetry::new(DigestKey::new("k1", &[7; 32]).unwrap(), policy, self.clone(), |_| {})
    }

    fn column(&self, field: &str) -> Value {
        self.0.0.lock().unwrap().iter().map(|event| event[field].clone()).collect()
    }
}

fn begin(telemetry: &Telemetry, name: &str) -> Result<Operation, Refusal> {
    telemetry.begin(Request {
        ingress: &ingress(),
        transport: Transport::Stdio,
        server_version: "1.0.0-rc.1",
        caller: telemetry.caller("raw-user", "raw-tenant", "raw-client"),
        method: "tools/call",
        name: Some(name),
        id: telemetry.key().of(Request::ID, &"raw-id"),
        arguments: telemetry.key().of(Request::ARGUMENTS, &json!({"raw-amount": 0.5})),
    })
}

#[test]
fn all_nine_phases_are_written_with_no_raw_value() {
    let spool = Memory::default();
    let telemetry = spool.telemetry(&[Phase::BackendEffectStarted]);
    let (operation, none) = (begin(&telemetry, "pay-out").unwrap(), Fields::default());
    let handles = Fields { task_id: Some("raw-task-1"), subscription_id: Some("raw-sub"), ..none };
    operation.emit(Phase::AdmissionDecided, "admission", none).unwrap();
    operation.emit(Phase::HandlerStarted, "handler", none).unwrap();
    assert_eq!(operation.effect("raw-effect", || Ok::<_, ()>(5)), Ok(Ok(5)));
    operation.emit(Phase::TaskStateChanged, "task", handles).unwrap();
    operation.emit(Phase::SubscriptionStateChanged, "subscription", handles).unwrap();
    operation.finish(Outcome::Completed, handles);
    begin(&telemetry, "pay-out").unwrap().fail(Outcome::Failed, "Timeout");

    assert_eq!(spool.column("sequence"), json!([1, 2, 3, 4, 5, 6, 7, 8, 1, 2]));
    let events = spool.0.0.lock().unwrap();
    let phases: std::collections::BTreeSet<_> =
        events.iter().map(|event| event["phase"].as_str()).collect();
    assert_eq!(phases.len(), 9);
    for event in events.iter() {
        let mut fields: Vec<_> = event.as_object().unwrap().keys().collect();
        fields.sort();
        assert_eq!(fields, SecurityEvent::FIELDS);
        assert!(!event.to_string().contains("raw-") && event["argument_digest"].is_string());
        let identity = json!({"transitionKey": event["transition_key"], "phase": event["phase"], "operationId": event["operation_id"]});
        assert_eq!(event["event_id"], json!(telemetry.key().of("event_id", &identity)));
    }
}

#[test]
fn text_has_the_digest_of_its_canonical_form() {
    let key = DigestKey::new("k1", &[7; 32]).unwrap();
    let text: String = ('\0'..='\u{a0}').chain(['\u{2028}', '😀']).collect();
    assert_eq!(Some(key.of_text("task", &text)), key.of("task", &text));
}

#[test]
fn an_effect_runs_only_after_a_required_event_is_durable() {
    for (required, runs, phases) in [
        (&[][..], true, json!(["unknown", "unknown", "completed", "unknown"])),
        (&[Phase::BackendEffectStarted], false, json!(["unknown", "unknown", "denied", "unknown"])),
        (&[Phase::RequestReceived], false, json!(["unknown", "denied"])),
    ] {
        let (spool, mut has_run) = (Memory::default(), false);
        spool.0.1.store(true, Ordering::Relaxed);
        let telemetry = spool.telemetry(required);
        let run = || Ok::<_, ()>(std::mem::replace(&mut has_run, true));
        let result = begin(&telemetry, "pay").and_then(|operation| operation.effect("e", run));
        assert_eq!((has_run, result.is_ok()), (runs, runs), "{required:?}");
        assert_eq!(spool.column("outcome"), phases, "{required:?}");
        assert_eq!(telemetry.health().blocked, u64::from(!runs));
    }
}

#[test]
fn a_repeat_writes_nothing_and_a_changed_one_is_refused() {
    let spool = Memory::default();
    let telemetry = spool.telemetry(&[]);
    let operation = begin(&telemetry, "pay").unwrap();
    let emit = |policy_decision| {
        operation.emit(
            Phase::AdmissionDecided,
            "a",
            Fields { policy_decision, ..Fields::default() },
        )
    };
    assert_eq!([emit(PolicyDecision::Allow), emit(PolicyDecision::Allow)], [Ok(()), Ok(())]);
    assert!(matches!(emit(PolicyDecision::Deny), Err(Refusal::Misuse(_))));
    assert_eq!(spool.column("sequence"), json!([1, 2]));
    assert_eq!(telemetry.health(), Health { written: 2, rejected: 1, ..Health::default() });
}

#[test]
fn neither_odd_values_nor_a_panic_lose_the_terminal_event() {
    let spool = Memory::default();
    let telemetry = spool.telemetry(&[]);
    let disable_generations = &[
        DisableGeneration { kind: "tool", generation: 2 },
        DisableGeneration { kind: "Bad", generation: 0 },
    ];
    for name in ["", "a\nb", &"n".repeat(129)] {
        let fields = Fields { disable_generations, task_id: Some(name), ..Fields::default() };
        begin(&telemetry, name).unwrap().finish(Outcome::Completed, fields);
    }
    assert_eq!(spool.column("name").to_string().matches("hmac-sha256:").count(), 6);
    assert_eq!(spool.column("disable_generations")[5], json!([{"kind": "tool", "generation": 2}]));
    let panics = move || {
        let _operation = begin(&telemetry, "pay");
        panic!("in the handler");
    };
    assert!(std::thread::spawn(panics).join().is_err());
    assert_eq!(spool.column("error_class")[7], "panic");
}

#[test]
fn a_policy_may_require_only_phases_that_can_block() {
    assert!(TelemetryPolicy::built_in(&[Phase::HandlerStarted]).is_ok());
    assert!(TelemetryPolicy::built_in(&[Phase::BackendEffectFinished]).is_err());
}

#[test]
fn a_journal_keeps_lines_through_an_outage_up_to_its_bound() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path().join("log");
    let journal = Journal::open(&dir, "events", |_| {}).unwrap();
    fs::remove_dir(&dir).unwrap();
    let line = "x".repeat((1 << 20) - 1) + "\n";
    for _ in 0..8 {
        assert!(matches!(journal.append(line.as_bytes()), Err(Unwritten::Delayed(_))));
    }
    assert!(matches!(journal.append(b"lost\n"), Err(Unwritten::Dropped(_))));
    fs::create_dir(&dir).unwrap();
    journal.append(b"last\n").unwrap();
    let only_file = || fs::read_dir(&dir).unwrap().next().unwrap().unwrap().path();
    assert!(fs::read_to_string(only_file()).unwrap() == line.repeat(8) + "last\n");

    journal.sync().unwrap();
    fs::remove_file(only_file()).unwrap();
    journal.append(b"after\n").unwrap();
    journal.sync().or_else(|_| journal.sync()).unwrap();
    assert_eq!(fs::read_to_string(only_file()).unwrap(), "after\n");
}
