//! A hundred swaps under load.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use sealpipe_deployment::Deployment;
use sealpipe_producer::{Assembly, Conversation, NewTurn, Role};
use serde_json::{Value, json};

use crate::project::files_below;
use crate::signed::{BASE, Signed, Signer, digest, restamped, unruly};

const SWAPS: u64 = 100;
const AROUND: &str = r#"
[trust.policies]
keys = ["security.pub"]

[transforms.chain]
type = "wasm"
module = "chain.wasm"
inputs = ["app"]
registry = "registry.json"

[sinks.findings]
type = "file"
inputs = ["chain.findings"]
path = "findings.ndjson"

[sinks.rejects]
type = "file"
inputs = ["*.dropped"]
path = "rejected.ndjson"
"#;

/// Sets the flag however the test ends, so that the writer ends too.
struct Done<'a>(&'a AtomicBool);

impl Drop for Done<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn no_event_is_lost_repeated_or_unprocessed_and_a_chain_verifies_across_swaps() {
    let config = |mark: u64| {
        BASE.replace("[\"app\"]\nmark = 1", &format!("['chain']\nmark = {mark}")) + AROUND
    };
    let builds = |wasm: &[u8]| [wasm.into(), restamped(wasm, |text| format!("{text}# rebuilt\n"))];
    let markers: [Vec<u8>; 2] = builds(&unruly("1.0.0"));
    let verifiers: [Vec<u8>; 2] = builds(sealpipe_modules::get("chain-verifier").unwrap());
    let site = Signed::new(&config(0));
    let (keys, stranger) = (Deployment::new(&site.path("")), Signer::new(&site, "stranger"));
    site.team.publish(&site, "chain.wasm", &verifiers[0]);
    let running = site.serve(&[]);

    let (is_done, mut conversation) =
        (AtomicBool::new(false), Conversation::new("spans-every-swap"));
    let mut applied = HashMap::from([(0, digest(&markers[0]))]);
    let (numbered, unwanted) = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut rounds = 0;
            while !is_done.load(Ordering::Relaxed) {
                site.feed(1 + rounds * 40..1 + (rounds + 1) * 40);
                site.append("in.log", "{\"do\":\"reject\"}\n");
                rounds += 1;
                thread::sleep(Duration::from_millis(4));
            }
            (1 + rounds * 40, rounds as usize)
        });
        let done = Done(&is_done);
        for swap in 1..=SWAPS {
            let turn = conversation.turn(&keys.turns, NewTurn::text(Role::User, "hello"));
            site.append("in.log", turn.to_json() + "\n");
            let (marker, verifier) =
                (&markers[swap as usize % 2], &verifiers[swap as usize / 2 % 2]);
            let mut config = config(swap);
            site.install(marker);
            site.team.publish(&site, "chain.wasm", verifier);
            let want = match swap % 15 {
                1 => (site.append("m.wasm", b"\0\x02\x01x"), "altered").1,
                4 => (stranger.publish(&site, "chain.wasm", verifier), "untrusted_signer").1,
                7 => (site.install(unruly("0.9.0")), "downgrade").1,
                10 => (config.push('['), "bad_config").1,
                13 => {
                    let other = |text: &str| text.replace("state_version = ", "state_version = 9");
                    site.team.publish(&site, "chain.wasm", restamped(&verifiers[0], other));
                    "incompatible_state"
                }
                _ => (applied.insert(swap, digest(marker)), "applied").1,
            };
            assert_eq!(site.reload_with(&running, &config), want, "swap {swap}");
        }
        drop(done);
        writer.join().unwrap()
    });
    let manifest = conversation.manifest(&keys.manifests, Assembly::default()).unwrap();
    site.append("in.log", manifest.to_json() + "\n");
    site.wait_for_lines("findings.ndjson", 1);
    assert_eq!(running.stop(), 0);

    let events = site.events("out.ndjson");
    assert!(
        events.iter().filter_map(|event| event["n"].as_u64()).eq(0..numbered),
        "each once, in order"
    );
    assert_eq!(site.column("rejected.ndjson", "reason"), vec![Value::from("asked_for"); unwanted]);
    let [finding] = &site.events("findings.ndjson")[..] else {
        panic!("{}", site.read("findings.ndjson"))
    };
    assert_eq!(
        [&finding["status"], &finding["verified_turn_count"]],
        [&json!("NO_FINDING"), &json!(SWAPS)]
    );
    assert_eq!(events.len() as u64, numbered + SWAPS + 1);
    let mut marks: Vec<_> =
        events.iter().map(|event| event["seen"].as_u64().expect("it was processed")).collect();
    assert!(marks.is_sorted());

    // The marks say which build handled each event. The audit log has to agree, line by line.
    let logs = files_below(&site.path("data/audit"));
    let mut trace = site.command(&["module", "trace", "out.ndjson", "--sink", "out", "--audit"]);
    let traced = crate::project::Ran::from(trace.args(logs).output().unwrap()).expect(0).stdout;
    let mut traced_digests = Vec::new();
    for words in traced
        .lines()
        .filter(|line| line.contains("unruly:"))
        .map(|line| Vec::from_iter(line.split_whitespace()))
    {
        traced_digests.resize(words[1].split_once('-').unwrap().1.parse().unwrap(), words[5]);
    }
    assert!(traced_digests.iter().eq(marks.iter().map(|mark| &applied[mark])));
    marks.dedup();
    assert!(marks.len() > applied.len() / 2, "the load lasted through the swaps");
}
