//! `keygen`, `sign`, `verify` and `module push`, with cosign's flag names.

use std::io::IsTerminal;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use sealpipe_policy::{
    Cause, DockerConfig, FileCheck, Identity, KeyFile, KeyPaths, PrivateKey, PublicKey, Reference,
    Refusal, TrustedRoot, default_bundle_path, push_module, read_signable,
};

const PASSWORD_VARIABLE: &str = "COSIGN_PASSWORD";

/// Make a key pair in cosign's format; the password comes from COSIGN_PASSWORD or a prompt
#[derive(Args, Debug)]
pub struct Keygen {
    /// Write PREFIX.key and PREFIX.pub
    #[arg(long, value_name = "PREFIX", default_value = "cosign")]
    output_key_prefix: PathBuf,
}

impl Keygen {
    pub fn run(self) -> Result<ExitCode> {
        let paths = KeyPaths::unused(&self.output_key_prefix).map_err(usage)?;
        let password = password(&["Password for the new key: ", "The same password again: "])?;
        let key = PrivateKey::generate().map_err(usage)?;
        key.save(&paths, &password).map_err(usage)?;
        eprintln!("Private key written to {}", paths.private.display());
        eprintln!(
            "Public key written to {} ({})",
            paths.public.display(),
            key.public_key().fingerprint()
        );
        Ok(ExitCode::SUCCESS)
    }
}

/// Sign a module, policy or config; the password comes from COSIGN_PASSWORD or a prompt
#[derive(Args, Debug)]
pub struct Sign {
    file: PathBuf,
    /// The private key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Where to write the signature [default: FILE.sigstore.json]
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Accepted so that a cosign command line works unchanged
    #[arg(short, long, hide = true)]
    yes: bool,
}

impl Sign {
    pub fn run(self) -> Result<ExitCode> {
        let bundle = self.bundle.unwrap_or_else(|| default_bundle_path(&self.file));
        for input in [&self.file, &self.key] {
            let same =
                matches!((bundle.canonicalize(), input.canonicalize()), (Ok(a), Ok(b)) if a == b);
            ensure!(
                !same,
                "--bundle would overwrite {}\n  fix: name another file",
                input.display()
            );
        }
        let contents = read_signable(&self.file).map_err(usage)?;
        let text = private_key(&self.key)?.bundle_for(&contents).map_err(usage)?;
        fs::write(&bundle, text).with_context(|| format!("cannot write {}", bundle.display()))?;
        eprintln!("Signature written to {}", bundle.display());
        Ok(ExitCode::SUCCESS)
    }
}

/// Verify a file's signature, offline, by key or by certificate identity
#[derive(Args, Debug)]
pub struct Verify {
    file: PathBuf,
    /// The signer's public key
    #[arg(long, value_name = "FILE", required_unless_present = "certificate_identity")]
    key: Option<PathBuf>,
    /// The signature [default: FILE.sigstore.json]
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// The email address or URI in a keyless signer's certificate
    #[arg(
        long,
        value_name = "IDENTITY",
        conflicts_with = "key",
        requires = "certificate_oidc_issuer"
    )]
    certificate_identity: Option<String>,
    /// The OIDC issuer that vouched for that identity
    #[arg(long, value_name = "URL", conflicts_with = "key", requires = "certificate_identity")]
    certificate_oidc_issuer: Option<String>,
    /// A Sigstore trusted_root.json [default: that of the public instance]
    #[arg(long, value_name = "FILE")]
    trusted_root: Option<PathBuf>,
    /// Refuse a signature that has no transparency log entry
    #[arg(long)]
    require_log: bool,
    /// Accepted so that a cosign command line works unchanged; an entry that is present is checked
    #[arg(long, hide = true, conflicts_with = "require_log")]
    insecure_ignore_tlog: bool,
    /// Verify an in-toto attestation with this predicate type, rather than a signature
    #[arg(long = "type", value_name = "URI")]
    attestation_type: Option<String>,
}

impl Verify {
    pub fn run(self) -> Result<ExitCode> {
        let signer = match (self.key, self.certificate_identity, self.certificate_oidc_issuer) {
            (Some(key), ..) => Identity::Key(PublicKey::read(&key).map_err(usage)?),
            (None, Some(identity), Some(issuer)) => Identity::Keyless { identity, issuer },
            _ => bail!("give --key, or --certificate-identity and --certificate-oidc-issuer"),
        };
        let root =
            self.trusted_root.as_deref().map(TrustedRoot::read).transpose().map_err(usage)?;
        let check = FileCheck {
            signer,
            root: root.unwrap_or_default(),
            require_log: self.require_log,
            attestation_type: self.attestation_type,
        };
        match check.verify(&self.file, self.bundle.as_deref()) {
            Ok(_) => {
                println!("Verified OK: signed by {}", check.signer);
                Ok(ExitCode::SUCCESS)
            }
            Err(refusal) => failed(refusal),
        }
    }
}

/// Publish a module and its signature to an OCI registry, and print its reference by digest
#[derive(Args, Debug)]
pub struct Push {
    file: PathBuf,
    /// oci://HOST/REPOSITORY[:TAG]; the tag defaults to the module's version
    reference: String,
    /// The private key; its password comes from COSIGN_PASSWORD or a prompt
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
}

impl Push {
    pub fn run(self) -> Result<ExitCode> {
        let reference: Reference = self.reference.parse().map_err(usage)?;
        let wasm = read_signable(&self.file).map_err(usage)?;
        match push_module(&wasm, &reference, &private_key(&self.key)?, &DockerConfig::from_env()) {
            Ok(pushed) => {
                println!("{pushed}");
                Ok(ExitCode::SUCCESS)
            }
            Err(refusal) => failed(refusal),
        }
    }
}

pub fn private_key(path: &Path) -> Result<PrivateKey> {
    let file = KeyFile::read(path).map_err(usage)?;
    file.decrypt(&password(&["Password for the private key: "])?).map_err(usage)
}

/// The password from the environment, or else the one answer to all of `prompts`.
fn password(prompts: &[&str]) -> Result<Vec<u8>> {
    if let Some(password) = env::var_os(PASSWORD_VARIABLE) {
        return Ok(password.into_vec());
    }
    ensure!(
        io::stdin().is_terminal(),
        "there is no terminal to ask for the key's password\n  fix: set {PASSWORD_VARIABLE}; it may be empty"
    );
    let answers: io::Result<Vec<_>> = prompts.iter().map(rpassword::prompt_password).collect();
    let mut answers = answers.context("cannot read the password")?;
    answers.dedup();
    ensure!(answers.len() == 1, "the passwords differ");
    Ok(answers.remove(0).into_bytes())
}

pub fn usage(refusal: Refusal) -> anyhow::Error {
    anyhow!("{refusal}\n  fix: {}", refusal.fix())
}

/// A failed check is exit status 1, but a bad path or reference is wrong usage.
pub fn failed(refusal: Refusal) -> Result<ExitCode> {
    if matches!(refusal.cause(), Cause::Unreadable | Cause::BadReference) {
        return Err(usage(refusal));
    }
    eprintln!("error: {}", usage(refusal));
    Ok(ExitCode::FAILURE)
}
