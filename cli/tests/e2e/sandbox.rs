//! Modules that are unsigned or misbehave.

use std::fs;

use serde_json::{Value, json};

use crate::project::{CONFIG, Project, files_below, repository};

const UNRULY: &str = r#"
[limits]
module_memory = "32 MiB"
module_timeout_secs = 2

[trust.modules]
keys = ["team.pub"]

[sources.app]
type = "file"
include = ["in.log"]

[transforms.unruly]
type = "wasm"
module = "unruly.wasm"
inputs = ["app"]
notes = true

[sinks.out]
type = "file"
inputs = ["unruly"]
path = "out.ndjson"

[sinks.notes]
type = "file"
inputs = ["unruly.notes"]
path = "notes.ndjson"

[sinks.rejects]
type = "file"
inputs = ["*.dropped"]
path = "rejected.ndjson"
"#;

fn unsigned() -> Project {
    let project = Project::new(UNRULY);
    fs::copy(repository().join("tests/fixtures/unruly.wasm"), project.path("unruly.wasm")).unwrap();
    project
}

fn with_orders<'a>(orders: impl IntoIterator<Item = &'a str>) -> Project {
    let project = unsigned();
    project.sign("team", "unruly.wasm");
    let event =
        |(n, order)| format!("{}\n", json!({"n": n, "do": order, "text": "not for any log"}));
    project.write("in.log", orders.into_iter().enumerate().map(event).collect::<String>());
    project
}

#[test]
fn only_the_event_that_a_module_fails_on_is_rejected() {
    let faults = [
        ("trap", "module_trap"),
        ("recurse", "module_trap"),
        ("loop", "module_timeout"),
        ("hog", "module_out_of_memory"),
        ("garbage", "module_bad_output"),
        ("two events", "module_bad_output"),
        ("out of bounds", "module_bad_output"),
        ("bad output", "module_bad_output"),
        ("bad record", "module_bad_output"),
        ("bad reason", "module_bad_output"),
        ("reject", "asked_for"),
    ];
    let project =
        with_orders(faults.iter().flat_map(|(order, _)| ["note", order]).chain(["filter"]));
    let ran = project.sealpipe(&["run", CONFIG, "--once", "--log-level", "trace"]).expect(0);

    assert_eq!(project.column("rejected.ndjson", "reason"), faults.map(|(_, reason)| reason));
    assert_eq!(
        project.column("out.ndjson", "n"),
        (0..faults.len()).map(|n| 2 * n).collect::<Vec<_>>()
    );
    assert_eq!(project.column("out.ndjson", "seen"), [0; 11], "none passed unprocessed");
    assert_eq!(project.events("notes.ndjson").len(), faults.len(), "a failed call emits nothing");
    assert_eq!(ran.count("filtered"), Some(1));
    assert!(
        !project.leaks("not for any log", &["in.log", "out.ndjson"])
            && !ran.stderr.contains("not for any log")
    );
}

#[test]
fn a_leaking_module_is_replaced_and_no_event_is_blamed() {
    let project = with_orders(["leak"; 3000]);
    project.run_once();
    assert_eq!(project.column("out.ndjson", "seen"), vec![Value::from(0); 3000]);
    assert_eq!(project.read("rejected.ndjson"), "");
}

#[test]
fn a_module_that_fails_on_everything_pauses_input() {
    let project = with_orders(["trap"; 200]);
    project.sealpipe(&["run", CONFIG, "--once"]).expect(1).says("event after event fails");
    let running = project.start();
    project.wait_for_log("input is paused");
    assert_eq!(running.stop(), 0);
    assert_eq!(project.read("rejected.ndjson") + &project.read("out.ndjson"), "");

    project.write(CONFIG, UNRULY.replace("[limits]", "[limits]\nmodule_failures_in_a_row = 200"));
    assert_eq!(project.run_once().count("module_trap"), Some(200), "the checkpoint had not moved");
}

#[test]
fn a_module_runs_only_with_a_trusted_signature_of_its_very_bytes() {
    let project = unsigned();
    project.write("in.log", "{}\n");
    project.sealpipe(&["keygen", "--output-key-prefix", "team"]).expect(0);
    let refused = || {
        project
            .sealpipe(&["run", CONFIG, "--once"])
            .expect(2)
            .says("pipeline.toml:15: `transforms.unruly.module`")
    };
    refused().says("unruly.wasm.sigstore.json");
    project.sign("stranger", "unruly.wasm");
    refused();
    project.sign("team", "unruly.wasm");
    project.sealpipe(&["verify", "--key", "team.pub", "unruly.wasm"]).expect(0);
    project.sealpipe(&["validate", CONFIG]).expect(0);
    project.append("unruly.wasm", b"\0\x02\x01x");
    refused();
    project.sealpipe(&["verify", "--key", "team.pub", "unruly.wasm"]).expect(1);
    assert_eq!(project.read("out.ndjson"), "");
}

#[test]
fn tampered_cached_code_is_refused_and_compiled_afresh() {
    let project = with_orders(["keep"]);
    let validate = || {
        let mut command = project.command(&["validate", CONFIG]);
        crate::project::Ran::from(
            command.env("XDG_CACHE_HOME", project.path("cache")).output().unwrap(),
        )
        .expect(0)
    };
    validate();
    assert_eq!(validate().stderr, "");
    let [entry] = &files_below(&project.path("cache"))[..] else { panic!("expected one entry") };
    let mut code = fs::read(entry).unwrap();
    code[5000] ^= 1;
    fs::write(entry, code).unwrap();
    validate().says("fails authentication");
    assert_eq!(validate().stderr, "");
}
