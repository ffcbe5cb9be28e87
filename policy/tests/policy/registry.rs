use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sealpipe_policy::{
    Digest, DockerConfig, PrivateKey, Reference, Refusal, VerifiedModule, push_module,
};
use serde_json::{Value, json};

use crate::mock_registry::{MockRegistry, State};
use crate::support::{Folder, module, outcome};

const TRUST: &str = "modules.keys = ['a.pub']";

/// A registry that holds version 1.0.0 of a module, signed by `a`, as `m:stable`.
struct Published {
    folder: Folder,
    registry: MockRegistry,
    key: PrivateKey,
    tag: Reference,
    digest: Reference,
}

fn wasm(version: &str) -> Vec<u8> {
    module("geo", version, "")
}

impl Published {
    fn new() -> Self {
        let (folder, registry) = (Folder::new(), MockRegistry::start());
        let key = folder.key("a");
        let tag = format!("oci://{}/m:stable", registry.address).parse().unwrap();
        let digest = push_module(&wasm("1.0.0"), &tag, &key, &DockerConfig::default()).unwrap();
        Self { folder, registry, key, tag, digest }
    }

    fn docker(&self) -> DockerConfig {
        DockerConfig::at(&self.folder.path("config.json"))
    }

    fn push(&self, version: &str, key: &PrivateKey) -> Result<Reference, Refusal> {
        push_module(&wasm(version), &self.tag, key, &self.docker())
    }

    fn pull(&self, reference: &Reference, table: &str) -> Result<VerifiedModule, Refusal> {
        self.folder.trust(table).pull_module(reference, &self.folder.path("cache"), &self.docker())
    }
}

fn signature_path(reference: &Reference) -> String {
    format!("/v2/m/manifests/sha256-{}.sig", reference.digest().unwrap().hex())
}

#[test]
fn a_tag_follows_the_registry_and_a_cached_digest_does_not_need_it() {
    let published = Published::new();
    for reference in [&published.tag, &published.digest] {
        assert_eq!(published.pull(reference, TRUST).unwrap().bytes(), wasm("1.0.0"));
    }
    published.push("1.1.0", &published.key).unwrap();
    assert_eq!(published.pull(&published.tag, TRUST).unwrap().bytes(), wasm("1.1.0"));
    published.registry.state().requests.clear();
    assert_eq!(published.pull(&published.digest, TRUST).unwrap().bytes(), wasm("1.0.0"));
    assert_eq!(published.registry.state().requests, []);
}

#[test]
fn each_signer_adds_one_signature() {
    let published = Published::new();
    let second = published.folder.key("b");
    let both = "modules = { keys = ['a.pub', 'b.pub'], threshold = 2 }";
    published.push("1.0.0", &published.key).unwrap();
    assert_eq!(outcome(&published.pull(&published.tag, both)), "too_few_signatures");
    assert_eq!(published.push("1.0.0", &second).unwrap(), published.digest);
    assert_eq!(published.pull(&published.tag, both).unwrap().signers().len(), 2);
    let signatures = published.registry.state().objects[&signature_path(&published.digest)].clone();
    let signatures: Value = serde_json::from_slice(&signatures).unwrap();
    assert_eq!(signatures["layers"].as_array().unwrap().len(), 2);
}

#[test]
fn only_an_outage_falls_back_to_the_cache() {
    for (status, cold, warm) in [
        (0, "registry_unavailable", "ok"),
        (429, "registry_unavailable", "ok"),
        (503, "registry_unavailable", "ok"),
        (403, "registry_refused", "registry_refused"),
        (404, "registry_refused", "registry_refused"),
    ] {
        let published = Published::new();
        for (fault, want) in [(Some(status), cold), (None, "ok"), (Some(status), warm)] {
            published.registry.state().fault = fault;
            assert_eq!(outcome(&published.pull(&published.tag, TRUST)), want, "{status}");
        }
    }
}

#[test]
fn the_cache_is_verified_again_at_every_load() {
    let published = Published::new();
    published.pull(&published.digest, TRUST).unwrap();
    published.registry.state().fault = Some(503);
    let digest = Digest::of(&wasm("1.0.0"));
    for (more, want) in [
        ("revoked_keys = ['a.pub']".into(), "revoked_key"),
        (format!("revoked_digests = ['{digest}']"), "revoked_digest"),
        (format!("revoked_digests = ['{}']", published.digest.digest().unwrap()), "revoked_digest"),
    ] {
        assert_eq!(outcome(&published.pull(&published.digest, &format!("{TRUST}\n{more}"))), want);
    }
    let cached = published
        .folder
        .write(&format!("cache/oci-v1/modules/{}.wasm", digest.hex()), wasm("6.6.6"));
    assert_eq!(outcome(&published.pull(&published.digest, TRUST)), "bad_artifact");
    published.registry.state().fault = None;
    assert_eq!(published.pull(&published.digest, TRUST).unwrap().bytes(), wasm("1.0.0"));
    assert_eq!(fs::read(cached).unwrap(), wasm("1.0.0"));
}

#[test]
fn a_registry_cannot_substitute_anything() {
    for case in
        ["module", "longer module", "signature", "no signature", "manifest", "huge manifest"]
    {
        let published = Published::new();
        let other = published.push("2.0.0", &published.key).unwrap();
        let manifest = |of: &Reference| format!("/v2/m/manifests/{}", of.digest().unwrap());
        let blob = format!("/v2/m/blobs/{}", Digest::of(&wasm("1.0.0")));
        let (ours, signature) = (manifest(&published.digest), signature_path(&published.digest));
        let mut state = published.registry.state();
        let State { objects, .. } = &mut *state;
        let (path, bytes, want) = match case {
            "module" => (blob, wasm("6.6.6"), "altered"),
            "longer module" => (blob, vec![0; 1 << 20], "altered"),
            "signature" => (signature, objects[&signature_path(&other)].clone(), "altered"),
            "no signature" => (signature, br#"{"layers":[]}"#.to_vec(), "unsigned"),
            "manifest" => (ours, objects[&manifest(&other)].clone(), "bad_artifact"),
            _ => (ours, vec![b' '; 5 << 20], "too_large"),
        };
        objects.insert(path, bytes);
        drop(state);
        assert_eq!(outcome(&published.pull(&published.digest, TRUST)), want, "{case}");
        assert!(!published.folder.path("cache").exists(), "{case}");
    }
}

#[test]
fn a_login_from_dockers_config_reaches_only_its_registry() {
    for issues_tokens in [false, true] {
        let published = Published::new();
        let password = Digest::of(b"made up").hex();
        let auth = BASE64_STANDARD.encode(format!("ci:{password}"));
        let (host, store) = (published.registry.address.to_string(), MockRegistry::start());
        let mut state = published.registry.state();
        store.state().objects = state.objects.clone();
        state.blob_store = Some(store.address);
        state.login = Some(format!("Basic {auth}"));
        state.issues_tokens = issues_tokens;
        drop(state);
        for (auths, want) in [
            (json!({ "127.0.0.1:1": { "auth": auth } }), "registry_refused"),
            (json!({ &host: { "username": "ci", "password": "wrong" } }), "registry_refused"),
            (json!({ &host: password }), "registry_refused"),
            (json!({ &host: { "username": "ci", "password": password } }), "ok"),
            (json!({ format!("https://{host}/v1/"): { "auth": auth } }), "ok"),
        ] {
            published.folder.write("config.json", json!({ "auths": auths }).to_string());
            let pulled = published.pull(&published.tag, TRUST);
            assert_eq!(outcome(&pulled), want, "{auths}");
            assert!(!format!("{pulled:?}").contains(&password));
            assert_eq!(outcome(&published.push("1.0.0", &published.key)), want, "{auths}");
        }
        let seen = &store.state().requests;
        assert!(!seen.is_empty() && seen.iter().all(|(_, authorization)| authorization.is_none()));
    }
}

#[test]
fn a_signature_is_found_through_the_referrers_api() {
    let published = Published::new();
    let digest = published.digest.digest().unwrap();
    let describe = |media_type: &str, text: &str| json!({ "mediaType": media_type, "digest": Digest::of(text.as_bytes()), "size": text.len() });
    let mut state = published.registry.state();
    let bundle = published
        .folder
        .key("b")
        .bundle_for(&state.objects[&format!("/v2/m/manifests/{digest}")])
        .unwrap();
    let referrer =
        json!({ "layers": [describe("application/vnd.dev.sigstore.bundle.v0.3+json", &bundle)] })
            .to_string();
    let index =
        json!({ "manifests": [describe("application/vnd.oci.image.manifest.v1+json", &referrer)] });
    state.objects.extend([
        (format!("/v2/m/referrers/{digest}"), index.to_string().into()),
        (format!("/v2/m/manifests/{}", Digest::of(referrer.as_bytes())), referrer.into()),
        (format!("/v2/m/blobs/{}", Digest::of(bundle.as_bytes())), bundle.into()),
    ]);
    drop(state);
    assert_eq!(outcome(&published.pull(&published.tag, "modules.keys = ['b.pub']")), "ok");
}
