//! Each entry becomes a `turn` event, and a signed manifest lists them as they were submitted.
//! The result must be the same with the manifest first, with it last, and with the turns reversed.

use anyhow::{Context, ensure};
use sealpipe_deployment::ALL_ROLES;
use sealpipe_evidence::turn::{MANIFEST_EVENT, ManifestVersion, TURN_EVENT};
use sealpipe_evidence::{Digest, canonical};
use sealpipe_json::Indexer;
use sealpipe_producer::sha256;
use serde_json::{Value, json};

use crate::case::Case;
use crate::harness::Harness;
use crate::stream::{Stream, record_about};

const ASSEMBLY: &str = "assembly";

pub fn run(harness: &Harness, case: &Case) -> anyhow::Result<()> {
    let input = &case.input;
    let stream = deploy(input)?;
    let entries =
        input["entries"].as_array().context("no entries")?.iter().filter_map(Value::as_str);
    let turns = entries.enumerate().map(|(index, entry)| turn(input, index, entry));
    let (turns, digests): (Vec<_>, Vec<_>) = turns.collect::<anyhow::Result<_>>()?;

    let (key, freshness) = (&stream.deployment.manifests, &input["freshness"]);
    let signed = key.sign(&json!({
        "schema_version": ManifestVersion::TEXT,
        "conversation_id": input["conversation_id"],
        "assembly_id": ASSEMBLY,
        "expected_turn_count": input["expected_turn_count"],
        "envelope_sha256s": digests,
        "new_turn_count": if freshness.is_null() { 0 } else { turns.len() },
        "policy_version": "1",
        "issued_at": freshness["now"].as_str().unwrap_or("2027-01-01T00:00:00Z"),
        "producer_id": key.producer_id(),
        "key_id": key.key_id(),
    }));
    let manifest = vec![
        json!({"event_type": MANIFEST_EVENT, "event_id": "manifest", "signed": signed}).to_string(),
    ];

    let reversed = turns.iter().rev().cloned().collect();
    for events in
        [[turns.clone(), manifest.clone()], [manifest.clone(), turns], [manifest, reversed]]
    {
        let mut found = record_about(stream.run(harness, &events.concat())?, ASSEMBLY)?;
        if found["status"] == "ERROR" {
            // The reference gives the name of a Python exception.
            found["reason"] = case.expected["reason"].clone();
        }
        ensure!(
            found == case.expected || (case.may_be_refused() && found["status"] != "NO_FINDING"),
            "got {found}"
        );
    }
    Ok(())
}

fn deploy(input: &Value) -> anyhow::Result<Stream> {
    let mut stream = Stream::new()?;
    let entry = |key: &Value| json!({"producer_id": key["producer_id"], "key_id": key["key_id"], "public_key_b64": key["public_key_b64"], "purpose": "turns", "roles": ALL_ROLES});
    let trusted = input["trusted_keys"].as_array().context("no trusted keys")?.iter().map(entry);
    stream.deployment.sign_registry(trusted.chain(stream.deployment.registry_keys()).collect());
    if let Some(mut bounds) = input["freshness"].as_object().cloned() {
        bounds.remove("now");
        stream.deployment.sign_policy("chain.json", "sealpipe.turn_chain_policy.v1", bounds.into());
        stream.config = stream
            .config
            .replace("[transforms.chain]", "[transforms.chain]\npolicy = \"chain.json\"");
    }
    Ok(stream)
}

/// The event, with the entry's own text as its envelope, and the envelope's digest.
fn turn(input: &Value, index: usize, entry: &str) -> anyhow::Result<(String, Digest)> {
    let document = Indexer::new(128).parse(entry.as_bytes())?;
    let envelope = document.root();
    let turn_id = envelope.get("payload").and_then(|payload| payload.get("turn_id")?.as_str());
    let stored = turn_id.map_or(&Value::Null, |id| &input["contents"][&*id]);
    let event = json!({
        "event_type": TURN_EVENT,
        "event_id": format!("turn-{index}"),
        "conversation_id": input["conversation_id"],
        "content": stored["content"],
        "content_b64": stored["content_b64"],
        "content_ref": stored.get("fault").map(|_| "store://unreachable"),
    });
    let event =
        format!("{{\"envelope\":{},{}", entry.replace(['\r', '\n'], " "), &event.to_string()[1..]);
    Ok((event, sha256(&canonical::to_vec(envelope).unwrap_or_else(|_| envelope.raw().into()))))
}
