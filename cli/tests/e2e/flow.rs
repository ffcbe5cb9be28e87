//! Events through whole pipelines: order, routing, bad input, and stopping.

use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::project::{CONFIG, Project, files_below, ndjson};

const VALIDATE: &str = r#"
[sources.app]
type = "file"
include = ["in*.log"]

[transforms.validate]
type = "schema-validator"
inputs = ["app"]
required = ["n"]

[sinks.out]
type = "file"
inputs = ["validate"]
path = "out.ndjson"
allow_unredacted = true
"#;

const REJECTS: &str = r#"
[sinks.rejects]
type = "file"
inputs = ["*.dropped"]
path = "rejected.ndjson"
"#;

fn numbered(range: std::ops::Range<usize>) -> String {
    range.map(|n| format!("{{\"n\":{n},\"pad\":\"{}\"}}\n", "x".repeat(n % 700))).collect()
}

fn decrypt(project: &Project, ciphertext: &[u8]) -> Vec<u8> {
    let identity: age::x25519::Identity =
        project.read("data/keys/rejects.age").trim().parse().unwrap();
    age::decrypt(&identity, ciphertext).unwrap()
}

#[test]
fn many_batches_arrive_unchanged_and_in_order() {
    let project = Project::new(VALIDATE);
    let exact = "{ \"n\" : [1046.8333333333335,1e-5,2.0,2882429806056571124,18446744073709551615], \"\\u0061\":\"\\/\" }\n";
    let input = numbered(0..30_000) + exact;
    project.write("in.log", &input);
    let ran = project.run_once();
    assert!(project.read("out.ndjson") == input);
    assert_eq!(
        (ran.count("read"), ran.count("delivered"), ran.count("rejected")),
        (Some(30_001), Some(30_001), Some(0))
    );
    assert_eq!(project.run_once().count("read"), Some(0), "a second run starts at the checkpoint");
}

#[test]
fn inputs_fan_in_and_outputs_fan_out() {
    let project = Project::new("");
    project.write(
        "pipeline.yaml",
        "sources:\n  app_a: {type: file, include: [a.log], source_key: from}\n  app_b: {type: file, include: [b.log], source_key: from}\n\
         transforms:\n  check: {type: schema-validator, inputs: [\"app_*\"]}\n\
         sinks:\n  both: {type: file, inputs: [check], path: both.ndjson, allow_unredacted: true}\n  \
         first: {type: console, inputs: [app_a], allow_unredacted: true}\n",
    );
    project.write("a.log", numbered(0..2000));
    project.write("b.log", numbered(0..3000));
    let ran = project.sealpipe(&["run", "pipeline.yaml", "--once"]).expect(0);
    assert_eq!(ndjson(&ran.stdout).len(), 2000);
    let both = project.events("both.ndjson");
    for (source, count) in [("app_a", 2000), ("app_b", 3000)] {
        let numbers = both
            .iter()
            .filter(|event| event["from"] == source)
            .map(|event| event["n"].as_u64().unwrap());
        assert!(numbers.eq(0..count), "{source}");
    }
}

#[test]
fn each_bad_line_becomes_one_record_that_only_the_key_opens() {
    let secret = ["made", "up", "password"].join("-");
    let cases: [(&str, Vec<u8>); 7] = [
        ("malformed_json", format!(r#"{{"n":1,"password":"{secret}"#).into()),
        ("invalid_utf8", [br#"{"n":1,"a":""#, secret.as_bytes(), b"\xff\"}"].concat()),
        ("not_an_object", format!(r#"["{secret}"]"#).into()),
        ("duplicate_key", format!(r#"{{"n":1,"{secret}":false,"{secret}":true}}"#).into()),
        (
            "too_deep",
            format!(r#"{{"n":"{secret}","a":{}{}}}"#, "[".repeat(128), "]".repeat(128)).into(),
        ),
        ("too_large", format!(r#"{{"n":"{secret}{}"}}"#, "x".repeat(2 << 20)).into()),
        ("missing_field", format!(r#"{{"n":null,"a":"{secret}"}}"#).into()),
    ];
    let project = Project::new(&format!("limits.max_event_bytes = \"1 MiB\"\n{VALIDATE}{REJECTS}"));
    let (mut input, mut offsets) = (Vec::new(), Vec::new());
    for (n, (_, line)) in cases.iter().enumerate() {
        input.extend(numbered(n..n + 1).bytes());
        offsets.push(input.len());
        input.extend(line.iter().chain(b"\n"));
    }
    project.write("in.log", [input, numbered(7..8).into()].concat());
    let ran = project.sealpipe(&["run", CONFIG, "--once", "--log-level", "trace"]).expect(0);

    assert_eq!(project.read("out.ndjson"), numbered(0..8));
    assert!(!project.leaks(&secret, &["in.log"]) && !ran.stderr.contains(&secret));
    let records = project.events("rejected.ndjson");
    assert_eq!(records.len(), cases.len());
    for ((reason, line), offset) in cases.iter().zip(offsets) {
        let record = records.iter().find(|record| record["reason"] == *reason).expect(reason);
        assert_eq!(
            (&record["origin"]["offset"], &record["size"]),
            (&json!(offset), &json!(line.len())),
            "{reason}"
        );
        assert!(record["origin"]["file"].as_str().unwrap().ends_with("in.log"), "{reason}");
        let ciphertext = match &record["original_age_file"] {
            Value::String(name) => {
                std::fs::read(project.path("data/rejected/oversized").join(name)).unwrap()
            }
            _ => BASE64_STANDARD.decode(record["original_age_b64"].as_str().unwrap()).unwrap(),
        };
        assert!(decrypt(&project, &ciphertext) == *line, "{reason}");
        assert_eq!(ran.count(reason), Some(1));
    }
}

#[test]
fn unread_rejects_are_stored_privately_and_raw_reasoning_is_not_kept() {
    let project = Project::new(VALIDATE);
    project.write("in.log", "{\"n\":1,\"a\":{\"thought\":\"first I will\"}}\n");
    project.run_once();
    let [stored] = &files_below(&project.path("data/rejected"))[..] else {
        panic!("expected one file")
    };
    let record = &ndjson(&std::fs::read_to_string(stored).unwrap())[0];
    assert_eq!(
        (&record["reason"], &record["original_withheld"]),
        (&json!("raw_reasoning"), &json!(true))
    );
    for file in files_below(&project.path("data/keys")).iter().chain([stored]) {
        assert_eq!(
            file.metadata().unwrap().permissions().mode() & 0o777,
            0o600,
            "{}",
            file.display()
        );
    }
}

#[test]
fn a_stop_loses_and_repeats_nothing_and_a_data_dir_has_one_owner() {
    let project = Project::new(VALIDATE);
    project.write("in.log", numbered(0..50_000));
    let running = project.start();
    project.wait_for_lines("out.ndjson", 1);
    project.sealpipe(&["run", CONFIG, "--once"]).expect(2).says("another sealpipe is using");
    assert_eq!(running.stop(), 0);
    project.run_once();
    assert!(project.read("out.ndjson") == numbered(0..50_000));
}

#[test]
fn a_dead_sink_holds_input_back_and_still_obeys_sigterm() {
    let project = Project::new(&VALIDATE.replace("out.ndjson", "blocked/out.ndjson"));
    project.write("blocked", "a file where the folder should be");
    project.write("in.log", numbered(0..100));
    let running = project.start();
    project.wait_for_log("retrying");
    assert_ne!(running.stop(), -1);
    std::fs::remove_file(project.path("blocked")).unwrap();
    project.run_once();
    assert_eq!(project.read("blocked/out.ndjson"), numbered(0..100));
}
