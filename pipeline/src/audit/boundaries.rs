//! Ties a sink's events to the modules that handled them, without touching the events.
//!
//! - A boundary names the first event of a stretch, and the modules that handled every event of it.
//! - Between boundaries a batch costs one comparison for each of its modules, and an event nothing.

use std::collections::BTreeMap;

use sealpipe_core::{Events, ModuleStamp, Provenance, Revision};
use sealpipe_json::{Editor, Indexer, MAX_DOCUMENT_BYTES};
use sealpipe_policy::Digest;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Serialize, Deserialize)]
pub struct Boundary {
    #[serde(flatten)]
    pub revision: Revision,
    pub sink: String,
    /// New each time that the sink starts.
    pub stream: String,
    /// How many events the sink had been given in this stream.
    pub position: u64,
    /// Of the event's line as the sink was given it, without the line end.
    pub first_event_digest: Digest,
    pub source: String,
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<i32>,
    pub offset: u64,
    pub modules: Vec<ModuleStamp>,
}

/// Follows what one run of one sink is given.
pub struct Boundaries {
    sink: String,
    stream: String,
    position: u64,
    in_force: Vec<ModuleStamp>,
}

impl Boundaries {
    pub fn new(sink: &str) -> Self {
        Self { sink: sink.into(), stream: super::random_id(), position: 0, in_force: Vec::new() }
    }

    /// Takes each batch in the sink's order, and returns the boundary that it opens, if any.
    pub fn pass(&mut self, events: &Events, provenance: Option<&Provenance>) -> Option<Boundary> {
        let position = self.position;
        self.position += events.len() as u64;
        let Provenance { revision, modules, .. } = provenance.filter(|_| !events.is_empty())?;
        if modules.iter().all(|module| self.in_force.contains(module)) {
            return None;
        }
        // Those of the same revision stay: they are on another path to this sink.
        self.in_force.retain(|known| {
            known.revision == revision.id
                && modules.iter().all(|module| module.component != known.component)
        });
        self.in_force.extend(modules.iter().map(|module| ModuleStamp::clone(module)));
        Some(Boundary {
            revision: Revision::clone(revision),
            sink: self.sink.clone(),
            stream: self.stream.clone(),
            position,
            first_event_digest: Digest::of(events.documents().line(0)),
            source: events.origin().source.clone(),
            file: events.origin().file.clone(),
            topic: events.origin().topic.clone(),
            partition: events.origin().partition,
            offset: events.offset(0),
            modules: self.in_force.clone(),
        })
    }
}

/// The events with their provenance under `key`, for a destination that keeps no order.
pub fn stamped(events: &Events, key: &str, provenance: &Provenance) -> anyhow::Result<Events> {
    let modules: BTreeMap<_, _> =
        provenance.modules.iter().map(|module| (&module.component, &module.digest)).collect();
    let stamp = json!({"revision": provenance.revision.id, "modules": modules}).to_string();
    let mut stamped = Events::new(events.origin().clone());
    let (mut indexer, mut editor) = (Indexer::new(usize::MAX), Editor::default());
    let documents = events.documents();
    for (index, root) in documents.roots().enumerate() {
        editor.set(root, key, stamp.as_bytes());
        stamped.push_with(&mut indexer, MAX_DOCUMENT_BYTES, events.offset(index), |text| {
            editor.write(documents.line(index), root, text);
        })?;
    }
    Ok(stamped)
}
