//! Checks one document against RFC 8259 and indexes it, in one pass with no recursion.
//!
//! - Time is linear in the text, plus a sort of the keys of an object that may repeat one.
//! - Nodes come in document order, a key just before its value, with offsets from the text's start.

use fearless_simd::{Level, Simd, dispatch};

use crate::node::{DISGUISED, PAYLOAD_SHIFT};
use crate::scanner::{Scanner, Stops};
use crate::text::{LoneSurrogate, unescape};
use crate::{Error, Kind, Node, Problem, Value, key_hash};

/// Below this size every offset and descendant count fits its field in a [`Node`].
pub const MAX_DOCUMENT_BYTES: usize = 256 << 20;
const KEY_SLOTS: usize = 4096;

/// What the grammar allows but a caller may not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// The offset of a key that its object already has.
    pub duplicate_key: Option<usize>,
    /// A CR or LF stands between tokens.
    pub line_breaks: bool,
}

/// One document with an index of its own.
pub struct Document<'a> {
    text: &'a [u8],
    nodes: Vec<Node>,
    pub facts: Facts,
}

impl Document<'_> {
    pub fn root(&self) -> Value<'_> {
        Value::root(self.text, &self.nodes)
    }
}

/// Holds scratch space, so keep one and reuse it.
pub struct Indexer {
    max_depth: usize,
    level: Level,
    stops: Stops,
    open: Vec<Container>,
    /// By key hash, the serial of the newest object to use it. An object's serial is lower than
    /// that of anything opened since, so a slot below it proves that the key is new to it.
    key_slots: Box<[u32; KEY_SLOTS]>,
    serial: u32,
    decoded_key: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Container {
    node: usize,
    serial: u32,
    closer: u8,
    may_repeat_a_key: bool,
}

impl Indexer {
    pub fn new(max_depth: usize) -> Self {
        let key_slots = Box::new([0; KEY_SLOTS]);
        Self {
            max_depth,
            level: Level::new(),
            stops: Stops::default(),
            open: Vec::new(),
            key_slots,
            serial: 0,
            decoded_key: Vec::new(),
        }
    }

    pub fn parse<'a>(&mut self, text: &'a [u8]) -> Result<Document<'a>, Error> {
        let mut nodes = Vec::new();
        let facts = self.index(text, &mut nodes)?;
        Ok(Document { text, nodes, facts })
    }

    /// Appends the nodes of `text`, or nothing if it is refused.
    pub fn index(&mut self, text: &[u8], nodes: &mut Vec<Node>) -> Result<Facts, Error> {
        if text.len() > MAX_DOCUMENT_BYTES {
            return Err(Problem::TooLarge { limit: MAX_DOCUMENT_BYTES }.at(0));
        }
        if self.serial > u32::MAX / 2 {
            self.serial = 0;
            self.key_slots.fill(0);
        }
        self.open.clear();
        let first = nodes.len();
        let mut stops = std::mem::take(&mut self.stops);
        let indexed =
            dispatch!(self.level, simd => self.walk(Scanner::new(simd, text, &mut stops)?, nodes));
        self.stops = stops;
        indexed.inspect_err(|_| nodes.truncate(first))
    }

    #[inline(always)]
    fn walk<S: Simd>(
        &mut self,
        mut scanner: Scanner<'_, S>,
        nodes: &mut Vec<Node>,
    ) -> Result<Facts, Error> {
        const OUTSIDE: u8 = 0;
        let mut inner =
            Container { node: nodes.len(), serial: 0, closer: OUTSIDE, may_repeat_a_key: false };
        'value: loop {
            if inner.closer == b'}' {
                let key = self.key(&mut scanner)?;
                let slot = &mut self.key_slots
                    [((key[2] >> PAYLOAD_SHIFT) as usize + self.open.len()) % KEY_SLOTS];
                inner.may_repeat_a_key |= *slot >= inner.serial;
                *slot = inner.serial.max(*slot);
                nodes.push(key);
            }
            let byte = scanner.peek();
            let start = scanner.at;
            if byte == Some(b'"') {
                let flags = scanner.string()?;
                nodes.push([start as u32, scanner.at as u32, Kind::String as u32 | flags]);
            } else if let Some(opener @ (b'{' | b'[')) = byte {
                if self.open.len() == self.max_depth {
                    return Err(Problem::TooDeep { limit: self.max_depth }.at(start));
                }
                let (kind, closer) =
                    if opener == b'{' { (Kind::Object, b'}') } else { (Kind::Array, b']') };
                self.open.push(inner);
                self.serial += 1;
                inner = Container {
                    node: nodes.len(),
                    serial: self.serial,
                    closer,
                    may_repeat_a_key: false,
                };
                nodes.push([start as u32, 0, kind as u32]);
                scanner.at += 1;
                if scanner.peek() != Some(closer) {
                    continue;
                }
            } else {
                let kind = scanner.scalar()?;
                nodes.push([start as u32, scanner.at as u32, kind as u32]);
            }
            loop {
                let byte = scanner.peek();
                if inner.closer == OUTSIDE {
                    nodes[inner.node][2] |= if scanner.disguised { DISGUISED } else { 0 };
                    return byte.map_or(Ok(scanner.facts), |_| {
                        Err(scanner.expected("the end of the JSON"))
                    });
                } else if byte == Some(b',') {
                    scanner.at += 1;
                    continue 'value;
                } else if byte != Some(inner.closer) {
                    return Err(scanner.expected(if inner.closer == b'}' {
                        "`,` or `}`"
                    } else {
                        "`,` or `]`"
                    }));
                }
                scanner.at += 1;
                let descendants = (nodes.len() - inner.node - 1) as u32;
                let node = &mut nodes[inner.node];
                node[1] = scanner.at as u32;
                node[2] |= descendants << PAYLOAD_SHIFT;
                if inner.may_repeat_a_key && scanner.facts.duplicate_key.is_none() {
                    scanner.facts.duplicate_key =
                        repeated_key(Value::root(scanner.text, &nodes[inner.node..]));
                }
                inner = self.open.pop().expect("each open container has an outer one");
            }
        }
    }

    /// Reads a key and the colon after it.
    #[inline(always)]
    fn key<S: Simd>(&mut self, scanner: &mut Scanner<'_, S>) -> Result<Node, Error> {
        if scanner.peek() != Some(b'"') {
            return Err(scanner.expected("a key in double quotes"));
        }
        let start = scanner.at;
        let flags = scanner.string()?;
        let end = scanner.at;
        let mut name = &scanner.text[start + 1..end - 1];
        if flags != 0 {
            self.decoded_key.clear();
            unescape(name, LoneSurrogate::Keep, &mut self.decoded_key);
            name = &self.decoded_key;
        }
        let word = Kind::Key as u32 | flags | key_hash(name) << PAYLOAD_SHIFT;
        if scanner.peek() != Some(b':') {
            return Err(scanner.expected("`:`"));
        }
        scanner.at += 1;
        Ok([start as u32, end as u32, word])
    }
}

#[inline(never)]
fn repeated_key(object: Value<'_>) -> Option<usize> {
    let mut keys: Vec<_> = object.members().map(|(key, _)| key).collect();
    keys.sort_by(|a, b| {
        a.key_hash().cmp(&b.key_hash()).then_with(|| a.decoded().cmp(&b.decoded()))
    });
    let repeats = |pair: &&[Value]| {
        pair[0].key_hash() == pair[1].key_hash() && pair[0].decoded() == pair[1].decoded()
    };
    keys.windows(2).find(repeats).map(|pair| pair[1].span().start)
}
