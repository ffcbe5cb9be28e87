//! A conversation's chain of signed turns, and the manifests that list it.

use std::path::Path;

use jiff::Timestamp;
use sealpipe_evidence::artifact::{Artifact, Carried, Reference};
use sealpipe_evidence::turn::{
    MANIFEST_EVENT, Manifest, ManifestVersion, ROOT, Role, TURN_EVENT, Turn, TurnVersion,
};
use sealpipe_evidence::{Digest, Signed, canonical};
use serde::{Deserialize, Serialize};

use crate::event::{id_or_random, text_or_base64, time_or_now};
use crate::{Error, Event, SignedBody, SigningKey, file, sha256};

/// Holds digests and no content. It serialises, for callers that keep it in a store of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conversation {
    schema_version: Version,
    conversation_id: String,
    envelope_sha256s: Vec<Digest>,
    /// How many turns there were when the assistant last spoke, its own included.
    answered_turn_count: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) artifacts: Vec<Artifact>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Version {
    #[serde(rename = "sealpipe.conversation.v1")]
    V1,
}

#[derive(Clone, Copy)]
pub struct NewTurn<'a> {
    pub role: Role,
    pub content: &'a [u8],
    pub content_type: &'a str,
    pub turn_id: Option<&'a str>,
    pub request_id: Option<&'a str>,
    pub issued_at: Option<Timestamp>,
}

impl<'a> NewTurn<'a> {
    pub fn text(role: Role, content: &'a str) -> Self {
        let (content, content_type) = (content.as_bytes(), "text/plain");
        Self { role, content, content_type, turn_id: None, request_id: None, issued_at: None }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TurnBody {
    pub conversation_id: String,
    pub envelope: Signed<Turn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_b64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_ref: Option<Reference>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Carried>,
}

/// One use of a conversation in a prompt.
#[derive(Clone, Default)]
pub struct Assembly<'a> {
    pub policy_version: &'a str,
    /// The [`sha256`] of each turn's content, as read back for the prompt. With them, a change made
    /// to the history after a turn was signed is a finding.
    pub content_sha256s: Option<Vec<Digest>>,
    /// By default the turns since the assistant's last, and at least one.
    pub new_turn_count: Option<u64>,
    pub assembly_id: Option<&'a str>,
    pub issued_at: Option<Timestamp>,
}

impl Conversation {
    pub fn new(conversation_id: &str) -> Self {
        Self {
            schema_version: Version::V1,
            conversation_id: conversation_id.into(),
            envelope_sha256s: Vec::new(),
            answered_turn_count: 0,
            artifacts: Vec::new(),
        }
    }

    pub fn load(path: &Path) -> Result<Self, Error> {
        file::load(path, "conversation", "name the file that `sealpipe produce turn` wrote")
    }

    pub fn save(&self, path: &Path) -> Result<(), Error> {
        file::replace(path, &serde_json::to_vec(self).expect("a conversation serialises"))
    }

    pub fn id(&self) -> &str {
        &self.conversation_id
    }

    pub fn envelope_sha256s(&self) -> &[Digest] {
        &self.envelope_sha256s
    }

    /// Signs the next turn. Each turn may have a different producer.
    pub fn turn(&mut self, key: &SigningKey, turn: NewTurn<'_>) -> Event<TurnBody> {
        let envelope = key.sign(&Turn {
            schema_version: TurnVersion::V1,
            conversation_id: self.conversation_id.clone(),
            turn_id: id_or_random(turn.turn_id),
            turn_index: self.turn_count(),
            prev_envelope_sha256: self.envelope_sha256s.last().copied().unwrap_or(ROOT),
            producer_id: key.producer_id().into(),
            role: turn.role,
            content_type: turn.content_type.into(),
            content_sha256: sha256(turn.content),
            request_id: id_or_random(turn.request_id),
            issued_at: time_or_now(turn.issued_at),
            key_id: key.key_id().into(),
        });
        let canonical = canonical::serialize(&envelope).expect("an envelope serialises");
        self.envelope_sha256s.push(sha256(&canonical));
        if turn.role == Role::Assistant {
            self.answered_turn_count = self.turn_count();
        }
        let (content, content_b64) = text_or_base64(turn.content);
        let conversation_id = self.conversation_id.clone();
        let (content_ref, artifacts) = (None, Vec::new());
        let body =
            TurnBody { conversation_id, envelope, content, content_b64, content_ref, artifacts };
        Event::new(TURN_EVENT, body)
    }

    /// Signs a manifest of every turn so far, with a key that signs no turns.
    pub fn manifest(
        &self,
        key: &SigningKey,
        assembly: Assembly<'_>,
    ) -> Result<Event<SignedBody<Manifest>>, Error> {
        let count = self.turn_count();
        let unanswered = count.saturating_sub(self.answered_turn_count).max(1).min(count);
        let new_turn_count = assembly.new_turn_count.unwrap_or(unanswered);
        if new_turn_count > count {
            return Err(Error::invalid(
                format!("{new_turn_count} turns are said to be new, and there are {count} in all"),
                "count only turns that have been signed",
            ));
        }
        let contents = assembly.content_sha256s.as_ref().map(|digests| digests.len() as u64);
        if let Some(contents) = contents.filter(|&contents| contents != count) {
            return Err(Error::invalid(
                format!("there are {contents} contents for {count} turns"),
                "give the content of every turn, in order",
            ));
        }
        let signed = key.sign(&Manifest {
            schema_version: ManifestVersion::V1,
            conversation_id: self.conversation_id.clone(),
            assembly_id: id_or_random(assembly.assembly_id),
            expected_turn_count: count as i64,
            envelope_sha256s: self.envelope_sha256s.clone(),
            content_sha256s: assembly.content_sha256s,
            new_turn_count,
            artifacts: self.artifacts.clone(),
            policy_version: assembly.policy_version.into(),
            issued_at: time_or_now(assembly.issued_at),
            producer_id: key.producer_id().into(),
            key_id: key.key_id().into(),
        });
        Ok(Event::new(MANIFEST_EVENT, SignedBody { signed }))
    }

    fn turn_count(&self) -> u64 {
        self.envelope_sha256s.len() as u64
    }
}
