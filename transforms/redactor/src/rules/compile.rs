//! Turns the list of rules into [`Rules`].

use sealpipe_sdk::search::{Keyword, Pattern, Patterns};
use sealpipe_sdk::{ConfigError, Setup};

use super::{
    Action, Groups, NamePatterns, Paths, Rule, RuleBits, Rules, Scopes, Spec, VALUE_SETS, load,
};
use crate::options::Options;
use crate::{embedded, names};

impl Rules {
    pub fn compile(options: &Options, setup: &Setup) -> Result<Self, ConfigError> {
        let mut specs = load::gather(options, setup)?;
        specs.sort_by_key(|spec| spec.pattern.is_some());
        let field_rules = specs.partition_point(|spec| spec.pattern.is_none());
        if field_rules > RuleBits::BITS as usize {
            let problem = format!("with the profile's, over {} rules pick fields", RuleBits::BITS);
            return Err(specs[0].error(problem, "list several names or paths in one rule"));
        }
        let mut builder = Builder { specs: &specs, ..Builder::default() };
        let all = (0..specs.len()).map(|index| builder.rule(index));
        let all = all.collect::<Result<Vec<_>, _>>()?;
        builder.text.push((0, embedded::pattern()));
        let name_patterns = |list: &[(usize, bool, String)]| {
            let patterns = list.iter().map(|(rule, _, regex)| (*rule, plain(regex)));
            Ok(NamePatterns {
                patterns: compile(&specs, patterns.collect())?,
                owners: list.iter().map(|(rule, negated, _)| (*rule, *negated)).collect(),
            })
        };
        let value_patterns = (0..VALUE_SETS.min(builder.values.len())).map(|set| {
            compile(&specs, builder.values[set..].iter().step_by(VALUE_SETS).cloned().collect())
        });
        let value_patterns = value_patterns.collect::<Result<_, _>>()?;
        Ok(Self {
            groups: Groups::of(&all[..field_rules], builder.nameless),
            all,
            field_rules,
            word_patterns: name_patterns(&builder.words)?,
            key_patterns: name_patterns(&builder.keys)?,
            text_patterns: compile(&specs, builder.text)?,
            value_patterns,
            paths: builder.paths,
        })
    }
}

/// Each pattern is listed with the index of its rule.
#[derive(Default)]
struct Builder<'a> {
    specs: &'a [Spec],
    scopes: Vec<&'a str>,
    text: Vec<(usize, Pattern)>,
    values: Vec<(usize, Pattern)>,
    words: Vec<(usize, bool, String)>,
    keys: Vec<(usize, bool, String)>,
    paths: Paths,
    nameless: RuleBits,
}

impl<'a> Builder<'a> {
    fn rule(&mut self, index: usize) -> Result<Rule, ConfigError> {
        let spec = &self.specs[index];
        match &spec.pattern {
            Some(regex) => self.text.push((index, text_pattern(regex, spec))),
            None => self.add_name_patterns(index),
        }
        let path_ends = self.paths.add(&spec.paths).map_err(|problem| {
            spec.error(problem, "write paths like `request.headers.*`, or use `names`")
        })?;
        let spares = |exception: &Spec| {
            let names_it = |name: &String| spec.answers_to(name) || name == spec.class().name();
            exception.action == Some(Action::Keep)
                && !matches!(spec.action(), None | Some(Action::Keep))
                && (exception.pattern.is_none() || spec.pattern.is_some())
                && (exception.from.is_empty() || exception.from.iter().any(names_it))
        };
        let types = spec.types.iter().map(|&kind| 1 << kind as u8).reduce(|a, b| a | b);
        Ok(Rule {
            id: spec.id.clone(),
            class: spec.class(),
            action: spec.action(),
            check: spec.check,
            across_chunks: spec.across_chunks.unwrap_or(true),
            value: self.value_pattern(index, &spec.value)?,
            unless: self.value_pattern(index, &spec.unless)?,
            spared_by: (0..self.specs.len()).filter(|&other| spares(&self.specs[other])).collect(),
            path_ends,
            types: types.unwrap_or(u8::MAX),
            inside: self.scopes(spec, &spec.inside)?,
            outside: self.scopes(spec, &spec.outside)?,
            opens: self.scopes(spec, spec.opens.as_slice())?,
            marks: self.scopes(spec, spec.marks.as_slice())?,
        })
    }

    fn add_name_patterns(&mut self, index: usize) {
        let spec = &self.specs[index];
        let last_names = spec.paths.iter().map(|path| path.rsplit('.').next().unwrap_or_default());
        let listed = names::regex(spec.names.iter().map(String::as_str).chain(last_names));
        match (listed.or_else(|| spec.words.clone()), &spec.key) {
            (Some(regex), _) => self.words.push((index, false, regex)),
            (None, Some(regex)) => self.keys.push((index, false, regex.clone())),
            (None, None) => self.nameless |= 1 << index,
        }
        self.words.extend(spec.unless_words.clone().map(|regex| (index, true, regex)));
    }

    fn value_pattern(
        &mut self,
        index: usize,
        regex: &Option<String>,
    ) -> Result<Option<usize>, ConfigError> {
        let Some(regex) = regex else { return Ok(None) };
        if let Some(same) = self.values.iter().position(|(_, known)| known.regex == *regex) {
            return Ok(Some(same));
        }
        if self.values.len() == u128::BITS as usize {
            let problem = format!("the rules have over {} `value` and `unless` tests", u128::BITS);
            return Err(self.specs[index].error(problem, "merge some of them"));
        }
        self.values.push((index, plain(regex)));
        Ok(Some(self.values.len() - 1))
    }

    fn scopes(&mut self, spec: &Spec, names: &'a [String]) -> Result<Scopes, ConfigError> {
        names.iter().try_fold(0, |scopes, name| {
            let sets = |spec: &Spec| [&spec.opens, &spec.marks].contains(&&Some(name.clone()));
            if spec.is_users() && !self.specs.iter().any(sets) {
                let problem = format!("no rule opens or marks the scope `{name}`");
                return Err(spec.error(problem, "name a scope, or pick the fields with `paths`"));
            }
            let bit = self.scopes.iter().position(|known| known == name).unwrap_or_else(|| {
                self.scopes.push(name);
                self.scopes.len() - 1
            });
            let too_many = || spec.error(format!("over {} scopes", Scopes::BITS), "use fewer");
            Ok(scopes | Scopes::checked_shl(1, bit as u32).ok_or_else(too_many)?)
        })
    }
}

fn plain(regex: &str) -> Pattern {
    Pattern { regex: regex.into(), keywords: Vec::new() }
}

fn text_pattern(regex: &str, spec: &Spec) -> Pattern {
    let keyword = |starts_word| move |text: &String| Keyword { text: text.clone(), starts_word };
    let prefixes = spec.prefixes.iter().map(keyword(true));
    let keywords = spec.keywords.iter().map(keyword(false)).chain(prefixes).collect();
    Pattern { regex: regex.into(), keywords }
}

fn compile(specs: &[Spec], list: Vec<(usize, Pattern)>) -> Result<Patterns, ConfigError> {
    let (owners, patterns): (Vec<_>, Vec<_>) = list.into_iter().unzip();
    Patterns::compile(&patterns).map_err(|bad| {
        let fix = "use the syntax of Rust's `regex` crate, which has no look-around";
        specs[owners.get(bad.pattern).copied().unwrap_or(0)].error(bad.problem, fix)
    })
}
