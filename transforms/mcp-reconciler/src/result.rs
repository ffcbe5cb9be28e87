//! How sure the reconciler is of what it found, and the record that says so.

use std::time::Duration;

use sealpipe_detector::stored::{self, UNTIL_CLOSED};
use sealpipe_detector::{About, Findings};
use sealpipe_evidence::canary::{ControlStatus, FindingStatus};
use sealpipe_evidence::mcp::{CONTROL, ResultVersion};
use sealpipe_sdk::clock;
use serde::{Deserialize, Serialize};

use crate::Waits;
use crate::lifecycle::Violation;

/// Holds when a record was last declined for lack of room.
const LAST_DECLINED: &[u8] = b"f";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Operation,
    Task,
    Subscription,
    /// One that could not be used.
    Record,
}

/// Why a result is neither a pass nor a finding. Stored by position, so add new ones at the end.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Doubt {
    WaitCutShort,
    StateFull,
    TooManyEvents,
    Malformed,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    violations: Vec<Violation>,
    doubt: Option<Doubt>,
}

#[derive(Serialize, Deserialize)]
pub struct Judgement {
    revision: u32,
    verdict: Verdict,
}

#[derive(Serialize)]
struct LifecycleResult<'a> {
    schema_version: ResultVersion,
    control: &'static str,
    operation_id: &'a str,
    subject: Subject,
    subject_digest: Option<&'a str>,
    revision: u32,
    control_status: ControlStatus,
    finding_status: FindingStatus,
    reason: &'static str,
    violations: Vec<&'static str>,
}

impl Verdict {
    pub const COMPLETE: Self = Self { violations: Vec::new(), doubt: None };

    /// For a wait that was to end at `due`, about something that was first seen at `first_seen`.
    pub fn of(violations: Vec<Violation>, due: i64, first_seen: i64, waits: &Waits) -> Self {
        let may_have_begun = first_seen - waits.silence.as_micros() as i64;
        if violations.is_empty() {
            Self::COMPLETE
        } else if stored::get(LAST_DECLINED).is_some_and(|at: i64| at >= may_have_begun) {
            Self::doubted(violations, Doubt::StateFull)
        } else if clock::current().now < due {
            Self::doubted(violations, Doubt::WaitCutShort)
        } else {
            Self { violations, doubt: None }
        }
    }

    pub fn overflowed(violations: Vec<Violation>) -> Self {
        Self::doubted(violations, Doubt::TooManyEvents)
    }

    fn doubted(violations: Vec<Violation>, doubt: Doubt) -> Self {
        let is_certain = violations.iter().any(|violation| violation.is_contradiction());
        Self { violations, doubt: (!is_certain).then_some(doubt) }
    }

    fn describe(&self) -> (ControlStatus, FindingStatus, &'static str) {
        let unsure = |reason| (ControlStatus::InsufficientData, FindingStatus::Unknown, reason);
        match (self.doubt, self.violations.first()) {
            (None, None) => (ControlStatus::Pass, FindingStatus::NoFinding, "complete"),
            (None, Some(first)) => (ControlStatus::Fail, FindingStatus::Finding, first.code()),
            (Some(Doubt::WaitCutShort), first) => unsure(first.map_or("", |first| first.code())),
            (Some(Doubt::StateFull), _) => unsure("state_full"),
            (Some(Doubt::TooManyEvents), _) => unsure("too_many_events"),
            (Some(Doubt::Malformed), _) => {
                (ControlStatus::Error, FindingStatus::Unknown, "record_malformed")
            }
        }
    }
}

impl Judgement {
    /// False if the verdict is the one that stands.
    pub fn revise(standing: &mut Option<Self>, verdict: Verdict) -> bool {
        let is_new = standing.as_ref().is_none_or(|standing| standing.verdict != verdict);
        if is_new {
            let revision =
                standing.as_ref().map_or(1, |standing| standing.revision.saturating_add(1));
            *standing = Some(Self { revision, verdict });
        }
        is_new
    }

    pub fn report(
        &self,
        subject: Subject,
        operation_id: &str,
        subject_digest: Option<&str>,
        findings: &mut Findings,
    ) {
        let (control_status, finding_status, reason) = self.verdict.describe();
        let result = LifecycleResult {
            schema_version: ResultVersion::V1,
            control: CONTROL,
            operation_id,
            subject,
            subject_digest,
            revision: self.revision,
            control_status,
            finding_status,
            reason,
            violations: self.verdict.violations.iter().map(|violation| violation.code()).collect(),
        };
        let about = match subject {
            Subject::Record => findings.about("mcp_record", None),
            _ => About {
                event_type: "mcp_lifecycle".into(),
                event_id: None,
                subject_id: Some(subject_digest.unwrap_or(operation_id).into()),
            },
        };
        findings.report(reason, &result, &about);
    }
}

pub fn malformed(operation_id: Option<&str>, findings: &mut Findings) {
    unused(operation_id.unwrap_or_default(), Doubt::Malformed, findings);
}

pub fn declined(operation_id: &str, findings: &mut Findings) {
    stored::put(LAST_DECLINED, &findings.moment.now, UNTIL_CLOSED);
    unused(operation_id, Doubt::StateFull, findings);
}

fn unused(operation_id: &str, doubt: Doubt, findings: &mut Findings) {
    let verdict = Verdict::doubted(Vec::new(), doubt);
    Judgement { revision: 1, verdict }.report(Subject::Record, operation_id, None, findings);
}

/// A timer cannot be cancelled, so it carries its due time. That tells a stale one, and one that
/// fires early because the input has ended or a caller is waiting.
pub fn timer(key: &[u8], length: Duration) -> (Vec<u8>, i64) {
    let due = clock::current().now + length.as_micros() as i64;
    ([key, &due.to_le_bytes()].concat(), due)
}

pub fn split_timer(timer: &[u8]) -> Option<(&[u8], i64)> {
    timer.split_last_chunk().map(|(key, due)| (key, i64::from_le_bytes(*due)))
}
