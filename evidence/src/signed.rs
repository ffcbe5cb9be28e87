//! The wrapper of everything that producers sign, and the tag that says what a record is.

use serde::{Deserialize, Serialize};

/// `signature_b64` is Ed25519 over the canonical JSON of `payload`, in padded standard base64.
/// Every payload names its key by `producer_id` and `key_id`, and its kind by `schema_version`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signed<T> {
    pub payload: T,
    pub signature_b64: String,
}

/// Declares a type for a `schema_version` field that has exactly one value.
macro_rules! schema_version {
    ($name:ident = $text:literal) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            #[default]
            #[serde(rename = $text)]
            V1,
        }

        impl $name {
            pub const TEXT: &str = $text;
        }
    };
}

pub(crate) use schema_version;
