//! Reads files that match patterns, follows them through rotation, and remembers how far it got.
//!
//! [`finder`] lists files, [`tracker`] works out which of them is which, a [`cursor`] reads one,
//! and [`tail`] runs them all and saves the [`checkpoint`].

pub mod checkpoint;
mod content;
mod cursor;
mod finder;
mod own;
mod saver;
mod tail;
#[cfg(test)]
mod tests;
mod tracker;
mod watch;

use std::sync::Arc;

use finder::Finder;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use sealpipe_core::disk::on_own_thread;
use sealpipe_core::own_output::{OwnOutput, Place};
use sealpipe_core::{BuildContext, ByteSize, Context, Decode, OptionError, Source, SourceConfig};
use serde::{Deserialize, Serialize};

use crate::decode::{DecodeOptions, Decoder, Decoding, Framing};

/// Reads files that match patterns, and follows them through rotation.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FileConfig {
    /// Paths or patterns, with `*`, `?`, `[…]` and `**`. As in a shell, `*` matches no leading dot.
    include: Vec<String>,
    /// Patterns to leave out. One without a `/` is matched against the file's name.
    #[serde(default)]
    exclude: Vec<String>,
    /// `"end"` skips what the files hold on the very first run. Later files are read in full.
    #[serde(default)]
    read_from: ReadFrom,
    #[serde(default)]
    decoding: Decoding,
    #[serde(default)]
    framing: Framing,
    /// A longer event is rejected. Default: `limits.max_event_bytes`.
    max_line_bytes: Option<ByteSize>,
    /// A field to hold the source's name. It overrides the event's own.
    source_key: Option<String>,
    /// A field to hold the file's path. It overrides the event's own.
    file_key: Option<String>,
    /// A field to hold the event's byte offset. It overrides the event's own.
    offset_key: Option<String>,
}

/// Where to start in the files that exist on the very first run. Later ones are read in full.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ReadFrom {
    #[default]
    Beginning,
    End,
}

impl SourceConfig for FileConfig {
    fn build(self, context: &BuildContext<'_>) -> Result<Box<dyn Source>, OptionError> {
        let Self { decoding, framing, max_line_bytes, source_key, file_key, offset_key, .. } = self;
        let options =
            DecodeOptions { decoding, framing, max_line_bytes, source_key, file_key, offset_key };
        Ok(Box::new(FileSource {
            finder: Finder::new(context.base_dir, &self.include, &self.exclude)?,
            decoder: Arc::new(Decoder::new(options, context)?),
            read_from: self.read_from,
        }))
    }
}

struct FileSource {
    finder: Finder,
    decoder: Arc<Decoder>,
    read_from: ReadFrom,
}

impl Source for FileSource {
    fn run(self: Box<Self>, context: Context) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async { on_own_thread(&context.name.clone(), tail::run(*self, context)).await })
    }

    fn decoder(&self) -> Option<Arc<dyn Decode>> {
        Some(self.decoder.clone())
    }

    fn check_apart_from(&self, written: &[Place]) -> Result<(), OptionError> {
        self.finder.patterns().enumerate().try_for_each(|(index, pattern)| {
            own::check(pattern, written).map_err(|error| error.within(&format!("include[{index}]")))
        })
    }

    fn avoid(&mut self, own_output: OwnOutput) {
        self.finder.own_output = own_output;
    }
}
