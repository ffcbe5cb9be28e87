//! The rules, compiled into pattern sets and bit masks.

mod compile;
mod load;
mod paths;
mod spec;

use sealpipe_sdk::search::Patterns;

pub use self::paths::{PathState, Paths};
pub use self::spec::{Action, Class, Spec, Type};
use crate::checks::Check;

/// One bit for each field rule, by its index in [`Rules::all`].
pub type RuleBits = u128;
/// One bit for each scope that the rules name.
pub type Scopes = u32;

/// Value tests are dealt out to this many pattern sets, so that running one runs few others.
pub const VALUE_SETS: usize = 12;

pub struct Rule {
    pub id: String,
    pub class: Class,
    pub action: Option<Action>,
    pub check: Option<Check>,
    pub across_chunks: bool,
    /// Numbers of value tests.
    pub value: Option<usize>,
    pub unless: Option<usize>,
    /// The exceptions that hold it off, by index in [`Rules::all`].
    pub spared_by: Vec<usize>,
    /// The states in which one of its paths has matched. Zero if it has none.
    pub path_ends: PathState,
    /// One bit for each [`Type`].
    types: u8,
    inside: Scopes,
    outside: Scopes,
    pub opens: Scopes,
    pub marks: Scopes,
}

pub struct Rules {
    /// Field rules and then text rules, each in order of precedence.
    pub all: Vec<Rule>,
    field_rules: usize,
    /// One for each text rule, and last the one that finds JSON held in a string.
    pub text_patterns: Patterns,
    pub value_patterns: Vec<Patterns>,
    word_patterns: NamePatterns,
    key_patterns: NamePatterns,
    pub paths: Paths,
    pub groups: Groups,
}

/// Field rules that share a trait.
#[derive(Default)]
pub struct Groups {
    /// Those that pick a field whatever its name, and the scopes in which one of them may.
    pub nameless: RuleBits,
    nameless_scopes: Scopes,
    nameless_anywhere: bool,
    pub keeping: RuleBits,
    /// Exceptions that hold off no field rule, and so matter only where text has matched.
    pub keeping_only_text: RuleBits,
    pub marking: RuleBits,
    pub with_paths: RuleBits,
    pub content: RuleBits,
    pub reasoning: RuleBits,
    /// By [`Type`].
    pub by_type: [RuleBits; 7],
}

impl Groups {
    #[inline]
    pub fn may_pick_any_name(&self, scopes: Scopes) -> bool {
        self.nameless_anywhere || scopes & self.nameless_scopes != 0
    }
}

struct NamePatterns {
    patterns: Patterns,
    /// By pattern: its rule, and whether a match rules the name out.
    owners: Vec<(usize, bool)>,
}

impl Rules {
    /// The rule behind one of `text_patterns`. None stands for JSON held in a string.
    pub fn of_text_pattern(&self, pattern: usize) -> Option<usize> {
        Some(self.field_rules + pattern).filter(|&rule| rule < self.all.len())
    }

    #[cold]
    pub fn allowed_in(&self, scopes: Scopes) -> RuleBits {
        let allows = |rule: &Rule| {
            (rule.inside == 0 || rule.inside & scopes != 0) && rule.outside & scopes == 0
        };
        let rules = self.all[..self.field_rules].iter().rev();
        rules.fold(0, |bits, rule| bits << 1 | RuleBits::from(allows(rule)))
    }

    /// The field rules that a key calls for, and the nameless ones that it rules out.
    pub fn named(&self, key: &str, words: &str) -> (RuleBits, RuleBits) {
        let (mut named, mut excluded) = (0, 0);
        for (set, text) in [(&self.word_patterns, words), (&self.key_patterns, key)] {
            if set.owners.is_empty() {
                continue;
            }
            for found in set.patterns.find(text) {
                let (rule, negated) = set.owners[found.pattern];
                *(if negated { &mut excluded } else { &mut named }) |= 1 << rule;
            }
        }
        (named & !excluded, excluded)
    }
}

impl Rule {
    #[inline]
    pub fn is_spared(&self, exceptions: RuleBits) -> bool {
        let is_active = |rule: &usize| exceptions.checked_shr(*rule as u32).unwrap_or(0) & 1 != 0;
        exceptions != 0 && self.spared_by.iter().any(is_active)
    }
}

impl Groups {
    fn of(rules: &[Rule], nameless: RuleBits) -> Self {
        let those = |test: &dyn Fn(usize, &Rule) -> bool| {
            let picked = rules.iter().enumerate().filter(|(index, rule)| test(*index, rule));
            picked.fold(0, |bits: RuleBits, (index, _)| bits | 1 << index)
        };
        let keeping = those(&|_, rule| rule.action == Some(Action::Keep));
        let spares_a_field =
            those(&|index, _| rules.iter().any(|rule| rule.spared_by.contains(&index)));
        let of_class = |class| those(&|_, rule| rule.class == class) & !keeping;
        Self {
            nameless,
            nameless_scopes: indices(nameless).fold(0, |scopes, rule| scopes | rules[rule].inside),
            nameless_anywhere: indices(nameless).any(|rule| rules[rule].inside == 0),
            keeping,
            keeping_only_text: keeping & !spares_a_field,
            marking: those(&|_, rule| rule.marks != 0),
            with_paths: those(&|_, rule| rule.path_ends != 0),
            content: of_class(Class::Content),
            reasoning: of_class(Class::Reasoning),
            by_type: std::array::from_fn(|kind| those(&|_, rule| rule.types >> kind & 1 != 0)),
        }
    }
}

/// The indices of the bits that are set, lowest first.
#[inline]
pub fn indices(mut bits: u128) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(index)
    })
}
