//! Cuts a stream of bytes into frames of whole events.
//!
//! - It holds at most one read and one unfinished event. An event that grows past the size limit is
//!   encrypted to disk as it comes.
//! - A frame holds at most 4,096 events, since even a tiny line can become a large reject record.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use sealpipe_core::{RejectSealer, Spares, Spill};
use serde::{Deserialize, Serialize};

use super::framing::{Boundaries, Method};
use super::{BOM, Decoder, Piece, container};

const MAX_EVENTS: usize = 4096;

/// A checksum of the bytes just before a position, by which that position is recognised later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub end: u64,
    crc32: u32,
}

impl Window {
    pub const BYTES: usize = 1024;

    /// `before` ends at `end`, and reaches back a window's length or to the start of the stream.
    pub fn new(end: u64, before: &[u8]) -> Self {
        Self { end, crc32: crc32fast::hash(last_window(before)) }
    }

    pub fn start(self) -> u64 {
        self.end.saturating_sub(Self::BYTES as u64)
    }
}

fn last_window(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.len().saturating_sub(Window::BYTES)..]
}

static SPARES: Spares<Vec<u8>> = Spares::new();

/// A read buffer that becomes a spare when its last frame has been delivered.
struct Reusable(Vec<u8>);

impl AsRef<[u8]> for Reusable {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Reusable {
    fn drop(&mut self) {
        self.0.clear();
        SPARES.keep(self.0.capacity(), std::mem::take(&mut self.0));
    }
}

pub struct Frame {
    pub piece: Piece,
    /// Where the next frame starts.
    pub end: Window,
}

pub struct Framer {
    decoder: Arc<Decoder>,
    sealer: Arc<RejectSealer>,
    /// Absent until enough has been read to tell.
    method: Option<Method>,
    boundaries: Boundaries,
    /// Read and not yet framed. It starts at `offset`, and `searched` bytes of it hold no end.
    pending: Vec<u8>,
    offset: u64,
    searched: usize,
    /// The last window of bytes before `offset`.
    recent: Vec<u8>,
    /// An event past the size limit, and where it starts.
    oversized: Option<(u64, Spill)>,
}

impl Framer {
    pub fn new(decoder: Arc<Decoder>, sealer: Arc<RejectSealer>) -> Self {
        Self {
            method: decoder.method,
            boundaries: Boundaries::new(
                decoder.method.unwrap_or(Method::NewlineDelimited),
                decoder.codec,
            ),
            decoder,
            sealer,
            pending: Vec::new(),
            offset: 0,
            searched: 0,
            recent: Vec::new(),
            oversized: None,
        }
    }

    /// Goes on from `offset` of a stream that starts with `head`. `recent` comes just before it.
    pub fn resume(mut self, head: &[u8], offset: u64, recent: Vec<u8>) -> Self {
        if offset > 0 {
            self.choose_method(
                self.decoder.detect_by_start(head).unwrap_or(Method::NewlineDelimited),
            );
        }
        Self { offset, recent, ..self }
    }

    /// A buffer with room for `bytes` more, for the caller to read into.
    pub fn room(&mut self, bytes: usize) -> &mut Vec<u8> {
        if self.pending.capacity() - self.pending.len() < bytes && self.pending.len() < bytes {
            let mut larger = SPARES.take(bytes);
            // Enough for the next unfinished line too, so that a spare seldom has to grow.
            larger.reserve_exact(bytes + self.pending.len().max(bytes / 8));
            larger.extend_from_slice(&self.pending);
            self.pending = larger;
        }
        self.pending.reserve(bytes);
        &mut self.pending
    }

    /// How far the stream has been read.
    pub fn position(&self) -> u64 {
        self.offset + self.pending.len() as u64
    }

    pub fn last_read(&self) -> Window {
        Window::new(self.position(), &[&self.recent, last_window(&self.pending)].concat())
    }

    pub fn has_unfinished_event(&self) -> bool {
        !self.pending.is_empty() || self.oversized.is_some()
    }

    /// Takes the events that are complete. After an error the framer is of no more use.
    pub fn frames(&mut self) -> io::Result<Vec<Frame>> {
        self.skip_hole();
        let mut frames = Vec::new();
        let undecided = (self.pending.len() >= Window::BYTES).then_some(Method::NewlineDelimited);
        let Some(method) =
            self.method.or_else(|| self.decoder.detect_by_start(&self.pending)).or(undecided)
        else {
            return Ok(frames);
        };
        self.choose_method(method);
        if self.oversized.is_some() {
            let end = self.boundaries.next(&self.pending);
            frames.extend(self.spill(end)?);
        }
        let ends = self.boundaries.frame_ends(&self.pending, self.searched, MAX_EVENTS);
        self.cut(method, &ends, &mut frames);
        // A BOM and a CR are not part of the event.
        if self.pending.len() > self.decoder.max_line_bytes + BOM.len() + 1 {
            self.discard(method.separators(&self.pending));
            if self.pending.len() > self.decoder.max_line_bytes + BOM.len() + 1 {
                self.oversized = Some((self.offset, self.sealer.spill()?));
                self.spill(None)?;
            }
        }
        self.searched = self.pending.len();
        Ok(frames)
    }

    /// Takes the last event if it lacks only its line end.
    pub fn whole_tail(&mut self) -> Option<Frame> {
        let method = self.method?;
        let is_whole = match method {
            Method::NewlineDelimited => self.decoder.is_whole(&self.pending),
            Method::Container => {
                self.decoder.is_whole(&self.pending) && !container::is_part(&self.pending)
            }
            Method::Json => method.separators(&self.pending) == self.pending.len(),
        };
        let mut frames = Vec::new();
        if is_whole && self.oversized.is_none() {
            self.cut(method, &[self.pending.len()], &mut frames);
            self.searched = 0;
        }
        frames.pop()
    }

    /// Takes what is left when the stream has ended, whole or not.
    pub fn finish(mut self) -> io::Result<Option<Piece>> {
        let mut frames = Vec::new();
        if self.oversized.is_some() {
            frames.extend(self.spill(Some(self.pending.len()))?);
        } else if !self.pending.is_empty() {
            let method = self.method.unwrap_or(Method::NewlineDelimited);
            self.cut(method, &[self.pending.len()], &mut frames);
        }
        Ok(frames.pop().map(|frame| frame.piece))
    }

    fn choose_method(&mut self, method: Method) {
        if self.method.is_none() {
            (self.method, self.boundaries) =
                (Some(method), Boundaries::new(method, self.decoder.codec));
        }
    }

    /// A writer that keeps its position in a truncated file leaves zeros before its next line.
    fn skip_hole(&mut self) {
        if self.searched == 0 && self.recent.iter().all(|byte| *byte == 0) {
            let zeros = self.pending.iter().take_while(|byte| **byte == 0).count();
            // A single one starts big-endian UTF-16.
            if zeros > 1 || self.offset > 0 {
                self.discard(zeros);
            }
        }
    }

    /// Makes a frame up to each of `ends`. They share the buffer, and only the rest is copied.
    fn cut(&mut self, method: Method, ends: &[usize], frames: &mut Vec<Frame>) {
        let Some(&last) = ends.last() else { return };
        let rest = self.pending[last..].to_vec();
        let buffer = Reusable(std::mem::replace(&mut self.pending, rest));
        let is_mostly_empty = last < buffer.0.capacity() / 2;
        let buffer = if is_mostly_empty {
            Bytes::copy_from_slice(&buffer.0[..last])
        } else {
            Bytes::from_owner(buffer)
        };
        let mut start = 0;
        for &end in ends {
            let (offset, text) = (self.offset, buffer.slice(start..end));
            let window = self.pass(&text);
            frames.push(Frame { piece: Piece::Events { method, offset, text }, end: window });
            start = end;
        }
    }

    /// Adds to the oversized event, and finishes it if its `end` is in sight.
    fn spill(&mut self, end: Option<usize>) -> io::Result<Option<Frame>> {
        let Some((offset, mut spill)) = self.oversized.take() else { return Ok(None) };
        // A CR at the end of a read may turn out to belong to the line end.
        let unsure = usize::from(self.pending.ends_with(b"\r"));
        let length = end.unwrap_or(self.pending.len() - unsure);
        let part = &self.pending[..length];
        spill.append(match part {
            [line @ .., b'\r', b'\n'] | [line @ .., b'\n'] if end.is_some() => line,
            _ => part,
        })?;
        let window = self.discard(length);
        self.searched = 0;
        if end.is_none() {
            self.oversized = Some((offset, spill));
            return Ok(None);
        }
        Ok(Some(Frame {
            piece: Piece::Oversized { offset, spilled: spill.finish()? },
            end: window,
        }))
    }

    fn discard(&mut self, length: usize) -> Window {
        let mut pending = std::mem::take(&mut self.pending);
        let window = self.pass(&pending[..length]);
        pending.drain(..length);
        self.pending = pending;
        window
    }

    /// Moves `offset` past these bytes.
    fn pass(&mut self, bytes: &[u8]) -> Window {
        self.offset += bytes.len() as u64;
        self.recent.extend_from_slice(last_window(bytes));
        self.recent.drain(..self.recent.len().saturating_sub(Window::BYTES));
        Window::new(self.offset, &self.recent)
    }
}
