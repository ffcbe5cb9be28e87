//! Runs a detector again on stored events, with the times at which they were first received.

use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use sealpipe_core::{Events, Origin};
use sealpipe_json::{Indexer, MAX_DOCUMENT_BYTES};
use sealpipe_state::State;

use super::{Trial, Trials};
use crate::SingleModule;
use crate::topology::FINDINGS;

/// The state is scratch, so it is committed only to bound the memory that its changes take.
const EVENTS_PER_COMMIT: usize = 4096;

/// A module on a state that starts empty.
pub struct Rerun {
    trial: Trial,
    indexer: Indexer,
    uncommitted: usize,
    trials: Trials,
}

impl Rerun {
    pub fn start(module: &SingleModule) -> anyhow::Result<Self> {
        let trials = Trials::on(Path::new(""), false)?;
        let trial = trials.start(module)?;
        let indexer = Indexer::new(trial.plan.config.settings.limits.max_depth);
        Ok(Self { trial, indexer, uncommitted: 0, trials })
    }

    /// Shows a file's events, decoded as a source would. Returns how many lines were no event.
    pub fn read(
        &mut self,
        path: &Path,
        mut see: impl FnMut(&Events) -> anyhow::Result<()>,
    ) -> anyhow::Result<usize> {
        self.trials.input = path.into();
        let mut input = self.trials.read(&self.trial)?;
        while let Some(batches) = input.next_batches()? {
            batches.iter().try_for_each(|events| see(events))?;
        }
        Ok(input.malformed)
    }

    /// The findings on one batch. Each has its event's place in the batch for an offset.
    pub fn process<'a>(
        &mut self,
        received_at_micros: Option<i64>,
        batch: impl IntoIterator<Item = &'a [u8]>,
    ) -> anyhow::Result<Events> {
        let mut events = Events::new(Arc::new(Origin { received_at_micros, ..Origin::default() }));
        for (place, event) in (0..).zip(batch) {
            let write = |text: &mut Vec<u8>| text.extend_from_slice(event);
            events.push_with(&mut self.indexer, MAX_DOCUMENT_BYTES, place, write)?;
        }
        self.uncommitted += events.len();
        let (trial, events) = (&mut self.trial, Arc::new(events));
        // What a shared state gives is checked only by a commit.
        let is_shared = trial.session.state.as_ref().is_some_and(State::is_shared);
        let outputs = if self.uncommitted < EVENTS_PER_COMMIT && !is_shared {
            trial.transform.process(&events, &mut trial.session)?
        } else {
            self.uncommitted = 0;
            trial.process(&events)?
        };
        ensure!(outputs.rejects.is_empty(), "{} rejects an event", trial.title());
        let findings = outputs.named.into_iter().find(|(name, _)| name == FINDINGS);
        Ok(findings.map(|(_, findings)| findings).unwrap_or_default())
    }
}
