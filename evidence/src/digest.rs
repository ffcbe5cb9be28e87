//! A SHA-256 digest, which JSON spells as 64 lower-case hex digits.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// Upper case is refused, since the controls compare digests as text.
    pub fn from_hex(text: &[u8]) -> Option<Self> {
        let mut digest = [0; 32];
        (!text.iter().any(u8::is_ascii_uppercase)
            && hex::decode_to_slice(text, &mut digest).is_ok())
        .then_some(Self(digest))
    }

    fn with_hex<T>(&self, then: impl FnOnce(&str) -> T) -> T {
        let mut text = [0; 64];
        hex::encode_to_slice(self.0, &mut text).expect("two digits a byte");
        then(str::from_utf8(&text).expect("hex is ASCII"))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_hex(|text| f.write_str(text))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            self.with_hex(|text| serializer.serialize_str(text))
        } else {
            serializer.serialize_bytes(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let digest = if deserializer.is_human_readable() {
            Self::from_hex(String::deserialize(deserializer)?.as_bytes())
        } else {
            <&[u8]>::deserialize(deserializer)?.try_into().ok().map(Self)
        };
        digest.ok_or_else(|| de::Error::custom("a digest is 64 lower-case hex digits"))
    }
}
