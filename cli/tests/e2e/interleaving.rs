//! Seeded properties of the detectors: findings depend on the events alone, and no tampering passes.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use sealpipe_deployment::SUPPORTED;
use sealpipe_evidence::canonical;
use sealpipe_producer::{Conversation, NewTurn, Role, SigningKey, random_id, sha256};
use serde_json::{Value, json};

use crate::detectors::Site;

const TAMPERINGS: usize = 24;

/// Changes one thing about one turn.
fn tamper(site: &Site, turns: &mut Vec<Value>, kind: usize, rng: &mut Rng) {
    let at = rng.usize(..turns.len());
    let other = (at + rng.usize(1..turns.len())) % turns.len();
    let payload = turns[at]["envelope"]["payload"].clone();
    let fields: Vec<_> = payload.as_object().unwrap().keys().collect();
    match kind {
        0..12 => {
            let field = &mut turns[at]["envelope"]["payload"][fields[kind]];
            *field = match &*field {
                Value::String(text) if text == "user" => "system".into(),
                Value::String(text) => with_one_change(text, rng).into(),
                index => (index.as_u64().unwrap() + 1).into(),
            };
        }
        12 => drop(
            turns[at]["envelope"]["payload"]
                .as_object_mut()
                .unwrap()
                .remove(fields[rng.usize(..12)]),
        ),
        13 => turns[at]["envelope"]["payload"]["extra"] = 1.into(),
        14 => {
            turns[at]["envelope"]["signature_b64"] =
                with_one_change(turns[at]["envelope"]["signature_b64"].as_str().unwrap(), rng)
                    .into()
        }
        15 => {
            turns[at]["content"] =
                with_one_change(turns[at]["content"].as_str().unwrap(), rng).into()
        }
        16 => turns[at]["content"] = Value::Null,
        17 => turns.swap(at, other),
        18 => drop(turns.remove(at)),
        19 => turns.insert(other, turns[at].clone()),
        20 => turns[at] = turns[other].clone(),
        21 => turns[at] = site.conversation(&random_id(), at + 1).swap_remove(at),
        22 => turns[at]["envelope"] = json!(SigningKey::generate("", "").sign(&payload)),
        _ => {
            let mut payload = payload;
            payload["key_id"] = site.keys.manifests.key_id().into();
            turns[at]["envelope"] = json!(site.keys.manifests.sign(&payload));
        }
    }
}

fn with_one_change(text: &str, rng: &mut Rng) -> String {
    let at = rng.usize(..text.len());
    format!("{}{}{}", &text[..at], if &text[at..=at] == "1" { 2 } else { 1 }, &text[at + 1..])
}

/// A tampered conversation. Its manifest lists either what the assembler found, or what was signed.
fn tampered(site: &Site, kind: usize, lists_tampered: bool, rng: &mut Rng) -> Vec<Value> {
    let mut turns = site.conversation(&format!("tampered-{}", random_id()), rng.usize(2..6));
    let (mut manifest, signed) = (turns.pop().unwrap(), turns.clone());
    tamper(site, &mut turns, kind, rng);
    // A turn that is only moved or repeated on its way here is no tampering: order comes from the manifest.
    if lists_tampered || signed.iter().all(|turn| turns.contains(turn)) {
        let mut payload = manifest["signed"]["payload"].take();
        payload["envelope_sha256s"] = turns
            .iter()
            .map(|turn| json!(sha256(&canonical::serialize(&turn["envelope"]).unwrap())))
            .collect();
        payload["new_turn_count"] = 1.into();
        manifest["signed"] = json!(site.keys.manifests.sign(&payload));
    }
    [turns, vec![manifest]].concat()
}

/// Honest conversations that are assembled at every turn, tampered ones, and canaries of each fate.
fn traffic(site: &Site, rng: &mut Rng) -> Vec<Value> {
    let mut events = Vec::new();
    for n in 0..40 {
        let mut conversation = Conversation::new(&format!("honest-{n}"));
        for _ in 0..rng.usize(1..9) {
            events.push(json!(conversation.turn(
                &site.keys.turns,
                NewTurn::text(Role::User, &"x".repeat(rng.usize(..9000)))
            )));
            events.push(site.manifest(&conversation));
        }
        let canary = site.canary(SUPPORTED, ["fine", "{}"][n % 2]);
        events.extend_from_slice([&canary[..], &canary[..1], &canary[1..]][n % 3]);
    }
    events.extend((0..2 * TAMPERINGS).flat_map(|n| tampered(site, n / 2, n % 2 == 0, rng)));
    events
}

fn distinct(findings: &[Value]) -> BTreeSet<String> {
    findings.iter().map(Value::to_string).collect()
}

#[test]
fn no_single_tampering_passes() {
    let (site, rng) = (Site::new(), &mut Rng::with_seed(1));
    let cases = 20 * TAMPERINGS;
    let events: Vec<_> =
        (0..cases).flat_map(|n| tampered(&site, n / 2 % TAMPERINGS, n % 2 == 0, rng)).collect();
    assert_eq!(site.run(&site.conversation("untouched", 5))[0]["status"], "NO_FINDING");
    let findings = site.run(&events);
    assert_eq!(
        findings
            .iter()
            .filter(|finding| finding["sealpipe"]["event_type"] == "turn_manifest")
            .count(),
        cases
    );
    assert_eq!(findings.iter().find(|finding| finding["status"] == "NO_FINDING"), None);
}

#[test]
fn findings_are_the_same_in_any_order_with_any_splits_repeats_and_kills() {
    let site = Site::new();
    let events = traffic(&site, &mut Rng::with_seed(2));
    let clean = site.run(&events);
    let honest = || {
        clean.iter().filter(|finding| {
            finding["conversation_id"].as_str().is_some_and(|id| id.starts_with("honest"))
        })
    };
    assert!(honest().count() > 100 && honest().all(|finding| finding["status"] == "NO_FINDING"));

    for seed in 0..5 {
        let rng = &mut Rng::with_seed(seed);
        let mut shuffled: Vec<_> = events
            .iter()
            .flat_map(|event| vec![event; if rng.u8(..5) == 0 { 2 } else { 1 }])
            .collect();
        rng.shuffle(&mut shuffled);
        std::fs::remove_dir_all(site.project.path("data")).unwrap();
        ["in.ndjson", "findings.ndjson", "out.ndjson"]
            .into_iter()
            .for_each(|name| site.project.write(name, ""));

        let mut running = site.project.start();
        while !shuffled.is_empty() {
            let delivered = site.project.read("out.ndjson").len();
            site.append(shuffled.drain(..rng.usize(1..150).min(shuffled.len())));
            site.project
                .wait_until("progress", || site.project.read("out.ndjson").len() != delivered);
            if rng.bool() {
                site.append(shuffled.drain(..rng.usize(1..150).min(shuffled.len())));
                std::thread::sleep(Duration::from_micros(rng.u64(..15_000)));
                drop(running);
                running = site.project.start();
            }
        }
        drop(running);
        site.project.run_once();
        let (got, want) = (distinct(&site.project.events("findings.ndjson")), distinct(&clean));
        assert_eq!(got.symmetric_difference(&want).next(), None, "seed {seed}");
    }
}
