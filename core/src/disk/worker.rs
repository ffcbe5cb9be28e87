//! How a component that blocks on files fits into the runtime.

use std::time::Duration;

use anyhow::Context;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::{Batch, Outlet, queue};

/// Half of what a source keeps in flight, so that the next group fills while this one is synced.
const GROUP_BYTES: usize = 3 << 20;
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

/// A trickle is passed on at once. Only bulk input waits for more, and for 10 ms at most.
pub async fn gather_from(first: Batch, input: &mut queue::Receiver) -> Vec<Batch> {
    let mut group = vec![first];
    let (mut bytes, deadline) = (group[0].events.ndjson().len(), Instant::now() + LONGEST_WAIT);
    while bytes < GROUP_BYTES {
        let next = match input.try_recv() {
            None if bytes >= Outlet::BATCH_BYTES / 2 => {
                let left = deadline.saturating_duration_since(Instant::now());
                tokio::select! {
                    biased;
                    batch = input.recv() => batch,
                    () = sleep(left) => None,
                }
            }
            waiting => waiting,
        };
        let Some(batch) = next else { break };
        bytes += batch.events.ndjson().len();
        group.push(batch);
    }
    group
}
