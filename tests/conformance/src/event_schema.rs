//! `event_schema`: single security events through the validator, and files of them through its report.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, bail, ensure};
use sealpipe_pipeline::{SingleModule, validate_security_events};
use sealpipe_policy::{PrivateKey, default_bundle_path};
use serde_json::Value;

use crate::case::{Case, bytes};
use crate::harness::Harness;

const SCHEMA: &str = "aidefend.ai_security_event.v1";

pub fn run(harness: &Harness, case: &Case) -> anyhow::Result<()> {
    let dir = tempfile::tempdir()?;
    let (policy, keys) = (dir.path().join("policy.json"), [dir.path().join("policy.pub")]);
    let (signer, text) = (PrivateKey::generate()?, case.input["policy"].to_string());
    fs::write(&policy, &text)?;
    fs::write(default_bundle_path(&policy), signer.bundle_for(text.as_bytes())?)?;
    fs::write(&keys[0], signer.public_key().to_pem())?;

    if case.input["kind"] == "report" {
        let events = dir.path().join("events.jsonl");
        fs::write(&events, bytes(&case.input, "jsonl")?)?;
        let (report, _) = validate_security_events(&events, &policy, &keys, &harness.services)?;
        let mut report = serde_json::to_value(report)?;
        for failure in report["schema_failures"].as_array_mut().into_iter().flatten() {
            failure
                .as_object_mut()
                .and_then(|failure| failure.remove("error"))
                .context("no error text")?;
        }
        ensure!(report == case.expected, "got {report}");
        return Ok(());
    }

    let mut module = SingleModule::new("schema-validator", &[]);
    module.trust_policies(&keys).set("policy", policy.to_string_lossy()).set("normalize", true);
    module.set("builtin_schemas", SCHEMA).set("default_schema", SCHEMA);
    let message = match harness.start(&module)?.apply(&bytes(&case.input, "line")?)? {
        Err(refused) => refused.to_string(),
        Ok(outputs) => match outputs.rejects.first() {
            Some(reject) => reject.message.clone(),
            None => {
                ensure!(case.expected["valid"] == true, "it was accepted");
                let got = outputs.events.ndjson().trim_ascii_end();
                ensure!(got == bytes(&case.expected, "normalized")?, "got {}", got.escape_ascii());
                return Ok(());
            }
        },
    };
    match case.expected["errors"].as_array() {
        Some(errors) => same_fields(errors, &message),
        None if case.may_be_refused() => Ok(()),
        None => bail!("it was rejected: {message}"),
    }
}

/// The message must blame the fields that the case does, and no others.
fn same_fields(errors: &[Value], message: &str) -> anyhow::Result<()> {
    let quoted = message.split('`').skip(1).step_by(2);
    let blamed: BTreeSet<_> = quoted.filter_map(|text| text.strip_prefix('/')).collect();
    let fields = errors.iter().filter_map(|error| error["field"].as_str());
    let fields: Vec<_> = fields.filter(|field| !field.is_empty()).collect();
    // A pointer masks keys that no schema names, and may go on to the element of a list that is at fault.
    let means = |pointer: &str, field: &str| {
        pointer.split('/').zip(field.split('.')).all(|(step, name)| step == name || step == "*")
    };
    let all_named = fields.iter().all(|field| blamed.iter().any(|pointer| means(pointer, field)));
    let no_other = blamed.iter().all(|pointer| fields.iter().any(|field| means(pointer, field)));
    ensure!(
        no_other && (all_named || message.ends_with("and more")),
        "other fields were blamed: {message}"
    );
    Ok(())
}
