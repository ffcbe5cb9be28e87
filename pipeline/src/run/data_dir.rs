//! The folder that a run keeps its state in. One process at a time has it.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use sealpipe_core::{KeyStore, durable};
use sealpipe_policy::VersionHistory;
use tempfile::TempDir;

use crate::Plan;

pub struct DataDir {
    pub path: PathBuf,
    _lock: Option<File>,
    _scratch: Option<TempDir>,
}

impl DataDir {
    /// A plan with ephemeral keys gets a scratch folder, and the config's `data_dir` is left alone.
    pub fn claim(plan: &Plan) -> anyhow::Result<Self> {
        if matches!(plan.key_store, KeyStore::Ephemeral) {
            let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
            return Ok(Self { path: scratch.path().into(), _lock: None, _scratch: Some(scratch) });
        }
        let path = plan.config.data_dir();
        let lock = lock(path)?;
        VersionHistory::new(path).record(plan.modules().map(|(_, module)| module))?;
        Ok(Self { path: path.into(), _lock: Some(lock), _scratch: None })
    }
}

/// The lock goes with the process, however that ends.
fn lock(data_dir: &Path) -> anyhow::Result<File> {
    let file = durable::create_dir(data_dir).and_then(|()| File::create(data_dir.join("lock")));
    let file = file.with_context(|| format!("cannot use {} as `data_dir`", data_dir.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!("another sealpipe is using {}; give each its own `data_dir`", data_dir.display())
        }
        Err(TryLockError::Error(cause)) => {
            Err(cause).context(format!("cannot lock {}", data_dir.display()))
        }
    }
}
