//! Typed values in the host's state, in postcard's format. Changing a stored type needs a new `state_version`.

use std::time::Duration;

use sealpipe_evidence::Digest;
use sealpipe_sdk::{digest, state};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The table of events that have been handled. Detectors name theirs with lower-case letters.
pub(crate) const EVENTS: u8 = b'E';

/// For open work, which its timer closes however long the pipeline was stopped.
pub const UNTIL_CLOSED: Duration = Duration::MAX;

/// Half a digest, for keys and for comparing ids.
pub type Short = [u8; 16];

pub fn shorten(digest: Digest) -> Short {
    *digest.0.first_chunk().expect("a digest has 32 bytes")
}

/// Each part is preceded by its length, so that no two lists have the same input.
pub fn digest_of(parts: &[&[u8]]) -> Digest {
    let mut message = Vec::with_capacity(parts.iter().map(|part| 4 + part.len()).sum());
    for part in parts {
        message.extend((part.len() as u32).to_le_bytes());
        message.extend_from_slice(part);
    }
    Digest(digest::sha256(&message))
}

pub fn short_digest(parts: &[&[u8]]) -> Short {
    shorten(digest_of(parts))
}

pub fn key(table: u8, id: &[u8]) -> Vec<u8> {
    [&[table], id].concat()
}

pub fn get<T: DeserializeOwned>(key: &[u8]) -> Option<T> {
    state::get(key).as_deref().map(decode)
}

pub fn get_many<T: DeserializeOwned>(keys: &[Vec<u8>]) -> impl Iterator<Item = Option<T>> + use<T> {
    state::get_many(keys).into_iter().map(|value| value.as_deref().map(decode))
}

pub fn put(key: &[u8], value: &impl Serialize, keep: Duration) {
    state::put(key, &encode(value), keep);
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::with_capacity(256)).expect("a stored value serialises")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    postcard::from_bytes(bytes).expect("the host checked the state's version")
}
