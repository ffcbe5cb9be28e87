//! The rules that every detector module follows, written once on top of the SDK.
//!
//! - An event is known by its `event_id` and a digest of what the detector reads from it. The same
//!   event again gets its stored findings again; the same id on another event is a conflict.
//! - Nothing is stored here for input that fails authentication, and a fault is never stored.
//! - When the state is full, new events are declined with a result, never passed in silence.
//! - A caller that waits for a reply is answered at the end of its batch, with what is known by then.

mod findings;
pub mod input;
mod keys;
pub mod stored;

use std::time::Duration;

use sealpipe_evidence::Digest;
use sealpipe_sdk::json::Documents;
use sealpipe_sdk::{
    ConfigError, Configure, Effects, Event, Setup, Transform, Verdict, clock, state,
};
use serde::{Deserialize, Serialize};

pub use crate::findings::{About, Findings};
pub use crate::keys::{Keys, Signer, Unauthentic};
use crate::stored::{Short, short_digest};

/// How many different events under one id are remembered.
const MAX_PER_EVENT_ID: usize = 4;

pub trait Detector: Configure {
    /// An authenticated event, in the detector's own terms.
    type Input;

    /// The name under which results are counted, such as `chain_results`.
    const COUNT: &'static str;

    /// Sees a whole batch first, so that it can fetch what the batch needs all at once.
    fn prepare(&mut self, _batch: Documents<'_>) {}

    /// Reads and authenticates an event, and strips its content. `None` if the event is not for this
    /// detector, or fails authentication; that is reported here, and must not make the state grow.
    ///
    /// The digest covers all that `judge` goes by, and nothing that a source may stamp on an event.
    fn read(
        &mut self,
        event: &mut Event<'_>,
        findings: &mut Findings,
    ) -> Option<(Self::Input, Digest)>;

    fn judge(&mut self, input: Self::Input, findings: &mut Findings) -> Judged;

    fn object(&self, input: &Self::Input, objection: Objection, findings: &mut Findings);

    /// A wait is over. It may be one that has since been settled.
    fn time_out(&mut self, key: &[u8], findings: &mut Findings);

    /// How long an event is remembered.
    fn retention(&self) -> Duration;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Judged {
    Final,
    /// It waits for other events, or met a fault. A redelivery is judged again, which must be harmless.
    Provisional,
}

#[derive(Clone, Copy)]
pub enum Objection {
    /// Another event had this `event_id`. This one is judged all the same.
    Conflict,
    /// The event is not judged.
    StateFull,
}

/// Fills a B-tree one item at a time. `collect` would sort them first, and each sort adds about
/// 30 KB to a module.
pub fn gather<C: Default + Extend<T>, T>(items: impl IntoIterator<Item = T>) -> C {
    let mut tree = C::default();
    tree.extend(items);
    tree
}

/// A [`Detector`] as a module: `sealpipe_sdk::export!(Stateful<MyDetector>)`.
pub struct Stateful<D> {
    detector: D,
    findings: Findings,
    batch_length: usize,
}

#[derive(Serialize, Deserialize)]
struct Handled {
    digest: Short,
    is_final: bool,
    findings: Vec<String>,
}

impl<D: Detector> Configure for Stateful<D> {
    fn configure(setup: &Setup) -> Result<Self, ConfigError> {
        Ok(Self { detector: D::configure(setup)?, findings: Findings::new(setup), batch_length: 0 })
    }
}

impl<D: Detector> Transform for Stateful<D> {
    fn prepare(&mut self, batch: Documents<'_>) {
        self.batch_length = batch.len();
        self.findings.moment = clock::current();
        self.detector.prepare(batch);
    }

    fn apply(&mut self, event: &mut Event<'_>) -> Verdict {
        self.findings.begin(event.root());
        if let Some((input, digest)) = self.detector.read(event, &mut self.findings) {
            self.handle(input, digest, event.effects());
        }
        if event.index() + 1 == self.batch_length {
            for key in std::mem::take(&mut self.findings.awaited_by_caller) {
                self.detector.time_out(&key, &mut self.findings);
            }
        }
        self.findings.flush(D::COUNT, event.effects());
        Verdict::Keep
    }

    fn fire(&mut self, timer: &[u8], effects: &mut Effects) {
        self.detector.time_out(timer, &mut self.findings);
        self.findings.flush(D::COUNT, effects);
    }

    fn outputs(&self) -> Vec<String> {
        vec![Findings::OUTPUT.into()]
    }
}

impl<D: Detector> Stateful<D> {
    fn handle(&mut self, input: D::Input, digest: Digest, effects: &mut Effects) {
        let id = self.findings.event_id.as_ref().map_or(&digest.0[..], String::as_bytes);
        let (key, digest) =
            (stored::key(stored::EVENTS, &short_digest(&[id])), stored::shorten(digest));
        let mut handled: Vec<Handled> = stored::get(&key).unwrap_or_default();
        if let Some(earlier) = handled.iter().find(|earlier| earlier.digest == digest) {
            earlier
                .findings
                .iter()
                .for_each(|finding| effects.emit(Findings::OUTPUT, finding.clone().into()));
            if !earlier.is_final {
                self.detector.judge(input, &mut self.findings);
            }
            return;
        }
        if state::is_full() {
            return self.detector.object(&input, Objection::StateFull, &mut self.findings);
        }
        if !handled.is_empty() {
            self.detector.object(&input, Objection::Conflict, &mut self.findings);
        }
        let objections = self.findings.reported.len();
        let is_final = self.detector.judge(input, &mut self.findings) == Judged::Final;
        let lasting =
            if is_final { &self.findings.reported } else { &self.findings.reported[..objections] };
        handled.truncate(MAX_PER_EVENT_ID - 1);
        handled.push(Handled {
            digest,
            is_final,
            findings: lasting.iter().map(|finding| finding.json.clone()).collect(),
        });
        stored::put(&key, &handled, self.detector.retention());
    }
}
