//! Whether a turn's content, in the event or in a store, is what was signed.

use sealpipe_detector::input::{self, Bytes};
use sealpipe_evidence::Digest;
use sealpipe_evidence::artifact::Reference;
use sealpipe_sdk::Event;
use sealpipe_sdk::fetch::{Failure, Request};
use sealpipe_sdk::json::Value;
use serde::{Deserialize, Serialize};

use crate::store::{MAX_REFERENCE_BYTES, Stores};

/// Of several copies of a turn, the one latest in this order counts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Content {
    #[default]
    Absent,
    /// It is held elsewhere, and has not been fetched.
    Unresolved,
    Matches,
    Differs,
}

impl Content {
    /// Compares an event's content with the signed digest, and strips it from the event.
    pub fn take(event: &mut Event<'_>, signed: Option<Digest>) -> Self {
        match input::take_bytes(event, "content", "content_b64") {
            Bytes::Present(bytes) if signed == Some(input::sha256(&bytes)) => Self::Matches,
            Bytes::Present(_) | Bytes::Malformed => Self::Differs,
            Bytes::Absent if event.root().get("content_ref").is_some_and(|at| !at.is_null()) => {
                Self::Unresolved
            }
            Bytes::Absent => Self::Absent,
        }
    }

    pub fn fetch(stores: &Stores, reference: &Reference, signed: Option<Digest>) -> Self {
        match stores.get(request(reference)) {
            Ok(object) if signed == Some(Digest(object.sha256)) => Self::Matches,
            Ok(_) => Self::Differs,
            Err(Failure::Missing | Failure::Mutable | Failure::TooLarge) => Self::Absent,
            Err(Failure::NotGranted | Failure::Redirected | Failure::Unavailable) => {
                Self::Unresolved
            }
        }
    }
}

/// An event's `content_ref`, if a grant covers it. Any other may hold a secret, and is not kept.
pub fn reference(event: Value<'_>, stores: &Stores) -> Option<Reference> {
    let reference: Reference = input::parse(event.get("content_ref")?)?;
    let is_bounded = reference.locator.len() + reference.version_id.len() <= MAX_REFERENCE_BYTES;
    (is_bounded && stores.grant(&reference.locator).is_some()).then_some(reference)
}

pub fn request(reference: &Reference) -> Request {
    let Reference { locator, version_id: version } = reference.clone();
    Request { locator, version, keep_bytes: 0, check_latest: false }
}
