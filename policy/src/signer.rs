//! Who is trusted, for what, and which of them made a given signature.

use std::fmt;

use crate::signature::{Claim, Signature, Subject, altered};
use crate::sigstore::not_logged;
use crate::{Cause, Digest, Manifest, PublicKey, Refusal, Role, TrustedRoot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Modules,
    Policies,
}

/// The name of the purpose's table under `[trust]`.
impl fmt::Display for Purpose {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Modules => "modules",
            Self::Policies => "policies",
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Identity {
    Key(PublicKey),
    /// The subject of a Sigstore certificate, and the OIDC issuer that vouched for it.
    Keyless {
        identity: String,
        issuer: String,
    },
}

impl fmt::Display for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(key) => key.fingerprint().fmt(formatter),
            Self::Keyless { identity, issuer } => write!(formatter, "{identity} ({issuer})"),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Signer {
    pub identity: Identity,
    /// What the config calls it: the key's file, or the keyless identity.
    pub label: String,
    pub purpose: Purpose,
    pub scope: Scope,
}

/// What a signer's modules may claim. `None` is no limit.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub names: Option<Vec<glob::Pattern>>,
    pub roles: Option<Vec<Role>>,
    pub capabilities: Option<Vec<String>>,
    pub hmac_keys: Option<Vec<String>>,
}

impl Signer {
    pub fn may_sign(&self, manifest: &Manifest) -> Result<(), Refusal> {
        let Self { label, scope, .. } = self;
        let name = &manifest.name;
        if scope.names.as_ref().is_some_and(|names| !names.iter().any(|glob| glob.matches(name))) {
            return Err(Cause::OutOfScope.because(
                format!("signed by {label}, which is not trusted for a module named \"{name}\""),
                "have another signer sign it, or add the name to that signer's `names`",
            ));
        }
        self.allows("role", "roles", &scope.roles, &[manifest.role])?;
        self.allows("capability", "capabilities", &scope.capabilities, &manifest.capabilities)?;
        self.allows("HMAC key", "hmac_keys", &scope.hmac_keys, &manifest.keys)
    }

    fn allows<T: PartialEq + fmt::Display>(
        &self,
        kind: &str,
        option: &str,
        allowed: &Option<Vec<T>>,
        claimed: &[T],
    ) -> Result<(), Refusal> {
        match allowed
            .as_ref()
            .and_then(|allowed| claimed.iter().find(|claim| !allowed.contains(claim)))
        {
            None => Ok(()),
            Some(claim) => Err(Cause::OverPrivileged.because(
                format!(
                    "claims the {kind} \"{claim}\", which modules signed by {} may not",
                    self.label
                ),
                format!("if the module should have it, add it to that signer's `{option}`"),
            )),
        }
    }
}

/// Finds out who made a signature, whether or not they are trusted for the job.
pub(crate) struct Examiner<'a> {
    /// Every key worth trying. Revoked keys and those of other purposes make for better messages.
    pub keys: Vec<&'a PublicKey>,
    pub root: &'a TrustedRoot,
    pub require_log: bool,
    /// The type of in-toto statement that is accepted.
    pub predicate: &'a str,
}

pub(crate) enum Author {
    Known(Identity),
    /// None of the keys made it. This is the key that the bundle says did.
    Unknown(Option<Digest>),
}

impl Examiner<'_> {
    pub fn author(&self, signature: &Signature, subject: Subject<'_>) -> Result<Author, Refusal> {
        let claim = signature.claim(subject, self.predicate)?;
        if signature.is_keyless() {
            return self.root.identify(&claim).map(Author::Known);
        }
        if let Some(&key) = self.keys.iter().find(|key| claim.is_by(key)) {
            self.check_log(&claim, key)?;
            return Ok(Author::Known(Identity::Key(key.clone())));
        }
        match signature.hint() {
            Some(hint) if self.keys.iter().any(|key| key.fingerprint() == hint) => Err(altered()),
            hint => Ok(Author::Unknown(hint)),
        }
    }

    fn check_log(&self, claim: &Claim<'_>, key: &PublicKey) -> Result<(), Refusal> {
        match (claim.signature.is_logged(), self.require_log) {
            (true, _) => self.root.check_log(claim, key),
            (false, true) => Err(not_logged("one is required")),
            (false, false) => Ok(()),
        }
    }
}

impl Author {
    /// Refuses this author for not being `wanted`.
    pub fn is_not(&self, wanted: &str, fix: &str) -> Refusal {
        let problem = match self {
            Self::Known(identity) => format!("signed by {identity}, which is not {wanted}"),
            Self::Unknown(Some(hint)) => format!("signed by the key {hint}, which is not {wanted}"),
            // A legacy bundle names neither its key nor its file, so the two look the same.
            Self::Unknown(None) => format!("altered after signing, or its signer is not {wanted}"),
        };
        Cause::UntrustedSigner.because(problem, fix)
    }
}
