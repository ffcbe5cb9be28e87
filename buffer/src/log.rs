//! The buffer's files: one long sequence of records, cut into segments, and a ledger.
//!
//! - A segment is named for the position of its first byte, so missing bytes show as a gap.
//! - Each run appends to a new segment, so nothing is ever written after a torn tail.
//! - After a failed write or fsync the bytes are taken back and written again, never synced again.
//! - The ledger only saves repeats. Segments are deleted without it, oldest first, so a full disk
//!   can still drain, and a crash between the two steps is harmless.

use std::collections::BTreeSet;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sealpipe_core::Batch;
use sealpipe_core::disk::{Disk, DiskFile, StateFile};
use serde::{Deserialize, Serialize};

use crate::Cipher;

const LARGEST_SEGMENT: u64 = 64 << 20;
const LEDGER: &str = "ledger.json";

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Ledger {
    delivered: u64,
    /// Shows a tail that was cut off between two records.
    written: u64,
}

impl StateFile for Ledger {
    const VERSION: u32 = 1;
}

/// Where each segment in the folder starts.
pub fn segments_in(disk: &dyn Disk, dir: &Path) -> io::Result<BTreeSet<u64>> {
    let start_of = |path: &PathBuf| path.file_name()?.to_str()?.strip_suffix(".seg")?.parse().ok();
    Ok(disk.list(dir)?.iter().filter_map(start_of).collect())
}

pub struct Log {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    segment_bytes: u64,
    /// Where each segment starts.
    segments: BTreeSet<u64>,
    /// The start of the segment that this run appends to, and its file unless a write has failed.
    active: Option<(u64, Option<Box<dyn DiskFile>>)>,
    /// Everything before this is durable.
    pub written: u64,
    /// Everything before this has reached the sink.
    pub delivered: u64,
    saved: Ledger,
    scratch: Vec<u8>,
}

impl Log {
    pub fn open(disk: Arc<dyn Disk>, dir: &Path, max_bytes: u64) -> io::Result<Self> {
        disk.create_dir(dir)?;
        let saved = match Ledger::load(&*disk, &dir.join(LEDGER)) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => None,
            loaded => loaded?,
        };
        let saved = saved.unwrap_or_default();

        let mut log = Self {
            segments: segments_in(&*disk, dir)?,
            disk,
            dir: dir.to_owned(),
            segment_bytes: (max_bytes / 8).min(LARGEST_SEGMENT),
            active: None,
            written: saved.written,
            delivered: 0,
            saved,
            scratch: Vec::new(),
        };
        if let Some(&last) = log.segments.last() {
            // What a killed process wrote may not be durable yet.
            let mut file = log.open_segment(last)?;
            file.sync()?;
            log.written = log.written.max(last + file.stat()?.size);
        }
        log.delivered = saved.delivered.max(log.start()).min(log.written);
        Ok(log)
    }

    /// The bytes that the segments take up.
    pub fn size(&self) -> u64 {
        self.written - self.start()
    }

    fn start(&self) -> u64 {
        self.segments.first().copied().unwrap_or(self.written)
    }

    /// The positions that belong to the segment which holds `position`.
    pub fn segment_at(&self, position: u64) -> Range<u64> {
        let start = self.segments.range(..=position).next_back().expect("it is not deleted yet");
        *start..self.segments.range(position + 1..).next().copied().unwrap_or(self.written)
    }

    pub fn open_segment(&self, start: u64) -> io::Result<Box<dyn DiskFile>> {
        self.disk.open(&self.path(start))
    }

    pub fn path(&self, start: u64) -> PathBuf {
        self.dir.join(format!("{start:020}.seg"))
    }

    /// Makes all the batches durable with one fsync, or none of them.
    pub fn append(&mut self, batches: &[Batch], cipher: &mut Cipher) -> io::Result<()> {
        let (start, file) = match self.active.take() {
            Some((start, file)) if file.is_none() || self.written - start < self.segment_bytes => {
                (start, file)
            }
            _ => (self.written, None),
        };
        self.segments.insert(start);
        self.active = Some((start, None));
        let mut file = match file {
            Some(file) => file,
            None => {
                self.disk.create_dir(&self.dir)?;
                let mut file = self.open_segment(start)?;
                file.truncate(self.written - start)?;
                self.disk.sync_dir(&self.dir).map(|()| file)?
            }
        };
        let mut end = self.written;
        let mut write = |batch| {
            self.scratch.clear();
            cipher.encode(batch, end, &mut self.scratch);
            file.append_all(&mut [IoSlice::new(&self.scratch)], &mut end)
        };
        let result = batches.iter().try_for_each(&mut write).and_then(|()| file.sync());
        if result.is_ok() {
            file.release_cache(self.written - start..end - start);
            (self.written, self.active) = (end, Some((start, Some(file))));
        } else {
            let _ = file.truncate(self.written - start); // The next attempt insists on it.
        }
        result
    }

    /// Deletes the segments that have been delivered. The active one goes only if `all` is set.
    pub fn reclaim(&mut self, all: bool) -> io::Result<()> {
        while let Some(&start) = self.segments.first() {
            let is_active = self.active.as_ref().is_some_and(|(active, _)| *active == start);
            if self.segment_at(start).end > self.delivered || is_active && !all {
                break;
            }
            self.active.take_if(|_| is_active);
            match self.disk.remove(&self.path(start)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => self.disk.sync_dir(&self.dir)?,
            }
            self.segments.remove(&start);
        }
        Ok(())
    }

    pub fn needs_save(&self) -> bool {
        self.saved != self.ledger()
    }

    /// What a crash now would send again.
    pub fn unsaved_bytes(&self) -> u64 {
        self.delivered.saturating_sub(self.saved.delivered)
    }

    pub fn save(&mut self) -> io::Result<()> {
        if self.needs_save() {
            self.ledger().save(&*self.disk, &self.dir.join(LEDGER))?;
            self.saved = self.ledger();
        }
        Ok(())
    }

    fn ledger(&self) -> Ledger {
        Ledger { delivered: self.delivered, written: self.written }
    }
}
