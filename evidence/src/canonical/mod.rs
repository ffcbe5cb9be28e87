//! The JSON text that the controls hash and sign: Python's `json.dumps(value, sort_keys=True)`.
//!
//! - The output is ASCII, with keys in code point order and floats as Python's `repr` writes them.
//! - Integers keep every digit. A float too large for 64 bits is refused, and so is a repeated key.
//! - There is no recursion, so any depth that the index accepts is written.

mod scalars;

use std::cmp::Ordering;
use std::fmt;

use sealpipe_json::{Indexer, Kind, Value};
use serde::Serialize;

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

impl Writer {
    /// As with `separators=(",", ":")`.
    pub fn compact(&mut self, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        self.write(value, false, usize::MAX, out)
    }

    /// As with Python's default separators, cut to `max_chars`. Nothing past the cut is checked.
    pub fn spaced(
        &mut self,
        value: Value<'_>,
        max_chars: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        self.write(value, true, max_chars, out)
    }

    /// The compact form of a Rust value. serde_json turns a non-finite `f64` into null beforehand.
    pub fn serialize(&mut self, value: &impl Serialize, out: &mut Vec<u8>) -> Result<(), Error> {
        let text = serde_json::to_vec(value).map_err(|_| Error::NotJson)?;
        let indexer = self.indexer.get_or_insert_with(|| Indexer::new(MAX_SERIALIZED_DEPTH));
        let document = indexer.parse(&text).map_err(|_| Error::NotJson)?;
        self.compact(document.root(), out)
    }

    fn write(
        &mut self,
        value: Value<'_>,
        spaced: bool,
        max_chars: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let start = out.len();
        let end = start.saturating_add(max_chars);
        self.steps.clear();
        let written = self.write_until(value, spaced, end, out);
        out.truncate(if written.is_ok() { end } else { start });
        written
    }

    fn write_until(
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
        self.begin(root, end, out)?;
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
                    scalars::string(root.at(position as usize - 1).raw(), end, out);
                    separate(out, b':');
                    self.begin(root.at(position as usize), end, out)?;
                }
                Step::Elements(position, array_end) => {
                    let element = root.at(position as usize);
                    self.push_elements(element.end_position(), array_end as usize);
                    self.begin(element, end, out)?;
                }
            }
        }
        Ok(())
    }

    /// Writes a scalar, or opens a container and leaves the rest of it as steps.
    fn begin(&mut self, value: Value<'_>, end: usize, out: &mut Vec<u8>) -> Result<(), Error> {
        match value.kind() {
            Kind::String | Kind::Key => scalars::string(value.raw(), end, out),
            Kind::Number => scalars::number(value, out)?,
            Kind::Null | Kind::False | Kind::True => out.extend_from_slice(value.raw()),
            Kind::Array => {
                out.push(b'[');
                self.steps.push(Step::Close(b']'));
                self.push_elements(value.position() + 1, value.end_position());
            }
            Kind::Object => {
                out.push(b'{');
                self.steps.push(Step::Close(b'}'));
                self.push_members(value)?;
            }
        }
        Ok(())
    }

    fn push_elements(&mut self, next: usize, end: usize) {
        if next < end {
            self.steps.push(Step::Elements(next as u32, end as u32));
        }
    }

    fn push_members(&mut self, object: Value<'_>) -> Result<(), Error> {
        let first = self.steps.len();
        self.steps.extend(object.members().map(|(_, value)| Step::Member(value.position() as u32)));
        let members = &mut self.steps[first..];
        let key = |step: &Step| match *step {
            Step::Member(position) => object.at(position as usize - 1),
            _ => unreachable!("only members were pushed"),
        };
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
