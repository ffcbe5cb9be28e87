use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
pub struct Case {
    pub name: String,
    pub input: Value,
    pub expected: Value,
    quirk: Option<String>,
    differs: Option<String>,
}

impl Case {
    pub fn parse(line: &str) -> serde_json::Result<Self> {
        serde_json::from_str(line)
    }

    /// The reference code contradicts the control, and the expected result follows the control.
    pub fn follows_prose(&self) -> bool {
        self.differs.is_some()
    }

    /// The expected result rests on leniency in the reference code, so refusing the input passes too.
    pub fn may_be_refused(&self) -> bool {
        self.quirk.is_some()
    }
}

/// A field that holds text as `name`, or bytes that are not UTF-8 as `name_b64`.
pub fn bytes(object: &Value, name: &str) -> anyhow::Result<Vec<u8>> {
    match object[name].as_str() {
        Some(text) => Ok(text.into()),
        None => Ok(BASE64_STANDARD.decode(
            object[format!("{name}_b64")].as_str().with_context(|| format!("no `{name}`"))?,
        )?),
    }
}
