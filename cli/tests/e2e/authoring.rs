//! The `module` commands, and the guide for authors.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use crate::project::{CONFIG, Project, Ran, files_below, repository};
use crate::signed::{BASE, Signed, digest, unruly};

#[test]
fn inspect_and_list_show_what_a_module_claims_and_whether_that_was_verified() {
    let site = Signed::new(BASE);
    let inspect = |arguments: &[&str]| -> Value {
        let ran = site.sealpipe(&[&["module", "inspect", "--json"], arguments].concat());
        serde_json::from_str(&ran.expect(0).stdout).unwrap()
    };
    let (unverified, signer) = (inspect(&["m.wasm"]), site.team.0.public_key().fingerprint());
    assert_eq!([&unverified["digest"], &unverified["role"]], [&digest(unruly("1.0.0")), "redacts"]);
    assert!(unverified["signature"].as_str().unwrap().contains("NOT VERIFIED"));
    assert_eq!(
        inspect(&["m.wasm", "--key", "team.pub"])["signature"],
        format!("verified: {signer}")
    );
    assert!(inspect(&["redactor"])["imports"].as_array().unwrap().contains(&json!("search")));
    assert!(
        site.sealpipe(&["module", "list", CONFIG]).expect(0).stdout.contains(&signer.to_string())
    );
    let built_in = digest(sealpipe_modules::get("redactor").unwrap());
    assert!(site.sealpipe(&["module", "list"]).expect(0).stdout.contains(&built_in));

    site.write("m.wasm", unruly("1.0.1"));
    site.sealpipe(&["module", "inspect", "m.wasm", "--key", "team.pub"]).expect(1);
    site.sealpipe(&["module", "inspect", CONFIG]).expect(2).says("not a WebAssembly component");
}

#[test]
fn diff_and_bench_count_verdicts_and_run_only_verified_modules() {
    let site = Signed::new(BASE);
    site.write(
        "in.log",
        "\u{feff}{\"id\":1}\r\n\r\nnot JSON\r\n{\"do\":\"filter\"}\r\n{\"id\":2,\"do\":\"trap\"}",
    );
    let module = |arguments: &str| {
        site.sealpipe(&Vec::from_iter(format!("module {arguments} --input in.log").split(' ')))
    };
    let diff =
        module("diff schema-validator m.wasm --key team.pub --set-old required=[\"id\"]").expect(1);
    for line in [
        "3 of 3 events come out differently",
        "1 malformed lines",
        "1  kept -> rejected (module_trap)  (at #3)",
        "1  rejected (missing_field) -> filtered  (at #2)",
        "added only by NEW\n        1  event.seen  (at #1)",
    ] {
        assert!(diff.stdout.contains(line), "{line:?} is not in:\n{}", diff.stdout);
    }
    assert!(module("diff m.wasm m.wasm --key team.pub").expect(0).stdout.contains("0 of 3"));
    let bench = module("bench m.wasm --key team.pub --seconds 0").expect(0);
    assert!(bench.stdout.contains("1 kept, 1 rejected, 1 filtered"), "{}", bench.stdout);
    module("bench m.wasm").expect(2).says("[trust.modules]");
    module("diff redactor m.wasm").expect(2).says("[trust.modules]");
}

#[test]
fn a_diff_prints_nothing_that_either_version_redacts() {
    let project = Project::new("");
    let secrets =
        ["swordfish", "Xq7Zk2Lm9Vb4", "someone@example.com", "tango-foxtrot", "opensesame"];
    let [word, token, address, matched, late] = secrets;
    let events = [
        json!({"login": {"password": word}, word: {"pin": "old-only"}, format!("of-{word}"): {"pin": "old-only"}}),
        json!({"note": "tango-x", token: {"pin": "old-only"}, address: ["old-only"], matched: ["old-only"]}),
        json!({late: "old-only", "digested": "same key"}),
        json!({"password": late}),
    ];
    project.write("in.log", events.map(|event| format!("{event}\n")).concat());
    let shared = "{id='p',names=['password']},{id='d',names=['digested'],action='digest'}";
    let old = format!("rule=[{shared},{{id='o',pattern='old-only'}}]");
    let new = format!("rule=[{shared},{{id='n',pattern='tango-[a-z]+'}}]");
    let fixed = "module diff redactor redactor --input in.log --set profile=none --log-level trace";
    let arguments =
        [&Vec::from_iter(fixed.split(' '))[..], &["--set-old", &old, "--set-new", &new]];
    let Ran { stdout, stderr, .. } = project.sealpipe(&arguments.concat()).expect(1);
    for hidden in secrets.iter().chain(&["old-only", "tango"]) {
        assert!(!stdout.contains(hidden) && !stderr.contains(hidden), "{hidden} is in:\n{stdout}");
    }
    assert!(
        stdout.contains("changed only by NEW\n") && stdout.contains("1  event.note  (at #2)"),
        "{stdout}"
    );
    assert!(stdout.contains("changed only by OLD\n") && stdout.contains("event.*.pin"), "{stdout}");
    assert!(!stdout.contains("digested"), "both have the same generated key");
}

#[test]
fn new_refuses_a_bad_name_or_a_used_folder_and_build_a_bad_manifest() {
    let project = Project::new("");
    project.sealpipe(&["module", "new", "Not a name"]).expect(2).says("cannot be a module's name");
    project.sealpipe(&["module", "new", "mine"]).expect(0);
    project.write("mine/module.toml", "name = 'mine'");
    project.sealpipe(&["module", "new", "mine"]).expect(2).says("is not empty");
    project.sealpipe(&["module", "build", "mine"]).expect(2).says("missing field `version`");
    project.sealpipe(&["module", "build"]).expect(2).says("module.toml");
}

/// Runs a script with `sealpipe` on PATH, and with the user's own cache, which has the toolchain.
fn shell(project: &Project, script: &str) -> Ran {
    let binary_dir = Path::new(env!("CARGO_BIN_EXE_sealpipe")).parent().unwrap().to_owned();
    let path = env::join_paths(
        [binary_dir].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap())),
    );
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(project.path("")).env("PATH", path.unwrap());
    shell
        .env("COSIGN_PASSWORD", "test")
        .env("CARGO_NET_OFFLINE", "true")
        .env_remove("CARGO_TARGET_DIR");
    Ran::from(shell.output().unwrap()).expect(0)
}

#[test]
#[ignore = "needs the Wasm toolchain"]
fn the_guide_leads_from_nothing_to_a_signed_module_in_a_pipeline() {
    let guide = fs::read_to_string(repository().join("docs/writing-modules.md")).unwrap();
    let blocks = |kind: &str| {
        let opened =
            guide.split(&format!("```{kind}\n")).skip(1).map(String::from).collect::<Vec<_>>();
        opened.iter().map(|rest| rest.split_once("```").unwrap().0.to_owned()).collect::<Vec<_>>()
    };
    let (scripts, project) = (blocks("sh"), Project::new(""));
    assert_eq!(scripts[0].lines().count(), 5);
    assert!(shell(&project, &scripts[0]).stdout.ends_with(&blocks("json")[0]));
    let output: String = scripts[1..].iter().map(|script| shell(&project, script).stdout).collect();
    assert!(output.contains("1 passed") && output.contains("µs an event"), "{output}");
}

#[test]
#[ignore = "needs the Wasm toolchain"]
fn the_example_builds_to_the_same_bytes_in_two_places_and_does_its_job() {
    let (project, example) = (Project::new(""), repository().join("examples/third-party-module"));
    let is_source = |name: &&Path| {
        !["target", "sealpipe-sdk", "data"].iter().any(|made| name.starts_with(made))
    };
    for file in files_below(&example) {
        let Some(name) = file.strip_prefix(&example).ok().filter(is_source) else { continue };
        let Ok(text) = fs::read_to_string(&file) else { continue };
        project.write(&format!("one/{}", name.display()), &text);
        project
            .write(&format!("deep/and with spaces/{}", name.display()), text.replace('\n', "\r\n"));
    }
    // The second has its own CARGO_HOME, to which the downloaded crates are lent.
    let built = shell(
        &project,
        r#"mkdir -p home/registry
           for part in index cache; do cp -Rs "${CARGO_HOME:-$HOME/.cargo}/registry/$part" home/registry/; done
           sealpipe module build one
           CARGO_HOME=home sealpipe module build "deep/and with spaces""#,
    );
    let digests: Vec<_> =
        built.stdout.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(digests, [digests[0]; 2]);
    assert!(project.path("home/registry/src").is_dir());

    let script = "sealpipe keygen; sealpipe sign --key cosign.key one/hidden-text.wasm; sealpipe run --once one/pipeline.toml";
    let events = crate::project::ndjson(&shell(&project, script).stdout);
    let found: Vec<_> = events.iter().map(|event| &event["hidden_text"]).collect();
    assert_eq!(found, [&Value::Null, &json!({"tags": 6, "bidi": 0})]);
    assert!(shell(&project, "cd one; cargo test").stdout.contains("1 passed"));
}
