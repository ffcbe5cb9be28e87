//! Objects as files.
//!
//! - A file appears whole or not at all, and is durable, with its name, when a write returns.
//! - The owner's group may read what is written, so that a verifier can have an account of its own.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use sealpipe_core::disk::parent;
use sealpipe_core::durable::sync_dir;

use crate::{Entry, Error, ErrorKind, Metadata, Object};

const PARTIAL: &str = ".partial-";

#[derive(Clone)]
pub(crate) struct Folder(pub PathBuf);

impl Folder {
    pub fn get(&self, key: &str, version: Option<&str>) -> Result<Object, Error> {
        if version.is_some() {
            return Err(ErrorKind::Absent.because("a folder keeps no versions"));
        }
        let alias = || ErrorKind::Alias.because("it is a symbolic link, or not a regular file");
        let mut file = File::open(&self.0)?;
        for name in key.split('/') {
            let stat = rustix::fs::statat(&file, name, AtFlags::SYMLINK_NOFOLLOW)
                .map_err(io::Error::from)?;
            if !matches!(
                FileType::from_raw_mode(stat.st_mode),
                FileType::RegularFile | FileType::Directory
            ) {
                return Err(alias());
            }
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            file = rustix::fs::openat(&file, name, flags, Mode::empty())
                .map_err(io::Error::from)?
                .into();
        }
        let stat = Some(file.metadata()?).filter(fs::Metadata::is_file).ok_or_else(alias)?;
        let modified = stat.modified().ok().and_then(|time| time.try_into().ok());
        let metadata = Metadata { length: stat.len(), modified, ..Metadata::default() };
        Ok(Object { metadata, body: Box::new(file) })
    }

    pub fn list(&self, prefix: &str) -> Result<Vec<Entry>, Error> {
        let (mut entries, mut folders) = (Vec::new(), vec![String::new()]);
        while let Some(folder) = folders.pop() {
            for file in fs::read_dir(self.0.join(&folder))? {
                let file = file?;
                let key = format!("{folder}{}", file.file_name().to_string_lossy());
                if key.starts_with(PARTIAL) || key == "lost+found" {
                    continue;
                }
                if file.file_type()?.is_dir() {
                    if key.starts_with(prefix) || prefix.starts_with(&key) {
                        folders.push(key + "/");
                    }
                } else if key.starts_with(prefix) {
                    let length = file.metadata()?.len();
                    entries.push(Entry { key, version_id: None, length, is_delete_marker: false });
                }
            }
        }
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(entries)
    }

    /// Returns false if the key is taken.
    pub fn create(&self, key: &str, body: &[u8]) -> Result<bool, Error> {
        let path = self.0.join(key);
        create_dir(parent(&path))?;
        let read_only = Permissions::from_mode(0o440);
        let mut file =
            tempfile::Builder::new().prefix(PARTIAL).permissions(read_only).tempfile_in(&self.0)?;
        file.write_all(body)?;
        file.as_file().sync_all()?;
        let is_new = match file.persist_noclobber(&path) {
            Ok(_) => true,
            Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => false,
            Err(failure) => return Err(failure.error.into()),
        };
        sync_dir(parent(&path))?;
        Ok(is_new)
    }

    /// A live writer whose file is removed fails, and tries again.
    pub fn remove_partial_writes(&self) {
        for file in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            if file.file_name().to_string_lossy().starts_with(PARTIAL) {
                let _ = fs::remove_file(file.path()); // It costs only space.
            }
        }
    }
}

fn create_dir(dir: &Path) -> io::Result<()> {
    if !dir.exists() && parent(dir) != dir {
        create_dir(parent(dir))?;
        DirBuilder::new().recursive(true).mode(0o750).create(dir)?;
    }
    sync_dir(parent(dir))
}
