//! `top` and `tap`, against a pipeline that runs.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::project::{CONFIG, Project, Running, ndjson};

const PIPELINE: &str = r#"
sources.app = { type = "file", include = ["in.log"] }
transforms.check = { type = "schema-validator", inputs = ["app"] }
transforms.redact = { type = "redactor", inputs = ["check"] }
transforms.after = { type = "schema-validator", inputs = ["redact"] }
sinks.out = { type = "file", inputs = ["after"], path = "out.ndjson", buffer = { type = "disk", max_size = "64 MiB" } }
sinks.raw = { type = "blackhole", inputs = ["check"] }
"#;

fn started(config: &str) -> (Project, Running) {
    let project = Project::new(config);
    project.write("in.log", "");
    let running = project.start();
    project.wait_until("top answers", || project.sealpipe(&["top", "--json"]).status == 0);
    (project, running)
}

/// Its events are in `tap.out`, and its notes in `tap.err`.
fn tap(project: &Project, arguments: &[&str]) -> Running {
    let file = |name| File::create(project.path(name)).unwrap();
    let mut command = project.command(&[&["tap"], arguments].concat());
    let tap = Running(command.stdout(file("tap.out")).stderr(file("tap.err")).spawn().unwrap());
    project.wait_until("the tap is open", || project.read("tap.err").contains("tapping"));
    tap
}

fn component(project: &Project, name: &str) -> Value {
    let status = ndjson(&project.sealpipe(&["top", "--json"]).expect(0).stdout).remove(0);
    status["components"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
}

#[test]
fn top_shows_counts_rejects_buffers_and_modules() {
    let (project, running) = started(PIPELINE);
    let socket = project.path("data/control.sock");
    assert_eq!(fs::metadata(&socket).unwrap().permissions().mode() & 0o777, 0o600);
    project.append("in.log", "{\"password\":\"hunter2\"}\nnot JSON\n{}\n");
    project.wait_until("both are delivered", || component(&project, "out")["sent"] == 2);
    assert_eq!(component(&project, "app")["rejected"], json!({"malformed_json": 1}));

    let table = project.sealpipe(&["top", CONFIG, "--interval", "0.1"]).expect(0).stdout;
    let row = table.lines().find(|line| line.starts_with("app ")).unwrap();
    let cells: Vec<_> = row.split_whitespace().collect();
    assert_eq!(cells[..8], ["app", "file", "0", "0", "3", "2", "1", "0"], "{table}");
    let version = component(&project, "redact")["module_version"].clone();
    let module = format!("redactor {}", version.as_str().unwrap());
    for text in [&module, "sha256:", "rejected: malformed_json", "secrets masked", "of 64.0 MiB"] {
        assert!(table.contains(text), "{text} is not in {table}");
    }
    assert!(!table.contains(['\x1b']) && !table.contains("hunter2"));

    assert_eq!(running.stop(), 0);
    assert!(!socket.exists());
    project.sealpipe(&["top"]).expect(2).says("no pipeline is running");
}

#[test]
fn the_pipeline_is_found_after_a_crash_by_a_long_path_and_without_its_variables() {
    let data_dir = "d".repeat(150);
    let token = "api = { enabled = false, token = \"${ONLY_THE_SERVICE_HAS_THIS}\" }";
    let project = Project::new(&format!("data_dir = \"{data_dir}\"\n{token}\n{PIPELINE}"));
    for _ in 0..2 {
        project.sealpipe(&["top"]).expect(2).says("no pipeline is running");
        let mut command = project.command(&["run"]);
        command.env("ONLY_THE_SERVICE_HAS_THIS", "token");
        let _killed = project.spawn(command);
        project.wait_until("top answers", || project.sealpipe(&["top", "--json"]).status == 0);
        project.sealpipe(&["top", "--json", "--data-dir", &data_dir]).expect(0);
    }
}

#[test]
fn only_redacted_outputs_can_be_tapped() {
    let (project, _running) = started(PIPELINE);
    for (output, refusal) in [
        ("app", "not passed a redacting module"),
        ("check", "not passed a redacting module"),
        ("ch*", "not passed a redacting module"),
        ("redcat", "write \"redact\""),
    ] {
        project.sealpipe(&["tap", "redact", output]).expect(2).says(refusal);
    }
    for (arguments, want) in [
        (&["--with-output", "-n1"][..], json!(["after"])),
        (&["--with-output", "-n2", CONFIG, "*"], json!(["redact", "after"])),
    ] {
        let mut tap = tap(&project, arguments);
        project
            .append("in.log", "{\"password\":\"hunter2\",\r\"a\":\"\u{9b}2J\u{202e}\\u001b\"}\n");
        assert!(tap.0.wait().unwrap().success());
        assert_eq!(json!(project.column("tap.out", "output")), want);
        let event = json!({"password": "<redacted>", "a": "\u{9b}2J\u{202e}\u{1b}"});
        assert_eq!(project.column("tap.out", "event")[0], event);
        assert!(project.read("tap.out").bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')));
    }
}

#[test]
fn a_tap_outlasts_reloads_and_goes_quiet_while_its_output_is_not_redacted() {
    let (project, running) = started(PIPELINE);
    let mut tap = tap(&project, &["after"]);
    let unredacted = PIPELINE
        .replace("inputs = [\"redact\"]", "inputs = [\"check\"]")
        .replace("inputs = [\"after\"],", "inputs = [\"after\"], allow_unredacted = true,")
        + "sinks.rest = { type = \"blackhole\", inputs = [\"redact\"] }";
    for (number, (config, note)) in
        [(unredacted.as_str(), "redacted now\n"), (PIPELINE, "tapping after\n")]
            .into_iter()
            .enumerate()
    {
        project.write(CONFIG, config);
        running.signal(Signal::HUP);
        project.wait_until("the tap says so", || project.read("tap.err").ends_with(note));
        project.append("in.log", format!("{{\"n\":{number},\"password\":\"hunter2\"}}\n"));
        project.wait_for_lines("out.ndjson", number + 1);
    }
    project.wait_for_lines("tap.out", 1);
    assert_eq!(running.stop(), 0);
    assert!(tap.0.wait().unwrap().success());
    assert_eq!(project.events("tap.out"), [json!({"n": 1, "password": "<redacted>"})]);
}

#[test]
fn a_tap_accounts_for_what_it_left_out_and_one_that_is_not_read_holds_nothing_up() {
    const EVENTS: usize = 20_000;
    let (project, running) = started(PIPELINE);
    let mut command = project.command(&["tap", "--rate", "0"]);
    command.stdout(Stdio::piped());
    let _stuck = project.spawn(command);
    project.wait_for_log("tapping");
    let _sampling = tap(&project, &["--rate", "5"]);
    project.append("in.log", format!("{{\"text\":\"{}\"}}\n", "ab ".repeat(200)).repeat(EVENTS));
    project.wait_for_lines("out.ndjson", EVENTS);
    let shown = || project.read("tap.out").lines().count();
    project.wait_until("each event is shown or counted", || {
        let notes = project.read("tap.err");
        let counts = notes.lines().filter_map(|line| line.strip_prefix("sampled: left out "));
        let counts = counts.filter_map(|rest| rest.split(' ').next()?.parse::<usize>().ok());
        counts.sum::<usize>() + shown() == EVENTS
    });
    assert!((5..EVENTS / 2).contains(&shown()));
    assert_eq!(running.stop(), 0);
}
