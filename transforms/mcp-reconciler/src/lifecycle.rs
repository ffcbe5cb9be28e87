//! The rules that one operation's events must keep.

use sealpipe_evidence::mcp::Phase;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    pub digest: [u8; 8],
    pub sequence: u64,
    pub phase: Phase,
    /// Of a backend effect's start or finish.
    pub effect: Option<[u8; 8]>,
}

impl Step {
    pub fn order(&self) -> (u64, u8, u8) {
        (self.sequence, self.phase.rank(), self.phase as u8)
    }
}

/// Stored by position, so add new ones at the end.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Violation {
    ConflictingDuplicate,
    MissingOperation,
    UnknownOperation,
    MultipleStarts,
    MultipleTerminals,
    SequenceConflict,
    TraceMismatch,
    PhaseOrder,
    MissingStart,
    MissingTerminal,
    SequenceGap,
    UnmatchedBackendEffect,
    TaskLeftOpen,
    SubscriptionLeftOpen,
}

impl Violation {
    pub fn code(self) -> &'static str {
        match self {
            Self::ConflictingDuplicate => "conflicting_duplicate",
            Self::MissingOperation => "missing_operation",
            Self::UnknownOperation => "unknown_operation",
            Self::MultipleStarts => "multiple_starts",
            Self::MultipleTerminals => "multiple_terminals",
            Self::SequenceConflict => "sequence_conflict",
            Self::TraceMismatch => "trace_mismatch",
            Self::PhaseOrder => "phase_order",
            Self::MissingStart => "missing_start",
            Self::MissingTerminal => "missing_terminal",
            Self::SequenceGap => "sequence_gap",
            Self::UnmatchedBackendEffect => "unmatched_backend_effect",
            Self::TaskLeftOpen => "task_left_open",
            Self::SubscriptionLeftOpen => "subscription_left_open",
        }
    }

    /// No record that is still to come could mend it.
    pub fn is_contradiction(self) -> bool {
        matches!(
            self,
            Self::ConflictingDuplicate
                | Self::MultipleStarts
                | Self::MultipleTerminals
                | Self::SequenceConflict
                | Self::TraceMismatch
                | Self::PhaseOrder
        )
    }
}

/// `steps` are in their [order](Step::order). Contradictions come first in the answer.
pub fn check(steps: &[Step], traces_differ: bool) -> impl Iterator<Item = Violation> + use<> {
    let starts = steps.iter().filter(|step| step.phase == Phase::RequestReceived).count();
    let terminals = steps.iter().filter(|step| step.phase.is_terminal()).count();
    let any_pair =
        |holds: fn(&Step, &Step) -> bool| steps.windows(2).any(|two| holds(&two[0], &two[1]));
    let has_gap = steps.first().is_some_and(|first| first.sequence != 1)
        || any_pair(|a, b| b.sequence - a.sequence > 1);
    [
        (starts > 1, Violation::MultipleStarts),
        (terminals > 1, Violation::MultipleTerminals),
        (any_pair(|a, b| a.sequence == b.sequence), Violation::SequenceConflict),
        (traces_differ, Violation::TraceMismatch),
        (any_pair(|a, b| a.phase.rank() > b.phase.rank()), Violation::PhaseOrder),
        (starts == 0, Violation::MissingStart),
        (terminals == 0, Violation::MissingTerminal),
        (has_gap, Violation::SequenceGap),
        (!effects_match(steps), Violation::UnmatchedBackendEffect),
    ]
    .into_iter()
    .filter_map(|(is_found, violation)| is_found.then_some(violation))
}

fn effects_match(steps: &[Step]) -> bool {
    let mut running = Vec::new();
    for step in steps {
        if step.phase == Phase::BackendEffectStarted {
            running.push(step.effect);
        } else if step.phase == Phase::BackendEffectFinished {
            let Some(at) = running.iter().rposition(|effect| *effect == step.effect) else {
                return false;
            };
            running.swap_remove(at);
        }
    }
    running.is_empty()
}
