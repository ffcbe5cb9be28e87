//! The `librdkafka_options` table, less the settings that would break a promise.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use schemars::JsonSchema;
use sealpipe_core::OptionError;
use serde::Deserialize;
use serde_json::Value;

/// Why a setting cannot be chosen, its names, and the values that only say what is so already.
const FIXED: &[(&str, &[&str], &[&str])] = &[
    (
        "offsets would be committed before their events are durable",
        &["enable.auto.commit", "auto.commit.enable", "enable.auto.offset.store"],
        &["false"],
    ),
    ("offsets are kept by the brokers", &["offset.store.method"], &["broker"]),
    ("a topic would be left out without a word", &["topic.blacklist"], &[]),
    ("the source finds the end of a partition itself", &["enable.partition.eof"], &["false"]),
    (
        "events would be acknowledged before every in-sync replica has them",
        &["acks", "request.required.acks"],
        &["all", "-1"],
    ),
    ("a retry could repeat or reorder events", &["enable.idempotence"], &["true"]),
    ("the sink would never hear of a delivery", &["delivery.report.only.error"], &["false"]),
    ("the sink commits no transactions", &["transactional.id"], &[]),
    (
        "it would run code that has not been verified",
        &[
            "plugin.library.paths",
            "ssl.engine.location",
            "ssl.providers",
            "sasl.kerberos.kinit.cmd",
        ],
        &[],
    ),
    ("librdkafka's log can hold credentials, and is never shown", &["debug", "log_level"], &[]),
];

/// Settings that the component has to know of, and the options that set them.
const OWN_OPTIONS: &[(&str, &str)] = &[
    ("auto.commit.interval.ms", "commit_interval_ms"),
    ("auto.offset.reset", "auto_offset_reset"),
    ("bootstrap.servers", "bootstrap_servers"),
    ("delivery.timeout.ms", "message_timeout_ms"),
    ("group.id", "group_id"),
    ("message.timeout.ms", "message_timeout_ms"),
    ("metadata.broker.list", "bootstrap_servers"),
];

/// librdkafka's own settings, by name.
#[derive(Default, Deserialize, JsonSchema)]
pub struct NativeOptions(BTreeMap<String, Value>);

impl NativeOptions {
    pub fn sets(&self, name: &str, value: &str) -> bool {
        self.flattened().iter().any(|setting| (&*setting.0, &*setting.1) == (name, value))
    }

    /// TOML makes tables of a dotted name that has no quotes.
    fn flattened(&self) -> Vec<(String, String)> {
        let mut rest: Vec<_> = self.0.iter().map(|(name, value)| (name.clone(), value)).collect();
        let mut settings = Vec::new();
        while let Some((name, value)) = rest.pop() {
            match value {
                Value::Object(table) => {
                    rest.extend(
                        table.iter().map(|(step, value)| (format!("{name}.{step}"), value)),
                    );
                }
                Value::String(text) => settings.push((name, text.clone())),
                other => settings.push((name, other.to_string())),
            }
        }
        settings
    }

    pub(crate) fn apply(self, client: &mut ClientConfig) -> Result<(), OptionError> {
        self.flattened().into_iter().try_for_each(|(name, value)| set(client, name, value))
    }
}

fn set(client: &mut ClientConfig, name: String, value: String) -> Result<(), OptionError> {
    let key = format!("librdkafka_options.{name}");
    let refuse = |problem: &str, fix: &str| Err(OptionError::new(&key, problem, fix));
    // librdkafka also knows a topic's settings under this prefix.
    let names = [name.as_str(), name.strip_prefix("topic.").unwrap_or(&name)];
    let fixed = FIXED.iter().find(|(_, fixed, _)| names.iter().any(|name| fixed.contains(name)));
    if let Some((why, _, harmless)) = fixed {
        let is_harmless = harmless.contains(&value.to_lowercase().as_str());
        return if is_harmless { Ok(()) } else { refuse(why, "remove it") };
    }
    if let Some((_, option)) = OWN_OPTIONS.iter().find(|(own, _)| names.contains(own)) {
        return refuse("it has an option of its own", &format!("use `{option}`"));
    }
    match ClientConfig::new().set(&name, &value).create_native_config() {
        Ok(_) => {}
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            return refuse("librdkafka has no such setting", "see its CONFIGURATION.md");
        }
        Err(_) => return refuse("librdkafka does not take this value", "see its CONFIGURATION.md"),
    }
    // Under two names, either value might win.
    let name = match names[1] {
        "compression.type" | "compression.codec" => "compression.codec",
        "sasl.mechanisms" => "sasl.mechanism",
        "partitioner" => "partitioner",
        _ => &name,
    };
    client.set(name, value);
    Ok(())
}
