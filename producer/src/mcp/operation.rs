//! One request, from `request_received` to its terminal event.

use std::collections::BTreeMap;
use std::io;
use std::sync::Mutex;
use std::time::Instant;

use sealpipe_evidence::Digest;
use sealpipe_evidence::mcp::{
    BudgetState, Context, DisableGeneration, EventVersion, Outcome, Phase, PolicyDecision,
    SecurityEvent, Transition,
};
use serde::Serialize;

use super::journal::lock;
use super::telemetry::now;
use super::{Alert, Telemetry, Unwritten};
use crate::sha256;

const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;
const AUDIT_UNAVAILABLE: &str = "audit_unavailable";

/// All are optional. The four ids are recorded as keyed digests.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fields<'a> {
    pub task_id: Option<&'a str>,
    /// Give each subscription an id that no other has had.
    pub subscription_id: Option<&'a str>,
    pub budget_reservation_id: Option<&'a str>,
    pub backend_effect_id: Option<&'a str>,
    pub policy_version: Option<&'a str>,
    pub policy_decision: PolicyDecision,
    pub budget_state: BudgetState,
    pub disable_generations: &'a [DisableGeneration<'a>],
    pub outcome: Outcome,
    /// A kind of error, never its message.
    pub error_class: Option<&'a str>,
    pub duration_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the audit event that the policy requires could not be made durable")]
    Blocked,
    #[error("{0}")]
    Misuse(&'static str),
}

/// Threads may share it, for effects that overlap.
pub struct Operation {
    telemetry: Telemetry,
    context: Context,
    started: Instant,
    progress: Mutex<Progress>,
    has_ended: bool,
}

#[derive(Default)]
struct Progress {
    /// How many events have followed the first.
    later: u64,
    /// By transition key: the digest of what it said, and whether it was let through.
    emitted: BTreeMap<String, (Digest, Result<(), Refusal>)>,
}

/// The fields are in canonical order.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Identity<'a> {
    operation_id: &'a str,
    phase: Phase,
    transition_key: &'a str,
}

impl Operation {
    pub(super) fn begin(
        telemetry: Telemetry,
        context: Context,
        is_required: bool,
    ) -> Result<Self, Refusal> {
        let (started, progress) = (Instant::now(), Mutex::default());
        let operation = Self { telemetry, context, started, progress, has_ended: false };
        let start =
            operation.transition(Phase::RequestReceived, "request_received", Fields::default());
        match operation.record(&mut 0, &start, is_required) {
            Ok(()) => Ok(operation),
            Err(refusal) => {
                operation.fail(Outcome::Denied, AUDIT_UNAVAILABLE);
                Err(refusal)
            }
        }
    }

    pub fn id(&self) -> &str {
        &self.context.operation_id
    }

    /// Emits any phase between the first and the last. `key` names the transition within the
    /// operation, and is recorded as it is. The same call again writes nothing and has the same result.
    pub fn emit(&self, phase: Phase, key: &str, fields: Fields<'_>) -> Result<(), Refusal> {
        if phase == Phase::RequestReceived || phase.is_terminal() {
            return Err(
                self.misuse("an operation starts with `begin`, and ends with `finish` or `fail`")
            );
        }
        let transition = self.transition(phase, key, fields);
        let content = sha256(&serde_json::to_vec(&transition).expect("a transition serialises"));
        let mut progress = lock(&self.progress);
        match progress.emitted.get(&transition.transition_key) {
            Some((earlier, result)) if *earlier == content => return *result,
            Some(_) => {
                return Err(self.misuse("a transition key was used for two different events"));
            }
            None => {}
        }
        let result = self.record(&mut progress.later, &transition, self.telemetry.requires(phase));
        if result.is_err() && phase == Phase::BackendEffectStarted {
            // The start may yet be written, and must not stand for an effect that never ran.
            let (outcome, error_class) = (Outcome::Denied, Some(AUDIT_UNAVAILABLE));
            let fields = Fields { outcome, error_class, ..fields };
            let end = self.transition(Phase::BackendEffectFinished, key, fields);
            self.record(&mut progress.later, &end, false)?;
        }
        progress.emitted.insert(transition.transition_key, (content, result));
        result
    }

    /// Runs an effect between its two events. It does not run if the first is required and not durable.
    pub fn effect<T, E>(
        &self,
        id: &str,
        run: impl FnOnce() -> Result<T, E>,
    ) -> Result<Result<T, E>, Refusal> {
        let (fields, key) =
            (Fields { backend_effect_id: Some(id), ..Fields::default() }, crate::random_id());
        self.emit(Phase::BackendEffectStarted, &format!("{key}_started"), fields)?;
        let (started, result) = (Instant::now(), run());
        let outcome = if result.is_ok() { Outcome::Completed } else { Outcome::Failed };
        let fields = Fields { outcome, duration_ms: Some(millis_since(started)), ..fields };
        self.emit(Phase::BackendEffectFinished, &format!("{key}_finished"), fields)?;
        Ok(result)
    }

    /// Emits `response_finished`. The duration is filled in.
    pub fn finish(mut self, outcome: Outcome, fields: Fields<'_>) {
        self.end(Phase::ResponseFinished, Fields { outcome, ..fields });
    }

    /// Emits `request_failed`.
    pub fn fail(self, outcome: Outcome, error_class: &str) {
        self.fail_with(outcome, Fields { error_class: Some(error_class), ..Fields::default() });
    }

    /// As [`Self::fail`], for a failure that also settles a budget, say.
    pub fn fail_with(mut self, outcome: Outcome, fields: Fields<'_>) {
        self.end(Phase::RequestFailed, Fields { outcome, ..fields });
    }

    fn end(&mut self, phase: Phase, fields: Fields<'_>) {
        self.has_ended = true;
        let duration_ms = fields.duration_ms.or(Some(millis_since(self.started)));
        let end = self.transition(phase, "request_terminal", Fields { duration_ms, ..fields });
        let _ = self.record(&mut lock(&self.progress).later, &end, false); // Only a required one fails.
    }

    fn transition<'a>(&self, phase: Phase, key: &str, fields: Fields<'a>) -> Transition<'a> {
        let telemetry = &self.telemetry;
        let digest = |label, id: Option<&str>| id.map(|id| telemetry.key().of_text(label, id));
        let valid = fields.disable_generations.iter().copied().filter(is_valid);
        let disable_generations: Vec<_> =
            valid.take(telemetry.0.policy.rules.max_disable_targets).collect();
        if disable_generations.len() < fields.disable_generations.len() {
            self.misuse("disable generations that are invalid, or too many, were left out");
        }
        Transition {
            phase,
            transition_key: telemetry.bounded(key),
            task_id_digest: digest("task", fields.task_id),
            subscription_id_digest: digest("subscription", fields.subscription_id),
            policy_version: fields.policy_version.map(|text| telemetry.bounded(text)),
            policy_decision: fields.policy_decision,
            budget_reservation_digest: digest("budget_reservation", fields.budget_reservation_id),
            budget_state: fields.budget_state,
            disable_generations,
            backend_effect_digest: digest("backend_effect", fields.backend_effect_id),
            outcome: fields.outcome,
            error_class: fields.error_class.map(|text| telemetry.bounded(text)),
            duration_ms: fields.duration_ms.map(|millis| millis.min(MAX_SAFE_INTEGER)),
        }
    }

    /// An event that is dropped keeps its number, so the gap shows.
    fn record(
        &self,
        later: &mut u64,
        transition: &Transition<'_>,
        is_required: bool,
    ) -> Result<(), Refusal> {
        let (shared, Transition { phase, transition_key, .. }) = (&self.telemetry.0, transition);
        *later += u64::from(*phase != Phase::RequestReceived);
        let identity = Identity { operation_id: self.id(), phase: *phase, transition_key };
        let event = SecurityEvent {
            schema_version: EventVersion::V1,
            event_id: shared.key.of_ordered("event_id", &identity),
            observed_at: now(),
            sequence: *later + 1,
            context: &self.context,
            transition,
        };
        let mut line = Vec::with_capacity(1536);
        serde_json::to_writer(&mut line, &event).expect("an event serialises");
        line.push(b'\n');
        let appended = shared.spool.append(&line);
        let is_lost = matches!(appended, Err(Unwritten::Dropped(_)));
        match appended {
            Ok(()) => lock(&shared.health).written += 1,
            Err(fault) => self.telemetry.raise(Alert::Unwritten(fault)),
        }
        let durable = match (is_required, is_lost) {
            (false, _) => Ok(()),
            (true, true) => Err(io::Error::other("it was dropped")),
            (true, false) => shared.spool.sync(),
        };
        durable.map_err(|cause| {
            self.telemetry.raise(Alert::Blocked(cause));
            Refusal::Blocked
        })
    }

    fn misuse(&self, problem: &'static str) -> Refusal {
        self.telemetry.raise(Alert::Rejected(problem));
        Refusal::Misuse(problem)
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if !self.has_ended {
            let (outcome, class) = match std::thread::panicking() {
                true => (Outcome::Failed, "panic"),
                false => (Outcome::Unknown, "abandoned"),
            };
            let fields = Fields { outcome, error_class: Some(class), ..Fields::default() };
            self.end(Phase::RequestFailed, fields);
        }
    }
}

fn is_valid(DisableGeneration { kind, generation }: &DisableGeneration<'_>) -> bool {
    kind.len() <= 64
        && kind.starts_with(|first: char| first.is_ascii_lowercase())
        && kind.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && (1..=MAX_SAFE_INTEGER).contains(generation)
}

fn millis_since(start: Instant) -> u64 {
    (start.elapsed().as_secs_f64() * 1000.0).round() as u64
}
