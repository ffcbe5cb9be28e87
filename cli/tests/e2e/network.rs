//! What the network sinks share, through the `http` sink: outages, refusals, stops and secrets.

use std::net::TcpListener;
use std::time::Duration;

use rustix::process::Signal;

use crate::mock::{Answer, Mock, events, numbers, refuse_poison, status};
use crate::project::{CONFIG, Project};

/// `sink` is the body of the sink's table.
pub fn pipeline(sink: &str) -> String {
    format!(
        "[sources.app]\ntype = \"file\"\ninclude = [\"in.log\"]\n\
         [sinks.rejects]\ntype = \"file\"\ninputs = [\"*.dropped\"]\npath = \"rejected.ndjson\"\n\
         [sinks.out]\ninputs = [\"app\"]\nallow_unredacted = true\n\
         request.retry_max_duration_secs = 0.05\n{sink}\n"
    )
}

pub fn ndjson_sink(uri: &str, options: &str, input: &str) -> Project {
    let framing = "framing.method = \"newline_delimited\"";
    let project =
        Project::new(&pipeline(&format!("type = \"http\"\nuri = \"{uri}\"\n{framing}\n{options}")));
    project.write("in.log", input);
    project
}

fn fine(count: u64) -> String {
    events(0..count, |_| false)
}

fn up_to(count: u64) -> Vec<u64> {
    (0..count).collect()
}

#[test]
fn requests_keep_to_their_bounds_and_one_connection_keeps_the_order() {
    for (option, fits) in [
        ("batch.max_events = 70", (|body| numbers(body).len() <= 70) as fn(&str) -> bool),
        ("batch.max_bytes = 3000", |body| body.len() <= 3000),
    ] {
        let mut calls = 0;
        let mock = Mock::start(move |_| {
            calls += 1;
            status(if calls % 9 == 0 { 503 } else { 200 })
        });
        let options = format!("{option}\nrequest.concurrency = \"none\"");
        let ran = ndjson_sink(&mock.url(), &options, &fine(3000)).run_once();
        let accepted = mock.requests().into_iter().filter(|request| request.status == 200);
        let bodies: Vec<_> = accepted.map(|request| request.body).collect();
        assert!(bodies.concat() == fine(3000), "{option}");
        assert!(bodies.iter().all(|body| fits(body)) && bodies.len() < 50, "{option}");
        assert_eq!(ran.count("delivered"), Some(3000));
    }
}

#[test]
fn an_answer_about_the_endpoint_holds_events_until_it_passes() {
    let elsewhere = Mock::start(|_| status(200));
    for code in [Answer::HANG_UP, 302, 307, 400, 401, 403, 404, 405, 413, 415, 422, 429, 500, 503] {
        let (mut calls, location) = (0, elsewhere.url());
        let mock = Mock::start(move |_| {
            calls += 1;
            if calls <= 8 { status(code).header("location", &location) } else { status(200) }
        });
        let ran = ndjson_sink(&mock.url(), "", &fine(500)).run_once();
        assert_eq!((mock.accepted(), ran.count("rejected")), (up_to(500), Some(0)), "{code}");
    }
    assert_eq!(elsewhere.count(), 0, "a redirect was followed");
}

#[test]
fn a_service_that_refuses_everything_pauses_input_and_rejects_nothing() {
    for (case, earlier, count) in [("one", 0, 1), ("many", 0, 300), ("after it worked", 10, 310)] {
        let mock = Mock::start(|_| status(200));
        let project = ndjson_sink(&mock.url(), "", &fine(earlier));
        let running = project.start();
        project.wait_until("the first events", || mock.accepted().len() == earlier as usize);
        mock.answer(|_| status(400));
        project.append("in.log", events(earlier..count, |_| false));
        project.wait_for_log("they are held");
        let seen = mock.count();
        project.wait_until("more tries", || mock.count() > seen + 10);
        mock.answer(|_| status(200));
        project.wait_until("every event", || mock.accepted() == up_to(count));
        assert_eq!((running.stop(), project.read("rejected.ndjson")), (0, String::new()), "{case}");
    }
}

#[test]
fn a_single_run_fails_on_such_a_service_unless_told_to_reject() {
    let (mock, input) = (Mock::start(refuse_poison), events(0..20, |_| true));
    let project = ndjson_sink(&mock.url(), "", &input);
    project.sealpipe(&["run", CONFIG, "--once"]).expect(1).says("request.refusals_in_a_row");
    assert_eq!(project.read("rejected.ndjson"), "");
    project.append(CONFIG, "request.refusals_in_a_row = 20");
    assert_eq!(project.run_once().count("refused"), Some(20));
}

#[test]
fn refused_events_go_alone_to_dropped_and_the_others_arrive_once() {
    for (case, poisoned) in [
        ("first", (|n| n == 0) as fn(u64) -> bool),
        ("last", |n| n == 399),
        ("every other", |n| n % 2 == 1),
        ("a long run at the start", |n| n < 390),
        ("a long run at the end", |n| n >= 10),
    ] {
        for concurrency in [1, 4] {
            let mock = Mock::start(refuse_poison);
            let options = format!("request.concurrency = {concurrency}");
            let project = ndjson_sink(&mock.url(), &options, &events(0..400, poisoned));
            project.run_once();
            let (bad, good): (Vec<_>, Vec<_>) = (0..400).partition(|n| poisoned(*n));
            assert_eq!(mock.accepted(), good, "{case}");
            assert_eq!(
                project.column("rejected.ndjson", "reason"),
                vec!["refused"; bad.len()],
                "{case}"
            );
        }
    }
}

#[test]
fn a_lone_bad_event_on_a_quiet_stream_is_rejected() {
    let mock = Mock::start(refuse_poison);
    let project = ndjson_sink(&mock.url(), "", &fine(1));
    let running = project.start();
    project.wait_until("the first event", || mock.accepted() == [0]);
    project.append("in.log", events(1..2, |_| true));
    project.wait_for_lines("rejected.ndjson", 1);
    assert_eq!(running.stop(), 0);
    assert_eq!(project.run_once().count("read"), Some(0));
    let requests = mock.requests();
    assert!(
        requests.last().unwrap().at - requests[1].at > Duration::from_secs(1),
        "blamed in haste"
    );
}

#[test]
fn an_event_that_is_too_large_is_rejected_by_the_limit_or_by_the_service() {
    let input =
        format!("{}{{\"a\":\"{}\"}}\n{}", fine(50), "x".repeat(900), events(50..99, |_| false));
    for (options, largest_body) in [("max_event_bytes = 500", usize::MAX), ("", 800)] {
        let mock =
            Mock::start(move |sent| status(if sent.body.len() > largest_body { 413 } else { 200 }));
        let project = ndjson_sink(&mock.url(), options, &input);
        project.run_once();
        assert_eq!(mock.accepted(), up_to(99));
        assert_eq!(project.column("rejected.ndjson", "reason"), ["too_large"]);
        assert_eq!(project.events("rejected.ndjson")[0]["origin"]["offset"], fine(50).len());
    }
}

#[test]
fn no_request_comes_before_retry_after_has_passed() {
    let mut answers = [status(429).header("retry-after", "1"), status(200)].into_iter();
    let mock = Mock::start(move |_| answers.next().unwrap());
    ndjson_sink(&mock.url(), "", &fine(3)).run_once();
    let [first, second] = &mock.requests()[..] else { panic!("expected two requests") };
    assert!(second.at - first.at >= Duration::from_secs(1));
}

#[test]
fn a_stop_or_a_kill_during_an_outage_loses_nothing() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mock = Mock::start(|_| status(503).header("retry-after", "3000"));
    let project = ndjson_sink(&mock.url(), "request.timeout_secs = 0.2", &fine(2000));
    let config = project.read(CONFIG);
    for (address, symptom, is_killed) in [
        (mock.address, "answered 503", false),
        (silent.local_addr().unwrap(), "no answer within", false),
        (mock.address, "answered 503", true),
    ] {
        project.write("stderr.log", "");
        project.write(CONFIG, config.replace(&mock.address.to_string(), &address.to_string()));
        let running = project.start();
        project.wait_for_log(symptom);
        if !is_killed {
            assert_eq!(running.stop(), 1);
            project.wait_for_log("stopped with events undelivered");
        }
    }
    mock.answer(|_| status(200));
    project.run_once();
    assert_eq!(mock.accepted(), up_to(2000));
}

#[test]
fn events_held_for_a_dead_address_reach_the_new_one_after_a_reload() {
    for options in ["", "buffer = { type = \"disk\", max_size = \"1 MiB\" }"] {
        let (dead, live) = (Mock::start(|_| status(Answer::HANG_UP)), Mock::start(|_| status(200)));
        let project = ndjson_sink(&dead.url(), options, &fine(2000));
        let running = project.start();
        project.wait_for_log("no answer from");
        project.write(CONFIG, project.read(CONFIG).replace(&dead.url(), &live.url()));
        running.signal(Signal::HUP);
        project.wait_until("every event", || live.accepted() == up_to(2000));
    }
}

#[test]
fn no_credential_and_nothing_that_a_service_echoes_is_logged_or_recorded() {
    let secret = ["made", "up", "secret"].join("-");
    let mut failures = [Answer::HANG_UP, 401, 302, 500].into_iter();
    let mock = Mock::start(move |request| {
        let echo = format!("{} {:?} {}", request.line, request.headers, request.body);
        let answer = failures.next().map_or_else(|| refuse_poison(request), status);
        answer.header("location", &request.line[5..]).body(echo)
    });
    let uri = format!("http://user:{secret}@{}/{secret}?key={secret}", mock.address);
    let input = fine(5) + &format!("{{\"poison\":\"{secret}\"}}\n{{\"{secret}\n");
    let project = ndjson_sink(&uri, &format!("request.headers.x-api-key = \"{secret}\""), &input);
    let ran = project.sealpipe(&["run", CONFIG, "--once", "--log-level", "trace"]).expect(0);
    let ran = ran.says("no answer from").says("answered 400");
    assert_eq!((mock.accepted(), ran.count("rejected")), (up_to(5), Some(2)));
    assert!(mock.requests()[0].headers["authorization"].starts_with("Basic "));
    assert!(!ran.stderr.contains(&secret), "{}", ran.stderr);
    assert!(!project.leaks(&secret, &[CONFIG, "in.log"]));
}
