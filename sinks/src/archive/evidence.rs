//! The `evidence` sink: each finding or turn manifest as a locked object of its own (AID-D-004.005-G002).
//!
//! - An object is named by its digest, so a record that is delivered again is not stored again.
//! - A batch is acknowledged only when all its objects have been read back and their receipts kept.
//! - A failed write is recorded as `ERROR` and tried again. Until it succeeds, no result is delivered.

use std::thread;

use anyhow::{Context as _, Result};
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use sealpipe_core::disk::{gather, on_own_thread};
use sealpipe_core::own_output::Place;
use sealpipe_core::{Context, Outcome, Sink, metrics, queue};
use sealpipe_json::Value;
use sealpipe_objects::{Error, Lock, Receipt};
use sealpipe_policy::Digest;

use super::journal::{self, Record};
use super::{Destination, persist};

const WRITERS: usize = 16;
const MAX_NAME_BYTES: usize = 128;

pub struct EvidenceSink {
    pub destination: Destination,
    /// If set, only findings and these are stored.
    pub event_types: Option<Vec<String>>,
}

struct Unstored<'a> {
    key: String,
    text: &'a [u8],
    event: Value<'a>,
    has_failed: bool,
}

impl Sink for EvidenceSink {
    fn place(&self) -> Option<Place> {
        self.destination.place()
    }

    fn run(
        self: Box<Self>,
        input: queue::Receiver,
        context: Context,
    ) -> BoxFuture<'static, Result<()>> {
        Box::pin(async { on_own_thread(&context.name.clone(), self.write(input, context)).await })
    }
}

impl EvidenceSink {
    async fn write(self, mut input: queue::Receiver, context: Context) -> Result<()> {
        self.destination.store.remove_partial_writes();
        while let Some(group) = gather(&mut input).await {
            let all = group.iter().map(|batch| batch.events.documents());
            let all = all.flat_map(|events| {
                (0..events.len()).map(move |index| (events.root(index), events.line(index)))
            });
            let unstored = |(event, text)| {
                Some(Unstored { key: self.key(event, text)?, text, event, has_failed: false })
            };
            let mut left: Vec<_> = all.filter_map(unstored).collect();
            let (wanted, total) =
                (left.len(), group.iter().map(|batch| batch.events.len()).sum::<usize>());
            persist(&context, || self.store(&mut left, &context)).await?;
            context.metrics.counter(metrics::DELIVERED_EVENTS).add(wanted);
            context.metrics.counter(metrics::FILTERED_EVENTS).add(total - wanted);
            group.into_iter().for_each(|batch| batch.ack.settle(Outcome::Delivered));
        }
        Ok(())
    }

    /// `KIND/CONVERSATION/DIGEST.json`, or `None` for an event that is not to be stored.
    fn key(&self, event: Value<'_>, text: &[u8]) -> Option<String> {
        let at = |path: &[&str]| {
            path.iter()
                .try_fold(event, |value, name| value.get(name))
                .filter(|value| value.is_text())
        };
        let kind = match (at(&["sealpipe", "finding_id"]), at(&["event_type"]), &self.event_types) {
            (Some(_), ..) => "findings".into(),
            (None, kind, None) => kind.map_or("events".into(), name),
            (None, kind, Some(wanted)) => {
                name(kind.filter(|kind| wanted.iter().any(|name| kind.is(name)))?)
            }
        };
        let conversation =
            at(&["signed", "payload", "conversation_id"]).or(at(&["conversation_id"]));
        let folder = conversation.map(|id| name(id) + "/").unwrap_or_default();
        Some(format!("{kind}/{folder}{}.json", Digest::of(text).hex()))
    }

    /// Takes from `left` what is now stored. Each writer stops at its first failure.
    fn store(&self, left: &mut Vec<Unstored<'_>>, context: &Context) -> Result<()> {
        let mut results = Vec::from_iter(left.iter().map(|_| None));
        let share = left.len().div_ceil(WRITERS).max(1);
        thread::scope(|scope| {
            for (records, results) in left.chunks(share).zip(results.chunks_mut(share)) {
                scope.spawn(move || {
                    let mut work = records.iter().zip(results);
                    work.all(|(record, result)| result.insert(self.put(record)).is_ok())
                });
            }
        });
        let records =
            left.iter().zip(&results).filter_map(|(record, result)| match result.as_ref()? {
                Ok(receipt) => Some(Record::Stored { receipt, head: None }),
                Err(error) => (!record.has_failed).then(|| Record::Error {
                    uri: self.destination.store.location().uri(&record.key),
                    reason: error.kind.code(),
                    failed_at: Timestamp::now(),
                }),
            });
        journal::keep(&context.state_dir, records)?;
        let mut outcomes = results.iter();
        left.retain_mut(|record| {
            let outcome = outcomes.next().expect("each record has one");
            record.has_failed |= matches!(outcome, Some(Err(_)));
            !matches!(outcome, Some(Ok(_)))
        });
        let failure = results.into_iter().flatten().find_map(Result::err);
        failure
            .map_or(Ok(()), Err)
            .with_context(|| format!("ERROR: {} records of evidence are not stored", left.len()))
    }

    fn put(&self, record: &Unstored<'_>) -> Result<Receipt, Error> {
        let Destination { store, policy, kms_key_id } = &self.destination;
        let terms = policy.as_ref().map(|policy| policy.terms(policy.label(record.event)));
        let lock = Lock {
            retain_until: terms.as_ref().map(|terms| terms.retain_until),
            legal_hold: terms.is_some_and(|terms| terms.legal_hold),
            kms_key_id: kms_key_id.clone(),
        };
        store.put_locked(&record.key, record.text.to_vec(), "application/json", &lock)
    }
}

/// An event's own text as one part of a key: as it is if it is plain, and otherwise its digest.
fn name(value: Value<'_>) -> String {
    let text = value.decoded();
    let is_plain = text.first().is_some_and(u8::is_ascii_alphanumeric)
        && text.len() <= MAX_NAME_BYTES
        && text.iter().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(c));
    if is_plain { String::from_utf8_lossy(&text).into() } else { Digest::of(&text).hex() }
}
