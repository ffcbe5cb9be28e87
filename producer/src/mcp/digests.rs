//! Keyed digests: HMAC-SHA256 over a label, a zero byte, and the value's canonical JSON.

use aws_lc_rs::hmac;
use sealpipe_evidence::{Digest, canonical};
use sealpipe_json::{Indexer, Value};
use serde::Serialize;

use crate::Error;

const MIN_KEY_BYTES: usize = 32;
const MAX_DEPTH: usize = 1024;

type Mac = dyn Fn(&[u8]) -> [u8; 32] + Send + Sync;

pub struct DigestKey {
    pub(super) version: String,
    mac: Box<Mac>,
}

impl DigestKey {
    pub fn new(version: &str, key: &[u8]) -> Result<Self, Error> {
        if key.len() < MIN_KEY_BYTES {
            return Err(Error::invalid(
                "the digest key is too short",
                "use 32 random bytes or more",
            ));
        }
        let key = hmac::Key::new(hmac::HMAC_SHA256, key);
        Self::held_elsewhere(version, move |message| {
            hmac::sign(&key, message).as_ref().try_into().expect("SHA-256 has 32 bytes")
        })
    }

    /// For a key whose bytes cannot be read. `mac` is HMAC-SHA256 under it.
    pub fn held_elsewhere(
        version: &str,
        mac: impl Fn(&[u8]) -> [u8; 32] + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        if version.is_empty() {
            return Err(Error::invalid("the digest key has no version", "name one, such as `k1`"));
        }
        Ok(Self { version: version.into(), mac: Box::new(mac) })
    }

    /// Null has no digest.
    pub fn of_json(&self, label: &str, value: Value<'_>) -> Option<Digest> {
        let write = |message: &mut _| canonical::Writer::default().javascript(value, message);
        (!value.is_null()).then(|| self.labelled(label, write))
    }

    /// `None` for null, and for a value that has no JSON form.
    pub fn of(&self, label: &str, value: &impl Serialize) -> Option<Digest> {
        let text = serde_json::to_vec(value).ok()?;
        self.of_json(label, Indexer::new(MAX_DEPTH).parse(&text).ok()?.root())
    }

    pub fn of_text(&self, label: &str, text: &str) -> Digest {
        self.of_ordered(label, &text)
    }

    /// For input that is not JSON, and so has no canonical form.
    pub fn of_bytes(&self, label: &str, bytes: &[u8]) -> Digest {
        self.labelled(label, |message| message.extend_from_slice(bytes))
    }

    /// serde_json escapes as JavaScript does, so text under keys in order is canonical as it is.
    pub(super) fn of_ordered(&self, label: &str, value: &impl Serialize) -> Digest {
        self.labelled(label, |message| {
            serde_json::to_writer(message, value).expect("text serialises");
        })
    }

    fn labelled(&self, label: &str, write: impl FnOnce(&mut Vec<u8>)) -> Digest {
        let mut message = Vec::with_capacity(256);
        message.extend(label.bytes().chain([0]));
        write(&mut message);
        Digest((self.mac)(&message))
    }
}
