//! The transform's options.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::rules::{Action, Spec};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    pub profile: Profile,
    pub content: Content,
    /// Rule files, which the host reads. Their rules come after `rule` and before the profile's.
    #[serde(rename = "rules")]
    _files: Option<IgnoredAny>,
    /// Rules written in the config itself.
    pub rule: Vec<Spec>,
    /// Ids of rules to turn on.
    pub enable: Vec<String>,
    /// Ids of rules to turn off.
    pub disable: Vec<String>,
    /// Other actions for rules, by id. It also turns them on.
    pub actions: BTreeMap<String, Action>,
    /// Paths of fields to replace by evidence fields, such as `request_hmac_sha256`.
    pub evidence: Vec<String>,
    /// The length of the redacted preview beside each digest. With 0 there is none.
    pub preview_chars: usize,
    /// Whether to emit a record of each hit on the output `explain`.
    pub explain: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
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
#[serde(rename_all = "kebab-case")]
pub enum Content {
    #[default]
    Digest,
    /// The profile's content rules are off, so content is scrubbed in place.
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
