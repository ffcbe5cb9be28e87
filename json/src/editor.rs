//! Collects changes to one document and turns them into ordered splices.
//!
//! - Changes may come in any order. One that lies inside a replaced or removed part is dropped.
//! - Commas are taken care of, however many members of one container are removed or added.

use std::ops::Range;

use crate::{Error, Indexer, Kind, Node, Splice, Value, splice, write_string};

#[derive(Default)]
pub struct Editor {
    /// A span of the document, and the span of `text` that takes its place.
    splices: Vec<(Range<usize>, Range<usize>)>,
    /// Node positions of a container and of the value to take out of it.
    removals: Vec<(usize, usize)>,
    /// The node position of an object, and its new member in `text`, with a leading comma.
    insertions: Vec<(usize, Range<usize>)>,
    text: Vec<u8>,
}

impl Editor {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.splices.is_empty() && self.removals.is_empty() && self.insertions.is_empty()
    }

    pub fn clear(&mut self) {
        self.splices.clear();
        self.removals.clear();
        self.insertions.clear();
        self.text.clear();
    }

    /// Replaces a span of the document by what `write` appends.
    pub fn splice_with(&mut self, span: Range<usize>, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.text.len();
        write(&mut self.text);
        self.splices.push((span, start..self.text.len()));
    }

    /// Replaces a value, or renames a key, by JSON text.
    pub fn replace(&mut self, value: Value<'_>, json: &[u8]) {
        self.splice_with(value.span(), |text| text.extend_from_slice(json));
    }

    /// Takes an element out of its array, or a value and its key out of their object.
    pub fn remove(&mut self, container: Value<'_>, value: Value<'_>) {
        self.removals.push((container.position(), value.position()));
    }

    /// Gives an object's member this JSON text, adding the member at the end if it is new.
    pub fn set(&mut self, object: Value<'_>, name: &str, json: &[u8]) {
        if let Some(value) = object.get(name) {
            return self.replace(value, json);
        }
        let start = self.text.len();
        self.text.push(b',');
        write_string(&mut self.text, name);
        self.text.push(b':');
        self.text.extend_from_slice(json);
        self.insertions.push((object.position(), start..self.text.len()));
    }

    /// Hands over the splices in order, none overlapping, and leaves the editor empty.
    pub fn drain(&mut self, root: Value<'_>, mut splice: impl FnMut(Range<usize>, &[u8])) {
        self.ordered(root).for_each(|(span, text)| splice(span, text));
        self.clear();
    }

    /// Appends the edited document to `out`, and leaves the editor empty.
    pub fn write(&mut self, document: &[u8], root: Value<'_>, out: &mut Vec<u8>) {
        splice::write(document, 0..document.len(), &Vec::from_iter(self.ordered(root)), out);
        self.clear();
    }

    /// One value, inside which all the changes lie, as a document of its own in `text` and `nodes`.
    /// It leaves the editor empty.
    pub fn edited<'a>(
        &mut self,
        value: Value<'_>,
        indexer: &mut Indexer,
        (text, nodes): (&'a mut Vec<u8>, &'a mut Vec<Node>),
    ) -> Result<Value<'a>, Error> {
        let splices = Vec::from_iter(self.ordered(value));
        text.clear();
        nodes.clear();
        splice::write(value.document(), value.span(), &splices, text);
        let old = (value.nodes(), value.span().start);
        let is_patched = splice::patch_index(indexer, old, &splices, text, nodes);
        self.clear();
        if !is_patched {
            indexer.index(text, nodes)?;
        }
        Ok(Value::root(text, nodes))
    }

    fn ordered(&mut self, root: Value<'_>) -> impl Iterator<Item = Splice<'_>> {
        if !(self.removals.is_empty() && self.insertions.is_empty()) {
            self.resolve_members(root);
        }
        self.splices.sort_by_key(|(span, _)| (span.start, !span.is_empty(), usize::MAX - span.end));
        let (mut done, all_text) = (0, &self.text);
        self.splices.iter().filter_map(move |(span, text)| {
            let from = done;
            done = done.max(span.end);
            if span.start >= from {
                Some((span.clone(), &all_text[text.clone()]))
            } else {
                (span.end > from).then_some((from..span.end, &[]))
            }
        })
    }

    fn resolve_members(&mut self, root: Value<'_>) {
        self.removals.sort_unstable();
        self.removals.dedup();
        self.insertions.sort_by_key(|(object, _)| *object);
        let mut emptied = Vec::new();
        for removals in self.removals.chunk_by(|a, b| a.0 == b.0) {
            if cut_members(root.at(removals[0].0), removals, |span| self.splices.push((span, 0..0)))
            {
                emptied.push(removals[0].0);
            }
        }
        for insertions in self.insertions.chunk_by(|a, b| a.0 == b.0) {
            let object = root.at(insertions[0].0);
            let mut is_first = object.members().next().is_none()
                || emptied.binary_search(&object.position()).is_ok();
            let closer = object.span().end - 1;
            for (_, member) in insertions {
                self.splices
                    .push((closer..closer, member.start + usize::from(is_first)..member.end));
                is_first = false;
            }
        }
    }
}

/// Reports the span of each removed member with one comma beside it. True if none is left.
fn cut_members(
    container: Value<'_>,
    removals: &[(usize, usize)],
    mut cut: impl FnMut(Range<usize>),
) -> bool {
    let pairs = container.members().chain(container.elements().map(|element| (element, element)));
    debug_assert!(matches!(container.kind(), Kind::Object | Kind::Array));
    let mut removed = removals.iter().map(|(_, value)| *value).peekable();
    let (mut kept_end, mut run) = (None, None::<Range<usize>>);
    for (first, value) in pairs {
        if removed.next_if_eq(&value.position()).is_some() {
            run = Some(run.map_or(first.span().start, |run| run.start)..value.span().end);
        } else {
            if let Some(run) = run.take() {
                cut(run.start..first.span().start);
            }
            kept_end = Some(value.span().end);
        }
    }
    if let Some(run) = run {
        cut(kept_end.unwrap_or(run.start)..run.end);
    }
    kept_end.is_none()
}
