//! The folder that a run keeps its state in. One process at a time has it.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use sealpipe_buffer::may_have_backlog;
use sealpipe_core::own_output::Place;
use sealpipe_core::{KeyStore, RejectKeys, RejectSealer, durable};
use sealpipe_sinks::has_unsealed;
use tempfile::TempDir;

use super::deployment::state_dir;
use crate::audit::Audit;
use crate::reload::Spec;
use crate::replay::{AGE_KEY, DIGEST_KEY, OVERSIZED_DIR, RECORD_KEY};
use crate::{Config, Plan};

/// All that sealpipe keeps at the top of `data_dir`.
const ENTRIES: [&str; 9] = [
    "alerts",
    "audit",
    "components",
    crate::control::SOCKET,
    "keys",
    "lock",
    "module-versions.json",
    "registry-cache",
    "rejected",
];

pub struct DataDir {
    pub path: PathBuf,
    pub audit: Audit,
    _lock: Option<File>,
    _scratch: Option<TempDir>,
}

#[derive(Debug, thiserror::Error)]
#[error("another sealpipe is using {}; give each its own `data_dir`", .0.display())]
pub struct DataDirInUse(pub PathBuf);

impl DataDir {
    /// A plan with ephemeral keys gets a scratch folder, and the config's `data_dir` is left alone.
    pub fn claim(plan: &Plan) -> anyhow::Result<Self> {
        if matches!(plan.key_store, KeyStore::Ephemeral) {
            let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
            return Ok(Self {
                path: scratch.path().into(),
                audit: Audit::default(),
                _lock: None,
                _scratch: Some(scratch),
            });
        }
        let path = plan.config.data_dir();
        let lock = lock(path)?;
        if !plan.is_replay {
            warn_of_stranded_events(plan, path);
        }
        Ok(Self {
            path: path.into(),
            audit: Audit::in_data_dir(path),
            _lock: Some(lock),
            _scratch: None,
        })
    }
}

/// Everywhere that a pipeline of these components writes.
pub(crate) fn places<'a>(data_dir: &Path, specs: impl Iterator<Item = &'a Spec>) -> Vec<Place> {
    let entries = ENTRIES.map(|name| Place::Folder(data_dir.join(name)));
    let of_sinks = specs.filter_map(|spec| spec.place.clone());
    [Place::DataDir(data_dir.into())].into_iter().chain(entries).chain(of_sinks).collect()
}

/// A buffer or a spool belongs to its sink's name, so it stays behind when the sink is renamed.
fn warn_of_stranded_events(plan: &Plan, data_dir: &Path) {
    let folders = std::fs::read_dir(state_dir(data_dir, "")).into_iter().flatten().flatten();
    for folder in folders.map(|entry| entry.path()) {
        if !plan.topology.nodes.iter().any(|node| folder.ends_with(&node.name))
            && (may_have_backlog(&folder) || has_unsealed(&folder))
        {
            tracing::warn!(
                folder = %folder.display(),
                "a sink that is no longer in the config left events here; stop sealpipe and give the folder the sink's new name"
            );
        }
    }
}

/// The lock goes with the process, however that ends.
fn lock(data_dir: &Path) -> anyhow::Result<File> {
    let file = durable::create_dir(data_dir).and_then(|()| File::create(data_dir.join("lock")));
    let file = file.with_context(|| format!("cannot use {} as `data_dir`", data_dir.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!(DataDirInUse(data_dir.to_owned())),
        Err(TryLockError::Error(cause)) => {
            Err(cause).context(format!("cannot lock {}", data_dir.display()))
        }
    }
}

pub fn reject_sealer(
    config: &Config,
    key_store: &KeyStore,
    data_dir: &Path,
) -> anyhow::Result<RejectSealer> {
    let settings = &config.settings.rejects;
    let recipients = match &settings.recipients {
        Some(recipients) => recipients.clone(),
        None => vec![key_store.recipient(AGE_KEY)?],
    };
    let keys = RejectKeys {
        digest: key_store.hmac_key(DIGEST_KEY)?,
        record: key_store.hmac_key(RECORD_KEY)?,
        recipients,
        break_glass: settings.break_glass_recipients.clone(),
    };
    Ok(RejectSealer::new(keys, data_dir.join(OVERSIZED_DIR)))
}
