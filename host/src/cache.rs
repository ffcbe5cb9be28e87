//! Keeps compiled modules between runs, for one user.
//!
//! - An entry is native code, so it is loaded only if its HMAC holds, from the very bytes checked.
//! - The HMAC covers the module's digest and the engine's settings, so entries cannot be swapped.
//! - The key is kept apart from the cache, and is used only if nobody else could have read or written it.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, ensure};
use etcetera::BaseStrategy;
use sealpipe_core::{HmacKey, KeyStore, durable};
use sealpipe_policy::VerifiedModule;
use wasmtime::Engine;
use wasmtime::component::Component;

const KEY_NAME: &str = "compile-cache";
const MAX_ENTRIES: usize = 64;

pub struct Cache {
    dir: PathBuf,
    key: HmacKey,
    /// The digests of modules whose entries failed authentication.
    refused: Mutex<Vec<[u8; 32]>>,
}

impl Cache {
    pub fn for_this_user() -> anyhow::Result<Self> {
        let folders = etcetera::choose_base_strategy()?;
        let state_dir = folders.state_dir().unwrap_or_else(|| folders.data_dir());
        Self::open(folders.cache_dir().join("sealpipe/compiled"), &state_dir.join("sealpipe"))
    }

    fn open(dir: PathBuf, key_dir: &Path) -> anyhow::Result<Self> {
        let key = KeyStore::Folder(key_dir.into()).hmac_key(KEY_NAME)?;
        let key_path = key_dir.join(KEY_NAME).with_extension("hmac");
        let file = fs::symlink_metadata(&key_path)?;
        let is_private =
            file.uid() == rustix::process::geteuid().as_raw() && file.mode() & 0o077 == 0;
        ensure!(is_private, "{} is not private to this user; delete it", key_path.display());
        Ok(Self { dir, key, refused: Mutex::default() })
    }

    pub fn take_refused(&self) -> Vec<[u8; 32]> {
        std::mem::take(&mut self.refused.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Until the file is dropped, no other process compiles. So many that start together compile once.
    pub fn take_turn(&self) -> Option<File> {
        durable::create_dir(&self.dir).ok()?;
        File::open(&self.dir).ok().filter(|dir| dir.lock().is_ok())
    }

    pub fn load(&self, engine: &Engine, module: &VerifiedModule) -> Option<Component> {
        let name = entry_name(engine, module);
        let path = self.dir.join(&name);
        let entry = fs::read(&path).ok()?;
        let authentic =
            entry.split_last_chunk().filter(|(sealed, tag)| self.key.verifies(sealed, tag));
        let Some(code) = authentic.and_then(|(sealed, _)| sealed.strip_suffix(name.as_bytes()))
        else {
            tracing::warn!(
                "refused the cached code in {}: it fails authentication; compiling afresh",
                path.display()
            );
            let _ = fs::remove_file(path); // Storing the new code reports any trouble with the folder.
            self.refused.lock().unwrap_or_else(PoisonError::into_inner).push(module.digest());
            return None;
        };
        // SAFETY: the HMAC shows that `store` wrote these bytes, for this module and these settings.
        #[expect(unsafe_code)]
        unsafe { Component::deserialize(engine, code) }.ok()
    }

    pub fn store(
        &self,
        engine: &Engine,
        module: &VerifiedModule,
        component: &Component,
    ) -> anyhow::Result<()> {
        let name = entry_name(engine, module);
        let mut entry = component.serialize()?;
        entry.extend(name.as_bytes());
        entry.extend(self.key.digest(&entry));
        durable::replace(&self.dir.join(name), &entry)
            .with_context(|| self.dir.display().to_string())?;
        self.evict_oldest()
    }

    fn evict_oldest(&self) -> anyhow::Result<()> {
        let dated =
            |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
        let mut entries: Vec<_> = fs::read_dir(&self.dir)?.flatten().filter_map(dated).collect();
        entries.sort();
        Ok(entries
            .iter()
            .rev()
            .skip(MAX_ENTRIES)
            .try_for_each(|(_, path)| fs::remove_file(path))?)
    }
}

fn entry_name(engine: &Engine, module: &VerifiedModule) -> String {
    let mut settings = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    format!("{}-{:016x}.v1", hex::encode(module.digest()), settings.finish())
}
