//! The JSON text that the controls hash and sign: Python's `json.dumps(value, sort_keys=True)`.
//!
//! - The output is ASCII, with keys in code point order and floats as Python's `repr` writes them.
//! - Integers keep every digit. A float too large for 64 bits is refused, and so is a repeated key.
//! - There is no recursion, so any depth that the index accepts is written.
//!
//! MCP events digest [another form](Writer::javascript), which is written by the same walk.

mod javascript;
mod scalars;

use std::cmp::Ordering;
use std::fmt;

use sealpipe_json::{Indexer, Kind, Value};
use serde::Serialize;

pub use self::javascript::holds_only_safe_integers;

const MAX_SERIALIZED_DEPTH: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    NonFiniteNumber,
    DuplicateKey,
    /// A `Serialize` value failed, had a key that is not text, or was nested too deeply.
    NotJson,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NonFiniteNumber => "a number is too large for a 64-bit float",
            Self::DuplicateKey => "a key appears twice in one object",
            Self::NotJson => "the value cannot be written as JSON",
        })
    }
}

impl std::error::Error for Error {}

/// The compact form of one value. In a loop, keep a [`Writer`] instead.
pub fn to_vec(value: Value<'_>) -> Result<Vec<u8>, Error> {
    let mut out = Vec::with_capacity(value.span().len());
    Writer::default().compact(value, &mut out).map(|()| out)
}

/// The compact form of a Rust value. See [`Writer::serialize`].
pub fn serialize(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut out = Vec::new();
    Writer::default().serialize(value, &mut out).map(|()| out)
}

/// Holds scratch space, so keep one and reuse it. Each method appends, and adds nothing on an error.
#[derive(Default)]
pub struct Writer {
    /// What is left to write, last first.
    steps: Vec<Step>,
    indexer: Option<Indexer>,
}

#[derive(Clone, Copy)]
enum Step {
    /// A value's position. Its key is the node before it.
    Member(u32),
    /// The position of an element, and the position at which its array ends.
    Elements(u32, u32),
    Close(u8),
}

/// What differs between the canonical forms.
trait Dialect {
    /// Writes a string or a key. It may stop once `out` reaches `end`.
    fn string(text: Value<'_>, end: usize, out: &mut Vec<u8>);

    fn number(value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Error>;

    /// Puts the steps from `first` on, which are an object's members, last first.
    fn sort(object: Value<'_>, steps: &mut Vec<Step>, first: usize) -> Result<(), Error>;
}

impl Step {
    fn key(self, object: Value<'_>) -> Value<'_> {
        match self {
            Self::Member(position) => object.at(position as usize - 1),
            _ => unreachable!("only members are sorted"),
        }
    }
}

impl Writer {
    /// As with `separators=(",", ":")`.
    pub fn compact(&mut self, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        self.write::<Python>(value, false, usize::MAX, out)
    }

    /// The form of AID-D-005.001-G007: what JavaScript makes of the text, with keys in UTF-16 order.
    /// Every value has one, also those that the control's own code [refuses](holds_only_safe_integers).
    pub fn javascript(&mut self, value: Value<'_>, out: &mut Vec<u8>) {
        self.write::<javascript::JavaScript>(value, false, usize::MAX, out)
            .expect("this form refuses nothing");
    }

    /// As with Python's default separators, cut to `max_chars`. Nothing past the cut is checked.
    pub fn spaced(
        &mut self,
        value: Value<'_>,
        max_chars: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        self.write::<Python>(value, true, max_chars, out)
    }

    /// The compact form of a Rust value. serde_json turns a non-finite `f64` into null beforehand.
    pub fn serialize(&mut self, value: &impl Serialize, out: &mut Vec<u8>) -> Result<(), Error> {
        let text = serde_json::to_vec(value).map_err(|_| Error::NotJson)?;
        let indexer = self.indexer.get_or_insert_with(|| Indexer::new(MAX_SERIALIZED_DEPTH));
        let document = indexer.parse(&text).map_err(|_| Error::NotJson)?;
        self.compact(document.root(), out)
    }

    fn write<D: Dialect>(
        &mut self,
        value: Value<'_>,
        spaced: bool,
        max_chars: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let start = out.len();
        let end = start.saturating_add(max_chars);
        self.steps.clear();
        let written = self.write_until::<D>(value, spaced, end, out);
        out.truncate(if written.is_ok() { end } else { start });
        written
    }

    fn write_until<D: Dialect>(
        &mut self,
        root: Value<'_>,
        spaced: bool,
        end: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let separate = |out: &mut Vec<u8>, separator| {
            out.push(separator);
            if spaced {
                out.push(b' ');
            }
        };
        self.begin::<D>(root, end, out)?;
        while out.len() < end
            && let Some(step) = self.steps.pop()
        {
            // No value ends in an opening bracket, so one there means that this child is the first.
            if !matches!(step, Step::Close(_)) && !matches!(out.last(), Some(b'{' | b'[')) {
                separate(out, b',');
            }
            match step {
                Step::Close(closer) => out.push(closer),
                Step::Member(position) => {
                    D::string(root.at(position as usize - 1), end, out);
                    separate(out, b':');
                    self.begin::<D>(root.at(position as usize), end, out)?;
                }
                Step::Elements(position, array_end) => {
                    let element = root.at(position as usize);
                    self.push_elements(element.end_position(), array_end as usize);
                    self.begin::<D>(element, end, out)?;
                }
            }
        }
        Ok(())
    }

    /// Writes a scalar, or opens a container and leaves the rest of it as steps.
    fn begin<D: Dialect>(
        &mut self,
        value: Value<'_>,
        end: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        match value.kind() {
            Kind::String | Kind::Key => D::string(value, end, out),
            Kind::Number => D::number(value, out)?,
            Kind::Null | Kind::False | Kind::True => out.extend_from_slice(value.raw()),
            Kind::Array => {
                out.push(b'[');
                self.steps.push(Step::Close(b']'));
                self.push_elements(value.position() + 1, value.end_position());
            }
            Kind::Object => {
                out.push(b'{');
                self.steps.push(Step::Close(b'}'));
                let first = self.steps.len();
                let positions = value.members().map(|(_, member)| member.position() as u32);
                self.steps.extend(positions.map(Step::Member));
                D::sort(value, &mut self.steps, first)?;
            }
        }
        Ok(())
    }

    fn push_elements(&mut self, next: usize, end: usize) {
        if next < end {
            self.steps.push(Step::Elements(next as u32, end as u32));
        }
    }
}

struct Python;

impl Dialect for Python {
    fn string(text: Value<'_>, end: usize, out: &mut Vec<u8>) {
        scalars::string(text.raw(), end, out);
    }

    fn number(value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        scalars::number(value, out)
    }

    fn sort(object: Value<'_>, steps: &mut Vec<Step>, first: usize) -> Result<(), Error> {
        let (members, key) = (&mut steps[first..], |step: &Step| step.key(object));
        if members.iter().any(|step| key(step).is_escaped()) {
            members.sort_by_cached_key(|step| std::cmp::Reverse(key(step).decoded()));
        } else {
            members.sort_unstable_by(|a, b| order(key(b).unquoted(), key(a).unquoted()));
        }
        let same =
            |a: Value<'_>, b: Value<'_>| a.key_hash() == b.key_hash() && a.decoded() == b.decoded();
        let repeats = members.windows(2).any(|pair| same(key(&pair[0]), key(&pair[1])));
        if repeats { Err(Error::DuplicateKey) } else { Ok(()) }
    }
}

/// Most keys differ in their first byte, and `memcmp` is a call in WebAssembly.
#[inline]
fn order(a: &[u8], b: &[u8]) -> Ordering {
    a.first().cmp(&b.first()).then_with(|| a.cmp(b))
}

#[cfg(test)]
mod tests;
