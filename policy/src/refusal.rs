//! Why something was not trusted, and what to do about it.
//!
//! Messages quote certificates, manifests and registries, so they are cut short and hold no
//! control character.

use std::fmt::Display;

use crate::Digest;

const MAX_MESSAGE_CHARS: usize = 1000;

/// The kind of a [`Refusal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Unreadable,
    Unwritable,
    TooLarge,
    BadKey,
    WrongPassword,
    BadTrustedRoot,
    BadManifest,
    BadBundle,
    Unsigned,
    NotASignature,
    Altered,
    UntrustedSigner,
    WrongPurpose,
    BadCertificate,
    BadLogEntry,
    NotLogged,
    RevokedKey,
    RevokedDigest,
    OutOfScope,
    OverPrivileged,
    TooFewSignatures,
    NotPinned,
    BelowMinVersion,
    Downgrade,
    BadHistory,
    BadProfile,
    BadReference,
    BadArtifact,
    RegistryUnavailable,
    RegistryRefused,
}

impl Cause {
    /// The stable name that audit events carry.
    pub fn code(self) -> &'static str {
        match self {
            Self::Unreadable => "unreadable",
            Self::Unwritable => "unwritable",
            Self::TooLarge => "too_large",
            Self::BadKey => "bad_key",
            Self::WrongPassword => "wrong_password",
            Self::BadTrustedRoot => "bad_trusted_root",
            Self::BadManifest => "bad_manifest",
            Self::BadBundle => "bad_bundle",
            Self::Unsigned => "unsigned",
            Self::NotASignature => "not_a_signature",
            Self::Altered => "altered",
            Self::UntrustedSigner => "untrusted_signer",
            Self::WrongPurpose => "wrong_purpose",
            Self::BadCertificate => "bad_certificate",
            Self::BadLogEntry => "bad_log_entry",
            Self::NotLogged => "not_logged",
            Self::RevokedKey => "revoked_key",
            Self::RevokedDigest => "revoked_digest",
            Self::OutOfScope => "out_of_scope",
            Self::OverPrivileged => "over_privileged",
            Self::TooFewSignatures => "too_few_signatures",
            Self::NotPinned => "not_pinned",
            Self::BelowMinVersion => "below_min_version",
            Self::Downgrade => "downgrade",
            Self::BadHistory => "bad_history",
            Self::BadProfile => "bad_profile",
            Self::BadReference => "bad_reference",
            Self::BadArtifact => "bad_artifact",
            Self::RegistryUnavailable => "registry_unavailable",
            Self::RegistryRefused => "registry_refused",
        }
    }

    pub(crate) fn because(self, problem: impl Display, fix: impl Display) -> Refusal {
        Refusal { cause: self, problem: printable(problem), fix: printable(fix), digest: None }
    }
}

/// A failed check. `Display` names the cause; [`Refusal::fix`] says what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{problem}")]
pub struct Refusal {
    cause: Cause,
    problem: String,
    fix: String,
    digest: Option<Digest>,
}

impl Refusal {
    pub fn cause(&self) -> Cause {
        self.cause
    }

    pub fn code(&self) -> &'static str {
        self.cause.code()
    }

    pub fn fix(&self) -> String {
        self.fix.clone()
    }

    /// Of the bytes that were refused, if they could be read.
    pub fn digest(&self) -> Option<Digest> {
        self.digest
    }

    /// The innermost digest is kept: a module's, rather than that of the artifact around it.
    pub(crate) fn of(self, digest: Digest) -> Self {
        Self { digest: self.digest.or(Some(digest)), ..self }
    }

    /// Names the file or reference that the refusal concerns.
    pub(crate) fn about(self, what: impl Display) -> Self {
        Self { problem: format!("{}: {}", printable(what), self.problem), ..self }
    }
}

fn printable(text: impl Display) -> String {
    let mut shown = String::new();
    for character in text.to_string().chars().take(MAX_MESSAGE_CHARS) {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}
