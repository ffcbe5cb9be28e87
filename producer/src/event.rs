//! What every event has, and the ids and digests that go in one.

use aws_lc_rs::{digest, rand};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use sealpipe_evidence::{Digest, Signed};
use serde::Serialize;

const SCHEMA_VERSION: &str = "sealpipe.producer_event.v1";

/// To retry a delivery, send the same event again: a new one would be judged anew.
#[derive(Clone, Serialize)]
pub struct Event<B> {
    pub schema_version: &'static str,
    pub event_type: &'static str,
    pub event_id: String,
    #[serde(flatten)]
    pub body: B,
}

/// The body of a `turn_manifest` or `canary_issued` event.
#[derive(Clone, Serialize)]
pub struct SignedBody<T> {
    pub signed: Signed<T>,
}

impl<B: Serialize> Event<B> {
    pub fn new(event_type: &'static str, body: B) -> Self {
        Self { schema_version: SCHEMA_VERSION, event_type, event_id: random_id(), body }
    }

    /// One line of JSON, with no newline.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("an event serialises")
    }
}

pub fn sha256(bytes: &[u8]) -> Digest {
    let digest = digest::digest(&digest::SHA256, bytes);
    Digest(digest.as_ref().try_into().expect("SHA-256 has 32 bytes"))
}

/// A version 4 UUID.
pub fn random_id() -> String {
    let mut bytes: [u8; 16] = random();
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group])).join("-")
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    rand::fill(&mut bytes).expect("the system has a random source");
    bytes
}

pub(crate) fn id_or_random(id: Option<&str>) -> String {
    id.map_or_else(random_id, str::to_owned)
}

/// The present is cut to microseconds, which is all that Python's `datetime` holds.
pub(crate) fn time_or_now(time: Option<Timestamp>) -> Timestamp {
    time.unwrap_or_else(|| {
        Timestamp::from_microsecond(Timestamp::now().as_microsecond()).expect("now is in range")
    })
}

/// Bytes as text if they are UTF-8, and otherwise in base64.
pub(crate) fn text_or_base64(bytes: &[u8]) -> (Option<String>, Option<String>) {
    match str::from_utf8(bytes) {
        Ok(text) => (Some(text.into()), None),
        Err(_) => (None, Some(BASE64_STANDARD.encode(bytes))),
    }
}
