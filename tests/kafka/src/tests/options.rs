use sealpipe_testkit::Rig;
use serde_json::json;

use super::{sink, source};

const LOCAL: &str = "127.0.0.1:1";
const SECRET: &str = "made-up-secret";

#[test]
fn settings_that_would_break_a_promise_are_refused_under_any_name() {
    let rig = Rig::default();
    for (name, value) in [
        ("enable.auto.commit", "true"),
        ("topic.auto.commit.enable", "true"),
        ("enable.auto.offset.store", "1"),
        ("auto.offset.reset", "latest"),
        ("topic.auto.offset.reset", "latest"),
        ("topic.blacklist", "events"),
        ("acks", "1"),
        ("topic.request.required.acks", "0"),
        ("enable.idempotence", "false"),
        ("delivery.report.only.error", "true"),
        ("transactional.id", "a"),
        ("plugin.library.paths", SECRET),
        ("metadata.broker.list", LOCAL),
        ("debug", "all"),
        ("no.such.setting", SECRET),
        ("fetch.min.bytes", SECRET),
    ] {
        let options = json!({"librdkafka_options": {name: value}});
        for error in [source(&rig, LOCAL, options.clone()).err(), sink(&rig, LOCAL, options).err()]
        {
            let error = error.unwrap_or_else(|| panic!("{name} is accepted"));
            assert_eq!(error.key, format!("librdkafka_options.{name}"));
            assert!(!error.to_string().contains(SECRET), "{error}");
        }
    }
}

#[test]
fn a_connection_is_checked_without_being_made() {
    let rig = Rig::default();
    rig.append("empty.pem", SECRET);
    let sasl = json!({"mechanism": "SCRAM-SHA-512", "username": "a", "password": SECRET});
    let native = |options| json!({"librdkafka_options": options});
    for (servers, options, refused) in [
        (" localhost , [::1]:9093,", json!({}), None),
        (LOCAL, native(json!({"acks": "all", "fetch": {"min": {"bytes": 2}}})), None),
        ("kafka.invalid:9093", json!({"tls": {"enabled": true}, "sasl": sasl}), None),
        ("kafka.invalid:9093", native(json!({"security.protocol": "SSL"})), None),
        ("kafka.invalid", json!({"allow_plaintext": true}), None),
        ("localhost,kafka.invalid", json!({}), Some("bootstrap_servers")),
        ("kafka.invalid", json!({"sasl": sasl}), Some("bootstrap_servers")),
        ("", json!({}), Some("bootstrap_servers")),
        (&format!("ssl://a:{SECRET}@localhost:1"), json!({}), Some("bootstrap_servers")),
        (LOCAL, json!({"sasl": {"mechanism": "PLAIN", "password": SECRET}}), Some("sasl")),
        (LOCAL, json!({"tls": {"ca_file": SECRET}}), Some("tls.ca_file")),
        (LOCAL, json!({"tls": {"ca_file": "empty.pem"}}), Some("tls")),
        (LOCAL, json!({"tls": {"crt_file": "empty.pem"}}), Some("tls")),
        (LOCAL, json!({"tls": {"verify_hostname": false}}), Some("tls.verify_hostname")),
        (LOCAL, json!({"socket_timeout_ms": 0}), Some("socket_timeout_ms")),
    ] {
        let errors = [
            source(&rig, servers, options.clone()).err(),
            sink(&rig, servers, options.clone()).err(),
        ];
        for error in errors {
            assert_eq!(error.as_ref().map(|error| &*error.key), refused, "{options} {error:?}");
            assert!(!format!("{error:?}").contains(SECRET), "{error:?}");
        }
    }
    let conflict = sink(&rig, LOCAL, native(json!({"retries": 0}))).err().unwrap();
    assert!(conflict.problem.contains("`retries`"), "{conflict}");
}

#[test]
fn a_source_does_not_read_what_a_sink_of_its_config_writes() {
    let rig = Rig::default();
    let written = [sink(&rig, "LOCALHOST,127.0.0.1:1", json!({})).unwrap().place().unwrap()];
    for (servers, topic, is_apart) in [
        ("localhost:9092", "events", false),
        (LOCAL, "^ev.*", false),
        (LOCAL, "events-raw", true),
        ("127.0.0.1:2", "events", true),
    ] {
        let source = source(&rig, servers, json!({"topics": [topic]})).unwrap();
        assert_eq!(source.check_apart_from(&written).is_ok(), is_apart, "{servers} {topic}");
    }
}
