//! How far each file has been delivered, as it is stored.
//!
//! - A position never passes a line that a sink has yet to make durable.
//! - A save is write, fsync, rename, fsync the folder: a crash leaves the old or the new, whole.
//! - It holds checksums of the files' text, and none of the text.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Context;
use sealpipe_core::disk::{Disk, FileId, StateFile, parent};
use serde::{Deserialize, Serialize};

pub use crate::decode::Window;

#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    /// When the source first ran. Files that were rotated away before that are not its concern.
    pub since: SystemTime,
    pub files: Vec<Entry>,
}

impl StateFile for Checkpoint {
    const VERSION: u32 = 1;
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    pub path: StoredPath,
    pub id: FileId,
    /// The size that the file was last seen with.
    pub size: u64,
    pub head: Window,
    pub delivered: Position,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The end of the last whole event.
    pub mark: Window,
    /// At this size the file has nothing more to give, though it may go on past the mark.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exhausted_at: Option<u64>,
}

/// A file's name need not be UTF-8.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum StoredPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl Default for StoredPath {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl From<&Path> for StoredPath {
    fn from(path: &Path) -> Self {
        let bytes = || Self::Bytes(path.as_os_str().as_encoded_bytes().into());
        path.to_str().map_or_else(bytes, |text| Self::Text(text.into()))
    }
}

impl From<StoredPath> for PathBuf {
    fn from(path: StoredPath) -> Self {
        match path {
            StoredPath::Text(text) => text.into(),
            StoredPath::Bytes(bytes) => OsString::from_vec(bytes).into(),
        }
    }
}

pub struct Store {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    has_dir: bool,
}

impl Store {
    pub fn new(disk: Arc<dyn Disk>, state_dir: &Path) -> Self {
        Self { disk, path: state_dir.join("checkpoint.json"), has_dir: false }
    }

    /// `None` on the first run. A damaged checkpoint is an empty one, so that nothing is skipped.
    pub fn load(&self) -> anyhow::Result<Option<Checkpoint>> {
        match Checkpoint::load(&*self.disk, &self.path) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::error!("{} is damaged, so every file is read again", self.path.display());
                Ok(Some(Checkpoint { since: SystemTime::UNIX_EPOCH, files: Vec::new() }))
            }
            loaded => loaded.with_context(|| format!("cannot read {}", self.path.display())),
        }
    }

    pub fn save(&mut self, checkpoint: &Checkpoint) -> anyhow::Result<()> {
        let dir = if self.has_dir { Ok(()) } else { self.disk.create_dir(parent(&self.path)) };
        let saved = dir.and_then(|()| checkpoint.save(&*self.disk, &self.path));
        self.has_dir = saved.is_ok();
        saved.with_context(|| format!("cannot save {}", self.path.display()))
    }
}
