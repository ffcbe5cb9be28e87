//! How a component that blocks on files fits into the runtime.

use std::time::Duration;

use anyhow::Context;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::round::ROUND_BYTES;
use crate::{Batch, queue};

/// A group is written whole or not at all, so a nearly full volume must find room for this much.
const GROUP_BYTES: usize = ROUND_BYTES;
const LONGEST_WAIT: Duration = Duration::from_millis(10);

/// Runs `work` where it may block, with no hand-off for each system call.
///
/// Dropping the result cancels `work` at its next `await`. A blocked call does not delay the exit.
pub async fn on_own_thread(
    name: &str,
    work: impl Future<Output = anyhow::Result<()>> + Send + 'static,
) -> anyhow::Result<()> {
    // Once this is handled, a write past `ulimit -f` fails and is retried, and does not kill the process.
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    let (runtime, (mut finished, result)) = (Handle::current(), oneshot::channel());
    std::thread::Builder::new().name(name.replace('\0', "")).spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                biased;
                () = finished.closed() => {}
                result = work => drop(finished.send(result)),
            }
        });
    })?;
    result.await.context("its thread panicked")?
}

/// The next batches that can share one fsync, or `None` once the queue is closed and empty.
pub async fn gather(input: &mut queue::Receiver) -> Option<Vec<Batch>> {
    Some(gather_from(input.recv().await?, input).await)
}

/// Waits for the end of the first batch's round, and for 10 ms at most.
pub async fn gather_from(first: Batch, input: &mut queue::Receiver) -> Vec<Batch> {
    if let Some(round) = first.ack.round() {
        let _ = timeout(LONGEST_WAIT, round.ended()).await; // Its sender may be waiting for input.
    }
    let (mut bytes, mut group) = (first.events.ndjson().len(), vec![first]);
    while bytes < GROUP_BYTES
        && let Some(batch) = input.try_recv()
    {
        bytes += batch.events.ndjson().len();
        group.push(batch);
    }
    group
}
