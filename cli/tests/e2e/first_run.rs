//! What a newcomer meets: `init`, the graph, and completions.

use std::fs;
use std::io::Write;
use std::process::Command;

use flate2::write::GzEncoder;
use serde_json::json;

use crate::project::{CONFIG, Project, files_below};
use crate::reference::schema_errors;

const STARTER: &str = "sealpipe.toml";
const OUTPUT: &str = "out/redacted.ndjson";

fn empty_folder() -> Project {
    let project = Project::new("");
    fs::remove_file(project.path(CONFIG)).unwrap();
    project
}

#[test]
fn the_starter_config_redacts_its_sample() {
    let project = empty_folder();
    project.sealpipe(&["run", "--once"]).expect(2).says("sealpipe init");
    project.sealpipe(&["init"]).expect(0);
    assert_eq!(schema_errors(STARTER.as_ref(), &project.read(STARTER)), [""; 0]);
    let ran = project.sealpipe(&["run", "--once"]).expect(0);
    assert_eq!((ran.count("delivered"), ran.count("rejected")), (Some(5), Some(0)));
    for secret in ["made-up-token", "made-up-password", "invoices", "4111", "has agreed"] {
        assert!(project.read("sample.log").contains(secret));
        assert!(!project.leaks(secret, &["sample.log"]), "{secret}");
    }
    project.sealpipe(&["run", "--once"]).expect(0).says("no new input");

    let options = ["[transforms.", "type =", "inputs =", "required =", "content =", "enable ="];
    let uncommented = options
        .iter()
        .fold(project.read(STARTER), |text, option| {
            text.replace(&format!("\n# {option}"), &format!("\n{option}"))
        })
        .replace("\"redactor\"\ninputs = [\"logs\"]", "\"redactor\"\ninputs = [\"validate\"]");
    project.write(STARTER, uncommented);
    project.append("sample.log", "{\"no\":\"id\"}\n");
    project
        .sealpipe(&["run", "--once"])
        .expect(0)
        .says("missing_field")
        .says("sealpipe-data/rejected");
}

#[test]
fn init_overwrites_nothing() {
    for name in [STARTER, "sealpipe.yaml", "sample.log", OUTPUT] {
        let project = empty_folder();
        project.write(name, "mine");
        project.sealpipe(&["init"]).expect(2).says(name);
        assert_eq!((files_below(&project.path("")).len(), project.read(name)), (1, "mine".into()));
    }
    empty_folder().sealpipe(&["init", "missing.log"]).expect(2).says("no file");
}

#[test]
fn logs_as_people_have_them_are_redacted_with_no_edit_to_the_config() {
    let event =
        json!({"password": "hunter2", "messages": [{"role": "user", "content": "hunter2"}]});
    let key =
        ["-----BEGIN PRIVATE", " KEY-----\nhunter2hunter2QUJD\n-----END PRIVATE KEY-----"].concat();
    let mut gzip = GzEncoder::new(Vec::new(), Default::default());
    writeln!(gzip, "{event}\n{event}").unwrap();
    let files = [
        ("lines [1] \"${A}\".log", format!("\u{feff}{event}\r\n{event}").into_bytes()),
        ("array.json", json!([event, event]).to_string().into_bytes()),
        ("pretty.json", format!("{:#}", json!([event, event])).into_bytes()),
        ("old/lines.gz", gzip.finish().unwrap()),
        ("old/plain.txt", format!("[10:00] password=hunter2\nloaded {key}\n").into_bytes()),
        ("mixed.log", format!("request: {event:#}\n{event:#}\n").into_bytes()),
    ];
    let project = empty_folder();
    files.iter().for_each(|(name, contents)| project.write(name, contents));
    project.sealpipe(&["init", files[0].0, "*.json", "old/", "mixed.log"]).expect(0);
    let ran = project.sealpipe(&["run", "--once"]).expect(0);
    assert_eq!(ran.count("rejected"), Some(0));
    assert_eq!(project.events(OUTPUT).len(), 2 * files.len());
    assert!(!project.read(OUTPUT).contains("hunter2"), "{}", project.read(OUTPUT));
}

#[test]
fn a_folder_of_logs_may_hold_the_config_too() {
    let project = empty_folder();
    project.write("app.log", "started\n");
    project.sealpipe(&["init", "."]).expect(0);
    for _ in 0..2 {
        project.sealpipe(&["run", "--once"]).expect(0);
        assert_eq!(project.events(OUTPUT), [json!({"message": "started"})]);
    }
}

#[test]
fn the_graph_shows_where_events_are_not_redacted_yet() {
    let project = Project::new(
        r#"
        sources.end = { type = "stdin" }
        transforms.redact = { type = "redactor", inputs = ["end"] }
        sinks.out_ = { type = "console", inputs = ["redact", "*.dropped"] }
        "#,
    );
    let graph = project.sealpipe(&["validate", "--graph"]).expect(0).stdout;
    assert!(graph.starts_with("flowchart LR\n"), "{graph}");
    for line in [
        "n0([\"end<br/>stdin\"])",
        "n2[(\"out#95;<br/>console\")]",
        "n0 ==> n1",
        "n1 --> n2",
        "n0 -.->|\"dropped\"| n2",
        "linkStyle 0 stroke:red",
    ] {
        assert!(graph.lines().any(|found| found.trim() == line), "{line} is not in {graph}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let project = Project::new("");
    project.write("completions", project.sealpipe(&["completions", "bash"]).expect(0).stdout);
    let script = r#"source completions; COMP_WORDS=(sealpipe "$@"); COMP_CWORD=$#
        _sealpipe sealpipe "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (typed, want) in [(&["val"][..], "validate\n"), (&["validate", "--gr"], "--graph\n")] {
        let mut bash = Command::new("bash");
        let bash = bash.args(["-c", script, "-"]).args(typed).current_dir(project.path(""));
        assert_eq!(String::from_utf8_lossy(&bash.output().unwrap().stdout), want);
    }
}
