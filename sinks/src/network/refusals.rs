//! Tells a bad event from a service that refuses everything.
//!
//! A refusal alone proves nothing, since a wrong index name draws a 400 just as a bad event does.
//! An event is to blame once it has been refused, the service has then accepted a later request,
//! and the event has been refused again on its own.
//!
//! On a quiet stream no later request may come. So a few events are blamed without that proof
//! after two seconds of tries, if the service did work earlier in this run.

use std::time::{Duration, Instant};

/// How many events may be blamed without proof between two acceptances.
const DEFAULT_ALLOWANCE: usize = 4;
/// The same, where the protocol says that a refusal is final.
const FINAL_REFUSALS: usize = 16;
const TRIES_WITHOUT_PROOF: u32 = 3;
pub const WAIT_FOR_PROOF: Duration = Duration::from_secs(2);
/// More than it takes to narrow the largest request down to one event, on several connections.
const HOPELESS_REFUSALS: usize = 64;

/// Requests are numbered in the order of sending.
pub type RequestNumber = u64;

/// The history of events that have been refused.
#[derive(Clone, Copy)]
pub struct Suspicion {
    /// The last request sent before their first refusal was known.
    since: RequestNumber,
    pub first_refused: Instant,
    /// How often the event has been refused on its own.
    pub alone: u32,
}

/// What was known when a request was sent.
#[derive(Clone, Copy)]
pub struct Attempt {
    number: RequestNumber,
    last_accepted: RequestNumber,
}

pub struct Refusals {
    last_sent: RequestNumber,
    last_accepted: RequestNumber,
    /// Refused requests since the last acceptance or proven refusal.
    in_a_row: usize,
    allowance: usize,
    final_refusals: usize,
    configured: Option<usize>,
}

impl Refusals {
    /// An allowance that the config sets holds from the start, and at the first refusal.
    pub fn new(allowance: Option<usize>) -> Self {
        Self {
            last_sent: 0,
            last_accepted: 0,
            in_a_row: 0,
            allowance: allowance.unwrap_or(0),
            final_refusals: 0,
            configured: allowance,
        }
    }

    pub fn attempt(&mut self) -> Attempt {
        self.last_sent += 1;
        Attempt { number: self.last_sent, last_accepted: self.last_accepted }
    }

    pub fn accepted(&mut self, attempt: Attempt) {
        self.last_accepted = self.last_accepted.max(attempt.number);
        self.final_refusals = 0;
        (self.in_a_row, self.allowance) = (0, self.configured.unwrap_or(DEFAULT_ALLOWANCE));
    }

    /// Notes the refusal of a request that held this many events.
    pub fn refused(&mut self, earlier: Option<Suspicion>, events: usize) -> Suspicion {
        self.in_a_row += 1;
        let first = Suspicion { since: self.last_sent, first_refused: Instant::now(), alone: 0 };
        let suspicion = earlier.unwrap_or(first);
        Suspicion { alone: suspicion.alone.saturating_add((events == 1).into()), ..suspicion }
    }

    /// Whether to reject an event that was just refused alone, while `others` are unsettled.
    pub fn blames(&mut self, suspicion: Suspicion, attempt: Attempt, others: usize) -> bool {
        let is_proven = attempt.last_accepted > suspicion.since;
        let is_allowed = match self.configured {
            Some(_) => self.allowance > 0,
            None => {
                others < self.allowance
                    && suspicion.alone >= TRIES_WITHOUT_PROOF
                    && suspicion.first_refused.elapsed() >= WAIT_FOR_PROOF
            }
        };
        if !is_proven && !is_allowed {
            return false;
        }
        self.allowance -= usize::from(!is_proven);
        self.in_a_row = 0;
        true
    }

    /// Whether to reject an event at its first final refusal. A long run of those is no longer believed.
    pub fn takes_its_word(&mut self) -> bool {
        self.final_refusals = self.final_refusals.saturating_add(1);
        self.configured.is_none() && self.final_refusals <= FINAL_REFUSALS
    }

    /// Whether another try at once could teach nothing.
    pub fn calls_for_a_pause(&self, suspicion: Suspicion) -> bool {
        self.last_accepted <= suspicion.since && (suspicion.alone > 1 || self.is_hopeless())
    }

    /// Whether the service seems to refuse everything.
    fn is_hopeless(&self) -> bool {
        self.in_a_row >= HOPELESS_REFUSALS
    }
}
