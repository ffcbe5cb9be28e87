//! The keys that an archive's manifests may be signed with.

use sealpipe_policy::{Cause, FileCheck, Identity, PublicKey};

use crate::format::MANIFEST_SCHEMA;
use crate::{FaultKind, Manifest};

/// More than one, if the writer's key was rotated.
pub struct Signers(Vec<FileCheck>);

pub(crate) type Rejection = (FaultKind, String);

impl Signers {
    pub fn new(keys: impl IntoIterator<Item = PublicKey>) -> Self {
        Self(keys.into_iter().map(|key| FileCheck::by(Identity::Key(key))).collect())
    }

    pub(crate) fn manifest(&self, text: &[u8], bundle: &[u8]) -> Result<Manifest, Rejection> {
        self.open(text, bundle, MANIFEST_SCHEMA)
    }

    /// Nothing is parsed until its signature holds.
    pub(crate) fn open(
        &self,
        text: &[u8],
        bundle: &[u8],
        schema: &str,
    ) -> Result<Manifest, Rejection> {
        self.check(text, bundle)?;
        let manifest = serde_json::from_slice(text)
            .ok()
            .filter(|read: &Manifest| read.schema_version == schema);
        manifest.ok_or_else(|| (FaultKind::Foreign, format!("it is signed, but is no {schema}")))
    }

    fn check(&self, text: &[u8], bundle: &[u8]) -> Result<(), Rejection> {
        let mut rejection = (FaultKind::Foreign, "it is signed by another key".to_owned());
        for check in &self.0 {
            match check.verify_bytes(text, bundle) {
                Ok(()) => return Ok(()),
                Err(refusal) if refusal.cause() == Cause::UntrustedSigner => {}
                Err(refusal) => rejection = (FaultKind::Altered, refusal.to_string()),
            }
        }
        Err(rejection)
    }
}
