//! Verifies the objects that an assembly's turns refer to (G003).
//!
//! - References are listed from the signed manifest and from the turns' events. Each gets one outcome.
//! - Only what a manifest signs is fetched, and it is fetched anew for every assembly.
//! - A store that cannot answer gives `ERROR`, never a finding.

use std::collections::{BTreeMap, BTreeSet};

use sealpipe_detector::stored::{self, short_digest};
use sealpipe_detector::{Findings, Keys, gather, input};
use sealpipe_evidence::artifact::{
    Artifact, Finding, FindingVersion, MAX_PER_MANIFEST, MAX_PER_TURN, Outcome, Population,
    PopulationVersion,
};
use sealpipe_evidence::turn::{CONTROL, Status};
use sealpipe_evidence::{Digest, canonical};
use sealpipe_sdk::fetch::{Failure, Object, Request};

use crate::assembly::Assembly;
use crate::carried::essence;
use crate::ledger::Ledger;
use crate::reason::{self, Reason};
use crate::store::{MAX_REFERENCE_BYTES, Stores};
use crate::turn::Turn;

/// The entries whose objects have once been read back unchanged.
const VERIFIED: u8 = b'v';
/// What stores give an object that was uploaded with no type.
const UNSTATED_TYPES: [&str; 2] = ["binary/octet-stream", "application/octet-stream"];
const COMPRESSED_TYPES: [&str; 6] = ["gzip", "zip", "zstd", "bzip2", "xz", "7z-compressed"];

/// Whether each entry is bounded, belongs to a listed turn, and has an id of its own there.
pub fn are_well_formed(artifacts: &[Artifact], envelopes: &[Digest]) -> bool {
    if artifacts.is_empty() {
        return true;
    }
    let (listed, mut names): (BTreeSet<Digest>, _) = (gather(envelopes), BTreeSet::new());
    artifacts.iter().all(|artifact| {
        artifact.locator.len() + artifact.version_id.len() <= MAX_REFERENCE_BYTES
            && listed.contains(&artifact.envelope_sha256)
            && names.insert((artifact.envelope_sha256, &artifact.object_id))
    })
}

pub struct Artifacts<'a> {
    pub keys: &'a Keys,
    pub ledger: &'a Ledger,
    pub stores: &'a Stores,
}

impl Artifacts<'_> {
    /// What judging these entries will fetch. Another tenant's object is not read.
    pub fn requests(&self, signed: &[Artifact]) -> Vec<Request> {
        let readable = signed.iter().filter(|artifact| !self.is_misplaced(artifact));
        readable.filter(|_| signed.len() <= MAX_PER_MANIFEST).map(request).collect()
    }

    /// Reports each reference that does not pass, and then the population. True if a store failed.
    pub fn report(&self, assembly: &Assembly, findings: &mut Findings) -> bool {
        let (conversation_id, about) = (&assembly.conversation_id, &assembly.about);
        let outcomes = self.outcomes(assembly);
        let objects = outcomes.as_deref().unwrap_or_default();
        let mut outcome_counts = BTreeMap::new();
        for outcome in objects {
            *outcome_counts.entry(outcome.reason).or_default() += 1;
            if outcome.status != Status::NoFinding {
                let schema_version = FindingVersion::V1;
                let finding =
                    Finding { schema_version, control_id: CONTROL, conversation_id, outcome };
                findings.report(outcome.reason, &finding, about);
            }
        }
        let has = |status| objects.iter().any(|outcome| outcome.status == status);
        let worst = [reason::ARTIFACTS_FAULTY, reason::ARTIFACTS_UNREAD, reason::ARTIFACTS_UNKNOWN];
        let reason = match outcomes {
            None => reason::ARTIFACTS_TOO_MANY,
            Some(_) => {
                worst.into_iter().find(|worst| has(worst.status)).unwrap_or(reason::ARTIFACTS_SOUND)
            }
        };
        let signed = objects.iter().filter(|outcome| outcome.expected_sha256.is_some());
        let carried = || objects.iter().filter(|outcome| outcome.carried);
        let population = Population {
            schema_version: PopulationVersion::V1,
            control_id: CONTROL,
            conversation_id,
            status: reason.status,
            reason: reason.code,
            expected_count: assembly.artifacts.len(),
            observed_count: carried().count(),
            expected_root_sha256: root(signed, |of| (of.expected_byte_length, of.expected_sha256)),
            observed_root_sha256: root(carried(), |of| {
                (of.observed_byte_length, of.observed_sha256)
            }),
            outcome_counts,
            objects,
        };
        findings.report(reason.code, &population, about);
        has(Status::Error)
    }

    /// Ordered by envelope digest and id. `None` past a bound.
    fn outcomes(&self, assembly: &Assembly) -> Option<Vec<Outcome>> {
        let signed = &assembly.artifacts;
        if signed.len() > MAX_PER_MANIFEST || assembly.is_too_large() {
            return None;
        }
        let listed = assembly.envelopes.iter().zip(self.ledger.listed(&assembly.envelopes));
        let arrived = listed.filter_map(|(digest, turn)| Some((*digest, turn?)));
        let turns: BTreeMap<Digest, Turn> =
            gather(arrived.filter(|(_, turn)| turn.is_authentic(self.keys)));
        let counts = || turns.values().map(|turn| turn.carried.len());
        if counts().any(|count| count > MAX_PER_TURN) || counts().sum::<usize>() > MAX_PER_MANIFEST
        {
            return None;
        }
        self.stores.prefetch(self.requests(signed));
        let mut outcomes = BTreeMap::new();
        for artifact in signed {
            let outcome = self.judge(artifact, turns.get(&artifact.envelope_sha256), signed);
            outcomes.insert((outcome.envelope_sha256, outcome.object_id.clone()), outcome);
        }
        for (&envelope, turn) in &turns {
            for carried in &turn.carried {
                let id = &carried.object_id;
                outcomes.entry((envelope, id.clone())).or_insert_with(|| {
                    outcome(reason::ARTIFACT_NOT_SIGNED, envelope, turn.id.clone(), id)
                });
            }
        }
        Some(outcomes.into_values().collect())
    }

    fn judge(&self, artifact: &Artifact, turn: Option<&Turn>, all: &[Artifact]) -> Outcome {
        let object_id = input::bounded(&artifact.object_id);
        let carried = turn.iter().flat_map(|turn| &turn.carried);
        let mut carried = carried.filter(|carried| carried.object_id == object_id).peekable();
        let is_carried = carried.peek().is_some();
        let in_transport = match turn {
            None => Some(reason::ARTIFACT_TURN_UNAVAILABLE),
            Some(_) if !is_carried => Some(reason::ARTIFACT_NOT_CARRIED),
            Some(_) => carried.find_map(|carried| carried.fault(artifact)),
        };
        let fetched = (!self.is_misplaced(artifact)).then(|| self.stores.get(request(artifact)));
        let in_store = match &fetched {
            None => Some(reason::ARTIFACT_CROSS_TENANT),
            Some(Ok(object)) => self.compare(artifact, object, all),
            Some(Err(failure)) => Some(reason_of(*failure)),
        };
        // A fault that one side shows is never hidden by what the other cannot tell.
        let reasons = [in_transport, in_store].into_iter().flatten();
        let reason = reasons.min_by_key(|reason| reason.status != Status::Finding);
        let (object, turn_id) =
            (fetched.and_then(Result::ok), turn.and_then(|turn| turn.id.clone()));
        let reason = reason.unwrap_or(reason::ARTIFACT_VERIFIED);
        Outcome {
            carried: is_carried,
            expected_sha256: Some(artifact.sha256),
            expected_byte_length: Some(artifact.byte_length),
            observed_sha256: object.as_ref().map(|object| Digest(object.sha256)),
            observed_byte_length: object.map(|object| object.size),
            reader: self.stores.grant(&artifact.locator).map(|grant| grant.reader.clone()),
            ..outcome(reason, artifact.envelope_sha256, turn_id, &object_id)
        }
    }

    fn compare(&self, signed: &Artifact, object: &Object, all: &[Artifact]) -> Option<Reason> {
        let mark = stored::key(VERIFIED, &short_digest(&[&stored::encode(signed)]));
        let has_bytes =
            |of: &Artifact| (of.sha256.0, of.byte_length) == (object.sha256, object.size);
        let is_encoded = (object.content_encoding.as_deref())
            .is_some_and(|encoding| !["", "identity"].contains(&&*essence(encoding)));
        let media_type = essence(&signed.media_type);
        let stored_type = object.content_type.as_deref().map(essence);
        if has_bytes(signed) && object.is_requested_version && !object.is_superseded {
            if is_encoded {
                return Some(reason::ARTIFACT_EXPANDS);
            }
            if stored_type.is_some_and(|of| of != media_type && !UNSTATED_TYPES.contains(&&*of)) {
                return Some(reason::ARTIFACT_TYPE_CHANGED);
            }
            stored::put(&mark, &(), self.ledger.retention);
            return None;
        }
        let subtype = media_type.rsplit(['/', '+']).next().unwrap_or_default();
        let is_compressed = COMPRESSED_TYPES.contains(&subtype.trim_start_matches("x-"));
        Some(if stored::get::<()>(&mark).is_some() {
            reason::ARTIFACT_MUTATED
        } else if !has_bytes(signed) && all.iter().any(has_bytes) {
            reason::ARTIFACT_SWAPPED
        } else if is_encoded || (is_compressed && object.size > signed.byte_length) {
            reason::ARTIFACT_EXPANDS
        } else if object.size < signed.byte_length {
            reason::ARTIFACT_TRUNCATED
        } else {
            reason::ARTIFACT_REPLACED
        })
    }

    /// It is signed for a tenant, and lies outside that tenant's folder.
    fn is_misplaced(&self, artifact: &Artifact) -> bool {
        let grant = self.stores.grant(&artifact.locator);
        artifact.tenant_id.as_ref().zip(grant).is_some_and(|(tenant, grant)| {
            let folder = artifact.locator[grant.prefix.len()..].split_once('/');
            folder.is_none_or(|(folder, _)| folder != tenant)
        })
    }
}

fn request(artifact: &Artifact) -> Request {
    let (locator, version) = (artifact.locator.clone(), artifact.version_id.clone());
    Request { locator, version, keep_bytes: 0, check_latest: true }
}

fn reason_of(failure: Failure) -> Reason {
    match failure {
        Failure::NotGranted => reason::ARTIFACT_NOT_GRANTED,
        Failure::Mutable => reason::ARTIFACT_MUTABLE,
        Failure::Missing => reason::ARTIFACT_MISSING,
        Failure::TooLarge => reason::ARTIFACT_TOO_LARGE,
        Failure::Redirected => reason::ARTIFACT_REDIRECTED,
        Failure::Unavailable => reason::ARTIFACT_STORE_UNAVAILABLE,
    }
}

/// Of a reference that only the transport has.
fn outcome(reason: Reason, envelope: Digest, turn_id: Option<String>, object_id: &str) -> Outcome {
    Outcome {
        status: reason.status,
        reason: reason.code,
        turn_id,
        envelope_sha256: envelope,
        object_id: object_id.into(),
        carried: true,
        expected_sha256: None,
        observed_sha256: None,
        expected_byte_length: None,
        observed_byte_length: None,
        reader: None,
    }
}

/// The digest of the canonical JSON of `[[envelope_sha256, object_id, byte_length, sha256], …]`.
fn root<'a>(
    outcomes: impl Iterator<Item = &'a Outcome>,
    side: fn(&Outcome) -> (Option<u64>, Option<Digest>),
) -> Digest {
    let leaf = |of: &'a Outcome| (of.envelope_sha256, &of.object_id, side(of).0, side(of).1);
    let leaves: Vec<_> = outcomes.map(leaf).collect();
    input::sha256(&canonical::serialize(&leaves).expect("ids and numbers serialise"))
}
