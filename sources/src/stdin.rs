//! Reads events from standard input until it ends.
//!
//! - A pipe has no checkpoint, so what was read is kept in memory until it is delivered.
//! - A read that blocks does not hold up a stop. If read events go undelivered, the run fails.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use futures_util::future::BoxFuture;
use rustix::buffer::spare_capacity;
use rustix::io::retry_on_intr;
use schemars::JsonSchema;
use sealpipe_core::metrics::{self, Metrics};
use sealpipe_core::{
    BuildContext, ByteSize, Context, Decode, OptionError, Origin, Outlet, Source, SourceConfig,
    now_millis,
};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::decode::{DecodeOptions, Decoder, Decoding, Framer, Framing, InFlight, Piece};

/// Time for a read that has returned to hand its events over.
const STOP_GRACE: std::time::Duration = std::time::Duration::from_millis(50);

/// Reads events from standard input.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StdinConfig {
    decoding: Decoding,
    framing: Framing,
    /// A longer event is rejected. Vector's `max_length` is the same. Default:
    /// `limits.max_event_bytes`.
    #[schemars(extend("aliases" = ["max_length"]))]
    #[serde(alias = "max_length")]
    max_line_bytes: Option<ByteSize>,
    /// A field to hold the source's name. It overrides the event's own.
    source_key: Option<String>,
    /// A field to hold the event's byte offset. It overrides the event's own.
    offset_key: Option<String>,
}

impl SourceConfig for StdinConfig {
    fn build(self, context: &BuildContext<'_>) -> Result<Box<dyn Source>, OptionError> {
        let Self { decoding, framing, max_line_bytes, source_key, offset_key } = self;
        let file_key = None;
        let options =
            DecodeOptions { decoding, framing, max_line_bytes, source_key, file_key, offset_key };
        Ok(Box::new(Stdin(Arc::new(Decoder::new(options, context)?))))
    }
}

struct Stdin(Arc<Decoder>);

impl Source for Stdin {
    fn run(self: Box<Self>, context: Context) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(forward(io::stdin(), self.0, context))
    }

    fn decoder(&self) -> Option<Arc<dyn Decode>> {
        Some(self.0.clone())
    }
}

async fn forward(
    stream: impl AsFd + Send + 'static,
    decoder: Arc<Decoder>,
    context: Context,
) -> anyhow::Result<()> {
    let origin = Arc::new(Origin { source: context.name.clone(), ..Origin::default() });
    let (sender, mut pieces) = mpsc::channel(2);
    let framer = Framer::new(decoder.clone(), context.rejects.clone());
    let (metrics, stop) = (context.metrics.clone(), context.stop.clone());
    std::thread::Builder::new().name("stdin".into()).spawn(move || {
        if let Err(error) = read(stream, framer, &metrics, &stop, &sender) {
            let _ = sender.blocking_send(Err(error));
        }
    })?;
    let (mut in_flight, mut is_open, mut failure) = (InFlight::new(decoder, &context), true, None);
    while (is_open || !in_flight.is_empty()) && !context.stop.is_cancelled() {
        if in_flight.is_empty() && pieces.is_empty() {
            context.outlet.progress().caught_up(now_millis());
        }
        tokio::select! {
            () = tokio::time::sleep(std::time::Duration::from_secs(1)) => {}
            () = context.stop.cancelled() => {}
            outcome = in_flight.outcome() => drop(in_flight.settle(outcome).await),
            piece = pieces.recv(), if is_open && in_flight.has_room() => match piece {
                Some(Ok(piece)) => in_flight.send(origin.clone(), Some(piece), ()).await,
                Some(Err(error)) => failure = Some(error),
                None => is_open = false,
            },
        }
    }
    while let Ok(Some(Ok(piece))) = tokio::time::timeout(STOP_GRACE, pieces.recv()).await {
        in_flight.send(origin.clone(), Some(piece), ()).await;
    }
    while in_flight.drain().await.is_some() {}
    ensure!(in_flight.is_empty(), "stopped before all that was read had been delivered");
    if !is_open {
        context.outlet.progress().caught_up(u64::MAX);
    }
    failure.map_or(Ok(()), Err)
}

fn read(
    stream: impl AsFd,
    mut framer: Framer,
    metrics: &Metrics,
    stop: &CancellationToken,
    pieces: &mpsc::Sender<anyhow::Result<Piece>>,
) -> anyhow::Result<()> {
    const CANNOT_SPILL: &str = "cannot store an oversized line";
    let send = |piece| pieces.blocking_send(Ok(piece)).ok().context("the source has stopped");
    let (read_bytes, unread_bytes) =
        (metrics.counter(metrics::READ_BYTES), metrics.gauge(metrics::UNREAD_BYTES));
    // Only a redirected file has a size.
    let size = rustix::fs::fstat(&stream).map_or(0, |stat| stat.st_size as u64);
    while !stop.is_cancelled() {
        unread_bytes.set(size.saturating_sub(framer.position()) as i64);
        let room = framer.room(Outlet::BATCH_BYTES);
        let count = retry_on_intr(|| rustix::io::read(&stream, spare_capacity(room)))
            .context("cannot read standard input")?;
        if count == 0 {
            return framer.finish().context(CANNOT_SPILL)?.map_or(Ok(()), send);
        }
        read_bytes.add(count);
        framer
            .frames()
            .context(CANNOT_SPILL)?
            .into_iter()
            .try_for_each(|frame| send(frame.piece))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{PipeWriter, Write};

    use sealpipe_core::Outcome;
    use sealpipe_testkit::{Rig, Running, numbers};

    use super::*;

    fn piped(rig: &Rig, input: &str) -> (PipeWriter, Running) {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(input.as_bytes()).unwrap();
        let decoder = Decoder::new(DecodeOptions::default(), &rig.build_context()).unwrap();
        (writer, rig.start(false, |context| forward(reader, Arc::new(decoder), context)))
    }

    #[tokio::test]
    async fn what_comes_back_is_sent_again_and_the_end_of_input_ends_the_source() {
        let (writer, mut source) = piped(&Rig::default(), "{\"n\":0}\n{\"n\":1}");
        source.take().await.unwrap().settle(Outcome::Retry);
        source.deliver(2, 0).await;
        drop(writer);
        source.finish().await.unwrap();
        assert_eq!(numbers(&source.events), [0, 0, 1]);
    }

    #[tokio::test]
    async fn a_stop_does_not_wait_for_input_and_fails_if_events_are_undelivered() {
        for outcome in [Outcome::Delivered, Outcome::Retry] {
            let (_open, mut source) = piped(&Rig::default(), "{\"n\":0}\n");
            let ack = source.take().await.unwrap();
            source.stop.cancel();
            ack.settle(outcome);
            assert_eq!(source.finish().await.is_ok(), outcome == Outcome::Delivered);
        }
    }
}
