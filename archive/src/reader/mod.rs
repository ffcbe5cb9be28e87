//! Reads an archive from its first segment to its last, and verifies it on the way.
//!
//! - An event is handed over only after its segment has matched a signed manifest of this archive.
//! - A fault is noted and reading goes on. An error means that something could not be read.
//! - In a bucket, an object's first version is read, whatever was put over it.
//! - Memory holds one compressed segment, and the names of the rest.

mod inventory;
mod lines;

use anyhow::Result;
use jiff::Timestamp;
use sealpipe_objects::{Metadata, Store};

use self::inventory::Inventory;
use crate::FaultKind::{Altered, CutTail, Extra, Foreign, Forked, Missing, Reordered, Unlocked};
use crate::merkle::{Tree, leaf};
use crate::signers::Rejection;
use crate::{Extent, Head, Manifest, Part, Report, Signers, trailer};

/// With no head to name the archive, the first few manifests vote.
const VOTERS: usize = 5;

pub struct Archive {
    pub store: Store,
    pub signers: Signers,
    /// A head that was seen earlier. The archive must reach it, and may go on past it.
    pub head: Option<Head>,
    /// Only what comes after this head is read.
    pub since: Option<Head>,
}

/// A segment comes before its events.
#[derive(Clone, Copy)]
pub enum Item<'a> {
    Segment {
        manifest: &'a Manifest,
        /// The manifest's signed bytes, and their Sigstore bundle.
        text: &'a [u8],
        signature: &'a [u8],
    },
    /// A JSON object, without its LF.
    Event(&'a [u8]),
}

struct Signed {
    manifest: Manifest,
    text: Vec<u8>,
    signature: Vec<u8>,
    stored: [Metadata; 2],
}

impl Archive {
    pub fn new(store: Store, signers: Signers) -> Self {
        Self { store, signers, head: None, since: None }
    }

    /// What `visit` saw is the whole archive only if the report says [`Report::is_intact`].
    pub fn read(&self, mut visit: impl FnMut(Item<'_>) -> Result<()>) -> Result<Report> {
        let mut report = Report { head: self.since.clone(), ..Report::default() };
        let first = self.since.as_ref().map_or(0, |since| since.sequence) + 1;
        let inventory = Inventory::take(&self.store, first, &mut report)?;
        let mut walk = Walk {
            archive: self,
            inventory: &inventory,
            archive_id: None,
            report,
            first,
            last: first - 1,
        };
        walk.archive_id = walk.identify()?;
        if let Some(since) = &self.since {
            walk.check_start(since)?;
        }
        let mut without_manifest = Vec::new();
        for sequence in inventory.sequences() {
            match walk.signed(sequence)? {
                Some(Ok(signed)) => walk.link(sequence, &signed, &mut visit)?,
                Some(Err((kind, problem))) => {
                    walk.report.add(kind, Part::Manifest.key(sequence), problem)
                }
                None => without_manifest.push(sequence),
            }
        }
        for sequence in without_manifest.into_iter().rev() {
            walk.stray(sequence)?;
        }
        Ok(walk.finish())
    }
}

struct Walk<'a> {
    archive: &'a Archive,
    inventory: &'a Inventory<'a>,
    archive_id: Option<String>,
    report: Report,
    first: u64,
    /// The highest number that is known to have been written.
    last: u64,
}

impl Walk<'_> {
    fn identify(&self) -> Result<Option<String>> {
        if let Some(known) = self.archive.head.as_ref().or(self.archive.since.as_ref()) {
            return Ok(Some(known.archive_id.clone()));
        }
        let mut votes = Vec::new();
        let mut sequences = self.inventory.sequences();
        while let Some(sequence) = sequences.next().filter(|_| votes.len() < VOTERS) {
            votes.extend(
                self.signed(sequence)?
                    .and_then(Result::ok)
                    .map(|signed| signed.manifest.archive_id),
            );
        }
        let count = |id: &&String| votes.iter().filter(|vote| vote == id).count();
        Ok(votes.iter().rev().max_by_key(count).cloned())
    }

    /// Without this, an archive that was cut back or emptied would look like one with nothing new.
    fn check_start(&mut self, since: &Head) -> Result<()> {
        let fault = match self.signed(since.sequence)? {
            Some(Ok(signed)) if Head::of(&signed.manifest, &signed.text) == *since => return Ok(()),
            Some(Ok(_)) => (Forked, "it is not the manifest that `--since` names".into()),
            Some(Err(rejection)) => rejection,
            None => (CutTail, "`--since` names it, and it is gone".into()),
        };
        self.report.add(fault.0, Part::Manifest.key(since.sequence), fault.1);
        Ok(())
    }

    /// `None` if there is no manifest.
    fn signed(&self, sequence: u64) -> Result<Option<Result<Signed, Rejection>>> {
        let Some(manifest) = self.inventory.read(Part::Manifest, sequence)? else {
            return Ok(None);
        };
        let signature = self.inventory.read(Part::Signature, sequence)?;
        let open = || {
            let (of_text, text) = manifest?;
            let (of_signature, signature) =
                signature.ok_or((Missing, "its signature is gone".to_owned()))??;
            let manifest = self.archive.signers.manifest(&text, &signature)?;
            Ok(Signed { manifest, text, signature, stored: [of_text, of_signature] })
        };
        Ok(Some(open()))
    }

    /// Whether something authentic is this archive's own, and has this number.
    fn place(&self, sequence: u64, manifest: &Manifest) -> Result<(), Rejection> {
        match &self.archive_id {
            Some(id) if *id != manifest.archive_id => Err((
                Foreign,
                format!(
                    "it belongs to the archive {}, not to {id}",
                    manifest.archive_id.escape_debug()
                ),
            )),
            _ if manifest.sequence != sequence => {
                Err((Reordered, format!("it was sealed as number {}", manifest.sequence)))
            }
            _ => Ok(()),
        }
    }

    fn link(
        &mut self,
        sequence: u64,
        signed: &Signed,
        visit: &mut impl FnMut(Item<'_>) -> Result<()>,
    ) -> Result<()> {
        let (manifest, key) = (&signed.manifest, Part::Manifest.key(sequence));
        if let Err((kind, problem)) = self.place(sequence, manifest) {
            self.report.add(kind, key, problem);
            return Ok(());
        }
        let head = Head::of(manifest, &signed.text);
        let before = self.report.head.replace(head.clone());
        if before.as_ref().map_or(0, |before| before.sequence) + 1 == sequence
            && !manifest.follows(before.as_ref())
        {
            self.report.add(Forked, &key, "it follows another manifest than the one before it");
        }
        if self
            .archive
            .head
            .as_ref()
            .is_some_and(|known| known.sequence == sequence && *known != head)
        {
            self.report.add(Forked, &key, "it is not the manifest that the known head names");
        }
        self.last = sequence;
        let until = manifest.retention.as_ref().map(|terms| terms.manifest_retain_until);
        for (part, stored) in [Part::Manifest, Part::Signature].into_iter().zip(&signed.stored) {
            self.check_lock(part.key(sequence), stored, until);
        }
        self.segment(signed, visit)
    }

    fn segment(
        &mut self,
        signed: &Signed,
        visit: &mut impl FnMut(Item<'_>) -> Result<()>,
    ) -> Result<()> {
        let Signed { manifest, text, signature, .. } = signed;
        let (sequence, terms) = (manifest.sequence, manifest.retention.as_ref());
        let key = Part::Segment.key(sequence);
        let has_expired =
            terms.is_some_and(|terms| !terms.legal_hold && terms.retain_until < Timestamp::now());
        if has_expired {
            self.inventory.allow_delete_marker(sequence);
        }
        let stored = match self.inventory.read(Part::Segment, sequence)? {
            None if has_expired => {
                self.report.expired_segments += 1;
                return Ok(());
            }
            None => Err((Missing, "its manifest is there, and it is not".into())),
            Some(Ok((_, bytes))) if Extent::of(&bytes) != manifest.segment => {
                Err(self.misfit(sequence, &bytes, manifest))
            }
            Some(stored) => stored,
        };
        let Ok((stored, bytes)) =
            stored.map_err(|(kind, problem)| self.report.add(kind, &key, problem))
        else {
            return Ok(());
        };
        self.check_lock(key.clone(), &stored, terms.map(|terms| terms.retain_until));
        visit(Item::Segment { manifest, text, signature })?;
        let (mut tree, contents) = (Tree::default(), &manifest.contents);
        let is_whole = lines::each(&bytes, contents.event_bytes, |event| {
            tree.push(leaf(event));
            visit(Item::Event(event))
        })?;
        if is_whole && (tree.size(), tree.root()) == (contents.events, contents.events_root) {
            self.report.segments += 1;
            self.report.events += contents.events;
            self.report.locked_segments += u64::from(stored.is_immutable_until(Timestamp::now()));
        } else {
            self.report.add(Altered, key, "its events are not those that its manifest describes");
        }
        Ok(())
    }

    /// Says what a segment is, given that it is not the one that its manifest names.
    fn misfit(&self, sequence: u64, bytes: &[u8], manifest: &Manifest) -> Rejection {
        let own = trailer::open(bytes, &self.archive.signers);
        match own.and_then(|own| self.place(sequence, &own).map(|()| own)) {
            Ok(own) if own.contents != manifest.contents => {
                (Forked, "it was sealed for another manifest with this number".into())
            }
            Ok(_) => (Altered, "its digest is not the one in its manifest".into()),
            Err(rejection) => rejection,
        }
    }

    fn check_lock(&mut self, key: String, stored: &Metadata, until: Option<Timestamp>) {
        if let Some(until) = until.filter(|until| *until > Timestamp::now())
            && self.archive.store.bucket().is_some()
            && !stored.is_immutable_until(until)
        {
            let problem = format!(
                "it shows no COMPLIANCE lock until {until}, or this identity lacks s3:GetObjectRetention"
            );
            self.report.add(Unlocked, key, problem);
        }
    }

    /// A number that has objects and no manifest. These are taken from the highest down.
    fn stray(&mut self, sequence: u64) -> Result<()> {
        let segment = self.inventory.read(Part::Segment, sequence)?;
        let key = if segment.is_some() { Part::Segment } else { Part::Signature }.key(sequence);
        let own =
            segment.and_then(|stored| trailer::open(&stored.ok()?.1, &self.archive.signers).ok());
        match own.map(|own| self.place(sequence, &own).map(|()| own)) {
            Some(Ok(own)) if sequence > self.last && own.follows(self.report.head.as_ref()) => {
                self.report.unfinished_segment = Some(sequence);
            }
            own if sequence < self.last || matches!(own, Some(Ok(_))) => {
                self.last = self.last.max(sequence);
                self.report.add(Missing, Part::Manifest.key(sequence), "the manifest is gone");
            }
            _ => self.report.add(Extra, key, "no manifest vouches for it"),
        }
        Ok(())
    }

    fn finish(self) -> Report {
        let Self { archive, inventory, mut report, first, last, .. } = self;
        let mut expected = first;
        for sequence in inventory.sequences().take_while(|&sequence| sequence <= last) {
            if sequence > expected {
                let problem = match sequence - expected {
                    1 => "it is gone, with its manifest".to_owned(),
                    _ => format!(
                        "segments {expected} to {} are gone, with their manifests",
                        sequence - 1
                    ),
                };
                report.add(Missing, Part::Segment.key(expected), problem);
            }
            expected = sequence + 1;
        }
        let reached = report.head.as_ref().map_or(0, |head| head.sequence);
        match &archive.head {
            Some(known) if known.sequence > reached => {
                let problem = format!(
                    "the chain ends at {reached}, and the known head is {}",
                    known.sequence
                );
                report.add(CutTail, Part::Manifest.key(known.sequence), problem);
            }
            _ if reached == 0 && report.unfinished_segment.is_none() && report.is_intact() => {
                report.add(Missing, Part::Segment.key(1), "the location holds no archive");
            }
            _ => {}
        }
        inventory.report_versions(&mut report);
        report
    }
}
