//! Checks a receipt with nothing but the public key.

use anyhow::{Context, Result, ensure};
use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use sealpipe_evidence::canonical;
use sealpipe_evidence::receipt::Receipt;
use sealpipe_json::Indexer;
use sealpipe_policy::PublicKey;
use serde_json::Value;

const MAX_DEPTH: usize = 128;

/// Takes a finding that has a `receipt`, or that receipt alone. A finding must agree with its receipt.
pub fn verify_receipt(json: &[u8], key: &PublicKey) -> Result<Receipt<Value>> {
    let document = Indexer::new(MAX_DEPTH).parse(json)?;
    ensure!(document.facts.duplicate_key.is_none(), "it repeats a key");
    let root = document.root();
    let signed = root.get("receipt").unwrap_or(root);
    let (payload, signature) =
        signed.get("payload").zip(signed.get("signature_b64")).context("it holds no receipt")?;
    let receipt: Receipt<Value> =
        serde_json::from_slice(payload.raw()).ok().context("it holds no receipt")?;
    ensure!(receipt.key_id.0 == key.fingerprint().0, "it names another key");

    let spki = pem::parse(key.to_pem())?.into_contents();
    let signature = BASE64_STANDARD.decode(signature.decoded()).unwrap_or_default();
    let holds =
        UnparsedPublicKey::new(&ED25519, spki).verify(&canonical::to_vec(payload)?, &signature);
    ensure!(holds.is_ok(), "its signature does not hold");
    for (name, stated) in receipt.statement.as_object().into_iter().flatten() {
        let copy = root.get(name).map(|copy| serde_json::from_slice::<Value>(copy.raw()));
        ensure!(
            copy.transpose()?.is_none_or(|copy| copy == *stated),
            "its {name:?} is not what was signed"
        );
    }
    Ok(receipt)
}
