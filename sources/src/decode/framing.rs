//! Where one event ends and the next begins.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

use super::container::Pauses;
use super::text_lines::TextLines;
use super::{BOM, Codec};

/// Vector's `framing` table.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Framing {
    /// How events are told apart. Default: [by the first lines](sources/file.md#formats).
    pub method: Option<Method>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    NewlineDelimited,
    /// Objects laid out in any way, one after another or in arrays.
    Json,
    /// The lines of a Docker or CRI log. A file's or a stream's long lines are joined from their parts.
    Container,
}

impl Method {
    /// Input is taken for lines unless it starts as an array of objects does, or as only a pretty-printer
    /// starts: with a bracket alone on its line, and then what belongs inside it. `None` if it is too early to say.
    pub fn detect(start: &[u8]) -> Option<Self> {
        if BOM.starts_with(start) {
            return None;
        }
        let (opener, rest) =
            start.strip_prefix(BOM).unwrap_or(start).trim_ascii_start().split_first()?;
        let inside = match opener {
            b'{' => b'"',
            b'[' => b'{',
            _ => return Some(Self::NewlineDelimited),
        };
        let next = rest.iter().position(|byte| !byte.is_ascii_whitespace())?;
        let is_pretty = rest[next] == inside && rest[..next].contains(&b'\n');
        let is_array = match (opener, &rest[next..]) {
            (b'[', [b'{', members @ ..]) => {
                is_pretty || matches!(members.trim_ascii_start().first()?, b'"' | b'}')
            }
            _ => false,
        };
        Some(if is_pretty || is_array { Self::Json } else { Self::NewlineDelimited })
    }

    /// The span of each event in `text`, the last of which may lack its end.
    pub fn split(self, codec: Codec, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let mut at = 0;
        let mut boundaries = match self {
            Self::Container => Boundaries::new(Self::NewlineDelimited, Codec::Json),
            _ => Boundaries::new(self, codec),
        };
        std::iter::from_fn(move || {
            let start = at + self.separators(&text[at..]);
            if start == text.len() {
                return None;
            }
            at = boundaries.next(&text[start..]).map_or(text.len(), |end| start + end);
            Some(start..at - usize::from(text[at - 1] == b'\n'))
        })
    }

    /// How many bytes at the start of `text` lie between events.
    pub fn separators(self, text: &[u8]) -> usize {
        if self != Self::Json {
            return 0;
        }
        let bom = if text.starts_with(BOM) { BOM.len() } else { 0 };
        bom + text[bom..].iter().take_while(|byte| is_separator(**byte)).count()
    }
}

fn is_separator(byte: u8) -> bool {
    byte.is_ascii_whitespace() || b"[],".contains(&byte)
}

/// Finds the ends of events in input that comes in parts, looking at each byte once.
pub struct Boundaries {
    method: Method,
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// Inside something that is not an object, and so will be rejected.
    in_stray_value: bool,
    /// Absent if no line can be plain text.
    text_lines: Option<TextLines>,
    pauses: Pauses,
}

impl Boundaries {
    pub fn new(method: Method, codec: Codec) -> Self {
        let text_lines = (codec != Codec::Json).then(|| TextLines::new(codec == Codec::Auto));
        Self {
            method,
            depth: 0,
            in_string: false,
            escaped: false,
            in_stray_value: false,
            text_lines,
            pauses: Pauses::default(),
        }
    }

    /// The position just past the next end. If there is none, all of `text` has been taken in.
    #[inline]
    pub fn next(&mut self, text: &[u8]) -> Option<usize> {
        match (self.method, &mut self.text_lines) {
            (Method::NewlineDelimited, None) => memchr::memchr(b'\n', text).map(|at| at + 1),
            (Method::NewlineDelimited, Some(lines)) => lines.next(text),
            (Method::Json, _) => self.next_document(text),
            (Method::Container, _) => self.pauses.next(text),
        }
    }

    /// The ends of the runs of at most `max_events` whole events in `text`, searched from `at`.
    pub fn frame_ends(&mut self, text: &[u8], mut at: usize, max_events: usize) -> Vec<usize> {
        let new = &text[at..];
        // Counting is several times as fast as stopping at each.
        if self.method == Method::NewlineDelimited
            && self.text_lines.is_none()
            && memchr::memchr_iter(b'\n', new).count() <= max_events
        {
            return Vec::from_iter(memchr::memrchr(b'\n', new).map(|last| at + last + 1));
        }
        let (mut ends, mut events) = (Vec::new(), 0);
        while let Some(length) = self.next(&text[at..]) {
            at += length;
            if events % max_events != 0 {
                ends.pop();
            }
            ends.push(at);
            events += 1;
        }
        ends
    }

    fn next_document(&mut self, text: &[u8]) -> Option<usize> {
        for (at, &byte) in text.iter().enumerate() {
            if self.in_string {
                // No string spans lines, so a lost quote spoils one event and not the rest.
                self.in_string = byte != b'\n' && (self.escaped || byte != b'"');
                self.escaped = self.in_string && !self.escaped && byte == b'\\';
                continue;
            }
            match (byte, self.depth) {
                (b'{' | b'[' | b']' | b',' | b'\n', 0) if self.in_stray_value => {
                    self.in_stray_value = false;
                    return Some(at);
                }
                (b'{', _) => self.depth += 1,
                (b'}', 1) => {
                    self.depth = 0;
                    return Some(at + 1);
                }
                (b'}', 2..) => self.depth -= 1,
                (_, depth) => {
                    self.in_string = byte == b'"';
                    self.in_stray_value |= depth == 0 && !is_separator(byte);
                }
            }
        }
        None
    }
}
