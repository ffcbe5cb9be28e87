//! Adds segments to an archive.
//!
//! - Writing a segment is the commit: it takes its number, or finds the number taken. Its signature
//!   and manifest follow from it, so whoever finds a seal unfinished finishes it.
//! - So a crash leaves an archive that verifies, and writers that share a key never fork it.

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use sealpipe_objects::{Error, ErrorKind, Lock, Receipt, Store};
use sealpipe_policy::{Digest, PrivateKey};

use crate::format::{MANIFEST_SCHEMA, random_id};
use crate::{Head, Manifest, Part, Retention, Signers, Unsealed, trailer};

const JSON: &str = "application/json";
const OTHERS_FIX: &str = "fix: give this sink a location of its own, or the `signing_key` that the archive was written with";
/// A bucket takes no lock that has ended, as that of a seal left long unfinished may have.
const SHORTEST_LOCK: SignedDuration = SignedDuration::from_hours(1);

pub struct Chain {
    store: Store,
    key: PrivateKey,
    signers: Signers,
    kms_key_id: Option<String>,
    head: Option<Head>,
}

/// A segment whose three objects are all stored.
pub struct Sealed {
    pub manifest: Manifest,
    pub head: Head,
    pub receipts: Vec<Receipt>,
}

impl Chain {
    pub fn new(store: Store, key: PrivateKey, kms_key_id: Option<String>) -> Self {
        Self {
            signers: Signers::new([key.public_key().clone()]),
            store,
            key,
            kms_key_id,
            head: None,
        }
    }

    /// Goes on from the last manifest that is stored, which must be by this key.
    pub fn resume_from_stored(&mut self) -> Result<Option<Head>> {
        let mut last = None;
        for entry in self.store.list("0") {
            match entry {
                Ok(entry) => {
                    last = last.max(
                        Part::of_key(&entry.key)
                            .filter(|key| key.1 == Part::Manifest)
                            .map(|key| key.0),
                    )
                }
                Err(error) if error.kind == ErrorKind::Absent => break,
                Err(error) => return Err(error.into()),
            }
        }
        self.head = match last {
            None => None,
            Some(sequence) => {
                let stored =
                    self.stored_manifest(sequence)?.filter(|(_, head)| head.sequence == sequence);
                let uri = self.uri(Part::Manifest, sequence);
                Some(
                    stored
                        .ok_or_else(|| {
                            anyhow!(
                                "{uri} is hidden or misplaced\n  fix: run `sealpipe archive verify`"
                            )
                        })?
                        .1,
                )
            }
        };
        Ok(self.head.clone())
    }

    /// Goes on from a head that this writer remembers. Returns false if that manifest is gone:
    /// the chain then goes on all the same, so that the gap stays evident.
    pub fn resume_from(&mut self, head: Head) -> Result<bool> {
        let stored = self.read(Part::Manifest, head.sequence)?;
        ensure!(
            stored.as_ref().is_none_or(|text| Digest::of(text) == head.manifest),
            "{} is not the manifest that this sink wrote: the archive was altered or replaced\n  \
             fix: run `sealpipe archive verify --head {head}`, and restore it or give the sink another location",
            self.uri(Part::Manifest, head.sequence)
        );
        self.head = Some(head);
        Ok(stored.is_some())
    }

    /// Seals the next segment. That is `unsealed`, unless an earlier try or another writer took the
    /// number: then it is their segment, and its `contents.id` says whose. `is_ours` knows those ids.
    pub fn append(
        &mut self,
        unsealed: &Unsealed,
        retention: Option<Retention>,
        is_ours: impl Fn(&str) -> bool,
    ) -> Result<Sealed> {
        let head = self.head.as_ref();
        let (segment, manifest) =
            trailer::seal(&unsealed.compressed, &self.key, |segment| Manifest {
                schema_version: MANIFEST_SCHEMA.into(),
                archive_id: head.map_or_else(random_id, |head| head.archive_id.clone()),
                sequence: self.next(),
                previous_manifest: head.map(|head| head.manifest),
                sealed_at: Timestamp::now(),
                segment,
                contents: unsealed.contents.clone(),
                retention,
            })?;
        match self.put(Part::Segment, &manifest, segment) {
            Err(error) if error.kind == ErrorKind::Exists => self.catch_up(is_ours),
            receipt => self.finish(manifest, receipt?),
        }
    }

    /// Passes the segments that other writers finished, and finishes the first that is not, or is ours.
    fn catch_up(&mut self, is_ours: impl Fn(&str) -> bool) -> Result<Sealed> {
        let mut passed = None;
        while let Some((manifest, head)) = self.stored_manifest(self.next())?
            && !is_ours(&manifest.contents.id)
        {
            self.require_next(&manifest)?;
            self.head = Some(head.clone());
            passed = Some(Sealed { manifest, head, receipts: Vec::new() });
        }
        if let Some(passed) = passed {
            return Ok(passed);
        }
        let (_, segment) =
            self.store.read(&Part::Segment.key(self.next()), None, Part::Segment.max_bytes())?;
        let manifest = trailer::open(&segment, &self.signers)
            .map_err(|(_, problem)| self.in_the_way(Part::Segment, self.next(), &problem))?;
        self.require_next(&manifest)?;
        let receipt = self.put(Part::Segment, &manifest, segment)?;
        self.finish(manifest, receipt)
    }

    fn finish(&mut self, manifest: Manifest, segment: Receipt) -> Result<Sealed> {
        let (text, sequence) = (manifest.text(), manifest.sequence);
        let signature =
            match self.put(Part::Signature, &manifest, self.key.bundle_for(text.as_bytes())?) {
                // No two ECDSA signatures are alike, so an earlier one is kept if it holds.
                Err(error) if error.kind == ErrorKind::Exists => {
                    let bundle = self.read(Part::Signature, sequence)?.unwrap_or_default();
                    let checked = self.signers.manifest(text.as_bytes(), &bundle);
                    checked.map_err(|(_, problem)| {
                        self.in_the_way(Part::Signature, sequence, &problem)
                    })?;
                    self.put(Part::Signature, &manifest, bundle)?
                }
                receipt => receipt?,
            };
        let head = Head::of(&manifest, text.as_bytes());
        let receipts = vec![segment, signature, self.put(Part::Manifest, &manifest, text)?];
        self.head = Some(head.clone());
        Ok(Sealed { manifest, head, receipts })
    }

    fn put(
        &self,
        part: Part,
        manifest: &Manifest,
        body: impl Into<Bytes>,
    ) -> Result<Receipt, Error> {
        let retention = manifest.retention.as_ref();
        let until = retention.map(|terms| {
            if part == Part::Segment { terms.retain_until } else { terms.manifest_retain_until }
        });
        let lock = Lock {
            retain_until: until.map(|until| until.max(Timestamp::now() + SHORTEST_LOCK)),
            legal_hold: retention.is_some_and(|terms| terms.legal_hold),
            kms_key_id: self.kms_key_id.clone(),
        };
        let content_type = if part == Part::Segment { "application/zstd" } else { JSON };
        self.store.put_locked(&part.key(manifest.sequence), body, content_type, &lock)
    }

    fn next(&self) -> u64 {
        self.head.as_ref().map_or(0, |head| head.sequence) + 1
    }

    fn require_next(&self, manifest: &Manifest) -> Result<()> {
        if manifest.follows(self.head.as_ref()) {
            return Ok(());
        }
        Err(self.in_the_way(Part::Segment, self.next(), "it belongs to another chain"))
    }

    fn stored_manifest(&self, sequence: u64) -> Result<Option<(Manifest, Head)>> {
        let Some(text) = self.read(Part::Manifest, sequence)? else { return Ok(None) };
        let bundle = self.read(Part::Signature, sequence)?.unwrap_or_default();
        let manifest = self
            .signers
            .manifest(&text, &bundle)
            .map_err(|(_, problem)| self.in_the_way(Part::Manifest, sequence, &problem))?;
        let head = Head::of(&manifest, &text);
        Ok(Some((manifest, head)))
    }

    fn read(&self, part: Part, sequence: u64) -> Result<Option<Vec<u8>>, Error> {
        match self.store.read(&part.key(sequence), None, part.max_bytes()) {
            Err(error) if error.kind == ErrorKind::Absent => Ok(None),
            read => Ok(Some(read?.1)),
        }
    }

    fn uri(&self, part: Part, sequence: u64) -> String {
        self.store.location().uri(&part.key(sequence))
    }

    fn in_the_way(&self, part: Part, sequence: u64, problem: &str) -> anyhow::Error {
        anyhow!("cannot go on from {}: {problem}\n  {OTHERS_FIX}", self.uri(part, sequence))
    }
}
