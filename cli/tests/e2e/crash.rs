//! SIGKILL at random moments, while the input is being written and rotated.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::files::{COPY, numbered};
use crate::project::Project;

pub const ON_DISK: &str = "buffer = { type = \"disk\", max_size = \"16 MiB\" }\n";

/// Appends events until told to stop, rotating by rename and by copy in turn. Returns how many.
fn write_and_rotate(project: &Project, is_done: &AtomicBool) -> usize {
    let mut events = 1;
    for burst in (1..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
        project.append("app.log", numbered(events..events + 20));
        events += 20;
        let (live, rotated) = (project.path("app.log"), project.path(&format!("app.log.{burst}")));
        match burst % 200 {
            0 => fs::rename(live, rotated).unwrap(),
            100 => fs::copy(&live, rotated).and_then(|_| fs::write(live, "")).unwrap(),
            _ => thread::sleep(Duration::from_millis(1)),
        }
    }
    events
}

fn survives(kills: usize, buffer: &str) {
    let project = Project::new(&format!("{COPY}{buffer}"));
    project.write("app.log", numbered(0..1));
    project.run_once();
    let (mut rng, is_done) = (fastrand::Rng::with_seed(kills as u64), AtomicBool::new(false));
    let output_size = || fs::metadata(project.path("out.ndjson")).unwrap().len();
    let events = thread::scope(|scope| {
        let writer = scope.spawn(|| write_and_rotate(&project, &is_done));
        let killer = scope.spawn(|| {
            for _ in 0..kills {
                let (size, _killed_on_drop) = (output_size(), project.start());
                // One kill in five comes during start-up and recovery.
                if rng.u8(..5) > 0 {
                    project.wait_until("more output", || output_size() > size);
                }
                thread::sleep(Duration::from_micros(rng.u64(..150_000).pow(2) / 150_000));
            }
        });
        let killed = killer.join();
        is_done.store(true, Ordering::Relaxed);
        killed.and(writer.join()).unwrap()
    });
    project.run_once();

    let mut copies = vec![0; events];
    for line in BufReader::new(File::open(project.path("out.ndjson")).unwrap()).lines() {
        let line = line.unwrap() + "\n";
        let number = line.split([':', ',']).nth(1).and_then(|number| number.parse().ok());
        let whole = number.filter(|number: &usize| line == numbered(*number..number + 1));
        copies[whole.unwrap_or_else(|| panic!("a torn line: {line}"))] += 1;
    }
    assert_eq!(copies.iter().position(|copies| *copies == 0), None, "an event is missing");
    for reject in project.events("rejected.ndjson") {
        let message = reject["message"].as_str().unwrap();
        assert!(
            message.contains("from its copy") || message.contains("if a crash cut"),
            "{message}"
        );
    }
    let repeats = copies.iter().sum::<usize>() - events;
    println!("{events} events, {kills} kills, {} repeats a kill. {buffer}", repeats / kills);
}

#[test]
fn kills_lose_no_event_and_tear_no_line() {
    ["", ON_DISK].into_iter().for_each(|buffer| survives(8, buffer));
}

#[test]
#[ignore = "takes a minute"]
fn nor_do_two_hundred_kills() {
    ["", ON_DISK].into_iter().for_each(|buffer| survives(200, buffer));
}
