//! The trust policy applied to modules and documents.
//!
//! - A module's bytes are parsed only once a trusted signer is known to have signed them.
//! - A signer counts once towards a threshold, however many bundles it made.
//! - A bad signature counts for nothing and vetoes nothing, so that keys can be rotated.
//! - Revocation beats everything else, a pin included.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use crate::config::ModuleRule;
use crate::files::{self, MAX_SIGNATURES};
use crate::signature::{SIGNATURE_PREDICATE, Signature, Subject};
use crate::signer::{Author, Examiner, Signer};
use crate::{
    Cause, Digest, Identity, Manifest, PublicKey, Purpose, Refusal, TrustedRoot, VerifiedDocument,
    VerifiedModule,
};

/// The default trusts no signer, and so admits only built-in modules.
#[derive(Clone, Default)]
pub struct Trust {
    pub(crate) signers: Vec<Signer>,
    pub(crate) modules: Quorum,
    pub(crate) policies: Quorum,
    pub(crate) rules: BTreeMap<String, ModuleRule>,
    pub(crate) root: TrustedRoot,
    pub(crate) revoked_keys: Vec<PublicKey>,
    pub(crate) revoked_fingerprints: Vec<Digest>,
    pub(crate) revoked_digests: Vec<Digest>,
}

#[derive(Clone, Copy)]
pub(crate) struct Quorum {
    pub threshold: usize,
    pub require_log: bool,
}

impl Default for Quorum {
    fn default() -> Self {
        Self { threshold: 1, require_log: false }
    }
}

impl Trust {
    /// The module names that have rules. A rule for a name that nothing loads may be a typo.
    pub fn ruled_modules(&self) -> impl Iterator<Item = &str> {
        self.rules.keys().map(String::as_str)
    }

    /// Reads the module at `path` once, and verifies it with the bundles beside it.
    pub fn load_module(&self, path: &Path) -> Result<VerifiedModule, Refusal> {
        self.load_file(Purpose::Modules, path, |contents, tally| self.admit(contents, Some(tally)))
    }

    /// A built-in module needs no signature, but pins, `min_version` and revocations apply.
    pub fn admit_builtin(
        &self,
        wasm: &'static [u8],
        digest: Digest,
    ) -> Result<VerifiedModule, Refusal> {
        self.admit(unsigned(Cow::Borrowed(wasm), digest), None)
            .map_err(|refusal| refusal.of(digest).about("the built-in module"))
    }

    /// Reads the document at `path` once, and verifies it against `[trust.policies]`.
    pub fn load_policy(&self, path: &Path) -> Result<VerifiedDocument, Refusal> {
        self.load_file(Purpose::Policies, path, |contents, tally| {
            Ok(VerifiedDocument { signers: tally.reach(self.policies.threshold)?, ..contents })
        })
    }

    fn load_file<T>(
        &self,
        purpose: Purpose,
        path: &Path,
        admit: impl FnOnce(VerifiedDocument, Tally<'_>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let bytes = files::read_signable(path)?;
        let digest = Digest::of(&bytes);
        let verify = || {
            let bundles = files::signature_files(path);
            if bundles.len() > MAX_SIGNATURES {
                return Err(files::too_many_signatures());
            }
            let subject = Subject { bytes: &bytes, digest };
            let signatures = bundles.iter().map(|bundle| Signature::read(bundle));
            let tally = self.tally(purpose, subject, signatures, || no_bundle(path))?;
            admit(unsigned(bytes.into(), digest), tally)
        };
        verify().map_err(|refusal| refusal.of(digest).about(path.display()))
    }

    /// Sorts `signatures` into those that count and those that do not. At least one must count.
    pub(crate) fn tally(
        &self,
        purpose: Purpose,
        subject: Subject<'_>,
        signatures: impl Iterator<Item = Result<Signature, Refusal>>,
        unsigned: impl FnOnce() -> Refusal,
    ) -> Result<Tally<'_>, Refusal> {
        self.check_not_revoked(subject.digest)?;
        let listed = self.signers.iter().filter_map(|signer| match &signer.identity {
            Identity::Key(key) => Some(key),
            Identity::Keyless { .. } => None,
        });
        let quorum = match purpose {
            Purpose::Modules => self.modules,
            Purpose::Policies => self.policies,
        };
        let examiner = Examiner {
            keys: listed.chain(&self.revoked_keys).collect(),
            root: &self.root,
            require_log: quorum.require_log,
            predicate: SIGNATURE_PREDICATE,
        };
        let mut tally = Tally::default();
        for signature in signatures {
            let author = signature.and_then(|signature| examiner.author(&signature, subject));
            match author.and_then(|author| self.trusted(&author, purpose)) {
                Ok(signer) if tally.signers.iter().any(|seen| seen.identity == signer.identity) => {
                }
                Ok(signer) => tally.signers.push(signer),
                Err(refusal) => tally.objections.push(refusal),
            }
        }
        if tally.signers.is_empty() {
            return Err(tally.objection().unwrap_or_else(unsigned));
        }
        Ok(tally)
    }

    pub(crate) fn signer(&self, identity: &Identity) -> Option<&Signer> {
        self.signers.iter().find(|signer| signer.identity == *identity)
    }

    fn trusted(&self, author: &Author, purpose: Purpose) -> Result<&Signer, Refusal> {
        let (signer, fingerprint) = match author {
            Author::Known(Identity::Key(key)) if self.revoked_keys.contains(key) => {
                return Err(revoked_key(key.fingerprint()));
            }
            Author::Known(identity @ Identity::Key(key)) => {
                (self.signer(identity), Some(key.fingerprint()))
            }
            Author::Known(identity) => (self.signer(identity), None),
            Author::Unknown(hint) => (None, *hint),
        };
        if let Some(revoked) = fingerprint.filter(|key| self.revoked_fingerprints.contains(key)) {
            return Err(revoked_key(revoked));
        }
        match signer {
            Some(signer) if signer.purpose == purpose => Ok(signer),
            Some(Signer { label, purpose: other, .. }) => Err(Cause::WrongPurpose.because(
                format!("signed by {label}, which is trusted for {other} and not for {purpose}"),
                format!("sign it with a key listed under [trust.{purpose}]"),
            )),
            None => Err(author.is_not(
                &format!("listed under [trust.{purpose}]"),
                &format!("sign it with a listed key or, if you trust its signer, add that to [trust.{purpose}]"),
            )),
        }
    }

    /// Applies the rules that depend on the manifest. Only a built-in module has no `tally`.
    pub(crate) fn admit(
        &self,
        mut contents: VerifiedDocument,
        tally: Option<Tally<'_>>,
    ) -> Result<VerifiedModule, Refusal> {
        self.check_not_revoked(contents.digest)?;
        let manifest = Manifest::of(&contents.bytes)?;
        let Manifest { name, version, .. } = &manifest;
        let rule = self.rules.get(name).cloned().unwrap_or_default();
        if let Some(tally) = tally {
            contents.signers = tally.within_scope(&manifest).reach(self.threshold_for(name))?;
        }
        if rule.pins.as_ref().is_some_and(|pins| !pins.contains(&contents.digest)) {
            return Err(Cause::NotPinned.because(
                format!("{name} {version} has the digest {}, which is not pinned", contents.digest),
                format!(
                    "use a pinned build, or add this digest to `trust.modules.rules.{name}.pins`"
                ),
            ));
        }
        if let Some(least) = rule.min_version.filter(|least| version.cmp_precedence(least).is_lt())
        {
            return Err(Cause::BelowMinVersion.because(
                format!("{name} {version} is older than the minimum version, {least}"),
                format!("use {least} or later, or lower `trust.modules.rules.{name}.min_version`"),
            ));
        }
        Ok(VerifiedModule { contents, manifest, pinned: rule.pins.is_some(), artifact: None })
    }

    pub(crate) fn threshold_for(&self, module: &str) -> usize {
        self.rules.get(module).and_then(|rule| rule.threshold).unwrap_or(self.modules.threshold)
    }

    pub(crate) fn check_not_revoked(&self, digest: Digest) -> Result<(), Refusal> {
        if self.revoked_digests.contains(&digest) {
            return Err(Cause::RevokedDigest.because(
                format!("its digest, {digest}, is revoked"),
                "use a version that is not in `trust.revoked_digests`",
            ));
        }
        Ok(())
    }
}

/// The different trusted signers of one subject, and why its other signatures do not count.
#[derive(Default)]
pub(crate) struct Tally<'a> {
    signers: Vec<&'a Signer>,
    objections: Vec<Refusal>,
}

impl Tally<'_> {
    fn within_scope(mut self, manifest: &Manifest) -> Self {
        self.signers.retain(|signer| {
            signer.may_sign(manifest).map_err(|refusal| self.objections.insert(0, refusal)).is_ok()
        });
        self
    }

    fn reach(self, threshold: usize) -> Result<Vec<String>, Refusal> {
        let count = self.signers.len();
        if count >= threshold {
            return Ok(self.signers.iter().map(|signer| signer.identity.to_string()).collect());
        }
        let aside = match self.objection() {
            Some(objection) if count == 0 => return Err(objection),
            Some(objection) => format!("; another does not count ({objection})"),
            None => String::new(),
        };
        Err(Cause::TooFewSignatures.because(
            format!("has {count} of the {threshold} signatures needed, each by a different signer{aside}"),
            "have another trusted signer sign it, with `--bundle FILE.LABEL.sigstore.json`",
        ))
    }

    /// The most telling objection: a stranger's signature or attestation says the least.
    fn objection(self) -> Option<Refusal> {
        let is_incidental = |refusal: &Refusal| {
            matches!(refusal.cause(), Cause::UntrustedSigner | Cause::NotASignature)
        };
        self.objections.into_iter().min_by_key(is_incidental)
    }
}

/// Contents whose signers have yet to be filled in.
pub(crate) fn unsigned(bytes: Cow<'static, [u8]>, digest: Digest) -> VerifiedDocument {
    VerifiedDocument { bytes, digest, signers: Vec::new() }
}

pub(crate) fn no_bundle(file: &Path) -> Refusal {
    Cause::Unsigned.because(
        format!("not signed: there is no {}", files::default_bundle_path(file).display()),
        "sign it with `sealpipe sign --key KEY FILE`",
    )
}

pub(crate) fn revoked_key(fingerprint: Digest) -> Refusal {
    Cause::RevokedKey.because(
        format!("signed by the key {fingerprint}, which is revoked"),
        "review it, and sign it with a key that is not in `trust.revoked_keys`",
    )
}
