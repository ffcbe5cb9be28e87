//! MCP lifecycles from the wire to a signed reconciliation, with the example's config.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::project::{Project, Ran, Running, files_below, ndjson, repository};

pub const PROXY: [&str; 3] = ["mcp-proxy", "--log-dir", "log"];

pub fn project() -> Project {
    Project::new(&fs::read_to_string(repository().join("examples/mcp/pipeline.toml")).unwrap())
}

/// The files of `events` or of `ingress`, together.
fn journal(project: &Project, name: &str) -> String {
    let is_named =
        |path: &std::path::PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with(name);
    let files = files_below(&project.path("log")).into_iter().filter(is_named);
    files.map(|path| fs::read_to_string(path).unwrap()).collect()
}

/// Each operation's name or method, outcome and error class, once all have ended.
pub fn endings(project: &Project) -> Vec<String> {
    project.wait_until("a terminal event for each operation", || {
        journal(project, "events").matches("request_terminal").count()
            == journal(project, "ingress").lines().count()
    });
    let describe = |event: &Value| {
        let name = if event["name"].is_null() { "method" } else { "name" };
        [name, "outcome", "error_class"]
            .iter()
            .filter_map(|field| event[field].as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let events = ndjson(&journal(project, "events"));
    events
        .iter()
        .filter(|event| event["transition_key"] == "request_terminal")
        .map(describe)
        .collect()
}

/// Returns the proxy and its address.
pub fn http_proxy(project: &Project, upstream: &str) -> (Running, String) {
    let arguments = [&PROXY[..], &["--listen", "127.0.0.1:0", "--upstream", upstream]].concat();
    let proxy = project.spawn(project.command(&arguments));
    project.wait_for_lines("stderr.log", 1);
    let log = project.read("stderr.log");
    (proxy, log.lines().next().unwrap().split_once("address=").expect(&log).1.into())
}

fn reconcile(project: &Project) -> Ran {
    project.write("listed.ndjson", journal(project, "ingress"));
    project.sign("auditor", "listed.ndjson");
    let population =
        "population listed.ndjson --key auditor.key --findings --id-field operation_id";
    project.sealpipe(&population.split(' ').collect::<Vec<_>>()).expect(0);
    let reconcile = "reconcile listed.ndjson.population.json --key auditor.pub --events out/findings.ndjson --output manifest.json";
    project.sealpipe(&reconcile.split(' ').collect::<Vec<_>>())
}

/// Every record is valid and passes the redactor unchanged, and each operation has one result, a pass.
#[track_caller]
pub fn assert_all_reconcile(project: &Project) {
    project.run_once();
    let sorted =
        |text: String| text.lines().map(String::from).collect::<std::collections::BTreeSet<_>>();
    assert_eq!(
        sorted(project.read("out/events.ndjson")),
        sorted(journal(project, "events") + &journal(project, "ingress"))
    );
    let operations = journal(project, "ingress").lines().count();
    assert_eq!(project.column("out/findings.ndjson", "reason"), vec!["complete"; operations]);
    reconcile(project).expect(0);
}

#[test]
fn what_is_absent_fails_after_its_wait_and_passes_once_it_comes() {
    let project = project();
    let waits = "type = \"mcp-reconciler\"\nwait_secs = 1\nmax_silence_secs = 1\nmax_open_secs = 1";
    project.write(
        "pipeline.toml",
        project.read("pipeline.toml").replace("type = \"mcp-reconciler\"", waits),
    );
    let call = |method: &str, result: Value| {
        project.write("reply", format!("{}\n", json!({"id": 1, "result": result})));
        let arguments = [&PROXY[..], &["--", "sh", "-c", "read request; cat reply"]].concat();
        project.pipe(&arguments, format!("{}\n", json!({"id": 1, "method": method}))).expect(0);
    };
    call("tools/call", json!({"task": {"taskId": "t-1", "status": "working"}}));
    let events = journal(&project, "events");
    let (earlier, terminal) = events.trim_end().rsplit_once('\n').unwrap();
    let file = files_below(&project.path("log"))
        .into_iter()
        .find(|path| fs::read_to_string(path).unwrap() == events);
    fs::write(file.unwrap(), format!("{earlier}\n")).unwrap();

    let _running = project.start();
    project.wait_for_lines("out/findings.ndjson", 2);
    assert_eq!(project.column("out/findings.ndjson", "control_status"), ["FAIL", "FAIL"]);
    assert!(reconcile(&project).expect(1).stdout.contains("incomplete"));
    assert_eq!(
        project.column("manifest.json.ndjson", "reason"),
        ["missing_terminal, task_left_open"]
    );

    project.write("log/events-late.ndjson", format!("{terminal}\n"));
    call("tasks/get", json!({"taskId": "t-1", "status": "completed"}));
    project.wait_for_lines("out/findings.ndjson", 5);
    reconcile(&project).expect(0);
}

#[test]
fn a_full_state_makes_no_finding() {
    let project = project();
    project.append("pipeline.toml", "\n[state]\nmax_size = \"1 KiB\"\n");
    let pings: String =
        (0..40).map(|id| format!("{}\n", json!({"id": id, "method": "ping"}))).collect();
    project.pipe(&[&PROXY[..], &["--", "sh", "-c", "cat > requests"]].concat(), pings).expect(0);
    project.run_once();
    assert!(project.column("out/findings.ndjson", "reason").contains(&json!("state_full")));
    assert!(!project.column("out/findings.ndjson", "control_status").contains(&json!("FAIL")));
    reconcile(&project).expect(1);
}

fn official_client(is_http: bool, mode: &str, ending: &str) {
    let (project, examples) = (project(), repository().join("examples/mcp"));
    let (mut server, mut client) = (Command::new("python3"), Command::new("python3"));
    server.arg(examples.join("server.py"));
    client.arg(examples.join("client.py")).args(["--mode", mode, "--ending", ending]);
    let _running = if is_http {
        let mut server = Running(server.arg("--http").stdout(Stdio::piped()).spawn().unwrap());
        let url = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (proxy, address) = http_proxy(&project, &url);
        client.arg(format!("http://{address}/mcp"));
        vec![server, proxy]
    } else {
        client
            .arg(env!("CARGO_BIN_EXE_sealpipe"))
            .args(PROXY)
            .args(["--", "python3"])
            .args(server.get_args());
        Vec::new()
    };
    let said = Ran::from(client.current_dir(project.path("")).output().unwrap()).expect(0).stdout;
    assert!(
        said.contains("paid 0.5 to account-4711") && said.contains("no such resource"),
        "{said}"
    );

    let (found, is_modern) = (endings(&project), mode == "auto");
    let count = |start: &str| found.iter().filter(|ending| ending.starts_with(start)).count();
    let (is_crash, case) = (ending == "crash", format!("{mode} {ending}: {found:#?}"));
    assert_eq!(said.starts_with("2026-"), is_modern, "{said}");
    for (start, want) in [
        ("pay completed", 1),
        ("pay failed tool_error", 1),
        ("resources/read failed jsonrpc_", 1),
        ("subscriptions/listen cancelled", usize::from(is_modern)),
        ("stall", 2 - usize::from(is_crash)),
        ("crash failed server_", usize::from(is_crash)),
    ] {
        assert_eq!(count(start), want, "{start}, {case}");
    }
    // Once its stdin has closed, this server fails what it is running with "connection closed".
    let left =
        if is_http { "stall cancelled client_disconnected" } else { "stall failed jsonrpc_-32000" };
    assert!(count("stall cancelled") > 0 && (is_crash || count(left) > 0), "{case}");
    let events = journal(&project, "events");
    assert!(events.contains(r#""server_version":"1.2.3""#), "{case}");
    assert_eq!(events.matches("subscription_state_changed").count(), 2 * usize::from(is_modern));
    assert_all_reconcile(&project);
    assert!(!project.leaks("account-4711", &[]));
}

#[test]
#[ignore = "needs Python with mcp"]
fn every_operation_of_the_official_client_reconciles_over_stdio() {
    for mode in ["auto", "legacy"] {
        ["disconnect", "crash"].into_iter().for_each(|ending| official_client(false, mode, ending));
    }
}

#[test]
#[ignore = "needs Python with mcp"]
fn every_operation_of_the_official_client_reconciles_over_http() {
    for mode in ["auto", "legacy"] {
        ["disconnect", "crash"].into_iter().for_each(|ending| official_client(true, mode, ending));
    }
}
