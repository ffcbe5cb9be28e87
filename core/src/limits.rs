//! The `[limits]` table, and sizes as a config writes them.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::OptionError;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// A longer event is rejected. At most 64 MiB.
    pub max_event_bytes: ByteSize,
    /// An event whose arrays and objects nest deeper is rejected. At most 1024.
    pub max_depth: usize,
    /// For each instance of a module.
    pub module_memory: ByteSize,
    /// For each call of a module.
    pub module_timeout_secs: f64,
    /// Events that a module may fail on in a row before input pauses. A timeout counts as eight.
    pub module_failures_in_a_row: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_event_bytes: ByteSize(8 << 20),
            max_depth: 128,
            module_memory: ByteSize(256 << 20),
            module_timeout_secs: 5.0,
            module_failures_in_a_row: 32,
        }
    }
}

impl Limits {
    /// Leaves room for a reject record, which holds its event in base64, within the index's own limit.
    pub const LARGEST_EVENT: usize = 64 << 20;

    pub fn check(&self) -> Result<(), OptionError> {
        let bounds = [
            (
                "max_event_bytes",
                (2..=Self::LARGEST_EVENT).contains(&self.max_event_bytes.bytes()),
                "2 to \"64 MiB\"",
            ),
            ("max_depth", (1..=1024).contains(&self.max_depth), "1 to 1024"),
            (
                "module_memory",
                (4 << 20..=4 << 30).contains(&self.module_memory.0),
                "\"4 MiB\" to \"4 GiB\"",
            ),
            (
                "module_timeout_secs",
                (0.1..=3600.0).contains(&self.module_timeout_secs),
                "0.1 to 3600",
            ),
        ];
        match bounds.into_iter().find(|(_, holds, _)| !holds) {
            Some((key, _, range)) => {
                Err(OptionError::new(key, "out of range", format!("use a value from {range}")))
            }
            None => Ok(()),
        }
    }

    pub fn module_timeout(&self) -> Duration {
        Duration::from_secs_f64(self.module_timeout_secs)
    }
}

/// A number of bytes, written as an integer or as a string such as `"8 MiB"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

impl ByteSize {
    pub fn bytes(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bytesize::ByteSize(self.0).fmt(f)
    }
}

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let size = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => {
                text.parse().ok().map(|size: bytesize::ByteSize| size.0)
            }
            other => other.as_u64(),
        };
        size.map(Self).ok_or_else(|| {
            de::Error::custom("not a size, expected a number of bytes or a string like \"8 MiB\"")
        })
    }
}

/// Exactly, in the largest unit that allows it.
impl Serialize for ByteSize {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let units = [("GiB", 30), ("MiB", 20), ("KiB", 10)];
        match units.iter().find(|(_, bits)| self.0 > 0 && self.0.trailing_zeros() >= *bits) {
            Some((unit, bits)) => format!("{} {unit}", self.0 >> bits).serialize(serializer),
            None => self.0.serialize(serializer),
        }
    }
}

impl JsonSchema for ByteSize {
    fn schema_name() -> Cow<'static, str> {
        "ByteSize".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let pattern = r"^[0-9.]+\s*[A-Za-z]*$";
        json_schema!({"title": "size", "type": ["integer", "string"], "minimum": 0, "pattern": pattern})
    }
}
