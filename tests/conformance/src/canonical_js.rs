//! `canonical_js`: JSON text through the JavaScript form and the emitter's keyed digest.
//!
//! The reference refuses every number but a safe integer, and so loses events. The emitter digests
//! those too, so for such a case it must know that the value is beyond the reference.

use anyhow::{Context, ensure};
use sealpipe_core::Limits;
use sealpipe_evidence::canonical::{Writer, holds_only_safe_integers};
use sealpipe_json::Indexer;
use sealpipe_producer::mcp::DigestKey;
use serde_json::json;

use crate::case::{Case, bytes};
use crate::harness::Harness;

pub fn run(_: &Harness, case: &Case) -> anyhow::Result<()> {
    let json = bytes(&case.input, "json")?;
    let document = Indexer::new(Limits::default().max_depth).parse(&json).ok();
    let document = document.filter(|document| holds_only_safe_integers(document.root()));
    if document.is_none() && (case.expected["rejected"] == true || case.may_be_refused()) {
        return Ok(());
    }
    let (document, mut written) = (document.context("it was refused")?, Vec::new());
    Writer::default().javascript(document.root(), &mut written);
    let written = String::from_utf8(written)?;
    ensure!(case.expected["canonical"] == written, "got {written}");
    let key = DigestKey::new("1", &bytes(&case.input, "hmac_key")?)?;
    let digest = key.of_json(case.input["label"].as_str().context("no `label`")?, document.root());
    ensure!(case.expected["digest"] == json!(digest), "another digest");
    Ok(())
}
