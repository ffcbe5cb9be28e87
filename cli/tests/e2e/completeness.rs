//! Populations, probes and the report, and a drill that ends by accounting for every event.

use std::fs;
use std::ops::Range;

use sealpipe_deployment::{CONFIG as DETECTORS, SUPPORTED};
use serde_json::{Value, json};

use crate::detectors::Site;
use crate::project::{CONFIG, Project, Ran, files_below};

const ARCHIVE_KEY: &str = "data/keys/archive.pub";

const DRILL: &str = r#"
[sources.app]
type = "file"
include = ["app.log"]

[sources.probe]
type = "probe"
interval_secs = 1
populations = "probes"

[transforms.redact]
type = "redactor"
inputs = ["app", "probe"]

[sinks.archive]
type = "archive"
inputs = ["redact"]
path = "archive"

[sinks.store]
type = "file"
inputs = ["redact"]
path = "store/events.ndjson"
buffer = { type = "disk", max_size = "1 MiB" }
"#;

/// Logs events, and notes their ids as an ingress log would.
fn log(project: &Project, ids: Range<usize>) {
    let event =
        |n| format!("{}\n", json!({"event_id": format!("e-{n}"), "note": "x ".repeat(200)}));
    project.append("ids.txt", ids.clone().map(|n| format!("e-{n}\n")).collect::<String>());
    project.append("app.log", ids.map(event).collect::<String>());
}

fn reconcile(project: &Project, population: &str, key: &str, rest: &[&str]) -> Ran {
    project.sealpipe(&[&["reconcile", population, "--key", key], rest].concat())
}

#[test]
fn after_a_drill_nothing_is_missing_and_a_removed_event_is_named() {
    let project = Project::new(DRILL);
    let stored = |id: &str| project.read("store/events.ndjson").contains(id);
    log(&project, 0..100);
    let running = project.start();
    project.wait_until("events from before the start", || stored("e-99"));

    log(&project, 100..200);
    fs::rename(project.path("app.log"), project.path("app.log.1")).unwrap();
    log(&project, 200..300);
    project
        .wait_until("events from both sides of a rotation", || stored("e-199") && stored("e-299"));

    log(&project, 300..400);
    drop(running);
    log(&project, 400..500);
    fs::rename(project.path("store"), project.path("store.away")).unwrap();
    project.write("store", "an outage: a file where the folder should be");
    let running = project.start();
    project.append("app.log", "{\"event_id\": poison\n");
    log(&project, 500..20_000);
    let buffered = || {
        files_below(&project.path("data/components/store"))
            .iter()
            .flat_map(|file| file.metadata())
            .map(|file| file.len())
            .sum::<u64>()
    };
    project.wait_until("a nearly full disk buffer", || buffered() > 600_000);

    fs::remove_file(project.path("store")).unwrap();
    project.wait_until("the backlog", || stored("e-19999"));
    assert_eq!(running.stop(), 0);
    project.run_once();

    project.sealpipe(&["keygen", "--output-key-prefix", "auditor"]).expect(0);
    project.sealpipe(&["population", "ids.txt", "--key", "auditor.key"]).expect(0);
    let (archive, store) = (
        ["--archive", "archive", "--archive-key", ARCHIVE_KEY],
        ["--events", "store.away/events.ndjson", "store/events.ndjson"],
    );
    for delivered in [&archive[..], &store] {
        let ran =
            reconcile(&project, "ids.txt.population.json", "auditor.pub", delivered).expect(0);
        assert!(ran.stdout.contains("delivered       20000"), "{}", ran.stdout);
    }
    let probes = files_below(&project.path("probes"))
        .into_iter()
        .filter(|path| path.to_string_lossy().ends_with(".population.json"));
    let proved = probes.map(|path| {
        reconcile(&project, path.to_str().unwrap(), ARCHIVE_KEY, &archive[..2]).expect(0)
    });
    assert!(proved.count() > 0);

    let delivered = project.read("store/events.ndjson");
    project.write(
        "store/events.ndjson",
        delivered
            .split_inclusive('\n')
            .filter(|line| !line.contains("\"e-12345\""))
            .collect::<String>(),
    );
    let signed =
        [&store[..], &["--output", "result.json", "--signing-key", "auditor.key"]].concat();
    assert!(
        reconcile(&project, "ids.txt.population.json", "auditor.pub", &signed)
            .expect(1)
            .stdout
            .contains("\n  e-12345\n")
    );
    project.sealpipe(&["verify", "--key", "auditor.pub", "result.json"]).expect(0);
    let result: Value = serde_json::from_str(&project.read("result.json")).unwrap();
    assert_eq!(
        (&result["control_status"], &result["ids"]["missing"]),
        (&json!("FAIL"), &json!(["e-12345"]))
    );
    assert_eq!(
        result["discrepancies_sha256"],
        json!(sealpipe_producer::sha256(project.read("result.json.ndjson").as_bytes()))
    );
    reconcile(&project, "ids.txt.population.json", ARCHIVE_KEY, &store).expect(2);
}

#[test]
fn the_report_shows_integrity_coverage_findings_and_modules_as_text() {
    let archive =
        "[sinks.archive]\ntype = \"archive\"\ninputs = [\"*.findings\"]\npath = \"archive\"\n";
    let site = Site::new();
    let (project, hostile) = (&site.project, "<script>alert('x')</script>");
    project.write(CONFIG, format!("{DETECTORS}{archive}"));
    let mut tampered = site.conversation(hostile, 1);
    tampered[0]["content"] = "changed".into();
    site.run(
        &[tampered, site.conversation("sound", 1), site.canary(SUPPORTED, "{}").into()].concat(),
    );
    project.write("conversations.txt", "sound\n<img src=x>\n");
    project.sealpipe(&["keygen"]).expect(0);
    project
        .sealpipe(&[
            "population",
            "conversations.txt",
            "--key",
            "cosign.key",
            "--findings",
            "--id-field",
            "conversation_id",
        ])
        .expect(0);

    let report = |rest: &[&str], status| {
        project
            .sealpipe(&[&["report", "archive", "--key", ARCHIVE_KEY], rest].concat())
            .expect(status);
        project.read("report.html")
    };
    let page = report(&[], 0);
    for text in [
        ">Intact<",
        ">Not checked<",
        "content_digest_mismatch",
        "challenge leaked into visible answer",
        "chain-verifier 1.",
        "&#60;script",
    ] {
        assert!(page.contains(text), "{text}");
    }
    let page = report(
        &["--population-key", "cosign.pub", "--population", "conversations.txt.population.json"],
        1,
    );
    assert!(
        page.contains(">Incomplete<")
            && page.contains("&#60;img")
            && !page.contains("<img")
            && !page.contains("<script")
    );
    project.append("archive/000000000001.ndjson.zst", "x");
    assert!(report(&[], 1).contains(">Damaged<"));
}
