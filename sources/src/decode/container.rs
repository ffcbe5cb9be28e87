//! Joins the parts into which Docker and the CRI runtimes cut a long line.
//!
//! Apart, each half of a secret would pass a redactor, and a cut inside a character would spoil both
//! parts. So they are joined as bytes, before anything is decoded, into one line of the same format.
//!
//! ```text
//! CRI     TIME STREAM P|F TEXT                            P is a part that more follow
//! Docker  {"log":"TEXT","stream":"STREAM",…}              so is 16 KiB with no line end
//! ```

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memmem};

const DOCKER_START: &[u8] = b"{\"log\":\"";
const DOCKER_STREAM: &[u8] = b"\",\"stream\":\"";
const DOCKER_PART_BYTES: usize = 16 << 10;
/// A CRI line's time, stream and flag fit in this.
const CRI_HEAD_BYTES: usize = 64;
/// No runtime writes a longer part, so a line that arrives in pieces is remembered only this far.
const MAX_PART_BYTES: usize = 1 << 20;

/// Whether input that starts so is a container's log. `None` if it is too early to say.
pub fn is_log(start: &[u8]) -> Option<bool> {
    if super::BOM.starts_with(start) {
        return None;
    }
    let start = start.strip_prefix(super::BOM).unwrap_or(start).trim_ascii_start();
    if start.starts_with(DOCKER_START) || Line::of_cri(start).is_some() {
        return Some(true);
    }
    let may_become_cri = start.first().is_some_and(u8::is_ascii_digit)
        && start.len() < CRI_HEAD_BYTES
        && !start.contains(&b'\n');
    (!may_become_cri && !DOCKER_START.starts_with(start)).then_some(false)
}

pub fn is_part(line: &[u8]) -> bool {
    Line::of(line).is_some_and(|line| line.is_part)
}

struct Line {
    is_stderr: bool,
    is_part: bool,
    text: Range<usize>,
}

impl Line {
    fn of(line: &[u8]) -> Option<Self> {
        Self::of_docker(line).or_else(|| Self::of_cri(line))
    }

    fn of_cri(line: &[u8]) -> Option<Self> {
        let head = &line[..line.len().min(CRI_HEAD_BYTES)];
        let after_time = memchr(b' ', head).filter(|_| head[0].is_ascii_digit())? + 1;
        let (stream, rest) = head[after_time..].split_first_chunk::<6>()?;
        let [b' ', flag @ (b'P' | b'F'), rest @ ..] = rest else { return None };
        // More flags may follow a colon.
        let start = memchr(b' ', rest).map_or(line.len(), |at| head.len() - rest.len() + at + 1);
        Some(Self {
            is_stderr: is_stderr(stream)?,
            is_part: *flag == b'P',
            text: start..line.len(),
        })
    }

    fn of_docker(line: &[u8]) -> Option<Self> {
        let rest = line.strip_prefix(DOCKER_START)?;
        // The first, since every quote inside the text is escaped.
        let length = memmem::find(rest, DOCKER_STREAM)?;
        let is_stderr = is_stderr(rest[length + DOCKER_STREAM.len()..].first_chunk()?)?;
        let text = DOCKER_START.len()..DOCKER_START.len() + length;
        let is_cut = |text: Cow<'_, str>| {
            // Each byte that was not UTF-8 has grown into a replacement character.
            let is_full = text.len() == DOCKER_PART_BYTES
                || text.len() > DOCKER_PART_BYTES && text.contains('\u{fffd}');
            is_full && !text.ends_with('\n')
        };
        let is_part = length >= DOCKER_PART_BYTES
            && serde_json::from_slice(&line[text.start - 1..=text.end]).is_ok_and(is_cut);
        Some(Self { is_stderr, is_part, text })
    }
}

fn is_stderr(stream: &[u8; 6]) -> Option<bool> {
    (stream == b"stdout" || stream == b"stderr").then(|| stream == b"stderr")
}

/// Finds the line ends at which neither stream is in the middle of a line.
#[derive(Default)]
pub struct Pauses {
    is_open: [bool; 2],
    unfinished: Vec<u8>,
}

impl Pauses {
    /// The position just past the next one. If there is none, all of `text` has been taken in.
    pub fn next(&mut self, text: &[u8]) -> Option<usize> {
        let mut start = 0;
        while let Some(length) = memchr(b'\n', &text[start..]) {
            let mut line = &text[start..start + length];
            if !self.unfinished.is_empty() {
                self.remember(line);
                line = &self.unfinished;
            }
            if let Some(line) = Line::of(super::unadorned(line)) {
                self.is_open[usize::from(line.is_stderr)] = line.is_part;
            }
            self.unfinished.clear();
            start += length + 1;
            if self.is_open == [false; 2] {
                return Some(start);
            }
        }
        self.remember(&text[start..]);
        None
    }

    fn remember(&mut self, piece: &[u8]) {
        let room = MAX_PART_BYTES - self.unfinished.len();
        self.unfinished.extend_from_slice(&piece[..piece.len().min(room)]);
    }
}

/// By stream, the line that has yet to end.
#[derive(Default)]
pub struct Joiner([Option<Parts>; 2]);

#[derive(Default)]
struct Parts {
    offset: u64,
    /// As they came.
    lines: Vec<u8>,
    text: Vec<u8>,
}

impl Joiner {
    /// The whole line that this one completes, and where that starts.
    pub fn push<'a>(&mut self, offset: u64, bytes: &'a [u8]) -> Option<(u64, Cow<'a, [u8]>)> {
        let Some(line) = Line::of(bytes) else { return Some((offset, bytes.into())) };
        let open = &mut self.0[usize::from(line.is_stderr)];
        if line.is_part {
            let Parts { lines, text, .. } =
                open.get_or_insert_with(|| Parts { offset, ..Parts::default() });
            lines.extend_from_slice(bytes);
            lines.push(b'\n');
            text.extend_from_slice(&bytes[line.text]);
            return None;
        }
        let Some(Parts { offset, text, .. }) = open.take() else {
            return Some((offset, bytes.into()));
        };
        let (head, rest) = bytes.split_at(line.text.start);
        // An empty last part may lack the space after its flag.
        let space = if head.ends_with(b"F") { &b" "[..] } else { b"" };
        Some((offset, [head, space, &text, rest].concat().into()))
    }

    /// The parts of the lines that never ended, and where they start.
    pub fn unfinished(self) -> impl Iterator<Item = (u64, Vec<u8>)> {
        self.0.into_iter().flatten().map(|parts| (parts.offset, parts.lines))
    }
}
