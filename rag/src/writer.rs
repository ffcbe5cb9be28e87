//! Signs a chunk's record and stores it under a COMPLIANCE lock.
//!
//! A locked object cannot be taken back, so nothing is written that the verifier would refuse for
//! its key or its signature.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use sealpipe_evidence::chunk::{
    Algorithm, Dtype, Envelope, EnvelopeVersion, KEY_ROOT, MAX_MANIFEST_BYTES, Policy, Record,
    RecordVersion, Signers, embedding_bytes, isoformat,
};
use sealpipe_evidence::{Digest, canonical};
use sealpipe_objects::{ErrorKind, Lock, S3Options, Store};
use sealpipe_policy::{PrivateKey, VerifiedDocument};
use sealpipe_producer::sha256;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Kms;

/// Whichever holds the key that the policy's `signing_kms_key_id` names.
pub enum ChunkSigner {
    Local(Box<PrivateKey>),
    Kms(Box<Kms>),
}

#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    pub chunk_id: &'a str,
    pub source_uri: &'a str,
    pub source_version: &'a str,
    pub text: &'a str,
    pub embedding: &'a [f32],
    pub embedding_model_sha256: &'a str,
}

/// Keep the first two in the chunk's metadata.
#[derive(Clone, Debug, Serialize)]
pub struct Written {
    pub manifest_key: String,
    pub manifest_version_id: String,
    pub record_sha256: Digest,
}

pub struct ManifestWriter {
    policy: Policy,
    signers: Signers,
    signer: ChunkSigner,
    store: Store,
}

impl ManifestWriter {
    pub fn new(
        policy: &VerifiedDocument,
        signers: &VerifiedDocument,
        signer: ChunkSigner,
        s3: &S3Options,
    ) -> Result<Self> {
        let policy: Policy = parse(policy).context("the policy is invalid")?;
        policy.check().map_err(|problem| anyhow!("the policy is invalid: {problem}"))?;
        ensure!(
            policy.key_prefix().starts_with(KEY_ROOT),
            "no manifest outside {KEY_ROOT} is ever admitted\n  \
             fix: start the policy's `manifest_key_prefix` with it"
        );
        let location = format!("s3://{}", policy.manifest_bucket).parse()?;
        let signers = parse(signers).context("the list of signers is invalid")?;
        Ok(Self { store: Store::open(&location, s3, Path::new(""))?, policy, signers, signer })
    }

    /// Returns once the locked version has been read back.
    pub fn write(&self, chunk: Chunk<'_>) -> Result<Written> {
        let now = Timestamp::from_microsecond(Timestamp::now().as_microsecond())?;
        let envelope = self.seal(record(chunk, now)?)?;
        let (record_sha256, body) = (envelope.record_sha256, canonical::serialize(&envelope)?);
        ensure!(body.len() <= MAX_MANIFEST_BYTES as usize, "its manifest would be over 16 KiB");
        let (prefix, Chunk { chunk_id, source_version, .. }) = (self.policy.key_prefix(), chunk);
        let key = format!("{prefix}{chunk_id}/{source_version}/{record_sha256}.json");
        let lock = Lock {
            retain_until: Some(
                now + SignedDuration::from_secs(self.policy.retention_seconds.into()),
            ),
            legal_hold: false,
            kms_key_id: Some(self.policy.storage_kms_key_id.clone()),
        };
        let put = || self.store.put_locked(&key, body.clone(), "application/json", &lock);
        let stored = crate::retry(put, |error| error.kind == ErrorKind::Outage)?;
        let manifest_version_id = stored.version_id.context("the bucket keeps no versions")?;
        Ok(Written { manifest_key: key, manifest_version_id, record_sha256 })
    }

    fn seal(&self, record: Record) -> Result<Envelope> {
        let (message, asked) = (canonical::serialize(&record)?, &self.policy.signing_kms_key_id);
        let record_sha256 = sha256(&message);
        let (signing_key_id, signature) = match &self.signer {
            ChunkSigner::Local(key) => (asked.clone(), BASE64_STANDARD.encode(key.sign(&message)?)),
            ChunkSigner::Kms(kms) => {
                kms.sign(asked, record_sha256).map(|signed| (signed.key_id, signed.signature))?
            }
        };
        ensure!(
            self.policy.trusted_signing_kms_key_ids.contains(&signing_key_id),
            "KMS calls the key {signing_key_id:?}, which the policy does not trust\n  \
             fix: name keys by their ARNs"
        );
        let listed = self.signers.keys.iter().find(|key| key.key_id == signing_key_id);
        let holds = |point: [u8; 65]| {
            let der = BASE64_STANDARD.decode(&signature).unwrap_or_default();
            UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, point).verify(&message, &der).is_ok()
        };
        ensure!(
            listed.and_then(|key| key.point()).is_some_and(holds),
            "the key that signed is not the P-256 key listed as {signing_key_id:?}\n  \
             fix: use that key, or correct the list of signers"
        );
        Ok(Envelope {
            schema_version: EnvelopeVersion::V1,
            record,
            record_sha256,
            signing_key_id,
            signing_algorithm: Algorithm::V1,
            signature,
        })
    }
}

fn record(chunk: Chunk<'_>, now: Timestamp) -> Result<Record> {
    let Chunk { chunk_id, source_uri, source_version, embedding_model_sha256, .. } = chunk;
    ensure!(
        ![chunk_id, source_uri, source_version, embedding_model_sha256].contains(&""),
        "it needs texts for chunk_id, source_uri, source_version and embedding_model_sha256"
    );
    let embedding = embedding_bytes(chunk.embedding.iter().copied())
        .context("its embedding is not a list of one or more finite 32-bit numbers")?;
    Ok(Record {
        schema_version: RecordVersion::V1,
        chunk_id: chunk_id.into(),
        source_uri: source_uri.into(),
        source_version: source_version.into(),
        chunk_sha256: sha256(chunk.text.as_bytes()),
        embedding_sha256: sha256(&embedding),
        embedding_dtype: Dtype::V1,
        embedding_model_sha256: embedding_model_sha256.into(),
        created_at: isoformat(now),
    })
}

fn parse<T: DeserializeOwned>(document: &VerifiedDocument) -> Result<T> {
    Ok(serde_json::from_str(str::from_utf8(document.bytes())?.trim_start_matches('\u{feff}'))?)
}
