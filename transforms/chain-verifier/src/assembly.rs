//! A manifest's life: waiting for the turns that it lists, then one walk along them.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use sealpipe_detector::stored::{self, Short, UNTIL_CLOSED, short_digest};
use sealpipe_detector::{About, Findings, Judged, Keys, gather, input};
use sealpipe_evidence::Digest;
use sealpipe_evidence::artifact::Artifact;
use sealpipe_evidence::turn::{Finding, Manifest, Policy, ROOT, Status};
use sealpipe_sdk::state;
use serde::{Deserialize, Serialize};

use crate::artifacts::{self, Artifacts};
use crate::content;
use crate::ledger::{Ledger, VerifiedStart};
use crate::reason::{self, Reason};
use crate::store::Stores;
use crate::turn::{Place, Turn};

const WAITING: u8 = b'm';
const MAX_TURNS: usize = 10_000;

/// In microseconds.
#[derive(Clone, Copy)]
pub struct Freshness {
    max_age: i64,
    max_skew: i64,
}

impl Default for Freshness {
    fn default() -> Self {
        Self::in_seconds(300, 5)
    }
}

impl From<Policy> for Freshness {
    fn from(policy: Policy) -> Self {
        Self::in_seconds(policy.max_age_seconds, policy.max_future_skew_seconds)
    }
}

impl Freshness {
    fn in_seconds(max_age: u32, max_skew: u32) -> Self {
        Self { max_age: i64::from(max_age) * 1_000_000, max_skew: i64::from(max_skew) * 1_000_000 }
    }

    fn around(self, time: i64) -> RangeInclusive<i64> {
        time - self.max_age..=time + self.max_skew
    }
}

/// An authenticated manifest.
#[derive(Serialize, Deserialize)]
pub struct Assembly {
    pub about: About,
    pub conversation_id: String,
    expected: i64,
    pub envelopes: Vec<Digest>,
    pub artifacts: Vec<Artifact>,
    /// Empty, or one for each envelope.
    contents: Vec<Digest>,
    first_new: usize,
    issued_at: i64,
}

impl Assembly {
    /// `None` if the manifest contradicts itself.
    pub fn new(manifest: Manifest, about: About) -> Option<Self> {
        let listed = manifest.envelope_sha256s.len();
        artifacts::are_well_formed(&manifest.artifacts, &manifest.envelope_sha256s).then_some(
            Self {
                about,
                artifacts: manifest.artifacts,
                conversation_id: input::bounded(&manifest.conversation_id),
                expected: manifest.expected_turn_count,
                envelopes: manifest.envelope_sha256s,
                contents: manifest.content_sha256s.map_or(Some(Vec::new()), |digests| {
                    (digests.len() == listed).then_some(digests)
                })?,
                first_new: listed.checked_sub(manifest.new_turn_count.try_into().ok()?)?,
                issued_at: manifest.issued_at.as_microsecond(),
            },
        )
    }

    pub fn is_too_large(&self) -> bool {
        self.envelopes.len() > MAX_TURNS
    }

    pub fn report_unverified(&self, reason: Reason, findings: &mut Findings) {
        findings.report(reason.code, &self.finding(reason), &self.about);
    }

    fn finding(&self, reason: Reason) -> Finding {
        Finding {
            expected_turn_count: self.expected,
            ..reason::record(reason, self.conversation_id.clone())
        }
    }

    /// A result that verified the first turns, and then stopped at one.
    fn finding_after(&self, verified: usize, reason: Reason, failing: Option<&Turn>) -> Finding {
        // The control gives the root as the head of an empty chain, but null where it found a fault.
        let root =
            matches!(reason.status, Status::NoFinding | Status::InsufficientData).then_some(ROOT);
        Finding {
            verified_turn_count: verified,
            failing_turn_id: failing
                .filter(|_| reason.status != Status::Error)
                .and_then(|turn| turn.id.clone()),
            chain_head_sha256: self.envelopes[..verified].last().copied().or(root),
            evidence_sha256s: self.envelopes[..verified].to_vec(),
            ..self.finding(reason)
        }
    }

    fn fingerprint(&self, turns: usize) -> Short {
        let flat = |digests: &[Digest]| {
            digests.iter().take(turns).flat_map(|digest| digest.0).collect::<Vec<_>>()
        };
        short_digest(&[&flat(&self.envelopes), &flat(&self.contents)])
    }
}

pub struct Assemblies<'a> {
    pub keys: &'a Keys,
    pub ledger: &'a Ledger,
    pub stores: &'a Stores,
    pub freshness: Freshness,
}

/// A manifest's result, and whether the events of its turns carried any artefact.
type Walked = (Finding, bool);

impl Assemblies<'_> {
    pub fn open(&self, assembly: Assembly, wait: Duration, findings: &mut Findings) -> Judged {
        match self.verify(&assembly) {
            Ok(walked) => self.report(&assembly, walked, findings),
            Err(missing) => {
                let encoded = stored::encode(&assembly);
                let id = short_digest(&[&encoded]);
                state::put(&stored::key(WAITING, &id), &encoded, UNTIL_CLOSED);
                // Turns mostly come in order, and then this is the only wake.
                self.ledger.wake_on_arrival(missing[missing.len() - 1], id);
                findings.postpone(&stored::key(WAITING, &id), wait);
                Judged::Provisional
            }
        }
    }

    pub fn wake(&self, id: Short, findings: &mut Findings) {
        // The least digest is a random pick, so any order of arrival takes about log n wakes.
        if let Some((_, missing)) = self.retry(&stored::key(WAITING, &id), findings) {
            self.ledger.wake_on_arrival(missing.into_iter().min().expect("one is missing"), id);
        }
    }

    pub fn close(&self, key: &[u8], findings: &mut Findings) {
        if let Some((assembly, _)) = self.retry(key, findings) {
            let finding = assembly.finding(reason::POPULATION_INCOMPLETE);
            self.report(&assembly, (finding, false), findings);
            state::delete(key);
        }
    }

    pub fn artifacts(&self) -> Artifacts<'_> {
        Artifacts { keys: self.keys, ledger: self.ledger, stores: self.stores }
    }

    fn report(&self, assembly: &Assembly, walked: Walked, findings: &mut Findings) -> Judged {
        let (finding, carries) = walked;
        findings.report(finding.reason, &finding, &assembly.about);
        let store_failed = (carries || !assembly.artifacts.is_empty())
            && self.artifacts().report(assembly, findings);
        if store_failed || finding.status == Status::Error {
            Judged::Provisional
        } else {
            Judged::Final
        }
    }

    /// Tries again for content that a store could not give when its turn came.
    fn resolve(&self, digests: &[Digest], turns: &mut [Option<Turn>]) {
        let references = turns.iter().flatten().filter_map(|turn| turn.content_ref.as_deref());
        self.stores.prefetch(references.map(content::request));
        for (digest, turn) in digests.iter().zip(turns.iter_mut().flatten()) {
            if turn.resolve(self.stores) {
                self.ledger.put(*digest, turn.clone());
            }
        }
    }

    /// Settles a waiting manifest if it can. If it still waits, returns it with the turns that it lacks.
    fn retry(&self, key: &[u8], findings: &mut Findings) -> Option<(Assembly, Vec<Digest>)> {
        let assembly: Assembly = stored::get(key)?;
        match self.verify(&assembly) {
            Ok(walked) => {
                if self.report(&assembly, walked, findings) == Judged::Final {
                    findings.settle(&assembly.about);
                }
            }
            Err(missing) => return Some((assembly, missing)),
        }
        state::delete(key);
        None
    }

    /// The result, or the envelopes that it depends on and that have not arrived.
    fn verify(&self, assembly: &Assembly) -> Result<Walked, Vec<Digest>> {
        let listed = assembly.envelopes.len();
        let Some(expected) =
            usize::try_from(assembly.expected).ok().filter(|&expected| expected <= listed)
        else {
            return Ok((assembly.finding(reason::POPULATION_INCOMPLETE), false));
        };
        if assembly.is_too_large() {
            return Ok((assembly.finding(reason::POPULATION_TOO_LARGE), false));
        }
        let conversation = Place::anywhere_in(&assembly.conversation_id).conversation;
        let start = self.ledger.verified_start(conversation).unwrap_or_default();
        let known = start.turn_ids.len();
        let applies = known <= expected.min(assembly.first_new)
            && start.fingerprint == assembly.fingerprint(known)
            && start.signings.iter().all(|signing| signing.check(self.keys).is_ok());
        let VerifiedStart { mut turn_ids, mut signings, .. } =
            if applies { start } else { VerifiedStart::default() };

        // Only the first of any extra turns is looked at, for its id.
        let needed = &assembly.envelopes[turn_ids.len()..listed.min(expected + 1)];
        let mut turns = self.ledger.listed(needed);
        let missing: Vec<_> = needed
            .iter()
            .zip(&turns)
            .filter(|(_, turn)| turn.is_none())
            .map(|(digest, _)| *digest)
            .collect();
        if !missing.is_empty() {
            return Err(missing);
        }
        self.resolve(needed, &mut turns);
        let carries = turns.iter().flatten().any(|turn| !turn.carried.is_empty());

        let mut taken: BTreeSet<u64> = gather(turn_ids.iter().copied());
        for turn in turns.iter().flatten() {
            let (index, id) = (turn_ids.len(), id_hash(turn));
            let is_new = index >= assembly.first_new;
            let place = Place {
                conversation,
                index: Some(index as u64),
                previous: Some(assembly.envelopes[..index].last().copied().unwrap_or(ROOT)),
                id_is_taken: !taken.insert(id),
                fresh_for_assembly: is_new.then(|| self.freshness.around(assembly.issued_at)),
                fresh_on_receipt: turn
                    .received_at
                    .filter(|_| is_new)
                    .map(|time| self.freshness.around(time)),
                content_sha256: assembly.contents.get(index).copied(),
            };
            if let Some(reason) = if index == expected {
                Some(reason::EXTRA_TURN)
            } else {
                turn.fault(self.keys, &place)
            } {
                return Ok((assembly.finding_after(index, reason, Some(turn)), carries));
            }
            turn_ids.push(id);
            turn.note_signing(&mut signings);
        }
        if !carries {
            let fingerprint = assembly.fingerprint(expected);
            self.ledger.set_verified_start(
                conversation,
                &VerifiedStart { fingerprint, turn_ids, signings },
            );
        }
        Ok((assembly.finding_after(expected, reason::VERIFIED, None), carries))
    }
}

fn id_hash(turn: &Turn) -> u64 {
    u128::from_le_bytes(short_digest(&[turn.id.as_deref().unwrap_or_default().as_bytes()])) as u64
}
