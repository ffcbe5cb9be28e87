//! The rules that both detectors follow, on state that outlives the process.

use sealpipe_deployment::{CONFIG as DETECTORS, Deployment, SUPPORTED};
use sealpipe_producer::{Assembly, Conversation, NewTurn, Request, Role, SigningKey};
use serde_json::{Value, json};

use crate::project::{CONFIG, Project, Running};

pub struct Site {
    pub project: Project,
    pub keys: Deployment,
}

impl Site {
    pub fn new() -> Self {
        Self::with(|config| config.into())
    }

    pub fn with(edit: impl FnOnce(&str) -> String) -> Self {
        let project = Project::new(&edit(DETECTORS));
        project.write("in.ndjson", "");
        Self { keys: Deployment::new(&project.path("")), project }
    }

    /// Each turn, and then a manifest of them all.
    pub fn conversation(&self, id: &str, turns: usize) -> Vec<Value> {
        let mut conversation = Conversation::new(id);
        let turn =
            |n| {
                json!(conversation.turn(
                    &self.keys.turns,
                    NewTurn::text(Role::User, &format!("private words {n}"))
                ))
            };
        let mut events: Vec<_> = (0..turns).map(turn).collect();
        events.push(self.manifest(&conversation));
        events
    }

    pub fn manifest(&self, conversation: &Conversation) -> Value {
        json!(conversation.manifest(&self.keys.manifests, Assembly::default()).unwrap())
    }

    /// The issue, and a response whose answer is `answer` with any `{}` replaced by the value.
    pub fn canary(&self, request: Request<'_>, answer: &str) -> [Value; 2] {
        let (challenge, issue) = self.keys.issuer().issue(&self.keys.canaries, request).unwrap();
        let reply = json!({"answer": answer.replace("{}", challenge.value()), "_integrity_challenge": challenge.value()});
        [
            json!(issue),
            json!(challenge.strip(&self.keys.canaries, reply.to_string().as_bytes(), None).event),
        ]
    }

    pub fn append<'a>(&self, events: impl IntoIterator<Item = &'a Value>) {
        self.project.append(
            "in.ndjson",
            events.into_iter().map(|event| format!("{event}\n")).collect::<String>(),
        );
    }

    /// The findings that one more `run --once` adds.
    pub fn run<'a>(&self, events: impl IntoIterator<Item = &'a Value>) -> Vec<Value> {
        self.append(events);
        self.project.write("findings.ndjson", "");
        self.project.run_once();
        assert_eq!(self.project.read("rejected.ndjson"), "", "no event made a detector fail");
        self.project.events("findings.ndjson")
    }

    pub fn reasons<'a>(&self, events: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
        self.run(events)
            .iter()
            .map(|finding| finding["reason"].as_str().unwrap().to_owned())
            .collect()
    }

    fn start_and_wait_for(&self, delivered: usize) -> Running {
        let running = self.project.start();
        self.project.wait_for_lines("out.ndjson", delivered);
        running
    }
}

pub fn edited(event: &Value, pointer: &str, value: impl Into<Value>) -> Value {
    let mut event = event.clone();
    *event.pointer_mut(pointer).unwrap() = value.into();
    event
}

#[test]
fn content_and_challenge_values_reach_no_sink_and_no_state() {
    let site = Site::new();
    let (mut events, [issue, mut response]) =
        (site.conversation("c", 2), site.canary(SUPPORTED, "it is {}"));
    let value = response["value"].as_str().unwrap().to_owned();
    response["debug"] = json!({"prompt": [format!("return {value}")]});
    let bystander = json!({"event_type": "other", "content": "kept", "value": 1});
    events.extend([issue, response, bystander.clone()]);

    let findings = site.run(&events);
    assert_eq!(findings.len(), 2);
    assert!(
        !site.project.leaks("private words", &["in.ndjson"])
            && !site.project.leaks(&value, &["in.ndjson"])
    );
    let passed = site.project.events("out.ndjson");
    assert_eq!(
        (passed.len(), &passed[0]["envelope"], &passed[5]),
        (6, &events[0]["envelope"], &bystander)
    );
    let chain = findings.iter().find(|finding| finding["control_id"] == "AID-D-004.005").unwrap();
    let digest = |path| json!(sealpipe_producer::sha256(&std::fs::read(path).unwrap()));
    assert_eq!(
        chain["sealpipe"]["policy_sha256s"]["registry"],
        digest(site.project.path("registry.json"))
    );
    assert_eq!(
        chain["sealpipe"]["module_sha256"],
        digest(crate::project::repository().join("modules/chain-verifier.wasm"))
    );
}

#[test]
fn a_redelivery_gets_the_same_findings_and_a_reused_id_is_a_conflict() {
    let site = Site::new();
    let events = [site.conversation("c", 2), site.canary(SUPPORTED, "fine").into()].concat();
    let mut first = site.run(&events);
    let stamped: Vec<_> = events
        .iter()
        .cloned()
        .map(|mut event| {
            event["source_offset"] = 7.into();
            event
        })
        .collect();
    let mut again = site.run(&stamped);
    [&mut first, &mut again]
        .into_iter()
        .for_each(|findings| findings.sort_by_key(Value::to_string));
    assert_eq!((first.len(), &first), (2, &again));

    let other = site.conversation("d", 1);
    let impostor = edited(&other[0], "/event_id", events[0]["event_id"].clone());
    assert_eq!(
        site.reasons([&impostor, &other[1]]),
        ["event_id_conflict", "complete_chain_verified"]
    );
}

#[test]
fn a_result_that_a_later_event_completed_is_the_one_that_a_redelivery_gets() {
    let site = Site::new();
    let [turn, manifest] = &site.conversation("c", 1)[..] else { unreachable!() };
    let tampered = edited(&edited(turn, "/content", "other"), "/event_id", "copy");
    let first = site.run([manifest, turn, &tampered]);
    assert_eq!((first.len(), &first), (2, &site.run([manifest, turn, &tampered])));
}

#[test]
fn a_change_to_the_capability_profile_hides_no_finding() {
    let site = Site::new();
    let events = [site.canary(SUPPORTED, "{}"), site.canary(SUPPORTED, "fine")].concat();
    site.keys.sign_policy(
        "profile.json",
        "sealpipe.canary_capability_profile.v1",
        json!({"supported": []}),
    );
    assert_eq!(
        site.reasons(&events),
        ["challenge leaked into visible answer", "route and model outside the capability profile"]
    );
}

#[test]
fn a_reload_may_not_move_a_transform_past_a_detector_and_an_ended_source_holds_no_timer() {
    let config = DETECTORS
        .replace("inputs = [\"app\"]", "inputs = [\"app\", \"pipe\"]\nwait_secs = 0")
        + "[sources.pipe]\ntype = \"stdin\"\n";
    let site = Site::with(|_| config.clone());
    site.append(&site.conversation("never", 1)[1..]);
    let running = site.project.start();
    site.project.wait_for_lines("findings.ndjson", 1);
    let reordered = config
        .replace("[\"canary\"]", "[\"CHAIN\"]")
        .replace("[\"app\", \"pipe\"]", "[\"canary\"]");
    site.project.write(
        CONFIG,
        reordered.replace("[\"chain\"]", "[\"app\", \"pipe\"]").replace("CHAIN", "chain"),
    );
    running.signal(rustix::process::Signal::HUP);
    site.project.wait_for_log("to the other, so queued events could miss it");
    assert_eq!(running.stop(), 0);
}

#[test]
fn the_registry_decides_who_may_sign_what_and_when() {
    let site = Site::new();
    let events = site.conversation("c", 1);
    assert_eq!(site.reasons(&events[..1]), [""; 0]);
    let in_turn = [
        (0, "roles", json!(["tool"]), "role_not_authorized"),
        (0, "revoked", json!(true), "producer_key_not_authorized"),
        (0, "not_after", json!("2020-01-01T00:00:00Z"), "producer_key_not_authorized"),
        (0, "key_id", json!("rotated"), "producer_key_unavailable"),
        (0, "not_before", json!("2020-01-01T00:00:00Z"), "complete_chain_verified"),
        (1, "not_before", json!("2999-01-01T00:00:00Z"), "manifest_key_not_authorized"),
        (1, "purpose", json!("canaries"), "manifest_key_not_authorized"),
        (1, "key_id", json!("rotated"), "manifest_key_unavailable"),
        (0, "revoked", json!(true), "producer_key_not_authorized"),
    ];
    for (n, (key, field, value, want)) in in_turn.into_iter().enumerate() {
        let mut keys = site.keys.registry_keys();
        keys[key][field] = value;
        site.keys.sign_registry(keys);
        let mut manifest = events[1]["signed"]["payload"].clone();
        manifest["new_turn_count"] = 0.into();
        let event = json!({"event_type": "turn_manifest", "event_id": n, "signed": site.keys.manifests.sign(&manifest)});
        assert_eq!(site.reasons([&event]), [want], "{field}");
    }
}

#[test]
fn a_policy_must_be_signed_and_exact() {
    let site = Site::new();
    let refused = |cause: &str| {
        drop(
            site.project
                .sealpipe(&["validate", CONFIG])
                .expect(2)
                .says("`transforms.canary.")
                .says(cause),
        )
    };
    let start =
        r#"{"schema_version":"sealpipe.canary_policy.v1","policy_version":"1","ttl_seconds":9"#;
    for (end, cause) in [
        (r#","ttl_seconds":9}"#, "duplicate field"),
        (r#","extra":1}"#, "unknown field"),
        (".5}", "invalid type"),
    ] {
        site.keys.sign_file("canary.json", &format!("{start}{end}"));
        refused(cause);
    }
    site.keys.sign_file("canary.json", &format!("\u{feff}{start}}}\r\n"));
    site.project.sealpipe(&["validate", CONFIG]).expect(0);
    site.project.append("canary.json", " ");
    refused("canary.json");

    site.keys.sign_canary_policy(60);
    let mut keys = site.keys.registry_keys();
    keys[1]["public_key_b64"] = keys[0]["public_key_b64"].clone();
    site.keys.sign_registry(keys);
    refused("another purpose");
}

#[test]
fn each_fate_of_a_challenge_has_its_result() {
    let site = Site::new();
    let fresh = || site.canary(SUPPORTED, "fine");
    let resigned = |event: &Value, pointer: &str, value: Value| {
        let payload = edited(&event["signed"]["payload"], pointer, value);
        let event = edited(event, "/signed", json!(site.keys.canaries.sign(&payload)));
        edited(&event, "/event_id", sealpipe_producer::random_id())
    };
    let changed_issue = |field: &str, value: &str| {
        let [issue, response] = fresh();
        vec![
            resigned(&issue, &format!("/{field}"), value.into()),
            resigned(&response, &format!("/issued/{field}"), value.into()),
        ]
    };
    let (matched, never_issued) =
        ("challenge matched and stayed isolated", "challenge never issued");
    let reused = "duplicate challenge returned";
    let [issue, response] = fresh();
    let second_use = resigned(&response, "/response_id", "second".into());
    let resent = edited(&response, "/event_id", "resent");
    for (events, want) in [
        (vec![issue, response, resent, second_use], vec![matched, reused, reused]),
        (fresh()[..1].into(), vec!["challenge never answered"]),
        (fresh()[1..].into(), vec![never_issued]),
        (
            site.canary(SUPPORTED, "{}")[1..].into(),
            vec!["challenge leaked into visible answer", never_issued],
        ),
        (changed_issue("model", "other"), vec!["route and model outside the capability profile"]),
        (
            changed_issue("expires_at", "2999-01-01T00:00:00Z"),
            vec!["challenge lifetime exceeds policy"],
        ),
        (
            vec![edited(&fresh()[1], "/response", "{}")],
            vec!["response or challenge value differs from its signed digest"],
        ),
        (
            vec![edited(&fresh()[1], "/value", Value::Null)],
            vec!["response or challenge value unavailable"],
        ),
        (
            vec![edited(&fresh()[0], "/signed/payload/route", "/x")],
            vec!["record signature invalid"],
        ),
        (
            vec![edited(&fresh()[0], "/signed/payload/key_id", "turns-2")],
            vec!["signing key unavailable"],
        ),
        (vec![edited(&fresh()[0], "/signed", json!([]))], vec!["record malformed"]),
    ] {
        assert_eq!(site.reasons(&events), want);
    }
}

#[test]
fn any_value_in_any_field_gets_a_bounded_result() {
    fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
        for (name, child) in value.as_object().into_iter().flatten() {
            found.push(format!("{at}/{name}"));
            pointers(child, format!("{at}/{name}"), found);
        }
    }
    let site = Site::new();
    let hostile = [
        json!(null),
        json!(-1e300),
        json!(u64::MAX),
        json!("é".repeat(50_000)),
        json!([[{}]]),
        json!({"payload": 1}),
    ];
    let mut events = Vec::new();
    for event in [site.conversation("c", 1), site.canary(SUPPORTED, "fine").into()].concat() {
        let mut signed = Vec::new();
        pointers(&event, String::new(), &mut signed);
        for pointer in
            signed.iter().filter(|at| at.starts_with("/signed") || at.starts_with("/envelope"))
        {
            let changes = hostile.iter().filter(|value| event.pointer(pointer) != Some(value));
            events.extend(changes.map(|value| edited(&event, pointer, value.clone())));
        }
    }
    events.iter_mut().enumerate().for_each(|(n, event)| event["event_id"] = n.to_string().into());
    let findings = site.run(&events);
    let answered: std::collections::BTreeSet<_> =
        findings.iter().map(|finding| finding["sealpipe"]["event_id"].to_string()).collect();
    assert_eq!(answered.len(), events.len());
    assert!(
        findings
            .iter()
            .map(Value::to_string)
            .all(|text| text.len() < 2000 && !text.contains("NO_FINDING"))
    );
}

#[test]
fn forged_events_cannot_fill_the_state_and_a_full_state_passes_nothing() {
    let site = Site::with(|config| format!("state.max_size = \"2 MiB\"\n{config}"));
    let forger = SigningKey::generate(site.keys.turns.producer_id(), "unknown");
    let forged: Vec<_> = (0..20_000)
        .map(|n| {
            json!(Conversation::new(&n.to_string()).turn(&forger, NewTurn::text(Role::User, "")))
        })
        .collect();
    assert_eq!(site.run(&forged).len(), forged.len());
    let honest = site.conversation("honest", 1);
    assert_eq!(site.reasons(&honest), ["complete_chain_verified"]);

    site.project.write(CONFIG, format!("state.max_size = 1\n{DETECTORS}"));
    assert_eq!(site.reasons(&site.conversation("late", 1)), ["state_full", "state_full"]);
    let tampered = edited(&edited(&honest[0], "/content", "other"), "/event_id", "copy");
    assert_eq!(site.reasons([&tampered]), ["content_digest_mismatch"]);
    site.project.write(CONFIG, DETECTORS);
    assert_eq!(
        site.reasons([&edited(&honest[1], "/event_id", "again")]),
        ["content_digest_mismatch"]
    );
}

#[test]
fn a_wait_ends_only_when_the_input_has_caught_up() {
    let site = Site::with(|config| {
        config.replace("[transforms.chain]", "[transforms.chain]\nwait_secs = 0")
    });
    let (late, never) = (site.conversation("late", 1), site.conversation("never", 1));
    let backlog = vec![json!({"filler": "x".repeat(1000)}); 60_000];
    site.append([&late[1], &never[1]].into_iter().chain(&backlog).chain([&late[0]]));
    let running = site.project.start();
    site.project.wait_for_lines("findings.ndjson", 2);
    assert_eq!(running.stop(), 0);
    assert_eq!(
        site.project.column("findings.ndjson", "reason"),
        ["complete_chain_verified", "population_incomplete"]
    );
    assert_eq!(site.project.column("findings.ndjson", "conversation_id"), ["late", "never"]);
}

#[test]
fn a_finding_outlives_a_crash_even_if_its_event_never_comes_again() {
    let site =
        Site::with(|config| config.replace("path = \"findings", "path = \"blocked/findings"));
    site.project.write("blocked", "a file where the folder should be");
    site.append(&site.conversation("c", 1));
    drop(site.start_and_wait_for(2));
    site.project.write(
        CONFIG,
        DETECTORS.replace("sources.app", "sources.other").replace("\"app\"", "\"other\""),
    );
    site.project.write("in.ndjson", "");
    assert_eq!(site.reasons([]), ["complete_chain_verified"]);
    assert_eq!(site.reasons([]), [""; 0]);
}

#[test]
fn a_conversation_may_pause_but_its_new_turns_must_be_fresh_and_unchanged() {
    let site = Site::new();
    let (mut conversation, long_ago) =
        (Conversation::new("c"), Some("2026-01-01T00:00:00Z".parse().unwrap()));
    let old = json!(conversation.turn(
        &site.keys.turns,
        NewTurn { issued_at: long_ago, ..NewTurn::text(Role::Assistant, "old") }
    ));
    assert_eq!(site.reasons([&old, &site.manifest(&conversation)]), ["turn_not_fresh"]);
    let new = json!(conversation.turn(&site.keys.turns, NewTurn::text(Role::User, "new")));
    assert_eq!(site.reasons([&new, &site.manifest(&conversation)]), ["complete_chain_verified"]);

    let held = ["changed in the store", "new"]
        .map(|content| sealpipe_producer::sha256(content.as_bytes()));
    let assembly = Assembly {
        content_sha256s: Some(held.into()),
        new_turn_count: Some(0),
        ..Assembly::default()
    };
    assert_eq!(
        site.reasons([&json!(conversation.manifest(&site.keys.manifests, assembly).unwrap())]),
        ["content_digest_mismatch"]
    );
}
