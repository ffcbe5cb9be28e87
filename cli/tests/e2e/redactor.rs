//! The redactor in a pipeline, and `sealpipe apply redactor --explain`.

use serde_json::json;

use crate::project::{CONFIG, Project, repository};

fn project(options: &str) -> Project {
    Project::new(&format!(
        r#"
        sources.app = {{ type = "file", include = ["in.ndjson"] }}
        sinks.out = {{ type = "file", inputs = ["redact"], path = "out.ndjson" }}
        [transforms.redact]
        type = "redactor"
        inputs = ["app"]
        {options}
        "#
    ))
}

fn made_up_key() -> String {
    ["sk", "proj", "Zq7Lm2Xv9Rt4Kp8Wn3Hs6Bd1"].join("-")
}

#[test]
fn with_no_options_no_file_holds_a_secret_reasoning_or_content() {
    let (project, key) = (project(""), made_up_key());
    let clean = r#"{"event_id": "e\u0031", "usage": {"input_tokens": 1.0E1}}"#;
    let call = json!({
        "error": format!("401 for ?key={key}"),
        "messages": [{"role": "user", "content": "my diagnosis"}],
        "content": [{"type": "thinking", "thinking": "first I will"}],
    });
    project.write("in.ndjson", format!("{clean}\n{call}\n"));
    let ran = project.run_once();

    assert!(project.read("out.ndjson").starts_with(clean));
    assert_eq!(project.events("out.ndjson")[1]["messages"][0]["role"], "user");
    for text in [&key, "my diagnosis", "first I will"] {
        assert!(!project.leaks(text, &["in.ndjson"]), "{text}");
    }
    for line in ["secrets masked", "reasoning masked", "content digested"] {
        assert_eq!(ran.count(line), Some(1), "{line}: {}", ran.stderr);
    }
}

#[test]
fn the_pipelines_own_records_pass_unchanged() {
    let quickstart = repository().join("examples/quickstart");
    let quickstart = quickstart.display();
    let project = Project::new(&format!(
        r#"
        trust.policies.keys = ["{quickstart}/policies/security.pub"]
        sources.app = {{ type = "file", include = ["{quickstart}/sample.ndjson"] }}
        sources.probe.type = "probe"
        sources.trail.type = "audit"
        transforms.validate = {{ type = "schema-validator", inputs = ["app"], required = ["event_id"] }}
        [transforms.chain]
        type = "chain-verifier"
        inputs = ["validate"]
        registry = "{quickstart}/policies/registry.json"
        [transforms.canary]
        type = "canary-evaluator"
        inputs = ["chain"]
        registry = "{quickstart}/policies/registry.json"
        policy = "{quickstart}/policies/canary.json"
        capability_profile = "{quickstart}/policies/capabilities.json"
        [transforms.redact]
        type = "redactor"
        inputs = ["canary", "probe", "trail", "chain.findings", "canary.findings", "validate.alerts", "app.dropped", "validate.dropped"]
        [sinks.after]
        type = "file"
        inputs = ["redact"]
        path = "after.ndjson"
        [sinks.before]
        type = "file"
        inputs = ["canary", "probe", "trail", "chain.findings", "canary.findings", "validate.alerts", "app.dropped", "validate.dropped"]
        path = "before.ndjson"
        allow_unredacted = true
        "#
    ));
    project.run_once();

    let (before, after) = (project.read("before.ndjson"), project.read("after.ndjson"));
    for kind in ["probe.v1", "audit.v1", "reject.v1", "finding_id", "canary_response.v1"] {
        assert!(before.contains(kind), "{kind}");
    }
    // Only the sample's event with a password.
    let changed = Vec::from_iter(before.lines().filter(|line| !after.contains(line)));
    assert!(matches!(changed[..], [line] if line.contains(r#""password""#)), "{changed:#?}");
}

#[test]
fn a_rule_file_gives_pseudonyms_that_change_with_the_key() {
    let pseudonyms = |letter: &str, version: &str| {
        let key =
            format!("keys.digest = {{ value = '{}', version = '{version}' }}", letter.repeat(32));
        let project = project(&format!("rules = 'rules.toml'\n{key}"));
        project
            .write("rules.toml", "[[rule]]\nid = 'user'\nnames = ['user']\naction = 'pseudonym'");
        project.write("in.ndjson", "{\"user\":\"ann\"}\n{\"user\":\"\\u0061nn\",\"n\":2}\n");
        project.run_once();
        let users = project.column("out.ndjson", "user");
        assert_eq!(users[0], users[1]);
        users[0]
            .as_str()
            .unwrap()
            .strip_prefix(&format!("<pseudonym:{version}:"))
            .unwrap()
            .to_owned()
    };
    assert_eq!(pseudonyms("a", "v1"), pseudonyms("a", "v1"));
    assert_ne!(pseudonyms("a", "v1"), pseudonyms("b", "v2"));
}

#[test]
fn a_faulty_rule_file_is_refused_with_its_line() {
    let project = project("rules = ['rules.toml']");
    project.write("rules.toml", "[[rule]]\nid = 'user'\naction = 'hide'");
    project.sealpipe(&["validate", CONFIG]).expect(2).says("rules.toml:3").says("`mask`");
}

#[test]
fn explain_names_the_rule_and_the_path_but_not_the_secret() {
    let key = made_up_key();
    let event = json!({"usage": {&key: {"password": key}}}).to_string();
    let ran = project("").pipe(&["apply", "redactor", "--explain"], event).expect(0);
    assert_eq!(ran.stdout, "{\"usage\":{\"<redacted>\":{\"password\":\"<redacted>\"}}}\n");
    assert!(!ran.stderr.contains(&key));
    ran.says(r#""rule":"openai""#).says(r#""path":"usage.<redacted>.password""#);
}
