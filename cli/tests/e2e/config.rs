//! What `validate` says about a config.

use crate::project::{CONFIG, Project, files_below};

const GOOD: &str = r#"data_dir = "${UNSET_IN_TESTS:-state}"

[sources.app]
type = "file"
include = ["in.log"]

[transforms.redact]
type = "redactor"
inputs = ["app"]

[sinks.out]
type = "file"
inputs = ["redact"]
path = "out.ndjson"
"#;

#[test]
fn an_error_names_the_line_the_key_and_the_fix() {
    for (from, to, place, fix) in [
        ("[\"redact\"]", "[\"redcat\"]", ":13: `sinks.out.inputs[0]`", "write \"redact\""),
        ("\"redactor\"", "\"redacter\"", ":8: `transforms.redact.type`", "write \"redactor\""),
        ("include", "inculde", ":5: `sources.app.inculde`", "write `include`"),
        (
            "inputs = [\"app\"]",
            "input = [\"app\"]",
            ":9: `transforms.redact.input`",
            "write `inputs`",
        ),
        (
            "path =",
            "allow_unredactd = true\npath =",
            ":14: `sinks.out.allow_unredactd`",
            "write `allow_unredacted`",
        ),
        ("[sinks.out]", "[sink.out]", ":11: `sink`", "write `sinks`"),
        (
            "\"redactor\"",
            "\"schema-validator\"\nrequierd = []",
            ":9: `transforms.redact.requierd`",
            "write `required`",
        ),
        (
            "\"redactor\"",
            "\"schema-validator\"\nrequired = \"id\"",
            ":9: `transforms.redact.required`",
            "give a list",
        ),
        (
            "\"redactor\"",
            "\"schema-validator\"",
            ":13: `sinks.out.inputs`",
            "allow_unredacted = true",
        ),
        (
            "\"redactor\"",
            "\"redactor\"\nkeys.digest.value = \"hunter2\"",
            ":9: `transforms.redact.keys.digest`",
            "at least 32",
        ),
        (
            "\"redactor\"",
            "\"redactor\"\ncapabilities = []",
            ":9: `transforms.redact.capabilities`",
            "not granted",
        ),
        (":-state", "", ":1: `data_dir`", "UNSET_IN_TESTS is not set"),
        ("path = \"out.ndjson\"", "", ":11: `sinks.out`", "add `path`"),
        ("\"out.ndjson\"", "\"hunter2", ":14:", "correct the TOML"),
        ("sinks.out", "sinks.app", ":11: `sinks.app`", "rename"),
        ("sinks.out", "sinks.\"../out\"", ":11: `sinks.../out`", "letters"),
        ("\n\n[sources", "\nlimits.max_depth = 0\n[sources", ":2: `limits.max_depth`", "1 to 1024"),
    ] {
        let ran = Project::new(&GOOD.replace(from, to)).sealpipe(&["validate", CONFIG]).expect(2);
        assert!(
            !ran.says(&format!("{CONFIG}{place}")).says(fix).stderr.contains("hunter2"),
            "{to}"
        );
    }
}

#[test]
fn yaml_errors_have_lines_too() {
    let project = Project::new("");
    let start = "sources:\n  app: {type: stdin}\nsinks:\n  out:\n    type: console\n";
    for (end, want) in [
        ("    inputs:\n      - ap\n", "p.yaml:7: `sinks.out.inputs[0]`"),
        ("    type: file\n", "p.yaml:6:"),
        ("    inputs: [app\n", "correct the YAML"),
    ] {
        project.write("p.yaml", format!("{start}{end}"));
        project.sealpipe(&["validate", "p.yaml"]).expect(2).says(want);
    }
}

#[test]
fn validate_takes_a_file_as_windows_saves_it_and_writes_nothing() {
    let project = Project::new(&format!("\u{feff}{}", GOOD.trim_end().replace('\n', "\r\n")));
    let ran = project.sealpipe(&["validate", CONFIG]).expect(0);
    assert!(ran.stdout.starts_with("app -> redact (redactor "), "{}", ran.stdout);
    assert_eq!(files_below(&project.path(".")).len(), 1);
}

#[test]
fn a_variable_may_stand_for_a_number_or_a_boolean_and_a_required_field_may_be_nested() {
    let validator = "\"schema-validator\"\nrequired = [\"a.b\", \"${UNSET:-7}\"]\nreject_raw_reasoning = \"${UNSET:-false}\"";
    let config = GOOD.replace("\"redactor\"", validator);
    let project = Project::new(&format!(
        "limits.max_depth = \"${{UNSET:-2}}\"\n{config}allow_unredacted = \"${{UNSET:-true}}\""
    ));
    project.write("in.log", "{\"a\":{\"b\":0},\"7\":0,\"thought\":0}\n{\"a.b\":0,\"7\":0}\n{\"a\":0,\"7\":0}\n{\"a\":[[]]}");
    let ran = project.run_once();
    assert_eq!(
        ["delivered", "missing_field", "too_deep"].map(|line| ran.count(line)),
        [Some(2), Some(1), Some(1)]
    );
}

#[test]
fn paths_start_at_the_configs_folder() {
    let project = Project::new("");
    project.write("deep/p.toml", GOOD);
    project.write("deep/in.log", "{\"n\":1}");
    project.sealpipe(&["run", "deep/p.toml", "--once"]).expect(0);
    assert_eq!(project.column("deep/out.ndjson", "n"), [1]);
    assert!(project.path("deep/state/keys").is_dir());
}
