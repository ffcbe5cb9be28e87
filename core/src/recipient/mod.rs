//! The `age` public keys that rejected input is encrypted to.
#![expect(
    deprecated,
    reason = "X25519 keys are the ones that every release of the age tools reads"
)]

mod x25519;

use std::sync::Arc;

use age::secrecy::ExposeSecret;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

/// An X25519 key (`age1…`) or a post-quantum one (`age1pq1…`).
#[derive(Clone, JsonSchema)]
#[schemars(with = "String")]
pub struct Recipient(Arc<dyn age::Recipient + Send + Sync>);

impl Recipient {
    /// The text of a new secret key, as `age-keygen` writes it.
    pub(crate) fn generate_identity() -> String {
        age::x25519::Identity::generate().to_string().expose_secret().to_owned()
    }

    pub(crate) fn of_identity(secret_key: &str) -> Option<Self> {
        Self::classic(&secret_key.parse::<age::x25519::Identity>().ok()?.to_public())
    }

    fn classic(key: &age::x25519::Recipient) -> Option<Self> {
        x25519::PublicKey::new(key).map(|key| Self(Arc::new(key)))
    }

    /// Fails if there is nobody to encrypt to, or if classic and post-quantum keys are mixed.
    pub fn encryptor(recipients: &[Self]) -> Result<age::Encryptor, age::EncryptError> {
        age::Encryptor::with_recipients(recipients.iter().map(|recipient| &*recipient.0 as _))
    }
}

impl<'de> Deserialize<'de> for Recipient {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let classic = text.parse().ok().and_then(|key| Self::classic(&key));
        classic
            .or_else(|| text.parse().ok().map(|key: age::pq::Recipient| Self(Arc::new(key))))
            .ok_or_else(|| {
                de::Error::custom(
                    "not an age public key, expected the `age1…` line that age-keygen prints",
                )
            })
    }
}
