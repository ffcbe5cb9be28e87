//! The file operations that durability rests on, behind a trait so that tests can make each one fail.
//!
//! - A file's bytes are durable after [`DiskFile::sync`], and its name after [`Disk::sync_dir`].
//! - Files are made with mode 0600 and folders with mode 0700.

mod real;
mod worker;

use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::{Path, PathBuf};

pub use real::RealDisk;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use worker::{gather, gather_from, on_own_thread};

pub trait Disk: Send + Sync {
    /// Opens a file for reading and appending, and creates it if it is absent.
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    fn stat(&self, path: &Path) -> io::Result<Stat>;
    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>>;
    /// Makes one folder, unless it exists.
    fn make_dir(&self, dir: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Creates a folder and its parents, and makes their names durable.
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        // A crash may have come between making the deepest existing folder and syncing its name.
        if self.stat(dir).is_err() && parent(dir) != dir {
            self.create_dir(parent(dir))?;
            self.make_dir(dir)?;
        }
        self.sync_dir(parent(dir))
    }

    /// Puts a file in place of any older one. A crash leaves the old or the new, whole.
    /// The folder must exist, and the path must have one writer.
    fn replace(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let staged = path.with_extension("tmp");
        let mut file = self.open(&staged)?;
        file.truncate(0)?;
        file.append_all(&mut [IoSlice::new(contents)], &mut 0)?;
        file.sync()?;
        self.rename(&staged, path)?;
        self.sync_dir(parent(path))
    }
}

pub trait DiskFile: Send {
    /// May write only some of the bytes.
    fn append(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize>;
    /// Exactly `length` bytes.
    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>>;
    fn stat(&self) -> io::Result<Stat>;
    fn truncate(&mut self, length: u64) -> io::Result<()>;
    fn overwrite(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// After a failure the unsynced bytes may be gone, even if a later call succeeds.
    fn sync(&mut self) -> io::Result<()>;

    /// Says that these newly synced bytes will not be read soon, so their pages can be reused.
    fn release_cache(&self, _synced: Range<u64>) {}

    /// Adds to `written` as it goes, so that the caller can take back a partial write.
    fn append_all(&mut self, mut parts: &mut [IoSlice<'_>], written: &mut u64) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            match self.append(parts) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => {
                    *written += count as u64;
                    IoSlice::advance_slices(&mut parts, count);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub id: FileId,
    pub size: u64,
    /// False for a folder, pipe or device.
    pub is_file: bool,
}

/// Stays the same when a file is renamed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    /// Nanoseconds since 1970, or 0 if the file system keeps none. It tells a reused inode apart.
    pub born: u64,
}

impl FileId {
    /// Device numbers may change when the machine restarts.
    pub fn is_same_but_for_device(self, other: Self) -> bool {
        (self.inode, self.born) == (other.inode, other.born)
    }
}

/// A small JSON file that holds a component's state, with a format version.
pub trait StateFile: Serialize + DeserializeOwned {
    const VERSION: u32;

    /// `None` if there is no such file. A damaged one is `InvalidData`, a newer one `Unsupported`.
    fn load(disk: &dyn Disk, path: &Path) -> io::Result<Option<Self>> {
        let size = match disk.stat(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            stat => stat?.size,
        };
        let text = disk.open(path)?.read(0, size as usize)?;
        let damaged = |_| io::Error::new(io::ErrorKind::InvalidData, "the file is damaged");
        let Versioned { version, state } = serde_json::from_slice(&text).map_err(damaged)?;
        if version != Self::VERSION {
            let problem =
                format!("it has format {version}, and this release reads {}", Self::VERSION);
            return Err(io::Error::new(io::ErrorKind::Unsupported, problem));
        }
        serde_json::from_value(state).map(Some).map_err(damaged)
    }

    fn save(&self, disk: &dyn Disk, path: &Path) -> io::Result<()> {
        disk.replace(path, &serde_json::to_vec(&Versioned { version: Self::VERSION, state: self })?)
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    state: T,
}

/// The folder that holds `path`.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
