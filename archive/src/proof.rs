//! Shows that one event is in an archive, to someone who has only the public key.
//!
//! A proof holds the event, its path in the segment's Merkle tree and the signed manifest. It gives
//! away no other event.

use std::borrow::Cow;

use anyhow::Result;
use memchr::memmem::Finder;
use sealpipe_policy::Digest;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::merkle::{Levels, leaf, root_from};
use crate::{Archive, Head, Item, Manifest, Report, Signers};

const SCHEMA: &str = "sealpipe.archive_proof.v1";

/// What was hashed or signed is kept as a string, so a proof survives reformatting.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    pub schema_version: String,
    pub event: String,
    /// The event's place in its segment, from 0.
    pub index: u64,
    pub path: Vec<Digest>,
    pub manifest: String,
    pub signature: String,
}

impl Proof {
    /// The manifest that vouches for the event, and its head.
    pub fn verify(&self, signers: &Signers) -> Result<(Manifest, Head), String> {
        if self.schema_version != SCHEMA {
            return Err(format!("it is no {SCHEMA}"));
        }
        let manifest = signers.manifest(self.manifest.as_bytes(), self.signature.as_bytes());
        let manifest = manifest
            .map_err(|(kind, problem)| format!("its manifest is {}: {problem}", kind.code()))?;
        let root = root_from(
            leaf(self.event.as_bytes()),
            self.index,
            manifest.contents.events,
            &self.path,
        );
        if root != Some(manifest.contents.events_root) {
            return Err("the event is not in the segment that the manifest describes".into());
        }
        let head = Head::of(&manifest, self.manifest.as_bytes());
        Ok((manifest, head))
    }
}

impl Archive {
    /// Verifies the archive, and gives a proof for every event whose `event_id` is `id`.
    pub fn find(&self, id: &str, mut found: impl FnMut(Proof) -> Result<()>) -> Result<Report> {
        let (finder, mut search) = (Finder::new(id), Search::default());
        let report = self.read(|item| {
            match item {
                Item::Segment { text, signature, .. } => {
                    let signed =
                        [text, signature].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
                    std::mem::replace(&mut search, Search { signed, ..Search::default() })
                        .prove(&mut found)?;
                }
                Item::Event(event) => {
                    // An id that is written with an escape is not in the text as it stands.
                    let may_hold = finder.find(event).is_some() || event.contains(&b'\\');
                    if may_hold && event_id(event).is_some_and(|own| own == id) {
                        search
                            .matches
                            .push((search.leaves.len(), String::from_utf8_lossy(event).into()));
                    }
                    search.leaves.push(leaf(event));
                }
            }
            Ok(())
        })?;
        search.prove(&mut found).map(|()| report)
    }
}

/// Of one segment.
#[derive(Default)]
struct Search {
    signed: [String; 2],
    leaves: Vec<Digest>,
    matches: Vec<(usize, String)>,
}

impl Search {
    fn prove(self, found: &mut impl FnMut(Proof) -> Result<()>) -> Result<()> {
        if self.matches.is_empty() {
            return Ok(());
        }
        let levels = Levels::new(self.leaves);
        self.matches.into_iter().try_for_each(|(index, event)| {
            let ([manifest, signature], path) = (self.signed.clone(), levels.path(index));
            found(Proof {
                schema_version: SCHEMA.into(),
                event,
                index: index as u64,
                path,
                manifest,
                signature,
            })
        })
    }
}

/// A string's text, or a number as it is written.
fn event_id(event: &[u8]) -> Option<Cow<'_, str>> {
    #[derive(Deserialize)]
    struct Event<'a> {
        #[serde(borrow)]
        event_id: &'a RawValue,
    }
    let raw = serde_json::from_slice::<Event<'_>>(event).ok()?.event_id.get();
    Some(serde_json::from_str::<String>(raw).map_or(raw.into(), Cow::Owned))
}
