//! The required cases of the JSON Schema Test Suite, through the validator in the real host.

use std::path::{Path, PathBuf};
use std::{env, fs};

use sealpipe_pipeline::SingleModule;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::harness::Harness;

#[derive(Deserialize)]
struct Group {
    description: String,
    schema: Box<RawValue>,
    tests: Vec<Example>,
}

#[derive(Deserialize)]
struct Example {
    description: String,
    data: Box<RawValue>,
    valid: bool,
}

#[test]
#[ignore = "needs the suite in $SEALPIPE_TEST_DATA/public/json-schema"]
fn every_case_of_the_json_schema_test_suite_passes() -> anyhow::Result<()> {
    let suite = PathBuf::from(env::var("SEALPIPE_TEST_DATA")?).join("public/json-schema");
    let (harness, scratch) = (Harness::new()?, tempfile::tempdir()?);
    let schema = scratch.path().join("schema.json");
    let mut failures = Vec::new();
    for (folder, draft) in [("draft2020-12", "2020-12"), ("draft7", "draft-07")] {
        let mut module = SingleModule::new("schema-validator", &[]);
        module
            .set("schema", schema.to_string_lossy())
            .set("draft", draft)
            .set("target_field", "data");
        module.set("ref_dir", suite.join("remotes").to_string_lossy());
        module.set("ref_base_uri", "http://localhost:1234/");
        let mut cases = 0;
        for group in groups(&suite.join("tests").join(folder))? {
            fs::write(&schema, group.schema.get())?;
            let started = harness.start(&module);
            for example in group.tests {
                let event = format!("{{\"data\":{}}}", example.data);
                let got = match &started {
                    Ok(validator) => match validator.apply(event.as_bytes())??.rejects.first() {
                        Some(reject) => reject.reason.clone(),
                        None => "valid".into(),
                    },
                    Err(refusal) => refusal.to_string(),
                };
                if got != if example.valid { "valid" } else { "schema_violation" } {
                    failures.push(format!(
                        "{folder}: {}: {}: {got}",
                        group.description, example.description
                    ));
                }
                cases += 1;
            }
        }
        assert!(cases > 0, "{folder} has no cases");
        println!("{folder}: {cases} cases");
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn groups(folder: &Path) -> anyhow::Result<Vec<Group>> {
    let mut groups = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_file() {
            groups.extend(serde_json::from_slice::<Vec<Group>>(&fs::read(path)?)?);
        }
    }
    Ok(groups)
}
