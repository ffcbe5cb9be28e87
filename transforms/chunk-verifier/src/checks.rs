//! The control's two stages, on one fetch of a chunk's manifest. Each stops at its first failure.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use sealpipe_detector::input::{self, sha256, text};
use sealpipe_evidence::chunk::{
    Algorithm, Dtype, EnvelopeVersion, KEY_ROOT, MAX_MANIFEST_BYTES, Policy, RecordVersion,
    Signers, VerificationVersion, isoformat,
};
use sealpipe_evidence::turn::Status;
use sealpipe_evidence::{Digest, canonical};
use sealpipe_sdk::fetch::{self, Failure, Fetched, Object, Request};
use sealpipe_sdk::json::{Indexer, Value};
use sealpipe_sdk::{ConfigError, Setup, signatures};
use serde::Serialize;

use crate::reason::{self, Reason, require};
use crate::retrieved::{IDENTITY, Retrieved};

const ENVELOPE_FIELDS: [&str; 6] = [
    "schema_version",
    "record",
    "record_sha256",
    "signing_key_id",
    "signing_algorithm",
    "signature",
];
const RECORD_FIELDS: [&str; 9] = [
    "schema_version",
    "chunk_id",
    "source_uri",
    "source_version",
    "chunk_sha256",
    "embedding_sha256",
    "embedding_dtype",
    "embedding_model_sha256",
    "created_at",
];
const MAX_DEPTH: usize = 16;
const RESIGN: &str = "correct the document and sign it again";

pub struct Checks {
    pub policy: Policy,
    key_prefix: String,
    /// Only those that the policy trusts.
    keys: BTreeMap<String, [u8; 65]>,
}

/// What a receipt says of one chunk. Its digests are of what was retrieved.
#[derive(Serialize)]
pub struct Checked {
    #[serde(skip)]
    pub outcome: Reason,
    admitted: bool,
    status: Status,
    reason: &'static str,
    chunk_id: Option<String>,
    manifest_version_id: Option<String>,
    chunk_sha256: Option<Digest>,
    embedding_sha256: Option<Digest>,
    embedding_model_sha256: Option<String>,
    preflight: Stage<Preflight>,
    verify: Stage<Verification>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Stage<T> {
    Result(T),
    Error(&'static str),
}

#[derive(Serialize)]
struct Preflight {
    policy_version: String,
    retention_policy_sha256: String,
    manifest_version_id: String,
    retain_until: String,
}

#[derive(Serialize)]
struct Verification {
    schema_version: VerificationVersion,
    chunk_id: String,
    manifest_key: String,
    manifest_version_id: String,
    record_sha256: Digest,
    signing_key_id: String,
    retain_until: String,
}

/// A retained manifest whose envelope has the right fields.
struct Manifest<'a> {
    key: &'a str,
    version: &'a str,
    retain_until: Timestamp,
    envelope: Value<'a>,
    record: Value<'a>,
}

type Digests = (Option<Digest>, Result<Digest, Reason>);

impl Checks {
    pub fn configure(setup: &Setup) -> Result<Self, ConfigError> {
        let policy: Policy = input::required_policy(setup, "policy")?;
        policy.check().map_err(|problem| ConfigError::new("policy", problem, RESIGN))?;
        let signers: Signers = input::required_policy(setup, "signers")?;
        let key = |id: &String| {
            let listed: Vec<_> = signers.keys.iter().filter(|key| key.key_id == *id).collect();
            let problem = match listed[..] {
                [key] => match key.point() {
                    Some(point) => return Ok((id.clone(), point)),
                    None => "is not a P-256 public key in base64",
                },
                [] => "is trusted by the policy, and is not listed",
                _ => "is listed twice",
            };
            Err(ConfigError::new("signers", format!("the key {id:?} {problem}"), RESIGN))
        };
        let keys = policy.trusted_signing_kms_key_ids.iter().map(key).collect::<Result<_, _>>()?;
        let (bucket, key_prefix) = (&policy.manifest_bucket, policy.key_prefix());
        let needed = format!("s3://{bucket}/{key_prefix}");
        if !fetch::grants().iter().any(|grant| needed.starts_with(&grant.prefix)) {
            return Err(ConfigError::new(
                "stores",
                format!("the policy's manifests are in {needed}, which is not granted"),
                format!(
                    "add a store with `location = \"s3://{bucket}\"` and `prefixes = [{key_prefix:?}]`"
                ),
            ));
        }
        Ok(Self { policy, key_prefix, keys })
    }

    /// `None` if the policy does not allow the chunk's locator. Nothing is fetched then.
    pub fn request(&self, chunk: Retrieved<'_>) -> Option<Request> {
        let (key, version) = chunk.locator()?;
        (key.starts_with(&self.key_prefix) && key.split('/').all(|part| part != "..")).then(|| {
            Request {
                locator: format!("s3://{}/{key}", self.policy.manifest_bucket),
                version: version.into(),
                keep_bytes: MAX_MANIFEST_BYTES,
                check_latest: false,
            }
        })
    }

    /// `now` is in microseconds since the Unix epoch.
    pub fn check(&self, chunk: Retrieved<'_>, fetched: Option<&Fetched>, now: i64) -> Checked {
        let digests = (chunk.chunk_sha256(), chunk.embedding_sha256());
        let stages = self.with_manifest(chunk, fetched, now, |manifest| {
            (self.preflight(manifest), self.verify(manifest, chunk, digests))
        });
        let (preflight, verify) = stages.unwrap_or_else(|reason| (Err(reason), Err(reason)));
        let outcome =
            *preflight.as_ref().err().or(verify.as_ref().err()).unwrap_or(&reason::VERIFIED);
        let claim = |name| chunk.metadata(name).map(|text| input::bounded(&text));
        Checked {
            outcome,
            admitted: outcome == reason::VERIFIED,
            status: outcome.status,
            reason: outcome.code,
            chunk_id: claim("chunk_id"),
            manifest_version_id: claim("manifest_version_id"),
            chunk_sha256: digests.0,
            embedding_sha256: digests.1.ok(),
            embedding_model_sha256: claim("embedding_model_sha256"),
            preflight: preflight.into(),
            verify: verify.into(),
        }
    }

    /// The checks that both stages begin with.
    fn with_manifest<T>(
        &self,
        chunk: Retrieved<'_>,
        fetched: Option<&Fetched>,
        now: i64,
        then: impl FnOnce(&Manifest<'_>) -> T,
    ) -> Result<T, Reason> {
        let ((key, version), fetched) = chunk.locator().zip(fetched).ok_or(reason::LOCATOR)?;
        let object = fetched.as_ref().map_err(|failure| match failure {
            Failure::NotGranted | Failure::Mutable => reason::LOCATOR,
            Failure::Missing => reason::MANIFEST_UNAVAILABLE,
            Failure::TooLarge => reason::ENVELOPE_SCHEMA,
            Failure::Redirected | Failure::Unavailable => reason::STORE_UNAVAILABLE,
        })?;
        let retain_until = self.retained_until(object, now)?;
        let is_whole = object.start.len() as u64 == object.size;
        let document = Indexer::new(MAX_DEPTH).parse(&object.start).ok();
        let document = document
            .filter(|document| is_whole && document.facts.duplicate_key.is_none())
            .ok_or(reason::ENVELOPE_SCHEMA)?;
        let envelope = document.root();
        require(has_exactly(envelope, &ENVELOPE_FIELDS), reason::ENVELOPE_SCHEMA)?;
        let record = envelope.get("record").ok_or(reason::ENVELOPE_SCHEMA)?;
        Ok(then(&Manifest { key: &key, version: &version, retain_until, envelope, record }))
    }

    fn retained_until(&self, object: &Object, now: i64) -> Result<Timestamp, Reason> {
        require(object.is_requested_version, reason::MANIFEST_UNAVAILABLE)?;
        require(object.is_locked, reason::NOT_LOCKED)?;
        let minimum = now + i64::from(self.policy.minimum_remaining_retention_seconds) * 1_000_000;
        let until = object.retain_until.filter(|&until| until > minimum);
        until.and_then(|until| Timestamp::from_microsecond(until).ok()).ok_or(reason::RETENTION)
    }

    fn preflight(&self, manifest: &Manifest<'_>) -> Result<Preflight, Reason> {
        require(has_exactly(manifest.record, &RECORD_FIELDS), reason::RECORD_SCHEMA)?;
        self.signer(manifest)?;
        Ok(Preflight {
            policy_version: self.policy.policy_version.clone(),
            retention_policy_sha256: self.policy.retention_policy_sha256.clone(),
            manifest_version_id: manifest.version.into(),
            retain_until: isoformat(manifest.retain_until),
        })
    }

    fn verify(
        &self,
        manifest: &Manifest<'_>,
        chunk: Retrieved<'_>,
        (chunk_sha256, embedding_sha256): Digests,
    ) -> Result<Verification, Reason> {
        let Manifest { key, envelope, record, .. } = *manifest;
        require(key.starts_with(KEY_ROOT), reason::LOCATOR)?;
        require(says(envelope, "schema_version", EnvelopeVersion::TEXT), reason::ENVELOPE_VERSION)?;
        require(says(record, "schema_version", RecordVersion::TEXT), reason::RECORD_SCHEMA)?;
        let message = canonical::to_vec(record).map_err(|_| reason::RECORD_SCHEMA)?;
        let record_sha256 = sha256(&message);
        require(digest(envelope, "record_sha256") == Some(record_sha256), reason::RECORD_DIGEST)?;
        require(key.ends_with(&format!("/{record_sha256}.json")), reason::KEY_DIGEST)?;

        let (signing_key_id, public_key) = self.signer(manifest)?;
        let signature = text(envelope, "signature")
            .and_then(|text| BASE64_STANDARD.decode(text).ok())
            .filter(|_| says(envelope, "signing_algorithm", Algorithm::TEXT));
        let holds = |signature: Vec<u8>| signatures::verify_p256(public_key, &message, &signature);
        require(signature.is_some_and(holds), reason::SIGNATURE)?;

        let agrees = |name| chunk.metadata(name).is_some_and(|claim| says(record, name, &claim));
        require(IDENTITY.into_iter().all(agrees), reason::IDENTITY)?;
        let chunk_sha256 = chunk_sha256.ok_or(reason::CHUNK_UNAVAILABLE)?;
        require(digest(record, "chunk_sha256") == Some(chunk_sha256), reason::CHUNK_TAMPERED)?;
        require(says(record, "embedding_dtype", Dtype::TEXT), reason::RECORD_SCHEMA)?;
        let is_signed = digest(record, "embedding_sha256") == Some(embedding_sha256?);
        require(is_signed, reason::EMBEDDING_TAMPERED)?;
        Ok(Verification {
            schema_version: VerificationVersion::V1,
            chunk_id: input::bounded(&chunk.metadata("chunk_id").unwrap_or_default()),
            manifest_key: key.into(),
            manifest_version_id: manifest.version.into(),
            record_sha256,
            signing_key_id: signing_key_id.clone(),
            retain_until: isoformat(manifest.retain_until),
        })
    }

    fn signer(&self, manifest: &Manifest<'_>) -> Result<(&String, &[u8; 65]), Reason> {
        let id = manifest.envelope.get("signing_key_id").and_then(Value::as_str);
        id.and_then(|id| self.keys.get_key_value(&*id)).ok_or(reason::SIGNER)
    }
}

impl<T> From<Result<T, Reason>> for Stage<T> {
    fn from(result: Result<T, Reason>) -> Self {
        result.map_or_else(|reason| Self::Error(reason.code), Self::Result)
    }
}

fn has_exactly(object: Value<'_>, fields: &[&str]) -> bool {
    object.members().count() == fields.len() && fields.iter().all(|name| object.get(name).is_some())
}

fn says(object: Value<'_>, name: &str, want: &str) -> bool {
    text(object, name).is_some_and(|text| *text == *want.as_bytes())
}

fn digest(object: Value<'_>, name: &str) -> Option<Digest> {
    Digest::from_hex(&text(object, name)?)
}
