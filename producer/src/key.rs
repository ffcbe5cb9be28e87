//! A producer's Ed25519 key, with the names by which the registry knows it.
//!
//! A key file is one line of JSON with the names, then a PKCS#8 PEM block. PEM readers skip such a
//! line (RFC 7468, section 2), so openssl and Python read the file as it is.

use std::path::Path;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair, Signature};
use base64::prelude::{BASE64_STANDARD, Engine};
use sealpipe_evidence::registry::{self, Purpose};
use sealpipe_evidence::turn::Role;
use sealpipe_evidence::{Signed, canonical};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Error, event, file};

const PEM_TAG: &str = "PRIVATE KEY";

pub struct SigningKey {
    producer_id: String,
    key_id: String,
    pair: Ed25519KeyPair,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "schema_version", deny_unknown_fields)]
enum Names {
    #[serde(rename = "sealpipe.producer_key.v1")]
    V1 { producer_id: String, key_id: String },
}

impl SigningKey {
    pub fn generate(producer_id: &str, key_id: &str) -> Self {
        Self::from_seed(producer_id, key_id, &Zeroizing::new(event::random()))
    }

    pub fn from_seed(producer_id: &str, key_id: &str, seed: &[u8; 32]) -> Self {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed");
        Self { producer_id: producer_id.into(), key_id: key_id.into(), pair }
    }

    /// Names a key that another tool made, such as `openssl genpkey -algorithm ed25519`.
    pub fn import(producer_id: &str, key_id: &str, path: &Path) -> Result<Self, Error> {
        let pair = parse_pem(&file::read(path)?, path)?;
        Ok(Self { producer_id: producer_id.into(), key_id: key_id.into(), pair })
    }

    pub fn load(path: &Path) -> Result<Self, Error> {
        let text = file::read(path)?;
        let pair = parse_pem(&text, path)?;
        let names =
            serde_json::Deserializer::from_slice(file::without_bom(&text)).into_iter().next();
        let Some(Ok(Names::V1 { producer_id, key_id })) = names else {
            return Err(Error::invalid(
                format!("{} does not begin with its producer_id and key_id", path.display()),
                "name the key with `sealpipe produce key --import`",
            ));
        };
        Ok(Self { producer_id, key_id, pair })
    }

    /// Never replaces a file.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        let names =
            Names::V1 { producer_id: self.producer_id.clone(), key_id: self.key_id.clone() };
        let names = serde_json::to_string(&names).expect("strings serialise");
        // Version 1, since openssl does not read the form that also holds the public key.
        let pkcs8 = self.pair.to_pkcs8v1().expect("a key has an encoding");
        let block = Zeroizing::new(BASE64_STANDARD.encode(pkcs8));
        let block = block.as_str();
        let text =
            format!("{names}\n-----BEGIN {PEM_TAG}-----\n{block}\n-----END {PEM_TAG}-----\n");
        file::create(path, Zeroizing::new(text).as_bytes())
    }

    pub fn producer_id(&self) -> &str {
        &self.producer_id
    }

    pub fn key_id(&self) -> &str {
        &self.key_id
    }

    /// With no bound in time. Only a key for turns has `roles`.
    pub fn registry_entry(&self, purpose: Purpose, roles: &[Role]) -> registry::Key {
        registry::Key {
            producer_id: self.producer_id.clone(),
            key_id: self.key_id.clone(),
            public_key_b64: BASE64_STANDARD.encode(self.pair.public_key()),
            purpose,
            roles: roles.to_vec(),
            not_before: None,
            not_after: None,
            revoked: false,
        }
    }

    /// Signs the canonical JSON of any payload, which should name this key itself.
    ///
    /// # Panics
    /// If the payload has no JSON form, such as a map whose keys are not text.
    pub fn sign<T: Serialize + Clone>(&self, payload: &T) -> Signed<T> {
        let message = canonical::serialize(payload).expect("a payload has a JSON form");
        let signature_b64 = BASE64_STANDARD.encode(self.sign_bytes(&message));
        Signed { payload: payload.clone(), signature_b64 }
    }

    pub(crate) fn sign_bytes(&self, message: &[u8]) -> Signature {
        self.pair.sign(message)
    }
}

fn parse_pem(text: &[u8], path: &Path) -> Result<Ed25519KeyPair, Error> {
    let block = pem::parse(text).ok().filter(|block| block.tag() == PEM_TAG);
    let pkcs8 = block.map(|block| Zeroizing::new(block.into_contents()));
    pkcs8.and_then(|pkcs8| Ed25519KeyPair::from_pkcs8(&pkcs8).ok()).ok_or_else(|| {
        Error::invalid(
            format!("{} is not an unencrypted Ed25519 private key in PEM", path.display()),
            "make one with `sealpipe produce key`",
        )
    })
}
