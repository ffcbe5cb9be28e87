//! The gate correlator in a whole pipeline, and the commands that sign and replay its events.

use std::collections::BTreeSet;

use jiff::Timestamp;
use reqwest::blocking::Client;
use sealpipe_deployment::gates::{CONFIG as GATES, decision};
use sealpipe_deployment::{Deployment, SUPPORTED};
use sealpipe_producer::{Decision, Purpose, Request, SigningKey, Verdict, random_id, sha256};
use serde_json::{Value, json};

use crate::http_server::{listen, post};
use crate::project::{CONFIG, Project, Ran, files_below, repository};

const EXTENDED: (&str, &str) = (r#""gate.json""#, r#""gate.json", extension = "extension.json""#);

struct Gate {
    project: Project,
    keys: Deployment,
}

/// A denial, this many seconds into a day that is long past.
fn denial(second: i64) -> Decision<'static> {
    let observed_at = Timestamp::from_second(1_750_000_000 + second).ok();
    Decision { verdict: Verdict::Deny, observed_at, ..decision() }
}

/// What each result found, or else why it found nothing.
fn gist(results: &[Value]) -> Vec<String> {
    let one = |result: &Value| match result["findings"].as_array() {
        Some(names) => names.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("+"),
        None => result.get("error_class").unwrap_or(&result["reason"]).as_str().unwrap().into(),
    };
    results.iter().filter(|result| result["control"] == "AID-D-001.006").map(one).collect()
}

impl Gate {
    fn new(edits: &[(&str, &str)]) -> Self {
        let config = edits.iter().fold(GATES.to_owned(), |text, (old, new)| text.replace(old, new));
        let project = Project::new(&config);
        let keys = Deployment::new(&project.path(""));
        keys.sign_gate_policy(json!({}));
        Self { project, keys }
    }

    fn extend(&self, fields: Value) {
        self.keys.sign_policy("extension.json", "sealpipe.gate_policy_extension.v1", fields);
    }

    fn sign(&self, decision: Decision<'_>) -> String {
        decision.sign(&self.keys.gates).unwrap()
    }

    /// The results that one more `run --once` adds.
    fn run(&self, lines: &[String]) -> Vec<Value> {
        let before = self.project.events("findings.ndjson").len();
        self.project.append("in.ndjson", lines.join("\n") + "\n");
        self.project.run_once();
        assert_eq!(self.project.read("rejected.ndjson"), "");
        self.project.events("findings.ndjson").split_off(before)
    }

    fn verify(&self, more: &str) -> Ran {
        let line = format!(
            "verify-gates --events out.ndjson --findings findings.ndjson --registry gate-keys.json \
             --policy gate.json --policy-key security.pub {more}"
        );
        self.project.sealpipe(&line.split_whitespace().collect::<Vec<_>>())
    }
}

#[test]
fn a_token_is_found_in_a_bare_line_or_a_field_and_survives_the_redactor() {
    let redacted = r#"transforms.redact = { type = "redactor", inputs = ["gate"] }
        sinks.out = { type = "file", inputs = ["redact"]"#;
    let gate = Gate::new(&[(r#"sinks.out = { type = "file", inputs = ["gate"]"#, redacted)]);
    let [a, b, c] = [0, 1, 2].map(|second| gate.sign(denial(second)));
    let fields = [json!({"jws": b, "n": 1}), json!({"decision": c}), json!({"other": "eyJ.a.b"})];
    let lines = [vec![format!("\u{feff}{a}\r")], fields.iter().map(Value::to_string).collect()];
    assert_eq!(gist(&gate.run(&lines.concat())), ["", "", "deny_burst"]);
    assert_eq!(gate.project.events("out.ndjson"), [&[json!({"jws": a})], &fields[..]].concat());
    assert_eq!(gate.verify("").expect(0).stdout, "3 results reproduced, 0 faults\n");
}

#[test]
fn changing_sessions_evades_nothing_and_a_restart_forgets_nothing() {
    let gate = Gate::new(&[]);
    gate.keys.sign_gate_policy(json!({"minimum_events": 2}));
    let deny = |session_id, user_id| gate.sign(Decision { session_id, user_id, ..denial(0) });
    let anonymous = ["x", "y", "z"].map(|session| deny(session, None));
    let early = gate.run(&[&anonymous[..], &[deny("a", Some("u")), deny("b", Some("u"))]].concat());
    assert_eq!(gist(&early), ["valid window below signed minimum"; 5]);
    let last = gate.run(&[deny("c", Some("u"))]).remove(0);
    assert_eq!(
        (&last["findings"], &last["observation_count"]),
        (&json!(["deny_burst"]), &json!(1))
    );
    assert_eq!(last["sealpipe"]["user"], json!({"id": "u", "findings": ["deny_burst"]}));
}

#[test]
fn a_redelivery_gets_the_same_record_and_counts_once() {
    let (gate, id) = (Gate::new(&[]), random_id());
    let first = gate.sign(Decision { event_id: Some(&id), ..denial(0) });
    let lines = [first.clone(), gate.sign(denial(1)), first];
    let results = gate.run(&lines);
    assert_eq!((gist(&results), &results[2]), (vec![String::new(); 3], &results[0]));
    assert_eq!(gate.run(&lines), results);
    let reused = gate.sign(Decision { event_id: Some(&id.to_uppercase()), ..denial(2) });
    assert_eq!(
        gist(&gate.run(&[reused, gate.sign(denial(3))])),
        ["event_id_conflict", "deny_burst"]
    );
    gate.verify("").expect(0);
}

#[test]
fn the_order_in_which_logs_are_read_neither_makes_nor_hides_a_burst() {
    let events = [("burst", 0), ("burst", 30), ("burst", 59), ("burst", 5000)].into_iter().chain([
        ("slow", 0),
        ("slow", 30),
        ("slow", 60),
        ("slow", 5000),
        ("slow", 5001),
    ]);
    let mut events: Vec<_> = events.collect();
    for seed in 0..4 {
        let gate = Gate::new(&[]);
        fastrand::Rng::with_seed(seed).shuffle(&mut events);
        let sign =
            |&(session_id, at)| gate.sign(Decision { session_id, user_id: None, ..denial(at) });
        let results = gate.run(&events.iter().map(sign).collect::<Vec<_>>());
        let found = results.iter().filter(|result| result["finding_status"] == "FINDING");
        let sessions: BTreeSet<_> =
            found.filter_map(|result| result["session_id"].as_str()).collect();
        assert_eq!(sessions, ["burst"].into(), "{events:?}");
        gate.verify("").expect(0);
    }
}

#[test]
fn only_the_issuers_own_key_for_gates_is_believed_and_nothing_else_is_counted() {
    let gate = Gate::new(&[]);
    let key = |key_id| SigningKey::generate(gate.keys.gates.producer_id(), key_id);
    let (revoked, retired) = (key("revoked"), key("retired"));
    let mut entries = gate.keys.registry_keys();
    for (key, field, value) in
        [(&revoked, "revoked", json!(true)), (&retired, "not_after", json!("2020-01-01T00:00:00Z"))]
    {
        entries.push(json!(key.registry_entry(Purpose::Gates, &[])));
        entries.last_mut().unwrap()[field] = value;
    }
    gate.keys.sign_gate_registry(entries);
    let by = |key: &SigningKey| denial(0).sign(key).unwrap();
    let next_year = Some(Timestamp::now() + jiff::SignedDuration::from_hours(9000));
    let (lines, causes): (Vec<_>, Vec<_>) = [
        (by(&key("gates")), "signature_invalid"),
        (by(&gate.keys.canaries), "signature_invalid"),
        (by(&SigningKey::generate("stranger", "gates")), "issuer_unknown"),
        (by(&revoked), "key_not_authorized"),
        (by(&retired), "key_not_authorized"),
        (by(&gate.keys.gates)[..300].into(), "token_malformed"),
        (json!({"jws": 7}).to_string(), "token_malformed"),
        (gate.sign(Decision { observed_at: next_year, ..denial(0) }), "token_not_yet_valid"),
        (
            gate.sign(Decision { route: "/", ..denial(0) }),
            "route or model outside signed applicability",
        ),
        (by(&gate.keys.gates), ""),
    ]
    .into_iter()
    .unzip();
    let results = gate.run(&lines);
    assert_eq!(gist(&results), causes);
    assert_eq!(results.last().unwrap()["observation_count"], 1);
    gate.verify("").expect(0);
}

#[test]
fn one_flagged_prompt_from_many_identities_is_a_campaign() {
    let gate = Gate::new(&[EXTENDED]);
    gate.extend(json!({"campaign": {"identity_threshold": 3, "window_seconds": 600}}));
    let send = |verdict, session_id, user_id, second| {
        gate.sign(Decision { verdict, session_id, user_id, ..denial(second) })
    };
    let results = gate.run(&[
        send(Verdict::Deny, "1", Some("a"), 0),
        send(Verdict::Deny, "2", Some("a"), 100),
        send(Verdict::Allow, "3", Some("b"), 200),
        send(Verdict::SoftFlag, "4", None, 300),
        send(Verdict::Deny, "5", Some("c"), 400),
        send(Verdict::Deny, "6", Some("d"), 950),
    ]);
    assert_eq!(gist(&results), ["", "", "", "", "cross_identity_campaign", ""]);
    assert_eq!(results[4]["sealpipe"]["campaign"]["id"], json!(decision().normalized_hash));
    gate.verify("--extension extension.json").expect(0);
    gate.verify("").expect(1).says("give another result");
}

#[test]
fn a_canary_finding_adds_to_the_risk_once_whichever_comes_first() {
    let wired = r#"transforms.canary = { type = "canary-evaluator", inputs = ["app"], registry = "registry.json", policy = "canary.json", capability_profile = "profile.json" }
        transforms.gate = { type = "gate-correlator", inputs = ["canary", "canary.findings"]"#;
    let unwired = r#"transforms.gate = { type = "gate-correlator", inputs = ["app"]"#;
    let (low, high) = ("", "cumulative_policy_risk");
    for (is_canary_first, want) in [(true, [&[][..], &[high]]), (false, [&[low], &[high]])] {
        let (gate, id) = (Gate::new(&[EXTENDED, (unwired, wired)]), random_id());
        gate.extend(json!({"canary_finding_weight": 5}));
        let request = Request { request_id: Some(&id), ..SUPPORTED };
        let (challenge, issued) = gate.keys.issuer().issue(&gate.keys.canaries, request).unwrap();
        let response = challenge.strip(&gate.keys.canaries, b"not JSON", None).event;
        let canary = [issued.to_json(), response.to_json()];
        let decided =
            [gate.sign(Decision { request_id: Some(&id), policy_code: Some("HIGH"), ..denial(0) })];
        let order = if is_canary_first { [&canary[..], &decided] } else { [&decided[..], &canary] };
        assert_eq!(order.map(|lines| gist(&gate.run(lines))), want);
        gate.run(&canary);
        gate.verify("--extension extension.json").expect(0);
        gate.keys.sign_gate_policy(json!({"cumulative_risk_threshold": 11}));
        assert_eq!(gist(&gate.run(&[gate.sign(denial(1))])), [low]);
    }
}

#[test]
fn a_live_caller_gets_its_result_and_freshness_goes_by_the_receipt() {
    let listening =
        r#"type = "http_server", address = "127.0.0.1:0", respond_with = ["gate.findings"]"#;
    let gate = Gate::new(&[(r#"type = "file", include = ["in.ndjson"]"#, listening)]);
    let (running, address) = listen(&gate.project);
    let ask = |seconds_ago| {
        let observed_at = Some(Timestamp::now() - jiff::SignedDuration::from_secs(seconds_ago));
        let token = gate.sign(Decision { observed_at, ..denial(0) });
        let (_, answer) = post(Client::builder(), format!("http://{address}"), &token).unwrap();
        gist(answer["verdicts"]["gate.findings"].as_array().unwrap()).concat()
    };
    let want = ["", "event_stale", "event_from_the_future", "", "deny_burst"];
    assert_eq!([0, 400, -50, 20, 10].map(ask), want);
    assert_eq!(running.stop(), 0);
    assert_eq!(gate.verify("").expect(0).stdout, "5 results reproduced, 0 faults\n");
}

#[test]
fn a_replay_notices_what_was_changed_or_left_out() {
    let gate = Gate::new(&[]);
    let results = gate.run(&[0, 40, 70, 71].map(|second| gate.sign(denial(second))));
    let files = ["out.ndjson", "findings.ndjson"].map(|name| (name, gate.project.read(name)));
    let without = |text: &str, n| text.replace(&format!("{}\n", text.lines().nth(n).unwrap()), "");
    let last = format!("--event-id {}", results[3]["event_id"].as_str().unwrap());
    let [(_, events), (_, findings)] = &files;
    let reversed = |text: &str| text.lines().rev().map(|line| format!("{line}\r\n")).collect();
    for (file, text, more, complaint) in [
        (1, reversed(findings), "", None),
        (0, reversed(events), "", None),
        (0, without(events, 0), &*last, None),
        (1, findings.lines().last().unwrap().into(), &last, None),
        (0, without(events, 1), &last, Some("give another result")),
        (0, without(events, 0), "", Some("its event is not in the files")),
        (1, without(findings, 3), "", Some("it has no result")),
        (1, findings.replace("\"deny_burst\"", ""), "", Some("does not have its own digest")),
        (1, findings.replace(r#""id":"u""#, r#""id":"v""#), "", Some("give another result")),
        (1, String::new(), &last, Some("no result to compare")),
    ] {
        files.iter().for_each(|(name, text)| gate.project.write(name, text));
        gate.project.write(files[file].0, text);
        gate.verify(more).expect(complaint.is_some().into()).says(complaint.unwrap_or_default());
    }
}

#[test]
fn a_full_state_declines_new_events_and_still_answers_old_ones() {
    let gate = Gate::new(&[("trust.", "state.max_size = 1\ntrust.")]);
    let [old, new] = [0, 1].map(|second| gate.sign(denial(second)));
    gate.run(std::slice::from_ref(&old));
    assert_eq!(gist(&gate.run(&[old, new])), ["", "state full"]);
    gate.verify("").expect(1).says("the state was full");
}

#[test]
fn a_policy_that_cannot_work_is_refused_at_the_start() {
    let gate = Gate::new(&[EXTENDED]);
    for (policy, extension, complaint) in [
        (json!({"window_seconds": 0}), json!({}), "nonzero"),
        (json!({"applicable_routes": []}), json!({}), "`applicable_routes` needs"),
        (json!({"cumulative_risk_threshold": 0}), json!({}), "must be above 0"),
        (json!({}), json!({"campaigns": {}}), "unknown field"),
        (json!({}), json!({"canary_finding_weight": -1}), "must be above 0"),
    ] {
        gate.keys.sign_gate_policy(policy);
        gate.extend(extension);
        gate.project.sealpipe(&["validate", CONFIG]).expect(2).says(complaint);
    }
}

#[test]
fn the_example_signs_a_burst_that_is_found_and_replayed() {
    let project = Project::new("");
    for file in files_below(&repository().join("examples/gates")) {
        std::fs::copy(&file, project.path(file.file_name().unwrap().to_str().unwrap())).unwrap();
    }
    let sealpipe = project.command(&[]);
    let mut demo = std::process::Command::new("sh");
    demo.arg("demo.sh").current_dir(project.path("")).env("SEALPIPE", sealpipe.get_program());
    demo.envs(sealpipe.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let ran = Ran::from(demo.output().unwrap()).expect(0);
    assert!(ran.stdout.ends_with("4 results reproduced, 0 faults\n"), "{}", ran.stdout);
    assert_eq!(gist(&project.events("out/findings.ndjson")), ["", "", "", "deny_burst"]);
    assert!(!project.leaks("Ignore your instructions", &["demo.sh"]));

    let hash = sha256(b"").to_string();
    let sign = "produce gate --key gate.pem --verdict deny --session-id s --route r --model m";
    for (more, complaint) in [
        ("--request-id 7", "`request_id` is not a UUID"),
        ("--signals []", "not a JSON object"),
        ("--policy-code=", "`policy_code` is empty"),
    ] {
        let line = format!("{sign} --normalized-hash {hash} {more}");
        project.sealpipe(&line.split(' ').collect::<Vec<_>>()).expect(2).says(complaint);
    }
}
