//! What a location holds, by sequence number.

use std::cell::Cell;
use std::collections::BTreeMap;

use sealpipe_objects::{Error, ErrorKind, Metadata, Store};

use crate::format::CHECKS;
use crate::signers::Rejection;
use crate::{FaultKind, Part, Report};

pub struct Inventory<'a> {
    store: &'a Store,
    slots: BTreeMap<u64, [History; 3]>,
}

#[derive(Default)]
struct History {
    versions: u32,
    first_version: Option<String>,
    has_delete_marker: Cell<bool>,
}

/// An object, or why it cannot be what its name says.
type Stored = Result<(Metadata, Vec<u8>), Rejection>;

impl<'a> Inventory<'a> {
    /// Reports every object that has no place in an archive.
    pub fn take(store: &'a Store, first: u64, report: &mut Report) -> Result<Self, Error> {
        let mut slots = BTreeMap::<u64, [History; 3]>::new();
        for entry in store.list("") {
            let entry = entry?;
            let is_canary = entry.key.starts_with(CHECKS) && entry.key.ends_with(".json");
            // What S3's console makes for a "folder".
            let is_placeholder = entry.key.is_empty() && entry.length == 0;
            match Part::of_key(&entry.key) {
                Some((sequence, _)) if sequence < first => {}
                Some((sequence, part)) => {
                    let history = &mut slots.entry(sequence).or_default()[part as usize];
                    if entry.is_delete_marker {
                        history.has_delete_marker.set(true);
                    } else {
                        history.versions += 1;
                        history.first_version = entry.version_id;
                    }
                }
                None if is_canary || is_placeholder || entry.is_delete_marker => {}
                None => report.add(FaultKind::Extra, entry.key, "it is no part of the archive"),
            }
        }
        Ok(Self { store, slots })
    }

    pub fn sequences(&self) -> impl Iterator<Item = u64> {
        self.slots.keys().copied()
    }

    /// An object that was not listed is asked for too: it may have been written meanwhile.
    pub fn read(&self, part: Part, sequence: u64) -> Result<Option<Stored>, Error> {
        let slot = self.slots.get(&sequence);
        let version = slot.and_then(|slot| slot[part as usize].first_version.as_deref());
        match self.store.read(&part.key(sequence), version, part.max_bytes()) {
            Ok(stored) => Ok(Some(Ok(stored))),
            Err(error) => match error.kind {
                ErrorKind::Absent => Ok(None),
                ErrorKind::TooLarge => Ok(Some(Err((
                    FaultKind::Altered,
                    "it is longer than any that is written".into(),
                )))),
                ErrorKind::Alias if self.store.bucket().is_none() => {
                    Ok(Some(Err((FaultKind::Altered, "it is not a regular file".into()))))
                }
                _ => Err(error),
            },
        }
    }

    /// A lifecycle rule puts a delete marker on a segment that has expired.
    pub fn allow_delete_marker(&self, sequence: u64) {
        self.slots[&sequence][Part::Segment as usize].has_delete_marker.set(false);
    }

    pub fn report_versions(&self, report: &mut Report) {
        for (&sequence, histories) in &self.slots {
            for (part, history) in Part::ALL.into_iter().zip(histories) {
                if history.has_delete_marker.get() {
                    report.add(
                        FaultKind::DeleteMarker,
                        part.key(sequence),
                        "someone asked for it to be deleted",
                    );
                }
                if history.versions > 1 {
                    let problem =
                        format!("it has {} versions; the first was read", history.versions);
                    report.add(FaultKind::Overwritten, part.key(sequence), problem);
                }
            }
        }
    }
}
