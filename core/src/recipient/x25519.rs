//! age's X25519 stanza, on aws-lc's curve arithmetic.
//!
//! Every reject record costs two multiplications, and the age crate's own take three times as long.

use std::collections::HashSet;

use age::EncryptError;
use age::secrecy::ExposeSecret;
use age_core::format::{FileKey, Stanza};
use age_core::primitives::{aead_encrypt, bech32_decode, hkdf};
use aws_lc_rs::agreement::{PrivateKey, UnparsedPublicKey, X25519, agree};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use zeroize::Zeroizing;

pub struct PublicKey(Vec<u8>);

impl PublicKey {
    /// `None` for a point of small order, with which anyone could read what is encrypted.
    pub fn new(key: &age::x25519::Recipient) -> Option<Self> {
        let bytes =
            bech32_decode(&key.to_string(), |_| (), |_| Ok(()), |_, bytes| Ok(bytes.collect()));
        bytes.ok().map(Self).filter(|key| key.wrap(&[0; 16]).is_some())
    }

    fn wrap(&self, file_key: &[u8]) -> Option<Stanza> {
        let mut seed = Zeroizing::new([0; 32]);
        getrandom::fill(&mut *seed).ok()?;
        let ephemeral = PrivateKey::from_private_key(&X25519, &*seed).ok()?;
        let share = ephemeral.compute_public_key().ok()?;
        let salt = [share.as_ref(), &self.0].concat();
        let derive = |secret: &[u8]| {
            Ok(Zeroizing::new(hkdf(&salt, b"age-encryption.org/v1/X25519", secret)))
        };
        let key = agree(&ephemeral, UnparsedPublicKey::new(&X25519, &self.0), (), derive).ok()?;
        Some(Stanza {
            tag: "X25519".into(),
            args: vec![BASE64_STANDARD_NO_PAD.encode(share)],
            body: aead_encrypt(&key, file_key),
        })
    }
}

impl age::Recipient for PublicKey {
    fn wrap_file_key(
        &self,
        file_key: &FileKey,
    ) -> Result<(Vec<Stanza>, HashSet<String>), EncryptError> {
        let stanza =
            self.wrap(file_key.expose_secret()).expect("the key was tried when it was read");
        Ok((vec![stanza], HashSet::new()))
    }
}
