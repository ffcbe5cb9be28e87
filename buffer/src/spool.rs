//! Takes batches into the log and hands them out again, each step with its acknowledgement.
//!
//! - A source is told `Delivered` once its batch is fsynced in the log.
//! - The log lets go of a batch only when the sink has delivered it and all before it.
//! - The log stays within `max_bytes`, except that a larger batch passes alone.
//! - At most 16 MiB are out with the sink, and 8 MiB more are kept so as not to be read back.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use sealpipe_core::disk::Disk;
use sealpipe_core::{Ack, Batch, Events, Outcome, Provenance, Receipt, Reject};

use crate::Cipher;
use crate::log::Log;
use crate::reader::Reader;

const MAX_OUT_BYTES: usize = 16 << 20;
const MAX_FRESH_BYTES: usize = 8 << 20;

pub enum Item {
    Events(Arc<Events>),
    /// For the sink's `.dropped`.
    Damage(Reject),
}

/// An item that has been handed out.
struct Out {
    end: u64,
    weight: usize,
    receipt: Receipt,
}

/// A batch that was just written.
struct Fresh {
    span: Range<u64>,
    events: Arc<Events>,
    provenance: Option<Arc<Provenance>>,
}

pub struct Spool {
    log: Log,
    reader: Reader,
    cipher: Cipher,
    max_bytes: u64,
    fresh: VecDeque<Fresh>,
    fresh_bytes: usize,
    out: VecDeque<Out>,
    out_bytes: usize,
    /// One item came back, so all from there on go again once the others are back too.
    is_rewinding: bool,
}

impl Spool {
    pub fn open(
        disk: Arc<dyn Disk>,
        dir: &Path,
        max_bytes: u64,
        cipher: Cipher,
    ) -> io::Result<Self> {
        Ok(Self {
            log: Log::open(disk, dir, max_bytes)?,
            reader: Reader::new(),
            cipher,
            max_bytes,
            fresh: VecDeque::new(),
            fresh_bytes: 0,
            out: VecDeque::new(),
            out_bytes: 0,
            is_rewinding: false,
        })
    }

    /// The bytes that have yet to be delivered.
    pub fn backlog(&self) -> u64 {
        self.log.written - self.log.delivered
    }

    /// Stores and acknowledges as many batches as fit, and leaves the rest in `group`.
    pub fn accept(&mut self, group: &mut Vec<Batch>) -> io::Result<()> {
        let sizes: Vec<_> = group.iter().map(|batch| self.cipher.encoded_size(batch)).collect();
        self.log.reclaim(self.log.size() + sizes.iter().sum::<u64>() > self.max_bytes)?;
        let (mut position, mut size) = (self.log.written, self.log.size());
        let fits = |batch: &&u64| {
            let is_alone = size == 0;
            size += **batch;
            is_alone || size <= self.max_bytes
        };
        let count = sizes.iter().take_while(fits).count();
        if count == 0 {
            return Ok(());
        }
        if let Err(error) = self.log.append(&group[..count], &mut self.cipher) {
            let _ = self.log.reclaim(true); // It may be our own delivered bytes that fill the disk.
            return Err(error);
        }
        for (Batch { events, ack }, size) in group.drain(..count).zip(sizes) {
            let provenance = ack.provenance().cloned();
            ack.settle(Outcome::Delivered);
            let is_next =
                self.fresh.back().map_or(self.handed_out(), |last| last.span.end) == position;
            if is_next && self.fresh_bytes < MAX_FRESH_BYTES {
                self.fresh_bytes += events.weight();
                self.fresh.push_back(Fresh { span: position..position + size, events, provenance });
            }
            position += size;
        }
        Ok(())
    }

    fn handed_out(&self) -> u64 {
        self.out.back().map_or(self.log.delivered, |out| out.end)
    }

    pub fn can_hand_out(&self) -> bool {
        !self.is_rewinding && self.out_bytes < MAX_OUT_BYTES && self.handed_out() < self.log.written
    }

    /// The next item, whose `Ack` has the provenance that it came with.
    /// Call it only if [`Self::can_hand_out`].
    pub fn hand_out(&mut self) -> io::Result<(Item, Ack)> {
        let start = self.handed_out();
        let (item, provenance, end) =
            match self.fresh.pop_front_if(|fresh| fresh.span.start == start) {
                Some(Fresh { span, events, provenance }) => {
                    self.fresh_bytes -= events.weight();
                    self.reader.close();
                    (Item::Events(events), provenance, span.end)
                }
                None => self.reader.read(&self.log, &self.cipher, start)?,
            };
        let weight = match &item {
            Item::Events(events) => events.weight(),
            Item::Damage(_) => MAX_OUT_BYTES / 4,
        };
        let (ack, receipt) = Ack::new();
        self.out_bytes += weight;
        self.out.push_back(Out { end, weight, receipt });
        Ok((item, ack.with_provenance(provenance)))
    }

    /// Waits for the oldest item that is out, or returns `None` if none is. Cancel safe.
    pub async fn settle(&mut self) -> Option<Outcome> {
        let outcome = (&mut self.out.front_mut()?.receipt).await;
        let Out { end, weight, .. } = self.out.pop_front()?;
        self.out_bytes -= weight;
        if outcome == Outcome::Retry {
            self.is_rewinding = true;
        } else if !self.is_rewinding {
            self.log.delivered = end;
        }
        if self.is_rewinding && self.out.is_empty() {
            self.is_rewinding = false;
            self.fresh.clear();
            self.fresh_bytes = 0;
        }
        Some(outcome)
    }

    pub fn needs_save(&self) -> bool {
        self.log.needs_save()
    }

    pub fn unsaved_bytes(&self) -> u64 {
        self.log.unsaved_bytes()
    }

    /// Deletes what has been delivered, and records how far that is.
    pub fn save(&mut self) -> io::Result<()> {
        self.log.reclaim(false)?;
        self.log.save()
    }

    /// Saves, and leaves no events on disk if all have been delivered.
    pub fn close(mut self) -> io::Result<()> {
        self.log.reclaim(true)?;
        self.log.save()
    }
}
