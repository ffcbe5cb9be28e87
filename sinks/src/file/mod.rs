//! Appends events to a file whose name may hold the time.
//!
//! - Batches are acknowledged after the fsync that covers them, which a group of them shares.
//! - A failure is retried for ever, and input pauses meanwhile.

mod appender;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use appender::Appender;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use jiff::fmt::strtime;
use schemars::JsonSchema;
use sealpipe_core::disk::{RealDisk, gather, on_own_thread};
use sealpipe_core::own_output::Place;
use sealpipe_core::{
    BuildContext, Context, OptionError, Outage, Sink, SinkConfig, metrics, queue, refuse_tilde,
};
use serde::Deserialize;

use crate::Encoding;
use crate::console::Target;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const COMPRESSED: [&str; 10] =
    ["br", "bz2", "gz", "gzip", "lz4", "snappy", "xz", "zip", "zst", "zstd"];

/// Appends events to a file, one a line.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FileConfig {
    /// `strftime` fields are filled with the time of writing, in UTC. `%%` is a percent sign. An
    /// event's fields cannot be used.
    path: String,
    #[serde(default, rename = "encoding")]
    _encoding: Encoding,
}

impl SinkConfig for FileConfig {
    fn build(self, context: &BuildContext<'_>) -> Result<Box<dyn Sink>, OptionError> {
        refuse_tilde("path", &self.path)?;
        let extension = self.path.rsplit_once('.').map(|(_, extension)| extension.to_lowercase());
        let refuse = |problem, fix| Err(OptionError::new("path", problem, fix));
        let sink = FileSink { base_dir: context.base_dir.to_owned(), template: self.path };
        match sink.template.as_str() {
            // These cannot be opened by name when they are sockets, as under systemd.
            "/dev/stdout" => Ok(Box::new(Target::Stdout)),
            "/dev/stderr" => Ok(Box::new(Target::Stderr)),
            path if path.contains("{{") => refuse(
                "an event's fields cannot be part of a path",
                "use time fields such as %Y-%m-%d, or one sink for each file",
            ),
            _ if extension.is_some_and(|extension| COMPRESSED.contains(&&*extension)) => refuse(
                "the name says that the file is compressed, but this sink writes plain text",
                "end it in .ndjson, or use an `archive` sink, which compresses",
            ),
            path => match sink.path_now() {
                Err(_) => refuse(
                    "a % starts no known time field",
                    "use fields such as %Y, %m, %d and %H, and write %% for a percent sign",
                ),
                Ok(now) if path.ends_with('/') || now.is_dir() => {
                    refuse("this names a folder", "add a file name, such as events-%Y-%m-%d.ndjson")
                }
                Ok(_) => Ok(Box::new(sink)),
            },
        }
    }
}

struct FileSink {
    base_dir: PathBuf,
    template: String,
}

impl Sink for FileSink {
    fn run(
        self: Box<Self>,
        input: queue::Receiver,
        context: Context,
    ) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async { on_own_thread(&context.name.clone(), self.write(input, context)).await })
    }

    fn place(&self) -> Option<Place> {
        Some(Place::of_template(&self.base_dir, &self.template))
    }
}

impl FileSink {
    fn path_now(&self) -> Result<PathBuf, jiff::Error> {
        Ok(self.base_dir.join(strtime::format(&self.template, Timestamp::now())?))
    }

    async fn write(self, mut input: queue::Receiver, context: Context) -> anyhow::Result<()> {
        let delivered = context.metrics.counter(metrics::DELIVERED_EVENTS);
        let mut appender = Appender::new(Arc::new(RealDisk), &context.state_dir, delivered);
        let mut outage = Outage::new(&context.metrics, LONGEST_PAUSE);
        if let Err(error) = appender.recover() {
            // The first write tries again.
            tracing::warn!(component = context.name, "{error:#}");
        }
        while let Some(mut group) = gather(&mut input).await {
            while let Err(error) = appender.deliver(&self.path_now()?, &mut group) {
                if context.stop.is_cancelled() {
                    return Err(error);
                }
                context.stop.run_until_cancelled(tokio::time::sleep(outage.failed(error))).await;
            }
            outage.recovered();
        }
        appender.close()
    }
}
