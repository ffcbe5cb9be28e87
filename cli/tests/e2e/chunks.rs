//! Chunk manifests from `produce chunks`, through `chunk-verifier`, to `verify-receipt`.

use std::process::Command;

use aws_lc_rs::digest::{Digest, SHA256};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use sealpipe_deployment::bucket::Bucket;
use sealpipe_deployment::{Deployment, rag_policy};
use serde_json::{Value, json};

use crate::detectors::edited;
use crate::mock::{Mock, status};
use crate::project::{CONFIG, Project, Ran, ndjson};

const PIPELINE: &str = r#"
data_dir = "data"
trust.policies.keys = ["security.pub"]
sources.app = { type = "file", include = ["in.ndjson"] }
sinks.receipts = { type = "file", inputs = ["chunks.findings"], path = "receipts.ndjson" }
sinks.out = { type = "file", inputs = ["chunks"], path = "out.ndjson", allow_unredacted = true }

[transforms.chunks]
type = "chunk-verifier"
inputs = ["app"]
policy = "policy.json"
signers = "signers.json"

[transforms.chunks.stores.manifests]
location = "s3://manifests"
prefixes = ["chunks/"]
"#;
const SIGNER: &str = "arn:aws:kms:us-east-1:111122223333:key/chunks";
const RECEIPT_KEY: &str = "data/keys/chunk-verifier.receipts.pub";
const TEXT: &str = "confidential caf\u{e9}";

struct Rag {
    project: Project,
    keys: Deployment,
    bucket: Bucket,
}

impl Rag {
    /// Trusts the local key `ingest.key`.
    fn new() -> Self {
        let bucket = Bucket::start();
        let project = Project::new(&format!("{PIPELINE}{}", bucket.options()));
        let rag = Self { keys: Deployment::new(&project.path("")), project, bucket };
        rag.keys.sign_file("policy.json", &rag_policy("manifests", SIGNER, "storage").to_string());
        rag.project.sealpipe(&["keygen", "--output-key-prefix", "ingest"]).expect(0);
        let pem = rag.project.read("ingest.pub");
        rag.trust(&pem.lines().filter(|line| !line.starts_with('-')).collect::<String>());
        rag
    }

    fn trust(&self, public_key_b64: &str) {
        let keys = json!({"keys": [{"key_id": SIGNER, "public_key_b64": public_key_b64}]});
        self.keys.sign_policy("signers.json", "sealpipe.chunk_signers.v1", keys);
    }

    fn produce(&self, input: &str, finish: impl FnOnce(&mut Command) -> &mut Command) -> Ran {
        let arguments =
            "produce chunks --policy policy.json --signers signers.json --policy-key security.pub";
        let mut command = self.project.command(&arguments.split(' ').collect::<Vec<_>>());
        self.project.write("chunks.ndjson", input);
        command.stdin(std::fs::File::open(self.project.path("chunks.ndjson")).unwrap());
        command.env("AWS_ENDPOINT_URL", &self.bucket.url).env("AWS_REGION", "us-east-1");
        command.env("AWS_ACCESS_KEY_ID", "writer").env("AWS_SECRET_ACCESS_KEY", "none");
        finish(&mut command).output().unwrap().into()
    }

    fn ingest(&self, count: usize) -> Vec<Value> {
        let lines: Vec<_> = (0..count).map(|n| chunk(n).to_string()).collect();
        let as_saved = format!("\u{feff}{}", lines.join("\r\n\r\n"));
        ndjson(&self.produce(&as_saved, local_key).expect(0).stdout)
    }

    /// One finding for each event.
    fn judge(&self, events: &[Value]) -> Vec<Value> {
        self.project.append(
            "in.ndjson",
            events.iter().map(|event| format!("{event}\n")).collect::<String>(),
        );
        self.project.write("receipts.ndjson", "");
        self.project.run_once();
        self.project.events("receipts.ndjson")
    }

    fn verify(&self, receipt: &Value, more: &[&str]) -> Ran {
        self.project
            .pipe(&[&["verify-receipt", "--key", RECEIPT_KEY], more].concat(), receipt.to_string())
    }
}

fn local_key(command: &mut Command) -> &mut Command {
    command.args(["--key", "ingest.key"])
}

fn chunk(n: usize) -> Value {
    let metadata = json!({"chunk_id": format!("c{n}"), "source_uri": "s3://docs/a.md", "source_version": "7",
        "embedding_model_sha256": "model", "text": TEXT});
    json!({"metadata": metadata, "page_content": format!("{TEXT} {n}"), "embedding": [0.123456, -2, n]})
}

fn retrieval(chunks: &[Value]) -> Value {
    json!({"event_type": "rag_retrieval", "event_id": "e", "request_id": "r1", "query": TEXT, "chunks": chunks})
}

#[test]
fn only_an_untouched_retrieval_is_admitted_and_no_content_passes_on() {
    let rag = Rag::new();
    let chunks = rag.ingest(20);
    let sound = retrieval(&chunks);
    let change = |pointer: &str, value: Value| edited(&sound, pointer, value);
    let packed = [0.123456, -2.0, 1.0].map(f32::to_le_bytes).concat();
    let packed = json!({"metadata": chunks[1]["metadata"], "page_content": chunks[1]["page_content"],
        "embedding_b64": BASE64_STANDARD.encode(packed)});
    let (events, wanted): (Vec<_>, Vec<_>) = [
        (sound.clone(), "verified"),
        (change("/chunks/1", packed), "verified"),
        (change("/chunks/19/page_content", json!(TEXT)), "chunk_tampered"),
        (change("/chunks/1/page_content", json!([TEXT])), "chunk_unavailable"),
        (change("/chunks/1/embedding/0", json!(0.123457)), "embedding_tampered"),
        (change("/chunks/1/metadata/chunk_id", json!({"x": TEXT})), "chunk_identity_mismatch"),
        (
            change("/chunks/1/metadata/manifest_version_id", json!("null")),
            "manifest_locator_invalid",
        ),
        (change("/chunks/1/metadata/manifest_version_id", json!("v2")), "manifest_unavailable"),
        (change("/chunks/1/metadata", json!(TEXT)), "manifest_locator_invalid"),
        (change("/chunks/1", json!(TEXT)), "manifest_locator_invalid"),
        (change("/chunks", json!([])), "retrieval_empty"),
        (change("/chunks", json!(vec![json!({}); 1025])), "retrieval_too_large"),
        (change("/chunks", chunk(0)), "retrieval_malformed"),
        (change("/request_id", json!(null)), "retrieval_malformed"),
    ]
    .into_iter()
    .unzip();
    rag.bucket.contents().requests.clear();
    let findings = rag.judge(&events);
    assert_eq!(rag.project.column("receipts.ndjson", "reason"), wanted);
    assert!(findings.iter().all(|it| it["admitted"] == (it["reason"] == "verified")));
    assert_eq!(rag.bucket.contents().requests.len(), 21, "a batch fetches each manifest once");
    assert_eq!(rag.project.events("out.ndjson").len(), events.len());
    for content in ["confidential", "0.12345"] {
        assert!(!rag.project.leaks(content, &["in.ndjson", "chunks.ndjson"]), "{content}");
    }

    rag.bucket.contents().status = Some(503);
    let finding = &rag.judge(&[sound])[0];
    assert_eq!((&finding["status"], &finding["admitted"]), (&json!("ERROR"), &json!(false)));
}

#[test]
fn a_receipt_is_good_for_its_own_request_and_decision_alone() {
    let rag = Rag::new();
    let sound = retrieval(&rag.ingest(1));
    let findings = rag.judge(&[sound.clone(), edited(&sound, "/chunks/0/page_content", "other")]);
    let [admitted, refused] = &findings[..] else { panic!("{findings:?}") };
    let said = &ndjson(&rag.verify(admitted, &["--admits", "r1"]).expect(0).stdout)[0];
    let digest = |text: &str| json!(sealpipe_producer::sha256(text.as_bytes()));
    assert_eq!(said["policy_sha256s"]["policy"], digest(&rag.project.read("policy.json")));
    assert_eq!(said["statement"]["query_sha256"], digest(TEXT));
    assert_eq!(said["statement"]["chunks"][0]["chunk_sha256"], digest(&format!("{TEXT} 0")));
    rag.verify(&refused["receipt"], &[]).expect(0);
    let forged = edited(&refused["receipt"], "/payload/statement/admitted", true);
    for (receipt, request, cause) in [
        (admitted, "r2", "for another request"),
        (refused, "r1", "does not admit"),
        (&edited(refused, "/admitted", true), "r1", "not what was signed"),
        (&forged, "r1", "signature does not hold"),
        (&sound, "r1", "holds no receipt"),
    ] {
        rag.verify(receipt, &["--admits", request]).expect(1).says(cause);
    }
    rag.project.sealpipe(&["verify-receipt", "--key", RECEIPT_KEY]).expect(1);

    let again = &rag.judge(std::slice::from_ref(&sound))[0];
    assert_eq!(again["sealpipe"]["finding_id"], admitted["sealpipe"]["finding_id"]);
    rag.verify(again, &[]).expect(0);
    sealpipe_producer::SigningKey::generate("a", "b").save(&rag.project.path("named.key")).unwrap();
    let named =
        rag.project.read(CONFIG).replace("signers =", "receipt_key = \"named.key\"\nsigners =");
    rag.project.write(CONFIG, named);
    rag.verify(&rag.judge(&[sound])[0], &[]).expect(1).says("another key");
}

#[test]
fn a_caller_gets_the_receipt_in_its_answer() {
    let rag = Rag::new();
    let sound = retrieval(&rag.ingest(2));
    let source =
        r#"{ type = "http_server", address = "127.0.0.1:0", respond_with = ["chunks.findings"] }"#;
    let config =
        rag.project.read(CONFIG).replace(r#"{ type = "file", include = ["in.ndjson"] }"#, source);
    rag.project.write(CONFIG, config);
    let (_running, address) = crate::http_server::listen(&rag.project);
    for (event, exit) in [(sound.clone(), 0), (edited(&sound, "/chunks/1/embedding/1", 2), 1)] {
        let (client, url) = (reqwest::blocking::Client::builder(), format!("http://{address}"));
        let (_, answer) = crate::http_server::post(client, url, &event.to_string()).unwrap();
        rag.verify(&answer["verdicts"]["chunks.findings"][0], &["--admits", "r1"])
            .expect(exit)
            .says(" verified");
        assert_eq!(answer["verdicts"]["chunks.findings"][0]["admitted"], exit == 0, "{answer}");
    }
}

#[test]
fn kms_signs_the_digest_and_nothing_unverifiable_is_locked() {
    let rag = Rag::new();
    let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).unwrap();
    let (point, mut calls) = (BASE64_STANDARD.encode(pair.public_key()), 0);
    let kms = Mock::start(move |request| {
        calls += 1;
        let asked: Value = serde_json::from_str(&request.body).unwrap();
        if calls == 1
            || asked["MessageType"] != "DIGEST"
            || asked["SigningAlgorithm"] != "ECDSA_SHA_256"
        {
            return status(400).body(json!({"__type": "ThrottlingException"}));
        }
        let digest = BASE64_STANDARD.decode(asked["Message"].as_str().unwrap()).unwrap();
        let signature = pair.sign_digest(&Digest::import_less_safe(&digest, &SHA256).unwrap());
        let signature = BASE64_STANDARD.encode(signature.unwrap());
        status(200).body(json!({"KeyId": SIGNER, "Signature": signature}))
    });
    let produce = |chunk: Value| {
        rag.produce(&chunk.to_string(), |it| it.env("AWS_ENDPOINT_URL_KMS", kms.url()))
    };
    produce(chunk(0)).expect(2).says("is not the P-256 key listed");
    rag.trust(&point);
    produce(edited(&chunk(0), "/embedding", json!([1e39]))).expect(2).says("line 1").says("finite");
    produce(edited(&chunk(0), "/metadata/chunk_id", "..")).expect(2).says("`..`");
    assert_eq!(rag.bucket.contents().requests, [""; 0]);

    let written = ndjson(&produce(chunk(0)).expect(0).stdout);
    assert_eq!(rag.judge(&[retrieval(&written)])[0]["admitted"], true);
    let headers = &kms.requests()[0].headers;
    assert_eq!(headers["x-amz-target"], "TrentService.Sign");
    assert!(headers["authorization"].contains("/us-east-1/kms/aws4_request"));
    kms.answer(|_| status(400).body(json!({"__type": "DisabledException", "message": "private"})));
    assert!(!produce(chunk(0)).expect(2).says("DisabledException").stderr.contains("private"));
}

#[test]
fn a_config_that_could_admit_nothing_is_refused() {
    let rag = Rag::new();
    let refused =
        |cause: &str| drop(rag.project.sealpipe(&["validate", CONFIG]).expect(2).says(cause));
    for (field, value, cause) in [
        ("manifest_bucket", json!("other"), "is not granted"),
        ("trusted_signing_kms_key_ids", json!(["z", SIGNER]), "not sorted"),
        ("trusted_signing_kms_key_ids", json!([SIGNER, "z"]), "is not listed"),
        ("trusted_signing_kms_key_ids", json!([]), "lacks `signing_kms_key_id`"),
        ("minimum_remaining_retention_seconds", json!(86_401), "is not from 1"),
        ("retention_seconds", json!(true), "invalid type"),
        ("extra", json!(1), "unknown field"),
    ] {
        let mut policy = rag_policy("manifests", SIGNER, "storage");
        policy[field] = value;
        rag.keys.sign_file("policy.json", &policy.to_string());
        refused(cause);
    }
    rag.project.append("policy.json", " ");
    refused("policy.json");
}
