//! The `topics` option: names and patterns.

use anyhow::Context;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode;
use regex_automata::meta::Regex;
use sealpipe_core::OptionError;
use sealpipe_core::own_output::{Place, Topic};
use sealpipe_kafka::{Problem, check_topic};

use super::offsets::{LOOKUP_TIMEOUT, PartitionId};

pub struct Topics(Vec<(String, Option<Regex>)>);

impl Topics {
    pub fn new(list: Vec<String>) -> Result<Self, OptionError> {
        if list.is_empty() {
            return Err(OptionError::new("topics", "the list is empty", "name a topic"));
        }
        let mut topics = Vec::new();
        for (index, text) in list.into_iter().enumerate() {
            let key = format!("topics[{index}]");
            let pattern = text.starts_with('^').then(|| Regex::new(&text).ok());
            match pattern {
                None => check_topic(&key, &text)?,
                Some(None) => {
                    return Err(OptionError::new(key, "not a regular expression", "correct it"));
                }
                Some(Some(_)) => {}
            }
            // librdkafka refuses a subscription that names a topic twice.
            if topics.iter().all(|(known, _)| *known != text) {
                topics.push((text, pattern.flatten()));
            }
        }
        Ok(Self(topics))
    }

    pub fn subscription(&self) -> Vec<&str> {
        self.0.iter().map(|(text, _)| text.as_str()).collect()
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, pattern)| pattern.is_none()).map(|(name, _)| name.as_str())
    }

    fn has_patterns(&self) -> bool {
        self.0.iter().any(|(_, pattern)| pattern.is_some())
    }

    /// No pattern matches the brokers' own topics.
    fn includes(&self, topic: &str) -> bool {
        self.0.iter().any(|(name, pattern)| match pattern {
            Some(pattern) => !topic.starts_with("__") && pattern.is_match(topic),
            None => name == topic,
        })
    }

    /// All that the group reads.
    pub fn partitions<C: ConsumerContext>(
        &self,
        client: &BaseConsumer<C>,
    ) -> anyhow::Result<Vec<PartitionId>> {
        let mut partitions = Vec::new();
        for name in self.names().map(Some).chain(self.has_patterns().then_some(None)) {
            let metadata = client.fetch_metadata(name, LOOKUP_TIMEOUT).map_err(Problem::from);
            let metadata = metadata.context("cannot reach the brokers")?;
            for topic in metadata.topics().iter().filter(|topic| self.includes(topic.name())) {
                let name = topic.name();
                if let Some(error) = topic.error() {
                    return Err(Problem(error.into())).context(format!("cannot read `{name}`"));
                }
                partitions.extend(topic.partitions().iter().map(|one| (name.to_owned(), one.id())));
            }
        }
        if partitions.is_empty() {
            return Err(Problem(RDKafkaErrorCode::UnknownTopic))
                .context("nothing matches `topics`");
        }
        partitions.sort();
        partitions.dedup();
        Ok(partitions)
    }

    pub fn check_apart_from(
        &self,
        written: &[Place],
        is_same_cluster: impl Fn(&Topic) -> bool,
    ) -> Result<(), OptionError> {
        written.iter().try_for_each(|place| match place {
            Place::Topic(topic) if self.includes(&topic.name) && is_same_cluster(topic) => {
                let name = &topic.name;
                Err(OptionError::new(
                    "topics",
                    format!("this pipeline writes to `{name}`, so it would read its own output"),
                    "use different topics, or run the writer and the reader as two pipelines",
                ))
            }
            _ => Ok(()),
        })
    }
}
