//! Carries out the actions of text rules, in strings, numbers, keys, streams and JSON held in strings.

use std::collections::BTreeSet;
use std::ops::Range;

use sealpipe_evidence::canonical::{self, Error};
use sealpipe_sdk::json::{Editor, Kind, Value, write_escaped};
use sealpipe_sdk::search::FoundInBatch;

use super::Pass;
use crate::embedded::Fragments;
use crate::fields::{Chunk, Context, Findings, Pick, matches_within, text_of};
use crate::markers::{self, MASK};
use crate::pairs;
use crate::rules::{Action, RuleBits};
use crate::text::{self, Span};

/// JSON held in more strings than this is searched as plain text.
const MAX_NESTING: usize = 6;

/// A part of a decoded text, and what takes its place.
type Edit = (Range<usize>, String);

impl<'v> Pass<'_, 'v> {
    #[inline(never)]
    pub(super) fn scrub_values(&mut self, findings: &mut Findings) -> Result<(), Error> {
        findings.contexts.sort_unstable_by_key(|(node, _)| *node);
        findings.chunks.sort_unstable_by_key(|chunk| (chunk.stream, chunk.value));
        let (contexts, outer) = (&findings.contexts, self.context);
        let context_of = |node: usize| {
            let at = contexts.binary_search_by_key(&node, |(node, _)| *node);
            at.map_or(outer, |at| contexts[at].1)
        };
        let mut joined = Vec::new();
        for stream in findings.chunks.chunk_by(|a, b| a.stream == b.stream) {
            self.search_stream(stream, &mut joined);
        }
        for &(array, exceptions) in &findings.commands {
            self.search_command(self.root.at(array), exceptions, &mut joined);
        }
        joined.sort_by_key(|(node, _)| *node);

        let mut nodes = Vec::from_iter(joined.iter().map(|(node, _)| *node));
        nodes.extend(self.matches.chunk_by(|a, b| a.node == b.node).map(|hits| hits[0].node));
        nodes.sort_unstable();
        nodes.dedup();
        let mut joined = joined.into_iter().peekable();
        for node in nodes {
            let pieces = std::iter::from_fn(|| joined.next_if(|(chunk, _)| *chunk == node));
            let pieces = pieces.map(|(_, span)| span).collect();
            if !self.is_picked(&findings.picks, node) {
                self.scrub_value(self.root.at(node), pieces, context_of(node))?;
            }
        }
        Ok(())
    }

    fn is_picked(&self, picks: &[Pick], node: usize) -> bool {
        let before = &picks[..picks.partition_point(|pick| pick.value <= node)];
        before.last().is_some_and(|pick| node < self.root.at(pick.value).end_position())
    }

    /// Searches a stream's joined text, and adds each chunk's share of the matches to `out`.
    fn search_stream(&mut self, chunks: &[Chunk], out: &mut Vec<(usize, Span)>) {
        if chunks.len() < 2 {
            return;
        }
        let (rules, mut joined) = (&self.engine.rules, String::new());
        let ends = Vec::from_iter(chunks.iter().map(|chunk| {
            joined.push_str(&self.root.at(chunk.value).as_str().unwrap_or_default());
            joined.len()
        }));
        let matches = rules.text_patterns.find(&joined).into_iter().filter(|found| {
            rules
                .of_text_pattern(found.pattern)
                .is_some_and(|rule| rules.all[rule].across_chunks || self.nesting > 0)
        });
        let memos = &mut self.workspace.memos;
        let mut spans = text::confirm(rules, memos, &joined, matches, chunks[0].exceptions);
        text::merge(&mut spans);
        text::split(&spans, &ends, |index, span| out.push((chunks[index].value, span)));
    }

    /// Searches an array as the command line that it spells, and adds each match to `out` for the
    /// argument in which it starts.
    fn search_command(
        &mut self,
        array: Value<'v>,
        exceptions: RuleBits,
        out: &mut Vec<(usize, Span)>,
    ) {
        let (rules, mut line) = (&self.engine.rules, String::new());
        let arguments = Vec::from_iter(pairs::arguments(array).map(|argument| {
            let start = line.len();
            line.extend([&text_of(argument), " "]);
            (argument, start..line.len() - 1)
        }));
        let (memos, matches) = (&mut self.workspace.memos, rules.text_patterns.find(&line));
        for span in text::confirm(rules, memos, &line, matches.into_iter(), exceptions) {
            let at = arguments.partition_point(|(_, range)| range.end <= span.range.start);
            let Some((argument, range)) = arguments.get(at) else { continue };
            // A match that only its neighbours explain takes the rest, spaces and quotes included.
            let has_own = !matches_within(self.matches, *argument).is_empty();
            let end = if has_own { span.range.end.min(range.end) } else { range.end };
            let range = span.range.start.saturating_sub(range.start)..end - range.start;
            if !range.is_empty() {
                out.push((argument.position(), Span { range, ..span }));
            }
        }
    }

    fn scrub_value(
        &mut self,
        value: Value<'v>,
        mut spans: Vec<Span>,
        context: Context,
    ) -> Result<(), Error> {
        let (rules, matches) = (&self.engine.rules, matches_within(self.matches, value));
        let text = text_of(value);
        let holds_json =
            matches.iter().any(|hit| rules.of_text_pattern(hit.found.pattern).is_none());
        let fragments =
            (holds_json && self.nesting < MAX_NESTING).then(|| Fragments::of(text.as_bytes()));
        let inner = fragments.as_ref().map(|all| self.scrub_fragments(value, all, context));
        let (mut edits, literals) = inner.transpose()?.unwrap_or_default();
        let (memos, found) = (&mut self.workspace.memos, matches.iter().map(|hit| hit.found));
        spans.extend(text::confirm(rules, memos, &text, found, context.exceptions));
        if let Some(fragments) = fragments {
            leave_to_fragments(&fragments, &edits, &literals, &mut spans);
        }
        edits.extend(self.edits(value, &text, spans));
        if edits.is_empty() {
            return Ok(());
        }
        merge(&mut edits);
        if value.kind() == Kind::Number {
            let quoted = format!("\"{}\"", apply(&text, &edits));
            self.editor.replace(value, quoted.as_bytes());
        } else {
            self.splice(value, &edits);
        }
        Ok(())
    }

    /// Redacts the JSON that a string holds, as a document of its own. Also returns where the
    /// strings of its outermost lists stand, since the text before a list may be what names them.
    fn scrub_fragments(
        &mut self,
        string: Value<'v>,
        fragments: &Fragments,
        context: Context,
    ) -> Result<(Vec<Edit>, Vec<Range<usize>>), Error> {
        let document = self.workspace.indexer.parse(&fragments.json).expect("the copy is JSON");
        let (root, mut matches) = (document.root(), Vec::new());
        for node in root.walk() {
            let text = match node.kind() {
                Kind::String => node.as_str().unwrap_or_default(),
                Kind::Number if node.raw().iter().all(u8::is_ascii_digit) => {
                    String::from_utf8_lossy(node.raw())
                }
                _ => continue,
            };
            let found = self.engine.rules.text_patterns.find(&text).into_iter();
            matches.extend(found.map(|found| FoundInBatch {
                event: 0,
                node: node.position(),
                found,
            }));
        }
        // Each level of nesting holds its matches until the innermost is done.
        matches.shrink_to_fit();
        let (mut editor, first_hit) = (Editor::default(), self.workspace.hits.len());
        let inner = Pass {
            engine: self.engine,
            workspace: self.workspace,
            root,
            matches: &matches,
            context,
            editor: &mut editor,
            nesting: self.nesting + 1,
        };
        inner.run(true)?;
        self.adopt_hits(first_hit, string.position());
        let mut edits = Vec::new();
        editor.drain(root, |span, json| {
            let range = fragments.in_text(span);
            edits.extend(range.map(|range| (range, String::from_utf8_lossy(json).into_owned())));
        });
        let literals = root.elements().flat_map(|fragment| fragment.elements());
        let literals = literals.filter(|it| it.kind() == Kind::String).map(|it| it.span());
        Ok((edits, literals.filter_map(|it| fragments.in_text(it.start + 1..it.end - 1)).collect()))
    }

    /// Masks secrets that stand in keys, and numbers any key that would repeat a sibling's.
    #[inline(never)]
    pub(super) fn scrub_keys(&mut self, findings: &Findings) {
        let rules = &self.engine.rules;
        for keys in findings.keys.chunk_by(|a, b| a.0 == b.0) {
            let siblings = self.root.at(keys[0].0).members();
            let mut taken = BTreeSet::from_iter(siblings.filter_map(|(key, _)| key.as_str()));
            let mut serial = 1;
            for &(_, key, exceptions) in keys {
                let key = self.root.at(key);
                let name = key.as_str().unwrap_or_default();
                let (memos, found) = (&mut self.workspace.memos, rules.text_patterns.find(&name));
                let spans = text::confirm(rules, memos, &name, found.into_iter(), exceptions);
                let mut edits = self.edits(key, &name, spans);
                if edits.is_empty() {
                    continue;
                }
                let (masked, mut suffix) = (apply(&name, &edits), String::new());
                while !taken.insert(format!("{masked}{suffix}").into()) {
                    serial += 1;
                    suffix = format!(" #{serial}");
                }
                edits.push((name.len()..name.len(), suffix));
                self.splice(key, &edits);
            }
        }
    }

    /// The edits for a node's spans, in order. Each counts as a hit.
    fn edits(&mut self, node: Value<'_>, text: &str, mut spans: Vec<Span>) -> Vec<Edit> {
        text::merge(&mut spans);
        let version = &self.engine.key_version;
        let edits = spans.into_iter().map(|Span { range, rule, continues }| {
            let found = &text[range.clone()];
            if continues {
                return (range, String::new());
            }
            self.hit(rule, node.position());
            let marker = match self.engine.rules.all[rule].action {
                Some(Action::Remove) => String::new(),
                Some(Action::Pseudonym) => markers::pseudonym(version, found.as_bytes()),
                Some(Action::Digest) => {
                    let json = canonical::serialize(&found).expect("a string is JSON");
                    markers::digest(version, &json, found.len())
                }
                _ => MASK.into(),
            };
            (range, marker)
        });
        edits.collect()
    }

    fn splice(&mut self, string: Value<'_>, edits: &[Edit]) {
        let mut offsets = string.raw_offsets();
        for (range, text) in edits {
            let raw = offsets.of(range.start)..offsets.of(range.end);
            self.editor.splice_with(raw, |out| write_escaped(out, text));
        }
    }
}

/// Drops the spans that the fragments' own edits have dealt with. Inside a whole fragment that is
/// all that are not exactly one of `literals`, since a span that knows nothing of its syntax could
/// break it. A span from outside that reaches into one takes all of it.
fn leave_to_fragments(
    fragments: &Fragments,
    edits: &[Edit],
    literals: &[Range<usize>],
    spans: &mut Vec<Span>,
) {
    let whole = fragments.list.iter().filter(|fragment| fragment.is_whole);
    let whole = Vec::from_iter(whole.map(|fragment| fragment.range.clone()));
    let edited = Vec::from_iter(edits.iter().map(|(range, _)| range.clone()));
    let holder = |at: usize| {
        whole[..whole.partition_point(|range| range.start <= at)]
            .last()
            .filter(|range| at < range.end)
    };
    spans.retain_mut(|Span { range, .. }| {
        let literal = literals.binary_search_by_key(&range.start, |literal| literal.start);
        if literal.is_ok_and(|at| literals[at] == *range) {
            return !text::is_within(&edited, range);
        }
        let is_outside =
            holder(range.start).is_none_or(|it| it.start == range.start && it.start > 0);
        let stays = is_outside && !text::is_within(&edited, range);
        range.end = holder(range.end.saturating_sub(1)).map_or(range.end, |it| it.end);
        stays
    });
}

/// Orders edits, and lets each swallow those that start inside it.
fn merge(edits: &mut Vec<Edit>) {
    edits.sort_by_key(|(range, _)| range.start);
    edits.dedup_by(|(next, _), (last, _)| {
        let overlaps = next.start < last.end;
        if overlaps {
            last.end = last.end.max(next.end);
        }
        overlaps
    });
}

fn apply(text: &str, edits: &[Edit]) -> String {
    let (mut out, mut done) = (String::new(), 0);
    for (range, replacement) in edits {
        out.extend([&text[done..range.start.max(done)], replacement]);
        done = range.end;
    }
    out + &text[done..]
}
