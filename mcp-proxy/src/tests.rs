use std::fs;

use sealpipe_evidence::Digest;
use sealpipe_producer::mcp::{Phase, Transport};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::capture::{Budget, Capture};
use crate::open::{Ending, MAX_OPEN, Scope};
use crate::tracker::Channel;

const CALL: &str =
    r#"> {"id":"a-1","method":"tools/call","params":{"name":"t","arguments":{"raw":0.5}}}"#;
const DONE: &str = r#"< {"id":"a-1","result":{}}"#;
const CANCEL: &str = r#"> {"method":"notifications/cancelled","params":{"requestId":"a-1"}}"#;

struct Wire {
    dir: TempDir,
    tracker: Tracker,
    channel: Channel,
}

impl Wire {
    fn new(required: &[Phase]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let options = Options {
            log_dir: dir.path().into(),
            digest_key: HmacKey::new(&[7; 32]).unwrap(),
            policy: TelemetryPolicy::built_in(required).unwrap(),
            identities: Identities::default(),
            server_version: None,
            max_message_bytes: 0,
        };
        let tracker = Tracker::new(options, Transport::Stdio).unwrap();
        let caller = tracker.recorder.telemetry.caller("p", "t", "c");
        Self {
            dir,
            tracker,
            channel: Channel { number: 1, scope: Scope::Session(Digest::default()), caller },
        }
    }

    /// `> ` is from the client and `< ` from the server. Returns the proxy's own replies.
    fn play(&mut self, script: &[&str]) -> Vec<Value> {
        let mut replies = Vec::new();
        for step in script {
            let mut capture = Capture::new(&Budget::new(200));
            capture.push(&step.as_bytes()[2..]);
            match *step {
                "lose" | "break" => self.tracker.end_channel(
                    &self.channel,
                    &Ending::CLIENT_DISCONNECTED,
                    *step == "break",
                ),
                "next" => self.channel.number += 1,
                "resume" => self.tracker.resume(&self.channel),
                "wait" => self.tracker.sweep(Instant::now() + Duration::from_secs(3600)),
                "exit" => self.tracker.end_scope(self.channel.scope, &Ending::SERVER_EXITED),
                _ if step.starts_with('<') => self.tracker.server_sent(&self.channel, &capture),
                _ => replies.extend(self.tracker.client_sent(&self.channel, &capture).err()),
            }
        }
        replies.iter().map(|refused| serde_json::from_str(&refused.reply).unwrap()).collect()
    }

    /// Every event but the starts, as its transition, or as its outcome and class if it is terminal.
    fn story(self) -> String {
        self.tracker.close(Ending::PROXY_STOPPED).unwrap();
        let files =
            fs::read_dir(&self.dir).unwrap().map(|entry| fs::read_to_string(entry.unwrap().path()));
        let text = files.collect::<Result<String, _>>().unwrap();
        assert!(!text.contains("raw"));
        let count = |field: &str| text.matches(field).count();
        assert_eq!(
            [count("\"phase\":\"request_received"), count("request_terminal")],
            [count("mcp_ingress"); 2]
        );
        let tell = |line| {
            let event: Value = serde_json::from_str(line).unwrap();
            match (event["transition_key"].as_str()?, event["error_class"].as_str()) {
                ("request_received", _) => None,
                ("request_terminal", None) => event["outcome"].as_str().map(String::from),
                ("request_terminal", Some(class)) => {
                    Some(format!("{}:{class}", event["outcome"].as_str()?))
                }
                (key, _) => Some(key.into()),
            }
        };
        text.lines().filter_map(tell).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn every_request_ends_once_and_as_the_wire_shows() {
    let error = r#"< {"id":"a-1","error":{"code":-32602,"message":"raw"}}"#;
    let large = format!(r#"< {{"result":{{"text":"{}"}},"id":"a-1"}}"#, "raw".repeat(99));
    let subscribe = r#"> {"id":"a-1","method":"resources/subscribe","params":{"uri":"raw:x"}}"#;
    let unsubscribe = subscribe.replace("/sub", "/unsub");
    let listen = r#"> {"id":"a-1","method":"subscriptions/listen"}"#;
    let granted = r#"< {"method":"notifications/subscriptions/acknowledged","params":{"_meta":{"io.modelcontextprotocol/subscriptionId":"a-1"}}}"#;
    let task = r#"< {"id":"a-1","result":{"task":{"taskId":"raw-1","status":"working"}}}"#;
    let ask = |method| {
        format!(r#"> {{"id":"a-1","method":"tasks/{method}","params":{{"taskId":"raw-1"}}}}"#)
    };
    let status = r#"< {"method":"notifications/tasks/status","params":{"taskId":"raw-1","status":"failed"}}"#;
    let got = r#"< {"id":"a-1","result":{"taskId":"raw-1","status":"cancelled"}}"#;
    for (script, want) in [
        (&[CALL, DONE, DONE][..], "completed"),
        (&[CALL, error], "failed:jsonrpc_-32602"),
        (&[CALL, r#"< {"id":"a-1","result":{"isError":true}}"#], "failed:tool_error"),
        (&[CALL, &large], "completed"),
        (&[CALL, r#"< {"id":"a-1","result":{"n":NaN}}"#], "completed"),
        (&[CALL, CALL, DONE], "completed unknown:proxy_stopped"),
        (&[CALL, "exit"], "failed:server_exited"),
        (&[CALL, CANCEL, error], "cancelled:cancelled"),
        (&[CALL, CANCEL, "wait", DONE], "cancelled:cancelled"),
        (&[CALL, CANCEL, DONE], "completed"),
        (&[CALL, "lose"], "cancelled:client_disconnected"),
        (&[CALL, "break", "wait"], "cancelled:client_disconnected"),
        (&[CALL, "break", "next", "resume", "wait", DONE], "completed"),
        (&[CALL, "next", DONE, "lose"], "unknown:proxy_stopped"),
        (
            &[
                CALL,
                r#"< {"id":"a-1","method":"roots/list"}"#,
                r#"> {"id":"a-1","error":{}}"#,
                DONE,
            ],
            "failed:jsonrpc_error completed",
        ),
        (
            &[r#"> [{"id":1,"method":"ping"},7]"#, r#"< [{"id":1.0,"result":null}]"#],
            "unknown:invalid_request completed",
        ),
        (
            &["> {raw", ">  \r\n", "> {\"id\":1,\r\"method\":\"ping\"}"],
            "unknown:unreadable unknown:unreadable",
        ),
        (
            &[
                r#"> {"method":"notifications/x","method":"tools/call"}"#,
                r#"> {"method":"notifications/x"}"#,
            ],
            "unknown:no_id",
        ),
        (
            &[subscribe, DONE, subscribe, DONE, &unsubscribe, DONE],
            "subscribed completed completed unsubscribed completed",
        ),
        (&[subscribe, DONE, "exit"], "subscribed completed unsubscribed completed"),
        (
            &[listen, granted, &CANCEL.replace('>', "<"), "wait"],
            "subscribed unsubscribed cancelled:cancelled",
        ),
        (&[CALL, task, status], "task_0_working completed task_0_failed completed"),
        (
            &[&ask("get"), got, &ask("result"), DONE],
            "task_0_cancelled completed task_0_completed completed",
        ),
        (&[&ask("result"), error], "failed:jsonrpc_-32602"),
    ] {
        let mut wire = Wire::new(&[]);
        assert!(wire.play(script).is_empty());
        assert_eq!(wire.story(), want, "{script:?}");
    }
}

#[test]
fn a_refused_request_is_recorded_and_answered_under_its_id() {
    let large =
        format!(r#"> {{"method":"tools/call","params":{{"a":"{}"}},"id":3}}"#, "raw".repeat(99));
    for (message, is_disk_gone, id, want) in [
        (&large[..], false, json!(3), "denied:too_large"),
        ("> {\"id\":NaN}", false, json!(null), "denied:unreadable"),
        (CALL, true, json!("a-1"), "denied:audit_unavailable"),
    ] {
        let mut wire = Wire::new(&[Phase::RequestReceived]);
        if is_disk_gone {
            fs::remove_dir(&wire.dir).unwrap();
        }
        assert_eq!(wire.play(&[message])[0]["id"], id);
        fs::create_dir_all(&wire.dir).unwrap();
        assert_eq!(wire.story(), want);
    }
}

#[test]
fn open_requests_are_bounded() {
    let mut wire = Wire::new(&[]);
    wire.play(&[CALL; MAX_OPEN + 2]);
    assert_eq!(wire.story().matches("too_many_open").count(), 2);
}
