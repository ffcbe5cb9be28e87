//! Regular expressions, run by the host in time linear in the text for each search.

use sealpipe_json::Documents;

#[cfg(target_family = "wasm")]
use crate::wasm::bindings::sealpipe::module::search as host;

#[derive(Clone, Debug, Default)]
pub struct Pattern {
    /// In the syntax of the `regex` crate. If capture groups take part in a match, the match is
    /// narrowed to them and the search goes on from their end, so the rest serves as look-around.
    /// A leading `\G` tries it only where one of its keywords starts.
    pub regex: String,
    /// Every match holds one of these, in any ASCII case. With none, every string is searched, slowly.
    pub keywords: Vec<Keyword>,
}

#[derive(Clone, Debug)]
pub struct Keyword {
    /// A digit in it stands for any digit.
    pub text: String,
    /// It never counts right after an ASCII letter or digit.
    pub starts_word: bool,
}

#[derive(Clone, Debug)]
pub struct BadPattern {
    pub pattern: usize,
    pub problem: String,
}

/// A match, with offsets in the decoded text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub pattern: usize,
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FoundInBatch {
    pub event: usize,
    /// The string's [`position`](sealpipe_json::Value::position).
    pub node: usize,
    pub found: Found,
}

/// A compiled set of patterns. An instance may hold 16.
pub struct Patterns(backend::Set);

impl Patterns {
    pub fn compile(patterns: &[Pattern]) -> Result<Self, BadPattern> {
        backend::compile(patterns).map(Self)
    }

    /// The matches in one text, ordered by start. Those of different patterns may overlap.
    pub fn find(&self, text: &str) -> Vec<Found> {
        backend::find(&self.0, text)
    }

    /// The matches in every string value and integer, in order. Keys are left out.
    /// Call it from [`prepare`](crate::Transform::prepare), with the batch given there.
    pub fn scan(&self, batch: Documents<'_>) -> Vec<FoundInBatch> {
        backend::scan(&self.0, batch)
    }
}

#[cfg(target_family = "wasm")]
mod backend {
    use super::*;

    pub type Set = u32;

    pub fn compile(patterns: &[Pattern]) -> Result<Set, BadPattern> {
        let keyword = |Keyword { text, starts_word }| host::Keyword { text, starts_word };
        let pattern = |Pattern { regex, keywords }| host::Pattern {
            regex,
            keywords: keywords.into_iter().map(keyword).collect(),
        };
        host::compile(&patterns.iter().cloned().map(pattern).collect::<Vec<_>>())
            .map_err(|bad| BadPattern { pattern: bad.pattern as usize, problem: bad.problem })
    }

    pub fn find(set: &Set, text: &str) -> Vec<Found> {
        host::find(*set, text.as_bytes()).into_iter().map(found).collect()
    }

    pub fn scan(set: &Set, _: Documents<'_>) -> Vec<FoundInBatch> {
        let hit = |hit: host::FoundInBatch| FoundInBatch {
            event: hit.event as usize,
            node: hit.node as usize,
            found: found(hit.found),
        };
        host::scan(*set).into_iter().map(hit).collect()
    }

    fn found(found: host::Found) -> Found {
        Found {
            pattern: found.pattern as usize,
            start: found.start as usize,
            end: found.end as usize,
        }
    }
}

#[cfg(not(target_family = "wasm"))]
mod backend {
    use sealpipe_search::{self as host, Scratch};

    use super::*;

    pub type Set = host::PatternSet;

    pub fn compile(patterns: &[Pattern]) -> Result<Set, BadPattern> {
        let keyword = |Keyword { text, starts_word }| host::Keyword { text, starts_word };
        let pattern = |Pattern { regex, keywords }| host::Pattern {
            regex,
            keywords: keywords.into_iter().map(keyword).collect(),
        };
        Set::new(&patterns.iter().cloned().map(pattern).collect::<Vec<_>>())
            .map_err(|bad| BadPattern { pattern: bad.pattern, problem: bad.problem })
    }

    pub fn find(set: &Set, text: &str) -> Vec<Found> {
        set.find(text.as_bytes(), &mut Scratch::default()).into_iter().map(found).collect()
    }

    pub fn scan(set: &Set, batch: Documents<'_>) -> Vec<FoundInBatch> {
        let mut hits = Vec::new();
        set.scan(batch, &mut Scratch::default(), |event, node, matches| {
            hits.extend(matches.into_iter().map(|hit| FoundInBatch {
                event,
                node,
                found: found(hit),
            }));
        });
        hits
    }

    fn found(found: host::Match) -> Found {
        Found { pattern: found.pattern, start: found.span.start, end: found.span.end }
    }
}
