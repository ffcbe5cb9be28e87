use std::fs::File;

use sealpipe_policy::{Digest, PrivateKey};
use serde_json::{Value, json};

use crate::support::{Folder, module, outcome};

#[test]
fn a_verified_module_carries_its_bytes_digest_and_signers() {
    let folder = Folder::new();
    let key = folder.key("a");
    let wasm = module("geo", "1.0.0", "");
    let path = folder.signed("m.wasm", &wasm, &[&key]);
    let trust = folder.trust("modules.keys = ['a.pub']");
    let verified = trust.load_module(&path).unwrap();
    assert_eq!((verified.bytes(), verified.digest()), (&wasm[..], Digest::of(&wasm).0));
    assert_eq!(verified.signers(), [key.public_key().fingerprint().to_string()]);
}

#[test]
fn the_policy_decides_whose_signatures_admit_a_module() {
    let folder = Folder::new();
    let [a, b, c] = &["a", "b", "c"].map(|name| folder.key(name));
    let wasm = module("acme-geo", "1.2.0", "capabilities = ['hmac']\nkeys = ['content']");
    let (digest, other) = (Digest::of(&wasm), Digest::of(b"other"));
    let fingerprint = a.public_key().fingerprint();
    let with = |more: &str| format!("modules.keys = ['a.pub', 'b.pub']\n{more}");
    let rule = |rule: &str| with(&format!("modules.rules.acme-geo.{rule}"));
    let scoped = |limit: &str| with(&format!("modules.signers = [{{ key = 'c.pub', {limit} }}]"));
    let cases: Vec<(String, Vec<&PrivateKey>, &str)> = vec![
        (with(""), vec![b], "ok"),
        (with(""), vec![], "unsigned"),
        (with(""), vec![c], "untrusted_signer"),
        (with(""), vec![c, a], "ok"),
        (String::new(), vec![a], "untrusted_signer"),
        (with("policies.keys = ['c.pub']"), vec![c], "wrong_purpose"),
        (with("modules.require_log = true"), vec![a], "not_logged"),
        (with("modules.threshold = 2"), vec![a, b], "ok"),
        (with("modules.threshold = 2"), vec![a, a], "too_few_signatures"),
        (with("modules.threshold = 2"), vec![a, c], "too_few_signatures"),
        (with("modules.threshold = 2\nrevoked_keys = ['b.pub']"), vec![a, b], "too_few_signatures"),
        (with("revoked_keys = ['a.pub']"), vec![a], "revoked_key"),
        (with("revoked_keys = ['c.pub']"), vec![c], "revoked_key"),
        (with("revoked_keys = ['a.pub']"), vec![a, b], "ok"),
        (with(&format!("revoked_keys = ['{fingerprint}']")), vec![a], "revoked_key"),
        (with(&format!("revoked_digests = ['{digest}']")), vec![a], "revoked_digest"),
        (rule("threshold = 2"), vec![a], "too_few_signatures"),
        (rule("min_version = '1.2.0'"), vec![a], "ok"),
        (rule("min_version = '1.10.0'"), vec![a], "below_min_version"),
        (rule(&format!("pins = ['{other}', '{}']", digest.hex())), vec![a], "ok"),
        (rule(&format!("pins = ['{other}']")), vec![a], "not_pinned"),
        (rule("pins = []"), vec![a], "not_pinned"),
        (rule(&format!("pins = ['{digest}']")), vec![], "unsigned"),
        (scoped("names = ['acme-*']"), vec![c], "ok"),
        (scoped("names = ['acme']"), vec![c], "out_of_scope"),
        (scoped("names = ['acme']"), vec![c, a], "ok"),
        (scoped("names = ['acme']") + "\nmodules.threshold = 2", vec![c, a], "too_few_signatures"),
        (
            scoped("roles = ['redacts'], capabilities = ['hmac'], hmac_keys = ['content']"),
            vec![c],
            "ok",
        ),
        (scoped("roles = ['transforms']"), vec![c], "over_privileged"),
        (scoped("capabilities = []"), vec![c], "over_privileged"),
        (scoped("hmac_keys = ['geo']"), vec![c], "over_privileged"),
        (with(""), vec![a; 33], "too_large"),
    ];
    for (index, (table, keys, want)) in cases.iter().enumerate() {
        let path = folder.signed(&format!("{index}.wasm"), &wasm, keys);
        assert_eq!(
            outcome(&folder.trust(table).load_module(&path)),
            *want,
            "case {index}:\n{table}"
        );
    }
}

#[test]
fn pins_versions_and_revocations_cover_built_in_modules() {
    let wasm: &[u8] = module("redactor", "1.0.0", "").leak();
    let digest = Digest::of(wasm);
    let pinned = format!("modules.rules.redactor.pins = ['{digest}']");
    for (table, want) in [
        (String::new(), "ok"),
        (pinned.clone(), "ok"),
        (format!("modules.rules.redactor.pins = ['{}']", Digest::of(b"")), "not_pinned"),
        (format!("{pinned}\nmodules.rules.redactor.min_version = '1.0.1'"), "below_min_version"),
        (format!("{pinned}\nrevoked_digests = ['{digest}']"), "revoked_digest"),
    ] {
        assert_eq!(
            outcome(&Folder::new().trust(&table).admit_builtin(wasm, Digest::of(wasm))),
            want,
            "{table}"
        );
    }
}

#[test]
fn a_document_needs_the_signers_of_policies() {
    let folder = Folder::new();
    let [a, b, m] = &["a", "b", "m"].map(|name| folder.key(name));
    let trust = folder.trust(&format!(
        "modules.keys = ['m.pub']\npolicies = {{ keys = ['a.pub', 'b.pub'], threshold = 2 }}\nrevoked_digests = ['{}']",
        Digest::of(b"revoked")
    ));
    for (text, keys, want) in [
        ("both", vec![a, b], "ok"),
        ("one", vec![a], "too_few_signatures"),
        ("modules", vec![m], "wrong_purpose"),
        ("revoked", vec![a, b], "revoked_digest"),
    ] {
        let path = folder.signed(text, text.as_bytes(), &keys);
        assert_eq!(outcome(&trust.load_policy(&path)), want, "{text}");
    }
}

#[test]
fn a_damaged_bundle_is_refused_by_its_cause() {
    let folder = Folder::new();
    let key = folder.key("a");
    let wasm = module("geo", "1.0.0", "");
    let path = folder.write("m.wasm", &wasm);
    let trust = folder.trust("modules.keys = ['a.pub']");
    let bundle =
        |bytes: &[u8]| serde_json::from_str::<Value>(&key.bundle_for(bytes).unwrap()).unwrap();
    let (good, other) = (bundle(&wasm), bundle(b"other"));
    let legacy =
        |of: &Value| json!({ "base64Signature": of["messageSignature"]["signature"] }).to_string();
    let borrowing = |field: &str| {
        let mut mixed = good.clone();
        mixed["messageSignature"][field] = other["messageSignature"][field].clone();
        mixed.to_string()
    };
    let check = |text: &str| {
        folder.write("m.wasm.sigstore.json", text);
        outcome(&trust.load_module(&path))
    };
    for (case, text, want) in [
        ("legacy", legacy(&good), "ok"),
        ("legacy, of another file", legacy(&other), "untrusted_signer"),
        ("of another file", other.to_string(), "altered"),
        ("another digest", borrowing("messageDigest"), "altered"),
        ("another signature", borrowing("signature"), "altered"),
        ("empty signature", r#"{"base64Signature":""}"#.into(), "untrusted_signer"),
        ("not base64", r#"{"base64Signature":"!"}"#.into(), "bad_bundle"),
        ("another kind of JSON", "[]".into(), "bad_bundle"),
        ("deeply nested", "[".repeat(100_000), "bad_bundle"),
        ("huge", " ".repeat(5 << 20), "too_large"),
    ] {
        assert_eq!(check(&text), want, "{case}");
    }
    let whole = good.to_string();
    for length in 0..whole.len() {
        assert_eq!(check(&whole[..length]), "bad_bundle", "cut at {length}");
    }
    File::create(&path).unwrap().set_len(1 << 30).unwrap();
    assert_eq!(check(&whole), "too_large");
}

#[test]
fn a_contradictory_trust_table_is_an_error_at_its_key() {
    let folder = Folder::new();
    folder.key("b");
    folder.write("copy.pub", folder.key("a").public_key().to_pem());
    for (table, key) in [
        ("modules.keys = ['a.pub', 'missing.pub']", "modules.keys[1]"),
        ("modules.keys = ['a.pub', 'copy.pub']", "modules.keys[1]"),
        ("modules.keys = ['a.pub']\npolicies.keys = ['copy.pub']", "policies.keys[0]"),
        ("modules = { keys = ['a.pub'], threshold = 0 }", "modules.threshold"),
        ("modules = { keys = ['a.pub'], threshold = 2 }", "modules.threshold"),
        (
            "modules = { keys = ['a.pub', 'b.pub'], threshold = 2, rules.x.threshold = 1 }",
            "modules.rules.x.threshold",
        ),
        ("modules.rules.'acme-*'.min_version = '1.0.0'", "modules.rules.acme-*"),
        ("modules.signers = [{ identity = 'me' }]", "modules.signers[0]"),
        (
            "modules.signers = [{ key = 'a.pub', identity = 'me', issuer = 'it' }]",
            "modules.signers[0]",
        ),
        ("modules.signers = [{ key = 'a.pub', names = ['['] }]", "modules.signers[0].names"),
        ("policies.signers = [{ key = 'a.pub', names = ['x'] }]", "policies.signers[0]"),
        ("policies.rules.x.min_version = '1.0.0'", "policies.rules.x"),
        ("revoked_keys = ['sha256:abc']", "revoked_keys[0]"),
        ("trusted_root = 'a.pub'", "trusted_root"),
    ] {
        assert_eq!(
            folder.try_trust(table).err().map(|error| error.key).as_deref(),
            Some(key),
            "{table}"
        );
    }
}
