//! Gathers one list of rules from the options, the user's files and the profile.

use std::collections::{BTreeMap, BTreeSet};

use sealpipe_sdk::{ConfigError, Setup};
use serde::Deserialize;

use super::{Action, Class, Spec};
use crate::options::{Content, Options};

const FORMAT_VERSION: u32 = 1;
const MAX_EXPANSIONS: usize = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleFile {
    version: Option<u32>,
    /// The class of the file's rules that name none.
    class: Option<Class>,
    /// Pieces of regular expressions, used as `<<name>>`.
    #[serde(default)]
    terms: BTreeMap<String, String>,
    #[serde(default)]
    rule: Vec<Spec>,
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
        specs.extend(parse("profile", name, text)?.into_iter().map(|mut spec| {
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
    check_ids("enable", &options.enable, &specs)?;
    check_ids("disable", &options.disable, &specs)?;
    check_ids("actions", options.actions.keys(), &specs)?;
    for spec in &mut specs {
        let chosen = options.actions.iter().rfind(|(name, _)| spec.answers_to(name));
        let replaces = !matches!(spec.action(), None | Some(Action::Keep | Action::Join));
        if let Some((_, &action)) = chosen.filter(|_| replaces) {
            (spec.class, spec.action) = (Some(spec.class()), Some(action));
        }
        if options.disable.iter().any(|name| spec.answers_to(name)) {
            spec.enabled = Some(false);
        } else if chosen.is_some() || options.enable.iter().any(|name| spec.answers_to(name)) {
            spec.enabled = Some(true);
        }
    }
    specs.iter().try_for_each(|spec| spec.validate(&specs))?;
    specs.retain(|spec| spec.enabled != Some(false));
    if specs.is_empty() {
        let fix = "add a rule or choose a profile";
        return Err(ConfigError::new("profile", "no rule is on, so nothing is redacted", fix));
    }
    Ok(specs)
}

fn check_ids<'a>(
    option: &str,
    names: impl IntoIterator<Item = &'a String>,
    specs: &[Spec],
) -> Result<(), ConfigError> {
    let is_unknown = |name: &&String| !specs.iter().any(|spec| spec.answers_to(name));
    let Some(name) = names.into_iter().find(is_unknown) else { return Ok(()) };
    let offered = specs.iter().filter(|spec| option != "enable" || spec.enabled == Some(false));
    let choices = BTreeSet::from_iter(offered.filter_map(|spec| spec.id.split('.').next()));
    let fix = format!("choose from: {}", Vec::from_iter(choices).join(", "));
    Err(ConfigError::new(option, format!("no rule is named `{name}`"), fix))
}

fn parse(option: &'static str, name: &str, text: &str) -> Result<Vec<Spec>, ConfigError> {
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
    let mut specs = file.rule;
    for spec in &mut specs {
        spec.class = spec.class.or(file.class);
        spec.origin = (option, name.to_owned());
        let Spec { pattern, unless, words, unless_words, key, value, .. } = spec;
        let regexes = [pattern, unless, words, unless_words, key, value];
        let expanded = regexes.into_iter().flatten().try_for_each(|it| expand(it, &file.terms));
        if let Err(term) = expanded {
            let problem = format!("the term `{term}` is not defined, or uses itself");
            return Err(spec.error(problem, "correct the file's [terms] table"));
        }
    }
    Ok(specs)
}

/// Puts each term in the place of its `<<name>>`. The error is the name that it could not expand.
fn expand(regex: &mut String, terms: &BTreeMap<String, String>) -> Result<(), String> {
    let is_name = |letter: char| letter.is_ascii_lowercase() || letter == '_';
    let (mut from, mut expansions) = (0, 0);
    while let Some(start) = regex[from..].find("<<").map(|at| from + at) {
        let rest = &regex[start + 2..];
        let (name, after) = rest.split_at(rest.len() - rest.trim_start_matches(is_name).len());
        if name.is_empty() || !after.starts_with(">>") {
            from = start + 1;
            continue;
        }
        let term = terms.get(name).filter(|_| expansions < MAX_EXPANSIONS).ok_or(name)?;
        regex.replace_range(start..start + name.len() + 4, term);
        (from, expansions) = (start, expansions + 1);
    }
    Ok(())
}
