//! A segment that is still growing.
//!
//! It is one zstd frame, flushed as often as durability asks. A flush keeps the compressor's
//! history, which a frame for each group of events would lose.

use std::io::{self, Write};
use std::ops::Range;

use jiff::Timestamp;
use sealpipe_core::Provenance;
use sealpipe_json::{Documents, Value};

use crate::format::random_id;
use crate::merkle::{Tree, leaf};
use crate::{Contents, Lineage};

pub struct Draft {
    compressor: zstd::Encoder<'static, Vec<u8>>,
    tree: Tree,
    contents: Contents,
}

/// All that a draft had flushed at some moment, which is all that sealing it takes.
pub struct Unsealed {
    /// The flushed parts, joined.
    pub compressed: Vec<u8>,
    pub contents: Contents,
}

impl Draft {
    pub fn new(compression_level: i32) -> io::Result<Self> {
        let tree = Tree::default();
        let contents = Contents {
            id: random_id(),
            events: 0,
            event_bytes: 0,
            events_root: tree.root(),
            written: [Timestamp::now(); 2],
            observed: None,
            provenance: Vec::new(),
        };
        Ok(Self { compressor: zstd::Encoder::new(Vec::new(), compression_level)?, tree, contents })
    }

    pub fn id(&self) -> &str {
        &self.contents.id
    }

    pub fn event_bytes(&self) -> u64 {
        self.contents.event_bytes
    }

    pub fn add(
        &mut self,
        events: Documents<'_>,
        run: Range<usize>,
        provenance: Option<&Provenance>,
    ) -> io::Result<()> {
        let text = &events.text[events.start(run.start).0..events.start(run.end).0];
        for index in run.clone() {
            self.tree.push(leaf(events.line(index)));
            if let Some(time) = observed_at(events.root(index)) {
                let [earliest, latest] = self.contents.observed.unwrap_or([time; 2]);
                self.contents.observed = Some([earliest.min(time), latest.max(time)]);
            }
        }
        self.contents.event_bytes += text.len() as u64;
        self.lineage(provenance).events += run.len() as u64;
        self.compressor.write_all(text)
    }

    /// The bytes that are new since the last flush, and a description of all so far.
    pub fn flush(&mut self) -> io::Result<(Vec<u8>, &Contents)> {
        self.compressor.flush()?;
        self.contents.events = self.tree.size();
        self.contents.events_root = self.tree.root();
        self.contents.written[1] = Timestamp::now();
        Ok((std::mem::take(self.compressor.get_mut()), &self.contents))
    }

    fn lineage(&mut self, provenance: Option<&Provenance>) -> &mut Lineage {
        let revision = provenance.map(|known| &known.revision);
        let modules =
            || provenance.into_iter().flat_map(|known| &known.modules).map(|module| &**module);
        let all = &mut self.contents.provenance;
        let place = all.iter().position(|lineage| {
            lineage.revision.as_ref() == revision.map(|revision| &revision.id)
                && lineage.modules.iter().eq(modules())
        });
        let place = place.unwrap_or_else(|| {
            all.push(Lineage {
                events: 0,
                revision: revision.map(|revision| revision.id.clone()),
                config_digest: revision.map(|revision| revision.config_digest.clone()),
                modules: modules().cloned().collect(),
            });
            all.len() - 1
        });
        &mut all[place]
    }
}

/// RFC 3339, or seconds since 1970.
fn observed_at(event: Value<'_>) -> Option<Timestamp> {
    let time =
        ["observed_at", "observed_at_unix", "timestamp"].iter().find_map(|name| event.get(name))?;
    match time.as_str() {
        Some(text) => text.parse().ok(),
        None => {
            // A larger number counts something other than seconds.
            let seconds =
                time.as_number::<f64>().filter(|seconds| (0.0..1e11).contains(seconds))?;
            Timestamp::from_microsecond((seconds * 1e6).round() as i64).ok()
        }
    }
}
