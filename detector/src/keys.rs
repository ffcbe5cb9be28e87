//! Authenticates what producers sign, against the signed key registry.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use sealpipe_evidence::registry::{Key, Purpose, Registry};
use sealpipe_evidence::{Digest, canonical};
use sealpipe_sdk::json::Value;
use sealpipe_sdk::{ConfigError, Setup, signatures};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::input::{self, text};
use crate::stored::{Short, short_digest};

const OPTION: &str = "registry";

pub struct Keys {
    /// By the digest of producer and key id.
    by_name: BTreeMap<Short, (Key, [u8; 32])>,
    canonical: canonical::Writer,
    message: Vec<u8>,
    /// By a signature's text: its payload's text, what they claim, and whether that holds.
    checked_ahead: BTreeMap<Vec<u8>, (Vec<u8>, Claim, bool)>,
}

/// That a listed key signed a message.
struct Claim {
    name: Short,
    public_key: [u8; 32],
    message: Vec<u8>,
    signature: [u8; 64],
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Unauthentic {
    Malformed,
    KeyUnavailable,
    SignatureInvalid,
    /// The key is revoked, has another purpose, or was not valid at the signed time.
    KeyNotAuthorized,
}

/// A key whose signature held, in a form that can be stored and looked up in a later registry.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Signer {
    name: Short,
    public_key_start: [u8; 8],
}

impl Claim {
    fn check(&self) -> signatures::Ed25519Check<'_> {
        (&self.public_key, &self.message, &self.signature)
    }
}

impl Keys {
    pub fn configure(setup: &Setup) -> Result<Self, ConfigError> {
        let registry: Registry = input::required_policy(setup, OPTION)?;
        registry.check().map_err(|problem| {
            ConfigError::new(OPTION, problem, "correct the registry and sign it again")
        })?;
        let entry = |key: Key| {
            let public_key = key.public_key().expect("the registry was checked");
            (short_digest(&[key.producer_id.as_bytes(), key.key_id.as_bytes()]), (key, public_key))
        };
        Ok(Self {
            by_name: crate::gather(registry.keys.into_iter().map(entry)),
            canonical: canonical::Writer::default(),
            message: Vec::new(),
            checked_ahead: BTreeMap::new(),
        })
    }

    /// The keys of one purpose, revoked or not, for records that are signed in another form.
    pub fn into_listed_for(self, purpose: Purpose) -> impl Iterator<Item = (Key, [u8; 32])> {
        self.by_name.into_values().filter(move |(key, _)| key.purpose == purpose)
    }

    /// The payload and signature of a `{payload, signature_b64}` that has no other field.
    pub fn unwrap(signed: Value<'_>) -> Option<(Value<'_>, Value<'_>)> {
        signed
            .get("payload")
            .zip(signed.get("signature_b64"))
            .filter(|_| signed.members().count() == 2)
    }

    /// The digest of a value's canonical JSON, if it has one.
    pub fn digest(&mut self, value: Value<'_>) -> Option<Digest> {
        self.message.clear();
        self.canonical.compact(value, &mut self.message).ok().map(|()| input::sha256(&self.message))
    }

    /// Checks a batch's `{payload, signature_b64}` records together, which costs less than one at a
    /// time. It changes no result of [`Self::verify`].
    pub fn check_ahead<'a>(&mut self, signed: impl Iterator<Item = Value<'a>>) {
        let claims = signed.filter_map(Self::unwrap).filter_map(|(payload, signature)| {
            Some((payload, signature, self.claim(payload, signature).ok()?))
        });
        let claims: Vec<_> = claims.collect();
        let checks = claims.iter().map(|(_, _, claim)| claim.check());
        let verdicts = signatures::verify_each_ed25519(&checks.collect::<Vec<_>>());
        self.checked_ahead = crate::gather(claims.into_iter().zip(verdicts).map(
            |((payload, signature, claim), holds)| {
                (signature.raw().into(), (payload.raw().into(), claim, holds))
            },
        ));
    }

    /// Checks the signature alone. What the key may sign is for the caller to check.
    pub fn verify(
        &mut self,
        payload: Value<'_>,
        signature: Value<'_>,
    ) -> Result<Signer, Unauthentic> {
        let (claim, holds) = match self.checked_ahead.remove(signature.raw()) {
            Some((checked, claim, holds)) if checked == payload.raw() => (claim, holds),
            _ => {
                let claim = self.claim(payload, signature)?;
                let holds =
                    signatures::verify_ed25519(&claim.public_key, &claim.message, &claim.signature);
                (claim, holds)
            }
        };
        self.message = claim.message;
        let public_key_start = *claim.public_key.first_chunk().expect("a key has 32 bytes");
        let signer = Signer { name: claim.name, public_key_start };
        holds.then_some(signer).ok_or(Unauthentic::SignatureInvalid)
    }

    fn claim(&mut self, payload: Value<'_>, signature: Value<'_>) -> Result<Claim, Unauthentic> {
        let (producer, key) = text(payload, "producer_id")
            .zip(text(payload, "key_id"))
            .ok_or(Unauthentic::KeyUnavailable)?;
        let name = short_digest(&[&producer, &key]);
        let &(_, public_key) = self.by_name.get(&name).ok_or(Unauthentic::KeyUnavailable)?;
        let signature = BASE64_STANDARD.decode(signature.decoded()).ok();
        let mut message = Vec::with_capacity(payload.raw().len());
        let signature = signature
            .and_then(|bytes| bytes.try_into().ok())
            .filter(|_| self.canonical.compact(payload, &mut message).is_ok())
            .ok_or(Unauthentic::SignatureInvalid)?;
        Ok(Claim { name, public_key, message, signature })
    }

    /// `None` if the registry no longer lists the key.
    pub fn key(&self, signer: Signer) -> Option<&Key> {
        let (key, public_key) = self.by_name.get(&signer.name)?;
        public_key.starts_with(&signer.public_key_start).then_some(key)
    }

    /// An event's `signed` record and its payload's digest, if a key for this purpose signed it in its time.
    pub fn authenticate<T: DeserializeOwned>(
        &mut self,
        event: Value<'_>,
        purpose: Purpose,
        signed_at: impl FnOnce(&T) -> Timestamp,
    ) -> Result<(T, Digest), Unauthentic> {
        let (payload, signature) =
            event.get("signed").and_then(Self::unwrap).ok_or(Unauthentic::Malformed)?;
        let record: T = input::parse(payload).ok_or(Unauthentic::Malformed)?;
        let signer = self.verify(payload, signature)?;
        match self.key(signer) {
            Some(key) if key.serves(purpose) && key.is_valid_at(signed_at(&record)) => {
                Ok((record, input::sha256(&self.message)))
            }
            _ => Err(Unauthentic::KeyNotAuthorized),
        }
    }
}
