//! Reshapes events in fixed steps: `unwrap`, `parse_json`, `merge_json`, then `rename`, `remove` and `set`.
//!
//! - Bytes that no step touches stay as they were, and so do those of a value that is moved.
//! - No event's own content can overwrite a field. Only the config's `rename` and `set` do.
//! - A part of a line never goes on alone if it is known to be one.

mod container;
mod draft;
mod embedded;
mod fields;
mod options;
mod path;
#[cfg(test)]
mod tests;

use sealpipe_sdk::json::{Documents, Editor, Indexer, Value};
use sealpipe_sdk::{ConfigError, Configure, Event, Reason, Setup, Transform, Verdict};

use crate::container::{Fate, Unwrapper};
use crate::draft::Draft;
use crate::embedded::Embedded;
use crate::fields::Fields;
use crate::options::Options;

pub struct Edit {
    unwrapper: Option<Unwrapper>,
    embedded: Embedded,
    fields: Fields,
    indexer: Indexer,
}

impl Configure for Edit {
    fn configure(setup: &Setup) -> Result<Self, ConfigError> {
        let options: Options = setup.options()?;
        Ok(Self {
            unwrapper: options.unwrap.then(Unwrapper::default),
            embedded: Embedded::new(&options)?,
            fields: Fields::new(&options)?,
            // The host has bounded each event's depth, and bounds the result's.
            indexer: Indexer::new(usize::MAX),
        })
    }
}

impl Transform for Edit {
    fn prepare(&mut self, batch: Documents<'_>) {
        let joined = self.unwrapper.as_mut().map(|unwrapper| unwrapper.join(batch));
        // A reject keeps only its own part, so a line is tried before its earlier parts are left out.
        for (parts, last) in joined.into_iter().flatten() {
            let tried = self.edit(last, batch.line(last), batch.root(last), &mut Editor::default());
            if let (Err(reason), Some(unwrapper)) = (tried, &mut self.unwrapper) {
                unwrapper.refuse(&parts, &reason);
            }
        }
    }

    fn apply(&mut self, event: &mut Event<'_>) -> Verdict {
        self.edit(event.index(), event.text(), event.root(), event.edit())
            .unwrap_or_else(Verdict::Reject)
    }
}

impl Edit {
    fn edit(
        &mut self,
        index: usize,
        text: &[u8],
        root: Value<'_>,
        editor: &mut Editor,
    ) -> Result<Verdict, Reason> {
        let mut draft = Draft::new(text, root, editor, &mut self.indexer);
        if let Some(unwrapper) = &mut self.unwrapper
            && draft.step(|root, editor| unwrapper.unwrap(index, root, editor))? == Fate::Joined
        {
            return Ok(Verdict::Filter);
        }
        self.embedded.apply(&mut draft)?;
        self.fields.apply(&mut draft)?;
        draft.finish();
        Ok(Verdict::Keep)
    }
}

sealpipe_sdk::export!(Edit);

#[cfg(test)]
sealpipe_reference::module_options!(Options);
