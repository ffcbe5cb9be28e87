//! Small private files that a crash leaves whole or absent.

use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::disk::{Disk, RealDisk, parent};

/// Creates a folder and its parents with mode 0700, and makes their names durable.
pub fn create_dir(dir: &Path) -> io::Result<()> {
    RealDisk.create_dir(dir)
}

pub fn sync_dir(dir: &Path) -> io::Result<()> {
    RealDisk.sync_dir(dir)
}

/// Writes a file with mode 0600, unless another writer has made it first.
pub fn create_once(path: &Path, contents: &[u8]) -> io::Result<()> {
    match staged(path, contents)?.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => sync_dir(parent(path)),
    }
}

/// Writes a file with mode 0600 in place of any older one.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    staged(path, contents)?.persist(path)?;
    sync_dir(parent(path))
}

fn staged(path: &Path, contents: &[u8]) -> io::Result<NamedTempFile> {
    create_dir(parent(path))?;
    let mut file = NamedTempFile::new_in(parent(path))?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    Ok(file)
}
