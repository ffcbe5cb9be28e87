//! The rules that every detector module follows, written once on top of the SDK.
//!
//! - An event is known by its `event_id` and a digest of what the detector reads from it. The same
//!   event again gets its stored findings again; the same id on another event is a conflict.
//! - Nothing is stored here for input that fails authentication, and a fault is never stored.
//! - When the state is full, new events are declined with a result, never passed in silence.
//! - A caller that waits for a reply is answered at the end of its batch, with what is known by then.
//!   It is about to act on the answer, so its redelivery is judged again, under today's policies.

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

    /// Judging one event twice must be harmless.
    fn judge(&mut self, input: Self::Input, findings: &mut Findings) -> Judged;

    fn object(&self, input: &Self::Input, objection: Objection, findings: &mut Findings);

    /// False if judging it adds no entry, so that it is judged even when the state is full.
    fn needs_room(&self, _input: &Self::Input) -> bool {
        true
    }

    /// A wait is over. It may be one that has since been settled.
    fn time_out(&mut self, key: &[u8], findings: &mut Findings);

    /// How long an event is remembered.
    fn retention(&self) -> Duration;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Judged {
    Final,
    /// It waits for other events, or met a fault. A redelivery is judged again.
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
        self.flush(event.effects());
        Verdict::Keep
    }

    fn fire(&mut self, timer: &[u8], effects: &mut Effects) {
        self.detector.time_out(timer, &mut self.findings);
        self.flush(effects);
    }

    fn outputs(&self) -> Vec<String> {
        vec![Findings::OUTPUT.into()]
    }
}

impl<D: Detector> Stateful<D> {
    fn handle(&mut self, input: D::Input, digest: Digest, effects: &mut Effects) {
        let key =
            event_key(self.findings.event_id.as_ref().map_or(&digest.0[..], String::as_bytes));
        let digest = stored::shorten(digest);
        let mut handled: Vec<Handled> = stored::get(&key).unwrap_or_default();
        let known = handled.iter().position(|earlier| earlier.digest == digest);
        if let Some(earlier) = known.map(|at| &handled[at]).filter(|earlier| earlier.is_final)
            && !self.findings.moment.reply_awaited
        {
            return earlier
                .findings
                .iter()
                .for_each(|json| effects.emit(Findings::OUTPUT, json.clone().into()));
        }
        if known.unwrap_or(handled.len()) > 0 {
            self.detector.object(&input, Objection::Conflict, &mut self.findings);
        }
        let has_room = known.is_some() || !state::is_full();
        if !has_room && self.detector.needs_room(&input) {
            return self.detector.object(&input, Objection::StateFull, &mut self.findings);
        }
        let is_final = self.detector.judge(input, &mut self.findings) == Judged::Final;
        let findings = if is_final {
            self.reported_about(self.findings.event_id.as_deref())
        } else {
            Vec::new()
        };
        match known {
            Some(at) => handled[at] = Handled { digest, is_final, findings },
            None if has_room => {
                handled.truncate(MAX_PER_EVENT_ID - 1);
                handled.push(Handled { digest, is_final, findings });
            }
            None => return,
        }
        stored::put(&key, &handled, self.detector.retention());
    }

    fn flush(&mut self, effects: &mut Effects) {
        for event_id in std::mem::take(&mut self.findings.settled) {
            let key = event_key(event_id.as_bytes());
            // Of several events under one id, it is not known which was settled.
            if let Some([mut only]) =
                stored::get::<Vec<Handled>>(&key).and_then(|all| <[_; 1]>::try_from(all).ok())
            {
                (only.is_final, only.findings) = (true, self.reported_about(Some(&event_id)));
                stored::put(&key, &vec![only], self.detector.retention());
            }
        }
        self.findings.flush(D::COUNT, effects);
    }

    fn reported_about(&self, event_id: Option<&str>) -> Vec<String> {
        let about_it =
            self.findings.reported.iter().filter(|finding| finding.event_id.as_deref() == event_id);
        about_it.map(|finding| finding.json.clone()).collect()
    }
}

fn event_key(id: &[u8]) -> Vec<u8> {
    stored::key(stored::EVENTS, &short_digest(&[id]))
}
