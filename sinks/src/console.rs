//! Writes events to standard output or standard error.
//!
//! - Output that is redirected to a file is fsynced before it is acknowledged.
//! - A failed write, such as to a closed pipe, ends the run and acknowledges nothing more.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use anyhow::Context as _;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use sealpipe_core::disk::{gather, on_own_thread};
use sealpipe_core::own_output::Place;
use sealpipe_core::{Batch, BuildContext, Context, OptionError, Sink, SinkConfig, metrics, queue};
use serde::{Deserialize, Serialize};

use crate::Encoding;

/// Writes events to standard output or standard error, one a line.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Console {
    /// The stream to write to. sealpipe's own log goes to stderr too.
    #[serde(default)]
    target: Target,
    #[serde(default, rename = "encoding")]
    _encoding: Encoding,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    #[default]
    Stdout,
    Stderr,
}

impl SinkConfig for Console {
    fn build(self, _: &BuildContext<'_>) -> Result<Box<dyn Sink>, OptionError> {
        Ok(Box::new(self.target))
    }
}

impl Sink for Target {
    /// It may be redirected to a file.
    fn place(&self) -> Option<Place> {
        Some(Place::File(match self {
            Self::Stdout => "/dev/stdout".into(),
            Self::Stderr => "/dev/stderr".into(),
        }))
    }

    fn run(
        self: Box<Self>,
        mut input: queue::Receiver,
        context: Context,
    ) -> BoxFuture<'static, anyhow::Result<()>> {
        let delivered = context.metrics.counter(metrics::DELIVERED_EVENTS);
        let work = async move {
            while let Some(group) = gather(&mut input).await {
                // The lock keeps other sinks and the log from writing in the middle of a line.
                match *self {
                    Self::Stdout => write(io::stdout().lock(), &group)
                        .context("cannot write to standard output")?,
                    Self::Stderr => write(io::stderr().lock(), &group)
                        .context("cannot write to standard error")?,
                }
                crate::acknowledge(group, &delivered);
            }
            Ok(())
        };
        Box::pin(async move { on_own_thread(&context.name, work).await })
    }
}

fn write(stream: impl AsFd, group: &[Batch]) -> io::Result<()> {
    let mut file = File::from(stream.as_fd().try_clone_to_owned()?);
    group.iter().try_for_each(|batch| file.write_all(batch.events.ndjson()))?;
    if file.metadata()?.is_file() { file.sync_data() } else { Ok(()) }
}
