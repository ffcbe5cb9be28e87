//! Public keys, as cosign writes them: PEM around a SubjectPublicKeyInfo.

use std::path::Path;

use sigstore_verify::crypto::{
    KeyAlgorithm, SigningScheme, VerificationKey, validate_raw_public_key,
};
use sigstore_verify::types::{DerPublicKey, HashAlgorithm, SignatureBytes};

use crate::signature::Subject;
use crate::{Cause, Digest, Refusal, files};

#[derive(Clone, Debug)]
pub struct PublicKey {
    der: DerPublicKey,
    algorithm: KeyAlgorithm,
    /// The key without its envelope, so that two encodings of one key are one signer.
    raw: Vec<u8>,
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl PublicKey {
    pub fn read(path: &Path) -> Result<Self, Refusal> {
        Self::from_pem(&files::read_text(path)?).map_err(|refusal| refusal.about(path.display()))
    }

    pub fn from_pem(text: &[u8]) -> Result<Self, Refusal> {
        match &decode_pem(text)[..] {
            [block] if block.tag() == "PUBLIC KEY" => Self::from_der(block.contents()),
            [block] if block.tag().contains("PRIVATE") => Err(bad_key("this is a private key")),
            [_, _, ..] => Err(Cause::BadKey
                .because("holds more than one PEM block", "put each key in a file of its own")),
            _ => Err(bad_key("not a PEM public key")),
        }
    }

    pub(crate) fn from_der(der: &[u8]) -> Result<Self, Refusal> {
        let der = DerPublicKey::from_bytes(der);
        let key = VerificationKey::from_spki(&der).map_err(bad_key)?;
        validate_raw_public_key(key.scheme(), key.as_bytes()).map_err(bad_key)?;
        Ok(Self { der, algorithm: key.scheme().key_algorithm(), raw: key.as_bytes().to_vec() })
    }

    pub fn to_pem(&self) -> String {
        encode_pem("PUBLIC KEY", self.der.as_bytes())
    }

    /// The SHA-256 of the key's DER form, which is also the hint in a cosign bundle.
    pub fn fingerprint(&self) -> Digest {
        Digest::of(self.der.as_bytes())
    }

    pub(crate) fn der(&self) -> &DerPublicKey {
        &self.der
    }

    /// Checks a bare signature, for a record too small to carry a bundle.
    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        self.signed(Subject::of(message), &SignatureBytes::new(signature.to_vec()))
    }

    /// Whether this key made `signature` over `subject`, in any of the ways that cosign signs.
    pub(crate) fn signed(&self, subject: Subject<'_>, signature: &SignatureBytes) -> bool {
        let usual = self.algorithm.default_signing_scheme();
        let alternative = match self.algorithm {
            KeyAlgorithm::Ed25519 => Some(SigningScheme::Ed25519Ph),
            KeyAlgorithm::EcdsaP384 => Some(SigningScheme::EcdsaP384Sha256),
            _ => None,
        };
        [usual].into_iter().chain(alternative).any(|scheme| {
            VerificationKey::from_spki_with_scheme(&self.der, scheme)
                .and_then(|key| match scheme.hash_algorithm() {
                    Some(HashAlgorithm::Sha2256) => {
                        key.verify_prehashed(&subject.digest.0, signature)
                    }
                    _ => key.verify(subject.bytes, signature),
                })
                .is_ok()
        })
    }
}

/// Blank lines are dropped, since PEM would take one for the end of a header.
pub(crate) fn decode_pem(text: &[u8]) -> Vec<pem::Pem> {
    let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    pem::parse_many(lines.join(&b'\n')).unwrap_or_default()
}

pub(crate) fn encode_pem(tag: &str, contents: &[u8]) -> String {
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(tag, contents), unix)
}

fn bad_key(problem: impl std::fmt::Display) -> Refusal {
    Cause::BadKey.because(
        problem,
        "name the .pub file of an ECDSA, RSA or Ed25519 key, such as `sealpipe keygen` writes",
    )
}
