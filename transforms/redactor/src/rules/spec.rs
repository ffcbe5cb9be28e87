//! Rules as people write them, and the gathering of one list from the options, files and profile.

use std::collections::BTreeSet;

use sealpipe_sdk::{ConfigError, Setup};
use serde::{Deserialize, Serialize};

use crate::checks::Check;
use crate::options::{Content, Options};

const FORMAT_VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleFile {
    version: Option<u32>,
    /// The class of the file's rules that name none.
    class: Option<Class>,
    #[serde(default)]
    rule: Vec<Spec>,
}

/// One rule. With `pattern` it finds spans of text; without, it picks whole fields.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    pub id: String,
    pub class: Option<Class>,
    pub action: Option<Action>,
    pub enabled: Option<bool>,
    /// For `keep`: the ids and classes of the rules to hold off. With none, all.
    pub from: Vec<String>,
    /// A regular expression that spares a value or a match.
    pub unless: Option<String>,
    pub check: Option<Check>,

    pub pattern: Option<String>,
    pub keywords: Vec<String>,
    /// Keywords that never count right after a letter or digit.
    pub prefixes: Vec<String>,
    /// Whether it also runs on the joined chunks of a stream.
    pub across_chunks: Option<bool>,

    pub names: Vec<String>,
    pub paths: Vec<String>,
    /// Regular expressions over the name's words, as [`crate::names::words`] writes them.
    pub words: Option<String>,
    pub unless_words: Option<String>,
    /// A regular expression over the key as it is written.
    pub key: Option<String>,
    pub value: Option<String>,
    pub types: Vec<Type>,
    pub inside: Vec<String>,
    pub outside: Vec<String>,
    /// A scope for the field's value.
    pub opens: Option<String>,
    /// A scope for the field's siblings.
    pub marks: Option<String>,

    /// The option and the file that it came from, for errors.
    #[serde(skip)]
    origin: (&'static str, String),
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    #[default]
    Secret,
    Reasoning,
    Content,
    Personal,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Mask,
    Remove,
    Pseudonym,
    Digest,
    /// Replace the field by `NAME_hmac_sha256` and its companions.
    Evidence,
    Keep,
    /// The value is one chunk of a stream, so search it again joined to the others.
    Join,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
    /// An empty string, array or object, which counts as no other type.
    Empty,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::Secret, Self::Reasoning, Self::Content, Self::Personal];

    pub fn name(self) -> &'static str {
        ["secret", "reasoning", "content", "personal"][self as usize]
    }

    pub fn metric(self) -> &'static str {
        ["secrets_masked", "reasoning_masked", "content_digested", "personal_data_masked"]
            [self as usize]
    }
}

impl Spec {
    pub fn error(&self, problem: impl AsRef<str>, fix: impl Into<String>) -> ConfigError {
        let (option, file) = &self.origin;
        let place = if file.is_empty() { String::new() } else { format!(" in {file}") };
        ConfigError::new(*option, format!("rule `{}`{place}: {}", self.id, problem.as_ref()), fix)
    }

    pub fn is_users(&self) -> bool {
        self.origin.0 != "profile"
    }

    /// A rule that only sets a scope has no action, and any other masks by default.
    pub fn action(&self) -> Option<Action> {
        self.action.or((self.opens.is_none() && self.marks.is_none()).then_some(Action::Mask))
    }

    pub fn class(&self) -> Class {
        let digests = matches!(self.action, Some(Action::Digest | Action::Evidence));
        self.class.unwrap_or(if digests { Class::Content } else { Class::Secret })
    }

    fn validate(&self, ids: &BTreeSet<&str>) -> Result<(), ConfigError> {
        let is_id = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let by_name = [!self.names.is_empty(), !self.paths.is_empty(), self.words.is_some()];
        let selectors = by_name.iter().filter(|&&given| given).count() + self.key.iter().count();
        let picks_fields = selectors > 0 || self.value.is_some() || !self.inside.is_empty();
        let narrows_fields = self.unless_words.is_some()
            || !(self.types.is_empty() && self.outside.is_empty())
            || self.opens.is_some()
            || self.marks.is_some();
        let has_keywords = !(self.keywords.is_empty() && self.prefixes.is_empty());
        let is_text = self.pattern.is_some();
        let is_known = |name: &&String| {
            ids.contains(name.as_str()) || Class::ALL.iter().any(|class| class.name() == *name)
        };
        let (problem, fix) = if !(1..=64).contains(&self.id.len()) || !self.id.bytes().all(is_id) {
            ("it needs an `id`", "give one of up to 64 letters, digits, `-`, `_` and `.`")
        } else if !is_text && !picks_fields {
            ("it picks nothing", "give it `names`, `paths`, `value` or `pattern`")
        } else if selectors > 1 {
            ("it has more than one of `names`, `paths`, `words` and `key`", "write a rule for each")
        } else if is_text && (picks_fields || narrows_fields) {
            ("`pattern` searches all text and picks no field", "use `value` to test a field's text")
        } else if !is_text && (has_keywords || self.across_chunks.is_some()) {
            ("`keywords`, `prefixes` and `across_chunks` need a `pattern`", "add one")
        } else if is_text && matches!(self.action, Some(Action::Evidence | Action::Join)) {
            ("this action needs a whole field", "use `mask`, `remove`, `pseudonym` or `digest`")
        } else if !self.from.is_empty() && self.action != Some(Action::Keep) {
            ("`from` is only for exceptions", "add `action = \"keep\"`")
        } else if let Some(name) = self.from.iter().find(|name| !is_known(name)) {
            return Err(self.error(format!("no rule or class is named `{name}`"), "correct `from`"));
        } else {
            return Ok(());
        };
        Err(self.error(problem, fix))
    }
}

/// The rules that are on, in order of precedence.
pub fn gather(options: &Options, setup: &Setup) -> Result<Vec<Spec>, ConfigError> {
    let mut specs = options.rule.clone();
    specs.iter_mut().for_each(|spec| spec.origin.0 = "rule");
    if !options.evidence.is_empty() {
        specs.push(Spec {
            id: "evidence".into(),
            action: Some(Action::Evidence),
            paths: options.evidence.clone(),
            origin: ("evidence", String::new()),
            ..Spec::default()
        });
    }
    for file in setup.files("rules") {
        specs.extend(parse("rules", &file.path, file.text()?)?);
    }
    for (name, text) in options.profile.files() {
        specs.extend(parse("profile", name, text)?.map(|mut spec| {
            if options.content == Content::Keep && spec.class() == Class::Content {
                spec.enabled = Some(false);
            }
            spec
        }));
    }

    let mut ids = BTreeSet::new();
    if let Some(repeat) = specs.iter().rev().find(|spec| !ids.insert(spec.id.as_str())) {
        return Err(repeat.error("another rule has this id", "choose another id"));
    }
    specs.iter().try_for_each(|spec| spec.validate(&ids))?;
    for (option, names) in [("enable", &options.enable), ("disable", &options.disable)] {
        if let Some(name) = names.iter().find(|name| !ids.contains(name.as_str())) {
            let flips = |spec: &&Spec| (spec.enabled == Some(false)) == (option == "enable");
            let choices = Vec::from_iter(specs.iter().filter(flips).map(|spec| spec.id.as_str()));
            let fix = format!("choose from: {}", choices.join(", "));
            return Err(ConfigError::new(option, format!("no rule is named `{name}`"), fix));
        }
    }
    specs.retain(|spec| {
        (spec.enabled != Some(false) || options.enable.contains(&spec.id))
            && !options.disable.contains(&spec.id)
    });
    if specs.is_empty() {
        let fix = "add a rule or choose a profile";
        return Err(ConfigError::new("profile", "no rule is on, so nothing is redacted", fix));
    }
    Ok(specs)
}

fn parse(
    option: &'static str,
    name: &str,
    text: &str,
) -> Result<impl Iterator<Item = Spec>, ConfigError> {
    let file: RuleFile = toml::from_str(text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        let fix = "a rule file is TOML with one [[rule]] table for each rule";
        ConfigError::new(option, format!("{name}:{line}: {}", error.message()), fix)
    })?;
    if let Some(version) = file.version.filter(|&version| version != FORMAT_VERSION) {
        let problem = format!("{name} has format version {version}");
        return Err(ConfigError::new(option, problem, format!("use version {FORMAT_VERSION}")));
    }
    Ok(file.rule.into_iter().map(move |spec| Spec {
        class: spec.class.or(file.class),
        origin: (option, name.to_owned()),
        ..spec
    }))
}
