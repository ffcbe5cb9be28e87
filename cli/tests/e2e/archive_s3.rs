//! The archive and the Object Lock writer against MinIO, under separate identities.

use std::fs;

use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use sealpipe_archive::Part;
use sealpipe_objects::{ErrorKind, Lock};
use serde_json::{Value, json};

use crate::archive::{events, read, sign_retention, with_evidence};
use crate::archive_minio::{BUCKET, CHECKER, KMS_KEY, Minio, ROOT, VERIFIER, WRITER};
use crate::detectors::Site;
use crate::project::{CONFIG, Project, Ran, files_below, ndjson, repository};

const ARCHIVE: &str = "s3://evidence/events";

/// `examples/archive`, with its keys.
struct Example {
    project: Project,
    minio: Minio,
}

impl Example {
    fn new(options: &str) -> Self {
        let config =
            fs::read_to_string(repository().join("examples/archive").join(CONFIG)).unwrap();
        let project = Project::new(&(config + options));
        sign_retention(&project);
        project.sealpipe(&["keygen", "--output-key-prefix", "archive"]).expect(0);
        Self { project, minio: Minio::start() }
    }

    fn command(&self, identity: &str, arguments: &[&str]) -> std::process::Command {
        let mut command = self.minio.as_identity(identity, self.project.command(arguments));
        command.envs([("BUCKET", BUCKET), ("KMS_KEY", KMS_KEY), ("INPUT", "in.ndjson")]);
        command
    }

    fn sealpipe(&self, identity: &str, arguments: &[&str]) -> Ran {
        self.command(identity, arguments).output().unwrap().into()
    }

    fn archive(&self, lines: &str) {
        self.project.append("in.ndjson", lines);
        self.sealpipe(WRITER, &["run", CONFIG, "--once"]).expect(0);
    }

    fn report(&self, location: &str, more: &[&str]) -> Value {
        let ran = self.sealpipe(
            VERIFIER,
            &[&["archive", "verify", location, "--key", "archive.pub", "--json"], more].concat(),
        );
        let report: Value = ran.stdout.parse().expect(&ran.stderr);
        ran.expect(i32::from(report["fault_count"] != 0));
        report
    }

    fn faults(&self, location: &str, more: &[&str]) -> Vec<String> {
        let report = self.report(location, more);
        report["faults"]
            .as_array()
            .unwrap()
            .iter()
            .map(|fault| fault["kind"].as_str().unwrap().into())
            .collect()
    }
}

#[test]
#[ignore = "needs MinIO"]
fn a_locked_archive_cannot_be_deleted_and_tampering_is_named() {
    let example = Example::new("");
    let minio = &example.minio;
    let held = "{\"retention_class\":\"security_7y\",\"legal_hold\":true}\n";
    [&events(0..3), held, &events(3..5)].iter().for_each(|lines| example.archive(lines));
    let report = example.report(ARCHIVE, &[]);
    assert_eq!(
        json!([report["events"], report["locked_segments"], report["faults"]]),
        json!([6, 3, []])
    );

    let (root, verifier) = (minio.store(ROOT, ARCHIVE), minio.store(VERIFIER, ARCHIVE));
    let in_days = |days: i64| Timestamp::now() + SignedDuration::from_hours(24 * days);
    for (part, sequence, days, is_held) in [
        (Part::Segment, 1, 90, false),
        (Part::Manifest, 1, 2557, false),
        (Part::Segment, 2, 2557, true),
    ] {
        let (key, stored) = (part.key(sequence), verifier.head(&part.key(sequence), None).unwrap());
        assert!(
            stored.is_immutable_until(in_days(days - 1))
                && !stored.is_immutable_until(in_days(days + 1)),
            "{key}"
        );
        assert_eq!(
            (stored.legal_hold, stored.kms_key_id.unwrap().ends_with(KMS_KEY)),
            (is_held, true),
            "{key}"
        );
        let version = stored.version_id.unwrap();
        assert_eq!(
            root.bucket().unwrap().delete_version(&key, &version).unwrap_err().kind,
            ErrorKind::Refused
        );
        assert_eq!(
            minio
                .store(WRITER, ARCHIVE)
                .bucket()
                .unwrap()
                .delete_version(&key, &version)
                .unwrap_err()
                .kind,
            ErrorKind::Denied
        );
    }
    assert_eq!(
        verifier.put_locked("x", "x", "text/plain", &Lock::default()).unwrap_err().kind,
        ErrorKind::Denied
    );

    // Nothing can be taken from the archive, so these are made in copies of it.
    let head = report["head"].as_str().unwrap();
    let object = |part: Part, sequence| root.read(&part.key(sequence), None, 1 << 20).unwrap().1;
    let foreign = Project::new("");
    foreign.write("m", object(Part::Manifest, 2));
    foreign.sign("other", "m");
    type Source<'a> = &'a dyn Fn(Part, u64) -> Option<Vec<u8>>;
    let instead = |of, bytes: Option<Vec<u8>>| {
        move |part, n| if (part, n) == of { bytes.clone() } else { Some(object(part, n)) }
    };
    let cases: [(Source<'_>, &[&str]); 5] = [
        (&instead((Part::Segment, 2), Some(object(Part::Segment, 2)[1..].into())), &["altered"]),
        (&instead((Part::Segment, 2), None), &["missing"]),
        (
            &instead((Part::Signature, 2), Some(foreign.read("m.sigstore.json").into())),
            &["foreign"],
        ),
        (&|part, n| Some(object(part, [0, 2, 1, 3][n as usize])), &["reordered", "reordered"]),
        (&|part, n| (n < 3).then(|| object(part, n)), &["cut_tail"]),
    ];
    for (source, want) in cases {
        let location = format!("s3://{BUCKET}/{}", want[0]);
        let (copy, lock) = (
            minio.store(WRITER, &location),
            Lock { retain_until: Some(in_days(3000)), ..Lock::default() },
        );
        for (part, sequence) in
            Part::ALL.into_iter().flat_map(|part| (1..=3).map(move |n| (part, n)))
        {
            source(part, sequence)
                .map(|bytes| copy.put_locked(&part.key(sequence), bytes, "a/b", &lock).unwrap());
        }
        assert_eq!(example.faults(&location, &["--head", head]), want);
    }
    Part::ALL
        .iter()
        .for_each(|&part| minio.put(&format!("{BUCKET}/brief/{}", part.key(1)), object(part, 1)));
    assert_eq!(example.faults("s3://evidence/brief", &[]), ["unlocked"; 3]);

    minio.put("evidence/events/000000000009.ndjson.zst", "planted");
    minio.put("evidence/events/000000000001.ndjson.zst", "replaced");
    minio.mc(&["rm", "s3/evidence/events/000000000003.manifest.json"]).expect(0);
    assert_eq!(example.faults(ARCHIVE, &[]), ["extra", "overwritten", "delete_marker"]);
    assert_eq!(
        example.report(ARCHIVE, &["--head", head])["events"],
        6,
        "the locked versions are still read"
    );
}

#[test]
#[ignore = "needs MinIO"]
fn an_outage_a_crash_and_a_lost_data_dir_lose_nothing() {
    let example = Example::new("timeout_secs = 2\nsegment.max_age_secs = 0.05\n");
    let Example { project, minio } = &example;
    project.write("in.ndjson", events(0..5));
    let running = project.spawn(example.command(WRITER, &["run", CONFIG]));
    project.wait_for_log("sealed");
    minio.signal(Signal::STOP);
    project.append("in.ndjson", events(5..9));
    project.wait_for_log("retrying");
    drop(running);
    minio.signal(Signal::CONT);
    assert_eq!(example.faults(ARCHIVE, &[]), [""; 0]);
    example.archive("");
    let archived = || read(minio.store(VERIFIER, ARCHIVE), &project.path("archive.pub")).1;
    assert!(archived().ends_with(&events(5..9)), "what was not read back was not acknowledged");

    fs::remove_dir_all(project.path("data")).unwrap();
    project.write("in.ndjson", "");
    example.archive(&events(9..10));
    assert!(archived().starts_with(&events(0..9)) && archived().ends_with(&events(9..10)));
}

#[test]
#[ignore = "needs MinIO"]
fn check_passes_only_a_bucket_that_keeps_its_canary() {
    let example = Example::new("");
    let check = |location, reader, writer| {
        example.sealpipe(
            reader,
            &[
                "archive",
                "check",
                location,
                "--signing-key",
                "archive.key",
                "--writer-profile",
                writer,
            ],
        )
    };
    let passed = check(ARCHIVE, VERIFIER, CHECKER);
    assert!(
        passed.stdout.contains("400 Bad Request (InvalidRequest)"),
        "the lock denied it: {}{}",
        passed.stdout,
        passed.stderr
    );
    assert_eq!(passed.expect(0).stdout.matches("PASS").count(), 9);
    example.archive(&events(0..1));
    assert_eq!(example.faults(ARCHIVE, &[]), [""; 0], "a canary is no fault");

    example.minio.mc(&["mb", "s3/plain"]).expect(0);
    let failed = check("s3://plain", ROOT, ROOT).expect(1).stdout;
    assert_eq!(
        (failed.matches("FAIL").count(), failed.matches("PASS").count()),
        (5, 0),
        "{failed}"
    );
    check("s3://absent", ROOT, ROOT).expect(2).says("NoSuchBucket");
}

#[test]
#[ignore = "needs MinIO"]
fn references_resolve_only_to_locked_objects_in_named_locations() {
    let example = Example::new("");
    let (minio, cases) = (&example.minio, "s3://evidence/cases");
    let put = |key: &str| {
        minio.store(WRITER, cases).put_locked(key, "proof", "text/plain", &Lock::default()).unwrap()
    };
    let (odd, replaced) = (put("a b+ü&%41?#.json"), put("replaced"));
    assert_eq!(put("replaced").version_id, replaced.version_id);
    minio.put("evidence/cases/replaced", "other");
    put("uncited");
    let references = [
        format!("{}#sha256={}", odd.uri, odd.sha256),
        format!("{}?versionId={}", replaced.uri, replaced.version_id.unwrap()),
        replaced.uri.clone(),
        format!("{}#sha256={}", replaced.uri, replaced.sha256),
        format!("{cases}/absent"),
        "s3://elsewhere/a".into(),
    ];
    example.archive(&format!("{}\n", json!({"event_id": "1", "evidence_refs": references})));
    let want = ["mutable", "altered", "missing", "unresolved", "orphaned"]
        .map(|kind| format!("{kind}_evidence"));
    assert_eq!(example.faults(ARCHIVE, &["--resolve", cases, "--orphans"]), want);
}

#[test]
#[ignore = "needs MinIO"]
fn a_listing_goes_past_its_first_page() {
    let (minio, files) = (Minio::start(), Project::new(""));
    let keys = Vec::from_iter((0..1010).map(|number| format!("k +{number:04}")));
    keys.iter().for_each(|key| files.write(&format!("many/{key}"), "x"));
    minio
        .mc(&["cp", "--recursive", files.path("many").to_str().unwrap(), "s3/evidence/"])
        .expect(0);
    let store = minio.store(VERIFIER, "s3://evidence/many");
    assert_eq!(Vec::from_iter(store.list("").map(|entry| entry.unwrap().key)), keys);
}

#[test]
#[ignore = "needs MinIO"]
fn a_failed_write_of_a_finding_is_an_error_and_is_not_acknowledged() {
    let options = "bucket = \"evidence\"\nkey_prefix = \"turns\"\nretention_policy = \"retention.json\"\nretention_class = \"security_1y\"\n";
    let site = Site::with(|config| {
        with_evidence(
            &config.replace("\"security.pub\"", "\"security.pub\", \"policy.pub\""),
            options,
        )
    });
    let (minio, project) = (Minio::start(), &site.project);
    sign_retention(project);
    site.append(&site.conversation("c", 2));
    let run = |identity| {
        Ran::from(
            minio
                .as_identity(identity, project.command(&["run", CONFIG, "--once"]))
                .output()
                .unwrap(),
        )
    };
    let receipts = |status: &str| {
        let path = files_below(&project.path("data"))
            .into_iter()
            .find(|path| path.to_string_lossy().contains("receipts"));
        Vec::from_iter(
            ndjson(&fs::read_to_string(path.unwrap()).unwrap())
                .into_iter()
                .filter(|line| line["status"] == status),
        )
    };
    run(VERIFIER).expect(1).says("ERROR");
    assert_eq!((&receipts("ERROR")[0]["reason"], receipts("STORED").len()), (&json!("denied"), 0));

    run(WRITER).expect(0);
    let store = minio.store(VERIFIER, "s3://evidence/turns");
    let entries = Vec::from_iter(store.list("").map(Result::unwrap));
    assert_eq!(
        Vec::from_iter(entries.iter().map(|entry| entry.key.rsplit_once('/').unwrap().0)),
        ["findings/c", "turn_manifest/c"]
    );
    for entry in entries {
        assert!(
            receipts("STORED")
                .iter()
                .any(|receipt| receipt["version_id"] == json!(entry.version_id))
        );
        assert!(
            store
                .head(&entry.key, None)
                .unwrap()
                .is_immutable_until(Timestamp::now() + SignedDuration::from_hours(24 * 365))
        );
    }
}
