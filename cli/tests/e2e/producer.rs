//! `sealpipe produce`, and the two examples that are built on it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::project::{CONFIG, Project, Ran, files_below, ndjson, repository};

/// A project with a copy of the examples, less the outputs of any run.
fn examples() -> Project {
    let (project, root) = (Project::new(""), repository().join("examples"));
    for path in ["gateway", "quickstart"].iter().flat_map(|name| files_below(&root.join(name))) {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        if !name.contains("/data/") && !name.contains("/out/") {
            project.write(name, "");
            fs::copy(&path, project.path(name)).unwrap();
        }
    }
    project
}

/// Runs a program that finds sealpipe through `SEALPIPE`.
#[track_caller]
fn script(project: &Project, program: &str, arguments: &[&str]) -> Ran {
    let sealpipe = project.command(&[]);
    let mut command = Command::new(program);
    command.envs(sealpipe.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.env("SEALPIPE", sealpipe.get_program()).current_dir(project.path(""));
    Ran::from(command.args(arguments).output().unwrap()).expect(0)
}

fn produce(project: &Project, arguments: &str, stdin: &str) -> Ran {
    project.pipe(&Vec::from_iter(["produce"].into_iter().chain(arguments.split(' '))), stdin)
}

#[test]
fn the_quickstart_catches_each_fault_as_checked_in_and_as_regenerated() {
    for is_regenerated in [false, true] {
        let project = examples();
        if is_regenerated {
            script(&project, "bash", &["quickstart/regenerate.sh"]);
        }
        let ran = project.sealpipe(&["run", &format!("quickstart/{CONFIG}"), "--once"]).expect(0);
        for (line, count) in [
            ("read", 13),
            ("delivered", 11),
            ("malformed_json", 1),
            ("raw_reasoning", 1),
            ("complete_chain_verified", 1),
            ("content_digest_mismatch", 2),
            ("challenge matched and stayed isolated", 1),
            ("challenge leaked into visible answer", 1),
            ("secrets masked", 1),
        ] {
            assert_eq!(ran.count(line), Some(count), "{line}\n{}", ran.stderr);
        }
        let sample = project.read("quickstart/sample.ndjson");
        let value = &sample[sample.rfind("canary_").unwrap()..][..39];
        for text in [value, "made-up-for-this-sample", "sounds upset", "Refund limit"] {
            assert!(
                !project.leaks(text, &["quickstart/sample.ndjson", "quickstart/regenerate.sh"]),
                "{text}"
            );
        }
        assert!(!project.leaks("PRIVATE KEY", &[]));
    }
}

#[test]
fn a_manifest_binds_the_content_files_and_a_conversation_keeps_its_id() {
    let project = Project::new("");
    produce(&project, "key k.pem --producer-id app --key-id 1", "").expect(0);
    produce(&project, "key k.pem --producer-id app --key-id 2", "").expect(2).says("k.pem");
    produce(&project, "entry --key k.pem --purpose manifests --roles user", "")
        .expect(2)
        .says("roles");
    let turn = "turn --key k.pem --conversation c.json --role";
    produce(&project, &format!("{turn} usr"), "").expect(2).says("\"user\"");
    let signed = ndjson(&produce(&project, &format!("{turn} user"), "hello\n").expect(0).stdout);
    produce(&project, &format!("{turn} user --conversation-id other"), "")
        .expect(2)
        .says("another");

    project.write("0.txt", "hello\n");
    let manifest = "manifest --key k.pem --conversation c.json --policy-version 1 0.txt";
    let listed: Value = produce(&project, manifest, "").expect(0).stdout.parse().unwrap();
    let digest = &signed[0]["envelope"]["payload"]["content_sha256"];
    assert_eq!(listed["signed"]["payload"]["content_sha256s"], json!([digest]));
    produce(&project, &format!("{manifest} 0.txt"), "").expect(2).says("2 contents for 1 turns");
}

#[test]
fn a_challenge_needs_signed_policies_and_releases_one_clean_answer() {
    let project = examples();
    script(&project, "bash", &["gateway/setup.sh", "."]);
    let issue = "challenge --key keys/canary.pem --policy policies/canary.json --route chat \
                 --capability-profile policies/capabilities.json --policy-key policies/security.pub \
                 --model stub-1 --challenge challenge --prompt prompt";
    let strip = "reply --key keys/canary.pem --challenge challenge --answer answer";
    for (answer, status, released) in [("hello", 0, "hello"), ("it is $V", 1, "")] {
        produce(&project, issue, "").expect(0);
        let value = project.events("challenge")[0]["value"].as_str().unwrap().to_owned();
        assert!(project.read("prompt").contains(&value));
        let reply = json!({"answer": answer.replace("$V", &value), "_integrity_challenge": value});
        let ran = produce(&project, strip, &reply.to_string()).expect(status);
        assert_eq!(ndjson(&ran.stdout)[0]["event_type"], "canary_response");
        assert_eq!(project.read("answer"), released);
        assert!(!ran.stderr.contains(&value) && !project.path("challenge").exists());
    }
    project.append("policies/canary.json", "\n");
    produce(&project, issue, "").expect(1).says("canary.json");
}

#[test]
#[ignore = "needs Python 3.11 with cryptography"]
fn the_python_gateway_passes_its_tests() {
    script(&examples(), "python3", &["gateway/test_gateway.py"]).says("OK");
}

#[test]
#[ignore = "needs openssl"]
fn keys_pass_to_and_from_openssl() {
    let project = Project::new("");
    script(&project, "openssl", &["genpkey", "-algorithm", "ed25519", "-out", "theirs.pem"]);
    produce(&project, "key ours.pem --producer-id app --key-id 1 --import theirs.pem", "")
        .expect(0);
    assert_eq!(
        script(&project, "openssl", &["pkey", "-in", "ours.pem"]).stdout,
        project.read("theirs.pem")
    );
}
