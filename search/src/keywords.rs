//! Finds keywords in lowered text, whether that is raw JSON or a decoded string.

use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, Input, MatchKind, Span, packed};

use crate::{BadPattern, Pattern};

const MAX_SPELLINGS: usize = 16;

pub struct Keywords {
    searcher: Searcher,
    /// By literal. A literal also stands for its prefixes, since only the longest is reported.
    triggers: Vec<Triggers>,
}

enum Searcher {
    Vectorised(packed::Searcher),
    /// For more literals than the vectorised searcher takes, or a CPU that it does not know.
    Automaton(AhoCorasick),
}

/// The patterns that a literal calls for.
#[derive(Default)]
struct Triggers {
    at_word_start: Vec<usize>,
    inside_word: Vec<usize>,
}

impl Keywords {
    pub fn new(patterns: &[Pattern]) -> Result<Self, BadPattern> {
        let mut users: BTreeMap<Vec<u8>, Vec<(usize, bool)>> = BTreeMap::new();
        for (index, pattern) in patterns.iter().enumerate() {
            for keyword in &pattern.keywords {
                let spellings = spellings(&keyword.text)
                    .map_err(|problem| BadPattern { pattern: index, problem })?;
                for spelling in spellings {
                    users.entry(spelling).or_default().push((index, keyword.starts_word));
                }
            }
        }
        let triggers = users.keys().map(|literal| {
            let users =
                || (1..=literal.len()).filter_map(|length| users.get(&literal[..length])).flatten();
            Triggers {
                at_word_start: users().map(|(pattern, _)| *pattern).collect(),
                inside_word: users()
                    .filter(|(_, starts_word)| !starts_word)
                    .map(|(pattern, _)| *pattern)
                    .collect(),
            }
        });
        let vectorised = packed::Config::new()
            .match_kind(packed::MatchKind::LeftmostLongest)
            .heuristic_pattern_limits(false)
            .builder()
            .extend(users.keys())
            .build();
        let searcher = match vectorised {
            Some(searcher) => Searcher::Vectorised(searcher),
            None => AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(users.keys())
                .map(Searcher::Automaton)
                .map_err(|error| BadPattern { pattern: 0, problem: error.to_string() })?,
        };
        Ok(Self { searcher, triggers: triggers.collect() })
    }

    /// The next keyword at or after `from` that counts, and the patterns that it calls for.
    pub fn next(&self, lowered: &[u8], mut from: usize) -> Option<(usize, &[usize])> {
        loop {
            let span = Span { start: from, end: lowered.len() };
            let found = match &self.searcher {
                Searcher::Vectorised(searcher) => searcher.find_in(lowered, span),
                Searcher::Automaton(searcher) => searcher.find(Input::new(lowered).span(span)),
            }?;
            let triggers = &self.triggers[found.pattern().as_usize()];
            let patterns = if ends_in_word(&lowered[..found.start()]) {
                &triggers.inside_word
            } else {
                &triggers.at_word_start
            };
            if !patterns.is_empty() {
                return Some((found.start(), patterns));
            }
            from = found.start() + 1;
        }
    }
}

/// True only for a letter or digit that cannot be the tail of an escape, such as the `n` of `\n`.
fn ends_in_word(before: &[u8]) -> bool {
    match before {
        [.., b'\\', _] | [.., b'\\', b'u', _, _, _, _] | [] => false,
        [.., last] => last.is_ascii_alphanumeric(),
    }
}

/// The keyword in lower case, decoded and in each way that undisguised JSON may spell it.
fn spellings(keyword: &str) -> Result<Vec<Vec<u8>>, String> {
    if keyword.len() < 2 {
        return Err("a keyword needs at least two bytes".into());
    }
    let mut spellings = vec![String::new()];
    for letter in keyword.to_ascii_lowercase().chars() {
        let mut forms = vec![letter.to_string()];
        if !(' '..='~').contains(&letter) {
            forms.push(
                letter
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}"))
                    .collect(),
            );
        }
        if let Some(at) = "\"\\\x08\x0c\n\r\t".find(letter) {
            forms.push(format!("\\{}", &"\"\\bfnrt"[at..=at]));
        }
        spellings = spellings
            .iter()
            .flat_map(|head| forms.iter().map(move |form| format!("{head}{form}")))
            .collect();
        if spellings.len() > MAX_SPELLINGS {
            return Err("a keyword has too many characters that JSON may escape; shorten it".into());
        }
    }
    Ok(spellings.into_iter().map(String::into_bytes).collect())
}
