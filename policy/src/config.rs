//! The `[trust]` table, and the checks that turn it into a [`Trust`].
//!
//! A rule that contradicts another, or that nothing could meet, is an error here rather than a
//! refusal later.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::manifest::{NAME_RULE, is_plain_name};
use crate::signer::{Scope, Signer};
use crate::trust::Quorum;
use crate::{Digest, Identity, PublicKey, Purpose, Refusal, Role, Trust, TrustedRoot};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TrustConfig {
    /// Who may sign modules.
    modules: PurposeConfig,
    /// Who may sign the documents that modules and sinks read.
    policies: PurposeConfig,
    /// A Sigstore `trusted_root.json`, in place of the public instance's.
    trusted_root: Option<PathBuf>,
    /// Public key files or fingerprints whose signatures count for nothing.
    revoked_keys: Vec<String>,
    /// Modules and documents that are refused whoever signed them.
    revoked_digests: Vec<Digest>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct PurposeConfig {
    /// Public key files that are trusted with no limit.
    keys: Vec<PathBuf>,
    /// Each has a `key`, or an `identity` and an `issuer`.
    signers: Vec<SignerConfig>,
    /// How many different signers must have signed. Default: `1`.
    threshold: Option<usize>,
    /// Refuse a signature that has no transparency log entry.
    require_log: bool,
    /// Under `[trust.modules]` only: rules by a module's name.
    rules: BTreeMap<String, ModuleRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct SignerConfig {
    /// A public key file.
    key: Option<PathBuf>,
    /// The exact subject of a keyless signature's certificate.
    identity: Option<String>,
    /// The exact OIDC issuer of that certificate.
    issuer: Option<String>,
    /// The names that its modules may claim; `*` and `?` are wildcards. Default: any.
    names: Option<Vec<String>>,
    /// The roles that its modules may claim, of `redacts`, `verifies`, `routes` and `transforms`. Default:
    /// any.
    roles: Option<Vec<Role>>,
    /// The host capabilities that its modules may ask for. Default: any.
    capabilities: Option<Vec<String>>,
    /// The names of the HMAC keys that its modules may use. Default: any.
    hmac_keys: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ModuleRule {
    /// The only digests that may run, as `sha256sum` prints them. A signature is still needed. It
    /// covers built-in modules.
    pub pins: Option<Vec<Digest>>,
    /// The lowest version that may run. It covers built-in modules.
    #[schemars(with = "Option<String>")]
    pub min_version: Option<semver::Version>,
    /// A higher threshold for this module. It does not cover built-in modules.
    pub threshold: Option<usize>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("`trust.{key}`: {problem}\n  fix: {fix}")]
pub struct TrustError {
    /// The path below `trust`, such as `modules.signers[0].key`.
    pub key: String,
    pub problem: String,
    pub fix: String,
}

fn error(key: &str, problem: impl Display, fix: impl Display) -> TrustError {
    TrustError { key: key.into(), problem: problem.to_string(), fix: fix.to_string() }
}

impl TrustConfig {
    /// The key files and the trusted root, as the config writes them.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let keys = [&self.modules, &self.policies].into_iter().flat_map(|purpose| {
            purpose.keys.iter().chain(purpose.signers.iter().flat_map(|signer| &signer.key))
        });
        let revoked = self.revoked_keys.iter().filter(|key| key.parse::<Digest>().is_err());
        keys.chain(&self.trusted_root).map(PathBuf::as_path).chain(revoked.map(Path::new))
    }
}

impl Trust {
    /// Reads every key that `config` names. Relative paths start at `base_dir`.
    pub fn load(config: &TrustConfig, base_dir: &Path) -> Result<Self, TrustError> {
        let trust = Self {
            rules: config.modules.rules.clone(),
            revoked_digests: config.revoked_digests.clone(),
            ..Self::default()
        };
        let mut loader = Loader { trust, base_dir };
        if let Some(path) = &config.trusted_root {
            loader.trust.root = loader.read("trusted_root", path, TrustedRoot::read)?;
        }
        for (index, key) in config.revoked_keys.iter().enumerate() {
            loader.revoke(&format!("revoked_keys[{index}]"), key)?;
        }
        loader.trust.modules = loader.purpose(Purpose::Modules, &config.modules)?;
        loader.trust.policies = loader.purpose(Purpose::Policies, &config.policies)?;
        Ok(loader.trust)
    }
}

struct Loader<'a> {
    trust: Trust,
    base_dir: &'a Path,
}

impl Loader<'_> {
    fn read<T>(
        &self,
        at: &str,
        path: &Path,
        read: fn(&Path) -> Result<T, Refusal>,
    ) -> Result<T, TrustError> {
        read(&self.base_dir.join(path)).map_err(|refusal| error(at, &refusal, refusal.fix()))
    }

    fn revoke(&mut self, at: &str, key: &str) -> Result<(), TrustError> {
        let fingerprint = match key.parse() {
            Ok(fingerprint) => fingerprint,
            Err(problem) if key.starts_with("sha256:") => {
                return Err(error(at, problem, "give the key's whole fingerprint, or its file"));
            }
            Err(_) => {
                let key = self.read(at, Path::new(key), PublicKey::read)?;
                let fingerprint = key.fingerprint();
                self.trust.revoked_keys.push(key);
                fingerprint
            }
        };
        self.trust.revoked_fingerprints.push(fingerprint);
        Ok(())
    }

    fn purpose(&mut self, purpose: Purpose, config: &PurposeConfig) -> Result<Quorum, TrustError> {
        for (index, path) in config.keys.iter().enumerate() {
            let at = format!("{purpose}.keys[{index}]");
            let identity = Identity::Key(self.read(&at, path, PublicKey::read)?);
            let label = path.display().to_string();
            self.add(&at, Signer { identity, label, purpose, scope: Scope::default() })?;
        }
        for (index, signer) in config.signers.iter().enumerate() {
            let at = format!("{purpose}.signers[{index}]");
            let signer = self.signer(&at, purpose, signer)?;
            self.add(&at, signer)?;
        }
        let signers = config.keys.len() + config.signers.len();
        check_threshold(&purpose.to_string(), config.threshold, 1, signers)?;
        let threshold = config.threshold.unwrap_or(1);
        for (name, rule) in &config.rules {
            let at = format!("{purpose}.rules.{name}");
            if purpose != Purpose::Modules {
                return Err(error(&at, "rules are for modules", "move it under [trust.modules]"));
            }
            if !is_plain_name(name) {
                return Err(error(&at, "not a module's name", NAME_RULE));
            }
            check_threshold(&at, rule.threshold, threshold, signers)?;
        }
        Ok(Quorum { threshold, require_log: config.require_log })
    }

    fn signer(
        &mut self,
        at: &str,
        purpose: Purpose,
        config: &SignerConfig,
    ) -> Result<Signer, TrustError> {
        let SignerConfig { key, identity, issuer, names, roles, capabilities, hmac_keys } =
            config.clone();
        let limited =
            names.is_some() || roles.is_some() || capabilities.is_some() || hmac_keys.is_some();
        if limited && purpose != Purpose::Modules {
            let problem = "`names`, `roles`, `capabilities` and `hmac_keys` are limits on modules";
            return Err(error(at, problem, "remove them from this signer"));
        }
        let (label, identity) = match (key, identity, issuer) {
            (Some(path), None, None) => {
                let key = self.read(&format!("{at}.key"), &path, PublicKey::read)?;
                (path.display().to_string(), Identity::Key(key))
            }
            (None, Some(identity), Some(issuer)) if !identity.is_empty() && !issuer.is_empty() => {
                (identity.clone(), Identity::Keyless { identity, issuer })
            }
            _ => {
                let fix = "give either `key`, or both `identity` and `issuer`";
                return Err(error(at, "this does not name one signer", fix));
            }
        };
        let names = names.map(|names| names.iter().map(|name| glob::Pattern::new(name)).collect());
        let names = names.transpose().map_err(|problem: glob::PatternError| {
            error(&format!("{at}.names"), problem, "write a name, or a pattern such as \"acme-*\"")
        })?;
        Ok(Signer {
            identity,
            label,
            purpose,
            scope: Scope { names, roles, capabilities, hmac_keys },
        })
    }

    fn add(&mut self, at: &str, signer: Signer) -> Result<(), TrustError> {
        if let Some(first) = self.trust.signer(&signer.identity) {
            let Signer { label, purpose, .. } = first;
            let problem =
                format!("{} is already listed under [trust.{purpose}], as {label}", signer.label);
            let fix = if *purpose == signer.purpose {
                "list each signer once"
            } else {
                "a signer has one purpose: make a second key with `sealpipe keygen`"
            };
            return Err(error(at, problem, fix));
        }
        self.trust.signers.push(signer);
        Ok(())
    }
}

/// A module picks its own name, so a rule may raise the general threshold but never lower it.
fn check_threshold(
    table: &str,
    threshold: Option<usize>,
    least: usize,
    signers: usize,
) -> Result<(), TrustError> {
    let at = format!("{table}.threshold");
    match threshold {
        Some(threshold) if threshold < least => {
            Err(error(&at, format!("must be at least {least}"), "raise it, or remove it"))
        }
        Some(threshold) if threshold > signers => Err(error(
            &at,
            format!("asks for {threshold} signatures, but {signers} signers are listed"),
            "lower it, or list more signers",
        )),
        _ => Ok(()),
    }
}
