//! What is kept of one envelope, and the checks on it. No content is kept, only digests and ids.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use sealpipe_detector::input;
use sealpipe_detector::stored::{Short, short_digest};
use sealpipe_detector::{Keys, Signer, Unauthentic};
use sealpipe_evidence::Digest;
use sealpipe_evidence::artifact::Reference;
use sealpipe_evidence::registry::Purpose;
use sealpipe_evidence::turn::{Role, TurnVersion};
use sealpipe_sdk::json::{Kind, Value};
use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

use crate::carried::Carried;
use crate::content::Content;
use crate::reason::{self, Reason};
use crate::store::Stores;

const PAYLOAD_FIELDS: [&str; 12] = [
    "schema_version",
    "conversation_id",
    "turn_id",
    "turn_index",
    "prev_envelope_sha256",
    "role",
    "content_sha256",
    "issued_at",
    "producer_id",
    "key_id",
    "content_type",
    "request_id",
];

/// A field of the wrong type is `None`, and so fails the check that reads it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Turn {
    pub id: Option<String>,
    shape: Shape,
    pub conversation: Option<Short>,
    index: Option<u64>,
    previous: Option<Digest>,
    role: Option<Role>,
    signer: Option<Result<Signer, Unauthentic>>,
    /// Microseconds since the Unix epoch.
    issued_at: Option<i64>,
    /// When a live source first received it.
    pub received_at: Option<i64>,
    pub content_sha256: Option<Digest>,
    pub content: Content,
    /// Where to try again, while the content is unresolved.
    pub content_ref: Option<Box<Reference>>,
    pub carried: Vec<Carried>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Shape {
    #[default]
    BadEnvelope,
    BadPayload,
    UnsupportedVersion,
    Sound,
}

/// That one key signed as one role, from one time to another.
#[derive(Serialize, Deserialize)]
pub struct Signing {
    signer: Signer,
    role: Role,
    times: Option<[i64; 2]>,
}

impl Signing {
    /// Against today's registry, so that a revocation also reaches turns that were stored before it.
    pub fn check(&self, keys: &Keys) -> Result<(), Reason> {
        let key = keys.key(self.signer).ok_or(reason::KEY_UNAVAILABLE)?;
        let is_in_period = |micros: &i64| {
            Timestamp::from_microsecond(*micros).is_ok_and(|time| key.is_valid_at(time))
        };
        require(
            key.serves(Purpose::Turns) && self.times.iter().flatten().all(is_in_period),
            reason::KEY_NOT_AUTHORIZED,
        )?;
        require(key.roles.contains(&self.role), reason::ROLE_NOT_AUTHORIZED)
    }
}

/// What is expected of a turn. `None` expects nothing.
#[derive(Clone, Default)]
pub struct Place {
    pub conversation: Short,
    pub index: Option<u64>,
    pub previous: Option<Digest>,
    pub id_is_taken: bool,
    /// For a new turn, the times that are fresh by its manifest's clock and, if it came live, by ours.
    pub fresh_for_assembly: Option<RangeInclusive<i64>>,
    pub fresh_on_receipt: Option<RangeInclusive<i64>>,
    /// The digest of the content that the assembler holds.
    pub content_sha256: Option<Digest>,
}

impl Place {
    pub fn anywhere_in(bounded_conversation_id: &str) -> Self {
        Self {
            conversation: short_digest(&[bounded_conversation_id.as_bytes()]),
            ..Self::default()
        }
    }
}

impl Turn {
    /// Reads an envelope and checks its signature.
    pub fn read(envelope: Option<Value<'_>>, keys: &mut Keys, received_at: Option<i64>) -> Self {
        let Some((payload, signature)) = envelope.and_then(Keys::unwrap) else {
            return Self::default();
        };
        let fields = PAYLOAD_FIELDS.map(|name| payload.get(name));
        let [version, conversation, id, index, previous, role, content_sha256, issued_at, ..] =
            fields;
        let id = id.filter(|id| !id.is_null() && !id.is("")).map(input::bounded_id);
        if fields.iter().any(Option::is_none) || payload.members().count() != fields.len() {
            return Self { id, shape: Shape::BadPayload, ..Self::default() };
        }
        if !version.is_some_and(|version| version.is(TurnVersion::TEXT)) {
            return Self { id, shape: Shape::UnsupportedVersion, ..Self::default() };
        }
        let digest = |value: Option<Value<'_>>| Digest::from_hex(&value?.decoded());
        let conversation = conversation.filter(|id| id.kind() == Kind::String);
        Self {
            id,
            shape: Shape::Sound,
            conversation: conversation
                .map(|id| Place::anywhere_in(&input::bounded_id(id)).conversation),
            index: index.and_then(Value::as_number),
            previous: digest(previous),
            role: role.and_then(|role| {
                Role::deserialize(StrDeserializer::<Error>::new(&role.as_str()?)).ok()
            }),
            signer: Some(keys.verify(payload, signature)),
            issued_at: issued_at
                .and_then(|time| time.as_str()?.parse().ok())
                .map(Timestamp::as_microsecond),
            received_at,
            content_sha256: digest(content_sha256),
            ..Self::default()
        }
    }

    /// Whether a key that may sign turns signed it.
    pub fn is_authentic(&self, keys: &Keys) -> bool {
        self.signer
            .and_then(|signer| keys.key(signer.ok()?))
            .is_some_and(|key| key.serves(Purpose::Turns))
    }

    /// Fetches content that is unresolved and has a reference. True if that settled it.
    pub fn resolve(&mut self, stores: &Stores) -> bool {
        let Some(reference) = self.content_ref.take() else { return false };
        self.content = Content::fetch(stores, &reference, self.content_sha256);
        self.content_ref = Some(reference).filter(|_| self.content == Content::Unresolved);
        self.content_ref.is_none()
    }

    /// Takes in what an earlier copy of it showed.
    pub fn absorb(&mut self, earlier: Self) {
        self.content = self.content.max(earlier.content);
        let reference = self.content_ref.take().or(earlier.content_ref);
        self.content_ref = reference.filter(|_| self.content == Content::Unresolved);
        Carried::merge(&mut self.carried, earlier.carried);
    }

    /// The first check that it fails, in the control's order.
    pub fn fault(&self, keys: &Keys, place: &Place) -> Option<Reason> {
        self.check_binding(place)
            .and_then(|role| self.check_signer(keys, role))
            .and_then(|()| self.check_use(place))
            .err()
    }

    fn check_binding(&self, place: &Place) -> Result<Role, Reason> {
        require(self.shape != Shape::BadEnvelope, reason::ENVELOPE_SCHEMA_MISMATCH)?;
        require(self.shape != Shape::BadPayload, reason::PAYLOAD_SCHEMA_MISMATCH)?;
        require(self.shape != Shape::UnsupportedVersion, reason::UNSUPPORTED_VERSION)?;
        require(self.conversation == Some(place.conversation), reason::CROSS_CONVERSATION)?;
        require(fits(self.index, place.index), reason::REORDERED_OR_MISSING)?;
        require(fits(self.previous, place.previous), reason::PREDECESSOR_MISMATCH)?;
        self.role.ok_or(reason::UNRECOGNIZED_ROLE)
    }

    fn check_signer(&self, keys: &Keys, role: Role) -> Result<(), Reason> {
        match self.signer {
            Some(Ok(signer)) => {
                Signing { signer, role, times: self.issued_at.map(|time| [time; 2]) }.check(keys)
            }
            Some(Err(Unauthentic::KeyUnavailable)) => Err(reason::KEY_UNAVAILABLE),
            _ => Err(reason::SIGNATURE_INVALID),
        }
    }

    /// Adds a turn that has passed to the signings that its conversation rests on.
    pub fn note_signing(&self, signings: &mut Vec<Signing>) {
        let (Some(Ok(signer)), Some(role), Some(time)) = (self.signer, self.role, self.issued_at)
        else {
            return;
        };
        match signings.iter_mut().find(|known| (known.signer, known.role) == (signer, role)) {
            Some(known) => {
                known.times = known.times.map(|[first, last]| [first.min(time), last.max(time)])
            }
            None => signings.push(Signing { signer, role, times: Some([time; 2]) }),
        }
    }

    fn check_use(&self, place: &Place) -> Result<(), Reason> {
        require(!place.id_is_taken, reason::REPLAYED)?;
        let time = self.issued_at.ok_or(reason::NOT_FRESH)?;
        let is_outside = |fresh: &Option<RangeInclusive<i64>>| {
            fresh.as_ref().is_some_and(|fresh| !fresh.contains(&time))
        };
        let is_fresh = match &place.fresh_on_receipt {
            Some(fresh) => {
                fresh.contains(&time)
                    || (time < *fresh.start() && !is_outside(&place.fresh_for_assembly))
            }
            None => !is_outside(&place.fresh_for_assembly),
        };
        require(is_fresh, reason::NOT_FRESH)?;
        let assembler_agrees =
            place.content_sha256.is_none() || place.content_sha256 == self.content_sha256;
        require(assembler_agrees && self.content != Content::Differs, reason::CONTENT_MISMATCH)?;
        require(self.content != Content::Unresolved, reason::CONTENT_STORE_UNAVAILABLE)?;
        require(self.content != Content::Absent, reason::CONTENT_UNAVAILABLE)?;
        // It was fresh when it was used, so the delay may be our own downtime.
        require(!is_outside(&place.fresh_on_receipt), reason::RECEIVED_LATE)
    }
}

fn require(holds: bool, otherwise: Reason) -> Result<(), Reason> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn fits<T: PartialEq>(found: Option<T>, expected: Option<T>) -> bool {
    found.is_some() && (expected.is_none() || found == expected)
}
