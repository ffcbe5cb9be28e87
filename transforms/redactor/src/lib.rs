//! Removes secrets, raw reasoning, raw content and personal data, as rule files direct.
//!
//! - Only the bytes of what is replaced change, so an event with no hit is byte-identical.
//! - The output is valid JSON with no repeated key, and so is JSON held in a string.
//! - Redacting the output again changes nothing.
//! - Time and memory are linear in the event.

mod checks;
mod embedded;
mod engine;
mod explain;
mod fields;
mod markers;
mod marks;
mod memo;
mod names;
mod options;
mod pairs;
mod rules;
mod text;

use sealpipe_sdk::json::Documents;
use sealpipe_sdk::search::FoundInBatch;
use sealpipe_sdk::{ConfigError, Configure, Event, Reason, Setup, Transform, Verdict};

use crate::engine::{Engine, Workspace};
use crate::options::Options;

const EXPLAIN_OUTPUT: &str = "explain";

struct Redactor {
    engine: Engine,
    workspace: Workspace,
    /// The batch's matches, and the first that no event has taken yet.
    matches: Vec<FoundInBatch>,
    next_match: usize,
}

impl Configure for Redactor {
    fn configure(setup: &Setup) -> Result<Self, ConfigError> {
        let engine = Engine::new(&setup.options::<Options>()?, setup)?;
        Ok(Self { engine, workspace: Workspace::default(), matches: Vec::new(), next_match: 0 })
    }
}

impl Transform for Redactor {
    fn prepare(&mut self, batch: Documents<'_>) {
        self.matches = self.engine.rules.text_patterns.scan(batch);
        self.next_match = 0;
    }

    fn apply(&mut self, event: &mut Event<'_>) -> Verdict {
        let (root, rest) = (event.root(), &self.matches[self.next_match..]);
        let matches = &rest[..rest.iter().take_while(|hit| hit.event == event.index()).count()];
        self.next_match += matches.len();
        let hits = match self.engine.redact(root, matches, &mut self.workspace, event.edit()) {
            Ok(hits) => hits,
            Err(error) => {
                let message = format!("content cannot be digested: {error}");
                return Verdict::Reject(Reason::new("content_not_canonical", message));
            }
        };
        for hit in hits {
            let rule = &self.engine.rules.all[hit.rule];
            event.count(rule.class.metric(), &rule.id);
            if let Some(path) = &hit.path {
                event.emit(EXPLAIN_OUTPUT, explain::record(rule, path));
            }
        }
        Verdict::Keep
    }

    fn outputs(&self) -> Vec<String> {
        Vec::from_iter(self.engine.explains.then(|| EXPLAIN_OUTPUT.into()))
    }
}

sealpipe_sdk::export!(Redactor);

#[cfg(test)]
sealpipe_reference::module_options!(Options);

#[cfg(test)]
mod tests;
