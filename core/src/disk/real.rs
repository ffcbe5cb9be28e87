//! The operating system's own files.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rustix::buffer::spare_capacity;
use rustix::fs::OFlags;

use super::{Disk, DiskFile, FileId, Stat};

pub struct RealDisk;

impl Disk for RealDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        // Holding a pipe's reading end would hide that nobody else does.
        let is_stream = self.stat(path).is_ok_and(|stat| !stat.is_file);
        let file = File::options()
            .read(!is_stream)
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32)
            .open(path)?;
        rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?; // Only the opening must not block.
        Ok(Box::new(file))
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        Ok(Stat::from(&fs::metadata(path)?))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect()
    }

    fn make_dir(&self, dir: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        File::open(dir).and_then(|dir| dir.sync_all()).or_else(|error| match error.kind() {
            // A folder that we may not list, or a file system that has no such operation.
            PermissionDenied | InvalidInput | ReadOnlyFilesystem | Unsupported => Ok(()),
            _ => Err(error),
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }
}

impl DiskFile for File {
    fn append(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write_vectored(parts)
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let at = offset + bytes.len() as u64;
            if rustix::io::pread(self, spare_capacity(&mut bytes), at)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        bytes.truncate(length);
        Ok(bytes)
    }

    fn stat(&self) -> io::Result<Stat> {
        Ok(Stat::from(&self.metadata()?))
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn overwrite(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        rustix::fs::fcntl_setfl(&*self, OFlags::empty())?; // Linux would append in spite of the offset.
        let written = self.write_all_at(bytes, offset);
        rustix::fs::fcntl_setfl(&*self, OFlags::APPEND)?;
        written
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }

    /// Reused pages cost far less than fresh ones, and bulk output should not push others' files out.
    #[cfg(target_os = "linux")]
    fn release_cache(&self, synced: std::ops::Range<u64>) {
        const CACHED_BYTES: u64 = 2 << 20;
        if synced.start / CACHED_BYTES < synced.end / CACHED_BYTES {
            let from = synced.start - synced.start % CACHED_BYTES;
            let _ = rustix::fs::fadvise(self, from, None, rustix::fs::Advice::DontNeed); // Only a hint.
        }
    }
}

impl From<&Metadata> for Stat {
    fn from(metadata: &Metadata) -> Self {
        let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let born = born.map_or(0, |born| born.as_nanos() as u64);
        Self {
            id: FileId { device: metadata.dev(), inode: metadata.ino(), born },
            size: metadata.len(),
            is_file: metadata.is_file(),
        }
    }
}
