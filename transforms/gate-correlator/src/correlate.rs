//! Puts each admitted decision in its windows once, and remembers what came of it.
//!
//! - The same token again gets its stored judgement. Its `event_id` on another token is refused.
//! - A canary finding weighs once for a request, at the time of that request's first decision,
//!   whichever of the two comes first.

use sealpipe_detector::stored::{Short, short_digest, shorten};
use sealpipe_evidence::Digest;
use sealpipe_evidence::gate::Verdict;
use sealpipe_sdk::state;
use serde::{Deserialize, Serialize};

use crate::marks::{Kind, Mark};
use crate::result::{Cause, Judgement, Names, Outcome};
use crate::settings::Settings;
use crate::table::{Key, Table};
use crate::token::Decision;
use crate::window::{Arrival, Assessment, Windows};

const EVENTS: u8 = b'e';
const REQUESTS: u8 = b'r';

#[expect(clippy::large_enum_variant, reason = "nearly all are of the large kind")]
pub enum Work {
    Decision(Admitted),
    /// The id of the request that a canary finding is about.
    Canary(Short),
}

/// A decision that is authentic, fresh and covered by the policy.
pub struct Admitted {
    pub decision: Decision,
    received_at: Option<i64>,
    kind: Kind,
    identity: Identity,
    /// The prompt's window, and the identity as one of its variants.
    campaign: Option<(u128, Kind)>,
}

/// The windows of a session and its user.
#[derive(Clone, Copy)]
struct Identity {
    session: u128,
    user: Option<u128>,
}

#[derive(Serialize, Deserialize)]
struct Handled {
    token: Short,
    receipt: i64,
    judgement: Judgement,
}

#[derive(Default, Serialize, Deserialize)]
struct Request {
    decision: Option<Decided>,
    has_canary_finding: bool,
    /// Of a finding that came after the decision, and so has a result of its own.
    judgement: Option<Judgement>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Decided {
    names: Names,
    event_id: Short,
    observed_at: i64,
    receipt: i64,
}

pub struct Correlation<'a> {
    settings: &'a Settings,
    is_full: bool,
    events: Table<Option<Handled>>,
    requests: Table<Request>,
    identities: Windows<'a>,
    campaigns: Option<Windows<'a>>,
}

impl Work {
    pub fn new(decision: Decision, received_at: Option<i64>, settings: &Settings) -> Self {
        let identity = Identity::of(&decision.names);
        let prompt = || subject("prompt", &decision.normalized_hash);
        let variant = |digest: u128| Kind::Variant((digest as u64).to_le_bytes());
        let kind = match decision.verdict {
            Verdict::Allow => Kind::Allowed,
            Verdict::Deny => Kind::Denied,
            Verdict::SoftFlag => variant(prompt()),
        };
        let campaign = (settings.campaigns.is_some()
            && (kind != Kind::Allowed || settings.campaigns_include_allowed))
            .then(|| (prompt(), variant(identity.user.unwrap_or(identity.session))));
        Self::Decision(Admitted { decision, received_at, kind, identity, campaign })
    }
}

impl Identity {
    fn of(names: &Names) -> Self {
        Self {
            session: subject("session", names.session_id.as_bytes()),
            user: names.user_id.as_ref().map(|user| subject("user", user.as_bytes())),
        }
    }

    fn subjects(self) -> impl Iterator<Item = u128> + Clone {
        std::iter::once(self.session).chain(self.user)
    }
}

impl<'a> Correlation<'a> {
    /// Reads ahead what this work will need, in a few requests whatever its size.
    pub fn load<'w>(settings: &'a Settings, work: impl Iterator<Item = &'w Work> + Clone) -> Self {
        let windows = |rules| Windows::new(rules, settings.retention);
        let mut all = Self {
            settings,
            is_full: state::is_full(),
            events: Table::new(EVENTS),
            requests: Table::new(REQUESTS),
            identities: windows(&settings.identities),
            campaigns: settings.campaigns.as_ref().map(windows),
        };
        let admitted = work.clone().filter_map(|work| match work {
            Work::Decision(admitted) => Some(admitted),
            Work::Canary(_) => None,
        });
        all.events.load(admitted.clone().map(|one| key(one.decision.event_id)));
        all.identities.load(admitted.clone().flat_map(|one| {
            one.identity.subjects().map(|subject| (subject, one.decision.observed_at, one.kind))
        }));
        if let Some(campaigns) = &mut all.campaigns {
            campaigns.load(admitted.filter_map(|one| {
                one.campaign.map(|(prompt, sender)| (prompt, one.decision.observed_at, sender))
            }));
        }
        if settings.weighs_canaries() {
            all.requests.load(work.map(|work| match work {
                Work::Decision(admitted) => key(admitted.decision.request_id),
                Work::Canary(request_id) => key(*request_id),
            }));
        }
        all
    }

    pub fn decide(&mut self, admitted: &Admitted, token: Digest) -> Judgement {
        let Admitted { ref decision, received_at, kind, identity, campaign } = *admitted;
        let (at, event_id, token) = (decision.observed_at, decision.event_id, shorten(token));
        let (settings, receipt) = (self.settings, received_at.unwrap_or(at));
        let bare = |outcome| Judgement::new(outcome, received_at, settings.policy_sha256);
        let mut sequence = receipt;
        if let Some(earlier) = self.events.peek(key(event_id)) {
            if earlier.token == token {
                return earlier.judgement.clone();
            }
            sequence = sequence.max(earlier.judgement.sequence + 1);
            if receipt <= earlier.receipt + settings.identities.idle_limit {
                return Judgement { sequence, ..bare(Outcome::Refused(Cause::EventIdConflict)) };
            }
        }
        if self.is_full {
            return bare(Outcome::StateFull);
        }

        sequence = sequence.max(self.next_sequence(identity));
        let campaign = self.campaigns.as_mut().zip(campaign).map(|(windows, (prompt, sender))| {
            sequence = sequence.max(windows.sequence(prompt) + 1);
            let mark = Mark { at, event_id, kind: sender, code: None };
            (windows.add(prompt, &mark, Arrival { receipt, sequence }), decision.normalized_hash)
        });
        let arrival = Arrival { receipt, sequence };
        if settings.weighs_canaries() && self.note_request(decision, receipt) {
            self.add(identity, &Mark { at, event_id, kind: Kind::Canary, code: None }, arrival);
        }
        let code = decision.policy_code.as_ref().filter(|_| kind != Kind::Allowed).cloned();
        let (session, user) = self.add(identity, &Mark { at, event_id, kind, code }, arrival);
        let outcome = Outcome::of(session, user, campaign, settings.identities.minimum);
        let judgement = Judgement { sequence, ..bare(outcome) };
        *self.events.edit(key(event_id)) =
            Some(Handled { token, receipt, judgement: judgement.clone() });
        judgement
    }

    /// `None` if the request's decision has yet to come, in which case its result will hold the weight.
    pub fn weigh_canary(&mut self, request_id: Short) -> Option<(Names, Judgement)> {
        let settings = self.settings;
        let bare = |outcome| Judgement::new(outcome, None, settings.policy_sha256);
        let request = self.requests.peek(key(request_id));
        let decided = request.decision.clone();
        if request.has_canary_finding {
            return decided.map(|decided| decided.names).zip(request.judgement.clone());
        }
        if self.is_full {
            let names = decided.map(|decided| decided.names).unwrap_or_default();
            return Some((names, bare(Outcome::StateFull)));
        }
        self.requests.edit(key(request_id)).has_canary_finding = true;
        let Decided { names, event_id, observed_at: at, receipt } = decided?;
        let identity = Identity::of(&names);
        let sequence = self.next_sequence(identity);
        let mark = Mark { at, event_id, kind: Kind::Canary, code: None };
        let (session, user) = self.add(identity, &mark, Arrival { receipt, sequence });
        let outcome = Outcome::of(session, user, None, settings.identities.minimum);
        let judgement = Judgement { sequence, ..bare(outcome) };
        self.requests.edit(key(request_id)).judgement = Some(judgement.clone());
        Some((names, judgement))
    }

    pub fn save(self) {
        self.events.save(self.settings.retention, |_| {});
        self.requests.save(self.settings.retention, |_| {});
        self.identities.save();
        self.campaigns.into_iter().for_each(Windows::save);
    }

    /// True if this is the request's first decision, and a canary finding was waiting for it.
    fn note_request(&mut self, decision: &Decision, receipt: i64) -> bool {
        if self.requests.peek(key(decision.request_id)).decision.is_some() {
            return false;
        }
        let Decision { event_id, observed_at, .. } = *decision;
        let request = self.requests.edit(key(decision.request_id));
        request.decision =
            Some(Decided { names: decision.names.clone(), event_id, observed_at, receipt });
        request.has_canary_finding
    }

    fn next_sequence(&mut self, identity: Identity) -> i64 {
        identity.subjects().map(|subject| self.identities.sequence(subject)).fold(0, i64::max) + 1
    }

    fn add(
        &mut self,
        identity: Identity,
        mark: &Mark,
        arrival: Arrival,
    ) -> (Assessment, Assessment) {
        let mut add = |subject| self.identities.add(subject, mark, arrival);
        (add(identity.session), identity.user.map(add).unwrap_or_default())
    }
}

fn subject(scope: &str, id: &[u8]) -> u128 {
    u128::from_be_bytes(short_digest(&[scope.as_bytes(), id]))
}

fn key(uuid: Short) -> Key {
    (u128::from_be_bytes(uuid), 0)
}
