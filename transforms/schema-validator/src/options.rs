//! The module's options, which `docs/modules/schema-validator.md` describes.

use std::fmt;

use serde::Deserialize;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserializer, SeqAccess, Visitor};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Fields that every event must have, as dotted paths. Null counts as absent.
    pub required: Vec<String>,
    /// Whether to reject an event with a raw-reasoning key at any depth.
    pub reject_raw_reasoning: bool,
    /// Whether such a key passes when its value is true, false or null.
    pub allow_reasoning_flags: bool,
    /// The file of a schema that every event must fit.
    pub schema: Option<String>,
    /// Files, or a folder, of schemas that events choose from by `schema_field`.
    pub schemas: Names,
    /// Built-in schemas that events choose from too.
    pub builtin_schemas: Names,
    pub schema_field: String,
    /// What `schema_field` is taken to hold when it is absent.
    pub default_schema: Option<serde_json::Value>,
    pub unknown_schema: UnknownSchema,
    /// The field that schemas apply to, in place of the whole event.
    pub target_field: Option<String>,
    /// A folder of more files that `$ref` may reach.
    pub ref_dir: Option<String>,
    /// The URI that `ref_dir` is a copy of.
    pub ref_base_uri: Option<String>,
    /// For a schema with no `$schema`.
    pub draft: Draft,
    /// Whether `format` is checked. If unset, it is in draft 7 and is not in 2020-12.
    pub validate_formats: Option<bool>,
    /// The signed bounds of the security event.
    pub policy: Option<String>,
    pub missing_custody: MissingCustody,
    /// Whether to rewrite a security event in its normal form.
    pub normalize: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            required: Vec::new(),
            reject_raw_reasoning: true,
            allow_reasoning_flags: false,
            schema: None,
            schemas: Names::default(),
            builtin_schemas: Names::default(),
            schema_field: "schema_version".into(),
            default_schema: None,
            unknown_schema: UnknownSchema::Reject,
            target_field: None,
            ref_dir: None,
            ref_base_uri: None,
            draft: Draft::V202012,
            validate_formats: None,
            policy: None,
            missing_custody: MissingCustody::Alert,
            normalize: false,
        }
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum UnknownSchema {
    Reject,
    Keep,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum MissingCustody {
    /// Keep the event, and raise an alert.
    Alert,
    /// Reject it, and raise the alert too.
    Reject,
}

#[derive(Clone, Copy, Deserialize)]
pub enum Draft {
    #[serde(rename = "2020-12")]
    V202012,
    #[serde(rename = "draft-07", alias = "draft7", alias = "7")]
    V7,
}

/// One string, or a list of them.
#[derive(Default)]
pub struct Names(pub Vec<String>);

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Names {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string or a list of strings")
    }

    fn visit_str<E>(self, name: &str) -> Result<Self, E> {
        Ok(Self(vec![name.into()]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Self, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(names)).map(Self)
    }
}
