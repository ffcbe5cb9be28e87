//! Real bundles from the sigstore-conformance project, in `$SEALPIPE_TEST_DATA/public/sigstore`.

use std::path::PathBuf;
use std::{env, fs};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sealpipe_policy::{FileCheck, Identity, PublicKey, TrustedRoot};
use serde_json::{Value, json};

use crate::support::{Folder, outcome, read_json};

const ISSUER: &str = "https://token.actions.githubusercontent.com";
const IDENTITY: &str = "https://github.com/sigstore-conformance/extremely-dangerous-public-oidc-beacon\
    /.github/workflows/extremely-dangerous-oidc-beacon.yml@refs/heads/main";
const PROVENANCE: &str = "https://slsa.dev/provenance/v1";
const ENTRY: &str = "/verificationMaterial/tlogEntries/0";

fn data(name: &str) -> PathBuf {
    let root = env::var_os("SEALPIPE_TEST_DATA").expect("SEALPIPE_TEST_DATA names the test data");
    PathBuf::from(root).join("public/sigstore").join(name)
}

fn keyless(identity: &str, issuer: &str) -> Identity {
    Identity::Keyless { identity: identity.into(), issuer: issuer.into() }
}

struct Case {
    name: String,
    bundle: Value,
    check: FileCheck,
}

impl Case {
    fn named(name: &str) -> Self {
        let file = |file: &str| Some(data(name).join(file)).filter(|path| path.exists());
        let bundle = read_json(&data(name).join("bundle.sigstore.json"));
        let key = file("key.pub").map(|path| Identity::Key(PublicKey::read(&path).unwrap()));
        let check = FileCheck {
            signer: key.unwrap_or_else(|| keyless(IDENTITY, ISSUER)),
            root: file("trusted_root.json")
                .map(|path| TrustedRoot::read(&path).unwrap())
                .unwrap_or_default(),
            require_log: true,
            attestation_type: bundle.get("dsseEnvelope").map(|_| PROVENANCE.into()),
        };
        Self { name: name.into(), bundle, check }
    }

    fn all() -> Vec<Self> {
        let entries =
            fs::read_dir(data("")).unwrap().flatten().filter(|entry| entry.path().is_dir());
        let cases: Vec<_> =
            entries.map(|entry| Self::named(entry.file_name().to_str().unwrap())).collect();
        assert!(cases.len() >= 5);
        cases
    }

    fn outcome(&self, bundle: &Value) -> &'static str {
        let folder = Folder::new();
        outcome(
            &self.check.verify(&data("a.txt"), Some(&folder.write("b.json", bundle.to_string()))),
        )
    }
}

fn decoded(text: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap()
}

/// Changes a number by one, or the last bit but a few of some base64.
fn altered(bundle: &Value, pointer: &str) -> Option<Value> {
    let mut bundle = bundle.clone();
    let field = bundle.pointer_mut(pointer)?;
    *field = match field.as_str().unwrap().parse::<u64>() {
        Ok(number) => (number - 1).to_string().into(),
        Err(_) => {
            let mut bytes = decoded(field);
            let index = bytes.len() - 5;
            bytes[index] ^= 1;
            BASE64_STANDARD.encode(bytes).into()
        }
    };
    Some(bundle)
}

#[test]
#[ignore = "needs SEALPIPE_TEST_DATA"]
fn real_bundles_verify_and_altered_copies_do_not() {
    let cases = Case::all();
    let folder = Folder::new();
    for case in &cases {
        assert_eq!(case.outcome(&case.bundle), "ok", "{}", case.name);
        let bundle = data(&case.name).join("bundle.sigstore.json");
        let checked = case.check.verify(&folder.write("a.txt", "other"), Some(&bundle));
        assert_eq!(outcome(&checked), "altered", "{}", case.name);
    }
    let in_entry = [
        "canonicalizedBody",
        "integratedTime",
        "logIndex",
        "logId/keyId",
        "inclusionPromise/signedEntryTimestamp",
        "inclusionProof/hashes/0",
    ];
    let others = [
        "/messageSignature/signature",
        "/messageSignature/messageDigest/digest",
        "/dsseEnvelope/payload",
        "/dsseEnvelope/signatures/0/sig",
        "/verificationMaterial/certificate/rawBytes",
        "/verificationMaterial/x509CertificateChain/certificates/0/rawBytes",
        "/verificationMaterial/timestampVerificationData/rfc3161Timestamps/0/signedTimestamp",
    ];
    for pointer in
        in_entry.map(|field| format!("{ENTRY}/{field}")).into_iter().chain(others.map(String::from))
    {
        let copies: Vec<_> = cases
            .iter()
            .filter_map(|case| Some((case, altered(&case.bundle, &pointer)?)))
            .collect();
        assert!(!copies.is_empty(), "no bundle has {pointer}");
        for (case, copy) in copies {
            assert_ne!(case.outcome(&copy), "ok", "{}: {pointer}", case.name);
        }
    }
}

#[test]
#[ignore = "needs SEALPIPE_TEST_DATA"]
fn a_log_entry_is_checked_when_present_and_can_be_required() {
    let borrowed = Case::named("happy-path-v0.3").bundle.pointer(ENTRY).unwrap().clone();
    for (name, require_log, entries, want) in [
        ("managed-key-happy-path", false, json!([]), "ok"),
        ("managed-key-happy-path", true, json!([]), "not_logged"),
        ("managed-key-happy-path", false, json!([borrowed]), "bad_log_entry"),
        ("rekor2-happy-path", false, json!([]), "not_logged"),
    ] {
        let mut case = Case::named(name);
        case.check.require_log = require_log;
        case.bundle["verificationMaterial"]["tlogEntries"] = entries;
        assert_eq!(case.outcome(&case.bundle), want, "{name}, required: {require_log}");
    }
}

#[test]
#[ignore = "needs SEALPIPE_TEST_DATA"]
fn a_legacy_bundle_carries_its_certificate_and_log_entry() {
    for name in ["happy-path-v0.1", "managed-key-happy-path"] {
        let case = Case::named(name);
        let entry = case.bundle.pointer(ENTRY).unwrap();
        let number = |field: &str| entry[field].as_str().unwrap().parse::<u64>().unwrap();
        let signer = match &case.check.signer {
            Identity::Key(key) => key.to_pem(),
            Identity::Keyless { .. } => {
                let chain = &case.bundle["verificationMaterial"]["x509CertificateChain"];
                pem::encode(&pem::Pem::new(
                    "CERTIFICATE",
                    decoded(&chain["certificates"][0]["rawBytes"]),
                ))
            }
        };
        let mut legacy = json!({
            "base64Signature": case.bundle["messageSignature"]["signature"],
            "cert": BASE64_STANDARD.encode(signer),
            "rekorBundle": {
                "SignedEntryTimestamp": entry["inclusionPromise"]["signedEntryTimestamp"],
                "Payload": {
                    "body": entry["canonicalizedBody"],
                    "integratedTime": number("integratedTime"),
                    "logIndex": number("logIndex"),
                    "logID": hex::encode(decoded(&entry["logId"]["keyId"])),
                },
            },
        });
        assert_eq!(case.outcome(&legacy), "ok", "{name}");
        legacy["rekorBundle"]["Payload"]["logIndex"] = 1.into();
        assert_eq!(case.outcome(&legacy), "bad_log_entry", "{name}");
    }
}

#[test]
#[ignore = "needs SEALPIPE_TEST_DATA"]
fn a_keyless_signer_is_trusted_by_identity_issuer_root_and_purpose() {
    let signer = |purpose: &str, identity: &str, issuer: &str| {
        format!("{purpose}.signers = [{{ identity = '{identity}', issuer = '{issuer}' }}]")
    };
    let trusted = signer("policies", IDENTITY, ISSUER);
    let staging = format!(
        "{trusted}\ntrusted_root = '{}'",
        data("rekor2-happy-path/trusted_root.json").display()
    );
    for (name, table, want) in [
        ("happy-path-v0.3", &trusted, "ok"),
        (
            "happy-path-v0.3",
            &signer("policies", &IDENTITY.replace("main", "mai"), ISSUER),
            "untrusted_signer",
        ),
        (
            "happy-path-v0.3",
            &signer("policies", IDENTITY, "https://issuer.example"),
            "untrusted_signer",
        ),
        ("happy-path-v0.3", &signer("modules", IDENTITY, ISSUER), "wrong_purpose"),
        ("happy-path-v0.3", &staging, "bad_log_entry"),
        ("rekor2-happy-path", &staging, "ok"),
        ("rekor2-happy-path", &trusted, "bad_log_entry"),
        ("happy-path-intoto-in-dsse-v3", &trusted, "not_a_signature"),
    ] {
        let folder = Folder::new();
        let path = folder.write("a.txt", fs::read(data("a.txt")).unwrap());
        folder.write("a.txt.sigstore.json", Case::named(name).bundle.to_string());
        assert_eq!(outcome(&folder.trust(table).load_policy(&path)), want, "{name}: {table}");
    }
}
