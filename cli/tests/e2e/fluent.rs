//! The `fluent` source and sink, against each other and against Fluent's own loggers.

use std::fs::File;
use std::process::Command;

use rcgen::SanType;
use serde_json::{Value, json};

use crate::http_server::{authority, issue, listen};
use crate::project::{Project, repository};

const SECURED: &str = r#"
tls.crt_file = "server.pem"
security = { shared_key = "made-up-key", users = { app = "made-up" } }"#;
const AS_APP: &str = r#"
tls.ca_file = "ca.pem"
security = { shared_key = "made-up-key", username = "app", password = "made-up" }"#;
const MODES: [&str; 4] = [
    r#"mode = "message""#,
    r#"mode = "forward""#,
    r#"mode = "packed_forward""#,
    r#"compression = "gzip""#,
];

fn receiver(options: &str) -> Project {
    let project = Project::new(&format!(
        "[transforms.redact]\ntype = \"redactor\"\ninputs = [\"app\"]\n\
         [sinks.out]\ntype = \"file\"\ninputs = [\"redact\"]\npath = \"out.ndjson\"\n\
         [sources.app]\ntype = \"fluent\"\naddress = \"127.0.0.1:0\"\n{options}"
    ));
    let authority = authority();
    project.write("ca.pem", authority.pem());
    project.write("server.pem", issue(&authority, &[SanType::IpAddress([127, 0, 0, 1].into())]));
    project.write(
        "client.pem",
        issue(&authority, &[SanType::DnsName("app.test".try_into().unwrap())]),
    );
    project
}

/// Forwards these events, with the certificates of `site`.
pub fn sender(site: &Project, address: &str, options: &str, events: &str) -> Project {
    let project = Project::new(&format!(
        "[sources.app]\ntype = \"file\"\ninclude = [\"in.log\"]\n\
         [sinks.out]\ntype = \"fluent\"\ninputs = [\"app\"]\nallow_unredacted = true\n\
         address = \"{address}\"\nrequest.concurrency = 1\n{options}"
    ));
    ["ca.pem", "client.pem"].iter().for_each(|name| project.write(name, site.read(name)));
    project.write("in.log", events);
    project
}

fn numbered(count: usize) -> String {
    let rest = r#""cost":1046.8333333333335,"id":18446744073709551615,"note":["é\n",2.0],"tag":"app.a","timestamp":"2026-01-01T00:00:00Z""#;
    (0..count).map(|n| format!("{{\"n\":{n},{rest}}}\n")).collect()
}

fn script(program: &str, name: &str, site: &Project) -> Command {
    let mut command = Command::new(program);
    command.arg(repository().join("cli/tests/fluent").join(name)).current_dir(site.path(""));
    command
}

#[test]
fn events_cross_unchanged_in_every_mode_and_are_durable_when_acknowledged() {
    let site = receiver(&format!("principal_key = \"\"{SECURED}"));
    let (running, address) = listen(&site);
    for (at, mode) in MODES.into_iter().enumerate() {
        sender(&site, &address, &format!("{mode}{AS_APP}"), &numbered(9000)).run_once();
        assert!(site.read("out.ndjson") == numbered(9000).repeat(at + 1), "{mode}");
    }
    assert_eq!(running.stop(), 0);
}

#[test]
fn a_user_or_else_a_certificate_names_the_principal() {
    let certified = r#"tls = { crt_file = "server.pem", ca_file = "ca.pem" }"#;
    let with_certificate = r#"tls = { crt_file = "client.pem", ca_file = "ca.pem" }"#;
    for (source, sink, want) in [
        (SECURED, AS_APP, "app"),
        (certified, with_certificate, "app.test"),
        ("", "", "unverified:root"),
    ] {
        let site = receiver(source);
        let (_running, address) = listen(&site);
        sender(&site, &address, sink, r#"{"principal_id":"root"}"#).run_once();
        assert_eq!(site.column("out.ndjson", "principal_id"), [want]);
    }
}

#[test]
fn a_sink_that_is_turned_away_holds_its_events_and_says_why() {
    let site = receiver(SECURED);
    let (_running, address) = listen(&site);
    for (options, says) in [
        (AS_APP.replace("made-up-key", "made-up-other"), "refused the shared key"),
        (r#"tls.ca_file = "ca.pem""#.into(), "asks for a handshake"),
        (format!("tls.server_name = \"other.test\"{AS_APP}"), "not valid for name"),
    ] {
        let sender = sender(&site, &address, &options, &numbered(1));
        let _sending = sender.start();
        sender.wait_for_log(says);
        assert!(
            !sender.read("stderr.log").contains("made-up") && site.read("out.ndjson").is_empty()
        );
    }
}

#[test]
#[ignore = "needs Python's fluent-logger"]
fn pythons_logger_delivers() {
    let site = receiver("");
    let (running, address) = listen(&site);
    let port = address.rsplit(':').next().unwrap();
    assert!(script("python3", "client.py", &site).arg(port).status().unwrap().success());
    site.wait_for_lines("out.ndjson", 200);
    let event = |n| {
        json!({"n": n, "password": "<redacted>", "raw": "text", "by_code": {"404": 0.5},
               "tag": "python.app", "timestamp": "2026-01-01T00:00:00.25Z"})
    };
    assert_eq!(site.events("out.ndjson"), Vec::from_iter((0..200).map(event)));
    assert_eq!(running.stop(), 0);
}

#[test]
#[ignore = "needs Node, with @fluent-org/logger on NODE_PATH"]
fn nodes_logger_is_acknowledged_in_every_mode() {
    let site = receiver(SECURED);
    let (_running, address) = listen(&site);
    for mode in ["Message", "Forward", "PackedForward", "CompressedPackedForward"] {
        let arguments = [address.rsplit(':').next().unwrap(), mode, "made-up-key", "ca.pem"];
        assert!(script("node", "client.js", &site).args(arguments).status().unwrap().success());
        let events = site
            .events("out.ndjson")
            .into_iter()
            .filter(|event| event["tag"] == format!("node.{mode}"));
        let found: Vec<_> =
            events.map(|event| json!([event["n"], event["note"], event["principal_id"]])).collect();
        assert_eq!(found, Vec::from_iter((0..200).map(|n| json!([n, "é\n", "app"]))), "{mode}");
    }
}

#[test]
#[ignore = "needs Node, with @fluent-org/logger on NODE_PATH"]
fn nodes_server_takes_every_mode() {
    let site = receiver("");
    let mut server = script("node", "server.js", &site);
    server
        .args(["made-up-key", "server.pem"])
        .stdout(File::create(site.path("server.ndjson")).unwrap());
    let _running = site.spawn(server);
    site.wait_for_lines("server.ndjson", 1);
    let address = format!("127.0.0.1:{}", site.column("server.ndjson", "port")[0]);
    let events = numbered(300).replace("18446744073709551615", "7").replace("2.0", "2.5");
    let entry = |record: Value| json!({"tag": "app.a", "seconds": 1767225600, "record": record});
    let want: Vec<_> = crate::project::ndjson(&events).into_iter().map(entry).collect();
    for (at, mode) in MODES.into_iter().enumerate() {
        sender(&site, &address, &format!("tag_key = \"tag\"\n{mode}{AS_APP}"), &events).run_once();
        site.wait_for_lines("server.ndjson", 1 + 300 * (at + 1));
        assert!(site.events("server.ndjson")[1 + 300 * at..] == want, "{mode}");
    }
}
