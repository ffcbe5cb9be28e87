use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use sealpipe_core::Outcome::{Delivered, Retry};
use sealpipe_core::disk::RealDisk;
use sealpipe_core::{
    Batch, Context, ModuleStamp, Outputs, Provenance, Reject, Revision, metrics, parse_options,
    queue,
};
use sealpipe_testkit::{Rig, Running, eventually, lines, numbered, numbers, patiently, send};
use serde_json::json;
use tokio::sync::watch;

use super::*;

/// A sink that can be down, and that refuses the event numbered 13 for good.
#[derive(Clone)]
struct Store {
    is_up: watch::Sender<bool>,
    drops_first_batch: bool,
    events: Arc<Mutex<Vec<String>>>,
}

impl Store {
    fn new(is_up: bool) -> Self {
        Self { is_up: watch::Sender::new(is_up), drops_first_batch: false, events: Arc::default() }
    }

    fn numbers(&self) -> Vec<u64> {
        numbers(&*self.events.lock().unwrap())
    }

    fn start(&self, rig: &Rig, encrypts: bool) -> (queue::Sender, Running) {
        let options = json!({"type": "disk", "max_size": "1 MiB", "when_full": "block"});
        let config: BufferConfig = parse_options(options).unwrap();
        let keys = KeyStore::Folder(rig.path("data/keys"));
        rig.start_sink(config.wrap(Box::new(self.clone()), &keys, encrypts).unwrap())
    }
}

impl Sink for Store {
    fn run(
        mut self: Box<Self>,
        mut input: queue::Receiver,
        context: Context,
    ) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async move {
            while let Some(Batch { events, ack }) = input.recv().await {
                let mut is_up = self.is_up.subscribe();
                let waited = context
                    .stop
                    .run_until_cancelled(is_up.wait_for(|is_up| *is_up))
                    .await
                    .is_some();
                anyhow::ensure!(waited, "the store is down");
                if std::mem::take(&mut self.drops_first_batch) {
                    continue;
                }
                for (index, line) in lines(&events).into_iter().enumerate() {
                    if line == r#"{"n":13}"# {
                        let rejects = vec![Reject::event(&events, index, "refused", "")];
                        context
                            .outlet
                            .send(ack.split(), || Outputs { rejects, ..Outputs::default() })
                            .await;
                    } else {
                        self.events.lock().unwrap().push(line);
                    }
                }
                ack.settle(Delivered);
            }
            Ok(())
        })
    }
}

/// One run with the sink down, which leaves these batches in one more segment.
async fn store(rig: &Rig, encrypts: bool, batches: &[String]) {
    let (input, mut running) = Store::new(false).start(rig, encrypts);
    for batch in batches {
        assert_eq!(patiently(send(&input, batch).await).await, Delivered);
    }
    input.close();
    running.stop().await.unwrap();
}

async fn drain(rig: &Rig) -> (Vec<u64>, Running) {
    let store = Store::new(true);
    let (input, mut running) = store.start(rig, false);
    input.close();
    running.finish().await.unwrap();
    (store.numbers(), running)
}

fn segments(rig: &Rig) -> Vec<PathBuf> {
    let paths =
        fs::read_dir(rig.path("data/state/buffer")).unwrap().map(|entry| entry.unwrap().path());
    let mut segments: Vec<_> = paths.filter(|path| path.extension().unwrap() == "seg").collect();
    segments.sort();
    segments
}

#[tokio::test]
async fn events_outlast_an_outage_and_a_restart_and_are_then_deleted() {
    let rig = Rig::default();
    let deep = format!("{{\"n\":20,\"deep\":{}{}}}\n", "[".repeat(100), "]".repeat(100));
    store(&rig, false, &[numbered(0..10), String::new(), numbered(10..20)]).await;
    store(&rig, true, &[deep]).await;
    let (delivered, running) = drain(&rig).await;
    assert_eq!(delivered, Vec::from_iter((0..=20).filter(|n| *n != 13)));
    assert_eq!((running.reasons(), running.rejects[0].offset), (vec!["refused"], 3));
    assert_eq!((segments(&rig), drain(&rig).await.0), (vec![], vec![]));
}

#[tokio::test]
async fn unredacted_events_are_encrypted_and_wait_for_their_key() {
    for encrypts in [false, true] {
        let rig = Rig::default();
        store(&rig, encrypts, &["{\"n\":0,\"text\":\"made-up secret\"}".into()]).await;
        let stored = fs::read(&segments(&rig)[0]).unwrap();
        assert_eq!(memchr::memmem::find(&stored, b"made-up").is_none(), encrypts);
        if encrypts {
            rig.rename("data/keys", "keys");
            let (input, mut running) = Store::new(true).start(&rig, true);
            eventually(|| running.metric(metrics::BLOCKED) == 1).await;
            input.close();
            running.stop().await.unwrap();
            rig.rename("keys/buffer.hmac", "data/keys/buffer.hmac");
        }
        assert_eq!(drain(&rig).await.0, [0]);
    }
}

#[tokio::test]
async fn a_full_buffer_pauses_input_until_the_sink_is_back() {
    let (rig, sink) = (Rig::default(), Store::new(false));
    let (input, mut running) = sink.start(&rig, false);
    let mut receipts = Vec::new();
    for batch in 1..=9 {
        receipts.push(send(&input, &numbered(batch * 10_000..batch * 10_000 + 10_000)).await);
    }
    // This one is larger than the whole buffer.
    receipts.push(send(&input, &numbered(100_000..150_000)).await);
    let mut receipts = receipts.into_iter();
    assert_eq!(patiently(receipts.nth(1).unwrap()).await, Delivered);
    let stored: u64 = segments(&rig).iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!((500_000..=1 << 20).contains(&stored), "{stored}");
    assert_eq!(futures_util::FutureExt::now_or_never(&mut receipts.as_mut_slice()[1]), None);
    sink.is_up.send_replace(true);
    input.close();
    running.finish().await.unwrap();
    assert_eq!(futures_util::future::join_all(receipts).await, [Delivered; 8]);
    assert!(sink.numbers() == Vec::from_iter(10_000..150_000));
}

#[tokio::test]
async fn a_backlog_is_delivered_even_if_the_config_no_longer_asks_for_a_disk() {
    let (rig, sink) = (Rig::default(), Store::new(true));
    store(&rig, false, &[numbered(0..2)]).await;
    let wrapped = BufferConfig::default().wrap(Box::new(sink.clone()), &KeyStore::Ephemeral, false);
    let (input, mut running) = rig.start_sink(wrapped.unwrap());
    assert_eq!(patiently(send(&input, &numbered(2..3)).await).await, Delivered);
    input.close();
    running.finish().await.unwrap();
    assert_eq!((sink.numbers(), segments(&rig)), (vec![0, 1, 2], vec![]));
}

#[tokio::test]
async fn a_stop_does_not_wait_for_room() {
    let rig = Rig::default();
    let (input, mut running) = Store::new(false).start(&rig, false);
    assert_eq!(patiently(send(&input, &numbered(0..20_000)).await).await, Delivered);
    let receipt = send(&input, &numbered(0..20_000)).await;
    running.stop.cancel();
    assert_eq!(patiently(receipt).await, Retry);
    input.close();
    running.finish().await.unwrap();
}

#[tokio::test]
async fn input_is_still_stored_after_the_sink_has_given_up_on_a_stop() {
    let rig = Rig::default();
    let (input, mut running) = Store::new(false).start(&rig, false);
    running.stop.cancel();
    for n in 0..10 {
        assert_eq!(patiently(send(&input, &numbered(n..n + 1)).await).await, Delivered);
    }
    input.close();
    running.finish().await.unwrap();
    assert_eq!(drain(&rig).await.0, Vec::from_iter(0..10));
}

#[tokio::test]
async fn a_batch_that_the_sink_lets_go_of_is_sent_again() {
    let (rig, sink) = (Rig::default(), Store { drops_first_batch: true, ..Store::new(true) });
    let (input, mut running) = sink.start(&rig, false);
    assert_eq!(patiently(send(&input, &numbered(0..3)).await).await, Delivered);
    input.close();
    running.finish().await.unwrap();
    assert_eq!(sink.numbers(), [0, 1, 2]);
}

#[tokio::test]
async fn any_flipped_byte_costs_at_most_its_own_event_and_is_reported() {
    let rig = Rig::default();
    store(&rig, false, &[numbered(0..2), numbered(2..3)]).await;
    let (path, ledger) = (segments(&rig).remove(0), rig.read("data/state/buffer/ledger.json"));
    let intact = fs::read(&path).unwrap();
    for at in 0..intact.len() {
        let mut damaged = intact.clone();
        damaged[at] ^= 1 << (at % 8);
        fs::write(&path, damaged).unwrap();
        fs::write(rig.path("data/state/buffer/ledger.json"), &ledger).unwrap();
        let (delivered, running) = drain(&rig).await;
        assert_eq!(running.reasons(), ["buffer_damaged"], "byte {at}");
        assert!(delivered.len() >= 2 && delivered.is_sorted(), "byte {at}: {delivered:?}");
    }
}

#[tokio::test]
async fn it_starts_unaided_whatever_became_of_its_files() {
    const RECORD: u64 = 24 + 7;
    fn cut(path: &PathBuf, bytes: u64) {
        let file = fs::File::options().write(true).open(path).unwrap();
        file.set_len(file.metadata().unwrap().len() - bytes).unwrap();
    }
    type Harm = fn(&[PathBuf]);
    let cases: [(&str, Harm, &[u64], usize); 6] = [
        ("tail cut within a record", |files| cut(&files[2], 3), &[0, 1, 2, 3, 4], 1),
        ("tail cut between records", |files| cut(&files[2], RECORD), &[0, 1, 2, 3, 4], 1),
        ("an older segment cut", |files| cut(&files[0], RECORD + 3), &[2, 3, 4, 5], 1),
        ("a segment missing", |files| fs::remove_file(&files[1]).unwrap(), &[0, 1, 4, 5], 1),
        ("killed after a deletion", |files| fs::remove_file(&files[0]).unwrap(), &[2, 3, 4, 5], 0),
        (
            "ledger damaged",
            |files| fs::write(files[0].with_file_name("ledger.json"), "{").unwrap(),
            &[0, 1, 2, 3, 4, 5],
            0,
        ),
    ];
    for (case, harm, want, reports) in cases {
        let rig = Rig::default();
        for run in 0..3 {
            store(&rig, false, &[numbered(2 * run..2 * run + 2)]).await;
        }
        harm(&segments(&rig));
        let (delivered, running) = drain(&rig).await;
        assert_eq!(
            (&delivered[..], running.reasons()),
            (want, vec!["buffer_damaged"; reports]),
            "{case}"
        );
        store(&rig, false, &[numbered(6..7)]).await;
        let (delivered, running) = drain(&rig).await;
        assert_eq!((delivered, running.rejects.len()), (vec![6], 0), "{case}");
    }
}

#[test]
fn each_event_keeps_its_provenance_with_or_without_a_restart() {
    let of = |id: &str| {
        let text = || id.to_owned();
        let (component, name, version, digest) = (text(), text(), text(), text());
        let module = ModuleStamp { component, name, version, digest, revision: text() };
        let revision = Arc::new(Revision { id: text(), config_digest: text() });
        Some(Arc::new(Provenance {
            revision,
            modules: vec![Arc::new(module)],
            is_unredacted: id == "b",
        }))
    };
    let want = [of("a"), of("a"), of("b"), None, of("a")];
    for restarts in [false, true] {
        let rig = Rig::default();
        let open = || {
            let cipher = Cipher::new(&KeyStore::Ephemeral.hmac_key("buffer").unwrap(), false);
            Spool::open(Arc::new(RealDisk), &rig.path("buffer"), 1 << 20, cipher).unwrap()
        };
        let batches = want.iter().map(|provenance| {
            let Batch { events, ack } = sealpipe_testkit::batch(&numbered(0..1)).0;
            Batch { events, ack: ack.with_provenance(provenance.clone()) }
        });
        let mut spool = open();
        spool.accept(&mut batches.collect()).unwrap();
        if restarts {
            spool = open();
        }
        let mut got = Vec::new();
        while spool.can_hand_out() {
            let (Item::Events(events), ack) = spool.hand_out().unwrap() else { panic!("damage") };
            got.extend(std::iter::repeat_n(ack.provenance().cloned(), events.len()));
        }
        assert_eq!(got, want, "restarts: {restarts}");
    }
}

#[test]
fn a_buffer_that_could_lose_events_or_has_no_bound_is_refused() {
    for (options, key) in [
        (json!({"type": "disk"}), ""),
        (json!({"type": "disk", "max_size": 1000}), "max_size"),
        (json!({"when_full": "drop_newest"}), "when_full"),
    ] {
        let config: BufferConfig = parse_options(options).unwrap();
        let refusal = config.wrap(Box::new(Store::new(true)), &KeyStore::Ephemeral, false).err();
        assert_eq!(refusal.unwrap().key, key);
    }
}
