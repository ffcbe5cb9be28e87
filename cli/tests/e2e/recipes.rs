//! Runs each recipe under `examples/` on its sample, in which all that must not come out says PRIVATE.

use std::fs;
use std::io::Write;

use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::http_server::address;
use crate::project::{CONFIG, Project, Running, repository};

const TOKEN: &str = "made-up-token-for-a-recipe";
const OUT: &str = "out/events.ndjson";

/// The recipe's folder, and its sample with a key of a real shape in it.
fn recipe(name: &str, sample: &str) -> (Project, String) {
    let read = |file| fs::read_to_string(repository().join("examples").join(name).join(file));
    let key = ["sk-", "proj-", "PRIVATE", &"a1B2".repeat(12)].concat();
    (Project::new(&read(CONFIG).unwrap()), read(sample).unwrap().replace("PRIVATE-KEY", &key))
}

fn serve(project: &Project) -> (Running, String) {
    let mut command = project.command(&["run", CONFIG]);
    command.env("SEALPIPE_ADDRESS", "127.0.0.1:0").env("SEALPIPE_TOKEN", TOKEN);
    (project.spawn(command), address(project))
}

fn post(address: &str, body: String) {
    let request = Client::builder().no_proxy().build().unwrap().post(format!("http://{address}"));
    assert_eq!(request.bearer_auth(TOKEN).body(body).send().unwrap().status(), 200);
}

/// Checks that nothing private is stored, and that each event has what is wanted at a pointer.
#[track_caller]
fn check(project: &Project, except: &[&str], wanted: &[(&str, Value)]) {
    assert!(!project.leaks("PRIVATE", except), "{}", project.read(OUT));
    let events = project.events(OUT);
    assert_eq!(events.len(), wanted.len());
    for (event, (pointer, value)) in events.iter().zip(wanted) {
        assert_eq!(event.pointer(pointer), Some(value), "{event}");
    }
}

#[test]
fn behind_vector() {
    let (project, sample) = recipe("behind-vector", "sample.ndjson");
    let (_running, address) = serve(&project);
    post(&address, sample);
    let wanted = [
        ("/usage/prompt_tokens", json!(41)),
        ("/collector/host", json!("node-1")),
        ("/message", json!("retrying with api_key=<redacted>")),
    ];
    check(&project, &[], &wanted);
}

#[test]
fn behind_fluent_bit() {
    let (project, sample) = recipe("behind-fluent-bit", "sample.ndjson");
    let (_running, address) = serve(&project);
    let options = format!("compression = \"gzip\"\nsecurity.shared_key = \"{TOKEN}\"");
    crate::fluent::sender(&project, &address, &options, &sample).run_once();
    let wanted = [
        ("/usage/input_tokens", json!(41)),
        ("/level", json!("error")),
        ("/message", json!("retrying with api_key=<redacted>")),
    ];
    check(&project, &[], &wanted);
}

#[test]
fn litellm() {
    let (project, sample) = recipe("litellm", "sample.json");
    let (_running, address) = serve(&project);
    post(&address, sample);
    let wanted = [
        ("/response/usage/completion_tokens_details/reasoning_tokens", json!(12)),
        ("/error_information/error_class", json!("BadRequestError")),
        ("/prompt_tokens", json!(6)),
        ("/metadata/mcp_tool_call_metadata/name", json!("search")),
    ];
    check(&project, &[], &wanted);
}

#[test]
fn bedrock() {
    let (project, sample) = recipe("bedrock", "sample.ndjson");
    let hour = "logs/AWSLogs/111122223333/BedrockModelInvocationLogs/us-east-1/2026/01/01/00";
    let files =
        [format!("{hour}/20260101T000000000Z_1.json.gz"), format!("{hour}/data/1_input.json.gz")];
    for (file, text) in files.iter().zip([&*sample, r#"{"body":"a large PRIVATE one"}"#]) {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(text.as_bytes()).unwrap();
        project.write(file, gzip.finish().unwrap());
    }
    project.run_once();
    let wanted = [35, 21, 9, 14, 4, 120_000].map(|count| ("/input/inputTokenCount", json!(count)));
    check(&project, &files.each_ref().map(String::as_str), &wanted);
}
