//! `/metrics`, `/health`, the alert rules and sealpipe's own log.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};

use sealpipe_core::metrics::{MODULE_FAULTS, RELOAD_REFUSED};

use crate::mock::{Mock, events, refuse_poison, status};
use crate::network::ndjson_sink;
use crate::project::{CONFIG, Project, Running, ndjson, repository};

struct Served {
    project: Project,
    address: String,
    _running: Running,
}

impl Served {
    /// `api` is added to the `[api]` table.
    fn start(mock: &Mock, api: &str, input: &str) -> Self {
        Self::of(ndjson_sink(
            &mock.url(),
            &format!("[api]\naddress = \"127.0.0.1:0\"\n{api}"),
            input,
        ))
    }

    fn of(project: Project) -> Self {
        let running = project.spawn(project.command(&["run", CONFIG, "--log-format", "json"]));
        project.wait_for_lines("stderr.log", 1);
        let first_line = ndjson(project.read("stderr.log").lines().next().unwrap()).remove(0);
        Self { address: first_line["address"].as_str().unwrap().into(), project, _running: running }
    }

    fn get(&self, path: &str, token: &str) -> (u16, String) {
        let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
        let request = client.get(format!("http://{}{path}", self.address));
        let response =
            if token.is_empty() { request } else { request.bearer_auth(token) }.send().unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }

    /// `series` lacks the prefix.
    fn value(&self, series: &str) -> i64 {
        let (text, series) = (self.get("/metrics", "").1, format!("sealpipe_{series} "));
        text.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok()).unwrap_or(-1)
    }

    #[track_caller]
    fn wait_for(&self, series: &str, holds: impl Fn(i64) -> bool) {
        self.project.wait_until(series, || holds(self.value(series)));
    }
}

#[test]
fn an_outage_shows_in_health_and_metrics_and_so_does_its_end() {
    let mock = Mock::start(|_| status(403));
    let served = Served::start(&mock, "", &events(0..20, |n| n == 3));
    let lags =
        ["app", "out"].map(|name| format!("acknowledgement_lag_seconds{{component=\"{name}\"}}"));
    lags.iter().for_each(|lag| served.wait_for(lag, |seconds| seconds >= 1));
    assert_eq!(served.get("/health", ""), (503, "{\"blocked\":[\"out\"],\"ok\":false}\n".into()));
    assert!(served.value(r#"failed_requests_total{component="out",reason="unauthorized"}"#) > 1);
    assert!(served.value(r#"retries_total{component="out"}"#) > 1);
    assert_eq!(served.value(r#"delivered_events_total{component="out"}"#), 0);

    mock.answer(refuse_poison);
    lags.iter().for_each(|lag| served.wait_for(lag, |seconds| seconds == 0));
    assert_eq!(served.value(r#"delivered_events_total{component="out"}"#), 19);
    assert_eq!(served.value(r#"rejected_events_total{component="out",reason="refused"}"#), 1);
    assert_eq!(served.get("/health", "").0, 200);
    assert!(!served.get("/metrics", "").1.contains("poison"));
}

#[test]
fn a_checkpoint_that_cannot_be_saved_is_counted() {
    let mock = Mock::start(|_| status(200));
    let served = Served::start(&mock, "", &events(0..1, |_| false));
    let (errors, folder) = (r#"checkpoint_errors_total{component="app"}"#, "data/components/app");
    served.wait_for(r#"delivered_events_total{component="out"}"#, |count| count == 1);
    assert_eq!(served.value(errors), 0);
    served.project.wait_until("a file where the folder was", || {
        let _ = std::fs::remove_dir_all(served.project.path(folder));
        std::fs::write(served.project.path(folder), "").is_ok()
    });
    served.project.append("in.log", events(1..2, |_| false));
    served.wait_for(errors, |count| count > 0);
}

#[test]
fn a_token_guards_every_page_and_is_needed_off_loopback() {
    let mock = Mock::start(|_| status(200));
    let served = Served::start(&mock, "token = \"right\"", "");
    for (path, token, want) in [
        ("/metrics", "", 401),
        ("/health", "wrong", 401),
        ("/other", "", 401),
        ("/metrics", "right", 200),
        ("/health?verbose", "right", 200),
        ("/other", "right", 404),
    ] {
        assert_eq!(served.get(path, token).0, want, "{path} {token}");
    }
    let taken = ndjson_sink(&mock.url(), &format!("[api]\naddress = \"{}\"", served.address), "");
    taken.sealpipe(&["run", CONFIG]).expect(2).says("api.address");

    for (api, status) in [
        ("", 2),
        ("token = \" \"", 2),
        ("token = \"t\"", 0),
        ("allow_unauthenticated = true", 0),
        ("enabled = false", 0),
    ] {
        let project =
            ndjson_sink(&mock.url(), &format!("[api]\naddress = \"0.0.0.0:8686\"\n{api}"), "");
        project.sealpipe(&["validate", CONFIG]).expect(status);
    }
}

#[test]
fn a_repeated_message_is_logged_only_a_few_times() {
    let project = ndjson_sink(
        &Mock::start(refuse_poison).url(),
        "max_event_bytes = 2",
        &events(0..500, |_| false),
    );
    let ran = project.sealpipe(&["run", CONFIG, "--once", "--log-format", "json"]).expect(0);
    let lines: Vec<_> =
        ran.stderr.lines().filter(|line| line.contains("an event is rejected")).collect();
    assert_eq!((lines.len(), ran.count("rejected")), (10, Some(500)));
    assert_eq!(ndjson(lines[0])[0]["component"], "out");
}

#[test]
fn every_series_in_the_alert_rules_is_one_that_sealpipe_serves() {
    let mock = Mock::start(|_| status(503));
    let options =
        "buffer = { type = \"disk\", max_size = \"1 MiB\" }\n[api]\naddress = \"127.0.0.1:0\"";
    let served = Served::of(ndjson_sink(&mock.url(), options, "{}\nnot JSON\n"));
    let rules = std::fs::read_to_string(repository().join("examples/alerts/rules.yml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_alphabetic() && c != '_');
    let names: BTreeSet<_> = words.filter_map(|word| word.strip_prefix("sealpipe_")).collect();
    assert!(names.len() > 10);
    // These two need a faulty module and a refused reload.
    for name in names.into_iter().filter(|name| ![MODULE_FAULTS, RELOAD_REFUSED].contains(name)) {
        let series = format!("\nsealpipe_{name}{{");
        served.project.wait_until(name, || served.get("/metrics", "").1.contains(&series));
    }
}

#[test]
#[ignore = "needs promtool on PATH"]
fn promtool_reads_the_metrics_and_passes_the_alert_rules() {
    let mut test = Command::new("promtool");
    test.args(["test", "rules", "rules.test.yml"])
        .current_dir(repository().join("examples/alerts"));
    assert!(test.status().expect("promtool is on PATH").success());

    let served = Served::start(&Mock::start(refuse_poison), "", &events(0..9, |n| n == 3));
    served.project.wait_for_lines("rejected.ndjson", 1);
    let mut check = Command::new("promtool");
    check.args(["check", "metrics"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut check = check.spawn().unwrap();
    check.stdin.take().unwrap().write_all(served.get("/metrics", "").1.as_bytes()).unwrap();
    let remarks = String::from_utf8(check.wait_with_output().unwrap().stderr).unwrap();
    assert!(remarks.lines().all(|remark| remark.ends_with("no help text")), "{remarks}");
}
