use std::fs;

use sealpipe_core::{Original, Outcome, metrics};
use sealpipe_testkit::{eventually, numbered};

use super::*;

#[tokio::test]
async fn each_run_goes_on_where_the_last_one_ended() {
    let rig = Rig::default();
    rig.append("a.log", numbered(0..50_000));
    rig.append("b.log", numbered(50_000..50_002));
    let first = once(&rig, "*.log").await;
    assert_got(&first, 0..50_002, &[]);
    let (read, unread) = (first.metric(metrics::READ_BYTES), first.metric(metrics::UNREAD_BYTES));
    assert_eq!((read, unread), (numbered(0..50_002).len() as i64, 0));
    assert_got(&once(&rig, "*.log").await, [], &[]);
    rig.append("a.log", numbered(7..9));
    assert_got(&once(&rig, "*.log").await, 7..9, &[]);
}

#[tokio::test]
async fn the_checkpoint_stops_before_the_first_undelivered_batch() {
    let rig = Rig::default();
    rig.append("app.log", numbered(0..1));
    let mut source = tail(&rig, "app.log");
    source.deliver(1, 0).await;
    rig.append("app.log", numbered(1..2));
    let undelivered = source.take().await;
    rig.append("app.log", numbered(2..3));
    source.deliver(3, 0).await;
    source.stop.cancel();
    drop(undelivered);
    source.finish().await.unwrap();
    assert_got(&once(&rig, "app.log").await, 1..3, &[]);
}

#[tokio::test]
async fn a_batch_that_comes_back_is_sent_again() {
    let rig = Rig::default();
    rig.append("app.log", numbered(0..2));
    let mut source = start(&rig, json!({"include": ["app.log"]}), true);
    source.take().await.unwrap().settle(Outcome::Retry);
    source.finish().await.unwrap();
    assert_got(&source, [0, 1, 0, 1], &[]);
}

#[tokio::test]
async fn patterns_choose_the_files() {
    let names = ["a.log", "b.txt", ".hidden.log", "deep/c.log", "deep/er/d.log", "[x]/e.log"];
    for (include, exclude, want) in [
        ("*.log", "", vec![0]),
        ("./deep/../*.txt", "", vec![1]),
        ("deep/**", "", vec![3, 4]),
        ("**/*.log", "c.*", vec![5, 0, 4]),
        ("*/*.log", "deep/*", vec![5]),
        ("[[]x]/e.log", "", vec![5]),
    ] {
        let rig = Rig::default();
        (0..).zip(names).for_each(|(n, name)| rig.append(name, numbered(n..n + 1)));
        let mut source = start(&rig, json!({"include": [include], "exclude": [exclude]}), true);
        source.finish().await.unwrap();
        assert_eq!(numbers(&source.events), want, "{include}");
    }
}

#[tokio::test]
async fn one_pass_over_no_file_is_an_error_and_a_tail_waits_for_it() {
    let rig = Rig::default();
    let failure = start(&rig, json!({"include": ["logs/*.log"]}), true).finish().await.unwrap_err();
    assert!(failure.to_string().starts_with("no file matches `include`"), "{failure}");
    let mut source = tail(&rig, "logs/*.log");
    eventually(|| rig.path("data/state/checkpoint.json").exists()).await;
    rig.append("logs/app.log", numbered(0..1));
    source.deliver(1, 0).await;
}

#[tokio::test]
async fn a_slow_writers_line_is_never_split() {
    for (codec, want) in
        [("json", r#"{"n":{"m":1}}"#), ("text", r#"{"message":"{\"n\":{\"m\":1}}"}"#)]
    {
        let rig = Rig::default();
        let mut source =
            start(&rig, json!({"include": ["app.log"], "decoding": {"codec": codec}}), false);
        let mut written = 0;
        for part in ["\u{feff}{", "\"n\":{\"m\":1}", "}", "\r", "\n"] {
            rig.append("app.log", part);
            written += part.len() as i64;
            eventually(|| source.metric(metrics::READ_BYTES) == written).await;
        }
        source.stop().await.unwrap();
        assert_eq!((source.reasons(), &source.events), (vec![], &vec![want.to_owned()]), "{codec}");
    }
}

#[tokio::test]
async fn a_last_event_with_no_line_end_arrives_once() {
    let rig = Rig::default();
    rig.append("app.log", "{\"n\":0}");
    let mut source = tail(&rig, "app.log");
    source.deliver(1, 0).await;
    source.stop().await.unwrap();
    rig.append("app.log", "\n{\"n\":");
    assert_got(&once(&rig, "app.log").await, [], &["malformed_json"]);
    assert_got(&once(&rig, "app.log").await, [], &[]);
    rig.append("app.log", "1}\n");
    assert_got(&once(&rig, "app.log").await, [1], &[]);
}

#[tokio::test]
async fn an_oversized_line_is_one_reject_between_its_neighbours() {
    let (rig, size) = (Rig::default(), 1 << 20);
    rig.append(
        "app.log",
        [numbered(0..1), "x".repeat(size), "\r\n".into(), numbered(1..2)].concat(),
    );
    let mut source = start(&rig, json!({"include": ["app.log"], "max_line_bytes": 100}), true);
    source.finish().await.unwrap();
    assert_got(&source, 0..2, &["too_large"]);
    let reject = &source.rejects[0];
    assert_eq!((reject.origin.file.as_deref(), reject.offset), (rig.path("app.log").to_str(), 8));
    assert!(
        matches!(&reject.original, Original::Spilled(spilled) if spilled.size() == size as u64)
    );
}

#[tokio::test]
async fn reading_from_the_end_skips_only_what_was_there_on_the_first_run() {
    let (rig, options) = (Rig::default(), json!({"include": ["*.log"], "read_from": "end"}));
    rig.append("a.log", numbered(0..500) + "{\"n\":");
    let mut first = start(&rig, options.clone(), true);
    first.finish().await.unwrap();
    assert_got(&first, [], &[]);
    rig.append("a.log", "500}\n");
    rig.append("b.log", numbered(501..502));
    let mut second = start(&rig, options, true);
    second.finish().await.unwrap();
    assert_got(&second, 500..502, &[]);
}

#[tokio::test]
async fn a_crash_while_saving_or_a_damaged_checkpoint_skips_nothing() {
    for (file, want) in [("checkpoint.tmp", 2..3), ("checkpoint.json", 0..3)] {
        let rig = Rig::default();
        rig.append("app.log", numbered(0..2));
        once(&rig, "app.log").await;
        fs::write(rig.path("data/state").join(file), "").unwrap();
        rig.append("app.log", numbered(2..3));
        assert_got(&once(&rig, "app.log").await, want, &[]);
    }
}
