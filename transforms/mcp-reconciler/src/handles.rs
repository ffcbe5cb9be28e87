//! Follows tasks and subscriptions, which can outlive the operation that opened them.
//!
//! - One that has ended stays ended, so the order of delivery does not matter.
//! - One that is left open is charged to the earliest operation that named it, and cleared if it ends after all.

use sealpipe_detector::Findings;
use sealpipe_detector::stored::{self, UNTIL_CLOSED};
use sealpipe_sdk::state;
use serde::{Deserialize, Serialize};

use crate::Waits;
use crate::lifecycle::Violation;
use crate::record::Mention;
use crate::result::{self, Judgement, Subject, Verdict};

const TABLE: u8 = b'h';

#[derive(Serialize, Deserialize)]
enum Handle {
    Open(Open),
    Ended,
}

#[derive(Serialize, Deserialize)]
struct Open {
    subject: Subject,
    id_digest: String,
    /// When the earliest operation named it, and that operation.
    opener: (String, String),
    first_seen: i64,
    due: i64,
    reported: Option<Judgement>,
}

impl Open {
    fn report(&mut self, verdict: Verdict, findings: &mut Findings) {
        Judgement::revise(&mut self.reported, verdict);
        if let Some(judgement) = &self.reported {
            judgement.report(self.subject, &self.opener.1, Some(&self.id_digest), findings);
        }
    }
}

pub fn note(mention: &Mention, operation_id: &str, waits: &Waits, findings: &mut Findings) {
    let (key, opener) =
        (stored::key(TABLE, &mention.key), (mention.observed_at.clone(), operation_id.into()));
    match (stored::get(&key), mention.has_ended) {
        (Some(Handle::Ended), _) => {}
        (known, true) => {
            if let Some(Handle::Open(mut open @ Open { reported: Some(_), .. })) = known {
                open.report(Verdict::COMPLETE, findings);
            }
            stored::put(&key, &Handle::Ended, waits.retention);
        }
        (Some(Handle::Open(open)), false) => {
            if open.reported.is_none() && opener < open.opener {
                stored::put(&key, &Handle::Open(Open { opener, ..open }), UNTIL_CLOSED);
            }
        }
        (None, false) => {
            let (timer, due) = result::timer(&key, waits.open);
            state::set_timer(&timer, waits.open);
            let (subject, id_digest) = (mention.subject, mention.id_digest.clone());
            let first_seen = findings.moment.now;
            let open = Open { subject, id_digest, opener, first_seen, due, reported: None };
            stored::put(&key, &Handle::Open(open), UNTIL_CLOSED);
        }
    }
}

pub fn time_out(key: &[u8], due: i64, waits: &Waits, findings: &mut Findings) {
    let Some(Handle::Open(mut open)) = stored::get(key) else { return };
    if open.due == due {
        let violation = match open.subject {
            Subject::Task => Violation::TaskLeftOpen,
            _ => Violation::SubscriptionLeftOpen,
        };
        open.report(Verdict::of(vec![violation], due, open.first_seen, waits), findings);
        stored::put(key, &Handle::Open(open), waits.retention + waits.open);
    }
}
