//! Makes the signed events that the detectors judge. See `docs/producers.md`.
//!
//! - [`mcp`] has rules of its own, and writes its events to a spool.
//! - Nothing here sends anything: each step returns an [`Event`] or a token, for the caller to post or log.
//! - A time that the caller leaves out is the present, and an id is a random UUID.
//! - Files are written whole, with mode 0600. No error quotes a key, a challenge or any content.

mod artifact;
mod canary;
mod conversation;
mod error;
mod event;
mod file;
mod gate;
mod key;
pub mod mcp;
#[cfg(test)]
mod tests;

pub use sealpipe_evidence::gate::Verdict;
pub use sealpipe_evidence::registry::Purpose;
pub use sealpipe_evidence::turn::Role;

pub use crate::artifact::Attachment;
pub use crate::canary::{Challenge, Issuer, Request, ResponseBody, Stripped, Withheld};
pub use crate::conversation::{Assembly, Conversation, NewTurn, TurnBody};
pub use crate::error::Error;
pub use crate::event::{Event, SignedBody, random_id, sha256};
pub use crate::gate::Decision;
pub use crate::key::SigningKey;
