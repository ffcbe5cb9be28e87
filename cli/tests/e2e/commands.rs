//! The smaller commands, and the examples.

use std::fs;

use crate::project::{Project, files_below, ndjson, repository};

#[test]
fn apply_filters_stdin_and_says_what_it_rejected() {
    let project = Project::new("");
    let arguments = ["apply", "schema-validator", "--set", "required=[\"id\"]"];
    assert_eq!(
        project.pipe(&arguments, "\u{feff}{\"id\":1}\r\n\r\n{\"id\":2}").expect(0).stdout,
        "{\"id\":1}\n{\"id\":2}\n"
    );

    let ran = project.pipe(&arguments, "{\"other\":1}\n{\"id\":2}\n").expect(1);
    assert_eq!(ran.stdout, "{\"id\":2}\n");
    assert_eq!(ndjson(&ran.stderr)[0]["reason"], "missing_field");
    assert_eq!(files_below(&project.path(".")).len(), 1, "nothing is stored");

    assert_eq!(
        project.pipe(&["apply", "schema-validator", "--text"], "a \"b\"\n").stdout,
        "{\"message\":\"a \\\"b\\\"\"}\n"
    );
    project.pipe(&["apply", "validator"], "").expect(2).says("schema-validator");
}

#[test]
fn an_exported_module_runs_once_it_is_signed() {
    let project = Project::new("");
    let exported =
        project.command(&["module", "export", "schema-validator"]).output().unwrap().stdout;
    assert!(exported == fs::read(repository().join("modules/schema-validator.wasm")).unwrap());
    project.write("mine.wasm", exported);
    project.sign("team", "mine.wasm");
    project.pipe(&["apply", "mine.wasm"], "{}\n").expect(2);
    assert_eq!(
        project.pipe(&["apply", "mine.wasm", "--key", "team.pub"], "{}\n").expect(0).stdout,
        "{}\n"
    );
}

#[test]
fn the_benchmark_configs_are_valid() {
    let project = Project::new("");
    let files = files_below(&repository().join("examples/bench"));
    for config in files.iter().filter(|file| file.extension() == Some("toml".as_ref())) {
        let mut command = project.command(&["validate", config.to_str().unwrap()]);
        for name in ["INPUT", "OUTPUT", "REJECTS", "DATA_DIR"] {
            command.env(name, project.path(name));
        }
        crate::project::Ran::from(
            command.env("AIDEFEND_LOG_HMAC_KEY", "k".repeat(32)).output().unwrap(),
        )
        .expect(0);
    }
}
