//! Appends whole lines to a file, whatever fails.
//!
//! - Before its first write to a file it stores a claim: which file, and from which byte on.
//! - After a crash or a failure it cuts a torn tail, but only inside the claim. That tail was never
//!   acknowledged. An unfinished line that someone else wrote is kept, and given its line end.
//! - After a failed write or fsync the group is taken back and written again, never synced again.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use sealpipe_core::Batch;
use sealpipe_core::disk::{Disk, DiskFile, FileId, StateFile, parent};
use sealpipe_core::metrics::Counter;
use serde::{Deserialize, Serialize};

/// More than a usual group. After a power cut, a group that was not synced may hold runs of zeros.
const UNSYNCED_BYTES: u64 = 8 << 20;
const SEARCH_BYTES: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Claim {
    dir: PathBuf,
    file: FileId,
    from: u64,
}

impl StateFile for Claim {
    const VERSION: u32 = 1;
}

struct Output {
    file: Box<dyn DiskFile>,
    id: FileId,
    /// A pipe or device can be neither synced nor repaired.
    is_file: bool,
    /// The bytes of a group that has failed, until they have been taken back.
    failed: Option<Range<u64>>,
}

pub struct Appender {
    disk: Arc<dyn Disk>,
    claim_path: PathBuf,
    delivered_events: Counter,
    output: Option<Output>,
    /// A repair has failed, perhaps in its fsync.
    is_repair_in_doubt: bool,
}

impl Appender {
    pub fn new(disk: Arc<dyn Disk>, state_dir: &Path, delivered_events: Counter) -> Self {
        Self {
            disk,
            claim_path: state_dir.join("appending.json"),
            delivered_events,
            output: None,
            is_repair_in_doubt: false,
        }
    }

    /// Makes the group durable, acknowledges it and empties it. After an error, call it again.
    pub fn deliver(&mut self, path: &Path, group: &mut Vec<Batch>) -> anyhow::Result<()> {
        if group.iter().any(|batch| !batch.events.is_empty()) {
            let cannot_write = || format!("cannot write to {}", path.display());
            if let Some(output) = self.output.as_mut().filter(|output| output.failed.is_some()) {
                output.take_back().with_context(cannot_write)?;
                self.output = None;
            }
            // The name may have changed with the time, or the file may have been rotated or deleted.
            let named = self.disk.stat(path).ok().map(|stat| stat.id);
            let output = match self.output.take() {
                Some(output) if Some(output.id) == named => output,
                _ => {
                    self.recover()?;
                    self.open(path).with_context(|| format!("cannot open {}", path.display()))?
                }
            };
            self.output.insert(output).append(group).with_context(cannot_write)?;
        }
        crate::acknowledge(group.drain(..), &self.delivered_events);
        Ok(())
    }

    /// Repairs the file that was last written to, under whatever name it now has in its folder.
    pub fn recover(&mut self) -> anyhow::Result<()> {
        let claim = match Claim::load(&*self.disk, &self.claim_path) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => None,
            claim => claim.with_context(|| format!("cannot read {}", self.claim_path.display()))?,
        };
        let Some(claim) = claim else { return Ok(()) };
        let repaired = self.find(&claim).and_then(|path| match path {
            Some(path) => {
                cut_torn_tail(&mut *self.disk.open(&path)?, claim.from, self.is_repair_in_doubt)
            }
            None => Ok(()),
        });
        self.is_repair_in_doubt = repaired.as_ref().is_err_and(|error| !is_out_of_reach(error));
        if self.is_repair_in_doubt {
            repaired.with_context(|| format!("cannot repair a file in {}", claim.dir.display()))?;
        }
        self.release()
    }

    fn find(&self, claim: &Claim) -> io::Result<Option<PathBuf>> {
        let mut failure = Ok(None);
        for path in self.disk.list(&claim.dir)? {
            match self.disk.stat(&path) {
                Ok(stat) if stat.id.is_same_but_for_device(claim.file) => return Ok(Some(path)),
                Err(error) if !is_out_of_reach(&error) => failure = Err(error),
                _ => {}
            }
        }
        failure
    }

    /// Gives up the claim, so that what others append from now on is never taken for a torn tail.
    pub fn close(self) -> anyhow::Result<()> {
        if self.output.as_ref().is_some_and(|output| output.is_file && output.failed.is_none()) {
            self.release()
        } else {
            Ok(())
        }
    }

    fn release(&self) -> anyhow::Result<()> {
        match self.disk.remove(&self.claim_path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| self.disk.sync_dir(parent(&self.claim_path))),
        }
        .with_context(|| format!("cannot remove {}", self.claim_path.display()))
    }

    fn open(&self, path: &Path) -> anyhow::Result<Output> {
        self.disk.create_dir(parent(path))?;
        let mut file = self.disk.open(path)?;
        let stat = file.stat()?;
        if stat.is_file {
            let mut from = stat.size;
            if from > 0 && file.read(from - 1, 1)? != b"\n" {
                file.append_all(&mut [IoSlice::new(b"\n")], &mut from)?;
                file.sync()?;
            }
            self.disk.sync_dir(parent(path))?;
            let real_path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
            let claim = Claim { dir: parent(&real_path).to_owned(), file: stat.id, from };
            self.disk
                .create_dir(parent(&self.claim_path))
                .and_then(|()| claim.save(&*self.disk, &self.claim_path))
                .with_context(|| format!("cannot write {}", self.claim_path.display()))?;
        }
        Ok(Output { file, id: stat.id, is_file: stat.is_file, failed: None })
    }
}

impl Output {
    fn append(&mut self, group: &[Batch]) -> io::Result<()> {
        let mut parts: Vec<_> =
            group.iter().map(|batch| IoSlice::new(batch.events.ndjson())).collect();
        let start = self.file.stat()?.size;
        let mut end = start;
        let written = self.file.append_all(&mut parts, &mut end);
        let result = written.and_then(|()| if self.is_file { self.file.sync() } else { Ok(()) });
        if result.is_err() {
            self.failed = Some(start..end);
            let _ = self.take_back(); // The next attempt insists on it.
        } else {
            self.file.release_cache(start..end);
        }
        result
    }

    fn take_back(&mut self) -> io::Result<()> {
        let taken_back = match &self.failed {
            // Any other size means that this is done, or that someone else has written too.
            Some(bytes) if self.is_file && self.file.stat()?.size == bytes.end => {
                self.file.truncate(bytes.start)
            }
            _ => Ok(()),
        };
        // An append-only file keeps its torn line, which is given a line end on reopening.
        taken_back.or_else(|error| if is_out_of_reach(&error) { Ok(()) } else { Err(error) })
    }
}

/// Whether an old output has been taken away, which must not hold up the new one.
fn is_out_of_reach(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    matches!(error.kind(), NotFound | NotADirectory | PermissionDenied)
}

/// Cuts the file after its last whole line, or before a line with zeros in it, which JSON never has.
fn cut_torn_tail(file: &mut dyn DiskFile, claimed_from: u64, in_doubt: bool) -> io::Result<()> {
    let size = file.stat()?.size;
    // A claim starts at a line's start. If it no longer does, the file was emptied under us.
    let holds =
        claimed_from <= size && (claimed_from == 0 || file.read(claimed_from - 1, 1)? == b"\n");
    let from = if holds { claimed_from } else { 0 };
    let recent = size.saturating_sub(UNSYNCED_BYTES).max(from);
    let first_zero = memchr::memchr(0, &file.read(recent, (size - recent) as usize)?);
    let mut end = first_zero.map_or(size, |zero| recent + zero as u64);
    while end > from {
        let start = end.saturating_sub(SEARCH_BYTES).max(from);
        let line_end = memchr::memrchr(b'\n', &file.read(start, (end - start) as usize)?);
        end = start + line_end.map_or(0, |at| at as u64 + 1);
        if line_end.is_some() {
            break;
        }
    }
    if end < size {
        file.truncate(end)?;
    }
    if in_doubt && recent < end {
        // A failed fsync leaves its pages marked as written, so the next one would pass them over.
        file.overwrite(recent, &file.read(recent, (end - recent) as usize)?)?;
    }
    file.sync()
}
