use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::signature::SIGNATURE_PREDICATE;
use crate::{Digest, FileCheck, Identity, Manifest, PrivateKey};

/// No bundle may vouch for bytes that the key never signed.
#[test]
fn fuzz_bundles() {
    const SIGNED: &[u8] = b"signed";
    let key = PrivateKey::generate().unwrap();
    let signature = |bytes: &[u8]| {
        let bundle: Value = serde_json::from_str(&key.bundle_for(bytes).unwrap()).unwrap();
        bundle["messageSignature"]["signature"].clone()
    };
    let statement = json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"digest": {"sha256": Digest::of(SIGNED).hex()}}],
        "predicateType": SIGNATURE_PREDICATE,
    });
    let (statement, kind) = (statement.to_string(), "application/vnd.in-toto+json");
    let envelope = json!({
        "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
        "verificationMaterial": {"publicKey": {"hint": ""}},
        "dsseEnvelope": {
            "payload": BASE64_STANDARD.encode(&statement),
            "payloadType": kind,
            "signatures": [{"sig": signature(format!("DSSEv1 {} {kind} {} {statement}", kind.len(), statement.len()).as_bytes())}],
        },
    });
    let entry = json!({"body": BASE64_STANDARD.encode(r#"{"kind":"hashedrekord","apiVersion":"0.0.1"}"#), "integratedTime": 1, "logIndex": 1, "logID": "00"});
    let seeds = [
        key.bundle_for(SIGNED).unwrap(),
        json!({"base64Signature": signature(SIGNED)}).to_string(),
        json!({"base64Signature": signature(SIGNED), "cert": "", "rekorBundle": {"SignedEntryTimestamp": "", "Payload": entry}}).to_string(),
        envelope.to_string(),
    ];
    let check = FileCheck::by(Identity::Key(key.public_key().clone()));
    seeds[..2].iter().for_each(|seed| check.verify_bytes(SIGNED, seed.as_bytes()).unwrap());
    sealpipe_fuzz::run(seeds, move |bundle| {
        let _ = check.verify_bytes(SIGNED, bundle);
        assert!(check.verify_bytes(b"other", bundle).is_err());
        let _ = Manifest::of(&[b"\0asm\x0d\0\x01\0", bundle].concat());
    });
}
