//! Runs a server as a child, and relays its stdin and stdout. Its stderr is the proxy's own.
//!
//! Each direction is a thread that blocks, so a slow reader holds up its writer and nothing queues.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use sealpipe_producer::mcp::Transport;
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::capture::{Budget, Capture};
use crate::open::{Ending, Scope};
use crate::tracker::{Channel, Tracker};
use crate::{GRACE, Options};

const READ_BYTES: usize = 64 << 10;

struct Relay {
    tracker: Arc<Tracker>,
    channel: Channel,
    budget: Arc<Budget>,
    /// Held for a whole line, so that a refusal never lands inside a server's message.
    to_client: Mutex<File>,
    has_client_gone: AtomicBool,
}

/// Returns the server's exit status, as a shell would give it.
pub fn serve_stdio(
    options: Options,
    program: &OsString,
    arguments: &[OsString],
) -> anyhow::Result<u8> {
    let (identities, budget) = (options.identities.clone(), Budget::new(options.max_message_bytes));
    let tracker = Arc::new(Tracker::new(options, Transport::Stdio)?);
    let caller = identities.of_process(&tracker.recorder.telemetry)?;
    let relay = Arc::new(Relay {
        tracker: tracker.clone(),
        channel: Channel { number: 0, scope: Scope::Channel(0), caller },
        budget,
        to_client: Mutex::new(io::stdout().as_fd().try_clone_to_owned()?.into()),
        has_client_gone: false.into(),
    });
    crate::run(&tracker, async {
        let stop = crate::stop_signal(true)?;
        let ((stdin, to_server), (from_server, stdout)) = (io::pipe()?, io::pipe()?);
        let server = Command::new(program)
            .args(arguments)
            .stdin(stdin)
            .stdout(stdout)
            .stderr(Stdio::inherit())
            .spawn();
        let mut server = server.with_context(|| format!("cannot run {}", program.display()))?;

        let (requests, responses, (is_relaying, mut relaying)) =
            (relay.clone(), relay.clone(), watch::channel(()));
        thread::Builder::new().spawn(move || requests.relay_requests(to_server))?;
        thread::Builder::new().spawn(move || {
            let _until_the_end = is_relaying;
            responses.relay_responses(from_server);
        })?;

        let silent = async {
            let _ = relaying.changed().await;
            sleep(GRACE).await;
        };
        let is_stopped = tokio::select! {
            _ = server.wait() => false,
            () = silent => false,
            () = stop => true,
        };
        terminate(&mut server).await?;
        let status = server.wait().await?;
        // A process that the server left behind may hold its stdout open for ever.
        let _ = timeout(GRACE, relaying.changed()).await;
        let ending = match (relay.has_client_gone.load(Ordering::Relaxed), is_stopped) {
            (true, _) => Ending::CLIENT_DISCONNECTED,
            (false, true) => Ending::PROXY_STOPPED,
            (false, false) => Ending::SERVER_EXITED,
        };
        tracker.end_scope(relay.channel.scope, &ending);
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    })
}

/// Does nothing to a server that has been waited for.
async fn terminate(server: &mut Child) -> io::Result<()> {
    let Some(pid) = server.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) else {
        return Ok(());
    };
    kill_process(pid, Signal::TERM)?;
    if timeout(GRACE, server.wait()).await.is_err() { server.kill().await } else { Ok(()) }
}

impl Relay {
    /// Returning closes the server's stdin, which is how MCP asks it to exit.
    fn relay_requests(&self, mut to_server: impl Write) {
        let mut from_client = BufReader::with_capacity(READ_BYTES, io::stdin());
        while has_more(&mut from_client) {
            let mut line = Capture::new(&self.budget);
            let _ = read_line(&mut from_client, |piece, _| {
                line.push(piece);
                Ok(())
            });
            // If either side has gone, that shows when the server exits or the input ends.
            let _ = match self.tracker.client_sent(&self.channel, &line) {
                Ok(()) => to_server.write_all(line.as_ref()),
                Err(refused) => self.client().write_all((refused.reply + "\n").as_bytes()),
            };
        }
        self.has_client_gone.store(true, Ordering::Relaxed);
    }

    /// A line of any length passes, in pieces. Its last piece follows its record.
    fn relay_responses(&self, from_server: impl Read) {
        let mut from_server = BufReader::with_capacity(READ_BYTES, from_server);
        while has_more(&mut from_server) {
            let (mut line, mut to_client) = (Capture::new(&self.budget), self.client());
            let relayed = read_line(&mut from_server, |piece, is_last| {
                line.push(piece);
                if is_last {
                    self.tracker.server_sent(&self.channel, &line);
                }
                to_client.write_all(piece)
            });
            if relayed.is_err() {
                return self.has_client_gone.store(true, Ordering::Relaxed);
            }
        }
    }

    fn client(&self) -> std::sync::MutexGuard<'_, File> {
        self.to_client.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Waits for input. Input that cannot be read has ended.
fn has_more(input: &mut impl BufRead) -> bool {
    loop {
        match input.fill_buf() {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            filled => return filled.is_ok_and(|bytes| !bytes.is_empty()),
        }
    }
}

/// Hands over one line in pieces, its newline included, and says which is the last.
fn read_line(
    input: &mut BufReader<impl Read>,
    mut take: impl FnMut(&[u8], bool) -> io::Result<()>,
) -> io::Result<()> {
    while has_more(input) {
        let end = memchr::memchr(b'\n', input.buffer()).map(|at| at + 1);
        let length = end.unwrap_or(input.buffer().len());
        take(&input.buffer()[..length], end.is_some())?;
        input.consume(length);
        if end.is_some() {
            return Ok(());
        }
    }
    take(&[], true)
}
