//! The pipeline's end of the socket. It outlasts reloads, and each answer is about what runs then.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{Answer, Request, SOCKET, Status, Tapped, VERSION, Versioned, at_socket};
use crate::run::Deployment;
use crate::topology::{Kind, Topology, is_wildcard};

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: u64 = 64 << 10;
/// For a request to arrive, and for a status to be read.
const PATIENCE: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const REPORT_SKIPPED_EVERY: Duration = Duration::from_secs(1);

/// It serves until it is dropped.
pub struct Server {
    running: watch::Sender<Arc<Deployment>>,
    path: PathBuf,
    _accepting: AbortOnDropHandle<()>,
}

impl Server {
    /// The caller holds the folder's lock, so a socket that is there was left by a crash.
    pub fn start(data_dir: &Path, deployment: Arc<Deployment>) -> io::Result<Self> {
        let path = data_dir.join(SOCKET);
        let _ = fs::remove_file(&path);
        let listener = at_socket(data_dir, std::os::unix::net::UnixListener::bind_addr)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true)?;
        let running = watch::Sender::new(deployment);
        let owner = fs::metadata(&path)?.uid();
        let accepting = accept(UnixListener::from_std(listener)?, owner, running.subscribe());
        Ok(Self { running, path, _accepting: AbortOnDropHandle::new(tokio::spawn(accepting)) })
    }

    pub fn show(&self, deployment: Arc<Deployment>) {
        self.running.send_replace(deployment);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

async fn accept(listener: UnixListener, owner: u32, running: watch::Receiver<Arc<Deployment>>) {
    let (mut connections, started) = (JoinSet::new(), Instant::now());
    loop {
        if connections.len() == MAX_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            // The mode keeps others out too, but only from the moment that it was set.
            Ok((stream, _))
                if stream.peer_cred().is_ok_and(|peer| [owner, 0].contains(&peer.uid())) =>
            {
                connections.spawn(Connection::new(stream, running.clone()).serve(started));
            }
            Ok(_) => {}
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}

struct Connection {
    reader: BufReader<OwnedReadHalf>,
    writer: BufWriter<OwnedWriteHalf>,
    running: watch::Receiver<Arc<Deployment>>,
}

impl Connection {
    fn new(stream: UnixStream, running: watch::Receiver<Arc<Deployment>>) -> Self {
        let (reader, writer) = stream.into_split();
        Self { reader: BufReader::new(reader), writer: BufWriter::new(writer), running }
    }

    async fn serve(mut self, started: Instant) -> io::Result<()> {
        let mut line = Vec::new();
        let mut bounded = (&mut self.reader).take(MAX_REQUEST_BYTES);
        timeout(PATIENCE, bounded.read_until(b'\n', &mut line)).await??;
        let request = serde_json::from_slice::<Versioned<Value>>(&line).ok();
        let request = request.filter(|request| request.version == VERSION);
        let last = match request.and_then(|known| serde_json::from_value(known.request).ok()) {
            Some(Request::Status) => Answer::Status(Status::of(&self.running.borrow(), started)),
            Some(Request::Tap { outputs, rate }) => match self.tap(&outputs, rate).await? {
                Some(refusal) => Answer::Refused(refusal),
                None => return Ok(()),
            },
            None => Answer::Refused(format!(
                "the pipeline runs sealpipe {}, which does not know this request\n  fix: use that version",
                env!("CARGO_PKG_VERSION")
            )),
        };
        timeout(PATIENCE, async { self.send(&last).await.and(self.writer.flush().await) }).await?
    }

    /// Goes on until the reader leaves, unless it has a refusal to return.
    async fn tap(&mut self, wanted: &[String], rate: Option<usize>) -> io::Result<Option<String>> {
        let (tap, mut outputs) = {
            let running = self.running.borrow_and_update();
            let mut choices = wanted.iter().map(|name| matching(&running.topology, name));
            if let Some(refusal) = choices.find_map(Result::err) {
                return Ok(Some(refusal));
            }
            (running.recipe.services.taps.open(rate), choose(&running.topology, wanted))
        };
        let Some(tap) = tap else {
            return Ok(Some("too many taps are open\n  fix: close one".into()));
        };
        tap.watch(&outputs);
        self.send(&Answer::Tapped(Tapped::Outputs(outputs.iter().cloned().collect()))).await?;
        let mut reports = interval(REPORT_SKIPPED_EVERY);
        reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.writer.flush().await?;
            tokio::select! {
                _ = self.reader.read_u8() => return Ok(None),
                Ok(()) = self.running.changed() => {
                    let now = choose(&self.running.borrow_and_update().topology, wanted);
                    if now != outputs {
                        tap.watch(&now);
                        self.send(&Answer::Tapped(Tapped::Outputs(now.iter().cloned().collect()))).await?;
                        outputs = now;
                    }
                }
                _ = reports.tick() => {
                    for (output, count) in tap.take_skipped() {
                        self.send(&Answer::Tapped(Tapped::Skipped { output, count })).await?;
                    }
                }
                sample = tap.next() => {
                    for line in sample.lines() {
                        let (output, event) = (sample.output.as_str().into(), serde_json::from_slice(line)?);
                        self.send(&Answer::Tapped(Tapped::Event { output, event })).await?;
                    }
                }
            }
        }
    }

    async fn send(&mut self, answer: &Answer<'_>) -> io::Result<()> {
        let mut line = serde_json::to_vec(answer)?;
        line.push(b'\n');
        self.writer.write_all(&line).await
    }
}

/// What a reload has removed or left unredacted is passed over, since it may come back.
fn choose(topology: &Topology, wanted: &[String]) -> BTreeSet<String> {
    if !wanted.is_empty() {
        return wanted.iter().flat_map(|name| matching(topology, name)).flatten().collect();
    }
    let sinks = topology.nodes.iter().zip(&topology.reads);
    let read =
        sinks.filter(|(node, _)| matches!(node.kind, Kind::Sink { .. })).flat_map(|sink| sink.1);
    read.filter(|port| topology.is_redacted(port)).map(|port| topology.id(port)).collect()
}

/// The redacted outputs that an entry of `inputs` would read. It is an error if there is none.
fn matching(topology: &Topology, name: &str) -> Result<Vec<String>, String> {
    let ports = topology
        .resolve(name, None)
        .map_err(|error| format!("{}\n  fix: {}", error.problem, error.fix))?;
    let redacted = ports.iter().filter(|port| topology.is_redacted(port));
    let ids: Vec<_> = redacted.map(|port| topology.id(port)).collect();
    if ids.is_empty() {
        let what = if is_wildcard(name) { "each output that matches " } else { "" };
        return Err(format!(
            "{what}{name:?} holds events that have not passed a redacting module\n  \
             fix: tap a redactor, or an output after one"
        ));
    }
    Ok(ids)
}
