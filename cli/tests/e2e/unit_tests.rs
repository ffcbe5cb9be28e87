//! `sealpipe test`

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::detectors::Site;
use crate::project::{CONFIG, Project, Ran, files_below};

const PIPELINE: &str = r#"
sources.app = { type = "file", include = ["in.ndjson"], source_key = "from" }
transforms.check = { type = "schema-validator", inputs = ["app"], required = ["id"] }
sinks.out = { type = "file", inputs = ["check"], path = "out.ndjson", allow_unredacted = true }
"#;

fn secret() -> String {
    ["made", "up", "secret"].join("-")
}

/// `SECRET` in the text becomes the planted secret.
fn project(pipeline: &str, tests: &str) -> Project {
    Project::new(&format!("{pipeline}{}", tests.replace("SECRET", &secret())))
}

/// A test of two events, one of which holds a secret, with these checks.
fn run_one(checks: &str) -> Ran {
    let test = format!(
        "[[tests]]\nname = 'no SECRET'\n\
         inputs = [{{ insert_at = 'check', events = [{{ id = 1, k = ['SECRET'] }}, {{ n = 2 }}] }}]\n{checks}"
    );
    let ran = project(PIPELINE, &test).sealpipe(&["test", CONFIG]);
    assert!(!(ran.stdout.clone() + &ran.stderr).contains(&secret()), "{checks}");
    ran
}

#[test]
fn tests_run_through_the_modules_and_touch_nothing() {
    let tests = r#"
        [[tests]]
        name = "each input finds its output"
        must_not_contain = ["SECRET"]
        [[tests.inputs]]
        insert_at = "app"
        events = [{ id = 1, more = { a = 1.0, b = 2 } }, "not JSON: SECRET"]
        [[tests.inputs]]
        insert_at = "check"
        type = "log"
        log_fields = { id = 2, thought = "SECRET" }
        [[tests.inputs]]
        insert_at = "check"
        file = "fixture.ndjson"
        [[tests.outputs]]
        extract_from = "out"
        events = [{ from = "app", more = { a = 1 } }, '{"id": 3, "none": null}']
        present = ["id"]
        absent = ["/more/c"]
        [[tests.outputs]]
        extract_from = "app.dropped"
        count = 1
        [[tests.outputs]]
        extract_from = "check.alerts"
        events = [{ alert = "raw_reasoning" }]
    "#;
    let in_use = TcpListener::bind("127.0.0.1:0").unwrap();
    let api = format!("api = {{ enabled = true, address = '{}' }}", in_use.local_addr().unwrap());
    let project = project(&(api + PIPELINE), tests);
    project.write("fixture.ndjson", "\u{feff}{\"id\":3,\"none\":null}\r\n\r\n");
    project.write("in.ndjson", "{\"id\":\"real\"}\n");
    let ran = project.sealpipe(&["test", CONFIG]);
    assert_eq!(
        ran.stdout, "test each input finds its output ... passed\n1 passed, 0 failed\n",
        "{}",
        ran.stderr
    );
    ran.expect(0);
    assert_eq!(files_below(&project.path("")).len(), 3);
    assert!(!project.path("data").exists());
}

#[test]
fn each_kind_of_check_can_fail_and_none_prints_a_secret() {
    for (checks, want) in [
        ("must_not_contain = ['SECRET']", "`must_not_contain[0]` appears in \"out\""),
        (
            "no_outputs_from = ['check.dropped']",
            "note: \"check\" rejected an event as missing_field",
        ),
        (
            "outputs = [{ extract_from = 'check', must_not_contain = ['SECRET'] }]",
            "appears in \"check\"",
        ),
        ("outputs = [{ extract_from = 'check.alerts' }]", "expected events, got none"),
        ("outputs = [{ extract_from = 'check', count = 2 }]", "expected 2 events, got 1"),
        ("outputs = [{ extract_from = 'check', events = [] }]", "expected 0 events, got 1"),
        ("outputs = [{ extract_from = 'check', events = [{ k = ['x'] }] }]", "`/k/0` differs"),
        (
            "outputs = [{ extract_from = 'check', events = [{ id = 1 }], exact = true }]",
            "other fields",
        ),
        ("outputs = [{ extract_from = 'check', present = ['n'] }]", "`n` is missing"),
        ("outputs = [{ extract_from = 'check', absent = ['/k/0'] }]", "`/k/0` is present"),
        (
            "outputs = [{ extract_from = 'check.dropped', events = [{ reason = 'x' }] }]",
            "is \"missing_field\"",
        ),
    ] {
        // The test's name holds the secret too, and only a declared secret can be masked.
        let checks = format!(
            "{checks}\n[[tests]]\nname = 'b'\nmust_not_contain = ['SECRET']\n\
             inputs = [{{ insert_at = 'check', events = [{{ k = 'SECRET' }}] }}]"
        );
        let stdout = run_one(&checks).expect(1).stdout;
        assert!(
            stdout.contains(want) && stdout.ends_with("1 passed, 1 failed\n"),
            "{checks}: {stdout}"
        );
    }
}

#[test]
fn a_test_that_could_not_fail_is_refused() {
    for (checks, want) in [
        ("", "checks nothing"),
        ("must_not_contain = ['SECRET!']", "no input holds this text"),
        ("no_outputs_from = ['check.droped']", "write \"check.dropped\""),
        ("outputs = [{ extract_from = 'out', cuont = 1 }]", "write `count`"),
    ] {
        run_one(checks).expect(2).says(want);
    }
    project(PIPELINE, "").sealpipe(&["test", CONFIG]).expect(1).says("declares no tests");
}

#[test]
fn reports_are_signed_and_pass_only_on_evidence() {
    let tests = r#"
        [[tests]]
        name = "reasoning is kept out"
        inputs = [{ insert_at = "app", events = [{ id = 1 }, { id = 2, thought = "SECRET" }] }]
        must_not_contain = ["SECRET"]
    "#;
    let arguments = [
        "test",
        CONFIG,
        "--redaction-report",
        "r.json",
        "--schema-report",
        "s.json",
        "--key",
        "ci.key",
    ];
    for (tests, status, want) in [
        (tests.into(), 0, ["PASS", "PASS"]),
        (tests.replace("id = 2, thought", "k"), 1, ["PASS", "FAIL"]),
        (tests.replace("{ id = 1 },", ""), 1, ["FAIL", "FAIL"]),
        (tests.replace("thought", "k"), 1, ["FAIL", "FAIL"]),
    ] {
        let project = project(PIPELINE, &tests);
        project.sealpipe(&["keygen", "--output-key-prefix", "ci"]).expect(0);
        project.sealpipe(&arguments).expect(status);
        let listed = project.sealpipe(&["validate", CONFIG]).stdout;
        for (file, want) in ["r.json", "s.json"].into_iter().zip(want) {
            project.sealpipe(&["verify", file, "--key", "ci.pub"]).expect(0);
            let report: Value = serde_json::from_str(&project.read(file)).unwrap();
            let provenance = &report["provenance"];
            assert_eq!(report["control_status"], json!(want), "{file} of {tests}");
            assert_eq!(
                provenance["config_sha256"],
                sealpipe_policy::Digest::of(project.read(CONFIG).as_bytes()).hex()
            );
            assert!(listed.contains(provenance["modules"][0]["sha256"].as_str().unwrap()));
        }
        assert!(!project.leaks(&secret(), &[CONFIG]));
    }
}

#[test]
fn a_detector_keeps_state_within_a_test_and_none_between_tests() {
    let test = |name: &str, status: &str| {
        format!(
            "[[tests]]\nname = '{name}'\nmust_not_contain = ['private words']\n\
             inputs = [{{ insert_at = 'app', file = '{name}.ndjson' }}]\n\
             outputs = [{{ extract_from = 'chain.findings', events = [{{ status = '{status}' }}] }}]\n"
        )
    };
    let tests = test("whole", "NO_FINDING") + &test("short", "INSUFFICIENT_DATA");
    let site = Site::with(|config| format!("{config}{tests}"));
    let lines: Vec<_> =
        site.conversation("c", 2).iter().map(|event| format!("{event}\n")).collect();
    site.project.write("whole.ndjson", lines.concat());
    site.project.write("short.ndjson", lines[1..].concat());
    let ran = site.project.sealpipe(&["test", CONFIG]);
    assert!(ran.stdout.ends_with("2 passed, 0 failed\n"), "{}{}", ran.stdout, ran.stderr);
}
