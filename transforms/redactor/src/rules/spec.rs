//! A rule as people write it.

use sealpipe_sdk::ConfigError;
use serde::{Deserialize, Serialize};

use crate::checks::Check;

/// One rule. With `pattern` it finds spans of text; without, it picks whole fields.
#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    /// Up to 64 letters, digits, `-`, `_` and `.`. Required.
    pub id: String,
    /// What it finds. Default: `"secret"`, or `"content"` for a digest or evidence.
    pub class: Option<Class>,
    /// What it does there. Default: `"mask"`.
    pub action: Option<Action>,
    /// `false` leaves it off until `enable` or `actions` names it. Default: `true`.
    pub enabled: Option<bool>,
    /// For `keep`: the rules and classes to hold off, in the field and all that it holds. Default:
    /// all of them.
    pub from: Vec<String>,
    /// A regular expression that spares a value or a match.
    pub unless: Option<String>,
    /// A test that a value or a match must pass too.
    pub check: Option<Check>,

    /// In the syntax of Rust's `regex` crate. If it has groups, only they are replaced. After a
    /// leading `\G` it is tried only where a keyword starts, which is much the fastest.
    pub pattern: Option<String>,
    /// Every match holds one of these or of `prefixes`, in any ASCII case, with any digit for a
    /// digit. With none, every string is searched.
    pub keywords: Vec<String>,
    /// Keywords that must start a word.
    pub prefixes: Vec<String>,
    /// `false` leaves out the joined text of an array of chunks. Default: `true`.
    pub across_chunks: Option<bool>,

    /// Names in any case style. They also match the end of a dotted key, and `*` stands for any
    /// words.
    pub names: Vec<String>,
    /// From the event's top. `*` is one name and `**` any number. Arrays are passed through, and a
    /// path also fits flattened keys.
    pub paths: Vec<String>,
    /// A regular expression over the name's words: `HTTPHeaders.0.X-Api-Key` is
    /// `http_headers.x_api_key`.
    pub words: Option<String>,
    /// A regular expression over the name's words that spares the field.
    pub unless_words: Option<String>,
    /// A regular expression over the key as it is written.
    pub key: Option<String>,
    /// A regular expression over a scalar.
    pub value: Option<String>,
    /// Any of `null`, `boolean`, `number`, `string`, `array`, `object` and `empty`.
    pub types: Vec<Type>,
    /// Scopes, of which one must be set.
    pub inside: Vec<String>,
    /// Scopes, of which none may be set.
    pub outside: Vec<String>,
    /// A scope to set on the field's value. Such a rule needs no action.
    pub opens: Option<String>,
    /// A scope to set on the field's siblings. Such a rule needs no action.
    pub marks: Option<String>,

    /// The option and the file that it came from, for errors.
    #[serde(skip)]
    pub(super) origin: (&'static str, String),
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Class {
    #[default]
    Secret,
    Reasoning,
    Content,
    Personal,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
#[cfg_attr(test, derive(schemars::JsonSchema))]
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

    /// Whether this is its id, or its id's part before a dot.
    pub fn answers_to(&self, name: &str) -> bool {
        self.id.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    pub(super) fn validate(&self, all: &[Self]) -> Result<(), ConfigError> {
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
            all.iter().any(|spec| spec.answers_to(name))
                || Class::ALL.iter().any(|class| class.name() == *name)
        };
        let (problem, fix) = if !(1..=64).contains(&self.id.len()) || !self.id.bytes().all(is_id) {
            (
                "it needs an `id` that is valid",
                "give one of up to 64 letters, digits, `-`, `_` and `.`",
            )
        } else if self.pattern.as_deref() == Some("") {
            ("its `pattern` is empty, and would match nothing", "write a regular expression")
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
