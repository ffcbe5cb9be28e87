//! HMAC keys, and the keys that sealpipe makes for itself on first run.

use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::{Recipient, durable};

/// A key that can be used but not read back.
#[derive(Clone)]
pub struct HmacKey(Hmac<Sha256>);

impl HmacKey {
    pub const MIN_BYTES: usize = 32;

    pub fn new(key: &[u8]) -> anyhow::Result<Self> {
        ensure!(
            key.len() >= Self::MIN_BYTES,
            "the key has {} bytes, and needs at least {}",
            key.len(),
            Self::MIN_BYTES
        );
        Ok(Self(Hmac::new_from_slice(key).expect("HMAC takes a key of any length")))
    }

    /// The key is the file's bytes, less a BOM and a final line end, which editors add unasked.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let file = Zeroizing::new(
            fs::read(path).with_context(|| format!("cannot read {}", path.display()))?,
        );
        let Ok(text) = str::from_utf8(&file) else { return Self::new(&file) };
        Self::new(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).as_bytes())
    }

    pub fn digest(&self, message: &[u8]) -> [u8; 32] {
        self.start().chain_update(message).finalize().into_bytes().into()
    }

    /// Compares in constant time.
    pub fn verifies(&self, message: &[u8], digest: &[u8; 32]) -> bool {
        self.start().chain_update(message).verify_slice(digest).is_ok()
    }

    /// As [`Self::verifies`], for a message that need not fit in memory.
    pub fn verifies_read(&self, message: impl Read, digest: &[u8; 32]) -> io::Result<bool> {
        let (mut message, mut mac) = (BufReader::with_capacity(64 << 10, message), self.start());
        while let length @ 1.. = message.fill_buf()?.len() {
            mac.update(message.buffer());
            message.consume(length);
        }
        Ok(mac.verify_slice(digest).is_ok())
    }

    pub(crate) fn start(&self) -> Hmac<Sha256> {
        self.0.clone()
    }

    /// Tells keys apart without giving anything away.
    pub fn fingerprint(&self) -> String {
        hex::encode(&self.digest(b"sealpipe key fingerprint")[..4])
    }
}

/// Where the keys that a config does not name come from.
#[derive(Clone)]
pub enum KeyStore {
    /// Made on first use in this folder, with mode 0600.
    Folder(PathBuf),
    /// Made afresh and never stored, for commands that must leave no trace.
    Ephemeral,
}

impl KeyStore {
    pub fn hmac_key(&self, name: &str) -> anyhow::Result<HmacKey> {
        let text = self.stored(&format!("{name}.hmac"), || {
            let mut key = Zeroizing::new([0; 32]);
            getrandom::fill(&mut *key).expect("the system has a source of randomness");
            hex::encode(*key)
        })?;
        HmacKey::new(text.trim().as_bytes())
            .with_context(|| format!("the stored key {name}.hmac is damaged"))
    }

    /// The public half of a stored `age` key.
    pub fn recipient(&self, name: &str) -> anyhow::Result<Recipient> {
        let text = self.stored(&format!("{name}.age"), Recipient::generate_identity)?;
        Recipient::of_identity(text.trim())
            .with_context(|| format!("the stored key {name}.age is damaged"))
    }

    /// The text of a key file, which is made first if need be.
    pub fn stored(
        &self,
        file: &str,
        generate: impl FnOnce() -> String,
    ) -> anyhow::Result<Zeroizing<String>> {
        let Self::Folder(folder) = self else { return Ok(Zeroizing::new(generate())) };
        let path = folder.join(file);
        if !path.exists() {
            durable::create_once(&path, Zeroizing::new(generate() + "\n").as_bytes())
                .with_context(|| format!("cannot create {}", path.display()))?;
        }
        fs::read_to_string(&path)
            .map(Zeroizing::new)
            .with_context(|| format!("cannot read {}", path.display()))
    }
}
