//! `canonical_json`: JSON text through the index and the canonical writer.

use anyhow::{Context, ensure};
use sealpipe_core::Limits;
use sealpipe_evidence::canonical;
use sealpipe_json::Indexer;
use sha2::{Digest, Sha256};

use crate::case::{Case, bytes};
use crate::harness::Harness;

pub fn run(_: &Harness, case: &Case) -> anyhow::Result<()> {
    let json = bytes(&case.input, "json")?;
    let document = Indexer::new(Limits::default().max_depth).parse(&json);
    let written = document.ok().and_then(|document| canonical::to_vec(document.root()).ok());
    if written.is_none() && (case.expected["rejected"] == true || case.may_be_refused()) {
        return Ok(());
    }
    let written = String::from_utf8(written.context("it was refused")?)?;
    ensure!(case.expected["canonical"] == written, "got {written}");
    ensure!(case.expected["sha256"] == hex::encode(Sha256::digest(&written)), "another digest");
    Ok(())
}
