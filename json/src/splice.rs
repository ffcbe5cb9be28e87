//! Applies splices to a document, and mends its index where that is cheaper than a new one.
//!
//! One scalar in place of another leaves valid JSON of the same shape, so only the new text is read.

use std::ops::Range;

use crate::node::DISGUISED;
use crate::{Indexer, Kind, Node};

/// Each changed value moves every node after it, so past this many a new index is cheaper.
const MAX_PATCHED_SPLICES: usize = 8;

/// A span of a document, and the text that takes its place.
pub type Splice<'a> = (Range<usize>, &'a [u8]);

/// Appends the part `whole` of a document.
pub(crate) fn write(
    document: &[u8],
    whole: Range<usize>,
    splices: &[Splice<'_>],
    out: &mut Vec<u8>,
) {
    let mut done = whole.start;
    for (span, text) in splices {
        out.extend_from_slice(&document[done..span.start]);
        out.extend_from_slice(text);
        done = span.end;
    }
    out.extend_from_slice(&document[done..whole.end]);
}

/// Appends the nodes of `edited`, in which offset `start` of the old document is at 0. Appends
/// nothing, and returns false, unless every splice lies in a scalar value that is still one.
pub(crate) fn patch_index(
    indexer: &mut Indexer,
    (old_nodes, start): (&[Node], usize),
    splices: &[Splice<'_>],
    edited: &[u8],
    nodes: &mut Vec<Node>,
) -> bool {
    let first = nodes.len();
    let patched = splices.len() <= MAX_PATCHED_SPLICES
        && patch(indexer, old_nodes, (start as u32).wrapping_neg(), splices, edited, nodes)
            .is_some();
    if !patched {
        nodes.truncate(first);
    }
    patched
}

fn patch(
    indexer: &mut Indexer,
    old_nodes: &[Node],
    mut shift: u32,
    mut splices: &[Splice<'_>],
    edited: &[u8],
    nodes: &mut Vec<Node>,
) -> Option<()> {
    let (root, mut copied) = (nodes.len(), 0);
    while let Some((first, _)) = splices.first() {
        let position = old_nodes.partition_point(|node| node[0] as usize <= first.start);
        let position = position.checked_sub(1).filter(|&position| position >= copied)?;
        let [start, end, word] = old_nodes[position];
        let inside = splices.iter().take_while(|(span, _)| span.end <= end as usize).count();
        let is_overrun = splices.get(inside).is_some_and(|(span, _)| span.start < end as usize);
        if inside == 0 || is_overrun || !is_scalar(word) {
            return None;
        }
        let growth = splices.split_off(..inside)?.iter().fold(0u32, |growth, (span, text)| {
            growth.wrapping_add(text.len() as u32).wrapping_sub(span.len() as u32)
        });
        extend_shifted(nodes, &old_nodes[copied..position], shift);
        let start = start.wrapping_add(shift);
        // Only the containers around it end after its start.
        for node in &mut nodes[root..] {
            node[1] = node[1].wrapping_add(if node[1] > start { growth } else { 0 });
        }
        (copied, shift) = (position + 1, shift.wrapping_add(growth));
        let end = end.wrapping_add(shift);
        indexer.index(&edited[start as usize..end as usize], nodes).ok()?;
        let [0, length, word] = *nodes.get(root + position)? else { return None };
        if length != end - start || !is_scalar(word) {
            return None;
        }
        nodes[root + position] = [start, end, word & !DISGUISED];
        nodes[root][2] |= word & DISGUISED;
    }
    extend_shifted(nodes, &old_nodes[copied..], shift);
    Some(())
}

fn is_scalar(word: u32) -> bool {
    !matches!(Kind::of(word), Kind::Key | Kind::Array | Kind::Object)
}

fn extend_shifted(nodes: &mut Vec<Node>, old: &[Node], by: u32) {
    nodes.extend(
        old.iter().map(|&[start, end, word]| [start.wrapping_add(by), end.wrapping_add(by), word]),
    );
}
