//! `sealpipe replay`: where events go back in, which records count, and mending by hand.

use age::secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::mock::{Mock, events, numbers, refuse_poison, status};
use crate::network::ndjson_sink;
use crate::project::{CONFIG, Project, Ran};

const PIPELINE: &str = r#"
[sources.app]
type = "file"
include = ["in.log"]
max_line_bytes = 200
offset_key = "at"

[transforms.validate]
type = "schema-validator"
inputs = ["app"]
required = ["n", "id"]

[transforms.redact]
type = "redactor"
inputs = ["validate"]
profile = "recursive-v2"

[sinks.out]
type = "file"
inputs = ["redact"]
path = "out.ndjson"

[sinks.raw]
type = "file"
inputs = ["app"]
path = "raw.ndjson"
allow_unredacted = true

[sinks.rejects]
type = "file"
inputs = ["*.dropped"]
path = "rejected.ndjson"
"#;

fn after_a_run(config: &str, input: &str) -> Project {
    let project = Project::new(config);
    project.write("in.log", input);
    project.run_once();
    project
}

fn replay(project: &Project, flags: &[&str]) -> Ran {
    project.sealpipe(&[&["replay", CONFIG, "rejected.ndjson"], flags].concat())
}

fn edit(project: &Project, name: &str, from: &str, to: &str) {
    assert!(project.read(name).contains(from), "{from}");
    project.write(name, project.read(name).replace(from, to));
}

#[test]
fn an_event_goes_back_in_where_it_was_rejected_and_only_once() {
    let long = |n, bytes| format!("{{\"n\":{n},\"id\":1,\"a\":\"{}\"}}\n", "x".repeat(bytes));
    let lines =
        [long(0, 1), "{\"n\":1,\"password\":\"p\"}\n".into(), long(2, 300), long(3, 900_000)];
    let project = after_a_run(PIPELINE, &lines.concat());
    project.append("in.log", long(4, 1));

    let ran = replay(&project, &[]).expect(1);
    assert_eq!(
        (ran.count("rejected"), ran.count("skipped, still over the size limit")),
        (Some(2), Some(1))
    );

    edit(&project, CONFIG, "[\"n\", \"id\"]", "[\"n\"]");
    edit(&project, CONFIG, "max_line_bytes = 200", "");
    assert_eq!(replay(&project, &["--component", "validate"]).expect(0).count("read"), Some(1));
    assert_eq!(replay(&project, &["--reason", "too_large"]).expect(0).count("read"), Some(2));
    assert_eq!(replay(&project, &[]).expect(0).count("skipped, already replayed"), Some(5));

    for file in ["out.ndjson", "raw.ndjson"] {
        let mut events = project.events(file);
        events.sort_by_key(|event| event["n"].as_u64());
        let found: Vec<_> = events.iter().map(|event| json!([event["n"], event["at"]])).collect();
        assert_eq!(found, [0, 1, 2, 3].map(|n| json!([n, lines[..n].concat().len()])), "{file}");
    }
    assert_eq!(project.events("out.ndjson")[1]["password"], "<redacted>");
    assert_eq!(project.run_once().count("read"), Some(1), "the source's checkpoint has not moved");
    assert_eq!(replay(&project, &["--again"]).expect(0).count("read"), Some(5));
}

#[test]
fn many_records_of_two_components_each_go_in_at_their_own_and_keep_their_offsets() {
    let line = |n: usize| format!("{{\"n\":{n},\"a\":\"{}\"}}\n", "x".repeat(n / 7 % 2 * 200));
    let lines: Vec<_> = (0..700).map(line).collect();
    let project = after_a_run(PIPELINE, &lines.concat());
    edit(&project, CONFIG, "[\"n\", \"id\"]", "[\"n\"]");
    edit(&project, CONFIG, "max_line_bytes = 200", "");
    replay(&project, &[]).expect(0);
    for file in ["out.ndjson", "raw.ndjson"] {
        let mut events = project.events(file);
        events.sort_by_key(|event| event["n"].as_u64());
        let offsets: Vec<_> = events.iter().map(|event| event["at"].clone()).collect();
        assert_eq!(offsets, Vec::from_iter((0..700).map(|n| lines[..n].concat().len())), "{file}");
    }
    assert_eq!(replay(&project, &[]).expect(0).count("skipped, already replayed"), Some(700));
}

#[test]
fn what_a_sink_rejected_reaches_that_sink_alone_with_the_same_bytes() {
    let mock = Mock::start(refuse_poison);
    let sink = format!(
        "[sinks.store]\ntype = \"http\"\ninputs = [\"redact\"]\nuri = \"{}\"\nframing.method = \"newline_delimited\"\nprovenance_key = \"via\"",
        mock.url()
    );
    let config = PIPELINE.replace("profile =", "evidence = [\"prompt\"]\nprofile =") + &sink;
    let input = "{\"n\":0,\"id\":1}\n{\"n\":1,\"id\":\"poison\",\"prompt\":\"hello\"}\n";
    let project = after_a_run(&config, input);
    let delivered = project.read("out.ndjson");
    assert!(delivered.contains("prompt_hmac_sha256"));

    edit(&project, CONFIG, "type = \"http\"", "type = \"http\"\nrequest.refusals_in_a_row = 1");
    assert_eq!(replay(&project, &[]).expect(1).count("refused"), Some(1));
    mock.answer(|_| status(200));
    replay(&project, &[]).expect(0);
    assert_eq!((mock.accepted(), project.read("out.ndjson")), (vec![0, 1], delivered.clone()));
    let mut alone = mock.requests().into_iter().filter(|sent| numbers(&sent.body) == [1]);
    let refused = alone.next().unwrap().body;
    assert!(refused.contains("\"modules\":{\"redact\"") && alone.all(|sent| sent.body == refused));
}

#[test]
fn an_interrupted_replay_leaves_its_records_for_the_next() {
    let mock = Mock::start(refuse_poison);
    let project = ndjson_sink(&mock.url(), "", &events(0..9, |n| n % 2 == 1));
    project.run_once();
    mock.answer(|_| status(503));
    let running = project.spawn(project.command(&["replay", CONFIG, "rejected.ndjson"]));
    project.wait_for_log("answered 503");
    assert_eq!(running.stop(), 1);
    project.wait_for_log("stopped with events undelivered");
    project.wait_for_log("the replay did not finish");
    mock.answer(|_| status(200));
    replay(&project, &[]).expect(0);
    assert_eq!(mock.accepted(), Vec::from_iter(0..9));
}

#[test]
fn no_changed_record_or_config_takes_an_event_past_the_redactor() {
    let project =
        after_a_run(PIPELINE, "{\"n\":1,\"password\":\"p\"}\n{\"n\":2,\"password\":\"q\"}\n");
    let records = project.events("rejected.ndjson");
    edit(&project, CONFIG, "[\"n\", \"id\"]", "[\"n\"]");
    for (change, skipped) in [
        (json!({"component": "out", "redacted": true}), "changed, or from another data_dir"),
        (
            json!({"original_age_b64": records[1]["original_age_b64"]}),
            "changed, or from another data_dir",
        ),
        (json!({"original_age_b64": "AAAA"}), "its bytes are missing or damaged"),
        (json!({"schema_version": "sealpipe.reject.v2"}), "not in the expected format"),
    ] {
        let mut record = records[0].as_object().unwrap().clone();
        record.extend(change.as_object().unwrap().clone());
        project.write("rejected.ndjson", Value::from(record).to_string());
        let ran = replay(&project, &[]).expect(1).says("rejected.ndjson:1");
        assert_eq!(ran.count(&format!("skipped, {skipped}")), Some(1), "{change}");
    }

    project.write("rejected.ndjson", format!("\u{feff}{}\r\n\r\n{}", records[0], records[1]));
    let config = project.read(CONFIG);
    let swapped = config
        .replace("\"redactor\"\ninputs = [\"validate\"]", "\"redactor\"\ninputs = [\"app\"]")
        .replace("[\"redact\"]", "[\"validate\"]")
        .replace("validator\"\ninputs = [\"app\"]", "validator\"\ninputs = [\"redact\"]");
    project.write(CONFIG, swapped);
    replay(&project, &[]).expect(1).says("has moved past a redactor");
    project.write(CONFIG, config.replace("validate", "check"));
    replay(&project, &[]).expect(1).says("not in the config");
    assert_eq!(project.read("out.ndjson"), "");
    project.write(CONFIG, config);
    assert_eq!(replay(&project, &[]).expect(0).count("delivered"), Some(2));
}

#[test]
fn each_kind_of_original_needs_its_own_key() {
    let keys = [(); 2].map(|()| age::pq::Identity::generate());
    let [operator, break_glass] = keys.each_ref().map(|key| key.to_public());
    let table = format!(
        "rejects = {{ recipients = [\"{operator}\"], break_glass_recipients = [\"{break_glass}\"] }}"
    );
    let project = after_a_run(&(table + PIPELINE), "oops\n{\"n\":1,\"id\":1,\"thought\":\"t\"}\n");
    for (name, key) in ["operator.key", "glass.key"].into_iter().zip(keys) {
        project
            .write(name, format!("\u{feff}# a comment\r\n{}\r\n", key.to_string().expose_secret()));
    }
    replay(&project, &["--print"]).expect(2).says("--identity");
    let ran = replay(&project, &["--print", "-i", "operator.key"]).expect(1);
    assert_eq!((&*ran.stdout, ran.count("skipped, no --identity opens it")), ("oops\n", Some(1)));
    edit(&project, CONFIG, "required =", "reject_raw_reasoning = false\nrequired =");
    replay(&project, &["--reason", "raw_reasoning", "-i", "operator.key", "-i", "glass.key"])
        .expect(0);
    assert_eq!(project.column("out.ndjson", "n"), [1]);
}

#[test]
fn lines_are_printed_while_the_pipeline_runs_and_mended_ones_are_fed_once_it_has_stopped() {
    let config = PIPELINE.split("[sinks.rejects]").next().unwrap();
    let input = format!("{{\"n\":1,\"id\":1,\"token\":\"t\",}}\n{}\n", "y".repeat(900_000));
    let project = after_a_run(config, &input);
    project.append("in.log", "{\"n\":2,\"id\":1}\n");
    let running = project.start();
    project.wait_for_lines("out.ndjson", 1);
    let printed = project.sealpipe(&["replay", CONFIG, "--print"]).expect(0).stdout;
    assert!(printed == input);
    project.write(
        "mended.log",
        format!("\u{feff}{}\r\n\r\n", printed.lines().next().unwrap().replace(",}", "}")),
    );
    let mended = |flags: &[&str]| {
        project.sealpipe(&[&["replay", CONFIG, "--mended", "mended.log"], flags].concat())
    };
    mended(&[]).expect(2).says("stop it, replay, and start it again");
    assert_eq!(running.stop(), 0);

    mended(&["--at", "out"]).expect(2).says("pass no redacting module");
    mended(&["--at", "nowhere"]).expect(2).says("one of: app");
    mended(&[]).expect(0);
    assert_eq!(project.column("out.ndjson", "token"), [Value::Null, "<redacted>".into()]);
}
