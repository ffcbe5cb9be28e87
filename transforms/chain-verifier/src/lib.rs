//! Verifies that the turns of a prompt are the signed ones, all there and in order (AID-D-004.005).
//!
//! - Each turn's signature is checked once, on arrival, and what was learnt is stored by its digest.
//! - A manifest gets one result, when all the turns that it lists have arrived or its wait is over.
//!   That result is a function of the manifest and those turns, whatever their order of arrival.
//! - A turn that is faulty in itself is also reported at once, whether or not a manifest lists it.
//! - Nothing is fetched for an event that fails authentication.

mod artifacts;
mod assembly;
mod carried;
mod content;
mod ledger;
mod reason;
mod store;
mod turn;

use std::time::Duration;

use sealpipe_detector::{
    Detector, Findings, Judged, Keys, Objection, Stateful, Unauthentic, input, stored,
};
use sealpipe_evidence::Digest;
use sealpipe_evidence::registry::Purpose;
use sealpipe_evidence::turn::{MANIFEST_EVENT, Manifest, Policy, Status, TURN_EVENT};
use sealpipe_sdk::fetch::Request;
use sealpipe_sdk::json::{Documents, Value};
use sealpipe_sdk::{ConfigError, Configure, Event, Setup};
use serde::Deserialize;

use crate::assembly::{Assemblies, Assembly, Freshness};
use crate::carried::Carried;
use crate::content::Content;
use crate::ledger::{Ledger, Slot};
use crate::reason::Reason;
use crate::store::Stores;
use crate::turn::{Place, Turn};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
struct Options {
    /// The signed key registry. Required.
    registry: String,
    /// A signed `{"schema_version": "sealpipe.turn_chain_policy.v1", "policy_version",
    /// "max_age_seconds", "max_future_skew_seconds"}`. Default: 300 s of age, 5 s of skew.
    policy: Option<String>,
    /// How long a manifest waits for its turns, once the input has caught up.
    wait_secs: u32,
    /// How long a turn is remembered, and a conversation after its last verified assembly. Default:
    /// 7 days.
    retention_secs: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self { registry: String::new(), policy: None, wait_secs: 60, retention_secs: 7 * 24 * 3600 }
    }
}

struct ChainVerifier {
    keys: Keys,
    ledger: Ledger,
    stores: Stores,
    freshness: Freshness,
    wait: Duration,
}

enum Input {
    Turn(Box<Arrival>),
    Manifest(Assembly),
}

struct Arrival {
    conversation_id: String,
    digest: Digest,
    /// With the content of this copy.
    turn: Turn,
    slot: Option<Slot>,
}

impl Configure for ChainVerifier {
    fn configure(setup: &Setup) -> Result<Self, ConfigError> {
        let options: Options = setup.options()?;
        Ok(Self {
            keys: Keys::configure(setup)?,
            ledger: Ledger { retention: Duration::from_secs(options.retention_secs.into()) },
            stores: Stores::new(),
            freshness: input::policy::<Policy>(setup, "policy")?
                .map_or_else(Freshness::default, Freshness::from),
            wait: Duration::from_secs(options.wait_secs.into()),
        })
    }
}

impl Detector for ChainVerifier {
    type Input = Input;

    const COUNT: &str = "chain_results";

    fn prepare(&mut self, batch: Documents<'_>) {
        self.keys.check_ahead(batch.roots().filter_map(|event| match event.get("event_type")? {
            kind if kind.is(TURN_EVENT) => event.get("envelope"),
            kind if kind.is(MANIFEST_EVENT) => event.get("signed"),
            _ => None,
        }));
        self.stores.forget();
        if !self.stores.is_empty() {
            let needs = batch.roots().filter_map(|event| self.needs(event)).flatten();
            let needs: Vec<_> = needs.collect();
            self.stores.prefetch(needs);
        }
    }

    fn read(&mut self, event: &mut Event<'_>, findings: &mut Findings) -> Option<(Input, Digest)> {
        match event.root().get("event_type")? {
            kind if kind.is(TURN_EVENT) => self.read_turn(event, findings),
            kind if kind.is(MANIFEST_EVENT) => self.read_manifest(event.root(), findings),
            _ => None,
        }
    }

    fn judge(&mut self, input: Input, findings: &mut Findings) -> Judged {
        match input {
            Input::Turn(arrival) => self.judge_turn(*arrival, findings),
            Input::Manifest(assembly) => self.assemblies().open(assembly, self.wait, findings),
        }
    }

    fn object(&self, input: &Input, objection: Objection, findings: &mut Findings) {
        let reason = match objection {
            Objection::Conflict => reason::EVENT_ID_CONFLICT,
            Objection::StateFull => reason::STATE_FULL,
        };
        match input {
            Input::Turn(arrival) => {
                let fault =
                    arrival.fault(&self.keys).filter(|_| matches!(objection, Objection::StateFull));
                arrival.report(fault.unwrap_or(reason), findings);
            }
            Input::Manifest(assembly) => assembly.report_unverified(reason, findings),
        }
    }

    fn needs_room(&self, input: &Input) -> bool {
        !matches!(input, Input::Turn(arrival) if arrival.slot.is_some())
    }

    fn time_out(&mut self, key: &[u8], findings: &mut Findings) {
        self.stores.forget();
        self.assemblies().close(key, findings);
    }

    fn retention(&self) -> Duration {
        self.ledger.retention
    }
}

impl ChainVerifier {
    fn assemblies(&self) -> Assemblies<'_> {
        let Self { keys, ledger, stores, freshness, .. } = self;
        Assemblies { keys, ledger, stores, freshness: *freshness }
    }

    /// What judging an event will fetch. A second signature check costs little beside a fetch.
    fn needs(&mut self, event: Value<'_>) -> Option<Vec<Request>> {
        let kind = event.get("event_type")?;
        if kind.is(TURN_EVENT) {
            let reference = content::reference(event, &self.stores)?;
            let turn = Turn::read(event.get("envelope"), &mut self.keys, None);
            return turn.is_authentic(&self.keys).then(|| vec![content::request(&reference)]);
        }
        event
            .get("signed")?
            .get("payload")?
            .get("artifacts")
            .filter(|_| kind.is(MANIFEST_EVENT))?;
        let (manifest, _) = self.authenticate_manifest(event).ok()?;
        Some(self.assemblies().artifacts().requests(&manifest.artifacts))
    }

    fn authenticate_manifest(
        &mut self,
        event: Value<'_>,
    ) -> Result<(Manifest, Digest), Unauthentic> {
        self.keys.authenticate(event, Purpose::Manifests, |manifest: &Manifest| manifest.issued_at)
    }

    fn read_turn(
        &mut self,
        event: &mut Event<'_>,
        findings: &mut Findings,
    ) -> Option<(Input, Digest)> {
        let root = event.root();
        let envelope = root.get("envelope");
        let digest = envelope.and_then(|envelope| self.keys.digest(envelope));
        let digest = digest.unwrap_or_else(|| input::sha256(envelope.map_or(&[], Value::raw)));
        let slot = self.ledger.slot(digest);
        let mut turn = match &slot {
            Some(Slot::Seen(turn)) if turn.is_authentic(&self.keys) => turn.clone(),
            _ => Turn::read(envelope, &mut self.keys, findings.moment.received_at),
        };
        turn.content = Content::take(event, turn.content_sha256);
        (turn.content_ref, turn.carried) = (None, Vec::new());

        let claimed = root
            .get("conversation_id")
            .or_else(|| envelope?.get("payload")?.get("conversation_id"));
        let conversation_id = claimed.map(input::bounded_id).unwrap_or_default();
        let mut arrival = Arrival { conversation_id, digest, turn, slot };
        if !arrival.turn.is_authentic(&self.keys) {
            self.judge_turn(arrival, findings);
            return None;
        }
        let Arrival { conversation_id, turn, .. } = &mut arrival;
        turn.carried = Carried::all_in(root);
        // What a store answers is no part of the identity, or an outage would make a conflict.
        let mut identity =
            stored::digest_of(&[&digest.0, conversation_id.as_bytes(), &[turn.content as u8]]);
        if turn.content == Content::Unresolved || !turn.carried.is_empty() {
            let reference = root.get("content_ref").and_then(|at| self.keys.digest(at));
            identity = stored::digest_of(&[&stored::encode(&(identity, reference, &turn.carried))]);
        }
        if turn.content == Content::Unresolved {
            turn.content_ref = content::reference(root, &self.stores).map(Box::new);
        }
        Some((Input::Turn(Box::new(arrival)), identity))
    }

    fn judge_turn(&self, mut arrival: Arrival, findings: &mut Findings) -> Judged {
        // An object that is not there yet may be when the event comes again.
        let is_missing =
            arrival.turn.resolve(&self.stores) && arrival.turn.content == Content::Absent;
        let fault = arrival.fault(&self.keys);
        if let Some(reason) = fault {
            arrival.report(reason, findings);
        }
        let is_authentic = arrival.turn.is_authentic(&self.keys);
        for waiting in self.ledger.record(arrival.digest, arrival.turn, arrival.slot, is_authentic)
        {
            self.assemblies().wake(waiting, findings);
        }
        if is_missing || fault.is_some_and(|reason| reason.status == Status::Error) {
            Judged::Provisional
        } else {
            Judged::Final
        }
    }

    fn read_manifest(
        &mut self,
        event: Value<'_>,
        findings: &mut Findings,
    ) -> Option<(Input, Digest)> {
        let authenticated = self.authenticate_manifest(event);
        let claim = |name| event.get("signed")?.get("payload")?.get(name).map(input::bounded_id);
        let about = findings.about(MANIFEST_EVENT, claim("assembly_id"));
        let reason = match authenticated {
            Ok((manifest, digest)) => match Assembly::new(manifest, about.clone()) {
                Some(assembly) => return Some((Input::Manifest(assembly), digest)),
                None => reason::MANIFEST_SCHEMA_MISMATCH,
            },
            Err(Unauthentic::Malformed) => reason::MANIFEST_SCHEMA_MISMATCH,
            Err(Unauthentic::KeyUnavailable) => reason::MANIFEST_KEY_UNAVAILABLE,
            Err(Unauthentic::SignatureInvalid) => reason::MANIFEST_SIGNATURE_INVALID,
            Err(Unauthentic::KeyNotAuthorized) => reason::MANIFEST_KEY_NOT_AUTHORIZED,
        };
        findings.report(
            reason.code,
            &reason::record(reason, claim("conversation_id").unwrap_or_default()),
            &about,
        );
        None
    }
}

impl Arrival {
    /// Content may follow in another copy, so its absence is for a manifest to report.
    fn fault(&self, keys: &Keys) -> Option<Reason> {
        let fault = self.turn.fault(keys, &Place::anywhere_in(&self.conversation_id));
        fault.filter(|reason| *reason != reason::CONTENT_UNAVAILABLE)
    }

    fn report(&self, reason: Reason, findings: &mut Findings) {
        let mut finding = reason::record(reason, self.conversation_id.clone());
        finding.failing_turn_id.clone_from(&self.turn.id);
        findings.report(
            reason.code,
            &finding,
            &findings.about(TURN_EVENT, Some(self.digest.to_string())),
        );
    }
}

sealpipe_sdk::export!(Stateful<ChainVerifier>);

#[cfg(test)]
sealpipe_reference::module_options!(Options);
