//! Reads one file.
//!
//! - Each read is checked afterwards against the file's first bytes and those read before it, so
//!   text from before and after a truncation is never joined. For a file at rest, which may have to
//!   come from the disk, an unchanged size and time are check enough.
//! - A last line without its line end is waited for. If it is a whole JSON object it is sent. If the
//!   file is finished it is sent too, but the mark stays before it in case the file does grow.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use sealpipe_core::metrics::Counter;
use sealpipe_core::{Outlet, RejectSealer};

use super::checkpoint::{Entry, Position};
use super::content::{Content, Step, Stream};
use super::finder::{Found, live_name};
use crate::decode::{Decoder, Frame, Framer, Piece, Window};

/// The reason code of a report that events may be missing.
pub const GAP: &str = "file_gap";

/// Longer than any file system's clock tick, so that the next write is sure to change the file's time.
const AT_REST_AFTER: Duration = Duration::from_secs(3);

/// What cursors share.
pub struct Tools {
    pub decoder: Arc<Decoder>,
    pub sealer: Arc<RejectSealer>,
    pub read_bytes: Counter,
}

/// Input, and the position that is reached once it is delivered.
pub type Progress = (Option<Piece>, Position);

#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    More,
    CaughtUp,
    /// The file no longer holds what was read from it.
    Truncated,
}

struct Reader {
    stream: Stream,
    framer: Framer,
    is_broken: bool,
    /// The size and time of a file that was at rest when it was last checked.
    checked_at_rest: Option<(u64, SystemTime)>,
}

pub struct Cursor {
    pub file: Found,
    /// The file's name before any rotation.
    pub live_name: PathBuf,
    pub head: Window,
    pub sent: Position,
    pub delivered: Position,
    /// Earlier marks, ever further apart: slot n is renewed at every 2ⁿ⁺¹-th frame.
    trail: [Window; 16],
    frames: u16,
    /// Held open, so that the file can be finished even if it is moved away or deleted.
    content: Option<Content>,
    reader: Option<Reader>,
    /// How many of the file's own bytes have been read.
    stored_position: u64,
    last_growth: Instant,
}

impl Cursor {
    pub fn restore(entry: Entry) -> Self {
        let Entry { path, id, size, head, delivered } = entry;
        let file = Found { path: path.into(), id, size, modified: UNIX_EPOCH };
        Self { head, ..Self::new(file, delivered) }
    }

    pub fn new(file: Found, start: Position) -> Self {
        Self {
            live_name: live_name(&file.path),
            file,
            head: Window::default(),
            sent: start,
            delivered: start,
            trail: Default::default(),
            frames: 0,
            content: None,
            reader: None,
            stored_position: start.exhausted_at.unwrap_or(start.mark.end),
            last_growth: Instant::now(),
        }
    }

    pub fn entry(&self) -> Entry {
        let (Found { id, size, .. }, Self { head, delivered, .. }) = (&self.file, self);
        let path = self.file.path.as_path().into();
        Entry { path, id: *id, size: *size, head: *head, delivered: *delivered }
    }

    pub fn is_open(&self) -> bool {
        self.content.is_some()
    }

    pub fn close(&mut self) {
        (self.content, self.reader) = (None, None);
    }

    pub fn quiet_for(&self) -> Duration {
        self.last_growth.elapsed()
    }

    pub fn unread_bytes(&self) -> i64 {
        self.file.size.saturating_sub(self.stored_position) as i64
    }

    /// Whether the file ends in the middle of something.
    pub fn has_loose_end(&self) -> bool {
        match &self.reader {
            Some(reader) => reader.is_broken || reader.framer.has_unfinished_event(),
            None => self.sent.exhausted_at.unwrap_or(self.sent.mark.end) != self.file.size,
        }
    }

    /// Opens the file if need be, and tells whether it still starts as it did.
    pub fn check_head(&mut self) -> io::Result<bool> {
        let content = match self.content.clone() {
            None => Content::open(&self.file)?,
            Some(content) if self.head.end < 2 => content.sniffed()?,
            Some(content) => content,
        };
        let head = content.head()?;
        self.content = Some(content);
        let known = head.get(..self.head.end as usize);
        let holds = known.is_some_and(|known| Window::new(self.head.end, known) == self.head);
        if holds {
            self.head = Window::new(head.len() as u64, &head);
        }
        Ok(holds)
    }

    /// Whether the file still holds what was read from it.
    pub fn is_intact(&mut self) -> io::Result<bool> {
        let starts_alike = self.check_head()?;
        let plain = self.content.as_ref().filter(|content| !content.is_gzip);
        Ok(starts_alike && plain.map_or(Ok(true), |content| content.holds(self.sent.mark))?)
    }

    pub fn is_gzip(&self) -> bool {
        self.content.as_ref().is_some_and(|content| content.is_gzip)
    }

    /// Reads about one batch. After an error, the next call starts again from the last whole event.
    pub fn read(&mut self, tools: &Tools, progress: &mut Vec<Progress>) -> io::Result<Reading> {
        // A gzip decoder cannot go on from where its input once ran out.
        let previous = self.reader.take().filter(|reader| !reader.is_broken);
        // Under two bytes do not tell gzip from text.
        let previous = previous.filter(|_| self.head.end >= 2);
        if previous.is_none() && !self.check_head()? {
            return Ok(Reading::Truncated);
        }
        let content = self.content.clone().expect("`check_head` opens the file");
        let now = content.look(&self.file)?;
        if self.sent.exhausted_at == Some(now.size) {
            if !content.is_gzip && !content.holds(self.sent.mark)? {
                return Ok(Reading::Truncated);
            }
            (self.stored_position, self.file) = (now.size, now);
            return Ok(Reading::CaughtUp);
        }
        let mut reader = match previous {
            Some(reader) => reader,
            None => {
                let (stream, recent) = content.before(self.sent.mark.end)?;
                let framer = Framer::new(tools.decoder.clone(), tools.sealer.clone());
                if Window::new(stream.position(), &recent) != self.sent.mark {
                    return Ok(Reading::Truncated);
                }
                let framer = framer.resume(&content.head()?, self.sent.mark.end, recent);
                Reader { stream, framer, is_broken: false, checked_at_rest: None }
            }
        };
        let read_before = reader.framer.last_read();
        let was_at_rest = now.modified.elapsed().is_ok_and(|age| age > AT_REST_AFTER);
        // One byte more than is there shows the end without another call.
        let left = now.size.saturating_sub(read_before.end) as usize + 1;
        let wanted =
            if content.is_gzip { Outlet::BATCH_BYTES } else { left.min(Outlet::BATCH_BYTES) };
        let step = reader.stream.read(reader.framer.room(wanted), wanted)?;
        let version = |file: &Found| Some((file.size, file.modified));
        let is_unchanged = content.is_gzip
            || reader.checked_at_rest.is_some()
                && reader.checked_at_rest == version(&content.look(&now)?)
            || content.holds(read_before)? && self.check_head()?;
        if !is_unchanged {
            // Perhaps only the unfinished line was taken back. A new reader finds out.
            return Ok(Reading::More);
        }
        reader.checked_at_rest = version(&now).filter(|_| was_at_rest);
        let stored_position = reader.stream.stored_position();
        if stored_position > self.stored_position {
            tools.read_bytes.add((stored_position - self.stored_position) as usize);
            (self.stored_position, self.last_growth) = (stored_position, Instant::now());
        }
        self.file = now;
        reader.framer.frames()?.into_iter().for_each(|frame| self.send(frame, progress));
        reader.is_broken = step == Step::Broken;
        self.reader = Some(reader);
        if content.is_gzip && step == Step::End {
            self.finish(progress)?;
        }
        Ok(if step == Step::More { Reading::More } else { Reading::CaughtUp })
    }

    /// Sends a last event that lacks only its line end.
    pub fn send_whole_tail(&mut self, progress: &mut Vec<Progress>) {
        let reader = self.reader.as_mut().filter(|reader| reader.framer.has_unfinished_event());
        if let Some(frame) = reader.and_then(|reader| reader.framer.whole_tail()) {
            self.send(frame, progress);
        }
    }

    /// Sends whatever is left of a file that has been read to its end and is not expected to grow.
    pub fn finish(&mut self, progress: &mut Vec<Progress>) -> io::Result<()> {
        self.send_whole_tail(progress);
        let Some(Reader { framer, is_broken, stream, .. }) = self.reader.take() else {
            return Ok(());
        };
        let offset = framer.position();
        progress.extend(framer.finish()?.map(|piece| (Some(piece), self.sent)));
        let notice = is_broken.then(|| {
            let message =
                "the gzip data is cut short or corrupt, so nothing after this can be read";
            Piece::Notice { offset, reason: GAP, message: message.into() }
        });
        self.stored_position = if is_broken { self.file.size } else { stream.stored_position() };
        self.sent.exhausted_at = Some(self.stored_position);
        progress.push((notice, self.sent));
        Ok(())
    }

    /// Where to go on in `copy`, if it holds what was read.
    pub fn mark_in(&self, copy: &Content) -> io::Result<Option<Window>> {
        if self.head.end == 0 || !copy.holds(self.head)? {
            return Ok(None);
        }
        let reached = copy.window(self.sent.mark.end)?;
        if reached.end == self.sent.mark.end {
            return Ok((reached == self.sent.mark).then_some(reached));
        }
        // The copy was made before the last lines were written.
        let earlier = self.trail.iter().filter(|mark| mark.end <= reached.end);
        let mark = earlier.max_by_key(|mark| mark.end).copied().unwrap_or_default();
        Ok(copy.holds(mark)?.then_some(mark))
    }

    /// Goes on in a copy of the file, from `mark`.
    pub fn move_to(&mut self, copy: Found, mark: Window, progress: &mut Vec<Progress>) {
        self.close();
        self.file = copy;
        self.sent = Position { mark, exhausted_at: None };
        self.stored_position = mark.end.min(self.file.size);
        if self.delivered.mark.end > mark.end {
            self.delivered = self.sent;
        }
        progress.push((None, self.sent));
    }

    fn send(&mut self, frame: Frame, progress: &mut Vec<Progress>) {
        self.frames = self.frames.wrapping_add(1);
        self.trail[self.frames.trailing_zeros().min(15) as usize] = frame.end;
        self.sent = Position { mark: frame.end, exhausted_at: None };
        progress.push((Some(frame.piece), self.sent));
    }
}
