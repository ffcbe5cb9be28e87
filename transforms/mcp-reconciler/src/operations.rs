//! Gathers each operation's records, and judges them once no more are to be expected.
//!
//! An operation is one entry, of at most [`MAX_EVENTS`] events, and has one timer that counts.

use std::time::Duration;

use sealpipe_detector::Findings;
use sealpipe_detector::stored::{self, Short, UNTIL_CLOSED, short_digest};
use sealpipe_evidence::mcp::Phase;
use sealpipe_sdk::{clock, state};
use serde::{Deserialize, Serialize};

use crate::Waits;
use crate::lifecycle::{self, Step, Violation};
use crate::record::Record;
use crate::result::{self, Judgement, Subject, Verdict};

pub const TABLE: u8 = b'o';
pub const MAX_EVENTS: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
pub struct Operation {
    id: String,
    first_seen: i64,
    is_listed: bool,
    trace: Option<Short>,
    traces_differ: bool,
    /// In their order.
    steps: Vec<Step>,
    /// The digests of events that came under an id that was taken.
    set_aside: Vec<[u8; 8]>,
    has_overflowed: bool,
    /// When the timer that counts is due.
    waiting: Option<(i64, Wait)>,
    reported: Option<Judgement>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Wait {
    /// For records that are under way.
    Settling,
    /// The same, and one has come since the timer was set.
    Unsettled,
    /// For a request that is still running.
    Running,
}

impl Operation {
    pub fn new(id: &str) -> Self {
        Self { id: id.into(), first_seen: clock::current().now, ..Self::default() }
    }

    pub fn load(id: &str) -> Option<Self> {
        stored::get(&key(id))
    }

    pub fn has(&self, step: &Step) -> bool {
        self.steps.iter().any(|own| own.digest == step.digest)
            || self.set_aside.contains(&step.digest)
    }

    /// False if the record is a repeat or is set aside.
    pub fn add(
        mut self,
        record: &Record,
        is_conflict: bool,
        waits: &Waits,
        findings: &mut Findings,
    ) -> bool {
        let is_repeat = match &record.step {
            Some(step) => self.has(step),
            None => self.is_listed && (self.traces_differ || self.trace == Some(record.trace)),
        };
        let is_awaited = findings.moment.reply_awaited;
        if is_repeat && !is_awaited {
            // One record stands for the operation, so that a stream read again repeats each result once.
            if let (None, None, Some(judgement)) = (&record.step, self.waiting, &self.reported) {
                judgement.report(Subject::Operation, &self.id, None, findings);
            }
            return false;
        }
        let is_kept = !is_repeat && self.keep(record, is_conflict);
        let key = key(&self.id);
        self.waiting = Some(match self.waiting {
            Some((due, Wait::Settling | Wait::Unsettled)) if !is_awaited => (due, Wait::Unsettled),
            _ => {
                let (timer, due) = result::timer(&key, waits.settle);
                findings.postpone(&timer, waits.settle);
                (due, Wait::Settling)
            }
        });
        stored::put(&key, &self, UNTIL_CLOSED);
        is_kept
    }

    fn keep(&mut self, record: &Record, is_conflict: bool) -> bool {
        match &record.step {
            None => self.is_listed = true,
            Some(_) if self.steps.len() + self.set_aside.len() >= MAX_EVENTS => {
                self.has_overflowed = true;
            }
            Some(step) if is_conflict => self.set_aside.push(step.digest),
            Some(step) => {
                let at = self.steps.partition_point(|own| own.order() <= step.order());
                self.steps.insert(at, step.clone());
            }
        }
        let counts = !is_conflict || record.step.is_none();
        if counts {
            self.traces_differ |= *self.trace.get_or_insert(record.trace) != record.trace;
        }
        counts
    }

    fn violations(&self) -> Vec<Violation> {
        let mut found = Vec::new();
        found.extend((!self.set_aside.is_empty()).then_some(Violation::ConflictingDuplicate));
        match (self.is_listed, self.steps.is_empty()) {
            (false, _) => found.push(Violation::UnknownOperation),
            (true, true) => found.push(Violation::MissingOperation),
            (true, false) => found.extend(lifecycle::check(&self.steps, self.traces_differ)),
        }
        found
    }

    /// How much longer to wait for what is absent, if at all.
    fn next_wait(
        &self,
        wait: Wait,
        violations: &[Violation],
        waits: &Waits,
    ) -> Option<(Wait, Duration)> {
        let is_running = violations.contains(&Violation::MissingTerminal);
        let is_listening =
            self.steps.iter().any(|step| step.phase == Phase::SubscriptionStateChanged);
        match wait {
            _ if violations.is_empty() || violations[0].is_contradiction() => None,
            Wait::Unsettled => Some((Wait::Settling, waits.settle)),
            Wait::Settling if is_running && is_listening => Some((Wait::Running, waits.open)),
            Wait::Settling if is_running => Some((Wait::Running, waits.silence)),
            Wait::Settling | Wait::Running => None,
        }
    }
}

pub fn time_out(key: &[u8], due: i64, waits: &Waits, findings: &mut Findings) {
    let Some(mut operation) = stored::get::<Operation>(key) else { return };
    let Some((_, wait)) = operation.waiting.take_if(|(own, _)| *own == due) else { return };
    let (violations, moment) = (operation.violations(), clock::current());
    if moment.now >= due
        && let Some((wait, length)) = operation.next_wait(wait, &violations, waits)
    {
        let (timer, due) = result::timer(key, length);
        state::set_timer(&timer, length);
        operation.waiting = Some((due, wait));
        return stored::put(key, &operation, UNTIL_CLOSED);
    }
    let verdict = match operation.has_overflowed {
        true => Verdict::overflowed(violations),
        false => Verdict::of(violations, due, operation.first_seen, waits),
    };
    let is_new = Judgement::revise(&mut operation.reported, verdict);
    if let Some(judgement) = operation.reported.as_ref().filter(|_| is_new || moment.reply_awaited)
    {
        judgement.report(Subject::Operation, &operation.id, None, findings);
    }
    // A request that may yet end is kept for as long as a subscription may last.
    let has_ended = operation.steps.last().is_some_and(|last| last.phase.is_terminal());
    stored::put(
        key,
        &operation,
        if has_ended { waits.retention } else { waits.retention + waits.open },
    );
}

fn key(id: &str) -> Vec<u8> {
    stored::key(TABLE, &short_digest(&[id.as_bytes()]))
}
