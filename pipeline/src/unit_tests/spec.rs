//! The `[[tests]]` of a config, which `docs/testing.md` describes.

use std::path::PathBuf;

use sealpipe_core::OptionError;
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UnitTest {
    pub name: String,
    pub inputs: Vec<Input>,
    #[serde(default)]
    pub outputs: Vec<Expected>,
    #[serde(default)]
    pub no_outputs_from: Vec<String>,
    /// Text of the inputs that must reach no sink.
    #[serde(default)]
    pub must_not_contain: Vec<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// A source or a transform.
    pub insert_at: String,
    #[serde(default)]
    pub events: Vec<Event>,
    /// One event, as Vector's tests write it.
    pub log_fields: Option<Map<String, Value>>,
    #[serde(rename = "type")]
    _kind: Option<InputKind>,
    /// A file of events.
    pub file: Option<PathBuf>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
enum InputKind {
    Log,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "not an event, expected a table, or a string of JSON")]
pub enum Event {
    Fields(Map<String, Value>),
    Text(String),
}

/// With no condition, there must be at least one event.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expected {
    /// An output, as `inputs` would name it, or a sink.
    pub extract_from: String,
    pub count: Option<usize>,
    /// All the events in order, each with at least these fields.
    pub events: Option<Vec<Event>>,
    /// Whether they must have no other fields.
    #[serde(default)]
    pub exact: bool,
    /// Fields that each event has, by name or JSON Pointer.
    #[serde(default)]
    pub present: Vec<String>,
    /// Fields that no event has.
    #[serde(default)]
    pub absent: Vec<String>,
    /// Text of the inputs that this output must not hold.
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
