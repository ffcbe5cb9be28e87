//! Chunk manifests and artefacts in a real Object Lock bucket, read by an identity that cannot write.

use std::process::Command;

use sealpipe_objects::Lock;
use sealpipe_producer::{Attachment, Conversation, NewTurn, Role};
use serde_json::{Value, json};

use crate::archive_minio::{BUCKET, Minio, VERIFIER, WRITER};
use crate::detectors::Site;
use crate::http_server::post;
use crate::project::{CONFIG, Project, Ran, files_below, repository};

#[test]
#[ignore = "needs MinIO"]
fn the_rag_example_admits_its_chunks_and_refuses_an_edited_one() {
    let (minio, project) = (Minio::start(), Project::new(""));
    for path in files_below(&repository().join("examples/rag")) {
        let text = std::fs::read_to_string(&path).unwrap();
        let text = text.replace("\"manifests\"", &format!("{BUCKET:?}"));
        let name = path.file_name().unwrap().to_str().unwrap();
        project.write(name, text.replace("s3://manifests", &format!("s3://{BUCKET}")));
    }
    let mut ingest = minio.as_identity(WRITER, Command::new("sh"));
    ingest.arg("ingest.sh").current_dir(project.path(""));
    Ran::from(ingest.env("SEALPIPE", env!("CARGO_BIN_EXE_sealpipe")).output().unwrap()).expect(0);

    let mut run = minio.as_identity(VERIFIER, project.command(&["run", CONFIG]));
    run.env("ADDRESS", "127.0.0.1:0");
    let _running = project.spawn(run);
    let url = format!("http://{}", crate::http_server::address(&project));
    let reason = |body: &str| {
        let (_, answer) = post(reqwest::blocking::Client::builder(), url.clone(), body).unwrap();
        answer["verdicts"]["chunks.findings"][0]["reason"].clone()
    };
    let retrieval = project.read("retrieval.json");
    assert_eq!(reason(&retrieval), "verified");
    assert_eq!(reason(&retrieval.replace("30 days", "90 days")), "chunk_tampered");
    let metadata = &project.events("signed.ndjson")[0]["metadata"];
    minio.put(&format!("{BUCKET}/{}", metadata["manifest_key"].as_str().unwrap()), "{}");
    assert_eq!(reason(&retrieval), "verified", "a newer version does not hide the pinned one");

    let verify = ["verify-receipt", "--key", "data/keys/chunk-verifier.receipts.pub"];
    project.pipe(&verify, project.read("out/receipts.ndjson")).expect(0).says("3 verified");
}

#[test]
#[ignore = "needs MinIO"]
fn an_artifact_that_is_overwritten_or_deleted_is_caught() {
    let minio = Minio::start();
    let store =
        format!("[transforms.chain.stores.s3]\nlocation = \"s3://{BUCKET}\"\nprefixes = [\"up\"]");
    let site = Site::with(|config| format!("{config}{store}"));
    let (writer, mut conversation) =
        (minio.store(WRITER, &format!("s3://{BUCKET}")), Conversation::new("c"));
    let mut turn = conversation.turn(&site.keys.turns, NewTurn::text(Role::User, "see"));
    for name in ["a kept caf\u{e9} + 100%?", "deleted", "overwritten"] {
        let stored = writer.put_locked(&format!("up/{name}"), name, "image/png", &Lock::default());
        let stored = stored.unwrap();
        let attachment = Attachment {
            object_id: name,
            media_type: "image/png",
            locator: &stored.uri,
            version_id: stored.version_id.as_deref(),
            tenant_id: None,
        };
        conversation.attach(&mut turn.body, attachment, name.as_bytes()).unwrap();
    }
    let outcomes = |events: &[Value]| {
        site.append(events);
        let mut run = minio.as_identity(VERIFIER, site.project.command(&["run", CONFIG, "--once"]));
        Ran::from(run.output().unwrap()).expect(0);
        site.project.column("findings.ndjson", "outcome_counts").pop().unwrap()
    };
    assert_eq!(
        outcomes(&[json!(turn), site.manifest(&conversation)]),
        json!({"artifact_verified": 3})
    );
    minio.put(&format!("{BUCKET}/up/overwritten"), "other bytes");
    minio.mc(&["rm", &format!("s3/{BUCKET}/up/deleted")]).expect(0);
    assert_eq!(
        outcomes(&[site.manifest(&conversation)]),
        json!({"artifact_verified": 1, "artifact_mutated_late": 2})
    );
}
