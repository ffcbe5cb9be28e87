//! Turns the matches of text rules into the spans to replace.

use std::ops::Range;

use sealpipe_sdk::search::Found;

use crate::markers;
use crate::memo::Memos;
use crate::rules::{Action, RuleBits, Rules};

/// A part of a decoded text.
#[derive(Clone)]
pub struct Span {
    pub range: Range<usize>,
    pub rule: usize,
    /// It carries on a match from an earlier chunk, so it is cut with no marker.
    pub continues: bool,
}

/// The matches that pass their rules' tests and that no exception spares, in order of start.
pub fn confirm(
    rules: &Rules,
    memos: &mut Memos,
    text: &str,
    matches: impl Iterator<Item = Found>,
    exceptions: RuleBits,
) -> Vec<Span> {
    let mut spans = Vec::new();
    for found in matches {
        let Some(index) = rules.of_text_pattern(found.pattern) else { continue };
        let (rule, range) = (&rules.all[index], found.start..found.end);
        let found = text.get(range.clone()).unwrap_or_default();
        // No scalar's JSON starts with a space, so this never meets the memo's verdict on one.
        let excuses = |test| memos.test(rules, test, &[b" ", found.as_bytes()].concat(), || found);
        if rule.is_spared(exceptions) || rule.unless.is_some_and(excuses) {
            continue;
        }
        let span = |range| Span { range, rule: index, continues: false };
        match rule.check {
            Some(check) => spans.extend(check.spans(text.as_bytes(), range).into_iter().map(span)),
            None => spans.push(span(range)),
        }
    }
    if spans.is_empty() {
        return spans;
    }
    let keeps = |span: &Span| rules.all[span.rule].action == Some(Action::Keep);
    spans.sort_by_key(|span| (span.range.start, !keeps(span)));
    let markers = markers::runs(text.as_bytes());
    // Each exception's matches are disjoint, so only its latest can hold a later span.
    let mut kept: Vec<Span> = Vec::new();
    spans.retain(|span| {
        kept.retain(|exception| exception.range.end > span.range.start);
        if keeps(span) {
            kept.push(span.clone());
            return false;
        }
        let spares = |exception: &Span| {
            span.range.end <= exception.range.end
                && rules.all[span.rule].spared_by.contains(&exception.rule)
        };
        !kept.iter().any(spares) && !is_within(&markers, &span.range)
    });
    spans
}

/// Whether one of these ordered, disjoint ranges holds all of `range`.
pub fn is_within(ranges: &[Range<usize>], range: &Range<usize>) -> bool {
    let before = &ranges[..ranges.partition_point(|outer| outer.start <= range.start)];
    before.last().is_some_and(|outer| range.end <= outer.end)
}

/// Orders spans and joins those that overlap. The first to start, then the first rule, names the whole.
pub fn merge(spans: &mut Vec<Span>) {
    spans.sort_by_key(|span| (span.range.start, !span.continues, span.rule));
    spans.dedup_by(|next, last| {
        let overlaps = next.range.start < last.range.end;
        if overlaps {
            last.range.end = last.range.end.max(next.range.end);
        }
        overlaps
    });
}

/// Cuts the ordered, disjoint spans of a joined text at its chunks' ends, and reports each piece with
/// its chunk's index.
pub fn split(spans: &[Span], chunk_ends: &[usize], mut report: impl FnMut(usize, Span)) {
    for span in spans {
        let first = chunk_ends.partition_point(|&end| end <= span.range.start);
        for (index, &end) in chunk_ends.iter().enumerate().skip(first) {
            let start = index.checked_sub(1).map_or(0, |before| chunk_ends[before]);
            if start >= span.range.end {
                break;
            }
            let range = span.range.start.max(start) - start..span.range.end.min(end) - start;
            report(index, Span { range, rule: span.rule, continues: index > first });
        }
    }
}
