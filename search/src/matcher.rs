//! Runs one pattern on one text.
//!
//! A pattern that is tried at each keyword could read the same bytes again and again. Once that
//! has cost several times the text's length, one search takes over the rest, so time stays linear.

use std::ops::Range;
use std::sync::OnceLock;

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::{self, NFA};
use regex_automata::util::captures::Captures;
use regex_automata::util::pool::Pool;
use regex_automata::{Anchored, Input};

use crate::Pattern;

const AT_KEYWORD: &str = r"\G";
const MAX_NFA_BYTES: usize = 10 << 20;
const REREADS_PER_BYTE: usize = 4;
const FREE_REREADS: usize = 4096;

pub struct Matcher {
    source: String,
    /// Most patterns that are tried at keywords never match, and so never need this.
    regex: OnceLock<Regex>,
    at_keyword: Option<Automaton>,
}

struct Automaton {
    dfa: DFA,
    caches: Pool<Cache, Box<dyn Fn() -> Cache + Send + Sync>>,
    has_groups: bool,
}

/// How far one pattern has come in one text.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    resume: usize,
    reread: usize,
}

impl Matcher {
    pub fn new(pattern: &Pattern) -> Result<Self, String> {
        let Some(source) = pattern.regex.strip_prefix(AT_KEYWORD) else {
            let regex = Regex::builder()
                .configure(Regex::config().dfa(false))
                .build(&pattern.regex)
                .map_err(|error| explain(&error))?;
            return Ok(Self { source: String::new(), regex: regex.into(), at_keyword: None });
        };
        if pattern.keywords.is_empty() {
            return Err(format!("a pattern that starts with `{AT_KEYWORD}` needs keywords"));
        }
        let nfa = NFA::compiler()
            .configure(thompson::Config::new().nfa_size_limit(Some(MAX_NFA_BYTES)))
            .build(source)
            .map_err(|error| explain(&error))?;
        if nfa.look_set_any().contains_word_unicode() {
            return Err(format!(r"after `{AT_KEYWORD}`, write a word boundary as `(?-u:\b)`"));
        }
        let has_groups = nfa.group_info().all_group_len() > 1;
        let dfa = DFA::builder()
            .configure(DFA::config().skip_cache_capacity_check(true))
            .build_from_nfa(nfa)
            .map_err(|error| explain(&error))?;
        let template = dfa.clone();
        let caches = Pool::new(Box::new(move || template.create_cache()) as Box<_>);
        let at_keyword = Some(Automaton { dfa, caches, has_groups });
        Ok(Self { source: source.into(), regex: OnceLock::new(), at_keyword })
    }

    fn regex(&self) -> &Regex {
        self.regex.get_or_init(|| {
            let config = Regex::config().nfa_size_limit(None).dfa(false).auto_prefilter(false);
            Regex::builder().configure(config).build(&self.source).expect("it compiled before")
        })
    }

    /// Reports the matches that a keyword at this offset leads to, unless they are known already.
    #[inline]
    pub fn at_keyword(
        &self,
        text: &[u8],
        at: usize,
        progress: &mut Progress,
        mut report: impl FnMut(Range<usize>),
    ) {
        if at < progress.resume {
            return;
        }
        let is_affordable = progress.reread <= REREADS_PER_BYTE * text.len() + FREE_REREADS;
        let Some(automaton) = self.at_keyword.as_ref().filter(|_| is_affordable) else {
            progress.resume = usize::MAX;
            return self.find_all(text, if self.at_keyword.is_some() { at } else { 0 }, report);
        };
        let (end, reached) = automaton.run(text, at);
        let span = match end {
            Some(end) if automaton.has_groups => {
                let mut captures = self.regex().create_captures();
                let input = Input::new(text).range(at..end).anchored(Anchored::Yes);
                self.regex().search_captures(&input, &mut captures);
                narrowed(&captures).unwrap_or(at..end)
            }
            Some(end) => at..end,
            None => at..at,
        };
        progress.reread += reached - span.end;
        progress.resume = span.end.max(at + 1);
        if !span.is_empty() {
            report(span);
        }
    }

    pub fn find_all(&self, text: &[u8], mut from: usize, mut report: impl FnMut(Range<usize>)) {
        let (regex, mut captures) = (self.regex(), None);
        while from <= text.len()
            && let Some(whole) = regex.search(&Input::new(text).range(from..))
        {
            let mut span = whole.range();
            if regex.captures_len() > 1 {
                let captures = captures.get_or_insert_with(|| regex.create_captures());
                let input = Input::new(text).range(whole.range()).anchored(Anchored::Yes);
                regex.search_captures(&input, captures);
                span = narrowed(captures).unwrap_or(span);
            }
            from = span.end.max(whole.start() + 1);
            if !span.is_empty() {
                report(span);
            }
        }
    }
}

impl Automaton {
    /// The end of the match that starts at `start`, and how far the text had to be read.
    fn run(&self, text: &[u8], start: usize) -> (Option<usize>, usize) {
        const NEVER_QUITS: &str = "the automaton has no quit bytes and no limit on cache resets";
        let (dfa, cache) = (&self.dfa, &mut *self.caches.get());
        let input = Input::new(text).range(start..).anchored(Anchored::Yes);
        let (mut state, mut end) =
            (dfa.start_state_forward(cache, &input).expect(NEVER_QUITS), None);
        for (at, &byte) in text.iter().enumerate().skip(start) {
            state = dfa.next_state(cache, state, byte).expect(NEVER_QUITS);
            // A match shows one byte late.
            if state.is_match() {
                end = Some(at);
            } else if state.is_dead() {
                return (end, at);
            }
        }
        let matches_at_end = dfa.next_eoi_state(cache, state).expect(NEVER_QUITS).is_match();
        (if matches_at_end { Some(text.len()) } else { end }, text.len())
    }
}

fn narrowed(captures: &Captures) -> Option<Range<usize>> {
    let groups = captures.iter().skip(1).flatten().map(|group| group.range());
    groups.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// The innermost error says what is wrong; the outer ones say only which step failed.
fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), explain)
}
