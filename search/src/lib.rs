//! Finds many patterns in the strings of a batch at once.
//!
//! One vectorised pass over the raw text looks for keywords. Only a string that holds one is decoded,
//! and only that keyword's patterns run on it. The host lends this to modules, since WebAssembly has
//! no fast multi-literal search.

mod keywords;

use std::ops::Range;

use regex_automata::Input;
use regex_automata::meta::Regex;
use sealpipe_json::{Documents, Kind, Value};

use crate::keywords::Keywords;

/// The most patterns in one set.
pub const MAX_PATTERNS: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pattern {
    /// In the syntax of the `regex` crate. If capture groups take part in a match, the match is
    /// narrowed to them and the search goes on from their end, so the rest serves as look-around.
    pub regex: String,
    /// Every match holds one of these, in any ASCII case. With none, every string is searched.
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
    regexes: Vec<Regex>,
    keywords: Keywords,
    without_keywords: Vec<usize>,
}

/// Buffers that one thread reuses from search to search.
#[derive(Default)]
pub struct Scratch {
    lowered_batch: Vec<u8>,
    lowered: Vec<u8>,
    active: Vec<usize>,
}

impl PatternSet {
    pub fn new(patterns: &[Pattern]) -> Result<Self, BadPattern> {
        if patterns.len() > MAX_PATTERNS {
            return Err(BadPattern {
                pattern: MAX_PATTERNS,
                problem: format!("more than {MAX_PATTERNS} patterns"),
            });
        }
        let compile = |(index, pattern): (usize, &Pattern)| {
            Regex::new(&pattern.regex).map_err(|error| BadPattern {
                pattern: index,
                problem: error
                    .syntax_error()
                    .map_or_else(|| error.to_string(), ToString::to_string),
            })
        };
        Ok(Self {
            regexes: patterns.iter().enumerate().map(compile).collect::<Result<_, _>>()?,
            keywords: Keywords::new(patterns)?,
            without_keywords: (0..patterns.len())
                .filter(|&index| patterns[index].keywords.is_empty())
                .collect(),
        })
    }

    /// The matches in one text, ordered by start. Those of different patterns may overlap.
    pub fn find(&self, text: &[u8], scratch: &mut Scratch) -> Vec<Match> {
        lower(text, &mut scratch.lowered);
        scratch.active.clone_from(&self.without_keywords);
        let mut from = 0;
        while let Some((at, patterns)) = self.keywords.next(&scratch.lowered, from) {
            for pattern in patterns {
                if !scratch.active.contains(pattern) {
                    scratch.active.push(*pattern);
                }
            }
            from = at + 1;
        }
        let mut matches = Vec::new();
        for &pattern in &scratch.active {
            find_all(&self.regexes[pattern], text, |span| matches.push(Match { pattern, span }));
        }
        matches.sort_by_key(|found| (found.span.start, found.pattern));
        matches
    }

    /// Reports each string value that has matches, in order, by event and node. Keys are not searched.
    pub fn scan(
        &self,
        batch: Documents<'_>,
        scratch: &mut Scratch,
        mut report: impl FnMut(usize, usize, Vec<Match>),
    ) {
        let mut lowered = std::mem::take(&mut scratch.lowered_batch);
        lower(batch.text, &mut lowered);
        let next_keyword =
            |from| self.keywords.next(&lowered, from).map_or(usize::MAX, |(at, _)| at);
        let mut keyword_at = next_keyword(0);
        let search_all = !self.without_keywords.is_empty();
        for (event, root) in batch.roots().enumerate() {
            let (start, end) = (batch.start(event).0, batch.start(event + 1).0);
            let mut search = |node: Value<'_>| {
                let text =
                    node.as_str().filter(|_| node.kind() == Kind::String).unwrap_or_default();
                let matches =
                    if text.is_empty() { Vec::new() } else { self.find(text.as_bytes(), scratch) };
                if !matches.is_empty() {
                    report(event, node.position(), matches);
                }
            };
            if search_all || root.holds_disguised_text() {
                root.walk().filter(|node| node.kind() == Kind::String).for_each(search);
                keyword_at = if keyword_at < end { next_keyword(end) } else { keyword_at };
                continue;
            }
            while keyword_at < end {
                let node = root.at_offset(keyword_at - start);
                let is_inside = node.is_text() && node.span().contains(&(keyword_at - start));
                if is_inside && node.kind() == Kind::String {
                    search(node);
                }
                keyword_at =
                    next_keyword(if is_inside { start + node.span().end } else { keyword_at + 1 });
            }
        }
        scratch.lowered_batch = lowered;
    }
}

fn lower(text: &[u8], lowered: &mut Vec<u8>) {
    lowered.clear();
    lowered.extend(text.iter().map(u8::to_ascii_lowercase));
}

fn find_all(regex: &Regex, text: &[u8], mut report: impl FnMut(Range<usize>)) {
    let mut captures = regex.create_captures();
    let mut from = 0;
    while from <= text.len() {
        regex.search_captures(&Input::new(text).range(from..), &mut captures);
        let Some(whole) = captures.get_match() else { return };
        let groups = captures.iter().skip(1).flatten().map(|group| group.range());
        let span =
            groups.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(whole.range());
        from = span.end.max(whole.start() + 1);
        if !span.is_empty() {
            report(span);
        }
    }
}

#[cfg(test)]
mod tests;
