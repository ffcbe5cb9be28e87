//! Finds many patterns in the strings of a batch at once.
//!
//! One vectorised pass over the raw text looks for keywords. Only a string that holds one is decoded,
//! and only that keyword's patterns run on it. The host lends this to modules, since WebAssembly has
//! no fast multi-literal search.

mod keywords;
mod matcher;
mod prefilter;

use std::ops::Range;

use sealpipe_json::{Documents, Kind, Value};

use crate::keywords::{Form, Keywords};
use crate::matcher::{Matcher, Progress};

/// The most patterns in one set.
pub const MAX_PATTERNS: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pattern {
    /// In the syntax of the `regex` crate. If capture groups take part in a match, the match is
    /// narrowed to them and the search goes on from their end, so the rest serves as look-around.
    /// One that starts with `\G` is tried only where a keyword starts, which is much the fastest.
    pub regex: String,
    /// Every match holds one of these, in any ASCII case and with any digit for a digit. With none,
    /// every string is searched.
    pub keywords: Vec<Keyword>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Keyword {
    pub text: String,
    /// It never counts right after an ASCII letter or digit.
    pub starts_word: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    pub pattern: usize,
    /// In the decoded text.
    pub span: Range<usize>,
}

#[derive(Debug)]
pub struct BadPattern {
    pub pattern: usize,
    pub problem: String,
}

pub struct PatternSet {
    matchers: Vec<Matcher>,
    raw_keywords: Keywords,
    decoded_keywords: Keywords,
    without_keywords: Vec<usize>,
}

/// The search of one text. A thread reuses it from search to search.
#[derive(Default)]
pub struct Scratch {
    /// For each pattern that a keyword has called for.
    progress: Vec<(usize, Progress)>,
    matches: Vec<Match>,
}

impl PatternSet {
    pub fn new(patterns: &[Pattern]) -> Result<Self, BadPattern> {
        if patterns.len() > MAX_PATTERNS {
            return Err(BadPattern {
                pattern: MAX_PATTERNS,
                problem: format!("more than {MAX_PATTERNS} patterns"),
            });
        }
        let compile = |(index, pattern)| {
            Matcher::new(pattern).map_err(|problem| BadPattern { pattern: index, problem })
        };
        Ok(Self {
            matchers: patterns.iter().enumerate().map(compile).collect::<Result<_, _>>()?,
            raw_keywords: Keywords::new(patterns, Form::Raw)?,
            decoded_keywords: Keywords::new(patterns, Form::Decoded)?,
            without_keywords: (0..patterns.len())
                .filter(|&index| patterns[index].keywords.is_empty())
                .collect(),
        })
    }

    /// The matches in one text, ordered by start. Those of different patterns may overlap.
    pub fn find(&self, text: &[u8], scratch: &mut Scratch) -> Vec<Match> {
        for &pattern in &self.without_keywords {
            let report = |span| scratch.matches.push(Match { pattern, span });
            self.matchers[pattern].find_all(text, 0, report);
        }
        self.decoded_keywords.each(text, 0..text.len(), |at, pattern| {
            self.follow_keyword(text, at, pattern, scratch);
            None
        });
        scratch.finish()
    }

    /// Reports each string or integer that has matches, in order, by event and node. Keys are not
    /// searched.
    pub fn scan(
        &self,
        batch: Documents<'_>,
        scratch: &mut Scratch,
        mut report: impl FnMut(usize, usize, Vec<Match>),
    ) {
        for (event, root) in batch.roots().enumerate() {
            let mut report = |node: Value<'_>, matches: Vec<Match>| {
                if !matches.is_empty() {
                    report(event, node.position(), matches);
                }
            };
            if self.without_keywords.is_empty() && !root.holds_disguised_text() {
                self.scan_raw(batch, event, scratch, report);
            } else {
                for node in root.walk().filter(|node| is_searched(*node)) {
                    report(node, self.find_in_value(node, scratch));
                }
            }
        }
    }

    fn scan_raw(
        &self,
        batch: Documents<'_>,
        event: usize,
        scratch: &mut Scratch,
        mut report: impl FnMut(Value<'_>, Vec<Match>),
    ) {
        let (root, start) = (batch.root(event), batch.start(event).0);
        // A value with no escape is searched where it stands, as its keywords come by.
        let mut current: Option<Value<'_>> = None;
        self.raw_keywords.each(batch.text, start..batch.start(event + 1).0, |at, pattern| {
            let at = at - start;
            if let Some(done) = current.take_if(|node| at >= node.span().end) {
                report(done, scratch.finish());
            }
            let node = current.unwrap_or_else(|| root.at_offset(at));
            if node.is_container() || at >= node.span().end {
                return None;
            } else if current.is_none() && !is_searched(node) {
                return Some(start + node.span().end);
            } else if node.is_escaped() {
                report(node, self.find_in_value(node, scratch));
                return Some(start + node.span().end);
            }
            current = Some(node);
            let text = if node.is_text() { node.unquoted() } else { node.raw() };
            let at = (at - node.span().start).saturating_sub(usize::from(node.is_text()));
            self.follow_keyword(text, at, pattern, scratch);
            None
        });
        if let Some(done) = current {
            report(done, scratch.finish());
        }
    }

    fn find_in_value(&self, value: Value<'_>, scratch: &mut Scratch) -> Vec<Match> {
        match value.as_str() {
            Some(text) => self.find(text.as_bytes(), scratch),
            None => self.find(value.raw(), scratch),
        }
    }

    fn follow_keyword(&self, text: &[u8], at: usize, pattern: usize, scratch: &mut Scratch) {
        let Scratch { progress, matches } = scratch;
        let index = progress.iter().position(|(known, _)| *known == pattern).unwrap_or_else(|| {
            progress.push((pattern, Progress::default()));
            progress.len() - 1
        });
        let report = |span| matches.push(Match { pattern, span });
        self.matchers[pattern].at_keyword(text, at, &mut progress[index].1, report);
    }
}

impl Scratch {
    fn finish(&mut self) -> Vec<Match> {
        self.progress.clear();
        self.matches.sort_by_key(|found| (found.span.start, found.pattern));
        std::mem::take(&mut self.matches)
    }
}

fn is_searched(node: Value<'_>) -> bool {
    match node.kind() {
        Kind::Number => !node.raw().iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')),
        kind => kind == Kind::String,
    }
}

#[cfg(test)]
mod tests;
