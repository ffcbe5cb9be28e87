//! Reads records back into batches, and finds the next intact record after damage.
//!
//! - It holds one read of 256 KiB, or one record if that is larger.
//! - Every byte of the log ends up in a batch or in a report of damage.

use std::io;
use std::sync::Arc;

use sealpipe_core::disk::DiskFile;
use sealpipe_core::{Events, Origin, Original, Outlet, Provenance, Reject};
use sealpipe_json::{Indexer, MAX_DOCUMENT_BYTES};

use crate::log::Log;
use crate::record::{HEADER_BYTES, Header, Kind, MARKER, parse_origin};
use crate::{Cipher, Item};

const READ_BYTES: usize = Outlet::BATCH_BYTES;
/// A longer stretch of damage is set aside in several reports.
const MAX_DAMAGE_BYTES: u64 = 4 << 20;

/// Something read, its provenance, and where it ends.
type Read<T> = (T, Option<Arc<Provenance>>, u64);

/// Reads one segment, through a window that moves forward.
struct Segment {
    file: Box<dyn DiskFile>,
    start: u64,
    /// Where its bytes end. They may fall short of the next segment.
    end: u64,
    window: Vec<u8>,
    window_start: u64,
}

impl Segment {
    /// The bytes from `position` on: at least `length` of them, unless the segment ends first.
    fn bytes(&mut self, position: u64, length: usize) -> io::Result<&[u8]> {
        let left = self.end.saturating_sub(position) as usize;
        let window_end = self.window_start + self.window.len() as u64;
        if position < self.window_start || position + length.min(left) as u64 > window_end {
            self.window =
                self.file.read(position - self.start, length.max(READ_BYTES).min(left))?;
            self.window_start = position;
        }
        Ok(&self.window[(position - self.window_start) as usize..])
    }

    /// The record at `position`, if it is whole and intact.
    fn record(&mut self, position: u64) -> io::Result<Option<(Header, &[u8])>> {
        let Some(header) = Header::decode(self.bytes(position, HEADER_BYTES)?, position)? else {
            return Ok(None);
        };
        let payload =
            self.bytes(position + HEADER_BYTES as u64, header.length)?.get(..header.length);
        let intact = payload.filter(|payload| crc32fast::hash(payload) == header.payload_crc);
        Ok(intact.map(|payload| (header, payload)))
    }

    /// Where the damage that starts at `start` ends.
    fn skip_damage(&mut self, start: u64) -> io::Result<u64> {
        let (mut position, limit) = (start + 1, self.end.min(start + MAX_DAMAGE_BYTES));
        while position < limit {
            let bytes = self.bytes(position, 1)?;
            match memchr::memchr(MARKER, bytes) {
                None => position += bytes.len() as u64,
                Some(0) if self.record(position)?.is_some() => break,
                Some(distance) => position += distance.max(1) as u64,
            }
        }
        Ok(position.min(limit))
    }
}

pub struct Reader {
    segment: Option<Segment>,
    indexer: Indexer,
}

impl Reader {
    pub fn new() -> Self {
        Self { segment: None, indexer: Indexer::new(usize::MAX) }
    }

    /// Closes the file, so that deleting it frees its room.
    pub fn close(&mut self) {
        self.segment = None;
    }

    /// What the log holds at `start`.
    pub fn read(&mut self, log: &Log, cipher: &Cipher, start: u64) -> io::Result<Read<Item>> {
        let span = log.segment_at(start);
        let mut segment = match self.segment.take().filter(|segment| segment.start == span.start) {
            Some(segment) => segment,
            None => {
                let (file, start) = (log.open_segment(span.start)?, span.start);
                Segment { file, start, end: start, window: Vec::new(), window_start: start }
            }
        };
        segment.end = span.end.min(span.start + segment.file.stat()?.size);
        let (events, provenance, end) = self.read_batch(&mut segment, cipher, start)?;
        let read = if end > start {
            (Item::Events(Arc::new(events)), provenance, end)
        } else {
            set_aside(&mut segment, start, span.end, &log.path(span.start).to_string_lossy())?
        };
        self.segment = Some(segment).filter(|_| read.2 < span.end);
        Ok(read)
    }

    /// Stops at damage, or at the start of a stored batch, so that a restart finds an origin there.
    fn read_batch(
        &mut self,
        segment: &mut Segment,
        cipher: &Cipher,
        mut position: u64,
    ) -> io::Result<Read<Events>> {
        let room = READ_BYTES.min(segment.end.saturating_sub(position) as usize);
        let new_batch =
            |origin| Events::with_capacity(Arc::new(origin), room + room / 8, room / 16);
        let (mut batch, mut provenance) = (None::<Events>, None);
        while let Some((header, payload)) = segment.record(position)? {
            if header.kind == Kind::Origin {
                let (origin, stored) = parse_origin(payload);
                match &batch {
                    None => (batch, provenance) = (Some(new_batch(origin)), stored),
                    Some(events)
                        if **events.origin() == origin
                            && provenance == stored
                            && events.ndjson().len() < room / 2 => {}
                    Some(_) => break,
                }
            } else {
                let (events, mut opened) =
                    (batch.get_or_insert_with(|| new_batch(Origin::default())), true);
                let write = |text: &mut Vec<u8>| match header.kind {
                    Kind::SealedEvent => opened = cipher.open(payload, text),
                    _ => text.extend_from_slice(payload),
                };
                if events
                    .push_with(&mut self.indexer, MAX_DOCUMENT_BYTES, header.offset, write)
                    .is_err()
                {
                    if opened || !events.is_empty() {
                        break;
                    }
                    return Err(io::Error::other(
                        "it was encrypted with another key; restore keys/buffer.hmac under `data_dir`",
                    ));
                }
            }
            position += (HEADER_BYTES + header.length) as u64;
        }
        Ok((batch.unwrap_or_default(), provenance, position))
    }
}

/// Turns the damage at `start` into a reject that keeps its bytes.
fn set_aside(segment: &mut Segment, start: u64, next: u64, path: &str) -> io::Result<Read<Item>> {
    let (mut end, mut bytes) = (start, Vec::new());
    if start < segment.end {
        end = segment.skip_damage(start)?;
        bytes = segment.file.read(start - segment.start, (end - start) as usize)?;
    }
    let (damaged, missing) = (bytes.len(), next - end);
    let message = if end < segment.end {
        format!("{damaged} bytes of the disk buffer fail their checksum; events in them are lost")
    } else if missing > 0 {
        end = next;
        format!(
            "a file of the disk buffer has lost its last {missing} bytes, and the events in them"
        )
    } else {
        format!(
            "the last {damaged} bytes of a file of the disk buffer are no whole record; \
             if a crash cut their writing short, the source sends those events again"
        )
    };
    let reject = Reject {
        reason: crate::BUFFER_DAMAGED.into(),
        message,
        origin: Arc::new(Origin {
            file: Some(path.into()),
            source: "buffer".into(),
            ..Origin::default()
        }),
        offset: start - segment.start,
        original: Original::Bytes(bytes),
    };
    Ok((Item::Damage(reject), None, end))
}
