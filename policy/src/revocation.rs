//! What a newer trust policy says of things that an older one admitted, and of the config's own key.
//!
//! Only an outright revocation counts here. A raised `min_version` or a key that is no longer
//! listed bars the next load, and says nothing against what already runs.

use crate::trust::revoked_key;
use crate::{Cause, Digest, Identity, PublicKey, Refusal, Trust, VerifiedDocument, VerifiedModule};

impl Trust {
    pub fn revocation_of_module(&self, module: &VerifiedModule) -> Option<Refusal> {
        let artifact = module.artifact.and_then(|digest| self.check_not_revoked(digest).err());
        let threshold = self.threshold_for(&module.manifest.name);
        artifact.or_else(|| self.revocation(&module.contents, threshold))
    }

    pub fn revocation_of_policy(&self, policy: &VerifiedDocument) -> Option<Refusal> {
        self.revocation(policy, self.policies.threshold)
    }

    /// Refuses a signed config whose own trust policy revokes its key, or gives that key another job.
    pub fn check_config_signer(&self, config: &VerifiedDocument) -> Result<(), Refusal> {
        let is_signer = |identity: String| config.signers.contains(&identity);
        match self.signers.iter().find(|signer| is_signer(signer.identity.to_string())) {
            Some(signer) => Err(Cause::WrongPurpose.because(
                format!(
                    "the config is signed by {}, which is trusted for {} and not for configs",
                    signer.label, signer.purpose
                ),
                "a signer has one purpose: sign the config with a key of its own",
            )),
            None => self.revocation(config, 1).map_or(Ok(()), Err),
        }
    }

    /// A key that sealpipe itself signs with must not be revoked, nor have any other purpose.
    pub fn check_own_key(
        &self,
        key: &PublicKey,
        config: Option<&VerifiedDocument>,
    ) -> Result<(), Refusal> {
        let fingerprint = key.fingerprint();
        if self.revoked_fingerprints.contains(&fingerprint) {
            return Err(Cause::RevokedKey.because(
                format!("the key {fingerprint} is revoked"),
                "make another with `sealpipe keygen`",
            ));
        }
        let purpose = match self.signer(&Identity::Key(key.clone())) {
            Some(signer) => signer.purpose.to_string(),
            None if config
                .is_some_and(|config| config.signers.contains(&fingerprint.to_string())) =>
            {
                "the config".into()
            }
            None => return Ok(()),
        };
        Err(Cause::WrongPurpose.because(
            format!("the key {fingerprint} is trusted for {purpose}"),
            "a key has one purpose: make another with `sealpipe keygen`",
        ))
    }

    /// A revoked signer matters only if too few others signed too.
    fn revocation(&self, document: &VerifiedDocument, threshold: usize) -> Option<Refusal> {
        let signers = document.signers.iter().filter_map(|signer| signer.parse::<Digest>().ok());
        let revoked: Vec<_> =
            signers.filter(|key| self.revoked_fingerprints.contains(key)).collect();
        let by_key = revoked.first().filter(|_| document.signers.len() - revoked.len() < threshold);
        self.check_not_revoked(document.digest).err().or(by_key.copied().map(revoked_key))
    }
}
