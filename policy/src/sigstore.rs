//! Certificates and transparency logs, checked offline against a Sigstore trusted root.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use sigstore_verify::trust_root::{self, SIGSTORE_PRODUCTION_TRUSTED_ROOT};
use sigstore_verify::{Error, PublicKeyVerificationPolicy, VerificationPolicy, Verifier};

use crate::signature::{Claim, altered};
use crate::{Cause, Identity, PublicKey, Refusal, files};

/// Parsed on first use, since signatures by key with no log entry never need it.
static PUBLIC_INSTANCE: LazyLock<Verifier> = LazyLock::new(|| {
    verifier(SIGSTORE_PRODUCTION_TRUSTED_ROOT).expect("the embedded trusted root is valid")
});

const CHECK_THE_ROOT: &str = "if it was signed with a private Sigstore instance, or a log newer \
    than this release, name its trusted_root.json in `trust.trusted_root` or --trusted-root";

/// The certificate authorities, logs and timestamp authorities to believe. The default is
/// Sigstore's public instance, as embedded at build time.
#[derive(Clone, Default)]
pub struct TrustedRoot(Option<Arc<Verifier>>);

impl TrustedRoot {
    pub fn read(path: &Path) -> Result<Self, Refusal> {
        let text = files::read_text(path)?;
        let verifier = verifier(&String::from_utf8_lossy(&text)).map_err(|error| {
            Cause::BadTrustedRoot.because(
                format!("{}: not a Sigstore trusted root: {error}", path.display()),
                "name a trusted_root.json, such as `cosign trusted-root create` writes",
            )
        })?;
        Ok(Self(Some(Arc::new(verifier))))
    }

    fn verifier(&self) -> &Verifier {
        self.0.as_deref().unwrap_or_else(|| &PUBLIC_INSTANCE)
    }

    /// Verifies a keyless signature in full, log entry included, and says who made it.
    pub(crate) fn identify(&self, claim: &Claim<'_>) -> Result<Identity, Refusal> {
        if !claim.signature.is_logged() {
            return Err(not_logged("every keyless signature needs one"));
        }
        let verified = self
            .verifier()
            .verify(
                claim.artifact.bytes,
                &claim.signature.bundle,
                &VerificationPolicy::any_identity(),
            )
            .map_err(|error| match error {
                Error::SignatureInvalid { .. } | Error::ArtifactMismatch { .. } => altered(),
                Error::Certificate(error) => bad_certificate(error),
                error => bad_log_entry(error),
            })?;
        match (verified.identity(), verified.issuer()) {
            (Some(identity), Some(issuer)) => {
                Ok(Identity::Keyless { identity: identity.as_str().into(), issuer: issuer.into() })
            }
            _ => Err(bad_certificate("it names no identity and issuer")),
        }
    }

    /// Verifies the log entries and timestamps of a signature that `key` is known to have made.
    pub(crate) fn check_log(&self, claim: &Claim<'_>, key: &PublicKey) -> Result<(), Refusal> {
        let policy = PublicKeyVerificationPolicy::new(key.der().clone());
        let verified =
            self.verifier().verify(claim.artifact.bytes, &claim.signature.bundle, &policy);
        match verified {
            Ok(_) => Ok(()),
            // cosign logs Ed25519 signatures in their prehashed form, which the library does not
            // expect from Rekor v1. By this error it has authenticated every entry, and all that
            // it has left out is to match them to the signature.
            Err(Error::SignatureInvalid { .. }) if claim.entries_record(key) => Ok(()),
            Err(error) => Err(bad_log_entry(error)),
        }
    }
}

fn verifier(json: &str) -> Result<Verifier, Error> {
    Verifier::new(&trust_root::TrustedRoot::from_json(json)?)
}

pub(crate) fn not_logged(why: &str) -> Refusal {
    Cause::NotLogged.because(
        format!("its signature has no transparency log entry, and {why}"),
        "sign it with cosign, which uploads to a log by default",
    )
}

fn bad_certificate(error: impl std::fmt::Display) -> Refusal {
    Cause::BadCertificate
        .because(format!("its signing certificate is not trusted: {error}"), CHECK_THE_ROOT)
}

fn bad_log_entry(error: Error) -> Refusal {
    Cause::BadLogEntry.because(
        format!("its signature's log entry or timestamp does not verify: {error}"),
        CHECK_THE_ROOT,
    )
}
