//! The `archive` and `evidence` sinks in a folder, and the commands that read an archive.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use sealpipe_archive::{Archive, Item, Manifest, Part, Signers};
use sealpipe_objects::{Location, S3Options, Store};
use sealpipe_policy::{Digest, PublicKey};
use serde_json::{Value, json};

use crate::detectors::Site;
use crate::project::{CONFIG, Project, Ran, files_below, ndjson, repository};

const PLAIN: &str = r#"
[sources.app]
type = "file"
include = ["in.ndjson"]

[sinks.archive]
type = "archive"
inputs = ["app"]
allow_unredacted = true
"#;
pub const TRUST: &str = "[trust.policies]\nkeys = [\"policy.pub\"]\n";
const KEY: &str = "data/keys/archive.pub";

pub fn events(ids: std::ops::Range<usize>) -> String {
    ids.map(|id| {
        format!("{{\"event_id\":\"e{id}\", \"n\":1.50,\"pad\":\"{}\"}}\n", "ab".repeat(id % 200))
    })
    .collect()
}

pub fn sign_retention(project: &Project) {
    project.write(
        "retention.json",
        fs::read(repository().join("examples/archive/retention.json")).unwrap(),
    );
    project.sign("policy", "retention.json");
}

fn verify(project: &Project, more: &[&str]) -> Ran {
    project.sealpipe(&[&["archive", "verify", "archive", "--key", KEY], more].concat())
}

/// The manifests and the text of an archive, which must be intact.
pub fn read(store: Store, key: &std::path::Path) -> (Vec<Manifest>, String) {
    let (mut manifests, mut text) = (Vec::new(), String::new());
    let report = Archive::new(store, Signers::new([PublicKey::read(key).unwrap()])).read(|item| {
        match item {
            Item::Segment { manifest, .. } => manifests.push(manifest.clone()),
            Item::Event(event) => text.extend([str::from_utf8(event)?, "\n"]),
        }
        Ok(())
    });
    assert_eq!(report.unwrap().faults, []);
    (manifests, text)
}

fn archived(project: &Project) -> (Vec<Manifest>, String) {
    let folder = Location::Folder("archive".into());
    read(
        Store::open(&folder, &S3Options::default(), &project.path("")).unwrap(),
        &project.path(KEY),
    )
}

fn segments(project: &Project) -> usize {
    files_below(&project.path("archive"))
        .iter()
        .filter(|path| path.to_string_lossy().ends_with(".zst"))
        .count()
}

#[test]
fn the_default_archive_grows_verifies_and_proves_an_event() {
    let project = Project::new(PLAIN);
    for run in [0..50, 50..60] {
        project.append("in.ndjson", events(run.clone()));
        assert_eq!(project.run_once().stderr.matches("sealed").count(), 1, "{run:?}");
    }
    assert_eq!(archived(&project).1, events(0..60));
    let report: Value =
        serde_json::from_str(&verify(&project, &["--json"]).expect(0).stdout).unwrap();
    let head = report["head"].as_str().unwrap();
    assert!(
        verify(&project, &["--head", head]).expect(0).stdout.contains("60 events in 2 segments")
    );
    let receipts = files_below(&project.path("data"))
        .into_iter()
        .find(|path| path.to_string_lossy().contains("receipts"));
    let receipts = ndjson(&fs::read_to_string(receipts.unwrap()).unwrap());
    assert_eq!((receipts.len(), receipts[5]["head"].as_str()), (6, Some(head)));

    let find = |id| project.sealpipe(&["archive", "find", id, "archive", "--key", KEY]);
    find("e60").expect(1);
    let proof = find("e7").expect(0).stdout;
    let check = |proof: &str| project.pipe(&["archive", "verify-proof", "-", "--key", KEY], proof);
    let reformatted =
        format!("\u{feff}{:#}", proof.parse::<Value>().unwrap()).replace('\n', "\r\n");
    assert_eq!(check(&reformatted).expect(0).stdout, events(7..8));
    check(&proof.replace("1.50", "1.51")).expect(1).says("not in the segment");
    check("").expect(2).says("not a proof");

    // The writer remembers its head, so the next segment shows the cut to anyone.
    Part::ALL
        .iter()
        .for_each(|part| fs::remove_file(project.path("archive").join(part.key(2))).unwrap());
    assert!(verify(&project, &["--head", head]).expect(1).stdout.starts_with("cut_tail: "));
    project.append("in.ndjson", events(60..61));
    project.run_once().says("has lost its end");
    assert!(verify(&project, &[]).expect(1).stdout.starts_with("missing: 000000000002"));

    fs::remove_dir_all(project.path("data")).unwrap();
    project.sealpipe(&["run", CONFIG, "--once"]).expect(1).says("signed by another key");
}

#[test]
fn a_segment_names_its_modules_and_config_and_holds_one_retention_label() {
    ["", "buffer = { type = \"disk\", max_size = \"1 MiB\" }"].into_iter().for_each(check_lineage);
}

fn check_lineage(buffer: &str) {
    let redacted =
        PLAIN.replace("inputs = [\"app\"]\nallow_unredacted = true", "inputs = [\"redact\"]");
    let config = format!(
        "{redacted}retention_policy = \"retention.json\"\n{buffer}\n{TRUST}[transforms.redact]\ntype = \"redactor\"\ninputs = [\"app\"]\n"
    );
    let project = Project::new(&config);
    sign_retention(&project);
    let lines = [
        json!({}),
        json!({"retention_class": "security_1y"}),
        json!({"legal_hold": true}),
        json!({}),
    ];
    project.write("in.ndjson", lines.map(|line| format!("{line}\n")).concat());
    project.run_once();

    let (manifests, _) = archived(&project);
    let terms = manifests.iter().map(|manifest| {
        let terms = manifest.retention.as_ref().unwrap();
        let days = terms.retain_until.duration_since(manifest.sealed_at).as_secs_f64() / 86_400.0;
        (manifest.contents.events, days.round(), terms.legal_hold)
    });
    assert_eq!(Vec::from_iter(terms), [(2, 90.0, false), (1, 366.0, false), (1, 90.0, true)]);
    let lineage = &manifests[0].contents.provenance[0];
    assert_eq!(lineage.config_digest, Some(Digest::of(config.as_bytes()).to_string()));
    let module = Digest::of(&fs::read(repository().join("modules/redactor.wasm")).unwrap());
    assert_eq!((lineage.events, &lineage.modules[0].digest), (2, &module.to_string()));
    assert!(verify(&project, &["--custody"]).expect(1).stdout.starts_with("missing_custody: "));
}

#[test]
fn a_wrong_key_policy_or_place_is_refused() {
    let project = Project::new("");
    sign_retention(&project);
    project.write("unsigned.json", project.read("retention.json"));
    for (options, problem) in [
        ("signing_key = \"policy.key\"", "is trusted for policies"),
        ("signing_key = \"policy.pub\"", "this is a public key"),
        ("retention_policy = \"unsigned.json\"", "not signed"),
        ("retention_policy = \"retention.json\"\nretention_class = \"x\"", "no such class"),
        ("bucket = \"logs\"", "its length has no default"),
        ("ssekms_key_id = \"k\"", "no effect without `bucket`"),
        ("path = \"out/%Y\"", "cannot change with the time"),
        ("segment.max_bytes = \"1 GiB\"", "out of range"),
    ] {
        project.write(CONFIG, format!("{PLAIN}{options}\n{TRUST}"));
        project.sealpipe(&["validate", CONFIG]).expect(2).says(problem);
    }
}

#[test]
fn what_was_acknowledged_before_a_crash_is_sealed_at_the_next_start() {
    let project = Project::new(PLAIN);
    project.write("in.ndjson", events(0..10));
    let running = project.start();
    let has_spool = |path: &std::path::PathBuf| {
        path.extension().is_some_and(|end| end == "spool") && path.metadata().unwrap().len() > 0
    };
    project.wait_until("a spool", || files_below(&project.path("data")).iter().any(has_spool));
    drop(running);
    assert_eq!(segments(&project), 0);
    project.write("in.ndjson", "");
    project.run_once();
    assert_eq!(archived(&project).1, events(0..10));
}

#[test]
fn an_open_segment_is_sealed_by_age_and_on_a_stop() {
    for acknowledge in ["spooled", "sealed"] {
        let config =
            |age| format!("{PLAIN}acknowledge = \"{acknowledge}\"\nsegment.max_age_secs = {age}\n");
        let project = Project::new(&config(0.1));
        project.write("in.ndjson", events(0..5));
        let running = project.start();
        project.wait_for_log("sealed");
        assert_eq!(running.stop(), 0);

        let copy = "[sinks.copy]\ntype = \"file\"\ninputs = [\"app\"]\npath = \"copy\"\nallow_unredacted = true\n";
        project.write(CONFIG, config(3600.0) + copy);
        project.append("in.ndjson", events(5..9));
        let running = project.start();
        project.wait_for_lines("copy", 4);
        assert_eq!((running.stop(), archived(&project).1), (0, events(0..9)), "{acknowledge}");
    }
}

/// Every group is sealed at once, and each kill follows a new segment, so most kills hit a seal.
fn survives(kills: u64, acknowledge: &str) {
    let project =
        Project::new(&format!("{PLAIN}acknowledge = \"{acknowledge}\"\nsegment.max_bytes = 1\n"));
    let (mut rng, mut written, mut unfinished) = (fastrand::Rng::with_seed(kills), 0, 0);
    for _ in 0..kills {
        let (before, running) = (segments(&project), project.start());
        while segments(&project) < before + 2 {
            project.append("in.ndjson", events(written..written + 3));
            written += 3;
            assert!(written < 3_000_000, "{}", project.read("stderr.log"));
            thread::sleep(Duration::from_millis(1));
        }
        thread::sleep(Duration::from_micros(rng.u64(..3000)));
        drop(running);
        unfinished += verify(&project, &[]).expect(0).stdout.matches("no manifest yet").count();
    }
    project.run_once();
    let (text, wanted) = (archived(&project).1, events(0..written));
    assert_eq!(BTreeSet::from_iter(text.lines()), BTreeSet::from_iter(wanted.lines()));
    println!("{acknowledge}: {unfinished} of {kills} kills left a seal unfinished");
}

#[test]
fn sigkill_while_sealing_leaves_an_archive_that_verifies_and_has_lost_nothing() {
    survives(3, "spooled");
    survives(2, "sealed");
}

#[test]
#[ignore = "takes minutes"]
fn many_kills_lose_nothing() {
    survives(20, "spooled");
    survives(20, "sealed");
}

/// A config for [`Site`] that stores findings and turn manifests.
pub fn with_evidence(config: &str, options: &str) -> String {
    format!(
        "{config}[transforms.redact]\ntype = \"redactor\"\ninputs = [\"canary\"]\n\
         [sinks.evidence]\ntype = \"evidence\"\ninputs = [\"redact\", \"chain.findings\"]\n\
         event_types = [\"turn_manifest\"]\n{options}"
    )
}

#[test]
fn a_finding_and_its_turn_manifest_are_separate_objects_and_stored_once() {
    let site = Site::with(|config| with_evidence(config, ""));
    let (plain, odd) = (site.conversation("c-1", 2), site.conversation("../c", 1));
    let findings = site.run(plain.iter().chain(&odd));
    site.run(&plain);
    let stored = |folder: &str| {
        let files = files_below(&site.project.path("evidence").join(folder));
        Vec::from_iter(
            files
                .iter()
                .map(|path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap()),
        )
    };
    assert_eq!(stored("").len(), 4);
    assert_eq!(stored("findings/c-1"), findings[..1]);
    assert_eq!(stored("turn_manifest/c-1"), plain[2..]);
    assert_eq!(stored(&format!("findings/{}", Digest::of(b"../c").hex())), findings[1..]);
}

#[test]
#[ignore = "needs zstd and cosign"]
fn standard_tools_read_a_segment_and_check_its_manifest() {
    let project = Project::new(&format!("{PLAIN}segment.max_bytes = \"100 KiB\"\n"));
    project.write("in.ndjson", events(0..40_000));
    project.run_once();
    let manifests = archived(&project).0;
    let paths = (1..=manifests.len() as u64)
        .map(|sequence| project.path("archive").join(Part::Segment.key(sequence)));
    let text =
        Ran::from(Command::new("zstd").arg("-dc").args(paths).output().unwrap()).expect(0).stdout;
    assert!(manifests.len() > 1 && text == events(0..40_000));

    let manifest = "archive/000000000001.manifest.json";
    project.sealpipe(&["verify", "--key", KEY, manifest]).expect(0);
    let tuf = project.path("tuf");
    project.write(
        "tuf/remote.json",
        json!({"mirror": format!("file://{}", tuf.display())}).to_string(),
    );
    let mut cosign = Command::new(env::var_os("COSIGN3").unwrap_or("cosign".into()));
    cosign
        .current_dir(project.path(""))
        .env("TUF_ROOT", &tuf)
        .env("TUF_MIRROR", format!("file://{}", tuf.display()));
    cosign.args([
        "verify-blob",
        "--key",
        KEY,
        "--bundle",
        &format!("{manifest}.sigstore.json"),
        "--insecure-ignore-tlog",
        manifest,
    ]);
    Ran::from(cosign.output().unwrap()).expect(0).says("Verified OK");
}
