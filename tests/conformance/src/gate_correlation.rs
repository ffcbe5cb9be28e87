//! Each event of a case is received live at its `now`, in a batch of its own, on one state.

use anyhow::{Context, ensure};
use jiff::Timestamp;
use sealpipe_deployment::Deployment;
use sealpipe_evidence::canonical;
use sealpipe_pipeline::{ConfigError, Rerun, SingleModule};
use sealpipe_producer::sha256;
use serde_json::{Value, json};

use crate::case::Case;
use crate::harness::Harness;

pub fn run(harness: &Harness, case: &Case) -> anyhow::Result<()> {
    let (input, dir) = (&case.input, tempfile::tempdir()?);
    let deployment = Deployment::new(dir.path());
    deployment.sign_file("gate.json", input["policy_json"].as_str().context("no `policy_json`")?);
    deployment.sign_registry(vec![json!({
        "producer_id": input["issuer"],
        "key_id": "1",
        "public_key_b64": input["public_key_b64"],
        "purpose": "gates",
    })]);
    let mut module = SingleModule::new("gate-correlator", &[]);
    module.trust_policies(&[dir.path().join("security.pub")]);
    module.set("registry", json!(dir.path().join("registry.json")));
    module.set("policy", json!(dir.path().join("gate.json")));
    if let Some(redis) = harness.empty_redis()? {
        // With no cache, all that an earlier event wrote has to come from Redis.
        module.keep_state(json!({"type": "redis", "url": redis.url(), "cache_size": 0}));
    }

    let events = input["events"].as_array().context("no `events`")?;
    let expected = case.expected["results"].as_array().context("no `results`")?;
    ensure!(events.len() == expected.len(), "the case has not one result for each event");
    let mut rerun = match Rerun::start(&module) {
        Ok(rerun) => rerun,
        // The control answers each event with an error, and sealpipe does not start.
        Err(refusal)
            if refusal.is::<ConfigError>() && format!("{refusal}").contains("sign it again") =>
        {
            let is_due = case.may_be_refused() || expected.iter().all(is_refusal);
            return if is_due { Ok(()) } else { Err(refusal) };
        }
        Err(cause) => return Err(cause),
    };
    for (number, (event, want)) in events.iter().zip(expected).enumerate() {
        let now: Timestamp = event["now"].as_str().context("no `now`")?.parse()?;
        let token = String::from_utf8_lossy(&crate::case::bytes(event, "jws")?).into_owned();
        let line = json!({"jws": token}).to_string();
        let findings = rerun.process(Some(now.as_microsecond()), [line.as_bytes()])?;
        let mut got: Value = serde_json::from_slice(findings.ndjson()).context("not one result")?;
        let ours = got.as_object_mut().and_then(|record| record.remove("sealpipe"));
        ensure!(
            ours.context("no `sealpipe`")?["result_sha256"]
                == json!(sha256(&canonical::serialize(&got)?)),
            "event {number} has the wrong digest"
        );
        if case.may_be_refused() && is_refusal(&got) && !is_refusal(want) {
            // What follows was recorded with this event in the window.
            return Ok(());
        }
        ensure!(agrees(&got, want, case.follows_prose()), "event {number} got {got}");
    }
    Ok(())
}

fn is_refusal(result: &Value) -> bool {
    result.get("error_class").is_some()
}

/// `error_class` names a Python exception, so only its presence is compared.
fn agrees(got: &Value, want: &Value, only_wanted_keys: bool) -> bool {
    let keys = |result: &Value| {
        result.as_object().into_iter().flatten().map(|(key, _)| key.clone()).collect::<Vec<_>>()
    };
    (only_wanted_keys || keys(got) == keys(want))
        && keys(want).iter().all(|key| match &**key {
            "error_class" => is_refusal(got),
            key => got[key] == want[key],
        })
}
