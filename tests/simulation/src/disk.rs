//! A disk in memory that promises no more than POSIX does.
//!
//! - A power cut keeps what was synced. Of the rest it keeps any part, and may leave zeros in it.
//!   Each unsynced change to a name is kept or lost on its own.
//! - After a failed fsync the unsynced bytes still read back, but turn to zeros at the next crash,
//!   whatever later fsyncs say, unless they are written again.
//! - Once the process is killed, its calls fail and have no effect.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use sealpipe_core::disk::{Disk, DiskFile, FileId, Stat, parent};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    PowerCut,
    FailedCall,
    FailedSync,
    ShortWrite,
    FullDisk,
    DroppedBatch,
}

impl Fault {
    pub const COUNT: usize = Self::DroppedBatch as usize + 1;
}

pub type Faults = BTreeMap<Fault, u64>;

#[derive(Default)]
struct Inode {
    is_dir: bool,
    bytes: Vec<u8>,
    synced: Vec<u8>,
    /// What failed fsyncs have lost.
    doomed: Vec<Range<usize>>,
}

pub struct State {
    rng: Rng,
    inodes: Vec<Inode>,
    names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    /// An fsync of a path that ends so does nothing.
    unsynced: Option<&'static str>,
    /// The chance that a call meets a fault.
    pub fault_rate: f64,
    pub capacity: usize,
    pub is_killed: bool,
    pub faults: Faults,
}

#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

impl SimulatedDisk {
    pub fn new(rng: Rng, unsynced: Option<&'static str>) -> Self {
        let root = BTreeMap::from([("/".into(), 0)]);
        Self(Arc::new(Mutex::new(State {
            rng,
            inodes: vec![Inode { is_dir: true, ..Inode::default() }],
            names: root.clone(),
            synced_names: root,
            unsynced,
            fault_rate: 0.0,
            capacity: usize::MAX,
            is_killed: false,
            faults: Faults::default(),
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// The state, for a call that has met no fault.
    fn call(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        if !state.is_killed && state.strikes(Fault::Kill, 0.5) {
            state.is_killed = true;
        }
        if state.is_killed || state.strikes(Fault::FailedCall, 1.0) {
            return Err(io::Error::other("simulated failure"));
        }
        Ok(state)
    }
}

impl State {
    pub fn strikes(&mut self, fault: Fault, weight: f64) -> bool {
        let strikes = self.rng.f64() < self.fault_rate * weight;
        if strikes {
            self.count(fault);
        }
        strikes
    }

    fn count(&mut self, fault: Fault) {
        *self.faults.entry(fault).or_default() += 1;
    }

    pub fn used(&self) -> usize {
        self.names.values().map(|inode| self.inodes[*inode].bytes.len()).sum()
    }

    pub fn files_in(&self, dir: &str) -> impl Iterator<Item = &[u8]> {
        let inside = self.names.iter().filter(move |(path, _)| parent(path) == Path::new(dir));
        inside.map(|(_, inode)| self.inodes[*inode].bytes.as_slice())
    }

    /// Lets a new process start.
    pub fn restart(&mut self, after_power_cut: bool) {
        self.is_killed = false;
        for inode in &mut self.inodes {
            for range in std::mem::take(&mut inode.doomed) {
                inode.bytes[range.clone()].fill(0);
                inode
                    .synced
                    .iter_mut()
                    .take(range.end)
                    .skip(range.start)
                    .for_each(|byte| *byte = 0);
            }
        }
        if after_power_cut {
            self.count(Fault::PowerCut);
            self.lose_bytes();
            self.lose_names();
        }
    }

    fn lose_bytes(&mut self) {
        for Inode { bytes, synced, .. } in
            self.inodes.iter_mut().filter(|inode| inode.bytes != inode.synced)
        {
            let safe = bytes.iter().zip(&*synced).take_while(|(new, old)| new == old).count();
            match self.rng.u8(..3) {
                0 => bytes.clone_from(synced),
                1 => bytes.truncate(self.rng.usize(safe..=bytes.len())),
                _ => {
                    let hole = self.rng.usize(safe..=bytes.len());
                    let end = self.rng.usize(hole..=bytes.len());
                    bytes[hole..end].fill(0);
                }
            }
            synced.clone_from(bytes);
        }
    }

    fn lose_names(&mut self) {
        let paths: BTreeSet<_> = self.names.keys().chain(self.synced_names.keys()).collect();
        let (mut kept, mut seen) = (BTreeMap::new(), BTreeSet::new());
        for path in paths {
            let names = if self.rng.bool() { &self.names } else { &self.synced_names };
            let has_folder = path.parent().is_none_or(|dir| kept.contains_key(dir));
            // A rename never leaves a file with both names.
            if let Some(&inode) = names.get(path).filter(|inode| has_folder && seen.insert(**inode))
            {
                kept.insert(path.clone(), inode);
            }
        }
        (self.names, self.synced_names) = (kept.clone(), kept);
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn create(&mut self, path: &Path, is_dir: bool) -> io::Result<usize> {
        if !self.names.contains_key(path) {
            self.find(parent(path))?;
            self.names.insert(path.into(), self.inodes.len());
            self.inodes.push(Inode { is_dir, ..Inode::default() });
        }
        self.find(path)
    }

    fn stat(&self, inode: usize) -> Stat {
        let (id, Inode { is_dir, bytes, .. }) =
            (FileId { inode: inode as u64, ..FileId::default() }, &self.inodes[inode]);
        Stat { id, size: bytes.len() as u64, is_file: !is_dir }
    }

    fn skips_sync(&self, path: &Path) -> bool {
        self.unsynced.is_some_and(|end| path.to_string_lossy().ends_with(end))
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let inode = self.call()?.create(path, false)?;
        Ok(Box::new(OpenFile { disk: self.clone(), path: path.into(), inode }))
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let state = self.call()?;
        Ok(state.stat(state.find(path)?))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        let state = self.call()?;
        state.find(dir)?;
        Ok(state.names.keys().filter(|path| path.parent() == Some(dir)).cloned().collect())
    }

    fn make_dir(&self, dir: &Path) -> io::Result<()> {
        self.call()?.create(dir, true).map(drop)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let state = &mut *self.call()?;
        if !state.skips_sync(dir) {
            state.synced_names.retain(|path, _| path.parent() != Some(dir));
            let inside = state.names.iter().filter(|(path, _)| path.parent() == Some(dir));
            state.synced_names.extend(inside.map(|(path, inode)| (path.clone(), *inode)));
        }
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.call()?;
        let inode = state.names.remove(from).ok_or(ErrorKind::NotFound)?;
        state.names.insert(to.into(), inode);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.call()?.names.remove(path).map(drop).ok_or(ErrorKind::NotFound.into())
    }
}

struct OpenFile {
    disk: SimulatedDisk,
    path: PathBuf,
    inode: usize,
}

impl DiskFile for OpenFile {
    fn append(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut state = self.disk.call()?;
        let mut bytes: Vec<u8> = parts.iter().flat_map(|part| part.iter().copied()).collect();
        if state.strikes(Fault::ShortWrite, 10.0) {
            bytes.truncate(state.rng.usize(1..=bytes.len()));
        }
        bytes.truncate(state.capacity.saturating_sub(state.used()));
        if bytes.is_empty() {
            state.count(Fault::FullDisk);
            return Err(ErrorKind::StorageFull.into());
        }
        state.inodes[self.inode].bytes.extend(&bytes);
        Ok(bytes.len())
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let state = self.disk.call()?;
        let bytes = state.inodes[self.inode].bytes.get(offset as usize..offset as usize + length);
        bytes.map(Vec::from).ok_or(ErrorKind::UnexpectedEof.into())
    }

    fn stat(&self) -> io::Result<Stat> {
        Ok(self.disk.call()?.stat(self.inode))
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        let (inode, length) = (&mut self.disk.call()?.inodes[self.inode], length as usize);
        inode.bytes.resize(length, 0);
        for range in &mut inode.doomed {
            *range = range.start.min(length)..range.end.min(length);
        }
        Ok(())
    }

    fn overwrite(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let inode = &mut self.disk.call()?.inodes[self.inode];
        let written = offset as usize..offset as usize + bytes.len();
        inode.bytes[written.clone()].copy_from_slice(bytes);
        let apart = |doomed: &Range<usize>| {
            [doomed.start..doomed.end.min(written.start), doomed.start.max(written.end)..doomed.end]
        };
        inode.doomed =
            inode.doomed.iter().flat_map(apart).filter(|range| !range.is_empty()).collect();
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut state = self.disk.call()?;
        let (fails, skips) = (state.strikes(Fault::FailedSync, 2.0), state.skips_sync(&self.path));
        let Inode { bytes, synced, doomed, .. } = &mut state.inodes[self.inode];
        if fails {
            let safe = bytes.iter().zip(&*synced).take_while(|(new, old)| new == old).count();
            doomed.push(safe..bytes.len());
            return Err(io::Error::other("simulated failure"));
        }
        if !skips {
            synced.clone_from(bytes);
        }
        Ok(())
    }
}
