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
pub struct Tally(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    skipped: BTreeMap<Skip, u64>,
    is_unfinished: bool,
}

impl Tally {
    /// `place` is a file and a line.
    pub(super) fn skip(&self, why: Skip, place: impl fmt::Display) {
        if why.is_problem() {
            tracing::warn!("{place}: skipped: {}", why.words());
        }
        *self.counts().skipped.entry(why).or_default() += 1;
    }

    pub(super) fn leave_unfinished(&self) {
        self.counts().is_unfinished = true;
    }

    /// Whether an event that was kept has not been fed through.
    pub fn has_problems(&self) -> bool {
        let counts = self.counts();
        counts.is_unfinished || counts.skipped.keys().any(|why| why.is_problem())
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = self.counts();
        for (why, count) in &counts.skipped {
            writeln!(f, "skipped, {} {count}", why.words())?;
        }
        if counts.is_unfinished {
            writeln!(f, "the replay did not finish; run it again for the rest")?;
        }
        Ok(())
    }
}
