//! Sets up the detectors in a folder, with keys made on the spot, for tests and benchmarks.

pub mod bucket;
pub mod gates;
pub mod redis;

use std::fs;
use std::path::{Path, PathBuf};

use sealpipe_policy::{PrivateKey, default_bundle_path};
use sealpipe_producer::{Issuer, Purpose, Request, Role, SigningKey};
use serde_json::{Value, json};

/// Reads `in.ndjson`, and writes `findings.ndjson`, `rejected.ndjson` and `out.ndjson`.
pub const CONFIG: &str = r#"
[trust.policies]
keys = ["security.pub"]

[sources.app]
type = "file"
include = ["in.ndjson"]

[transforms.chain]
type = "chain-verifier"
inputs = ["app"]
registry = "registry.json"

[transforms.canary]
type = "canary-evaluator"
inputs = ["chain"]
registry = "registry.json"
policy = "canary.json"
capability_profile = "profile.json"

[sinks.findings]
type = "file"
inputs = ["*.findings"]
path = "findings.ndjson"

[sinks.rejects]
type = "file"
inputs = ["*.dropped"]
path = "rejected.ndjson"

[sinks.out]
type = "file"
inputs = ["canary"]
path = "out.ndjson"
allow_unredacted = true
"#;

/// The one route and model that the capability profile lists.
pub const SUPPORTED: Request<'static> =
    Request { route: "/chat", model: "model-1", request_id: None, issued_at: None };
pub const ALL_ROLES: [Role; 5] =
    [Role::System, Role::Developer, Role::User, Role::Assistant, Role::Tool];

/// A RAG-integrity policy that locks manifests for a day, and wants an hour of that left.
pub fn rag_policy(bucket: &str, signer: &str, storage_key: &str) -> Value {
    json!({
        "schema_version": "aidefend.rag-integrity-policy.v1",
        "policy_version": "1",
        "manifest_bucket": bucket,
        "manifest_key_prefix": "chunks",
        "signing_kms_key_id": signer,
        "storage_kms_key_id": storage_key,
        "trusted_signing_kms_key_ids": [signer],
        "retention_seconds": 86_400,
        "minimum_remaining_retention_seconds": 3600,
        "retention_policy_sha256": "0".repeat(64),
    })
}

pub struct Deployment {
    dir: PathBuf,
    security: PrivateKey,
    pub turns: SigningKey,
    pub manifests: SigningKey,
    pub canaries: SigningKey,
    pub gates: SigningKey,
}

impl Deployment {
    /// Writes the public key, the three signed documents that [`CONFIG`] names, and the gates' registry.
    pub fn new(dir: &Path) -> Self {
        let key = |key_id| SigningKey::generate("sealpipe-tests", key_id);
        let security = PrivateKey::generate().expect("the system has a random source");
        fs::write(dir.join("security.pub"), security.public_key().to_pem())
            .expect("the folder is writable");
        let deployment = Self {
            dir: dir.into(),
            security,
            turns: key("turns"),
            manifests: key("manifests"),
            canaries: key("canaries"),
            gates: key("gates"),
        };
        deployment.sign_registry(deployment.registry_keys());
        deployment.sign_gate_registry(Vec::new());
        deployment.sign_canary_policy(60);
        let supported = json!([{"route": SUPPORTED.route, "model": SUPPORTED.model}]);
        deployment.sign_policy(
            "profile.json",
            "sealpipe.canary_capability_profile.v1",
            json!({"supported": supported}),
        );
        deployment
    }

    /// The entries of its own three keys, that for turns first.
    pub fn registry_keys(&self) -> Vec<Value> {
        let keys = [
            self.turns.registry_entry(Purpose::Turns, &ALL_ROLES),
            self.manifests.registry_entry(Purpose::Manifests, &[]),
            self.canaries.registry_entry(Purpose::Canaries, &[]),
        ];
        keys.map(|key| json!(key)).into()
    }

    pub fn sign_registry(&self, keys: Vec<Value>) {
        self.sign_policy("registry.json", "sealpipe.key_registry.v1", json!({"keys": keys}));
    }

    pub fn sign_canary_policy(&self, ttl_seconds: u32) {
        self.sign_policy(
            "canary.json",
            "sealpipe.canary_policy.v1",
            json!({"ttl_seconds": ttl_seconds}),
        );
    }

    pub fn sign_policy(&self, name: &str, schema_version: &str, mut fields: Value) {
        fields["schema_version"] = schema_version.into();
        fields["policy_version"] = "1".into();
        self.sign_file(name, &fields.to_string());
    }

    pub fn sign_file(&self, name: &str, text: &str) {
        let (path, bundle) =
            (self.dir.join(name), self.security.bundle_for(text.as_bytes()).expect("P-256 signs"));
        fs::write(default_bundle_path(&path), bundle)
            .and_then(|()| fs::write(path, text))
            .expect("the folder is writable");
    }

    pub fn issuer(&self) -> Issuer {
        let read = |name| fs::read(self.dir.join(name)).expect("it was written");
        Issuer::new(&read("canary.json"), &read("profile.json")).expect("they are valid")
    }
}
