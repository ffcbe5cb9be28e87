//! Replicas of `examples/scaling`, on a Kafka topic and a real Redis.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use jiff::Timestamp;
use rdkafka::Message;
use sealpipe_deployment::gates::decision;
use sealpipe_deployment::redis::Redis;
use sealpipe_kafka_tests::{Broker, TOPIC};
use sealpipe_producer::{Decision, Verdict};
use serde_json::{Value, json};

use crate::detectors::{Site, edited};
use crate::project::{CONFIG, Project, Ran, Running, ndjson, repository};

const PARTITIONS: i32 = 6;
const PASSWORD: &str = "made-up";
/// Show what each replica did.
const OWN_FILES: &str = r#"
[sinks.own_events]
type = "file"
inputs = ["redact"]
path = "out.ndjson"

[sinks.own_findings]
type = "file"
inputs = ["*.findings"]
path = "findings.ndjson"
"#;

struct Cluster {
    site: Site,
    broker: Broker,
    redis: Redis,
    sent: Vec<Value>,
}

fn example() -> String {
    fs::read_to_string(repository().join("examples/scaling/sealpipe.toml")).unwrap()
}

fn command(site: &Site, project: &Project, arguments: &[&str]) -> std::process::Command {
    let mut command = project.command(arguments);
    command.env("POLICIES", site.project.path("")).env("DATA_DIR", "data");
    command.env("API_ADDRESS", "127.0.0.1:0").env("REDACTION_KEY", "k".repeat(32));
    command.env("KAFKA_PASSWORD", PASSWORD).env("REDIS_PASSWORD", PASSWORD);
    command
}

fn site() -> Site {
    let site = Site::new();
    site.keys.sign_gate_policy(json!({}));
    site
}

impl Cluster {
    /// Starts the example, less the TLS and SASL that these brokers lack.
    fn start(&self, source_options: &str, edits: &[(&str, &str)], flags: &[&str]) -> Replica {
        let source = format!("topics = [{TOPIC:?}]\nsession_timeout_ms = 6000\n{source_options}");
        let config = example().replace(r#"topics = ["ai-events"]"#, &source) + OWN_FILES;
        let lines =
            config.lines().filter(|line| !line.starts_with("tls") && !line.starts_with("sasl"));
        let config = lines.collect::<Vec<_>>().join("\n");
        let project =
            Project::new(&edits.iter().fold(config, |all, (old, new)| all.replace(old, new)));
        let mut command = command(&self.site, &project, &[&["run", CONFIG], flags].concat());
        command.env("KAFKA_SERVERS", &self.broker.servers).env("REDIS_URL", self.redis.url());
        Replica { running: project.spawn(command), project }
    }

    /// 12 sessions with three denials, 12 with two, and 12 conversations, of which 4 have a changed turn.
    fn traffic(&self, name: &str) -> Vec<Vec<Value>> {
        let denials = |session_id: String, count| -> Vec<_> {
            let denial = |second: i64| Decision {
                verdict: Verdict::Deny,
                observed_at: Timestamp::from_second(1_750_000_000 + second).ok(),
                session_id: &session_id,
                user_id: None,
                ..decision()
            };
            (0..count)
                .map(|n| json!({"jws": denial(n).sign(&self.site.keys.gates).unwrap()}))
                .collect()
        };
        let story = |n| {
            let mut turns = self.site.conversation(&format!("{name}-{n}"), 3);
            if n % 3 == 0 {
                turns[1] = edited(&turns[1], "/content", "changed");
            }
            [denials(format!("burst-{name}-{n}"), 3), denials(format!("calm-{name}-{n}"), 2), turns]
        };
        (0..12).flat_map(story).collect()
    }

    /// Numbers the events, and deals them out to the partitions.
    fn send<'a>(&mut self, events: impl IntoIterator<Item = &'a Value>) {
        let first = self.sent.len();
        for event in events {
            let mut event = event.clone();
            event["n"] = self.sent.len().into();
            self.sent.push(event);
        }
        self.broker.produce(self.sent[first..].iter().map(Value::to_string));
    }

    fn topic(&self, name: &str) -> Vec<Value> {
        let messages = self.broker.messages(name);
        messages.iter().map(|one| serde_json::from_slice(one.payload().unwrap()).unwrap()).collect()
    }
}

struct Replica {
    running: Running,
    project: Project,
}

impl Replica {
    /// Whole lines only, since it may be writing or have been killed.
    fn wrote(&self, name: &str) -> Vec<Value> {
        let text = self.project.read(name);
        ndjson(&text[..text.rfind('\n').map_or(0, |end| end + 1)])
    }

    fn has_partitions(&self, count: usize) -> bool {
        let log = self.project.read("stderr.log");
        log.rsplit_once("partitions=").is_some_and(|(_, rest)| rest.starts_with(&count.to_string()))
    }
}

/// What the distinct findings say. Which denial of a burst carries its finding depends on the order.
fn distinct(findings: &[Value]) -> Vec<String> {
    let gist = |finding: &Value| match finding.get("session_id") {
        Some(session) => format!("{session} {} {}", finding["reason"], finding["findings"]),
        None => format!("{} {}", finding["reason"], finding["sealpipe"]["finding_id"]),
    };
    let by_id: BTreeMap<_, _> =
        findings.iter().map(|one| (one["sealpipe"]["finding_id"].as_str(), gist(one))).collect();
    let mut gists: Vec<_> = by_id.into_values().collect();
    gists.sort();
    gists
}

fn replicas_find_what_one_process_does(broker: Broker) {
    ["redacted", "findings"].iter().for_each(|topic| broker.create_topic(topic));
    let redis = Redis::with(&format!("requirepass {PASSWORD}"));
    let mut cluster = Cluster { site: site(), broker, redis, sent: Vec::new() };
    // The victim never commits while it runs, so all that it has handled is handled again.
    let options = ["", "", "commit_interval_ms = 3600000"];
    let [first, second, victim] = options.map(|options| cluster.start(options, &[], &[]));
    let three = [&first, &second, &victim];
    first.project.wait_until("even shares", || three.iter().all(|one| one.has_partitions(2)));

    let early = cluster.traffic("early");
    let mut events: Vec<_> = early.iter().flatten().collect();
    fastrand::Rng::with_seed(1).shuffle(&mut events);
    cluster.send(events);
    let delivered = || three.iter().map(|one| one.wrote("out.ndjson").len()).sum::<usize>();
    first.project.wait_until("the early events", || delivered() >= cluster.sent.len());

    // Each of these begins before the kill, and ends after it.
    let late = cluster.traffic("late");
    cluster.send(late.iter().map(|story| &story[0]));
    let seen_by_victim = victim.wrote("findings.ndjson");
    drop(victim.running);
    cluster.send(late.iter().map(|story| &story[1]));
    let newcomer = cluster.start("", &[], &[]);
    newcomer.project.wait_until("a share", || newcomer.has_partitions(2));
    cluster.send(late.iter().flat_map(|story| &story[2..]));
    let all = cluster.sent.len();
    first.project.wait_until("the last commit", || cluster.broker.committed() == Some(all as i64));

    let sessions = |findings: &[Value]| -> BTreeSet<_> {
        findings.iter().filter_map(|one| one["session_id"].as_str().map(String::from)).collect()
    };
    assert!(!newcomer.wrote("out.ndjson").is_empty());
    let shares = [first.wrote("findings.ndjson"), second.wrote("findings.ndjson"), seen_by_victim];
    assert_eq!([first, second, newcomer].map(|replica| replica.running.stop()), [0; 3]);

    let (events, findings) = (cluster.topic("redacted"), cluster.topic("findings"));
    let numbers: BTreeSet<_> = events.iter().map(|event| event["n"].as_u64().unwrap()).collect();
    assert_eq!(numbers, (0..all as u64).collect());

    let bursts: Vec<_> =
        findings.iter().filter(|one| one["findings"][0] == "deny_burst").cloned().collect();
    let bursts = sessions(&bursts);
    assert!(bursts.len() == 24 && bursts.iter().all(|id| id.starts_with("burst")), "{bursts:?}");
    let is_spread = |id| shares.iter().all(|share| sessions(share).contains(id));
    assert!(bursts.iter().any(is_spread), "a burst had a denial at each of the three");

    let apart =
        [("group_id = \"", "group_id = \"one-"), ("[state]", "[state]\nkey_prefix = \"one\"")];
    let mut alone = cluster.start("", &apart, &["--once"]);
    assert!(alone.running.0.wait().unwrap().success(), "{}", alone.project.read("stderr.log"));
    assert_eq!(alone.wrote("out.ndjson").len(), all);
    let found = distinct(&findings);
    assert_eq!(found, distinct(&alone.wrote("findings.ndjson")));
    assert_eq!(found.iter().filter(|gist| gist.contains("complete_chain_verified")).count(), 16);
}

#[test]
#[ignore = "needs redis-server"]
fn a_kill_and_a_newcomer_change_no_finding_on_the_mock() {
    replicas_find_what_one_process_does(Broker::mock(PARTITIONS));
}

#[test]
#[ignore = "needs redis-server and tansu"]
fn a_kill_and_a_newcomer_change_no_finding_on_tansu() {
    replicas_find_what_one_process_does(Broker::tansu(PARTITIONS));
}

#[test]
fn the_configs_of_the_example_and_of_the_packages_are_valid() {
    let site = site();
    for path in ["examples/scaling", "packaging", "packaging/kubernetes"] {
        let project = Project::new(
            &fs::read_to_string(repository().join(path).join("sealpipe.toml")).unwrap(),
        );
        let mut command = command(&site, &project, &["validate", CONFIG]);
        command.env("KAFKA_SERVERS", "127.0.0.1:1").env("REDIS_URL", "rediss://127.0.0.1:1");
        Ran::from(command.env("INGEST_TOKEN", "t".repeat(16)).output().unwrap()).expect(0);
    }
}

#[test]
fn a_rejected_message_says_where_it_was_and_is_replayed_without_the_broker() {
    let broker = Broker::mock(1);
    let large = json!({"n": 1, "api_key": "x".repeat(100)}).to_string();
    broker.produce([r#"{"n":0}"#, &large, r#"{"n":2}"#]);
    let config = format!(
        r#"sources.bus = {{ type = "kafka", bootstrap_servers = "{}", group_id = "g", topics = ["{TOPIC}"], offset_key = "at", max_line_bytes = 50 }}
        transforms.redact = {{ type = "redactor", inputs = ["bus"] }}
        sinks.out = {{ type = "file", inputs = ["redact"], path = "out.ndjson" }}
        sinks.rejects = {{ type = "file", inputs = ["*.dropped"], path = "rejected.ndjson" }}"#,
        broker.servers
    );
    let project = Project::new(&config);
    project.run_once();
    drop(broker);
    let origin = json!({"source": "bus", "topic": TOPIC, "partition": 0, "offset": 1});
    assert_eq!(project.column("rejected.ndjson", "origin"), [origin]);
    project.write(CONFIG, config.replace("= 50", "= 500"));
    project.sealpipe(&["replay", CONFIG, "rejected.ndjson"]).expect(0);
    assert_eq!(project.column("out.ndjson", "at"), [0, 2, 1]);
    assert!(!project.leaks(&"x".repeat(100), &[]));
}

#[test]
fn detectors_with_a_state_of_their_own_wait_while_the_partitions_are_shared() {
    let broker = Broker::mock(2);
    let kafka = format!(
        "type = \"kafka\"\nbootstrap_servers = {:?}\ngroup_id = \"g\"\ntopics = [{TOPIC:?}]\nsession_timeout_ms = 6000",
        broker.servers
    );
    let with_kafka =
        |config: &str| config.replace("type = \"file\"\ninclude = [\"in.ndjson\"]", &kafka);
    let [site, other] = [(); 2].map(|()| Site::with(with_kafka));
    let (running, other_running) = (site.project.start(), other.project.start());
    [&site, &other].iter().for_each(|one| one.project.wait_for_log("partitions=1"));
    broker.produce(site.conversation("c", 3).iter().map(Value::to_string));
    [&site, &other].iter().for_each(|one| one.project.wait_for_log("run a single member"));
    assert_eq!((other_running.stop(), &*other.project.read("out.ndjson")), (0, ""));
    site.project.wait_for_lines("findings.ndjson", 1);
    assert_eq!(running.stop(), 0);
    assert_eq!(site.project.column("findings.ndjson", "reason")[0], "complete_chain_verified");
}
