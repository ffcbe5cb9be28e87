//! The JSON text that the controls hash and sign: Python's `json.dumps(value, sort_keys=True)`.
//!
//! - The output is ASCII, with keys in code point order and floats as Python's `repr` writes them.
//! - Integers keep every digit. A float too large for 64 bits is refused, and so is a repeated key.
//! - There is no recursion, so any depth that the index accepts is written.
//!
//! MCP events digest [another form](Writer::javascript), which is written by the same walk.

mod javascript;
mod scalars;

use std::cmp::Reverse;
use std::fmt;

use fearless_simd::{Level, Simd, dispatch};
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
    /// A value's position, and the [`opening`] of its key, which is the node before it.
    Member(u32, u64),
    /// The position of an element, and the position at which its array ends.
    Elements(u32, u32),
    Close(u8),
}

/// What differs between the canonical forms.
trait Dialect {
    /// Writes a string or a key. It may stop once `out` reaches `end`.
    fn string<S: Simd>(simd: S, text: Value<'_>, end: usize, out: &mut Vec<u8>);

    fn number(value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Error>;

    /// Puts the steps from `first` on, which are an object's members, last first.
    fn sort(object: Value<'_>, steps: &mut Vec<Step>, first: usize) -> Result<(), Error>;
}

impl Step {
    fn opening(self) -> u64 {
        if let Self::Member(_, opening) = self { opening } else { 0 }
    }

    fn key(self, object: Value<'_>) -> Value<'_> {
        match self {
            Self::Member(position, _) => object.at(position as usize - 1),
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
        let written = dispatch!(Level::new(), simd => self.write_until::<D, _>(simd, value, spaced, end, out));
        out.truncate(if written.is_ok() { end } else { start });
        written
    }

    #[inline(always)]
    fn write_until<D: Dialect, S: Simd>(
        &mut self,
        simd: S,
        mut value: Value<'_>,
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
        loop {
            let mut is_first = value.is_container();
            match value.kind() {
                Kind::String | Kind::Key => D::string(simd, value, end, out),
                Kind::Number => D::number(value, out)?,
                Kind::Null => out.extend(b"null"),
                Kind::False => out.extend(b"false"),
                Kind::True => out.extend(b"true"),
                Kind::Array => {
                    out.push(b'[');
                    self.steps.push(Step::Close(b']'));
                    self.push_elements(value.position() + 1, value.end_position());
                }
                Kind::Object => {
                    out.push(b'{');
                    self.steps.push(Step::Close(b'}'));
                    self.push_members::<D>(value)?;
                }
            }
            let (position, has_key) = loop {
                match self.steps.pop().filter(|_| out.len() < end) {
                    None => return Ok(()),
                    Some(Step::Close(closer)) => out.push(closer),
                    Some(Step::Member(position, _)) => break (position as usize, true),
                    Some(Step::Elements(position, array_end)) => {
                        let next = value.at(position as usize).end_position();
                        self.push_elements(next, array_end as usize);
                        break (position as usize, false);
                    }
                }
                is_first = false;
            };
            if !is_first {
                separate(out, b',');
            }
            if has_key {
                D::string(simd, value.at(position - 1), end, out);
                separate(out, b':');
            }
            value = value.at(position);
        }
    }

    #[inline]
    fn push_elements(&mut self, next: usize, end: usize) {
        if next < end {
            self.steps.push(Step::Elements(next as u32, end as u32));
        }
    }

    #[inline(never)]
    fn push_members<D: Dialect>(&mut self, object: Value<'_>) -> Result<(), Error> {
        let first = self.steps.len();
        for (key, value) in object.members() {
            self.steps.push(Step::Member(value.position() as u32, opening(key)));
        }
        D::sort(object, &mut self.steps, first)
    }
}

/// A key's first eight bytes as a number that sorts as they do. Zero if it has an escape.
#[inline(always)]
fn opening(key: Value<'_>) -> u64 {
    let (text, length) = (&key.onward()[1..], key.span().len() - 2);
    let padded = || std::array::from_fn(|at| text.get(at).copied().unwrap_or(0));
    let word = u64::from_be_bytes(text.first_chunk().copied().unwrap_or_else(padded));
    if key.is_escaped() { 0 } else { word & !u64::MAX.unbounded_shr(8 * length.min(8) as u32) }
}

struct Python;

impl Dialect for Python {
    #[inline(always)]
    fn string<S: Simd>(simd: S, text: Value<'_>, end: usize, out: &mut Vec<u8>) {
        scalars::string(simd, text, end, out);
    }

    fn number(value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        scalars::number(value, out)
    }

    fn sort(object: Value<'_>, steps: &mut Vec<Step>, first: usize) -> Result<(), Error> {
        let (members, key) = (&mut steps[first..], |step: &Step| step.key(object).decoded());
        members.sort_unstable_by_key(|step| Reverse(step.opening()));
        let has_escape = members.last().is_some_and(|step| step.opening() == 0);
        let runs = members.chunk_by_mut(|a, b| has_escape || a.opening() == b.opening());
        for alike in runs.filter(|alike| alike.len() > 1) {
            alike.sort_by_cached_key(|step| Reverse(key(step)));
            if alike.windows(2).any(|two| key(&two[0]) == key(&two[1])) {
                return Err(Error::DuplicateKey);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;
