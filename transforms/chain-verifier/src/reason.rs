//! Every reason that a result can give, with its status.

use sealpipe_evidence::turn::{CONTROL, Finding, FindingVersion, Status};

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

const fn error(code: &'static str) -> Reason {
    Reason { code, status: Status::Error }
}

const fn no_finding(code: &'static str) -> Reason {
    Reason { code, status: Status::NoFinding }
}

impl Reason {
    pub const VERIFIED: Self = no_finding("complete_chain_verified");
    pub const CONTENT_STORE_UNAVAILABLE: Self = error("content_store_unavailable");

    pub const ENVELOPE_SCHEMA_MISMATCH: Self = finding("envelope_schema_mismatch");
    pub const PAYLOAD_SCHEMA_MISMATCH: Self = finding("payload_schema_mismatch");
    pub const UNSUPPORTED_VERSION: Self = finding("unsupported_envelope_version");
    pub const CROSS_CONVERSATION: Self = finding("cross_conversation_turn");
    pub const REORDERED_OR_MISSING: Self = finding("turn_reordered_or_missing");
    pub const PREDECESSOR_MISMATCH: Self = finding("predecessor_hash_mismatch");
    pub const UNRECOGNIZED_ROLE: Self = finding("unrecognized_role");
    pub const SIGNATURE_INVALID: Self = finding("signature_invalid");
    pub const KEY_NOT_AUTHORIZED: Self = finding("producer_key_not_authorized");
    pub const ROLE_NOT_AUTHORIZED: Self = finding("role_not_authorized");
    pub const REPLAYED: Self = finding("turn_replayed");
    pub const NOT_FRESH: Self = finding("turn_not_fresh");
    pub const CONTENT_MISMATCH: Self = finding("content_digest_mismatch");
    pub const EXTRA_TURN: Self = finding("unexpected_extra_turn");
    pub const EVENT_ID_CONFLICT: Self = finding("event_id_conflict");
    pub const MANIFEST_SCHEMA_MISMATCH: Self = finding("manifest_schema_mismatch");
    pub const MANIFEST_SIGNATURE_INVALID: Self = finding("manifest_signature_invalid");
    pub const MANIFEST_KEY_NOT_AUTHORIZED: Self = finding("manifest_key_not_authorized");

    pub const POPULATION_INCOMPLETE: Self = insufficient("population_incomplete");
    pub const POPULATION_TOO_LARGE: Self = insufficient("population_too_large");
    pub const KEY_UNAVAILABLE: Self = insufficient("producer_key_unavailable");
    pub const MANIFEST_KEY_UNAVAILABLE: Self = insufficient("manifest_key_unavailable");
    pub const CONTENT_UNAVAILABLE: Self = insufficient("content_unavailable");
    pub const RECEIVED_LATE: Self = insufficient("turn_received_late");
    pub const STATE_FULL: Self = insufficient("state_full");

    pub const ARTIFACT_VERIFIED: Self = no_finding("artifact_verified");
    pub const ARTIFACT_NOT_SIGNED: Self = finding("artifact_not_signed");
    pub const ARTIFACT_NOT_CARRIED: Self = finding("artifact_not_carried");
    pub const ARTIFACT_SWAPPED: Self = finding("artifact_swapped");
    pub const ARTIFACT_REPLACED: Self = finding("artifact_replaced");
    pub const ARTIFACT_TYPE_CHANGED: Self = finding("artifact_media_type_changed");
    pub const ARTIFACT_TRUNCATED: Self = finding("artifact_truncated");
    pub const ARTIFACT_EXPANDS: Self = finding("artifact_decompression_expansion");
    pub const ARTIFACT_MISSING: Self = finding("artifact_missing");
    pub const ARTIFACT_MUTATED: Self = finding("artifact_mutated_late");
    pub const ARTIFACT_CROSS_TENANT: Self = finding("artifact_cross_tenant");
    pub const ARTIFACT_MUTABLE: Self = finding("artifact_mutable_alias");
    pub const ARTIFACT_NOT_GRANTED: Self = insufficient("artifact_store_not_granted");
    pub const ARTIFACT_TOO_LARGE: Self = insufficient("artifact_too_large");
    pub const ARTIFACT_TURN_UNAVAILABLE: Self = insufficient("artifact_turn_unavailable");
    /// S3 also redirects a reader that has the wrong region, which is no fault of the object.
    pub const ARTIFACT_REDIRECTED: Self = error("artifact_redirected");
    pub const ARTIFACT_STORE_UNAVAILABLE: Self = error("artifact_store_unavailable");

    pub const ARTIFACTS_SOUND: Self = no_finding("all_artifacts_verified");
    pub const ARTIFACTS_FAULTY: Self = finding("artifact_population_differs");
    pub const ARTIFACTS_UNREAD: Self = error("artifact_population_unread");
    pub const ARTIFACTS_UNKNOWN: Self = insufficient("artifact_population_incomplete");
    pub const ARTIFACTS_TOO_MANY: Self = insufficient("artifact_population_too_large");

    /// A result that has verified no turn.
    pub fn finding(self, conversation_id: String) -> Finding {
        Finding {
            schema_version: FindingVersion::V1,
            control_id: CONTROL,
            conversation_id,
            status: self.status,
            reason: self.code,
            expected_turn_count: 0,
            verified_turn_count: 0,
            failing_turn_id: None,
            chain_head_sha256: None,
            evidence_sha256s: Vec::new(),
        }
    }
}
