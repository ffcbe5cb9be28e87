//! The disk buffer, through the real binary.

use std::fs;
use std::process::Command;

use crate::crash::ON_DISK;
use crate::files::{COPY, numbered};
use crate::project::{CONFIG, Project, files_below};

const SECOND_SINK: &str = r#"
[sinks.second]
type = "file"
inputs = ["app"]
path = "second.ndjson"
allow_unredacted = true
"#;

/// The sink `out` is down for as long as `down` is a file.
fn with_a_dead_sink(settings: &str) -> Project {
    let config = COPY.replace("out.ndjson", "down/out.ndjson");
    let project = Project::new(&format!("{settings}{config}{ON_DISK}{SECOND_SINK}"));
    project.write("down", "");
    project
}

/// Leaves these events in the buffer, and nowhere else.
fn buffered(events: &str) -> Project {
    let project = with_a_dead_sink("");
    project.write("app.log", events);
    let running = project.start();
    project.wait_for_lines("second.ndjson", events.lines().count());
    assert_eq!(running.stop(), 0);
    for name in ["down", "second.ndjson"] {
        fs::remove_file(project.path(name)).unwrap();
    }
    fs::remove_file(project.path("app.log")).unwrap();
    project
}

#[test]
fn a_dead_sink_holds_up_no_other_and_gets_every_event_after_a_restart() {
    let deep = format!("{{\"n\":{}{}}}\n", "[".repeat(100), "]".repeat(100));
    let events = numbered(0..12_000) + &deep; // More than fits in memory before a sink.
    let project = buffered(&events);
    assert!(project.read("stderr.log").contains("until the next run"));
    assert!(!project.leaks("private", &[]));
    let running = project.start();
    project.wait_for_lines("down/out.ndjson", 12_001);
    assert_eq!(running.stop(), 0);
    assert!(project.read("down/out.ndjson") == events);
}

#[test]
fn damage_is_set_aside_and_reported_and_the_rest_arrives() {
    let project = buffered(&numbered(0..100));
    let files = files_below(&project.path("data/components/out/buffer"));
    let segment = files.iter().find(|path| path.extension().unwrap() == "seg").unwrap();
    let mut bytes = fs::read(segment).unwrap();
    bytes.truncate(bytes.len() - 10);
    bytes[1500] ^= 1;
    fs::write(segment, bytes).unwrap();
    let running = project.start();
    project.wait_for_lines("rejected.ndjson", 2);
    project.wait_for_lines("down/out.ndjson", 98);
    assert_eq!(running.stop(), 0);
    assert_eq!(project.read("down/out.ndjson"), numbered(0..1) + &numbered(2..99));
    assert_eq!(project.column("rejected.ndjson", "reason"), ["buffer_damaged"; 2]);
    assert!(project.events("rejected.ndjson")[0]["original_age_b64"].is_string());
}

#[test]
fn a_disk_buffer_needs_a_size() {
    let project = Project::new(&format!("{COPY}buffer.type = \"disk\""));
    project.sealpipe(&["validate", CONFIG]).expect(2).says("`sinks.out.buffer`").says("max_size");
}

#[test]
#[ignore = "needs `unshare` and the right to mount"]
fn a_full_volume_pauses_input_and_needs_no_restart() {
    let project = with_a_dead_sink("data_dir = \"volume/data\"\n");
    project.write("app.log", numbered(0..20_000));
    fs::create_dir(project.path("volume")).unwrap();
    let (sealpipe, mut command) = (project.command(&[]), Command::new("unshare"));
    let script = "mount -t tmpfs -o size=5m tmpfs volume && exec \"$0\" run \"$1\"";
    command.args(["--mount", "sh", "-c", script]).arg(sealpipe.get_program()).arg(CONFIG);
    command.envs(sealpipe.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.current_dir(project.path(""));
    let running = project.spawn(command);
    project.wait_for_log("No space left on device");
    assert!(project.read("second.ndjson").lines().count() < 20_000);
    fs::remove_file(project.path("down")).unwrap();
    project.wait_for_lines("down/out.ndjson", 20_000);
    assert_eq!(running.stop(), 0);
    assert!(project.read("down/out.ndjson") == numbered(0..20_000));
}
