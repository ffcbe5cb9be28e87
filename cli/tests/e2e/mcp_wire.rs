//! What `mcp-proxy` passes on and what it refuses, with scripted servers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::thread;

use crate::mcp::{PROXY, assert_all_reconcile, endings, http_proxy, project};

const CALL: &str = r#"{ "id":"a-1", "method":"tools\/call","params":{"name":"pay","arguments":{"to":"s3cret","n":1.50}}}"#;

#[test]
fn stdio_passes_bytes_and_the_exit_status_unchanged() {
    let (project, long) = (project(), "s3cret".repeat(200_000));
    let too_large =
        format!("{{\"method\":\"prompts/get\",\"params\":{{\"a\":\"{long}\"}},\"id\":2}}\n");
    let (first, rest) =
        (format!("\u{feff}{CALL}\r\n\n"), "s3cret {\n{\"id\":3,\"method\":\"ping\"}");
    let replies =
        format!("a log line\n{{\"result\":{{\"text\":\"{long}\"}},\"id\":\"a-1\"}}\r\nno line end");
    project.write("replies", &replies);
    let server =
        ["--max-message-mib", "1", "--", "sh", "-c", "cat > requests; cat replies; exit 7"];
    let ran = project
        .pipe(&[&PROXY[..], &server].concat(), format!("{first}{too_large}{rest}"))
        .expect(7);

    assert_eq!(project.read("requests"), first + rest);
    let (refusal, relayed) = ran.stdout.split_once('\n').unwrap();
    assert!(refusal.contains(r#""id":2,"error""#) && relayed == replies);
    let want = [
        "prompts/get denied too_large",
        "sealpipe/invalid unknown unreadable",
        "pay completed",
        "ping cancelled client_disconnected",
    ];
    assert_eq!(endings(&project), want);
    assert_all_reconcile(&project);
    assert!(!project.leaks("s3cret", &["requests", "replies"]) && !ran.stderr.contains("s3cret"));
}

#[test]
fn a_signal_ends_the_server_and_what_is_open() {
    let project = project();
    let mut command = project
        .command(&[&PROXY[..], &["--", "sh", "-c", "read a; echo > began; read b"]].concat());
    command.stdin(Stdio::piped());
    let mut proxy = project.spawn(command);
    let mut stdin = proxy.0.stdin.take().unwrap();
    writeln!(stdin, "{CALL}").unwrap();
    project.wait_for_lines("began", 1);
    assert_eq!(proxy.stop(), 128 + 15);
    assert_eq!(endings(&project), ["pay unknown proxy_stopped"]);
}

/// Answers one request on each connection, and returns the requests.
fn scripted(listener: TcpListener, answers: Vec<String>) -> Vec<String> {
    let serve = |answer: String| {
        let (mut stream, mut request) =
            (BufReader::new(listener.accept().unwrap().0), String::new());
        while !request.ends_with("\r\n\r\n") {
            assert!(stream.read_line(&mut request).unwrap() > 0);
        }
        let length =
            request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        stream.by_ref().take(length.unwrap_or(0)).read_to_string(&mut request).unwrap();
        stream.get_mut().write_all(answer.as_bytes()).unwrap();
        request
    };
    answers.into_iter().map(serve).collect()
}

#[test]
fn http_passes_messages_unchanged_and_follows_a_session() {
    let done = r#"{"id":"a-1", "result":{}}"#;
    let whole = |status: &str, body: &str| {
        format!(
            "HTTP/1.1 {status}\r\nconnection: close\r\nx-kept: 1\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    let stream = |body: &str| whole("200 OK\r\ncontent-type: text/event-stream", body);
    let subscribe = r#"{"id":"a-1","method":"resources/subscribe","params":{"uri":"s3cret:"}}"#;
    let form = "POST /token HTTP/1.1\r\ncontent-type: application/x-www-form-urlencoded";
    let post = "POST /mcp?q=%20 HTTP/1.1";
    let script = [
        (post, CALL, whole("200 OK", done)),
        (post, CALL, whole("401 Unauthorized", "")),
        (post, CALL, whole("500 Internal Server Error", "s3cret")),
        (post, CALL, stream("id: 1\r\ndata:\r\n\r\n")),
        ("GET /mcp HTTP/1.1\r\nlast-event-id: 1", "", stream(&format!("data: {done}\n\n"))),
        (form, "code=s3cret", whole("404 Not Found", "")),
        (post, subscribe, whole("200 OK", done)),
        ("DELETE /mcp HTTP/1.1", "", whole("200 OK", "")),
        (post, subscribe, whole("200 OK", done)),
    ];
    let (project, listener) = (project(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (proxy, address) =
        http_proxy(&project, &format!("http://{}/mcp", listener.local_addr().unwrap()));
    let answers =
        script.iter().map(|(_, _, answer)| answer.clone()).chain([String::new()]).collect();
    let server = thread::spawn(move || scripted(listener, answers));
    let send = |start: &str, body: &str| {
        let (mut client, mut answer) = (TcpStream::connect(&address).unwrap(), String::new());
        let head = "host: client.test\r\nauthorization: s3cret\r\nmcp-session-id: s3cret\r\nconnection: close";
        write!(client, "{start}\r\n{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        client.read_to_string(&mut answer).unwrap();
        answer
    };
    for (start, body, answer) in &script {
        let (got, (head, body)) = (send(start, body), answer.split_once("\r\n\r\n").unwrap());
        assert!(
            head.lines().all(|line| got.contains(line))
                && got.ends_with(&format!("\r\n\r\n{body}")),
            "{got}"
        );
    }
    assert!(send(post, CALL).starts_with("HTTP/1.1 502"));
    assert!(send(post, &" ".repeat((16 << 20) + 1)).starts_with("HTTP/1.1 413"));
    for (got, (start, body, _)) in server.join().unwrap().iter().zip(&script) {
        let mut lines = start.lines().chain(["host: client.test", "authorization: s3cret"]);
        assert!(
            lines.all(|line| got.contains(line)) && got.ends_with(&format!("\r\n\r\n{body}")),
            "{got}"
        );
    }
    assert_eq!(proxy.stop(), 0);
    let want = [
        "pay completed",
        "pay denied http_401",
        "pay failed http_500",
        "pay completed",
        "resources/subscribe completed",
        "sealpipe/subscription_ended completed",
        "resources/subscribe completed",
        "pay failed server_unreachable",
        "sealpipe/invalid denied too_large",
        "sealpipe/subscription_ended completed",
    ];
    assert_eq!(endings(&project), want);
    assert_all_reconcile(&project);
    assert!(!project.leaks("s3cret", &[]));
}

#[test]
fn unsafe_settings_are_refused_and_a_signed_policy_is_enforced() {
    let project = project();
    let policy = |phase: &str| {
        let rules = r#""policy_version":"7","max_text_length":64,"max_disable_targets":1"#;
        format!(
            r#"{{"schema_version":"sealpipe.mcp_telemetry_policy.v1",{rules},"audit_required_phases":["{phase}"]}}"#
        )
    };
    for (file, phase) in [("first.json", "request_received"), ("unseen.json", "handler_started")] {
        project.write(file, policy(phase));
        project.sign("security", file);
    }
    project.write("unsigned.json", policy("request_received"));
    let run = |arguments: &str, stdin| {
        project.pipe(&[&PROXY[..], &arguments.split(' ').collect::<Vec<_>>()].concat(), stdin)
    };
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    for (arguments, says) in [
        ("--listen 0.0.0.0:0 --upstream http://SERVER/mcp", "--allow-unauthenticated"),
        ("--listen 127.0.0.1:0 --upstream http://a:b@SERVER/mcp", "credentials"),
        ("--principal header:x-user -- cat", "no headers"),
        ("--policy unsigned.json --policy-key security.pub -- cat", "unsigned.json"),
        ("--policy unseen.json --policy-key security.pub -- cat", "cannot see"),
        ("-- ./absent", "cannot run"),
    ] {
        let arguments = arguments.replace("SERVER", &server.local_addr().unwrap().to_string());
        assert_ne!(run(&arguments, "").says(says).status, 0);
    }
    let ran =
        run("--policy first.json --policy-key security.pub -- tee requests", "{\"id\":NaN}\n")
            .expect(0);
    assert!(ran.stdout.contains("unreadable") && project.read("requests").is_empty());
}
