//! Release checks: the tests that a config declares, and the validation of a file of events.
//!
//! - Each test has a pipeline of its own, with the real modules and a scratch `data_dir`.
//! - No source, sink or listener of the config is started.
//! - Nothing returned from here holds a planted secret, or a value of an event with content.

mod checks;
mod event_file;
mod inputs;
mod planted;
mod rig;
mod spec;

use std::path::Path;

use anyhow::Context;
use sealpipe_core::OptionError;
use sealpipe_evidence::reports::{
    ControlStatus, FileDigest, ModuleDigest, Provenance, RedactionTest, SchemaTest, Verdicts,
};
use sealpipe_host::GrantedFile;
use sealpipe_policy::{Digest, read_signable};
use serde_json::Value;

pub use self::event_file::validate_security_events;
use self::inputs::Inputs;
use self::rig::{Recording, Rig};
pub(crate) use self::spec::UnitTest;
use crate::config::unknown;
use crate::plan::Part;
use crate::topology::{ALERTS, DROPPED};
use crate::{Config, Document, Keys, Plan, Services};

const VALIDATOR: &str = "schema-validator";
const MAX_LINES_OF_DETAIL: usize = 20;

pub struct TestRun {
    pub results: Vec<TestResult>,
    pub provenance: Provenance,
}

pub struct TestResult {
    pub name: String,
    /// Empty if it passed. Otherwise what is wrong, and then any rejects that may explain it.
    pub failures: Vec<String>,
    pub redaction: RedactionTest,
    pub schema: SchemaTest,
}

/// An error is a fault in the config. A test that fails is in the result.
pub async fn run_tests(path: &Path, services: &Services) -> anyhow::Result<TestRun> {
    let bytes = read_signable(path)?;
    let read_config = || Config::new(Document::parse(path, &bytes)?);
    let declared = read_config()?;
    let tests = &declared.settings.tests;
    let mut secrets: Vec<_> =
        tests.iter().flat_map(UnitTest::secrets).map(|(_, text)| text).collect();
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let printable = |text: &str| printable(text, &secrets);

    let mut run = TestRun { results: Vec::new(), provenance: Provenance::default() };
    let mut files = Vec::new();
    for (at, test) in tests.iter().enumerate() {
        let locate =
            |error: OptionError| declared.document.locate(error.within(&format!("tests[{at}]")));
        let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
        let plan = Plan::build(isolated(read_config()?, scratch.path()), services, Keys::Stored)?;
        run.provenance = provenance(&plan);
        let rig = Rig::new(plan);
        test.check().and_then(|()| check_names(test, &rig)).map_err(locate)?;
        let inputs = Inputs::read(test, &declared).map_err(locate)?;
        files.extend(
            inputs.files.into_iter().filter(|file| !files.contains(file)).collect::<Vec<_>>(),
        );

        let (mut redaction, mut verdicts) = ((0, 0), Verdicts::default());
        let failures = match rig.run(inputs.batches).await {
            Ok(recording) => {
                let (mut failures, leaked) = checks::compare(test, &recording).map_err(locate)?;
                failures.truncate(MAX_LINES_OF_DETAIL);
                if !failures.is_empty() {
                    failures.extend(rejects(&recording).take(MAX_LINES_OF_DETAIL));
                }
                redaction = (leaked, delivered(&recording));
                verdicts = verdicts_of_validators(&recording, &run.provenance);
                failures
            }
            Err(cause) => vec![format!("the pipeline failed: {cause:#}")],
        };
        let (name, status) = (printable(&test.name), ControlStatus::pass_if(failures.is_empty()));
        run.results.push(TestResult {
            failures: failures.iter().map(|failure| printable(failure)).collect(),
            redaction: RedactionTest {
                name: name.clone(),
                status,
                planted_secrets: test.secrets().count(),
                leaked_secrets: redaction.0,
                delivered_events: redaction.1,
            },
            schema: SchemaTest { name: name.clone(), status, verdicts },
            name,
        });
    }
    (run.provenance.config_sha256, run.provenance.inputs) = (Some(Digest::of(&bytes).hex()), files);
    Ok(run)
}

/// Takes away all that a running pipeline of this config would share with a test.
fn isolated(mut config: Config, scratch: &Path) -> Config {
    config.settings.data_dir = scratch.into();
    config.settings.api = None;
    config.settings.state = config.settings.state.unshared();
    config
}

fn check_names(test: &UnitTest, rig: &Rig) -> Result<(), OptionError> {
    for (at, spec::Input { insert_at, .. }) in test.inputs.iter().enumerate() {
        if !rig.inlets().any(|inlet| inlet == insert_at) {
            let key = format!("inputs[{at}].insert_at");
            return Err(unknown(&key, "source or transform named", insert_at, rig.inlets()));
        }
    }
    let outputs = test.outputs.iter().enumerate();
    let outputs =
        outputs.map(|(at, output)| (format!("outputs[{at}].extract_from"), &output.extract_from));
    let silent = test.no_outputs_from.iter().enumerate();
    let mut named =
        outputs.chain(silent.map(|(at, name)| (format!("no_outputs_from[{at}]"), name)));
    match named.find(|(_, name)| !rig.places().any(|place| place == *name)) {
        Some((key, name)) => Err(unknown(&key, "output or sink named", name, rig.places())),
        None => Ok(()),
    }
}

/// Without planted secrets, and without characters that would steer a terminal.
fn printable(text: &str, longest_first: &[&str]) -> String {
    let secrets = longest_first.iter().filter(|secret| !secret.is_empty());
    let masked = secrets.fold(text.to_owned(), |text, secret| {
        let in_json = Value::from(*secret).to_string();
        let in_pointer = secret.replace('~', "~0").replace('/', "~1");
        let forms = [secret, &in_json[1..in_json.len() - 1], &in_pointer];
        forms.iter().fold(text, |text, form| text.replace(form, "***"))
    });
    masked.replace(char::is_control, " ")
}

fn records<'a>(recording: &'a Recording, place: &str) -> impl Iterator<Item = Value> + use<'a> {
    let lines = recording.places.get(place).into_iter().flat_map(|recorded| &recorded.lines);
    lines.filter_map(|line| serde_json::from_str(line).ok())
}

fn text(record: &Value, field: &str) -> String {
    record[field].as_str().unwrap_or_default().into()
}

fn rejects(recording: &Recording) -> impl Iterator<Item = String> {
    let places = recording.places.keys().filter(|place| place.ends_with(&format!(".{DROPPED}")));
    places.flat_map(|place| records(recording, place)).map(|record| {
        let [component, reason, message] =
            ["component", "reason", "message"].map(|field| text(&record, field));
        format!("note: \"{component}\" rejected an event as {reason}: {message}")
    })
}

fn delivered(recording: &Recording) -> usize {
    let sinks = recording.sinks.iter().map(|sink| recording.get(sink));
    sinks.filter(|sink| sink.has_content).map(|sink| sink.lines.len()).sum()
}

fn verdicts_of_validators(recording: &Recording, provenance: &Provenance) -> Verdicts {
    let mut verdicts = Verdicts::default();
    for ModuleDigest { component, .. } in
        provenance.modules.iter().filter(|module| module.name == VALIDATOR)
    {
        verdicts.accepted_events += recording.get(component).lines.len();
        for (output, field, counts) in [
            (DROPPED, "reason", &mut verdicts.rejected_events),
            (ALERTS, "alert", &mut verdicts.alerts),
        ] {
            for record in records(recording, &format!("{component}.{output}")) {
                *counts.entry(text(&record, field)).or_default() += 1;
            }
        }
    }
    verdicts
}

fn files_of<'a>(plan: &'a Plan, component: &str) -> &'a [GrantedFile] {
    let mut parts = plan.topology.nodes.iter().zip(&plan.parts);
    match parts.find(|(node, _)| node.name == component) {
        Some((_, Part::Transform { transform, .. })) => transform.files(),
        _ => &[],
    }
}

fn provenance(plan: &Plan) -> Provenance {
    let modules = plan.modules().map(|(component, module)| ModuleDigest {
        component: component.into(),
        name: module.manifest().name.clone(),
        version: module.manifest().version.to_string(),
        sha256: hex::encode(module.digest()),
        files: (files_of(plan, component).iter())
            .map(|file| FileDigest { path: file.path.clone(), sha256: file.sha256.clone() })
            .collect(),
    });
    Provenance {
        sealpipe_version: env!("CARGO_PKG_VERSION"),
        generated_at: jiff::Timestamp::now().to_string(),
        modules: modules.collect(),
        ..Provenance::default()
    }
}
