//! The text of an open file, decompressed if it is gzip. Offsets count bytes of that text.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use flate2::read::MultiGzDecoder;

use super::checkpoint::Position;
use super::finder::Found;
use crate::decode::Window;

#[derive(Clone)]
pub struct Content {
    file: Arc<File>,
    pub is_gzip: bool,
}

impl Content {
    /// Fails with `NotFound` if the path has come to name another file.
    pub fn open(found: &Found) -> io::Result<Self> {
        let content = Self { file: Arc::new(File::open(&found.path)?), is_gzip: false };
        if content.look(found)?.id != found.id {
            return Err(io::ErrorKind::NotFound.into());
        }
        content.sniffed()
    }

    /// A file that was empty when it was opened may have become either kind.
    pub fn sniffed(self) -> io::Result<Self> {
        let mut magic = [0; 2];
        self.file.read_at(&mut magic, 0)?;
        Ok(Self { is_gzip: magic == [0x1f, 0x8b], ..self })
    }

    /// The file as it is now, under its last known name.
    pub fn look(&self, last: &Found) -> io::Result<Found> {
        Ok(Found::new(&last.path, &self.file.metadata()?))
    }

    pub fn head(&self) -> io::Result<Vec<u8>> {
        Ok(self.before(Window::BYTES as u64)?.1)
    }

    pub fn holds(&self, window: Window) -> io::Result<bool> {
        Ok(self.window(window.end)? == window)
    }

    /// Where a reader starts that wants only what is yet to be written.
    pub fn end(&self, size: u64) -> io::Result<Position> {
        if self.is_gzip {
            return Ok(Position { exhausted_at: Some(size), ..Position::default() });
        }
        let mut end = size;
        while end > 0 {
            let (stream, recent) = self.before(end)?;
            let line_end = memchr::memrchr(b'\n', &recent);
            end = stream.position - (recent.len() - line_end.map_or(0, |at| at + 1)) as u64;
            if line_end.is_some() {
                break;
            }
        }
        Ok(Position { mark: self.window(end)?, exhausted_at: Some(size) })
    }

    /// The window at `end`, or at the end of the text if that comes first.
    pub fn window(&self, end: u64) -> io::Result<Window> {
        let (stream, recent) = self.before(end)?;
        Ok(Window::new(stream.position, &recent))
    }

    /// A stream that stands at `end`, or at the end of the text, and the window of bytes before it.
    pub fn before(&self, end: u64) -> io::Result<(Stream, Vec<u8>)> {
        let stored = Stored { file: self.file.clone(), position: 0 };
        let mut recent = Vec::new();
        if !self.is_gzip {
            let start = end.saturating_sub(Window::BYTES as u64);
            let mut stored = Stored { position: start, ..stored };
            recent.reserve(Window::BYTES);
            (&mut stored).take(end - start).read_to_end(&mut recent)?;
            if start > 0 && stored.position < end {
                return self.before(self.file.metadata()?.len().min(end - 1));
            }
            return Ok((Stream { position: stored.position, input: Input::Plain(stored) }, recent));
        }
        let input = Input::Gzip(Box::new(MultiGzDecoder::new(stored)));
        let mut stream = Stream { input, position: 0 };
        while stream.position < end {
            let wanted = (end - stream.position).min(64 << 10) as usize;
            let step = stream.read(&mut recent, wanted)?;
            recent.drain(..recent.len().saturating_sub(Window::BYTES));
            if step != Step::More {
                break;
            }
        }
        Ok((stream, recent))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    More,
    End,
    /// The gzip data stops short or is corrupt.
    Broken,
}

pub struct Stream {
    input: Input,
    position: u64,
}

enum Input {
    Plain(Stored),
    Gzip(Box<MultiGzDecoder<Stored>>),
}

impl Stream {
    /// Appends at most `wanted` bytes.
    pub fn read(&mut self, buffer: &mut Vec<u8>, wanted: usize) -> io::Result<Step> {
        let before = buffer.len();
        let result = match &mut self.input {
            Input::Plain(Stored { file, position }) => {
                buffer.resize(before + wanted, 0);
                let result = read_once(file, &mut buffer[before..], *position);
                buffer.truncate(before + result.as_ref().unwrap_or(&0));
                result.inspect(|count| *position += *count as u64)
            }
            Input::Gzip(decoder) => decoder.take(wanted as u64).read_to_end(buffer),
        };
        self.position += (buffer.len() - before) as u64;
        match result {
            Ok(count) => Ok(if count < wanted { Step::End } else { Step::More }),
            Err(error) if error.raw_os_error().is_none() => Ok(Step::Broken),
            Err(error) => Err(error),
        }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// How many of the file's own bytes have been read.
    pub fn stored_position(&self) -> u64 {
        match &self.input {
            Input::Plain(stored) => stored.position,
            Input::Gzip(decoder) => decoder.get_ref().position,
        }
    }
}

/// Leaves the page cache as it was, so that a backlog on disk pushes out no other program's files.
fn read_once(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    #[cfg(target_os = "linux")]
    {
        use rustix::io::{ReadWriteFlags, preadv2};
        // RWF_DONTCACHE, which kernels before 6.14 and some file systems refuse.
        const DONT_CACHE: ReadWriteFlags = ReadWriteFlags::from_bits_retain(0x80);
        if let Ok(count) = preadv2(file, &mut [io::IoSliceMut::new(buffer)], offset, DONT_CACHE) {
            return Ok(count);
        }
    }
    file.read_at(buffer, offset)
}

/// Reads at a position of its own, so that one open file serves several readers.
struct Stored {
    file: Arc<File>,
    position: u64,
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.position).inspect(|count| self.position += *count as u64)
    }
}
