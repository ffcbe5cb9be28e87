//! OTLP against other people's programs and files: the Python SDK, rotel, and the protocol's examples.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::http_server::address;
use crate::mock::{Mock, status};
use crate::opentelemetry::{export, relay};
use crate::project::{CONFIG, Project, Ran, Running, repository};

const CAPTURE: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";

fn recipe() -> Project {
    Project::new(&fs::read_to_string(repository().join("examples/collector").join(CONFIG)).unwrap())
}

/// It prints what it receives to `rotel.log`. Also returns its URLs for gRPC and HTTP.
fn rotel(project: &Project) -> (Running, [String; 2]) {
    let sockets = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [grpc, http] = sockets.map(|socket| socket.local_addr().unwrap().to_string());
    let log = File::create(project.path("rotel.log")).unwrap();
    let mut command = Command::new(std::env::var_os("ROTEL").expect("ROTEL names rotel-agent"));
    command.args(["start", "--otlp-grpc-endpoint", &grpc, "--otlp-http-endpoint", &http]);
    command.args(["--exporter", "blackhole", "--debug-log", "logs", "--debug-log", "traces"]);
    command.args(["--debug-log-verbosity", "detailed"]).stdout(log.try_clone().unwrap());
    let running = Running(command.stderr(log).spawn().unwrap());
    project.wait_until("rotel listening", || TcpStream::connect(&http).is_ok());
    (running, [grpc, http].map(|address| format!("http://{address}")))
}

#[test]
fn the_recipe_is_valid() {
    recipe().sealpipe(&["validate", CONFIG]).expect(0);
}

#[test]
#[ignore = "needs rotel, and Python with the OpenTelemetry SDK and its OpenAI instrumentation"]
fn a_traced_model_call_arrives_with_its_token_counts_and_without_its_content() {
    let secret = format!("sk-{}", String::from_iter((0..32).map(|_| fastrand::alphanumeric())));
    let in_logs = &[(CAPTURE, "true")][..];
    let latest = ("OTEL_SEMCONV_STABILITY_OPT_IN", "gen_ai_latest_experimental");
    let gzip = ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
    for (mode, transport, protocol, carriers) in [
        (in_logs, "grpc", "http/protobuf", ["gen_ai.tool.message", "gen_ai.choice"]),
        (
            &[(CAPTURE, "span_only"), latest, gzip],
            "http",
            "http/json",
            ["gen_ai.input.messages", "gen_ai.output.messages"],
        ),
        (
            &[(CAPTURE, "span_and_event"), latest, gzip],
            "grpc",
            "grpc",
            ["gen_ai.input.messages", "operation.details"],
        ),
    ] {
        let project = recipe();
        let (_rotel, [grpc, http]) = rotel(&project);
        let mut command = project.command(&["run", CONFIG]);
        command.env("OTLP_GRPC_ADDRESS", "127.0.0.1:0").env("OTLP_HTTP_ADDRESS", "127.0.0.1:0");
        command.env("COLLECTOR_ENDPOINT", if protocol == "grpc" { grpc } else { http });
        command.env("COLLECTOR_PROTOCOL", protocol);
        let running = project.spawn(command);

        let mut app = Command::new("python3");
        app.arg(repository().join("examples/collector/app.py")).arg(transport);
        app.arg(format!("Can the marmalade team use {secret}?")).envs(mode.iter().copied());
        app.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", address(&project)));
        Ran::from(app.env("no_proxy", "127.0.0.1").output().unwrap()).expect(0);

        let counts = ["gen_ai.usage.input_tokens: Int(41)", "gen_ai.usage.output_tokens: Int(12)"];
        for want in counts.into_iter().chain(carriers).chain(["chat stub-1", "<hmac-sha256:"]) {
            project.wait_until(want, || project.read("rotel.log").contains(want));
        }
        assert_eq!(running.stop(), 0);
        assert!(!project.leaks(&secret, &[]) && !project.leaks("marmalade", &[]), "{mode:?}");
    }
}

/// Ids may be in either case.
fn with_lower_case_ids(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(with_lower_case_ids).collect(),
        Value::Object(members) => Value::from_iter(members.into_iter().map(|(key, value)| {
            match value.as_str().filter(|_| key.ends_with("Id")) {
                Some(id) => (key, id.to_lowercase().into()),
                None => (key, with_lower_case_ids(value)),
            }
        })),
        scalar => scalar,
    }
}

#[test]
#[ignore = "needs SEALPIPE_TEST_DATA"]
fn the_protocols_own_examples_come_back_the_same() {
    let folder = PathBuf::from(std::env::var_os("SEALPIPE_TEST_DATA").unwrap()).join("public/otlp");
    let mock = Mock::start(|_| status(200));
    let (_last, _running, last) = relay(&mock.url(), "http/json");
    let (_middle, _running, middle) = relay(&last, "http/protobuf");
    let (_first, _running, first) = relay(&middle, "grpc");
    for (file, signal) in [("trace.json", "traces"), ("logs.json", "logs"), ("events.json", "logs")]
    {
        let request = fs::read_to_string(folder.join(file)).unwrap();
        assert_eq!(export(&first, signal, &request), (200, json!({})), "{file}");
        let arrived: Value = mock.requests().pop().unwrap().body.parse().unwrap();
        assert_eq!(arrived, with_lower_case_ids(request.parse().unwrap()), "{file}");
    }
}
