use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;

use flate2::{Compression, write::GzEncoder};
use sealpipe_core::metrics::UNREAD_BYTES;
use sealpipe_core::{Ack, Outcome};
use sealpipe_testkit::{eventually, numbered};

use super::*;
use crate::file::finder::live_name;

/// More than a source keeps in flight, so that it falls behind a sink that does not answer.
const BURST: u64 = 16_000;

fn wide(numbers: std::ops::Range<u64>) -> String {
    numbered(numbers).replace('}', &format!(",\"text\":\"{}\"}}", "x".repeat(1000)))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn copy_and_truncate(rig: &Rig, copy: &str) {
    fs::copy(rig.path("app.log"), rig.path(copy)).unwrap();
    fs::write(rig.path("app.log"), "").unwrap();
}

fn compress(rig: &Rig, name: &str) {
    rig.append(&format!("{name}.gz"), gzip(&rig.read(name)));
    fs::remove_file(rig.path(name)).unwrap();
}

/// A source that has taken in the start of a burst and waits for room.
async fn behind(rig: &Rig, include: &str) -> (Running, Ack) {
    rig.append("app.log", wide(0..BURST));
    let mut source = tail(rig, include);
    let held = source.take().await.unwrap();
    assert!(source.metric(UNREAD_BYTES) > 0);
    (source, held)
}

type Rotate = fn(&Rig);

const ROTATIONS: [(&str, Rotate, &[&str]); 6] = [
    ("renamed", |rig| rig.rename("app.log", "app.log.1"), &[]),
    ("renamed freely", |rig| rig.rename("app.log", "yesterday"), &[]),
    (
        "renamed and compressed",
        |rig| {
            rig.rename("app.log", "app.log.1");
            compress(rig, "app.log.1");
        },
        &[],
    ),
    ("copied and truncated", |rig| copy_and_truncate(rig, "app.log.1"), &["file_truncated"]),
    ("copied freely", |rig| copy_and_truncate(rig, "app.log.old"), &["file_truncated"]),
    (
        "copied, truncated and compressed",
        |rig| {
            copy_and_truncate(rig, "app.log.1");
            compress(rig, "app.log.1");
        },
        &["file_truncated"],
    ),
];

#[tokio::test]
async fn a_file_that_is_rotated_while_stopped_is_finished_first() {
    for include in ["app.log", "app.log*"] {
        for (case, rotate, reasons) in ROTATIONS {
            println!("{include}, {case}");
            let rig = Rig::default();
            rig.append("app.log", numbered(0..300));
            once(&rig, include).await;
            rig.append("app.log", numbered(300..400));
            rotate(&rig);
            rig.append("app.log", numbered(400..900)); // Past the old offset.
            assert_got(&once(&rig, include).await, 300..900, reasons);
            assert_got(&once(&rig, include).await, [], &[]);
        }
    }
}

#[tokio::test]
async fn a_file_that_is_rotated_while_the_reader_is_behind_is_finished() {
    let deleted: Rotate = |rig| fs::remove_file(rig.path("app.log")).unwrap();
    for (case, rotate, reasons) in [ROTATIONS[0], ROTATIONS[3], ("deleted", deleted, &[])] {
        println!("{case}");
        let rig = Rig::default();
        let (mut source, held) = behind(&rig, "app.log").await;
        rotate(&rig);
        rig.append("app.log", wide(BURST..BURST + 10));
        held.settle(Outcome::Delivered);
        source.deliver(BURST as usize + 10, reasons.len()).await;
        source.stop().await.unwrap();
        assert_got(&source, 0..BURST + 10, reasons);
    }
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_file_that_comes_and_goes_while_the_pipeline_is_stalled_is_read() {
    let rig = Rig::default();
    let (mut source, held) = behind(&rig, "*.log").await;
    rig.append("brief.log", numbered(BURST..BURST + 1));
    let path = rig.path("brief.log").canonicalize().unwrap();
    let is_it = |fd: fs::DirEntry| fd.path().read_link().is_ok_and(|target| target == path);
    eventually(|| fs::read_dir("/proc/self/fd").unwrap().flatten().any(is_it)).await;
    fs::remove_file(&path).unwrap();
    held.settle(Outcome::Delivered);
    source.deliver(BURST as usize + 1, 0).await;
    assert!(numbers(&source.events).contains(&BURST));
}

#[tokio::test]
async fn a_truncation_with_no_copy_is_reported_and_reading_starts_again() {
    let rig = Rig::default();
    let (mut source, held) = behind(&rig, "app.log").await;
    fs::write(rig.path("app.log"), wide(BURST..2 * BURST)).unwrap();
    held.settle(Outcome::Delivered);
    source.deliver(0, 1).await;
    let read = source.rejects[0].offset as usize;
    let before_the_gap = wide(0..BURST)[..read].lines().count() as u64;
    source.deliver((before_the_gap + BURST) as usize, 1).await;
    source.stop().await.unwrap();
    assert_got(&source, (0..before_the_gap).chain(BURST..2 * BURST), &["file_truncated"]);
    assert!(source.rejects[0].message.contains("no copy was found"));
}

#[tokio::test]
async fn a_copy_that_is_included_is_not_read_twice() {
    let rig = Rig::default();
    let mut source = tail(&rig, "app.log*");
    for round in 1..=3 {
        rig.append("app.log", numbered(round * 1000..round * 1000 + 200));
        source.deliver(200 * round as usize, 0).await;
        copy_and_truncate(&rig, &format!("app.log.{round}"));
        source.deliver(0, round as usize).await;
    }
    source.stop().await.unwrap();
    let written = (1..=3).flat_map(|round| round * 1000..round * 1000 + 200);
    assert_got(&source, written, &["file_truncated"; 3]);
}

#[tokio::test]
async fn a_copy_that_is_shorter_than_what_was_read_repeats_little() {
    let rig = Rig::default();
    rig.append("app.log", numbered(0..300));
    let mut source = tail(&rig, "app.log");
    source.deliver(300, 0).await;
    let copied = rig.read("app.log");
    rig.append("app.log", numbered(300..301));
    source.deliver(301, 0).await;
    rig.append("app.log.1", copied);
    fs::write(rig.path("app.log"), numbered(301..302)).unwrap();
    source.deliver(302, 1).await;
    source.stop().await.unwrap();
    assert_got(&source, 0..302, &["file_truncated"]);
}

#[tokio::test]
async fn files_that_came_and_went_while_stopped_are_read_and_older_ones_are_not() {
    let rig = Rig::default();
    rig.append("app.log.9", numbered(90..91));
    let old = fs::File::open(rig.path("app.log.9")).unwrap();
    old.set_modified(std::time::UNIX_EPOCH).unwrap();
    rig.append("app.log", numbered(0..1));
    assert_got(&once(&rig, "app.log").await, [0], &[]);
    rig.append("app-2.log", numbered(91..92));
    for (n, rotated) in [(1, "app.log.3"), (2, "app.log.2"), (3, "app.log.1")] {
        rig.append("app.log", numbered(n..n + 1));
        let written = fs::File::open(rig.path("app.log")).unwrap();
        let later = std::time::SystemTime::now() + std::time::Duration::from_secs(n);
        written.set_modified(later).unwrap();
        rig.rename("app.log", rotated);
    }
    compress(&rig, "app.log.3");
    rig.append("app.log", numbered(4..5));
    assert_got(&once(&rig, "app.log").await, 1..5, &[]);
}

#[tokio::test]
async fn a_file_that_is_renamed_over_and_over_loses_nothing() {
    let rig = Rig::default();
    rig.append("app.log", numbered(0..1));
    let mut source = tail(&rig, "app.log");
    source.deliver(1, 0).await;
    eventually(|| {
        // The file system's clock is coarse, and has to pass the time of the first run.
        rig.append("app.log", "\n");
        let modified = |name| fs::metadata(rig.path(name)).unwrap().modified().unwrap();
        modified("app.log") > modified("data/state")
    })
    .await;
    for round in 0..100 {
        (1..=round)
            .rev()
            .for_each(|n| rig.rename(&format!("app.log.{n}"), &format!("app.log.{}", n + 1)));
        rig.append("app.log", numbered(round * 10 + 1..round * 10 + 11));
        rig.rename("app.log", "app.log.1");
    }
    source.deliver(1001, 0).await;
    source.stop().await.unwrap();
    assert_eq!(source.reasons(), [""; 0]);
    assert_eq!(BTreeSet::from_iter(numbers(&source.events)), BTreeSet::from_iter(0..1001));
}

#[tokio::test]
async fn a_file_that_vanishes_while_stopped_is_reported_if_events_may_be_missing() {
    for (case, unread, replaced, reasons) in [
        ("read to its end", false, false, &[][..]),
        ("with lines unread", true, false, &["file_gap"]),
        ("replaced", false, true, &["file_gap"]),
    ] {
        let rig = Rig::default();
        rig.append("other.log", "");
        rig.append("app.log", numbered(0..2));
        let mut source = tail(&rig, "*.log");
        let ack = source.take().await.unwrap();
        source.stop.cancel();
        ack.settle(if unread { Outcome::Retry } else { Outcome::Delivered });
        source.finish().await.unwrap();
        rig.append("new", numbered(0..2));
        fs::remove_file(rig.path("app.log")).unwrap();
        if replaced {
            rig.rename("new", "app.log");
        }
        let second = once(&rig, "*.log").await;
        assert_eq!(
            (&second.reasons()[..], second.events.len()),
            (reasons, 2 * usize::from(replaced)),
            "{case}"
        );
        assert_got(&once(&rig, "*.log").await, [], &[]);
    }
}

#[tokio::test]
async fn two_files_that_start_alike_are_two_files() {
    let (rig, banner) = (Rig::default(), numbered(0..300));
    rig.append("a.log", &banner);
    let mut source = tail(&rig, "*.log");
    source.deliver(300, 0).await;
    rig.append("b.log", &banner);
    source.deliver(600, 0).await;
    source.stop().await.unwrap();
    rig.append("a.log", numbered(300..302));
    rig.append("b.log", numbered(302..303));
    assert_got(&once(&rig, "*.log").await, 300..303, &[]);
}

#[tokio::test]
async fn a_file_with_two_names_is_read_once_and_a_links_target_is_followed() {
    let rig = Rig::default();
    rig.append("pods/0.log", numbered(0..1));
    std::os::unix::fs::symlink(rig.path("pods/0.log"), rig.path("a.log")).unwrap();
    std::os::unix::fs::symlink(rig.path("pods/0.log"), rig.path("b.log")).unwrap();
    assert_got(&once(&rig, "*.log").await, [0], &[]);
    rig.append("pods/0.log", numbered(1..2));
    rig.rename("pods/0.log", "pods/0.log.20260131-120000");
    rig.append("pods/0.log", numbered(2..3));
    assert_got(&once(&rig, "*.log").await, 1..3, &[]);
}

#[tokio::test]
async fn a_writer_that_keeps_its_position_after_a_truncation_loses_no_line() {
    let rig = Rig::default();
    rig.append("app.log", "\0".repeat(600_000) + &numbered(0..2));
    assert_got(&once(&rig, "app.log").await, 0..2, &[]);
}

#[tokio::test]
async fn gzip_files_are_read_and_a_broken_one_is_reported() {
    let rig = Rig::default();
    rig.append("two-members.gz", [gzip(&numbered(0..60_000)), gzip("{\"n\":60000}")].concat());
    assert_got(&once(&rig, "*.gz").await, 0..60_001, &[]);
    let whole = gzip(&numbered(0..60_000));
    let (start, rest) = whole.split_at(whole.len() / 2);
    rig.append("cut.gz", start);
    let cut = once(&rig, "*.gz").await;
    assert_eq!(cut.reasons().last(), Some(&"file_gap"));
    assert_got(&once(&rig, "*.gz").await, [], &[]);
    rig.append("cut.gz", rest);
    let events = [cut.events, once(&rig, "*.gz").await.events].concat();
    assert_eq!(numbers(events), Vec::from_iter(0..60_000));
}

#[tokio::test]
async fn more_files_than_may_be_open_are_all_followed() {
    let (rig, files) = (Rig::default(), 4500);
    (0..files).for_each(|n| rig.append(&format!("logs/{n:04}.log"), numbered(n..n + 1)));
    let mut source = tail(&rig, "logs/*.log");
    source.deliver(files as usize, 0).await;
    rig.append("logs/0000.log", numbered(files..files + 1));
    source.deliver(files as usize + 1, 0).await;
    source.stop().await.unwrap();
    assert_eq!(BTreeSet::from_iter(numbers(&source.events)), BTreeSet::from_iter(0..=files));
}

#[test]
fn rotated_names_are_recognised() {
    for (name, live) in [
        ("app.log.1", "app.log"),
        ("app.log.12.gz", "app.log"),
        ("app.log.gz", "app.log"),
        ("app.log-20260131", "app.log"),
        ("app.log.2026-01-31_12", "app.log"),
        ("app.1.log", "app.log"),
        ("app-2026-01-31T12-00-00.000.log.gz", "app.log"),
        ("s3.log.1", "s3.log"),
        ("worker-2.log", "worker-2.log"),
        ("app.log.lock", "app.log.lock"),
        ("0.log", "0.log"),
    ] {
        assert_eq!(live_name(Path::new(name)), Path::new(live), "{name}");
    }
}

#[tokio::test]
async fn one_pass_finishes_a_rotated_file_that_has_no_successor_yet() {
    for rotated in ["app.log.1", "app.old"] {
        let rig = Rig::default();
        rig.append("app.log", numbered(0..1));
        assert_got(&once(&rig, "app.log").await, 0..1, &[]);
        rig.append("app.log", numbered(1..2));
        let mistyped = start(&rig, json!({"include": ["ap.log"]}), true).finish().await;
        assert!(mistyped.unwrap_err().to_string().starts_with("no file matches"));
        rig.rename("app.log", rotated);
        assert_got(&once(&rig, "app.log").await, 1..2, &[]);
    }
}
