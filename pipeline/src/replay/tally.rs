//! What became of each record of a replay.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Why a record was left out. Those from `Malformed` on need the operator's attention.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    NotSelected,
    AlreadyReplayed,
    NoEvent,
    Withheld,
    Malformed,
    NoKey,
    Damaged,
    NotAuthentic,
    UnknownComponent,
    Moved,
    StillTooLarge,
}

impl Skip {
    fn is_problem(self) -> bool {
        self >= Self::Malformed
    }

    fn words(self) -> &'static str {
        match self {
            Self::NotSelected => "not selected",
            Self::AlreadyReplayed => "already replayed",
            Self::NoEvent => "a report with no event",
            Self::Withheld => "its bytes were not kept",
            Self::Malformed => "not in the expected format",
            Self::NoKey => "no --identity opens it",
            Self::Damaged => "its bytes are missing or damaged",
            Self::NotAuthentic => "changed, or from another data_dir",
            Self::UnknownComponent => "its component is not in the config",
            Self::Moved => "its component has moved past a redactor",
            Self::StillTooLarge => "still over the size limit",
        }
    }
}

#[derive(Clone, Default)]
pub struct Tally(Arc<Mutex<BTreeMap<Skip, u64>>>);

impl Tally {
    /// `place` is a file and a line.
    pub(super) fn skip(&self, why: Skip, place: impl fmt::Display) {
        if why.is_problem() {
            tracing::warn!("{place}: skipped: {}", why.words());
        }
        *self.counts().entry(why).or_default() += 1;
    }

    /// Whether a record that held an event could not be used.
    pub fn has_problems(&self) -> bool {
        self.counts().keys().any(|why| why.is_problem())
    }

    fn counts(&self) -> MutexGuard<'_, BTreeMap<Skip, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts()
            .iter()
            .try_for_each(|(why, count)| writeln!(f, "skipped, {} {count}", why.words()))
    }
}
