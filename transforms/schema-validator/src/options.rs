//! The module's options, which `docs/modules/schema-validator.md` describes.

use std::fmt;

use serde::Deserialize;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserializer, SeqAccess, Visitor};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Fields that every event must have, such as `event_id` or `usage.input_tokens`. Null counts
    /// as absent.
    pub required: Vec<String>,
    /// Reject an event with a [raw-reasoning key](modules/schema-validator.md#raw-reasoning) at any
    /// depth.
    pub reject_raw_reasoning: bool,
    /// Let a reasoning key pass when its value is `true`, `false` or `null`.
    pub allow_reasoning_flags: bool,
    /// The file of a schema that every event must fit.
    pub schema: Option<String>,
    /// Files, or one folder, of schemas that events choose from.
    pub schemas: Names,
    /// Names of [built-in schemas](modules/schema-validator.md#built-in-schemas) that events choose
    /// from, or `"*"`.
    pub builtin_schemas: Names,
    /// The field that chooses.
    pub schema_field: String,
    /// What `schema_field` is taken to hold when it is absent.
    pub default_schema: Option<serde_json::Value>,
    /// For an event that chooses no schema. `"keep"` passes it on.
    pub unknown_schema: UnknownSchema,
    /// Apply schemas to this field, of any type, rather than to the event. `schema_field` is then
    /// inside it.
    pub target_field: Option<String>,
    /// A folder of more files that `$ref` may reach.
    pub ref_dir: Option<String>,
    /// The URI that `ref_dir` is a copy of, such as `"https://example.com/schemas/"`.
    pub ref_base_uri: Option<String>,
    /// For a schema with no `$schema`.
    pub draft: Draft,
    /// Whether `format` is checked. Draft 7 checks it, and 2020-12 does not. Default: by draft.
    pub validate_formats: Option<bool>,
    /// The signed [bounds](modules/schema-validator.md#security-events) of security events.
    pub policy: Option<String>,
    /// For a security event that lacks its chain of custody.
    pub missing_custody: MissingCustody,
    /// Rewrite security events in their [normal form](modules/schema-validator.md#security-events).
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
#[cfg_attr(test, derive(schemars::JsonSchema, serde::Serialize))]
#[serde(rename_all = "snake_case")]
pub enum UnknownSchema {
    Reject,
    Keep,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[cfg_attr(test, derive(schemars::JsonSchema, serde::Serialize))]
#[serde(rename_all = "snake_case")]
pub enum MissingCustody {
    /// Keep the event, and raise an alert.
    Alert,
    /// Reject it, and raise the alert too.
    Reject,
}

#[derive(Clone, Copy, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema, serde::Serialize))]
pub enum Draft {
    #[serde(rename = "2020-12")]
    V202012,
    #[serde(rename = "draft-07", alias = "draft7", alias = "7")]
    #[cfg_attr(test, schemars(extend("aliases" = ["draft7", "7"])))]
    V7,
}

/// One string, or a list of them.
#[derive(Default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(with = "serde_json::Value"))]
#[cfg_attr(test, schemars(extend("type" = ["string", "array"], "items" = {"type": "string"})))]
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
