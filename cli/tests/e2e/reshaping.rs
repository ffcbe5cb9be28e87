//! The `route` and `edit` modules in whole pipelines.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::project::{CONFIG, Project, repository};
use crate::signed::restamped;

const ROUTED: &str = r#"
[sources.app]
type = "file"
include = ["in.log"]

[transforms.redact]
type = "redactor"
inputs = ["app"]

[transforms.split]
type = "route"
inputs = ["redact"]
route.errors = { level = "error" }

[sinks.errors]
type = "file"
inputs = ["split.errors"]
path = "errors.ndjson"

[sinks.rest]
type = "file"
inputs = ["split._unmatched"]
path = "rest.ndjson"

[[tests]]
name = "an error has its own output"
inputs = [{ insert_at = "app", events = [{ level = "error" }] }]
outputs = [{ extract_from = "split.errors", count = 1 }]
no_outputs_from = ["split._unmatched"]
"#;

const UNWRAPPED: &str = r#"
[transforms.unwrap]
type = "edit"
inputs = ["app"]
unwrap = true
merge_json = "message"

[transforms.redact]
type = "redactor"
inputs = ["unwrap"]

[sinks.out]
type = "file"
inputs = ["redact"]
path = "out.ndjson"

[sources.app]
type = "file"
include = ["in.log"]
"#;

#[test]
fn routed_events_are_unchanged_and_a_reload_can_add_a_route() {
    let (error, warning) = ("{ \"level\":\"error\",\"n\":1e-5}\n", "{\"level\":\"warn\"}\n");
    let project = Project::new(ROUTED);
    project.sealpipe(&["test", CONFIG]).expect(0);
    project.write("in.log", [error, warning].concat());
    let ran = project.run_once();
    assert_eq!((ran.count("delivered"), ran.count("filtered")), (Some(2), None));

    let running = project.start();
    project.append("in.log", warning);
    project.wait_for_lines("rest.ndjson", 2);
    let more =
        ROUTED.replace("route.errors", "route.warnings = { level = \"warn\" }\nroute.errors");
    project.write(
        CONFIG,
        more.replace("[\"split.errors\"]", "[\"split.errors\", \"split.warnings\"]"),
    );
    running.signal(Signal::HUP);
    project.wait_for_log("reloaded");
    project.append("in.log", warning);
    project.wait_for_lines("errors.ndjson", 2);
    assert_eq!(
        (project.read("errors.ndjson"), project.read("rest.ndjson")),
        ([error, warning].concat(), warning.repeat(2))
    );
    assert_eq!(running.stop(), 0);
}

#[test]
fn a_config_in_which_a_route_or_an_edit_could_lose_or_leak_is_refused() {
    let late = "[transforms.late]\ntype = \"edit\"\ninputs = [\"redact\"]\nunwrap = true\n";
    let after_late = ROUTED.replace("inputs = [\"redact\"]", "inputs = [\"late\"]");
    for (config, says) in [
        (
            ROUTED.replace("[\"split._unmatched\"]", "[\"split.errors\"]"),
            "nothing reads \"split._unmatched\"",
        ),
        (
            ROUTED.replace("[\"redact\"]", "[\"redact\", \"app\"]"),
            "without passing a redacting module",
        ),
        (ROUTED.replace(".errors", ".alerts"), "records with no content"),
        (format!("{after_late}{late}"), "put this transform before the redactor"),
    ] {
        Project::new(&config).sealpipe(&["validate", CONFIG]).expect(2).says(says);
    }
}

#[test]
fn a_module_that_says_it_routes_can_do_nothing_else() {
    let foreign = "type = \"wasm\"\nmodule = \"unruly.wasm\"\nnotes = true";
    let config = ROUTED
        .replace("type = \"route\"", foreign)
        .replace("route.errors = { level = \"error\" }", "");
    let config =
        config.replace("split.errors", "split.notes").replace("split._unmatched", "*.dropped");
    let project = Project::new(&format!("[trust.modules]\nkeys = [\"team.pub\"]\n{config}"));
    let wasm = fs::read(repository().join("tests/fixtures/unruly.wasm")).unwrap();
    project.write(
        "unruly.wasm",
        restamped(&wasm, |manifest| manifest.replace("\"redacts\"", "\"routes\"")),
    );
    project.sign("team", "unruly.wasm");
    project.write("in.log", "{}\n{\"do\":\"note\"}\n{\"do\":\"filter\"}\n");
    let ran = project.run_once();
    assert_eq!(
        [ran.count("delivered"), ran.count("rejected"), ran.count("filtered")],
        [0, 2, 1].map(Some)
    );
}

#[test]
fn a_secret_that_a_runtime_cut_in_two_is_masked() {
    let secret = ["AKIA", "IOSFODNN7", "MADEUP7"].concat();
    let line = |n: usize| {
        let start = format!("{{\"n\":{n},\"note\":\"");
        // The cut falls at each place in the secret in turn.
        format!("{start}{} {secret} é\"}}", "x".repeat((16 << 10) - start.len() - n % 20 - 1))
    };
    let docker = |head: &str, tail: &str| {
        let record = |text: &str| format!("{{\"log\":{},\"stream\":\"stdout\"}}\n", json!(text));
        record(head) + &record(&format!("{tail}\n"))
    };
    let cri = |head: &str, tail: &str| {
        format!("1 stdout P {head}\n1 stderr F other\n1 stdout F {tail}\n")
    };
    let driver = |head: &str, tail: &str| {
        let part = |text, ordinal, last| json!({"log": text, "partial_message": "true", "partial_id": &head[..9], "partial_ordinal": ordinal, "partial_last": last});
        format!("{}\n{}\n", part(head, "1", "false"), part(tail, "2", "true"))
    };
    let parsed = |head: &str, tail: &str| {
        let part = |text, flag, stream| json!({"message": text, "logtag": flag, "stream": stream});
        format!(
            "{}\n{}\n{}\n",
            part(head, "P", "stdout"),
            part("other", "F", "stderr"),
            part(tail, "F", "stdout")
        )
    };
    // A file's parts may fall into two batches. Other records are joined only within one.
    for (format, options, cut, count) in [
        ("Docker", "", docker as fn(&str, &str) -> String, 200),
        ("CRI", "decoding.codec = \"text\"", cri, 200),
        ("Docker's fluentd driver", "", driver, 20),
        ("Fluent Bit's cri parser", "", parsed, 20),
    ] {
        let project = Project::new(&format!("{UNWRAPPED}{options}"));
        let lines = (0..count).map(line).map(|line| cut(&line[..16 << 10], &line[16 << 10..]));
        project.write("in.log", lines.collect::<String>());
        assert_eq!(project.run_once().count("rejected"), Some(0), "{format}");
        let notes = project.column("out.ndjson", "note");
        let masked = notes
            .iter()
            .filter(|note| note.as_str().is_some_and(|note| note.ends_with("x <redacted> é")));
        assert_eq!(masked.count(), count, "{format}");
    }
}

#[test]
fn every_part_of_a_joined_line_that_is_rejected_is_kept() {
    let config = UNWRAPPED.replace("unwrap = true", "unwrap = true\nrequire_json = true");
    let project = Project::new(&config);
    let part = |text, flag| json!({"message": text, "logtag": flag, "stream": "stdout"});
    project.write(
        "in.log",
        format!("{}\n{}\n{}\n", part("not ", "P"), part("JSON ", "P"), part("at all", "F")),
    );
    let ran = project.run_once();
    assert_eq!((ran.count("rejected"), ran.count("filtered").unwrap_or(0)), (Some(3), 0));
}
