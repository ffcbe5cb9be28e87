//! The turns that have arrived, by envelope digest, and each conversation's verified start.
//!
//! A turn that fails authentication gets no entry unless a signed manifest lists it. Until one does,
//! it takes a place in a table of fixed size, so that its manifest can name the fault whichever of
//! the two comes first. A flood can only push it out, which turns that result into `INSUFFICIENT_DATA`.

use std::time::Duration;

use sealpipe_detector::stored::{self, Short};
use sealpipe_evidence::Digest;
use sealpipe_sdk::state;
use serde::{Deserialize, Serialize};

use crate::content::Content;
use crate::turn::{Signing, Turn};

const TURNS: u8 = b't';
const SUSPECTS: u8 = b's';
const CONVERSATIONS: u8 = b'c';

const SUSPECT_ROWS: u16 = 1024;
const SUSPECTS_PER_ROW: usize = 4;
/// Further manifests find the turn when their wait is over.
const MAX_WAITING_PER_TURN: usize = 1024;

pub struct Ledger {
    pub retention: Duration,
}

#[derive(Serialize, Deserialize)]
pub enum Slot {
    /// The manifests to wake when the turn arrives.
    Awaited(Vec<Short>),
    Seen(Turn),
}

/// The turns that a conversation last verified with, so that its next assembly reads only new ones.
/// None of them carries an artefact.
#[derive(Default, Serialize, Deserialize)]
pub struct VerifiedStart {
    /// Covers the envelope and content digests of those turns.
    pub fingerprint: Short,
    /// A hash of each one's id.
    pub turn_ids: Vec<u64>,
    /// Checked again at each use, since the registry may have changed.
    pub signings: Vec<Signing>,
}

impl Ledger {
    pub fn slot(&self, digest: Digest) -> Option<Slot> {
        stored::get(&turn_key(digest))
    }

    /// Stores an arrival over what its slot held, and returns the manifests that waited for it.
    pub fn record(
        &self,
        digest: Digest,
        mut turn: Turn,
        slot: Option<Slot>,
        is_authentic: bool,
    ) -> Vec<Short> {
        let waiting = match slot {
            None if !is_authentic => {
                self.suspect(digest, turn);
                return Vec::new();
            }
            None => Vec::new(),
            Some(Slot::Awaited(waiting)) => waiting,
            Some(Slot::Seen(earlier)) => {
                turn.absorb(earlier);
                Vec::new()
            }
        };
        let needs_reading = turn.content == Content::Differs || !turn.carried.is_empty();
        if let Some(conversation) = turn.conversation.filter(|_| is_authentic && needs_reading) {
            state::delete(&stored::key(CONVERSATIONS, &conversation));
        }
        self.put(digest, turn);
        waiting
    }

    pub fn put(&self, digest: Digest, turn: Turn) {
        stored::put(&turn_key(digest), &Slot::Seen(turn), self.retention);
    }

    /// The turns that a signed manifest lists. `None` for each that has not arrived.
    pub fn listed(&self, digests: &[Digest]) -> Vec<Option<Turn>> {
        let slots = stored::get_many(&digests.iter().copied().map(turn_key).collect::<Vec<_>>());
        let turn = |(slot, &digest): (Option<Slot>, &Digest)| match slot {
            Some(Slot::Seen(turn)) => Some(turn),
            Some(Slot::Awaited(_)) => None,
            None => {
                let (_, turn) =
                    suspects(digest).1.into_iter().find(|(suspect, _)| *suspect == digest)?;
                self.put(digest, turn.clone());
                Some(turn)
            }
        };
        slots.zip(digests).map(turn).collect()
    }

    pub fn wake_on_arrival(&self, digest: Digest, manifest: Short) {
        let mut waiting =
            if let Some(Slot::Awaited(waiting)) = self.slot(digest) { waiting } else { Vec::new() };
        if waiting.len() < MAX_WAITING_PER_TURN && !waiting.contains(&manifest) {
            waiting.push(manifest);
            stored::put(&turn_key(digest), &Slot::Awaited(waiting), self.retention);
        }
    }

    pub fn verified_start(&self, conversation: Short) -> Option<VerifiedStart> {
        stored::get(&stored::key(CONVERSATIONS, &conversation))
    }

    pub fn set_verified_start(&self, conversation: Short, start: &VerifiedStart) {
        stored::put(&stored::key(CONVERSATIONS, &conversation), start, self.retention);
    }

    fn suspect(&self, digest: Digest, turn: Turn) {
        let (key, mut row) = suspects(digest);
        row.retain(|(suspect, _)| *suspect != digest);
        row.truncate(SUSPECTS_PER_ROW - 1);
        row.insert(0, (digest, turn));
        stored::put(&key, &row, self.retention);
    }
}

fn turn_key(digest: Digest) -> Vec<u8> {
    stored::key(TURNS, &digest.0)
}

fn suspects(digest: Digest) -> (Vec<u8>, Vec<(Digest, Turn)>) {
    let row = u16::from_be_bytes([digest.0[0], digest.0[1]]) % SUSPECT_ROWS;
    let key = stored::key(SUSPECTS, &row.to_be_bytes());
    let suspects = stored::get(&key).unwrap_or_default();
    (key, suspects)
}
