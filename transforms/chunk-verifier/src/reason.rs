//! Every reason that a chunk or a retrieval can get, with its status. Only one of them admits.

pub use sealpipe_evidence::reason::Reason;
use sealpipe_evidence::reason::{error, finding, insufficient, no_finding};
use sealpipe_evidence::turn::Status;

pub const VERIFIED: Reason = no_finding("verified");
pub const STORE_UNAVAILABLE: Reason = error("manifest_store_unavailable");

pub const RECORD_DIGEST: Reason = finding("record_digest_mismatch");
pub const KEY_DIGEST: Reason = finding("manifest_key_mismatch");
pub const IDENTITY: Reason = finding("chunk_identity_mismatch");
pub const CHUNK_TAMPERED: Reason = finding("chunk_tampered");
pub const EMBEDDING_TAMPERED: Reason = finding("embedding_tampered");

pub const RETRIEVAL_MALFORMED: Reason = insufficient("retrieval_malformed");
pub const RETRIEVAL_EMPTY: Reason = insufficient("retrieval_empty");
pub const RETRIEVAL_TOO_LARGE: Reason = insufficient("retrieval_too_large");
pub const LOCATOR: Reason = insufficient("manifest_locator_invalid");
pub const MANIFEST_UNAVAILABLE: Reason = insufficient("manifest_unavailable");
pub const NOT_LOCKED: Reason = insufficient("manifest_not_locked");
pub const RETENTION: Reason = insufficient("retention_insufficient");
pub const ENVELOPE_SCHEMA: Reason = insufficient("envelope_schema_mismatch");
pub const ENVELOPE_VERSION: Reason = insufficient("envelope_version_unsupported");
pub const RECORD_SCHEMA: Reason = insufficient("record_schema_mismatch");
pub const SIGNER: Reason = insufficient("signer_not_trusted");
pub const SIGNATURE: Reason = insufficient("signature_invalid");
pub const CHUNK_UNAVAILABLE: Reason = insufficient("chunk_unavailable");
pub const EMBEDDING_UNAVAILABLE: Reason = insufficient("embedding_unavailable");
pub const EMBEDDING_INVALID: Reason = insufficient("embedding_invalid");

/// A retrieval takes the reason of its first chunk of the least rank.
pub fn rank(reason: Reason) -> u8 {
    match reason.status {
        Status::Finding => 0,
        Status::Error => 1,
        Status::InsufficientData => 2,
        Status::NoFinding => 3,
    }
}

pub fn require(holds: bool, otherwise: Reason) -> Result<(), Reason> {
    if holds { Ok(()) } else { Err(otherwise) }
}
