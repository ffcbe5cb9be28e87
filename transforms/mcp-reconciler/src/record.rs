//! Reads what the reconciler needs of an event or an ingress record.

use sealpipe_detector::input::{self, text};
use sealpipe_detector::stored::{Short, digest_of, short_digest};
use sealpipe_evidence::mcp::{EventVersion, IngressVersion, Outcome, Phase, SecurityEvent};
use sealpipe_evidence::{Digest, canonical};
use sealpipe_sdk::json::Value;
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use crate::lifecycle::Step;
use crate::result::Subject;

pub struct Record {
    pub operation_id: String,
    pub trace: Short,
    /// `None` for an ingress record.
    pub step: Option<Step>,
    pub mentions: Vec<Mention>,
}

/// What an event says of a task or a subscription.
pub struct Mention {
    pub subject: Subject,
    pub id_digest: String,
    /// Of the id and the tenant.
    pub key: Short,
    pub has_ended: bool,
    /// Emitters write times in UTC, so their text sorts.
    pub observed_at: String,
}

impl Record {
    /// `None` if it is neither kind. An error holds the operation that a malformed record names.
    pub fn read(
        root: Value<'_>,
        canonical: &mut canonical::Writer,
    ) -> Option<Result<(Self, Digest), Option<String>>> {
        let version = root.get("schema_version")?;
        let is_event = version.is(EventVersion::TEXT);
        if !is_event && !version.is(IngressVersion::TEXT) {
            return None;
        }
        let id = |name| root.get(name)?.as_str().filter(|id| !id.is_empty());
        let operation_id = id("operation_id").map(|id| input::bounded(&id));
        let mut read = || {
            let (operation_id, trace) =
                (operation_id.clone()?, short_digest(&[id("trace_id")?.as_bytes()]));
            if !is_event {
                let digest = digest_of(&[operation_id.as_bytes(), &trace]);
                return Some((
                    Self { operation_id, trace, step: None, mentions: Vec::new() },
                    digest,
                ));
            }
            id("event_id")?;
            let (digest, phase) = (value_digest(root, canonical), named(root, "phase")?);
            let sequence = root.get("sequence")?.as_number::<f64>();
            let step = Step {
                digest: start_of(digest),
                sequence: sequence.filter(|number| number.fract() == 0.0)? as u64,
                phase,
                effect: matches!(phase, Phase::BackendEffectStarted | Phase::BackendEffectFinished)
                    .then(|| text(root, "backend_effect_digest").unwrap_or_default())
                    .map(|effect| start_of(input::sha256(&effect))),
            };
            Some((
                Self { operation_id, trace, step: Some(step), mentions: mentions(root, phase) },
                digest,
            ))
        };
        Some(read().ok_or(operation_id))
    }
}

/// The same for events that are equal as JSON values, whatever a source has stamped on them.
fn value_digest(event: Value<'_>, canonical: &mut canonical::Writer) -> Digest {
    let mut message = Vec::with_capacity(event.raw().len());
    for value in SecurityEvent::FIELDS.map(|name| event.get(name)) {
        value.into_iter().for_each(|value| canonical.javascript(value, &mut message));
        message.push(b'\n');
    }
    input::sha256(&message)
}

/// Enough to tell apart the events of one operation.
fn start_of(digest: Digest) -> [u8; 8] {
    *digest.0.first_chunk().expect("a digest has 32 bytes")
}

fn named<T: DeserializeOwned>(event: Value<'_>, field: &str) -> Option<T> {
    let name = event.get(field)?.as_str()?;
    T::deserialize(IntoDeserializer::<value::Error>::into_deserializer(&*name)).ok()
}

/// A response that hands one out opens it too. Only its own phase can end it.
fn mentions(event: Value<'_>, phase: Phase) -> Vec<Mention> {
    let mention = |(subject, field, own_phase)| {
        let id = event.get(field).filter(|_| [own_phase, Phase::ResponseFinished].contains(&phase));
        let id_digest = input::bounded(&id?.as_str()?);
        let tenant = text(event, "tenant_digest").unwrap_or_default();
        let time = event.get("observed_at").map(input::bounded_id);
        Some(Mention {
            subject,
            key: short_digest(&[str::as_bytes(field), &tenant, id_digest.as_bytes()]),
            id_digest,
            has_ended: phase == own_phase
                && named::<Outcome>(event, "outcome").unwrap_or_default() != Outcome::Unknown,
            observed_at: time.unwrap_or_default(),
        })
    };
    [
        (Subject::Task, "task_id_digest", Phase::TaskStateChanged),
        (Subject::Subscription, "subscription_id_digest", Phase::SubscriptionStateChanged),
    ]
    .into_iter()
    .filter_map(mention)
    .collect()
}
