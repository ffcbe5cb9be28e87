//! One signature, in any of cosign's formats, and what it is a signature of.
//!
//! Every format is brought into the shape of a Sigstore bundle, so that there is one verifier.

use std::borrow::Cow;
use std::fmt::Display;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use sigstore_verify::crypto::{sha384, sha512};
use sigstore_verify::types::bundle::VerificationMaterialContent;
use sigstore_verify::types::{
    Bundle, DigestBytes, HashAlgorithm, MediaType, MessageDigest, PayloadBytes, Sha256Hash,
    SignatureBytes, SignatureContent,
};

use crate::{Cause, Digest, PublicKey, Refusal, files};

/// The one kind of in-toto statement that means "I sign this". Any other only says something
/// about the file, and that could be "it failed its review".
pub(crate) const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
pub(crate) const SIMPLE_SIGNING_TYPE: &str = "cosign container image signature";
const IN_TOTO: &str = "application/vnd.in-toto+json";

/// Bytes and their digest, which is computed once.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub bytes: &'a [u8],
    pub digest: Digest,
}

impl<'a> Subject<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        Self { bytes, digest: Digest::of(bytes) }
    }
}

pub(crate) struct Signature {
    pub bundle: Bundle,
    /// In cosign 2's registry layout, what is signed is this document, which names the subject.
    payload: Option<Vec<u8>>,
}

impl Signature {
    pub fn read(path: &Path) -> Result<Self, Refusal> {
        Self::parse(&files::read_text(path)?, None).map_err(|refusal| refusal.about(path.display()))
    }

    pub fn parse(text: &[u8], payload: Option<Vec<u8>>) -> Result<Self, Refusal> {
        let mut json: Value = serde_json::from_slice(text).map_err(bad_bundle)?;
        if json.get("base64Signature").is_some() {
            json = Legacy::deserialize(json).map_err(bad_bundle)?.into_bundle()?;
        }
        Ok(Self { bundle: Bundle::deserialize(json).map_err(bad_bundle)?, payload })
    }

    pub fn is_keyless(&self) -> bool {
        self.bundle.signing_certificate().is_some()
    }

    pub fn is_logged(&self) -> bool {
        !self.bundle.verification_material.tlog_entries.is_empty()
    }

    pub fn require_attestation(&self) -> Result<(), Refusal> {
        match self.bundle.content {
            SignatureContent::DsseEnvelope(_) => Ok(()),
            _ => Err(Cause::BadBundle
                .because("its bundle holds a signature, not an attestation", "leave out --type")),
        }
    }

    /// The key that the bundle claims to be from. This is not authenticated: it is for messages.
    pub fn hint(&self) -> Option<Digest> {
        match &self.bundle.verification_material.content {
            VerificationMaterialContent::PublicKey(key) => {
                Sha256Hash::from_base64(&key.hint).ok().map(|hash| Digest(hash.into()))
            }
            _ => None,
        }
    }

    /// Checks that the signature claims to be of `subject`, leaving only the question of who made it.
    pub fn claim<'a>(
        &'a self,
        subject: Subject<'a>,
        predicate: &str,
    ) -> Result<Claim<'a>, Refusal> {
        let artifact = match &self.payload {
            Some(payload) => {
                check_simple_signing(payload, subject).map(|()| Subject::of(payload))?
            }
            None => subject,
        };
        let (message, digest, value) = match &self.bundle.content {
            SignatureContent::MessageSignature(signed) => {
                if signed.message_digest.as_ref().is_some_and(|named| !names(named, artifact)) {
                    return Err(altered());
                }
                (Cow::Borrowed(artifact.bytes), artifact.digest, &signed.signature)
            }
            SignatureContent::DsseEnvelope(envelope) if envelope.payload_type == IN_TOTO => {
                check_statement(envelope.payload.as_bytes(), artifact, predicate)?;
                let message = envelope.pae();
                let digest = Digest::of(&message);
                (Cow::Owned(message), digest, &envelope.signature.sig)
            }
            _ => return Err(not_a_signature("an envelope of an unknown kind")),
        };
        Ok(Claim { signature: self, artifact, message, digest, value })
    }
}

/// A signature that names the right subject, by a signer who is not yet known.
pub(crate) struct Claim<'a> {
    pub signature: &'a Signature,
    /// What the bundle, and its log entry, are about.
    pub artifact: Subject<'a>,
    message: Cow<'a, [u8]>,
    digest: Digest,
    value: &'a SignatureBytes,
}

impl Claim<'_> {
    pub fn is_by(&self, key: &PublicKey) -> bool {
        key.signed(Subject { bytes: &self.message, digest: self.digest }, self.value)
    }

    /// Whether each log entry is Rekor v1's record of this signature, by `key`, over SHA-512.
    pub fn entries_record(&self, key: &PublicKey) -> bool {
        let hash = json!({ "algorithm": "sha512", "value": sha512(&self.message).to_hex() });
        self.signature.bundle.verification_material.tlog_entries.iter().all(|entry| {
            let body = serde_json::from_slice(entry.canonicalized_body.as_bytes());
            let body: Value = body.unwrap_or_default();
            let signature = &body["spec"]["signature"];
            let pem = PayloadBytes::deserialize(&signature["publicKey"]["content"]);
            body["kind"] == "hashedrekord"
                && body["spec"]["data"]["hash"] == hash
                && signature["content"] == self.value.to_base64()
                && pem.is_ok_and(|pem| PublicKey::from_pem(pem.as_bytes()).is_ok_and(|k| k == *key))
        })
    }
}

fn names(named: &MessageDigest, subject: Subject<'_>) -> bool {
    let digest = named.digest.as_bytes();
    match named.algorithm {
        HashAlgorithm::Sha2256 => digest == subject.digest.0,
        HashAlgorithm::Sha2384 => digest == sha384(subject.bytes).as_slice(),
        HashAlgorithm::Sha2512 => digest == sha512(subject.bytes).as_slice(),
        _ => false,
    }
}

fn check_statement(statement: &[u8], subject: Subject<'_>, predicate: &str) -> Result<(), Refusal> {
    let statement: Value = serde_json::from_slice(statement).map_err(bad_bundle)?;
    if statement["predicateType"] != predicate {
        return Err(not_a_signature(format!(
            "an attestation of type {}",
            statement["predicateType"]
        )));
    }
    let mut subjects = statement["subject"].as_array().into_iter().flatten();
    let hex = subject.digest.hex();
    if subjects.any(|named| named["digest"]["sha256"] == hex) { Ok(()) } else { Err(altered()) }
}

fn check_simple_signing(payload: &[u8], subject: Subject<'_>) -> Result<(), Refusal> {
    let payload: Value = serde_json::from_slice(payload).map_err(bad_bundle)?;
    let critical = &payload["critical"];
    if critical["type"] != SIMPLE_SIGNING_TYPE {
        return Err(not_a_signature("a signed document of an unknown kind"));
    }
    let named = &critical["image"]["docker-manifest-digest"];
    if *named == subject.digest.to_string() { Ok(()) } else { Err(altered()) }
}

/// The text of a v0.3 bundle with no log entry.
pub(crate) fn bundle_text(contents: &[u8], key: &PublicKey, signature: &SignatureBytes) -> String {
    let base64 = |digest: Digest| DigestBytes::new(digest.0.to_vec());
    let bundle = json!({
        "mediaType": MediaType::Bundle0_3,
        "verificationMaterial": { "publicKey": { "hint": base64(key.fingerprint()) } },
        "messageSignature": {
            "messageDigest": { "algorithm": "SHA2_256", "digest": base64(Digest::of(contents)) },
            "signature": signature,
        },
    });
    format!("{bundle}\n")
}

/// The bundle that cosign 2 writes by default.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Legacy {
    base64_signature: SignatureBytes,
    /// PEM: a certificate, or the signer's public key, which proves nothing and is ignored.
    cert: Option<PayloadBytes>,
    rekor_bundle: Option<LegacyPromise>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LegacyPromise {
    signed_entry_timestamp: String,
    payload: LegacyEntry,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LegacyEntry {
    body: String,
    integrated_time: i64,
    log_index: u64,
    #[serde(rename = "logID")]
    log_id: Digest,
}

impl Legacy {
    fn into_bundle(self) -> Result<Value, Refusal> {
        // `attest-blob` puts a whole DSSE envelope where the signature belongs.
        if serde_json::from_slice::<Value>(self.base64_signature.as_bytes())
            .is_ok_and(|v| v.is_object())
        {
            return Err(not_a_signature("an attestation"));
        }
        let certificate = self.cert.and_then(|text| pem::parse(text).ok());
        let mut material = match certificate.filter(|block| block.tag() == "CERTIFICATE") {
            Some(block) => json!({ "x509CertificateChain": {
                "certificates": [{ "rawBytes": PayloadBytes::from_bytes(block.contents()) }],
            }}),
            None => json!({ "publicKey": {} }),
        };
        if let Some(LegacyPromise { signed_entry_timestamp, payload: entry }) = self.rekor_bundle {
            material["tlogEntries"] = json!([{
                "logIndex": entry.log_index.to_string(),
                "logId": { "keyId": DigestBytes::new(entry.log_id.0.to_vec()) },
                "kindVersion": { "kind": "hashedrekord", "version": "0.0.1" },
                "integratedTime": entry.integrated_time.to_string(),
                "inclusionPromise": { "signedEntryTimestamp": signed_entry_timestamp },
                "canonicalizedBody": entry.body,
            }]);
        }
        Ok(json!({
            "mediaType": MediaType::Bundle0_1,
            "verificationMaterial": material,
            "messageSignature": { "signature": self.base64_signature },
        }))
    }
}

const SIGN_AGAIN: &str = "sign it again with `sealpipe sign` or `cosign sign-blob --bundle`";

pub(crate) fn bad_bundle(error: impl Display) -> Refusal {
    Cause::BadBundle
        .because(format!("the signature bundle is truncated or malformed: {error}"), SIGN_AGAIN)
}

pub(crate) fn altered() -> Refusal {
    Cause::Altered.because(
        "does not match its signature: one of them was altered after signing",
        format!(
            "restore the signed bytes (line endings count), or review the change and {SIGN_AGAIN}"
        ),
    )
}

fn not_a_signature(what: impl Display) -> Refusal {
    Cause::NotASignature.because(
        format!("its bundle holds {what}, not a signature of the file"),
        format!("{SIGN_AGAIN}; `sealpipe verify --type TYPE` checks an attestation"),
    )
}
