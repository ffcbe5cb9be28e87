//! Every reason that a result can give, with its status.

pub use sealpipe_evidence::reason::Reason;
use sealpipe_evidence::reason::{error, finding, insufficient, no_finding};
use sealpipe_evidence::turn::{CONTROL, Finding, FindingVersion};

pub const VERIFIED: Reason = no_finding("complete_chain_verified");
pub const CONTENT_STORE_UNAVAILABLE: Reason = error("content_store_unavailable");

pub const ENVELOPE_SCHEMA_MISMATCH: Reason = finding("envelope_schema_mismatch");
pub const PAYLOAD_SCHEMA_MISMATCH: Reason = finding("payload_schema_mismatch");
pub const UNSUPPORTED_VERSION: Reason = finding("unsupported_envelope_version");
pub const CROSS_CONVERSATION: Reason = finding("cross_conversation_turn");
pub const REORDERED_OR_MISSING: Reason = finding("turn_reordered_or_missing");
pub const PREDECESSOR_MISMATCH: Reason = finding("predecessor_hash_mismatch");
pub const UNRECOGNIZED_ROLE: Reason = finding("unrecognized_role");
pub const SIGNATURE_INVALID: Reason = finding("signature_invalid");
pub const KEY_NOT_AUTHORIZED: Reason = finding("producer_key_not_authorized");
pub const ROLE_NOT_AUTHORIZED: Reason = finding("role_not_authorized");
pub const REPLAYED: Reason = finding("turn_replayed");
pub const NOT_FRESH: Reason = finding("turn_not_fresh");
pub const CONTENT_MISMATCH: Reason = finding("content_digest_mismatch");
pub const EXTRA_TURN: Reason = finding("unexpected_extra_turn");
pub const EVENT_ID_CONFLICT: Reason = finding("event_id_conflict");
pub const MANIFEST_SCHEMA_MISMATCH: Reason = finding("manifest_schema_mismatch");
pub const MANIFEST_SIGNATURE_INVALID: Reason = finding("manifest_signature_invalid");
pub const MANIFEST_KEY_NOT_AUTHORIZED: Reason = finding("manifest_key_not_authorized");

pub const POPULATION_INCOMPLETE: Reason = insufficient("population_incomplete");
pub const POPULATION_TOO_LARGE: Reason = insufficient("population_too_large");
pub const KEY_UNAVAILABLE: Reason = insufficient("producer_key_unavailable");
pub const MANIFEST_KEY_UNAVAILABLE: Reason = insufficient("manifest_key_unavailable");
pub const CONTENT_UNAVAILABLE: Reason = insufficient("content_unavailable");
pub const RECEIVED_LATE: Reason = insufficient("turn_received_late");
pub const STATE_FULL: Reason = insufficient("state_full");

pub const ARTIFACT_VERIFIED: Reason = no_finding("artifact_verified");
pub const ARTIFACT_NOT_SIGNED: Reason = finding("artifact_not_signed");
pub const ARTIFACT_NOT_CARRIED: Reason = finding("artifact_not_carried");
pub const ARTIFACT_SWAPPED: Reason = finding("artifact_swapped");
pub const ARTIFACT_REPLACED: Reason = finding("artifact_replaced");
pub const ARTIFACT_TYPE_CHANGED: Reason = finding("artifact_media_type_changed");
pub const ARTIFACT_TRUNCATED: Reason = finding("artifact_truncated");
pub const ARTIFACT_EXPANDS: Reason = finding("artifact_decompression_expansion");
pub const ARTIFACT_MISSING: Reason = finding("artifact_missing");
pub const ARTIFACT_MUTATED: Reason = finding("artifact_mutated_late");
pub const ARTIFACT_CROSS_TENANT: Reason = finding("artifact_cross_tenant");
pub const ARTIFACT_MUTABLE: Reason = finding("artifact_mutable_alias");
pub const ARTIFACT_NOT_GRANTED: Reason = insufficient("artifact_store_not_granted");
pub const ARTIFACT_TOO_LARGE: Reason = insufficient("artifact_too_large");
pub const ARTIFACT_TURN_UNAVAILABLE: Reason = insufficient("artifact_turn_unavailable");
/// S3 also redirects a reader that has the wrong region, which is no fault of the object.
pub const ARTIFACT_REDIRECTED: Reason = error("artifact_redirected");
pub const ARTIFACT_STORE_UNAVAILABLE: Reason = error("artifact_store_unavailable");

pub const ARTIFACTS_SOUND: Reason = no_finding("all_artifacts_verified");
pub const ARTIFACTS_FAULTY: Reason = finding("artifact_population_differs");
pub const ARTIFACTS_UNREAD: Reason = error("artifact_population_unread");
pub const ARTIFACTS_UNKNOWN: Reason = insufficient("artifact_population_incomplete");
pub const ARTIFACTS_TOO_MANY: Reason = insufficient("artifact_population_too_large");

/// A result that has verified no turn.
pub fn record(reason: Reason, conversation_id: String) -> Finding {
    Finding {
        schema_version: FindingVersion::V1,
        control_id: CONTROL,
        conversation_id,
        status: reason.status,
        reason: reason.code,
        expected_turn_count: 0,
        verified_turn_count: 0,
        failing_turn_id: None,
        chain_head_sha256: None,
        evidence_sha256s: Vec::new(),
    }
}
