//! How long evidence is kept: the signed policy, and the label that it gives each event.
//!
//! A class that the policy does not know is kept as long as its longest, since too short a
//! retention cannot be mended later.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use sealpipe_json::{DocumentBuf, Indexer, Value};
use sealpipe_policy::{Digest, VerifiedDocument};
use serde::{Deserialize, Serialize};

const SCHEMA: &str = "sealpipe.retention_policy.v1";
const MAX_CLASSES: usize = 16;
const MAX_DAYS: u32 = 36_500;
const HELD_CLASS: &str = "legal_hold";

pub struct RetentionPolicy {
    version: String,
    digest: Digest,
    /// Shortest first.
    classes: Vec<(String, u32)>,
    default_class: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Members {
    schema_version: String,
    policy_version: String,
    default_class: String,
    retention_days: BTreeMap<String, u32>,
}

/// Events share a segment only if they share this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label<'a> {
    pub class: &'a str,
    pub legal_hold: bool,
}

/// The terms on which one segment is kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retention {
    pub class: String,
    pub legal_hold: bool,
    pub retain_until: Timestamp,
    /// As long as the longest class, so that the chain outlasts every segment in it.
    pub manifest_retain_until: Timestamp,
    pub policy_version: String,
    pub policy_digest: Digest,
}

impl RetentionPolicy {
    pub const SHAPE: &str = "`schema_version` (sealpipe.retention_policy.v1), `policy_version`, \
                             `default_class`, and `retention_days` with the days of each class";

    pub fn of(document: &VerifiedDocument) -> Result<Self, String> {
        Self::parse(document.bytes())
    }

    pub(crate) fn parse(signed: &[u8]) -> Result<Self, String> {
        let text = signed.strip_prefix("\u{feff}".as_bytes()).unwrap_or(signed);
        // Serde alone would take a list for an object, and the last of two classes with one name.
        let is_strict = DocumentBuf::default()
            .push_with(&mut Indexer::new(8), 1 << 20, |copy| copy.extend(text));
        is_strict.map_err(|error| error.to_string())?;
        let members: Members = serde_json::from_slice(text).map_err(|error| error.to_string())?;
        let mut classes = Vec::from_iter(members.retention_days);
        classes.sort_by_key(|(_, days)| *days);
        if members.schema_version != SCHEMA || members.policy_version.is_empty() {
            return Err("it has another `schema_version`, or an empty `policy_version`".into());
        }
        if classes.len() > MAX_CLASSES
            || classes.iter().any(|(_, days)| !(1..=MAX_DAYS).contains(days))
        {
            return Err(format!("it may have {MAX_CLASSES} classes, each of 1 to {MAX_DAYS} days"));
        }
        let policy = Self {
            version: members.policy_version,
            digest: Digest::of(signed),
            classes,
            default_class: 0,
        };
        policy
            .with_default_class(&members.default_class)
            .ok_or("`default_class` is not in `retention_days`".into())
    }

    /// `None` if the policy has no such class.
    pub fn with_default_class(self, name: &str) -> Option<Self> {
        Some(Self {
            default_class: self.classes.iter().position(|(class, _)| class == name)?,
            ..self
        })
    }

    pub fn label(&self, event: Value<'_>) -> Label<'_> {
        let named = event.get("retention_class").filter(|class| !class.is_null());
        let (class, _) = match named {
            Some(named) => self.class(|class| named.is(class)),
            None => &self.classes[self.default_class],
        };
        Label {
            class,
            legal_hold: has_hold_flag(event) || named.is_some_and(|named| named.is(HELD_CLASS)),
        }
    }

    /// The terms for what is stored now.
    pub fn terms(&self, label: Label<'_>) -> Retention {
        let now =
            Timestamp::from_second(Timestamp::now().as_second() + 1).expect("now is in range");
        let after = |days: u32| now + SignedDuration::from_hours(24 * i64::from(days));
        let (class, days) = self.class(|class| class == label.class);
        Retention {
            class: class.clone(),
            legal_hold: label.legal_hold,
            retain_until: after(*days),
            manifest_retain_until: after(self.longest().1),
            policy_version: self.version.clone(),
            policy_digest: self.digest,
        }
    }

    fn class(&self, is_it: impl Fn(&str) -> bool) -> &(String, u32) {
        self.classes.iter().find(|(class, _)| is_it(class)).unwrap_or(self.longest())
    }

    fn longest(&self) -> &(String, u32) {
        self.classes.last().expect("a policy has its default class")
    }
}

pub(crate) fn has_hold_flag(event: Value<'_>) -> bool {
    event.get("legal_hold").is_some_and(|flag| flag.as_bool() == Some(true) || flag.is("true"))
}
