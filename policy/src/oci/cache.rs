//! The last verified copy of each reference: `oci-v1/references/` holds manifests and their
//! signatures, and `oci-v1/modules/` holds modules by digest.
//!
//! An entry that is missing or damaged is simply not there.

use std::path::{Path, PathBuf};

use super::Reference;
use super::layout::SignedManifest;
use crate::{Digest, Refusal, VerifiedModule, files};

/// The folder's name carries the format version.
const FOLDER: &str = "oci-v1";

pub(super) struct Cache(PathBuf);

impl Cache {
    pub fn new(cache_dir: &Path) -> Self {
        Self(cache_dir.join(FOLDER))
    }

    pub fn manifest(&self, reference: &Reference) -> Option<SignedManifest> {
        serde_json::from_slice(&files::read_signable(&self.manifest_path(reference)).ok()?).ok()
    }

    /// Returns only bytes that have this digest.
    pub fn module(&self, digest: Digest) -> Option<Vec<u8>> {
        files::read_signable(&self.module_path(digest))
            .ok()
            .filter(|bytes| Digest::of(bytes) == digest)
    }

    pub fn store_manifest(
        &self,
        reference: &Reference,
        signed: &SignedManifest,
    ) -> Result<(), Refusal> {
        if self.manifest(reference).as_ref() == Some(signed) {
            return Ok(());
        }
        files::replace(
            &self.manifest_path(reference),
            &serde_json::to_vec(signed).expect("strings serialise"),
        )
    }

    pub fn store_module(&self, module: &VerifiedModule) -> Result<(), Refusal> {
        files::replace(&self.module_path(Digest(module.digest())), module.bytes())
    }

    fn manifest_path(&self, reference: &Reference) -> PathBuf {
        self.0
            .join(format!("references/{}.json", Digest::of(reference.to_string().as_bytes()).hex()))
    }

    fn module_path(&self, digest: Digest) -> PathBuf {
        self.0.join(format!("modules/{}.wasm", digest.hex()))
    }
}
