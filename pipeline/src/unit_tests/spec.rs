//! The `[[tests]]` of a config, which `docs/testing.md` describes.

use std::path::PathBuf;

use schemars::JsonSchema;
use sealpipe_core::OptionError;
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UnitTest {
    /// Shown in the results.
    pub name: String,
    /// Sent in order, each after the one before is delivered. Then the input ends, as with `run
    /// --once`.
    pub inputs: Vec<Input>,
    /// What must come out.
    #[serde(default)]
    pub outputs: Vec<Expected>,
    /// Outputs or sinks that must get nothing.
    #[serde(default)]
    pub no_outputs_from: Vec<String>,
    /// Strings that must reach no sink, stored rejects and alerts included. Keys and nested JSON
    /// escapes are searched too.
    #[serde(default)]
    pub must_not_contain: Vec<String>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// A transform or a source. A source applies its `decoding`, `source_key` and `offset_key`, and
    /// rejects bad lines.
    pub insert_at: String,
    /// Tables, or strings for exact text. Use a string for JSON with a null, or for a plain line.
    #[serde(default)]
    pub events: Vec<Event>,
    /// One event, as in Vector's tests. A dotted key in quotes is one key.
    pub log_fields: Option<Map<String, Value>>,
    /// Accepted so that Vector's tests carry over.
    #[serde(rename = "type")]
    _kind: Option<InputKind>,
    /// A file with one event a line or, if it ends in `.json`, with JSON objects or an array of
    /// them.
    pub file: Option<PathBuf>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum InputKind {
    Log,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "not an event, expected a table, or a string of JSON")]
pub enum Event {
    Fields(Map<String, Value>),
    Text(String),
}

/// With no condition, there must be at least one event.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expected {
    /// An output (`NAME`, `NAME.dropped`, `NAME.findings`, `NAME.alerts`) or a sink.
    pub extract_from: String,
    /// The number of events. With neither this nor `events`, there must be at least one.
    pub count: Option<usize>,
    /// All the events, in order. Each must have the fields given, at any depth, and may have
    /// others.
    pub events: Option<Vec<Event>>,
    /// If `true`, it may have no others.
    #[serde(default)]
    pub exact: bool,
    /// Fields that every event has, by name or JSON Pointer.
    #[serde(default)]
    pub present: Vec<String>,
    /// Fields that no event has.
    #[serde(default)]
    pub absent: Vec<String>,
    /// Strings that this output must not hold.
    #[serde(default)]
    pub must_not_contain: Vec<String>,
}

impl UnitTest {
    /// Each planted string, with its key in the config.
    pub fn secrets(&self) -> impl Iterator<Item = (String, &str)> {
        let nested = self.outputs.iter().enumerate();
        let nested =
            nested.map(|(at, output)| (format!("outputs[{at}]."), &output.must_not_contain));
        [(String::new(), &self.must_not_contain)].into_iter().chain(nested).flat_map(
            |(table, list)| {
                let keyed =
                    move |(at, text): (usize, _)| (format!("{table}must_not_contain[{at}]"), text);
                list.iter().map(String::as_str).enumerate().map(keyed)
            },
        )
    }

    /// Refuses a test that could not fail.
    pub fn check(&self) -> Result<(), OptionError> {
        if self.inputs.is_empty() {
            return Err(OptionError::new("inputs", "it is empty", "add a [[tests.inputs]] table"));
        }
        if self.outputs.is_empty()
            && self.no_outputs_from.is_empty()
            && self.must_not_contain.is_empty()
        {
            let fix = "add `outputs`, `no_outputs_from` or `must_not_contain`";
            return Err(OptionError::new("", "the test checks nothing", fix));
        }
        Ok(())
    }
}

impl Event {
    pub fn text(&self) -> String {
        match self {
            Self::Fields(fields) => Value::from(fields.clone()).to_string(),
            Self::Text(text) => text.clone(),
        }
    }
}
