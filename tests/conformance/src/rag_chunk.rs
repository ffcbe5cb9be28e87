//! Each case is one retrieval through `chunk-verifier`, whose manifest a loopback bucket serves.
//!
//! The module judges retention at an event's time of receipt, so the case's `now` is given as that.
//! Both stages' results are read from the signed receipt.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use sealpipe_core::{Events, Limits, Origin};
use sealpipe_deployment::Deployment;
use sealpipe_deployment::bucket::{Bucket, Version};
use sealpipe_evidence::chunk::{RETRIEVAL_EVENT, SignersVersion};
use sealpipe_json::Indexer;
use sealpipe_pipeline::{Keys, Plan, SingleModule};
use serde_json::{Value, json};

use crate::case::{self, Case};
use crate::harness::Harness;

/// Words of the reference's messages, and the reason that stands for them. The first match counts.
const REASONS: [(&str, &str); 20] = [
    ("locator", "manifest_locator_invalid"),
    ("version-pinned", "manifest_locator_invalid"),
    ("VersionId", "manifest_unavailable"),
    ("manifest is unavailable", "manifest_unavailable"),
    ("compliance", "manifest_not_locked"),
    ("retention", "retention_insufficient"),
    ("envelope schema", "envelope_schema_mismatch"),
    ("envelope version", "envelope_version_unsupported"),
    ("record schema", "record_schema_mismatch"),
    ("record digest", "record_digest_mismatch"),
    ("content-addressed", "manifest_key_mismatch"),
    ("key registry", "signer_not_trusted"),
    ("not trusted", "signer_not_trusted"),
    ("signature", "signature_invalid"),
    ("identity", "chunk_identity_mismatch"),
    ("content is tampered", "chunk_tampered"),
    ("embedding is unavailable", "embedding_unavailable"),
    ("embedding is tampered", "embedding_tampered"),
    ("finite", "embedding_invalid"),
    ("", "an error that this runner does not know"),
];

static BUCKET: LazyLock<Bucket> = LazyLock::new(Bucket::start);

pub fn run(harness: &Harness, case: &Case) -> anyhow::Result<()> {
    let (input, expected) = (&case.input, &case.expected);
    if input["kind"] == "embedding" {
        let chunk =
            retrieve(harness, &any_policy(), &json!({"embedding_json": input["embedding_json"]}))?;
        let digest = &chunk["embedding_sha256"];
        let is_excused = case.may_be_refused() && digest.is_null();
        ensure!(*digest == expected["result"] || is_excused, "got {digest}");
        return Ok(());
    }
    BUCKET.contents().any = stored(&input["object"])?;
    let chunk = retrieve(harness, input, &input["doc"])?;
    let is_admitted = chunk["admitted"] == true;
    if case.may_be_refused() && !is_admitted {
        return Ok(());
    }
    ensure!(expected["admitted"] == is_admitted, "got {chunk}");
    for stage in ["preflight", "verify"] {
        // Run alone, the reference's verifier fetches a key that preflight refuses. sealpipe never does.
        let is_unfetched = chunk["preflight"]["error"] == REASONS[0].1;
        let want = outcome(&expected[if is_unfetched { "preflight" } else { stage }]);
        ensure!(chunk.is_null() || chunk[stage] == want, "{stage} gave {}", chunk[stage]);
    }
    Ok(())
}

fn outcome(expected: &Value) -> Value {
    let reason = |message: &str| REASONS.iter().find(|(words, _)| message.contains(words));
    match expected["error"].as_str().and_then(reason) {
        Some((_, reason)) => json!({"error": reason}),
        None => expected.clone(),
    }
}

fn stored(object: &Value) -> anyhow::Result<Option<Version>> {
    if object.is_null() {
        return Ok(None);
    }
    let mut version = Version::new(case::bytes(object, "body")?);
    for (header, field) in [
        ("x-amz-version-id", "version_id"),
        ("x-amz-object-lock-mode", "object_lock_mode"),
        ("x-amz-object-lock-retain-until-date", "retain_until"),
    ] {
        version.headers.extend(object[field].as_str().map(|value| (header.into(), value.into())));
    }
    Ok(Some(version))
}

/// What the receipt says of the chunk. Null if it is not JSON, so that no source would pass it on.
fn retrieve(harness: &Harness, input: &Value, doc: &Value) -> anyhow::Result<Value> {
    let dir = tempfile::tempdir()?;
    let (deployment, path) = (Deployment::new(dir.path()), |name| dir.path().join(name));
    let entry =
        |key: &Value| json!({"key_id": key["key_id"], "public_key_b64": key["public_key_b64"]});
    let keys: Vec<_> = input["keys"].as_array().context("no keys")?.iter().map(entry).collect();
    deployment.sign_policy("signers.json", SignersVersion::TEXT, json!({"keys": keys}));
    deployment.sign_file("policy.json", &input["policy"].to_string());
    let store = json!({
        "location": format!("s3://{}", input["policy"]["manifest_bucket"].as_str().context("no bucket")?),
        "prefixes": [""],
        "endpoint": BUCKET.url,
        "region": "us-east-1",
        "auth": {"access_key_id": "reader", "secret_access_key": "none"},
    });
    let mut module = SingleModule::new("chunk-verifier", &[]);
    module.trust_policies(&[path("security.pub")]).set("stores.manifests", store);
    module.set("policy", json!(path("policy.json"))).set("signers", json!(path("signers.json")));
    let plan = Plan::build(module.between_stdio(false)?, &harness.services, Keys::Ephemeral)?;

    let (metadata, content) = (&doc["metadata"], &doc["page_content"]);
    let embedding = doc["embedding_json"].as_str().unwrap_or("null");
    let chunk =
        format!(r#"{{"metadata":{metadata},"page_content":{content},"embedding":{embedding}}}"#);
    let event =
        format!(r#"{{"event_type":"{RETRIEVAL_EVENT}","request_id":"r","chunks":[{chunk}]}}"#);
    let now: Timestamp = input["now"].as_str().context("no time")?.parse()?;
    let origin = Origin { received_at_micros: Some(now.as_microsecond()), ..Origin::default() };
    let (limits, mut events) = (Limits::default(), Events::new(Arc::new(origin)));
    let (mut indexer, max_bytes) = (Indexer::new(limits.max_depth), limits.max_event_bytes.bytes());
    if events.push_with(&mut indexer, max_bytes, 0, |text| text.extend(event.bytes())).is_err() {
        return Ok(Value::Null);
    }
    let transform = plan.transform(SingleModule::NAME).context("no transform")?;
    let outputs = transform.apply(&Arc::new(events))?;
    let (_, findings) = outputs.named.first().context("it gave no receipt")?;
    let mut finding: Value = serde_json::from_slice(findings.ndjson())?;
    let chunk = finding["receipt"]["payload"]["statement"]["chunks"][0].take();
    ensure!(finding["admitted"] == chunk["admitted"], "the decision is not its one chunk's");
    Ok(chunk)
}

/// For a case that has none, since a receipt gives an embedding's digest whatever else fails.
fn any_policy() -> Value {
    json!({
        "policy": sealpipe_deployment::rag_policy("manifests", "signer", "storage"),
        "keys": [{"key_id": "signer", "public_key_b64": BASE64_STANDARD.encode([4; 65])}],
        "now": "2027-01-01T00:00:00Z",
    })
}
