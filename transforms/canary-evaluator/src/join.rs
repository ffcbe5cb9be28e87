//! Pairs each issued challenge with its response, whichever comes first.

use std::time::Duration;

use sealpipe_detector::stored::{self, Short, UNTIL_CLOSED, shorten};
use sealpipe_detector::{Findings, Judged};
use sealpipe_evidence::Digest;
use sealpipe_sdk::state;
use serde::{Deserialize, Serialize};

use crate::outcome::{Outcome, Subject};

const JOINS: u8 = b'j';
const FIRST_USES: u8 = b'u';

pub struct Joins {
    pub wait: Duration,
    pub retention: Duration,
}

#[derive(Default, Serialize, Deserialize)]
struct Join {
    is_issued: bool,
    is_answered: bool,
    waiting: Option<Waiting>,
}

/// The first of the two events, while the other has not come.
#[derive(Serialize, Deserialize)]
struct Waiting {
    subject: Subject,
    if_joined: Option<Outcome>,
    if_alone: Outcome,
}

impl Joins {
    /// Whether another response used this value first, under whatever request.
    pub fn is_reuse(&self, value_sha256: Digest, response: Digest) -> bool {
        let key = stored::key(FIRST_USES, &shorten(value_sha256));
        let first: Option<Short> = stored::get(&key);
        if first.is_none() {
            stored::put(&key, &shorten(response), self.retention);
        }
        first.is_some_and(|first| first != shorten(response))
    }

    pub fn issued(
        &self,
        challenge: Digest,
        subject: Subject,
        if_alone: Outcome,
        life: Duration,
        findings: &mut Findings,
    ) -> Judged {
        let (key, mut join) = load(challenge);
        if join.is_issued {
            return Judged::Final;
        }
        join.is_issued = true;
        if let Some(Waiting { subject, if_joined: Some(outcome), .. }) = join.waiting.take() {
            subject.report(outcome, findings);
            findings.settle(&subject.about);
        } else if !join.is_answered {
            join.waiting = Some(Waiting { subject, if_joined: None, if_alone });
            state::set_timer(&key, life + self.wait);
        }
        self.save(&key, &join);
        Judged::Final
    }

    pub fn answered(
        &self,
        challenge: Digest,
        subject: Subject,
        outcome: Outcome,
        findings: &mut Findings,
    ) -> Judged {
        let (key, mut join) = load(challenge);
        join.is_answered = true;
        let needs_issue = !join.is_issued && outcome != Outcome::NotApplicable;
        let is_put_off = needs_issue && outcome == Outcome::Matched;
        if !is_put_off {
            subject.report(outcome, findings);
        }
        if !needs_issue {
            join.waiting = None;
        } else {
            // A value passes only once, so a pass never takes the place of another response's pass.
            if is_put_off || join.waiting.is_none() {
                join.waiting = Some(Waiting {
                    subject,
                    if_joined: is_put_off.then_some(outcome),
                    if_alone: Outcome::NeverIssued,
                });
            }
            findings.postpone(&key, self.wait);
        }
        self.save(&key, &join);
        if is_put_off { Judged::Provisional } else { Judged::Final }
    }

    pub fn close(&self, key: &[u8], findings: &mut Findings) {
        let mut join: Join = stored::get(key).unwrap_or_default();
        if let Some(Waiting { subject, if_alone, .. }) = join.waiting.take() {
            subject.report(if_alone, findings);
            self.save(key, &join);
        }
    }

    fn save(&self, key: &[u8], join: &Join) {
        stored::put(key, join, if join.waiting.is_some() { UNTIL_CLOSED } else { self.retention });
    }
}

fn load(challenge: Digest) -> (Vec<u8>, Join) {
    let key = stored::key(JOINS, &shorten(challenge));
    let join = stored::get(&key).unwrap_or_default();
    (key, join)
}
