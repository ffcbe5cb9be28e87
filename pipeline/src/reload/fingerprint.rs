//! Tells whether a reload changes a component. A fingerprint covers secrets, so it is never shown.

use std::fs;

use sealpipe_core::Limits;
use sealpipe_host::Grants;
use sealpipe_policy::VerifiedModule;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Attempt;
use crate::Config;

/// Ends the name of each option by which a source or sink names a certificate, a key or a token.
const NAMES_A_FILE: &str = "_file";
const MAX_FILE_BYTES: u64 = 16 << 20;

/// A digest of a list of values.
#[derive(Default)]
pub struct Fingerprint(Sha256);

impl Fingerprint {
    pub fn add(&mut self, value: impl AsRef<[u8]>) -> &mut Self {
        self.0.update((value.as_ref().len() as u64).to_le_bytes());
        self.0.update(value);
        self
    }

    pub fn finish(&mut self) -> [u8; 32] {
        self.0.finalize_reset().into()
    }
}

/// Of a source or sink. What it reads from is the router's business, and no change to it.
pub fn of_options(config: &Config, mut options: Value, attempt: &Attempt) -> Fingerprint {
    options["inputs"].take();
    let Limits { max_event_bytes, max_depth, .. } = config.settings.limits;
    let mut fingerprint = Fingerprint::default();
    fingerprint
        .add(options.to_string())
        .add(format!("{max_event_bytes:?} {max_depth}"))
        .add(config.document.tree["rejects"].to_string());
    let mut tables = vec![&options];
    while let Some(table) = tables.pop() {
        for (key, value) in table.as_object().into_iter().flatten() {
            match value.as_str().filter(|_| key.ends_with(NAMES_A_FILE)) {
                Some(name) => {
                    let path = config.base_dir().join(name);
                    attempt.watch(&path);
                    let is_small = fs::metadata(&path)
                        .is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE_BYTES);
                    fingerprint
                        .add(is_small.then(|| fs::read(path).ok()).flatten().unwrap_or_default());
                }
                None => tables.push(value),
            }
        }
    }
    fingerprint
}

pub fn of_transform(
    name: &str,
    module: &VerifiedModule,
    grants: &Grants,
    limits: Limits,
) -> [u8; 32] {
    let mut fingerprint = Fingerprint::default();
    fingerprint.add(name).add(module.digest()).add(&grants.options).add(format!("{limits:?}"));
    for file in &grants.files {
        fingerprint.add(&file.option_name).add(&file.path).add(&file.sha256);
    }
    for key in &grants.keys {
        fingerprint.add(&key.name).add(&key.version).add(key.key.digest(b"sealpipe reload"));
    }
    grants.stores.iter().for_each(|store| _ = fingerprint.add(&store.settings));
    grants.receipt_key.iter().for_each(|key| _ = fingerprint.add(key.id().0));
    fingerprint.finish()
}
