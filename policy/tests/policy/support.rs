use std::fs;
use std::path::{Path, PathBuf};

use sealpipe_policy::{MANIFEST_SECTION, PrivateKey, Refusal, Trust, TrustError};

pub const COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";

fn sized(contents: &[u8]) -> Vec<u8> {
    let (mut bytes, mut size) = (Vec::new(), contents.len());
    while size >= 0x80 {
        bytes.push(size as u8 | 0x80);
        size >>= 7;
    }
    bytes.push(size as u8);
    [&bytes, contents].concat()
}

pub fn section(id: u8, contents: &[u8]) -> Vec<u8> {
    [vec![id], sized(contents)].concat()
}

pub fn manifest_section(text: &str) -> Vec<u8> {
    section(0, &[&sized(MANIFEST_SECTION.as_bytes()), text.as_bytes()].concat())
}

pub fn manifest(name: &str, version: &str, more: &str) -> String {
    format!(
        "name = '{name}'\nversion = '{version}'\ndescription = 'A test'\nrole = 'redacts'\n{more}"
    )
}

/// An empty component with a manifest.
pub fn module(name: &str, version: &str, more: &str) -> Vec<u8> {
    [COMPONENT, &manifest_section(&manifest(name, version, more))].concat()
}

/// The refusal's code, or "ok".
pub fn outcome<T>(result: &Result<T, Refusal>) -> &'static str {
    result.as_ref().map_or_else(Refusal::code, |_| "ok")
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// Makes a key, and writes `NAME.pub`.
    pub fn key(&self, name: &str) -> PrivateKey {
        let key = PrivateKey::generate().unwrap();
        self.write(&format!("{name}.pub"), key.public_key().to_pem());
        key
    }

    /// Writes a file and one bundle for each key.
    pub fn signed(&self, name: &str, contents: &[u8], keys: &[&PrivateKey]) -> PathBuf {
        for (index, key) in keys.iter().enumerate() {
            let label = if index == 0 { String::new() } else { format!(".{index}") };
            self.write(&format!("{name}{label}.sigstore.json"), key.bundle_for(contents).unwrap());
        }
        self.write(name, contents)
    }

    pub fn try_trust(&self, table: &str) -> Result<Trust, TrustError> {
        Trust::load(&toml::from_str(table).unwrap(), self.0.path())
    }

    pub fn trust(&self, table: &str) -> Trust {
        self.try_trust(table).unwrap()
    }
}

pub fn read_json(path: &Path) -> serde_json::Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}
