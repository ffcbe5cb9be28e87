//! The key that signs manifests: a cosign key that the config names, or else one made on first run.

use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::Context;
use sealpipe_core::{KeyStore, OptionError, durable};
use sealpipe_policy::{KeyFile, KeyPaths, PrivateKey, PublicKey, Refusal};

use super::Authority;

const OPTION: &str = "signing_key";
const OWN_PRIVATE: &str = "archive.key";
const OWN_PUBLIC: &str = "archive.pub";

pub enum SigningKey {
    Named(Box<PrivateKey>),
    /// Like sealpipe's other keys, it has mode 0600 and no password.
    Own(KeyStore),
}

impl SigningKey {
    pub fn new(
        path: Option<&str>,
        base_dir: &Path,
        authority: &dyn Authority,
    ) -> Result<Self, OptionError> {
        let Some(path) = path else {
            if let KeyStore::Folder(folder) = authority.key_store()
                && let Ok(public) = PublicKey::read(&folder.join(OWN_PUBLIC))
            {
                authority.check_signing_key(OPTION, None, &public)?;
            }
            return Ok(Self::Own(authority.key_store().clone()));
        };
        let password = std::env::var_os("COSIGN_PASSWORD").unwrap_or_default().into_vec();
        let key = read(&base_dir.join(path), &password)
            .map_err(|refusal| OptionError::new(OPTION, refusal.to_string(), refusal.fix()))?;
        authority.check_signing_key(OPTION, Some(path), key.public_key())?;
        Ok(Self::Named(Box::new(key)))
    }

    pub fn load(self) -> anyhow::Result<PrivateKey> {
        match self {
            Self::Named(key) => Ok(*key),
            Self::Own(KeyStore::Ephemeral) => Ok(PrivateKey::generate()?),
            Self::Own(KeyStore::Folder(folder)) => own(&folder)
                .with_context(|| format!("cannot use {}", folder.join(OWN_PRIVATE).display())),
        }
    }
}

fn read(path: &Path, password: &[u8]) -> Result<PrivateKey, Refusal> {
    KeyFile::read(path)?.decrypt(password)
}

fn own(folder: &Path) -> anyhow::Result<PrivateKey> {
    let path = folder.join(OWN_PRIVATE);
    let made = if path.exists() { None } else { create(folder, &path)? };
    let key = made.map_or_else(|| read(&path, b""), Ok)?;
    let public = folder.join(OWN_PUBLIC);
    if PublicKey::read(&public).ok().as_ref() != Some(key.public_key()) {
        durable::replace(&public, key.public_key().to_pem().as_bytes())?;
        tracing::info!("archives are signed with a new key; verify them with {}", public.display());
    }
    Ok(key)
}

/// `None` if another sink made it first.
fn create(folder: &Path, path: &Path) -> anyhow::Result<Option<PrivateKey>> {
    durable::create_dir(folder)?;
    let (key, scratch) = (PrivateKey::generate()?, tempfile::tempdir_in(folder)?);
    let staged = KeyPaths::unused(&scratch.path().join("new"))?;
    key.save(&staged, b"")?;
    let text = std::fs::read(staged.private)?;
    durable::create_once(path, &text)?;
    Ok((std::fs::read(path)? == text).then_some(key))
}
