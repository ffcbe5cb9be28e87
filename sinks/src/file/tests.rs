use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use sealpipe_core::Outcome::{Delivered, Retry};
use sealpipe_core::{metrics, queue};
use sealpipe_testkit::{Rig, Running, eventually, numbered, patiently, send};
use serde_json::json;

use crate::SINKS;

fn start(rig: &Rig, path: &str) -> (queue::Sender, Running) {
    let options = json!({"path": path, "encoding": {"codec": "json"}});
    rig.start_sink(rig.build(SINKS, "file", options).unwrap())
}

async fn deliver(sink: &queue::Sender, ndjson: &str) {
    assert_eq!(patiently(send(sink, ndjson).await).await, Delivered);
}

#[tokio::test]
async fn events_go_to_a_private_file_named_for_the_time() {
    let rig = Rig::default();
    let (sink, running) = start(&rig, "out/%C/100%%.ndjson");
    deliver(&sink, &numbered(0..3)).await;
    assert_eq!(rig.read("out/20/100%.ndjson"), numbered(0..3));
    let mode = fs::metadata(rig.path("out/20/100%.ndjson")).unwrap().permissions().mode();
    assert_eq!((mode & 0o777, running.metric(metrics::DELIVERED_EVENTS)), (0o600, 3));
}

#[test]
fn a_path_that_cannot_work_is_refused() {
    for (path, problem) in [
        ("out/{{ tenant }}.log", "an event's fields"),
        ("out/100%", "no known time field"),
        ("out/", "a folder"),
        ("", "a folder"),
        ("x.ndjson.gz", "plain text"),
        ("x-%F.ZST", "plain text"),
        ("~/out/x", "home folder"),
        ("~user/x", "home folder"),
    ] {
        let error = Rig::default().build(SINKS, "file", json!({"path": path})).err().unwrap();
        assert!(error.problem.contains(problem), "{path}: {error}");
    }
}

#[tokio::test]
async fn only_a_tail_that_this_sink_tore_is_cut() {
    let (first, torn, zeros) = (numbered(0..1), "{\"n\":", "{\"n\0\0\0\0}\n{\"n\":9}\n");
    for (case, crashed, tail, kept) in [
        ("torn by a crash", true, torn, ""),
        ("zeros after a power cut", true, zeros, ""),
        ("someone else's unfinished line", false, torn, "{\"n\":\n"),
    ] {
        let rig = Rig::default();
        let (sink, mut running) = start(&rig, "out");
        deliver(&sink, &first).await;
        let claim = rig.read("data/state/appending.json");
        sink.close();
        running.finish().await.unwrap();
        if crashed {
            rig.append("data/state/appending.json", claim);
        }
        rig.append("out", tail);
        let (sink, _running) = start(&rig, "out");
        deliver(&sink, &numbered(1..2)).await;
        assert_eq!(rig.read("out"), format!("{first}{kept}{}", numbered(1..2)), "{case}");
    }
}

#[tokio::test]
async fn a_file_that_is_rotated_or_deleted_is_made_again() {
    let rig = Rig::default();
    let (sink, _running) = start(&rig, "out/events");
    deliver(&sink, &numbered(0..1)).await;
    rig.rename("out/events", "out/events.1");
    deliver(&sink, &numbered(1..2)).await;
    assert_eq!(
        (rig.read("out/events.1"), rig.read("out/events")),
        (numbered(0..1), numbered(1..2))
    );
    fs::remove_dir_all(rig.path("out")).unwrap();
    deliver(&sink, &numbered(2..3)).await;
    assert_eq!(rig.read("out/events"), numbered(2..3));
}

#[tokio::test]
async fn an_output_that_cannot_be_opened_holds_events_until_it_can() {
    let rig = Rig::default();
    let (sink, running) = start(&rig, "out/events");
    rig.append("out", "a file where the folder should be");
    let receipt = send(&sink, &numbered(0..2)).await;
    eventually(|| running.metric(metrics::RETRIES) > 1).await;
    assert_eq!(
        (running.metric(metrics::BLOCKED), running.metric(metrics::DELIVERED_EVENTS)),
        (1, 0)
    );
    fs::remove_file(rig.path("out")).unwrap();
    assert_eq!(patiently(receipt).await, Delivered);
    assert_eq!(rig.read("out/events"), numbered(0..2));
    eventually(|| running.metric(metrics::BLOCKED) == 0).await;
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_stop_during_an_outage_acknowledges_nothing() {
    let rig = Rig::default();
    let (sink, mut running) = start(&rig, "/dev/full");
    let receipt = send(&sink, &numbered(0..1)).await;
    eventually(|| running.metric(metrics::BLOCKED) == 1).await;
    assert!(running.stop().await.unwrap_err().to_string().contains("cannot write to /dev/full"));
    assert_eq!(receipt.await, Retry);
}

#[tokio::test]
async fn devices_and_pipes_take_events() {
    let rig = Rig::default();
    deliver(&start(&rig, "/dev/null").0, &numbered(0..1)).await;

    assert!(std::process::Command::new("mkfifo").arg(rig.path("pipe")).status().unwrap().success());
    let (sink, running) = start(&rig, "pipe");
    let receipt = send(&sink, &numbered(0..2)).await;
    eventually(|| running.metric(metrics::BLOCKED) == 1).await; // Nobody reads yet.
    let mut piped = vec![0; numbered(0..2).len()];
    let mut pipe = fs::File::options().read(true).write(true).open(rig.path("pipe")).unwrap();
    assert_eq!(patiently(receipt).await, Delivered);
    pipe.read_exact(&mut piped).unwrap();
    assert_eq!(piped, numbered(0..2).as_bytes());
}
