//! Bytes that passed verification. Holding one of these is the proof.

use std::borrow::Cow;
use std::fmt;

use crate::{Digest, Manifest};

/// A policy, config or other file whose signature was verified.
#[derive(Clone)]
pub struct VerifiedDocument {
    pub(crate) bytes: Cow<'static, [u8]>,
    pub(crate) digest: Digest,
    pub(crate) signers: Vec<String>,
}

impl VerifiedDocument {
    /// Exactly what was signed, a byte order mark included.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The SHA-256 of [`Self::bytes`].
    pub fn digest(&self) -> [u8; 32] {
        self.digest.0
    }

    /// Those whose signatures counted: `sha256:FINGERPRINT` or `IDENTITY (ISSUER)`.
    pub fn signers(&self) -> &[String] {
        &self.signers
    }
}

impl fmt::Debug for VerifiedDocument {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} signed by {:?}", self.digest, self.signers)
    }
}

/// A module that the trust policy allows to run.
#[derive(Clone, Debug)]
pub struct VerifiedModule {
    pub(crate) contents: VerifiedDocument,
    pub(crate) manifest: Manifest,
    /// The policy names this very digest, which allows a rollback to it.
    pub(crate) pinned: bool,
    /// The digest of its manifest in a registry.
    pub(crate) artifact: Option<Digest>,
}

impl VerifiedModule {
    pub fn bytes(&self) -> &[u8] {
        self.contents.bytes()
    }

    /// The SHA-256 of [`Self::bytes`].
    pub fn digest(&self) -> [u8; 32] {
        self.contents.digest()
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Those whose signatures counted. A built-in module has none.
    pub fn signers(&self) -> &[String] {
        self.contents.signers()
    }
}
