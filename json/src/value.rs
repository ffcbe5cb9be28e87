//! Reads a document through its index.

use std::borrow::Cow;
use std::iter;
use std::ops::Range;

use crate::node::{DISGUISED, ESCAPED, PAYLOAD_SHIFT};
use crate::text::{LoneSurrogate, unescape};
use crate::{Kind, Node, RawOffsets, key_hash};

/// A key or value of an indexed document.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    text: &'a [u8],
    nodes: &'a [Node],
    position: usize,
}

impl<'a> Value<'a> {
    /// The first node of `nodes`, which an [`Indexer`](crate::Indexer) made from `text`.
    #[inline]
    pub fn root(text: &'a [u8], nodes: &'a [Node]) -> Self {
        Self { text, nodes, position: 0 }
    }

    /// This node's number, counted in document order from the root's 0.
    #[inline]
    pub fn position(self) -> usize {
        self.position
    }

    /// The node of the same document that has this number.
    #[inline]
    pub fn at(self, position: usize) -> Self {
        Self { position, ..self }
    }

    /// The number of the first node after this one and all that it holds.
    #[inline]
    pub fn end_position(self) -> usize {
        self.position
            + 1
            + if self.is_container() { (self.word() >> PAYLOAD_SHIFT) as usize } else { 0 }
    }

    /// The last node of the document that starts at or before `offset`.
    pub fn at_offset(self, offset: usize) -> Self {
        self.at(self.nodes.partition_point(|node| node[0] as usize <= offset).saturating_sub(1))
    }

    #[inline]
    fn word(self) -> u32 {
        self.nodes[self.position][2]
    }

    #[inline]
    pub fn kind(self) -> Kind {
        Kind::of(self.word())
    }

    #[inline]
    pub fn is_container(self) -> bool {
        matches!(self.kind(), Kind::Array | Kind::Object)
    }

    /// Whether this is a string or a key.
    #[inline]
    pub fn is_text(self) -> bool {
        matches!(self.kind(), Kind::String | Kind::Key)
    }

    /// Where it stands in its document, quotes and brackets included.
    #[inline]
    pub fn span(self) -> Range<usize> {
        let [start, end, _] = self.nodes[self.position];
        start as usize..end as usize
    }

    /// Its JSON text, exactly as it came.
    #[inline]
    pub fn raw(self) -> &'a [u8] {
        &self.text[self.span()]
    }

    /// The document from its first byte on, for code that reads whole words and masks the excess.
    #[inline]
    pub fn onward(self) -> &'a [u8] {
        &self.text[self.span().start..]
    }

    /// Its own node and those of all that it holds.
    pub(crate) fn nodes(self) -> &'a [Node] {
        &self.nodes[self.position..self.end_position()]
    }

    pub(crate) fn document(self) -> &'a [u8] {
        self.text
    }

    /// A string's or key's raw text between the quotes. Empty for other kinds.
    #[inline]
    pub fn unquoted(self) -> &'a [u8] {
        let span = self.span();
        if self.is_text() { &self.text[span.start + 1..span.end - 1] } else { &[] }
    }

    #[inline]
    pub fn is_escaped(self) -> bool {
        self.word() & ESCAPED != 0
    }

    /// Whether any text of this document escapes printable ASCII needlessly, as `pass\u0077ord` and
    /// `a\/b` do. If none does, a search of the raw text for plain ASCII misses nothing.
    #[inline]
    pub fn holds_disguised_text(self) -> bool {
        self.nodes[0][2] & DISGUISED != 0
    }

    /// For a key, [`key_hash`] of its decoded text.
    #[inline]
    pub fn key_hash(self) -> u32 {
        self.word() >> PAYLOAD_SHIFT
    }

    /// A string's or key's text as WTF-8, which is UTF-8 unless it escapes a lone surrogate.
    /// Byte order is code point order. Empty for other kinds.
    #[inline]
    pub fn decoded(self) -> Cow<'a, [u8]> {
        self.decode(LoneSurrogate::Keep)
    }

    /// A string's or key's text, with U+FFFD for each lone surrogate.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        match self.is_text().then(|| self.decode(LoneSurrogate::Replace))? {
            Cow::Borrowed(text) => simdutf8::basic::from_utf8(text).ok().map(Cow::Borrowed),
            Cow::Owned(text) => String::from_utf8(text).ok().map(Cow::Owned),
        }
    }

    #[inline(always)]
    fn decode(self, lone: LoneSurrogate) -> Cow<'a, [u8]> {
        #[inline(never)]
        fn unescaped(raw: &[u8], lone: LoneSurrogate) -> Vec<u8> {
            let mut text = Vec::new();
            unescape(raw, lone, &mut text);
            text
        }
        if self.is_escaped() {
            unescaped(self.unquoted(), lone).into()
        } else {
            self.unquoted().into()
        }
    }

    /// Maps offsets in a string's or key's decoded text back to the document.
    pub fn raw_offsets(self) -> RawOffsets<'a> {
        RawOffsets::new(self.unquoted(), self.span().start + 1)
    }

    /// Whether this is a string or key with exactly this text.
    #[inline]
    pub fn is(self, text: &str) -> bool {
        self.is_text() && *self.decoded() == *text.as_bytes()
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.kind() == Kind::Null
    }

    pub fn as_bool(self) -> Option<bool> {
        matches!(self.kind(), Kind::True | Kind::False).then(|| self.kind() == Kind::True)
    }

    /// A number, if its text parses as a `T`. So `1.0` is an `f64` and not a `u64`.
    pub fn as_number<T: std::str::FromStr>(self) -> Option<T> {
        str::from_utf8((self.kind() == Kind::Number).then(|| self.raw())?).ok()?.parse().ok()
    }

    /// The value of an object's member.
    #[inline]
    pub fn get(self, name: &str) -> Option<Self> {
        let hash = key_hash(name.as_bytes());
        self.members()
            .find(|(key, _)| key.key_hash() == hash && key.is(name))
            .map(|(_, value)| value)
    }

    /// The value at a path such as `usage.input_tokens`. Keys that themselves hold dots are found too.
    pub fn get_dotted(self, path: &str) -> Option<Self> {
        let nested = |(at, _): (usize, _)| self.get(&path[..at])?.get_dotted(&path[at + 1..]);
        self.get(path).or_else(|| path.match_indices('.').find_map(nested))
    }

    /// An object's keys and values. Nothing for other kinds.
    #[inline]
    pub fn members(self) -> impl Iterator<Item = (Self, Self)> + Clone {
        self.children(Kind::Object, 1).map(|value| (value.at(value.position - 1), value))
    }

    /// An array's elements. Nothing for other kinds.
    #[inline]
    pub fn elements(self) -> impl Iterator<Item = Self> + Clone {
        self.children(Kind::Array, 0)
    }

    #[inline]
    fn children(self, kind: Kind, nodes_before_each: usize) -> impl Iterator<Item = Self> + Clone {
        let end = if self.kind() == kind { self.end_position() } else { 0 };
        let mut next = self.position + 1;
        iter::from_fn(move || {
            let child = (next < end).then(|| self.at(next + nodes_before_each))?;
            next = child.end_position();
            Some(child)
        })
    }

    /// This node and every key and value inside it, in document order.
    #[inline]
    pub fn walk(self) -> impl Iterator<Item = Self> + Clone {
        (self.position..self.end_position()).map(move |position| self.at(position))
    }

    /// Whether a key inside it has a hash that passes `test`. It may say yes wrongly, and is far
    /// cheaper than a walk.
    #[inline]
    pub fn may_hold_key(self, test: impl Fn(u32) -> bool) -> bool {
        let passes = |found, node: &Node| found | test(node[2] >> PAYLOAD_SHIFT);
        let (groups, rest) = self.nodes().as_chunks::<8>();
        groups.iter().any(|group| group.iter().fold(false, passes))
            || rest.iter().fold(false, passes)
    }
}
