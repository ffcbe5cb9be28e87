//! A prompt gate's decision, signed as the compact JWS that `gate-correlator` verifies.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use sealpipe_evidence::gate::{self, EventVersion, Verdict};
use sealpipe_evidence::{Digest, canonical};
use serde_json::{Map, Value, json};

use crate::event::{id_or_random, time_or_now};
use crate::{Error, SigningKey};

/// `iat` and `nbf` are allowed no skew, so they are set early, for a gate whose clock runs ahead.
const BACKDATING_SECS: i64 = 60;
/// Long enough that the policy's `max_event_age_seconds` decides when an event is too old.
const LIFE_SECS: i64 = 24 * 3600;

#[derive(Clone, Default)]
pub struct Decision<'a> {
    pub verdict: Verdict,
    pub session_id: &'a str,
    /// `None` for an anonymous session.
    pub user_id: Option<&'a str>,
    pub route: &'a str,
    pub model: &'a str,
    /// Of the prompt as the gate normalised it.
    pub normalized_hash: Digest,
    /// The rule that fired, as the policy's `policy_code_weights` names it.
    pub policy_code: Option<&'a str>,
    /// Scores and flags. No redactor can edit a signed token, so put no content here.
    pub signals: Map<String, Value>,
    /// A UUID. Give the request's canary the same one.
    pub request_id: Option<&'a str>,
    /// A UUID.
    pub event_id: Option<&'a str>,
    pub observed_at: Option<Timestamp>,
}

impl Decision<'_> {
    /// One line to log or post, with no newline. The issuer is the key's `producer_id`.
    pub fn sign(&self, key: &SigningKey) -> Result<String, Error> {
        self.check()?;
        let (event_id, observed_at) = (id_or_random(self.event_id), time_or_now(self.observed_at));
        let header = json!({"alg": gate::ALGORITHM, "typ": gate::TOKEN_TYPE, "kid": key.key_id()});
        let claims = json!({
            "schema_version": EventVersion::TEXT,
            "event_id": event_id,
            "request_id": id_or_random(self.request_id),
            "session_id": self.session_id,
            "user_id": self.user_id,
            "observed_at": observed_at,
            "verdict": self.verdict,
            "policy_code": self.policy_code,
            "normalized_hash": self.normalized_hash,
            "route": self.route,
            "model": self.model,
            "signals": self.signals,
            "iss": key.producer_id(),
            "aud": gate::AUDIENCE,
            "iat": observed_at.as_second() - BACKDATING_SECS,
            "nbf": observed_at.as_second() - BACKDATING_SECS,
            "exp": observed_at.as_second() + LIFE_SECS,
            "jti": event_id,
        });
        let part = |value| {
            let json = canonical::serialize(value).map_err(|_| {
                Error::invalid("`signals` is nested too deeply", "keep it to scores and flags")
            });
            json.map(|json| BASE64_URL_SAFE_NO_PAD.encode(json))
        };
        let message = format!("{}.{}", part(&header)?, part(&claims)?);
        let signature = BASE64_URL_SAFE_NO_PAD.encode(key.sign_bytes(message.as_bytes()));
        Ok(format!("{message}.{signature}"))
    }

    fn check(&self) -> Result<(), Error> {
        let texts = [
            ("session_id", Some(self.session_id)),
            ("route", Some(self.route)),
            ("model", Some(self.model)),
            ("policy_code", self.policy_code),
        ];
        if let Some((name, _)) = texts.iter().find(|(_, text)| *text == Some("")) {
            return Err(Error::invalid(format!("`{name}` is empty"), "give it a value"));
        }
        for (name, id) in [("event_id", self.event_id), ("request_id", self.request_id)] {
            if id.is_some_and(|id| gate::uuid(id.as_bytes()).is_none()) {
                let fix = "give a UUID, or leave it out for a random one";
                return Err(Error::invalid(format!("`{name}` is not a UUID"), fix));
            }
        }
        Ok(())
    }
}
