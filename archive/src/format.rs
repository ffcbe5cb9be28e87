//! The objects of an archive, and what a manifest says.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use sealpipe_core::ModuleStamp;
use sealpipe_policy::Digest;
use serde::{Deserialize, Serialize};

use crate::Retention;

pub(crate) const MANIFEST_SCHEMA: &str = "sealpipe.archive_manifest.v1";
/// Where `archive check` puts its canaries, which are no part of the chain.
pub(crate) const CHECKS: &str = "checks/";
/// The most that a writer may be set to gather. The group of events that crosses it comes on top.
pub const MAX_EVENT_BYTES_IN_SEGMENT: usize = 256 << 20;
const SEQUENCE_DIGITS: usize = 12;

/// The three objects that share a sequence number, in the order in which they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Segment,
    Signature,
    Manifest,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Segment, Self::Signature, Self::Manifest];

    pub fn key(self, sequence: u64) -> String {
        let suffix = match self {
            Self::Segment => "ndjson.zst",
            Self::Signature => "manifest.json.sigstore.json",
            Self::Manifest => "manifest.json",
        };
        format!("{sequence:0SEQUENCE_DIGITS$}.{suffix}")
    }

    pub(crate) fn of_key(key: &str) -> Option<(u64, Self)> {
        let sequence = key.get(..SEQUENCE_DIGITS)?.parse().ok().filter(|&number| number > 0)?;
        Some((sequence, Self::ALL.into_iter().find(|part| part.key(sequence) == key)?))
    }

    pub(crate) fn max_bytes(self) -> u64 {
        if self == Self::Segment { 2 * MAX_EVENT_BYTES_IN_SEGMENT as u64 } else { 16 << 20 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub schema_version: String,
    /// Chosen at random for the first segment.
    pub archive_id: String,
    /// Counts from 1.
    pub sequence: u64,
    /// The digest of the manifest before. The first has none.
    pub previous_manifest: Option<Digest>,
    pub sealed_at: Timestamp,
    /// The segment as it is stored.
    pub segment: Extent,
    pub contents: Contents,
    pub retention: Option<Retention>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub bytes: u64,
    pub digest: Digest,
}

impl Extent {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self { bytes: bytes.len() as u64, digest: Digest::of(bytes) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    /// Chosen at random when the segment was opened, so that its writer knows it again after a crash.
    pub id: String,
    pub events: u64,
    /// Decompressed, with each event's LF.
    pub event_bytes: u64,
    /// Of the Merkle tree whose leaves are the events, without their LF.
    pub events_root: Digest,
    /// When the first and the last event reached the archive.
    pub written: [Timestamp; 2],
    /// The earliest and the latest time that an event gives for itself.
    pub observed: Option<[Timestamp; 2]>,
    pub provenance: Vec<Lineage>,
}

/// The config and the modules that some of a segment's events went through.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub events: u64,
    /// This and `config_digest` are `None` if the events came with no provenance.
    pub revision: Option<String>,
    pub config_digest: Option<String>,
    pub modules: Vec<ModuleStamp>,
}

/// The end of a chain, written `ARCHIVE_ID:SEQUENCE:DIGEST`. It vouches for all that comes before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Head {
    pub archive_id: String,
    pub sequence: u64,
    pub manifest: Digest,
}

impl Head {
    pub(crate) fn of(manifest: &Manifest, text: &[u8]) -> Self {
        Self {
            archive_id: manifest.archive_id.clone(),
            sequence: manifest.sequence,
            manifest: Digest::of(text),
        }
    }
}

impl Manifest {
    pub(crate) fn follows(&self, head: Option<&Head>) -> bool {
        self.previous_manifest == head.map(|head| head.manifest)
            && self.sequence == head.map_or(0, |head| head.sequence) + 1
    }

    pub(crate) fn text(&self) -> String {
        serde_json::to_string_pretty(self).expect("a manifest serialises") + "\n"
    }
}

impl fmt::Display for Head {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}:{}", self.archive_id, self.sequence, self.manifest.hex())
    }
}

impl FromStr for Head {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (id, rest) = text.trim().split_once(':')?;
            let (sequence, digest) = rest.split_once(':')?;
            let sequence =
                sequence.parse().ok().filter(|&number| (1..u64::MAX).contains(&number))?;
            Some(Self {
                archive_id: hex::encode(hex::decode(id).ok()?),
                sequence,
                manifest: digest.parse().ok()?,
            })
        };
        parse().ok_or("a head is ARCHIVE_ID:SEQUENCE:DIGEST, as `archive verify` prints it")
    }
}

impl TryFrom<String> for Head {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Head> for String {
    fn from(head: Head) -> Self {
        head.to_string()
    }
}

pub(crate) fn random_id() -> String {
    let mut id = [0; 16];
    getrandom::fill(&mut id).expect("the system has a source of randomness");
    hex::encode(id)
}
