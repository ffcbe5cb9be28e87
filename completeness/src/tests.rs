use std::fs;
use std::path::Path;

use jiff::Timestamp;
use sealpipe_json::Indexer;
use sealpipe_policy::{PrivateKey, default_bundle_path};

use super::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn open(
    dir: &Path,
    key: &PrivateKey,
    list: &str,
    edit: impl FnOnce(&mut Population),
) -> anyhow::Result<Ledger> {
    let path = dir.join("ids.txt");
    fs::write(&path, list).unwrap();
    let mut population = Population::of(&path, "meta.id")?;
    edit(&mut population);
    let (header, text) = (Population::header_path(&path), serde_json::to_vec(&population).unwrap());
    fs::write(default_bundle_path(&header), key.bundle_for(&text).unwrap()).unwrap();
    fs::write(&header, text).unwrap();
    Ledger::open(&header, key.public_key().clone())
}

fn settle(
    mut ledger: Ledger,
    events: &[(String, Option<i64>)],
) -> anyhow::Result<(Status, Vec<String>)> {
    for (event, time) in events {
        ledger.observe(Indexer::new(9).parse(event.as_bytes()).unwrap().root(), time.map(at));
    }
    let mut named = Vec::new();
    let name = |found: &Discrepancy| {
        named.push(format!("{} {}", found.fate.name(), found.id));
        Ok(())
    };
    Ok((ledger.close(at(100), name)?.control_status, named))
}

#[test]
fn every_member_is_accounted_for() {
    let (dir, key) = (tempfile::tempdir().unwrap(), PrivateKey::generate().unwrap());
    let due = |second: i64| format!(r#"{{"id":"a","deadline":"{}"}}"#, at(second));
    let seen = |time| (r#"{"meta":{"id":"\u0061"}}"#.to_owned(), time);
    for (case, list, events, status, named) in [
        ("delivered", "a".into(), vec![seen(None)], Status::Pass, vec![]),
        (
            "as Windows saves it",
            "\u{feff}\"a\"\r\n\r\n7 ".into(),
            vec![seen(None), (r#"{"meta.id":7}"#.into(), None)],
            Status::Pass,
            vec![],
        ),
        (
            "missing",
            "a\nb\n".into(),
            vec![seen(None), ("{}".into(), None)],
            Status::Fail,
            vec!["missing b"],
        ),
        (
            "repeated",
            due(50),
            vec![seen(Some(60)), seen(Some(50))],
            Status::Pass,
            vec!["duplicate a"],
        ),
        ("late", due(50), vec![seen(Some(51))], Status::Fail, vec!["late a"]),
        ("overdue", due(99), vec![], Status::Fail, vec!["missing a"]),
        ("not yet due", due(100), vec![], Status::InsufficientData, vec!["pending a"]),
        (
            "one of two not yet due",
            format!("a\n{}", due(100).replace(r#""a""#, r#""b""#)),
            vec![seen(None)],
            Status::InsufficientData,
            vec!["pending b"],
        ),
        ("no time", due(50), vec![seen(None)], Status::InsufficientData, vec!["undated a"]),
        (
            "excluded",
            "a\n{\"id\":\"b\",\"excluded\":\"test\"}".into(),
            vec![seen(None)],
            Status::Pass,
            vec!["excluded b"],
        ),
        ("empty", String::new(), vec![seen(None)], Status::InsufficientData, vec![]),
    ] {
        let got = settle(open(dir.path(), &key, &list, |_| {}).unwrap(), &events).unwrap();
        assert_eq!((got.0, got.1.iter().map(String::as_str).collect()), (status, named), "{case}");
    }
}

#[test]
fn a_record_about_an_event_does_not_stand_in_for_it() {
    let (dir, key) = (tempfile::tempdir().unwrap(), PrivateKey::generate().unwrap());
    let records = [
        r#"{"meta.id":"event"}"#,
        r#"{"meta.id":"finding","sealpipe":{"finding_id":"f"}}"#,
        r#"{"meta.id":"alert","schema_version":"sealpipe.alert.v1"}"#,
    ]
    .map(|record| (record.to_owned(), None));
    for (findings, missing) in [(false, "missing finding"), (true, "missing event")] {
        let ledger = open(dir.path(), &key, "event\nfinding\nalert", |it| it.findings = findings);
        assert_eq!(settle(ledger.unwrap(), &records).unwrap().1, [missing, "missing alert"]);
    }
}

#[test]
fn only_the_list_that_was_signed_is_believed() {
    let (dir, key) = (tempfile::tempdir().unwrap(), PrivateKey::generate().unwrap());
    let list = dir.path().join("ids.txt");
    let cause = |list_text, edit: &dyn Fn(&mut Population)| {
        format!(
            "{:#}",
            open(dir.path(), &key, list_text, edit)
                .and_then(|ledger| settle(ledger, &[]))
                .unwrap_err()
        )
    };
    assert!(
        cause("a\nb\n", &|_| fs::write(&list, "a\n").unwrap())
            .contains("not the list that was signed")
    );
    assert!(
        cause("a\n", &|population| population.list = "../ids.txt".into())
            .contains("plain file name")
    );
    assert!(cause("a\nb\na\n", &|_| {}).contains("ids.txt:3: this id is listed twice"));
    assert!(cause("[\"a\"]", &|_| {}).contains("one id on each line"));
    let appended = cause("a\n", &|_| fs::write(&list, "a\nappended later\n").unwrap());
    assert!(appended.contains("not the list that was signed"));
    assert!(
        Ledger::open(
            &Population::header_path(&list),
            PrivateKey::generate().unwrap().public_key().clone()
        )
        .is_err()
    );
}

#[test]
fn a_probe_counts_only_with_its_own_signature() {
    let (dir, key) = (tempfile::tempdir().unwrap(), PrivateKey::generate().unwrap());
    let probe = |id: &str, key| probe::Probe::new(id.into(), at(1)).event(key).unwrap();
    let mut borrowed = probe("a", &key);
    borrowed["event_id"] = "b".into();
    let events = [probe("a", &key), borrowed, probe("c", &PrivateKey::generate().unwrap())]
        .map(|event| (event.to_string(), None));
    let ledger = open(dir.path(), &key, "a\nb\nc", |population| {
        (population.probes, population.id_field) = (true, "event_id".into())
    });
    assert_eq!(
        settle(ledger.unwrap(), &events).unwrap().1,
        ["missing b", "altered b", "missing c", "altered c"]
    );
}
