//! The transform's options.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::rules::{Action, Spec};

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// The built-in rules.
    pub profile: Profile,
    /// What becomes of prompts and replies.
    pub content: Content,
    /// A rule file, or a list of them. Their rules come after `rule` and before the profile's.
    #[cfg_attr(test, schemars(with = "serde_json::Value"))]
    #[cfg_attr(test, schemars(extend("type" = ["string", "array"], "items" = {"type": "string"})))]
    #[serde(rename = "rules")]
    _files: Option<IgnoredAny>,
    /// Rules written in the config, as `[[transforms.NAME.rule]]`.
    pub rule: Vec<Spec>,
    /// Ids of rules to turn on. `phone` also stands for `phone.number` and `phone.field`.
    pub enable: Vec<String>,
    /// Ids of rules to turn off.
    pub disable: Vec<String>,
    /// Another action for a rule, which also turns it on: `actions.email = "pseudonym"`.
    pub actions: BTreeMap<String, Action>,
    /// Paths of fields to replace by [evidence fields](modules/redactor.md#digests-and-pseudonyms).
    pub evidence: Vec<String>,
    /// The length of a redacted preview beside each digest, up to 4096.
    pub preview_chars: usize,
    /// Emit each hit's rule, action and path on the output `explain`.
    pub explain: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema, serde::Serialize))]
#[serde(rename_all = "kebab-case")]
pub enum Profile {
    #[default]
    Default,
    /// The reference rules of AID-D-005.001-G001.
    RecursiveV2,
    /// Only the user's rules.
    None,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema, serde::Serialize))]
#[serde(rename_all = "kebab-case")]
pub enum Content {
    #[default]
    Digest,
    /// They stay readable, and are scrubbed in place.
    Keep,
}

impl Profile {
    /// The names and texts of its rule files, in order of precedence.
    pub fn files(self) -> &'static [(&'static str, &'static str)] {
        macro_rules! files {
            ($($name:literal),*) => { &[$(($name, include_str!(concat!("../rules/", $name)))),*] };
        }
        match self {
            Self::Default => files![
                "structure.toml",
                "reasoning.toml",
                "secret-names.toml",
                "secret-shapes.toml",
                "secret-contexts.toml",
                "content.toml",
                "personal.toml"
            ],
            Self::RecursiveV2 => files!["recursive-v2.toml"],
            Self::None => &[],
        }
    }
}
