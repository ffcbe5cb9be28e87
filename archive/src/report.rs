//! What verification found.

use std::fmt;

use serde::Serialize;

use crate::Head;

/// Faults beyond these are only counted.
const MAX_LISTED: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum FaultKind {
    Altered,
    Missing,
    Reordered,
    Foreign,
    Forked,
    Extra,
    CutTail,
    DeleteMarker,
    Overwritten,
    Unlocked,
    MissingEvidence,
    AlteredEvidence,
    MutableEvidence,
    UnresolvedEvidence,
    OrphanedEvidence,
    MissingCustody,
    CrossCase,
    ConflictingEvent,
}

impl FaultKind {
    pub fn code(self) -> &'static str {
        match self {
            Self::Altered => "altered",
            Self::Missing => "missing",
            Self::Reordered => "reordered",
            Self::Foreign => "foreign",
            Self::Forked => "forked",
            Self::Extra => "extra",
            Self::CutTail => "cut_tail",
            Self::DeleteMarker => "delete_marker",
            Self::Overwritten => "overwritten",
            Self::Unlocked => "unlocked",
            Self::MissingEvidence => "missing_evidence",
            Self::AlteredEvidence => "altered_evidence",
            Self::MutableEvidence => "mutable_evidence",
            Self::UnresolvedEvidence => "unresolved_evidence",
            Self::OrphanedEvidence => "orphaned_evidence",
            Self::MissingCustody => "missing_custody",
            Self::CrossCase => "cross_case",
            Self::ConflictingEvent => "conflicting_event",
        }
    }
}

impl From<FaultKind> for &str {
    fn from(kind: FaultKind) -> Self {
        kind.code()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fault {
    pub kind: FaultKind,
    /// An object's key, or an event's id.
    pub subject: String,
    pub problem: String,
}

/// Keys and ids are anyone's text, so they are escaped.
impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}: {}", self.kind.code(), self.subject.escape_debug(), self.problem)
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// The last manifest that is the archive's own and in its place.
    pub head: Option<Head>,
    /// These two count only what verified.
    pub segments: u64,
    pub events: u64,
    /// Segments that are gone, and whose retention had ended.
    pub expired_segments: u64,
    /// Segments that a COMPLIANCE lock protects now. A folder has none.
    pub locked_segments: u64,
    /// A last segment that is authentic and has no manifest yet. Its events are not counted.
    pub unfinished_segment: Option<u64>,
    pub fault_count: u64,
    /// The first thousand.
    pub faults: Vec<Fault>,
}

impl Report {
    pub fn is_intact(&self) -> bool {
        self.fault_count == 0
    }

    pub(crate) fn add(
        &mut self,
        kind: FaultKind,
        subject: impl Into<String>,
        problem: impl Into<String>,
    ) {
        self.fault_count += 1;
        if self.faults.len() < MAX_LISTED {
            self.faults.push(Fault { kind, subject: subject.into(), problem: problem.into() });
        }
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        self.fault_count += other.fault_count;
        self.faults.extend(other.faults);
        self.faults.truncate(MAX_LISTED);
    }
}
