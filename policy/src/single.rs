//! Verification against one given signer, where there is no `[trust]` table to consult:
//! `sealpipe verify`, and the config itself.

use std::path::Path;

use crate::signature::{SIGNATURE_PREDICATE, Signature, Subject};
use crate::signer::{Author, Examiner};
use crate::trust::no_bundle;
use crate::{Identity, PublicKey, Refusal, TrustedRoot, VerifiedDocument, files};

pub struct FileCheck {
    pub signer: Identity,
    pub root: TrustedRoot,
    /// Whether a signature by key needs a transparency log entry.
    pub require_log: bool,
    /// Accept an in-toto attestation of this predicate type, and nothing else.
    pub attestation_type: Option<String>,
}

impl FileCheck {
    pub fn by(signer: Identity) -> Self {
        Self { signer, root: TrustedRoot::default(), require_log: false, attestation_type: None }
    }

    /// Reads `file` once, and verifies it with `bundle` or else with `FILE.sigstore.json`.
    pub fn verify(&self, file: &Path, bundle: Option<&Path>) -> Result<VerifiedDocument, Refusal> {
        let bytes = files::read_signable(file)?;
        let subject = Subject::of(&bytes);
        let default = files::default_bundle_path(file);
        if bundle.is_none() && !default.exists() {
            return Err(no_bundle(file).of(subject.digest).about(file.display()));
        }
        let bundle = bundle.unwrap_or(&default);
        self.check(&Signature::read(bundle)?, subject)
            .map_err(|refusal| refusal.of(subject.digest).about(file.display()))?;
        Ok(VerifiedDocument {
            digest: subject.digest,
            bytes: bytes.into(),
            signers: vec![self.signer.to_string()],
        })
    }

    /// Verifies bytes that came from elsewhere than a file, with the text of their bundle.
    pub fn verify_bytes(&self, bytes: &[u8], bundle: &[u8]) -> Result<(), Refusal> {
        self.check(&Signature::parse(bundle, None)?, Subject::of(bytes))
    }

    pub(crate) fn check(&self, signature: &Signature, subject: Subject<'_>) -> Result<(), Refusal> {
        if self.attestation_type.is_some() {
            signature.require_attestation()?;
        }
        let examiner = Examiner {
            keys: match &self.signer {
                Identity::Key(key) => vec![key],
                Identity::Keyless { .. } => Vec::new(),
            },
            root: &self.root,
            require_log: self.require_log,
            predicate: self.attestation_type.as_deref().unwrap_or(SIGNATURE_PREDICATE),
        };
        match examiner.author(signature, subject)? {
            Author::Known(identity) if identity == self.signer => Ok(()),
            author => Err(author.is_not(
                &format!("the expected signer, {}", self.signer),
                "check that you named the right signer, or have that signer sign it",
            )),
        }
    }
}

/// Reads the config at `path` once, and verifies `PATH.sigstore.json` against the public key
/// in `key`. Parse the returned bytes, never the file.
pub fn load_signed_config(path: &Path, key: &Path) -> Result<VerifiedDocument, Refusal> {
    FileCheck::by(Identity::Key(PublicKey::read(key)?)).verify(path, None)
}
