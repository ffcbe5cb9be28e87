//! Every reason that a chunk or a retrieval can get, with its status. Only one of them admits.

use sealpipe_evidence::turn::Status;

#[derive(Clone, Copy, PartialEq)]
pub struct Reason {
    pub code: &'static str,
    pub status: Status,
}

const fn finding(code: &'static str) -> Reason {
    Reason { code, status: Status::Finding }
}

const fn insufficient(code: &'static str) -> Reason {
    Reason { code, status: Status::InsufficientData }
}

impl Reason {
    pub const VERIFIED: Self = Self { code: "verified", status: Status::NoFinding };
    pub const STORE_UNAVAILABLE: Self =
        Self { code: "manifest_store_unavailable", status: Status::Error };

    pub const RECORD_DIGEST: Self = finding("record_digest_mismatch");
    pub const KEY_DIGEST: Self = finding("manifest_key_mismatch");
    pub const IDENTITY: Self = finding("chunk_identity_mismatch");
    pub const CHUNK_TAMPERED: Self = finding("chunk_tampered");
    pub const EMBEDDING_TAMPERED: Self = finding("embedding_tampered");

    pub const RETRIEVAL_MALFORMED: Self = insufficient("retrieval_malformed");
    pub const RETRIEVAL_EMPTY: Self = insufficient("retrieval_empty");
    pub const RETRIEVAL_TOO_LARGE: Self = insufficient("retrieval_too_large");
    pub const LOCATOR: Self = insufficient("manifest_locator_invalid");
    pub const MANIFEST_UNAVAILABLE: Self = insufficient("manifest_unavailable");
    pub const NOT_LOCKED: Self = insufficient("manifest_not_locked");
    pub const RETENTION: Self = insufficient("retention_insufficient");
    pub const ENVELOPE_SCHEMA: Self = insufficient("envelope_schema_mismatch");
    pub const ENVELOPE_VERSION: Self = insufficient("envelope_version_unsupported");
    pub const RECORD_SCHEMA: Self = insufficient("record_schema_mismatch");
    pub const SIGNER: Self = insufficient("signer_not_trusted");
    pub const SIGNATURE: Self = insufficient("signature_invalid");
    pub const CHUNK_UNAVAILABLE: Self = insufficient("chunk_unavailable");
    pub const EMBEDDING_UNAVAILABLE: Self = insufficient("embedding_unavailable");
    pub const EMBEDDING_INVALID: Self = insufficient("embedding_invalid");

    /// A retrieval takes the reason of its first chunk of the least rank.
    pub fn rank(self) -> u8 {
        match self.status {
            Status::Finding => 0,
            Status::Error => 1,
            Status::InsufficientData => 2,
            Status::NoFinding => 3,
        }
    }
}

pub fn require(holds: bool, otherwise: Reason) -> Result<(), Reason> {
    if holds { Ok(()) } else { Err(otherwise) }
}
