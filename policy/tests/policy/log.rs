//! A made-up Rekor v1 log, for the Ed25519 signatures that cosign makes only when it has a log.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sealpipe_policy::{FileCheck, Identity, PrivateKey, PublicKey, TrustedRoot};
use serde_json::{Value, json};
use sigstore_verify::crypto::sha512;

use crate::support::{Folder, outcome};

// The Ed25519ph test vector of RFC 8032, section 7.3.
const MESSAGE: &str = "abc";
const KEY: &str = "ec172b93ad5e563bf4932c70e1245034c35467ef2efd4d64ebf819683467e2bf";
const SIGNATURE: &str = "98a70222f0b8121aa9d30f813d683f809e462b469c7ff87639499bb94e6dae41\
    31f85042463c2a355a2003d062adf5aaa10b8c61e636062aaad11c2a26083406";
const ED25519_SPKI_PREFIX: &str = "302a300506032b6570032100";

fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn root_of(log: &PublicKey, folder: &Folder) -> TrustedRoot {
    let root = json!({
        "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
        "tlogs": [{
            "baseUrl": "https://log.example",
            "hashAlgorithm": "SHA2_256",
            "logId": { "keyId": base64(log.fingerprint().0) },
            "publicKey": {
                "rawBytes": base64(pem::parse(log.to_pem()).unwrap().contents()),
                "keyDetails": "PKIX_ECDSA_P256_SHA_256",
                "validFor": { "start": "2020-01-01T00:00:00Z" },
            },
        }],
    });
    TrustedRoot::read(&folder.write("root.json", root.to_string())).unwrap()
}

#[test]
fn a_prehashed_ed25519_signature_needs_its_own_authentic_log_entry() {
    let folder = Folder::new();
    let (log, stranger) = (folder.key("log"), folder.key("stranger"));
    let der = hex::decode(format!("{ED25519_SPKI_PREFIX}{KEY}")).unwrap();
    let key =
        PublicKey::from_pem(pem::encode(&pem::Pem::new("PUBLIC KEY", der)).as_bytes()).unwrap();
    let signature = base64(hex::decode(SIGNATURE).unwrap());
    let logged = |message: &str, recorded: &str, key: &PublicKey, promiser: &PrivateKey| {
        let body = json!({ "apiVersion": "0.0.1", "kind": "hashedrekord", "spec": {
            "data": { "hash": { "algorithm": "sha512", "value": sha512(message.as_bytes()).to_hex() } },
            "signature": { "content": recorded, "publicKey": { "content": base64(key.to_pem()) } },
        }});
        let entry = json!({
            "body": base64(body.to_string()),
            "integratedTime": 1_700_000_000,
            "logID": log.public_key().fingerprint().hex(),
            "logIndex": 7,
        });
        let promise = promiser.bundle_for(entry.to_string().as_bytes()).unwrap();
        let promise =
            &serde_json::from_str::<Value>(&promise).unwrap()["messageSignature"]["signature"];
        json!({ "base64Signature": signature, "rekorBundle": { "SignedEntryTimestamp": promise, "Payload": entry } })
    };
    let check = FileCheck {
        root: root_of(log.public_key(), &folder),
        require_log: true,
        ..FileCheck::by(Identity::Key(key.clone()))
    };
    for (case, bundle, want) in [
        ("its own", logged(MESSAGE, &signature, &key, &log), "ok"),
        ("forged", logged(MESSAGE, &signature, &key, &stranger), "bad_log_entry"),
        ("of another file", logged("abd", &signature, &key, &log), "bad_log_entry"),
        ("of another signature", logged(MESSAGE, &base64([1; 64]), &key, &log), "bad_log_entry"),
        (
            "of another key",
            logged(MESSAGE, &signature, stranger.public_key(), &log),
            "bad_log_entry",
        ),
    ] {
        folder.write("f.sigstore.json", bundle.to_string());
        assert_eq!(outcome(&check.verify(&folder.write("f", MESSAGE), None)), want, "{case}");
    }
}
