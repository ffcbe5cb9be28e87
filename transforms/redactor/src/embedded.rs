//! Finds JSON inside text: a whole document, one after a prefix, the lines of an event stream,
//! one that was cut short, or Python's `repr` of a dict.
//!
//! - Each fragment is copied as valid JSON in which every byte keeps its offset, so an edit to the
//!   copy is an edit to the text. Only closing quotes and brackets are added, after its end.
//! - The search never goes back, so its time is linear.

use std::ops::Range;

use sealpipe_sdk::search::{Keyword, Pattern};

pub const MAX_DEPTH: usize = 128;

/// Matches once in a text that may hold a fragment.
pub fn pattern() -> Pattern {
    let keywords = ["\":", "\" :", "\",", "\"]", "':", "',"];
    Pattern {
        regex: r#"(?s)\A.*?(?:[\[{(]\s*b?["']|"[\[{]\s*\\)"#.into(),
        keywords: keywords.map(|text| Keyword { text: text.into(), starts_word: false }).into(),
    }
}

pub struct Fragment {
    /// Where it stands in the text.
    pub range: Range<usize>,
    /// Where it starts in [`Fragments::json`].
    offset: usize,
    pub is_whole: bool,
}

pub struct Fragments {
    /// An array of all the fragments.
    pub json: Vec<u8>,
    pub list: Vec<Fragment>,
}

impl Fragments {
    pub fn of(text: &[u8]) -> Self {
        let (mut json, mut list, mut from) = (Vec::with_capacity(text.len() + 8), Vec::new(), 0);
        json.push(b'[');
        while let Some(start) = (from..text.len()).find(|&at| opens_fragment(&text[at..])) {
            let offset = json.len();
            let mut copier = Copier { text: &text[start..], json: &mut json, offset, open: vec![] };
            let (length, is_whole) = copier.fragment();
            from = start + length.max(1);
            if json[offset..offset + length].contains(&b'"') {
                json.push(b',');
                list.push(Fragment { range: start..start + length, offset, is_whole });
            } else {
                json.truncate(offset);
            }
        }
        json.pop_if(|last| *last == b',');
        json.push(b']');
        Self { json, list }
    }

    /// The part of the text that a span of `json` stands for. None if it is only what was added.
    pub fn in_text(&self, span: Range<usize>) -> Option<Range<usize>> {
        let before = self.list.partition_point(|fragment| fragment.offset <= span.start);
        let Fragment { range, offset, .. } = &self.list[before.checked_sub(1)?];
        let [start, end] = [span.start, span.end].map(|at| at - offset + range.start);
        (start <= range.end).then(|| start..end.min(range.end))
    }
}

fn opens_fragment(text: &[u8]) -> bool {
    let next = |rest: &[u8]| rest.iter().copied().find(|byte| !byte.is_ascii_whitespace());
    match text {
        [b'{' | b'(', rest @ ..] => matches!(next(rest), Some(b'"' | b'\'' | b'b')),
        [b'[', rest @ ..] => matches!(next(rest), Some(b'"' | b'\'' | b'{' | b'[' | b'(')),
        // A string that itself holds JSON.
        [b'"', b'{' | b'[', rest @ ..] => next(rest) == Some(b'\\'),
        _ => false,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Value,
    Key,
    Colon,
    CommaOrClose,
}

struct Copier<'a> {
    text: &'a [u8],
    json: &'a mut Vec<u8>,
    /// Where the copy starts in `json`.
    offset: usize,
    /// The closers of the open containers.
    open: Vec<u8>,
}

impl Copier<'_> {
    fn at(&self) -> usize {
        self.json.len() - self.offset
    }

    /// Copies as much as is well formed. Returns its length, and whether it closed by itself.
    fn fragment(&mut self) -> (usize, bool) {
        // `sound` is the end of the last token after which the containers may be closed.
        let (mut expect, mut sound) = (Expect::Value, 0);
        while let Some(&byte) = self.text.get(self.at()) {
            let closer = self.open.last().copied();
            let may_close = self.at() > 0 && self.ends_soundly(sound);
            expect = match (byte, expect) {
                (b' ' | b'\t' | b'\n' | b'\r', _) => {
                    self.json.push(byte);
                    continue;
                }
                (b'b', Expect::Key | Expect::Value) if self.next_is_quote() => {
                    self.json.push(b' ');
                    continue;
                }
                (b':', Expect::Colon) | (b',', Expect::CommaOrClose) => {
                    self.json.push(byte);
                    let in_object = byte == b',' && closer == Some(b'}');
                    expect = if in_object { Expect::Key } else { Expect::Value };
                    continue;
                }
                (b'"' | b'\'', Expect::Key) if self.string(byte) => {
                    expect = Expect::Colon;
                    continue;
                }
                (b'"' | b'\'', Expect::Value) => {
                    if !self.string(byte) {
                        let length = self.at();
                        self.json.push(b'"');
                        return self.close(length);
                    }
                    Expect::CommaOrClose
                }
                (b'{' | b'[' | b'(', Expect::Value) if self.open.len() < MAX_DEPTH => {
                    let is_object = byte == b'{';
                    self.json.push(if is_object { b'{' } else { b'[' });
                    self.open.push(if is_object { b'}' } else { b']' });
                    if is_object { Expect::Key } else { Expect::Value }
                }
                (b'}' | b']' | b')', _)
                    if may_close && (byte == b'}') == (closer == Some(b'}')) =>
                {
                    self.json.extend(self.open.pop());
                    Expect::CommaOrClose
                }
                (_, Expect::Value) if self.scalar() => Expect::CommaOrClose,
                _ => break,
            };
            sound = self.at();
            if self.open.is_empty() {
                return (sound, true);
            }
        }
        self.json.truncate(self.offset + sound);
        self.close(sound)
    }

    /// Whether only white space has been copied since `sound`.
    fn ends_soundly(&self, sound: usize) -> bool {
        matches!(self.text[self.at()], b'}' | b']' | b')')
            && self.json[self.offset + sound..].iter().all(u8::is_ascii_whitespace)
    }

    fn next_is_quote(&self) -> bool {
        matches!(self.text.get(self.at() + 1), Some(b'"' | b'\''))
    }

    fn close(&mut self, length: usize) -> (usize, bool) {
        self.json.extend(self.open.drain(..).rev());
        (length, false)
    }

    /// Copies a string. False if the text ends first.
    fn string(&mut self, quote: u8) -> bool {
        self.json.push(b'"');
        loop {
            let rest = &self.text[self.at()..];
            let is_plain = |byte: &&u8| !matches!(**byte, b'"' | b'\'' | b'\\' | ..b' ');
            let (plain, rest) = rest.split_at(rest.iter().take_while(is_plain).count());
            self.json.extend_from_slice(plain);
            self.json.extend_from_slice(match rest {
                [] => return false,
                [closing, ..] if *closing == quote => break,
                [b'"' | b'\'', ..] => b"'",
                [b'\\', b'\'', ..] => br#"\""#,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => &rest[..2],
                [b'\\', b'u', a, b, c, d, ..]
                    if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) =>
                {
                    &rest[..6]
                }
                _ => b" ",
            });
        }
        self.json.push(b'"');
        true
    }

    fn scalar(&mut self) -> bool {
        let rest = &self.text[self.at()..];
        let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-._".contains(byte);
        let word = &rest[..rest.iter().take_while(is_part).count()];
        self.json.extend_from_slice(match word {
            b"true" | b"True" => b"true",
            b"false" | b"False" => b"false",
            b"null" | b"None" => b"null",
            b"NaN" | b"nan" | b"inf" => b"0.0",
            _ if is_number(word) => word,
            _ => return false,
        });
        true
    }
}

fn is_number(word: &[u8]) -> bool {
    matches!(word, [b'-' | b'0'..=b'9', ..])
        && serde_json::from_slice::<serde::de::IgnoredAny>(word).is_ok()
}
