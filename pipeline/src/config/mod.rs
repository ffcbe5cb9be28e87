//! The shape of a config. Each component reads its own options later, when it is built.

mod document;
mod error;
mod schema;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use sealpipe_core::{Limits, OptionError, Recipient, nearest, parse_options, refuse_tilde};
use sealpipe_policy::TrustConfig;
use sealpipe_state::StateOptions;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use self::document::Document;
pub use self::error::ConfigError;
pub use self::schema::{config_schema, options_by_section};

pub struct Config {
    pub(crate) document: Document,
    pub(crate) settings: Settings,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// Checkpoints, buffers, state, generated keys and unread rejects. One process at a time.
    pub data_dir: PathBuf,
    /// How long a stop waits for events in flight. Those that it leaves are read again at the next
    /// start.
    pub shutdown_timeout_secs: u64,
    /// Serves [metrics and health](monitoring.md).
    pub api: Option<crate::telemetry::Api>,
    /// Bounds on events and on modules.
    pub limits: Limits,
    /// Who can decrypt [rejected input](rejects.md).
    pub rejects: RejectSettings,
    /// Where and how much [detectors](detectors.md) remember. See [State](state.md).
    pub state: StateOptions,
    /// Whose [signatures](signing.md#trust-policy) count.
    pub trust: TrustConfig,
    /// Where events come from, by name.
    pub sources: BTreeMap<String, Table>,
    /// The modules that they pass through, by name.
    pub transforms: BTreeMap<String, Table>,
    /// Where they go, by name.
    pub sinks: BTreeMap<String, Table>,
    /// [Tests of this config](testing.md). Only `sealpipe test` runs them.
    pub tests: Vec<crate::unit_tests::UnitTest>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            data_dir: "data".into(),
            shutdown_timeout_secs: 30,
            api: None,
            limits: Limits::default(),
            rejects: RejectSettings::default(),
            state: StateOptions::default(),
            trust: TrustConfig::default(),
            sources: BTreeMap::new(),
            transforms: BTreeMap::new(),
            sinks: BTreeMap::new(),
            tests: Vec::new(),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RejectSettings {
    /// The age public keys that can decrypt rejected input. With `[]`, no bytes are kept. Default:
    /// a key made in `data_dir/keys/rejects.age`.
    pub recipients: Option<Vec<Recipient>>,
    /// Who can decrypt events rejected for raw reasoning. With none, their bytes are not kept.
    pub break_glass_recipients: Vec<Recipient>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        Self::new(Document::read(path)?)
    }

    pub fn new(document: Document) -> Result<Self, ConfigError> {
        let mut settings = document
            .read_typed("", document.tree.clone(), |tree| parse_options(tree.clone()))
            .and_then(Settings::checked)
            .map_err(|error| document.locate(error))?;
        settings.data_dir = document.base_dir.join(&settings.data_dir).components().collect();
        Ok(Self { document, settings })
    }

    /// A config's `data_dir` alone, so that none of its other variables has to be set.
    pub fn data_dir_named_in(path: &Path) -> Result<PathBuf, ConfigError> {
        Ok(Document::read_key(path, "data_dir")?.data_dir())
    }

    pub fn data_dir(&self) -> &Path {
        &self.settings.data_dir
    }

    pub(crate) fn base_dir(&self) -> &Path {
        &self.document.base_dir
    }

    pub(crate) fn shutdown_timeout(&self) -> Duration {
        Duration::from_secs(self.settings.shutdown_timeout_secs)
    }
}

impl Settings {
    fn checked(self) -> Result<Self, OptionError> {
        refuse_tilde("data_dir", &self.data_dir.to_string_lossy())?;
        self.limits.check().map_err(|error| error.within("limits"))?;
        self.api.iter().try_for_each(|api| api.check().map_err(|error| error.within("api")))?;
        let recipients = [
            ("recipients", self.rejects.recipients.as_deref()),
            ("break_glass_recipients", Some(&self.rejects.break_glass_recipients)),
        ];
        for (key, list) in recipients {
            if list.is_some_and(|list| !list.is_empty() && Recipient::encryptor(list).is_err()) {
                let error = OptionError::new(
                    key,
                    "age cannot mix post-quantum and classic keys",
                    "list keys of one kind",
                );
                return Err(error.within("rejects"));
            }
        }
        for (section, tables) in [("sources", &self.sources), ("sinks", &self.sinks)] {
            if tables.is_empty() {
                return Err(OptionError::new(
                    "",
                    format!("there are no {section}"),
                    format!("add a [{section}.NAME] table"),
                ));
            }
        }
        let mut sections = BTreeMap::new();
        for (section, tables) in
            [("sources", &self.sources), ("transforms", &self.transforms), ("sinks", &self.sinks)]
        {
            for name in tables.keys() {
                let refuse = |problem: String, fix| {
                    Err(OptionError::new(format!("{section}.{name}"), problem, fix))
                };
                if !is_component_name(name) {
                    return refuse(
                        "not a usable name".into(),
                        "use up to 64 letters, digits, `_` and `-`, and start with a letter or digit",
                    );
                }
                if let Some(other) = sections.insert(name, section) {
                    return refuse(
                        format!("`{other}.{name}` has the same name"),
                        "rename one of them",
                    );
                }
            }
        }
        Ok(self)
    }
}

/// A name also becomes a folder under `data_dir` and a metric's label.
fn is_component_name(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

/// A component's table. The pipeline takes out the keys that are its own, and the rest are options.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(from = "Map<String, Value>")]
pub(crate) struct Table {
    options: Map<String, Value>,
    asked_for: Vec<&'static str>,
}

impl From<Map<String, Value>> for Table {
    fn from(options: Map<String, Value>) -> Self {
        Self { options, asked_for: Vec::new() }
    }
}

impl Table {
    pub fn take<T: DeserializeOwned>(
        &mut self,
        key: &'static str,
    ) -> Result<Option<T>, OptionError> {
        self.asked_for.push(key);
        self.options
            .remove(key)
            .map(|value| parse_options(value).map_err(|error| error.within(key)))
            .transpose()
    }

    pub fn require<T: DeserializeOwned>(
        &mut self,
        key: &'static str,
        fix: &str,
    ) -> Result<T, OptionError> {
        self.take(key)?.ok_or_else(|| match nearest(key, self.options.keys().map(String::as_str)) {
            Some(misspelt) => {
                OptionError::new(misspelt, OptionError::UNKNOWN_KEY, format!("write `{key}`"))
            }
            None => OptionError::new("", format!("`{key}` is missing"), fix),
        })
    }

    pub fn options(&self) -> Value {
        self.options.clone().into()
    }

    /// A component cannot suggest the keys that were taken out before it saw its table.
    pub fn with_suggestion(&self, error: OptionError) -> OptionError {
        match nearest(&error.key, self.asked_for.iter().copied()) {
            Some(key) if error.problem == OptionError::UNKNOWN_KEY => {
                OptionError { fix: format!("write `{key}`"), ..error }
            }
            _ => error,
        }
    }
}

/// The error for a name that is none of those known.
pub(crate) fn unknown<'a>(
    key: &str,
    what: &str,
    name: &str,
    known: impl Iterator<Item = &'a str> + Clone,
) -> OptionError {
    let fix = match nearest(name, known.clone()) {
        Some(nearest) => format!("write \"{nearest}\""),
        None if known.clone().next().is_none() => "remove it".into(),
        None => format!("use one of: {}", known.collect::<Vec<_>>().join(", ")),
    };
    OptionError::new(key, format!("there is no {what} {name:?}"), fix)
}
