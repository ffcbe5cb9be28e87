//! Many JSON objects as one NDJSON buffer with one index.
//!
//! - Every document is a JSON object with no repeated key, on one line that ends in LF.
//! - A node's offsets count from its document's start, so documents move between buffers by copying.

use std::ops::Range;

use crate::{Error, Indexer, Kind, Node, Problem, Splice, Value, splice};

/// A view of a [`DocumentBuf`], or of its three parts after they crossed into a module.
#[derive(Clone, Copy, Default)]
pub struct Documents<'a> {
    pub text: &'a [u8],
    pub nodes: &'a [Node],
    /// For each document, where it ends in `text` (after its LF) and in `nodes`.
    pub ends: &'a [[u32; 2]],
}

impl<'a> Documents<'a> {
    pub fn len(self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(self) -> bool {
        self.ends.is_empty()
    }

    /// Where a document starts in `text` and in `nodes`. One past the last gives their lengths.
    #[inline]
    pub fn start(self, index: usize) -> (usize, usize) {
        let [text, nodes] = index.checked_sub(1).map_or([0, 0], |before| self.ends[before]);
        (text as usize, nodes as usize)
    }

    #[inline]
    pub fn root(self, index: usize) -> Value<'a> {
        Value::root(self.line(index), self.nodes_of(index))
    }

    #[inline]
    fn nodes_of(self, index: usize) -> &'a [Node] {
        &self.nodes[self.start(index).1..self.start(index + 1).1]
    }

    /// A document's text, without its LF.
    #[inline]
    pub fn line(self, index: usize) -> &'a [u8] {
        &self.text[self.start(index).0..self.start(index + 1).0 - 1]
    }

    pub fn roots(self) -> impl Iterator<Item = Value<'a>> {
        (0..self.len()).map(move |index| self.root(index))
    }
}

#[derive(Clone, Default)]
pub struct DocumentBuf {
    text: Vec<u8>,
    nodes: Vec<Node>,
    ends: Vec<[u32; 2]>,
}

impl DocumentBuf {
    /// Makes room for this much more text, and this many more keys and values.
    pub fn reserve(&mut self, text: usize, nodes: usize) {
        self.text.reserve_exact(text);
        self.nodes.reserve_exact(nodes);
    }

    /// The bytes that it has allocated for text and index.
    pub fn capacity(&self) -> usize {
        self.text.capacity() + self.nodes.capacity() * size_of::<Node>()
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.nodes.clear();
        self.ends.clear();
    }

    #[inline]
    pub fn view(&self) -> Documents<'_> {
        Documents { text: &self.text, nodes: &self.nodes, ends: &self.ends }
    }

    /// Adds the document that `write` appends, or nothing if it is refused.
    /// Line breaks between its tokens become spaces; every other byte stays.
    pub fn push_with(
        &mut self,
        indexer: &mut Indexer,
        max_bytes: usize,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Result<(), Error> {
        self.push(max_bytes, write, |this, start| this.index_from(start, indexer))
    }

    /// Adds a document of `from` with these splices applied, or nothing if the result is refused.
    ///
    /// # Panics
    /// If the splices are out of order, overlap, or reach outside the document.
    pub fn push_spliced(
        &mut self,
        indexer: &mut Indexer,
        max_bytes: usize,
        (from, index): (Documents<'_>, usize),
        splices: &[Splice<'_>],
    ) -> Result<(), Error> {
        let (line, nodes) = (from.line(index), from.nodes_of(index));
        let write = |text: &mut Vec<u8>| splice::write(line, 0..line.len(), splices, text);
        self.push(max_bytes, write, |this, start| {
            let is_patched = splice::patch_index(
                indexer,
                (nodes, 0),
                splices,
                &this.text[start..],
                &mut this.nodes,
            );
            if is_patched { Ok(()) } else { this.index_from(start, indexer) }
        })
    }

    #[inline]
    fn push(
        &mut self,
        max_bytes: usize,
        write: impl FnOnce(&mut Vec<u8>),
        index: impl FnOnce(&mut Self, usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (start, first_node) = (self.text.len(), self.nodes.len());
        write(&mut self.text);
        let checked = if self.text.len() - start > max_bytes {
            Err(Problem::TooLarge { limit: max_bytes }.at(0))
        } else {
            index(self, start)
        };
        if checked.is_ok() {
            self.text.push(b'\n');
            let ends = [self.text.len(), self.nodes.len()];
            self.ends
                .push(ends.map(|end| u32::try_from(end).expect("a batch stays far below 4 GiB")));
        } else {
            self.text.truncate(start);
            self.nodes.truncate(first_node);
        }
        checked
    }

    fn index_from(&mut self, start: usize, indexer: &mut Indexer) -> Result<(), Error> {
        let (text, first_node) = (&mut self.text[start..], self.nodes.len());
        let facts = indexer.index(text, &mut self.nodes)?;
        if Kind::of(self.nodes[first_node][2]) != Kind::Object {
            return Err(Problem::NotAnObject.at(0));
        }
        if let Some(offset) = facts.duplicate_key {
            return Err(Problem::DuplicateKey.at(offset));
        }
        if facts.line_breaks {
            text.iter_mut()
                .filter(|byte| matches!(byte, b'\n' | b'\r'))
                .for_each(|byte| *byte = b' ');
        }
        Ok(())
    }

    /// Copies a run of documents with their index.
    pub fn extend_from(&mut self, other: &Self, run: Range<usize>) {
        let (from, to) = (other.view().start(run.start), other.view().start(run.end));
        let (text_base, nodes_base) = (self.text.len() as u32, self.nodes.len() as u32);
        let moved = |[text, nodes]: &[u32; 2]| {
            [text - from.0 as u32 + text_base, nodes - from.1 as u32 + nodes_base]
        };
        self.ends.extend(other.ends[run].iter().map(moved));
        self.text.extend_from_slice(&other.text[from.0..to.0]);
        self.nodes.extend_from_slice(&other.nodes[from.1..to.1]);
    }
}
