//! Keeps compiled modules between runs, for one user.
//!
//! - An entry is native code, so it is loaded only if its HMAC holds, from the very bytes checked.
//! - The HMAC covers the module's digest and the engine's settings, so entries cannot be swapped.
//! - The key is kept apart from the cache, and is used only if nobody else could have read or written it.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, ensure};
use etcetera::BaseStrategy;
use rustix::process::{Resource, getrlimit};
use sealpipe_core::{HmacKey, KeyStore, durable};
use sealpipe_policy::VerifiedModule;
use wasmtime::Engine;
use wasmtime::component::Component;

const KEY_NAME: &str = "compile-cache";
const MAX_ENTRIES: usize = 64;
/// A write past `ulimit -f` would end the process.
const LEAST_FILE_SIZE_LIMIT: u64 = 256 << 20;

pub struct Cache {
    dir: PathBuf,
    key: HmacKey,
    /// The digests of modules whose entries failed authentication.
    refused: Mutex<Vec<[u8; 32]>>,
}

impl Cache {
    pub fn for_this_user() -> anyhow::Result<Self> {
        let limit = getrlimit(Resource::Fsize).current;
        ensure!(
            limit.is_none_or(|limit| limit >= LEAST_FILE_SIZE_LIMIT),
            "`ulimit -f` is too low for the cache"
        );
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
        let (code, tag) = private_copy(&path).ok()?;
        if !self.key.verifies_read((&code).chain(name.as_bytes()), &tag).ok()? {
            tracing::warn!(
                "refused the cached code in {}: it fails authentication; compiling afresh",
                path.display()
            );
            let _ = fs::remove_file(path); // Storing the new code reports any trouble with the folder.
            self.refused.lock().unwrap_or_else(PoisonError::into_inner).push(module.digest());
            return None;
        }
        // SAFETY: the HMAC shows that `store` wrote these bytes, for this module and these settings.
        // The file has no name, so they stay as they are.
        #[expect(unsafe_code)]
        let loaded =
            unsafe { Component::deserialize_file(engine, format!("/dev/fd/{}", code.as_raw_fd())) };
        loaded.inspect_err(|cause| tracing::warn!("cannot load cached code: {cause:#}")).ok()
    }

    pub fn store(
        &self,
        engine: &Engine,
        module: &VerifiedModule,
        component: &Component,
    ) -> anyhow::Result<()> {
        let name = entry_name(engine, module);
        let mut entry = component.serialize()?;
        let code_bytes = entry.len();
        entry.extend(name.as_bytes());
        entry.splice(code_bytes.., self.key.digest(&entry));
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

/// An entry's code in a file that no other user can reach, and the HMAC that ends the entry.
/// Mapping that file spares a second copy, and the page faults for code that never runs.
fn private_copy(path: &Path) -> io::Result<(File, [u8; 32])> {
    let (mut entry, mut tag) = (File::open(path)?, [0; 32]);
    #[cfg(target_os = "linux")]
    let mut code = File::from(rustix::fs::memfd_create("module", rustix::fs::MemfdFlags::CLOEXEC)?);
    #[cfg(not(target_os = "linux"))]
    let mut code = tempfile::tempfile()?;
    let code_bytes = entry.metadata()?.len().saturating_sub(tag.len() as u64);
    io::copy(&mut (&entry).take(code_bytes), &mut code)?;
    // A short entry leaves zeros, which fail like any wrong tag.
    io::copy(&mut (&mut entry).take(tag.len() as u64), &mut &mut tag[..])?;
    code.rewind().map(|()| (code, tag))
}

fn entry_name(engine: &Engine, module: &VerifiedModule) -> String {
    let mut settings = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    format!("{}-{:016x}.v2", hex::encode(module.digest()), settings.finish())
}
