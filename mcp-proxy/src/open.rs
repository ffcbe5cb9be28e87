//! The requests and subscriptions that have begun and not ended.
//!
//! There are at most [`MAX_OPEN`] of each. One more pushes out the oldest, and traffic is not affected.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Instant;

use sealpipe_evidence::Digest;
use sealpipe_producer::mcp::{Caller, Fields, Operation, Outcome, Phase, PolicyDecision};

pub const MAX_OPEN: usize = 8192;
const DIGESTS: RangeInclusive<Digest> = Digest([0; 32])..=Digest([u8::MAX; 32]);

/// Within one of these, JSON-RPC ids mean something.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// By its id's digest.
    Session(Digest),
    /// A process's stdio, or one HTTP request that has no session.
    Channel(u64),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Client,
    Server,
}

/// How a request ends when no answer says so.
#[derive(Clone)]
pub struct Ending(pub Outcome, pub Cow<'static, str>);

impl Ending {
    pub const CANCELLED: Self = Self::new(Outcome::Cancelled, "cancelled");
    pub const CLIENT_DISCONNECTED: Self = Self::new(Outcome::Cancelled, "client_disconnected");
    pub const SESSION_ENDED: Self = Self::new(Outcome::Cancelled, "session_ended");
    pub const SERVER_EXITED: Self = Self::new(Outcome::Failed, "server_exited");
    pub const SERVER_DISCONNECTED: Self = Self::new(Outcome::Failed, "server_disconnected");
    pub const SERVER_UNREACHABLE: Self = Self::new(Outcome::Failed, "server_unreachable");
    pub const NO_RESPONSE: Self = Self::new(Outcome::Unknown, "no_response");
    pub const PROXY_STOPPED: Self = Self::new(Outcome::Unknown, "proxy_stopped");
    const TOO_MANY_OPEN: Self = Self::new(Outcome::Unknown, "too_many_open");

    pub const fn new(outcome: Outcome, class: &'static str) -> Self {
        Self(outcome, Cow::Borrowed(class))
    }
}

/// What a request's answer will mean.
pub enum Intent {
    Listen {
        is_granted: bool,
    },
    /// These two hold the URI's digest.
    Subscribe(Digest),
    Unsubscribe(Digest),
    TaskResult(String),
    OtherTaskRequest,
    Other,
}

pub struct Pending {
    pub operation: Operation,
    pub caller: Caller,
    pub intent: Intent,
    /// The one on which its answer is expected. `None` if any in its scope will do.
    pub channel: Option<u64>,
    pub is_cancelled: bool,
    /// When it is given up, and as what.
    pub deadline: Option<(Instant, Ending)>,
}

impl Pending {
    pub fn fail(self, ending: &Ending) {
        let Ending(outcome, class) = if self.is_cancelled { &Ending::CANCELLED } else { ending };
        if *outcome == Outcome::Denied {
            let fields = Fields {
                policy_decision: PolicyDecision::Deny,
                outcome: *outcome,
                ..Fields::default()
            };
            note(&self.operation, Phase::AdmissionDecided, "admission", fields);
        }
        self.stop_listening(if *outcome == Outcome::Unknown {
            Outcome::Cancelled
        } else {
            *outcome
        });
        self.operation.fail(*outcome, class);
    }

    pub fn stop_listening(&self, outcome: Outcome) {
        if matches!(self.intent, Intent::Listen { is_granted: true }) {
            note_subscription(&self.operation, self.operation.id(), outcome);
        }
    }
}

/// The proxy reports what has happened already, so a refusal, which raises its own alert, stops nothing.
pub fn note(operation: &Operation, phase: Phase, key: &str, fields: Fields<'_>) {
    let _ = operation.emit(phase, key, fields);
}

/// A subscription's id is that of the operation that opened it.
pub fn note_subscription(operation: &Operation, id: &str, outcome: Outcome) {
    let key = if outcome == Outcome::Unknown { "subscribed" } else { "unsubscribed" };
    let fields = Fields { subscription_id: Some(id), outcome, ..Fields::default() };
    note(operation, Phase::SubscriptionStateChanged, key, fields);
}

pub struct Subscription {
    pub id: String,
    pub caller: Caller,
    serial: u64,
}

/// The side that asked, the id's digest, and a serial number, since an id may be in use twice.
type Key = (Scope, Side, Digest, u64);

#[derive(Default)]
pub struct Open {
    requests: BTreeMap<Key, Pending>,
    subscriptions: BTreeMap<(Scope, Digest), Subscription>,
    serial: u64,
}

impl Open {
    pub fn insert(&mut self, scope: Scope, asker: Side, id: Digest, pending: Pending) {
        if self.requests.len() >= MAX_OPEN
            && let Some(oldest) = self.requests.keys().min_by_key(|key| key.3).copied()
            && let Some(oldest) = self.requests.remove(&oldest)
        {
            oldest.fail(&Ending::TOO_MANY_OPEN);
        }
        self.serial += 1;
        self.requests.insert((scope, asker, id, self.serial), pending);
    }

    pub fn with_id(
        &mut self,
        scope: Scope,
        asker: Side,
        id: Digest,
    ) -> impl Iterator<Item = &mut Pending> {
        self.requests.range_mut(same_id(scope, asker, id)).map(|(_, pending)| pending)
    }

    /// The oldest request that an answer on this channel can be for.
    pub fn answered(
        &mut self,
        scope: Scope,
        asker: Side,
        id: Digest,
        channel: u64,
    ) -> Option<Pending> {
        let expects =
            |_: &Key, pending: &mut Pending| pending.channel.is_none_or(|own| own == channel);
        self.requests
            .extract_if(same_id(scope, asker, id), expects)
            .next()
            .map(|(_, pending)| pending)
    }

    /// Takes the requests of one scope, or of all, that `ends` picks. It may change the others.
    pub fn take(
        &mut self,
        scope: Option<Scope>,
        mut ends: impl FnMut(Side, &mut Pending) -> bool,
    ) -> Vec<Pending> {
        let (first, last) = bounds(scope);
        let keys = (first, Side::Client, *DIGESTS.start(), 0)
            ..=(last, Side::Server, *DIGESTS.end(), u64::MAX);
        let taken = self.requests.extract_if(keys, |key, pending| ends(key.1, pending));
        taken.map(|(_, pending)| pending).collect()
    }

    /// False if the resource has a subscription already.
    pub fn subscribe(&mut self, scope: Scope, uri: Digest, id: &str, caller: Caller) -> bool {
        if self.subscriptions.contains_key(&(scope, uri)) {
            return false;
        }
        if self.subscriptions.len() >= MAX_OPEN
            && let Some((&oldest, _)) =
                self.subscriptions.iter().min_by_key(|(_, known)| known.serial)
        {
            tracing::warn!("too many subscriptions: the oldest will be reported as left open");
            self.subscriptions.remove(&oldest);
        }
        self.serial += 1;
        self.subscriptions
            .insert((scope, uri), Subscription { id: id.into(), caller, serial: self.serial });
        true
    }

    pub fn unsubscribe(&mut self, scope: Scope, uri: Digest) -> Option<Subscription> {
        self.subscriptions.remove(&(scope, uri))
    }

    pub fn take_subscriptions(&mut self, scope: Option<Scope>) -> Vec<Subscription> {
        let (first, last) = bounds(scope);
        let keys = (first, *DIGESTS.start())..=(last, *DIGESTS.end());
        self.subscriptions.extract_if(keys, |_, _| true).map(|(_, known)| known).collect()
    }
}

fn same_id(scope: Scope, asker: Side, id: Digest) -> RangeInclusive<Key> {
    (scope, asker, id, 0)..=(scope, asker, id, u64::MAX)
}

fn bounds(scope: Option<Scope>) -> (Scope, Scope) {
    scope.map_or((Scope::Session(*DIGESTS.start()), Scope::Channel(u64::MAX)), |scope| {
        (scope, scope)
    })
}
