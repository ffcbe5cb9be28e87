//! Small private files that a crash leaves whole or absent.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tempfile::NamedTempFile;

/// Creates a folder and its parents with mode 0700, and makes their names durable.
pub fn create_dir(dir: &Path) -> io::Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    create_dir(parent(dir))?;
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    sync_dir(parent(dir))
}

pub fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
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

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
