//! `redactor`: a payload through the profile `recursive-v2`, once in place and once as evidence.

use anyhow::{Context, ensure};
use sealpipe_core::Limits;
use sealpipe_evidence::canonical;
use sealpipe_json::Indexer;
use sealpipe_pipeline::SingleModule;

use crate::case::{Case, bytes};
use crate::harness::Harness;

pub fn run(harness: &Harness, case: &Case) -> anyhow::Result<()> {
    let mut module = SingleModule::new("redactor", &[]);
    module.set("profile", "recursive-v2").set("evidence", vec!["request_payload"]);
    module.set("preview_chars", 512).set("keys.digest.value", case.input["hmac_key"].clone());
    let started = harness.start(&module);
    if case.expected["error"].is_string() {
        let refusal = started.err().context("the key was accepted")?.to_string();
        ensure!(refusal.contains("at least 32"), "refused for another cause: {refusal}");
        return Ok(());
    }

    let json = &bytes(&case.input, "json")?[..];
    let event = [br#"{"kept":"#, json, br#","request_payload":"#, json, b"}"].concat();
    let outputs = started?.apply(&event)?.ok().filter(|outputs| outputs.rejects.is_empty());
    if outputs.is_none() && case.may_be_refused() {
        return Ok(());
    }
    let outputs = outputs.context("it was rejected")?;
    let output = Indexer::new(Limits::default().max_depth).parse(outputs.events.ndjson())?;
    let field = |name| output.root().get(name).with_context(|| format!("no `{name}`"));
    let text =
        |name| Ok::<_, anyhow::Error>(field(name)?.as_str().unwrap_or_default().into_owned());
    let redacted = String::from_utf8(canonical::to_vec(field("kept")?)?)?;
    let (digest, preview) = (text("request_hmac_sha256")?, text("request_preview")?);

    ensure!(field("request_payload").is_err(), "the payload is still there");
    ensure!(case.expected["digest"] == digest, "got the digest {digest}");
    if let Some(secrets) = case.expected["must_not_contain"].as_array() {
        for secret in secrets.iter().filter_map(|secret| secret.as_str()) {
            ensure!(!redacted.contains(secret) && !preview.contains(secret), "a secret is left");
        }
        return Ok(());
    }
    ensure!(case.expected["redacted"] == redacted, "got {redacted}");
    ensure!(case.expected["preview"] == preview, "got the preview {preview}");
    Ok(())
}
