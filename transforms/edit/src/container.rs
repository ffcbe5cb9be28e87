//! `unwrap`: takes a container's line out of its runtime's record, and joins the parts of a long one.
//!
//! A module keeps nothing between batches, so only parts in one batch are joined, and any other is
//! rejected. The `file` and `stdin` sources have joined theirs already.

use std::collections::HashMap;

use sealpipe_sdk::Reason;
use sealpipe_sdk::json::{Documents, Editor, Kind, Value};

pub const INCOMPLETE_LINE: &str = "incomplete_line";
const MESSAGE: &str = "message";
const DOCKER_PART_BYTES: usize = 16 << 10;
/// The fields that mark parts: those of Docker's `fluentd` driver, and of Fluent Bit's parsers.
/// `_p` says nothing, since the parser that writes it has joined the line and kept its first part's flag.
const MARKS: [&str; 6] =
    ["partial_message", "partial_id", "partial_ordinal", "partial_last", "logtag", "_p"];
/// What tells one container's stream from another's, where several share a batch.
const STREAM_FIELDS: [&str; 6] = ["partial_id", "container_id", "tag", "file", "source", "stream"];

#[derive(Clone, PartialEq)]
pub enum Fate {
    Whole,
    /// A part whose text went to the line's last.
    Joined,
    /// The last part, with the raw text of those before it.
    Last(Vec<u8>),
    Incomplete,
    /// A part of a line that a later step rejects.
    Refused(Reason),
}

#[derive(Default)]
pub struct Unwrapper {
    /// By event of the batch.
    fates: Vec<Fate>,
}

/// One record. Text is as it stands between a JSON string's quotes.
struct Record<'a> {
    field: Value<'a>,
    text: &'a [u8],
    /// The time and stream that opened a CRI line.
    head: Option<[&'a [u8]; 2]>,
    is_last: bool,
    /// Docker's `fluentd` driver counts parts from 1.
    ordinal: Option<usize>,
}

impl Unwrapper {
    /// Returns the earlier parts and the last of each line that it has joined.
    pub fn join(&mut self, batch: Documents<'_>) -> Vec<(Vec<usize>, usize)> {
        self.fates.clear();
        let mut joined = Vec::new();
        // By stream: the parts so far, their text, and whether one is missing.
        let mut open: HashMap<_, (Vec<usize>, Vec<u8>, bool)> = HashMap::new();
        for (index, root) in batch.roots().enumerate() {
            self.fates.push(Fate::Whole);
            let Some(record) = Record::of(root) else { continue };
            if record.is_last && record.ordinal.is_none() && open.is_empty() {
                continue;
            }
            let stream = (
                STREAM_FIELDS.map(|name| root.get(name).map(Value::raw)),
                record.head.map(|[_, stream]| stream),
            );
            let (mut parts, mut text, mut has_gap) = open.remove(&stream).unwrap_or_default();
            has_gap |= record.ordinal.is_some_and(|ordinal| ordinal != parts.len() + 1);
            if !record.is_last {
                self.fates[index] = Fate::Incomplete;
                parts.push(index);
                text.extend_from_slice(record.text);
                open.insert(stream, (parts, text, has_gap));
            } else if has_gap {
                self.fates[index] = Fate::Incomplete;
            } else {
                parts.iter().for_each(|&part| self.fates[part] = Fate::Joined);
                self.fates[index] = Fate::Last(text);
                joined.extend((!parts.is_empty()).then_some((parts, index)));
            }
        }
        joined
    }

    pub fn refuse(&mut self, parts: &[usize], reason: &Reason) {
        parts.iter().for_each(|&part| self.fates[part] = Fate::Refused(reason.clone()));
    }

    /// An event that is no such record is left as it is.
    pub fn unwrap(
        &mut self,
        index: usize,
        root: Value<'_>,
        editor: &mut Editor,
    ) -> Result<Fate, Reason> {
        let before = match &self.fates[index] {
            Fate::Whole => &[][..],
            Fate::Last(before) => before,
            Fate::Joined => return Ok(Fate::Joined),
            Fate::Refused(reason) => return Err(reason.clone()),
            Fate::Incomplete => {
                let message = "it is a part of a long line whose other parts did not come with it";
                return Err(Reason::new(INCOMPLETE_LINE, message));
            }
        };
        let Some(record) = Record::of(root) else { return Ok(Fate::Whole) };
        let quoted = |parts: [&[u8]; 2]| [b"\"", parts[0], parts[1], b"\""].concat();
        let text = without_escape(record.text, b'n')
            .map_or(record.text, |text| without_escape(text, b'r').unwrap_or(text));
        editor.replace(record.field, &quoted([before, text]));
        if root.get(MESSAGE).is_none() {
            editor
                .replace(root.at(record.field.position() - 1), &quoted([MESSAGE.as_bytes(), b""]));
        }
        for (name, text) in ["time", "stream"].into_iter().zip(record.head.into_iter().flatten()) {
            if root.get(name).is_none() {
                editor.set(root, name, &quoted([text, b""]));
            }
        }
        MARKS.iter().filter_map(|name| root.get(name)).for_each(|mark| editor.remove(root, mark));
        Ok(Fate::Whole)
    }
}

impl<'a> Record<'a> {
    fn of(root: Value<'a>) -> Option<Self> {
        let string = |name| root.get(name).filter(|value| value.kind() == Kind::String);
        let field = string("log").or_else(|| string(MESSAGE))?;
        let mut record =
            Self { field, text: field.unquoted(), head: None, is_last: true, ordinal: None };
        let is_true = |name| {
            root.get(name).is_some_and(|mark| mark.is("true") || mark.as_bool() == Some(true))
        };
        if let Some(flags) = string("logtag") {
            record.is_last = !flags.unquoted().starts_with(b"P");
        } else if is_true("partial_message") {
            let ordinal =
                string("partial_ordinal").and_then(|ordinal| ordinal.as_str()?.parse().ok());
            (record.is_last, record.ordinal) = (is_true("partial_last"), ordinal);
        } else if string("stream").or_else(|| string("container_id")).is_none()
            && let Some(flags) = record.take_cri_head()
        {
            record.is_last = !flags.starts_with(b"P");
        } else if string("log").is_none() {
            return None;
        } else if record.text.len() >= DOCKER_PART_BYTES && string("stream").is_some() {
            let text = field.as_str()?;
            let is_full = text.len() == DOCKER_PART_BYTES
                || text.len() > DOCKER_PART_BYTES && text.contains('\u{fffd}');
            record.is_last = !is_full || text.ends_with('\n');
        }
        Some(record)
    }

    /// Returns the flags.
    fn take_cri_head(&mut self) -> Option<&'a [u8]> {
        let mut words = self.text.splitn(4, |byte| *byte == b' ');
        let time = words.next().filter(|time| time.first().is_some_and(u8::is_ascii_digit))?;
        let stream = words.next().filter(|stream| matches!(*stream, b"stdout" | b"stderr"))?;
        let flags = words
            .next()
            .filter(|flags| matches!(flags, [b'P' | b'F'] | [b'P' | b'F', b':', ..]))?;
        (self.head, self.text) = (Some([time, stream]), words.next().unwrap_or_default());
        Some(flags)
    }
}

/// The text less the escape of this letter, if it ends in that and not in an escaped backslash and the letter.
fn without_escape(text: &[u8], letter: u8) -> Option<&[u8]> {
    let before = text.strip_suffix(&[letter])?;
    let backslashes = before.iter().rev().take_while(|byte| **byte == b'\\').count();
    (backslashes % 2 == 1).then(|| &before[..before.len() - 1])
}
