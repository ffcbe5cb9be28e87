//! Replicas whose detectors share their state in a real Redis.

use std::collections::BTreeSet;
use std::fs;

use sealpipe_deployment::CONFIG as DETECTORS;
use sealpipe_deployment::redis::Redis;
use serde_json::{Value, json};

use crate::detectors::Site;
use crate::mock::{Mock, status};
use crate::project::{CONFIG, Project, files_below, ndjson};

const VERIFIED: &str = "complete_chain_verified";

fn site_on(redis: &Redis, wait_secs: u32) -> Site {
    let chain = format!("inputs = [\"app\"]\nwait_secs = {wait_secs}");
    let config = DETECTORS.replace("inputs = [\"app\"]", &chain) + &redis.table("sealpipe");
    Site::with(|_| config + "replica_timeout_secs = 5\n")
}

/// The same config and policies, with an input and a `data_dir` of its own. The site has not run yet.
fn replica_of(site: &Site) -> Project {
    let replica = Project::new("");
    for path in files_below(&site.project.path("")) {
        replica.write(path.file_name().unwrap().to_str().unwrap(), fs::read(&path).unwrap());
    }
    replica
}

fn append<'a>(replica: &Project, events: impl IntoIterator<Item = &'a Value>) {
    let lines = events.into_iter().map(|event| format!("{event}\n"));
    replica.append("in.ndjson", lines.collect::<String>());
}

/// The reason of each distinct finding.
fn reasons(replicas: &[&Project]) -> Vec<String> {
    let findings = replicas.iter().flat_map(|replica| {
        let text = replica.read("findings.ndjson");
        ndjson(&text[..text.rfind('\n').map_or(0, |end| end + 1)])
    });
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let distinct: BTreeSet<_> = findings
        .map(|finding| (text(&finding["reason"]), text(&finding["sealpipe"]["finding_id"])))
        .collect();
    distinct.into_iter().map(|(reason, _)| reason).collect()
}

#[test]
#[ignore = "needs redis-server"]
fn conversations_spread_over_two_replicas_are_each_verified_and_counted_once() {
    let redis = Redis::start();
    let site = site_on(&redis, 600);
    let replicas = [&replica_of(&site), &replica_of(&site)];
    let conversations: Vec<_> = (0..200).map(|n| site.conversation(&n.to_string(), 4)).collect();
    let running = replicas.map(Project::start);
    replicas.iter().for_each(|replica| replica.wait_for_log("loaded"));
    for step in 0..5 {
        for (n, events) in conversations.iter().enumerate() {
            append(replicas[(n + step) % 2], [&events[step]]);
        }
    }
    replicas.iter().for_each(|replica| replica.wait_for_lines("out.ndjson", 500));
    assert_eq!(running.map(|replica| replica.stop()), [0, 0]);
    assert_eq!(reasons(&replicas), [VERIFIED; 200]);
    let written = replicas.map(|replica| replica.events("findings.ndjson").len());
    assert_eq!(written.iter().sum::<usize>(), 200, "nothing of a failed attempt leaves");

    // With an empty cache, the first attempt takes every event for a new one.
    append(&site.project, conversations.iter().flatten());
    site.append(&site.conversation("new", 1));
    let ran = site.project.run_once();
    assert_eq!(ran.count(VERIFIED), Some(1), "{}", ran.stderr);
    assert_eq!(reasons(&[&site.project, replicas[0], replicas[1]]), [VERIFIED; 201]);
}

#[test]
#[ignore = "needs redis-server"]
fn input_waits_out_an_outage_and_stops_at_a_loss() {
    let password = format!("secret-{}", std::process::id());
    let mut redis = Redis::with(&format!("requirepass {password}"));
    let site = site_on(&redis, 600);
    let project = &site.project;
    project.append(CONFIG, format!("password = {password:?}\n"));
    let events = site.conversation("c", 2);
    site.append(&events[..1]);

    redis.kill();
    project.sealpipe(&["validate", CONFIG]).expect(0);
    let running = project.start();
    project.wait_for_log("no answer from Redis");
    redis.restart();
    project.wait_for_lines("out.ndjson", 1);

    redis.kill();
    project.write("stderr.log", "");
    site.append(&events[1..]);
    project.wait_for_log("no answer from Redis");
    assert_eq!(project.events("out.ndjson").len(), 1);
    redis.restart();
    project.wait_for_lines("out.ndjson", 3);
    project.wait_for_lines("findings.ndjson", 1);
    assert_eq!(reasons(&[project]), [VERIFIED]);

    redis.query::<()>(&["FLUSHALL"]).unwrap();
    site.append(&site.conversation("d", 1));
    project.wait_for_log("has lost some or all of the state");
    drop(running);
    project.sealpipe(&["run", CONFIG, "--once"]).expect(2).says("state.accept_loss");
    assert_eq!(project.events("out.ndjson").len(), 3);
    assert!(!project.leaks(&password, &[CONFIG]));
}

#[test]
#[ignore = "needs redis-server"]
fn the_findings_of_a_killed_replica_are_delivered_by_another() {
    let (redis, mock) = (Redis::start(), Mock::start(|_| status(503)));
    let site = site_on(&redis, 600);
    let survivor = replica_of(&site);
    let (file, http) = (
        "type = \"file\"\ninputs = [\"*.findings\"]",
        "type = \"http\"\ninputs = [\"*.findings\"]",
    );
    let config = site.project.read(CONFIG).replace(file, http);
    let uri = format!("uri = {:?}", mock.url());
    site.project.write(CONFIG, config.replace("path = \"findings.ndjson\"", &uri));
    site.append(&site.conversation("c", 2));
    let (killed, _running) = (site.project.start(), survivor.start());
    site.project.wait_until("a delivery that fails", || mock.count() > 0);
    assert!(reasons(&[&survivor]).is_empty());
    drop(killed);
    survivor.wait_for_lines("findings.ndjson", 1);
    assert_eq!(reasons(&[&survivor]), [VERIFIED]);
}

#[test]
#[ignore = "needs redis-server"]
fn once_leaves_open_work_to_a_replica_that_runs_and_closes_it_when_none_does() {
    let redis = Redis::start();
    let site = site_on(&redis, 600);
    let follower = replica_of(&site);
    let running = follower.start();
    follower.wait_for_log("loaded");
    let (completed, never) = (site.conversation("a", 1), site.conversation("b", 1));
    assert_eq!(site.reasons([&completed[1], &never[1]]), [""; 0]);
    append(&follower, [&completed[0]]);
    follower.wait_for_lines("findings.ndjson", 1);
    assert_eq!((running.stop(), reasons(&[&follower])), (0, vec![VERIFIED.into()]));
    let closed = site.run([]);
    assert!(closed.len() == 1 && closed[0].to_string().contains("INSUFFICIENT_DATA"), "{closed:?}");
}

#[test]
#[ignore = "needs redis-server"]
fn only_the_event_that_a_module_fails_on_is_rejected_whatever_was_guessed() {
    let redis = Redis::start();
    let site = site_on(&redis, 600);
    site.project.append(CONFIG, "[limits]\nmodule_memory = \"6 MiB\"\n");
    let events = site.conversation("c", 2);
    site.append([&events[0], &json!({"too_large": "x".repeat(7 << 20)}), &events[1], &events[2]]);
    site.project.run_once();
    assert_eq!(site.project.column("rejected.ndjson", "reason"), ["module_out_of_memory"]);
    assert_eq!(reasons(&[&site.project]), [VERIFIED]);
}

#[test]
fn a_test_of_the_config_uses_a_state_of_its_own() {
    let mock = Mock::start(|_| status(500));
    let site = Site::with(|config| {
        let test = "[[tests]]\nname = \"passes\"\n\
                    inputs = [{ insert_at = \"app\", type = \"log\", log_fields = { n = 1 } }]\n\
                    no_outputs_from = [\"chain.findings\"]\n";
        format!("{config}{test}[state]\ntype = \"redis\"\nurl = \"redis://{}\"\n", mock.address)
    });
    site.project.sealpipe(&["test", CONFIG]).expect(0);
}
