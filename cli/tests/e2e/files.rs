//! Files, pipes and failing writes, through the real binary.

use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::process::Stdio;

use crate::project::{CONFIG, Project, files_below};

/// Ends in the table of the sink `out`, so that a test can add to it.
pub const COPY: &str = r#"
[sources.app]
type = "file"
include = ["app.log"]

[sinks.rejects]
type = "file"
inputs = ["*.dropped"]
path = "rejected.ndjson"

[sinks.out]
type = "file"
inputs = ["app"]
path = "out.ndjson"
allow_unredacted = true
"#;

/// Events of 1 KB.
pub fn numbered(range: Range<usize>) -> String {
    range.map(|n| format!("{{\"n\":{n},\"text\":\"{}\"}}\n", "private ".repeat(125))).collect()
}

#[test]
fn a_truncation_is_reported_with_its_place_and_no_text() {
    let project = Project::new(COPY);
    project.write("app.log", numbered(0..2));
    let running = project.start();
    project.wait_for_lines("out.ndjson", 2);
    project.write("app.log", numbered(2..5));
    project.wait_for_lines("out.ndjson", 5);
    project.wait_for_lines("rejected.ndjson", 1);
    assert_eq!(running.stop(), 0);
    assert_eq!(project.read("out.ndjson"), numbered(0..5));
    let [report] = &project.events("rejected.ndjson")[..] else { panic!("expected one report") };
    assert_eq!(report["reason"], "file_truncated");
    assert_eq!(report["origin"]["offset"], numbered(0..2).len());
    assert!(!project.leaks("private", &["app.log", "out.ndjson"]));
}

#[test]
#[cfg(target_os = "linux")]
fn a_write_that_fails_halfway_is_taken_back_and_retried() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let project = Project::new(COPY);
    project.write("app.log", numbered(0..10));
    let running = project.start();
    project.wait_for_lines("out.ndjson", 10);
    let limit_files_to = |current| {
        let limit = Rlimit { current, maximum: None };
        prlimit(Some(Pid::from_child(&running.0)), Resource::Fsize, limit).unwrap();
    };
    limit_files_to(Some(numbered(0..10).len() as u64 + 500));
    project.append("app.log", numbered(10..20));
    project.wait_for_log("cannot write to");
    limit_files_to(None);
    project.wait_for_lines("out.ndjson", 20);
    assert_eq!(running.stop(), 0);
    assert_eq!(project.read("out.ndjson"), numbered(0..20));
}

#[test]
fn a_source_never_reads_what_its_own_pipeline_writes() {
    let others = "[sources.log]\ntype = 'audit'\n\
        [sinks.log_copy]\ntype = 'file'\ninputs = ['log']\npath = 'log/%Y/%j.ndjson'\n\
        [sinks.archive]\ntype = 'archive'\ninputs = ['app']\nallow_unredacted = true\n";
    for include in ["*.ndjson", "**/*.ndjson", "**/*json*", "log/../*.ndjson"] {
        let project = Project::new(&(COPY.replace("app.log", include) + others));
        project.write("in.ndjson", numbered(0..3) + "malformed\n");
        project.write("log/1999/365.ndjson", numbered(7..8));
        project.write("out.ndjson.1", numbered(8..9));
        std::os::unix::fs::symlink("out.ndjson", project.path("link.ndjson")).unwrap();
        (0..3).for_each(|_| drop(project.run_once()));
        assert!(project.read("out.ndjson") == numbered(0..3), "{include}");
        assert_eq!(project.events("rejected.ndjson").len(), 1, "{include}");
        assert!(files_below(&project.path("log")).len() > 1, "the audit source reads its log");
    }
}

#[test]
fn nor_what_a_sink_writes_after_a_reload() {
    let config = COPY.replace("app.log", "*.ndjson");
    let project = Project::new(&config);
    project.write("in.ndjson", numbered(0..1));
    project.write("next.ndjson", "");
    let running = project.start();
    project.wait_for_lines("out.ndjson", 1);
    project.write(CONFIG, config.replace("out.ndjson", "next.ndjson"));
    running.signal(rustix::process::Signal::HUP);
    project.wait_for_log("reloaded");
    for n in 1..4 {
        project.append("in.ndjson", numbered(n..n + 1));
        project.wait_for_lines("next.ndjson", n);
    }
    assert_eq!(running.stop(), 0);
    assert!(project.read("next.ndjson") == numbered(1..4));
}

#[test]
fn input_that_would_never_be_read_is_an_error() {
    for (settings, include, problem) in [
        ("", "data/*.log", "inside `data_dir`"),
        ("", "**/mine.log", "inside `data_dir`"),
        ("data_dir = '.'", "app.log", "inside `data_dir`"),
        ("", "./out.ndjson", "its own output"),
        ("", "~/app.log", "home folder"),
        ("data_dir = '~/data'", "app.log", "home folder"),
    ] {
        let project = Project::new(&format!("{settings}{}", COPY.replace("app.log", include)));
        project.write("data/mine.log", numbered(0..1));
        let ran = project.sealpipe(&["run", CONFIG, "--once"]).says(problem);
        assert_ne!(ran.status, 0, "{include}");
    }
}

#[test]
fn a_closed_pipe_ends_the_run_and_the_next_run_has_the_rest() {
    let project = Project::new(&COPY.replace("out.ndjson", "/dev/stdout"));
    project.write("app.log", numbered(0..5000));
    let mut command = project.command(&["run", CONFIG, "--once"]);
    command.stdout(Stdio::piped());
    let mut running = project.spawn(command);
    BufReader::new(running.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    assert_eq!(running.0.wait().unwrap().code(), Some(1));
    assert!(project.run_once().stdout == numbered(0..5000));
}

#[test]
fn a_stop_does_not_wait_for_standard_input() {
    let project = Project::new(&COPY.replace("\"file\"\ninclude = [\"app.log\"]", "\"stdin\""));
    let mut command = project.command(&["run", CONFIG]);
    command.stdin(Stdio::piped());
    let mut running = project.spawn(command);
    let mut stdin = running.0.stdin.take().unwrap();
    stdin.write_all(numbered(0..3).as_bytes()).unwrap();
    project.wait_for_lines("out.ndjson", 3);
    assert_eq!(running.stop(), 0);
}
