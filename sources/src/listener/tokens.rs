//! The `auth` table: bearer tokens, each of which names a principal.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};
use schemars::JsonSchema;
use sealpipe_core::OptionError;
use serde::Deserialize;

use crate::OneOrMore;

/// With this table, each request needs a token.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthOptions {
    /// The only strategy.
    #[serde(rename = "strategy")]
    _strategy: Option<Strategy>,
    /// Bearer tokens by principal. A list of two allows a rotation. Off loopback each needs 16
    /// characters.
    tokens: BTreeMap<String, OneOrMore>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Strategy {
    Bearer,
}

/// Holds digests, so that every comparison has the same length.
pub struct Tokens(Vec<(Digest, Arc<str>)>);

impl Tokens {
    pub fn new(options: AuthOptions, shortest: usize) -> Result<Self, OptionError> {
        let mut tokens = Self(Vec::new());
        for (principal, OneOrMore(values)) in options.tokens {
            // A token that was read from a file ends in a newline.
            for token in values.iter().map(|token| token.trim().as_bytes()) {
                let problem = if token.len() < shortest {
                    "the token is empty, or short enough to guess"
                } else if !token.iter().all(u8::is_ascii_graphic) {
                    "a token can hold only visible ASCII characters"
                } else if tokens.principal(token).is_some() {
                    "this token is listed twice"
                } else {
                    tokens.0.push((digest(&SHA256, token), principal.as_str().into()));
                    continue;
                };
                let fix = "give a value of its own, such as one from `openssl rand -hex 32`";
                return Err(OptionError::new(format!("auth.tokens.{principal}"), problem, fix));
            }
        }
        if tokens.0.is_empty() {
            let fix = "add a principal and its token, such as gateway = \"${GATEWAY_TOKEN}\"";
            return Err(OptionError::new("auth.tokens", "there is no token", fix));
        }
        Ok(tokens)
    }

    /// Compares with every token, each in constant time.
    pub fn principal(&self, token: &[u8]) -> Option<Arc<str>> {
        let offered = digest(&SHA256, token);
        self.0.iter().fold(None, |found, (known, principal)| {
            let is_equal = verify_slices_are_equal(known.as_ref(), offered.as_ref()).is_ok();
            if is_equal { Some(principal.clone()) } else { found }
        })
    }
}
