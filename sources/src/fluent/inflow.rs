//! Gathers one connection's bytes into batches of whole messages.
//!
//! - Room is taken as bytes arrive, so a client cannot hold any by announcing a length.
//! - When all room is held, one connection at a time may finish a batch without any, so that
//!   unfinished messages never wait for each other.
//! - Unless the client is waiting on it, a small batch waits 10 ms for more. So a stream of single
//!   messages costs about what large ones do.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use futures_util::FutureExt;
use sealpipe_core::Outlet;
use sealpipe_core::metrics::Counter;
use sealpipe_forward::{Entries, Error, Extent, Message, Scanner};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};

use super::decoder::Refusal;
use crate::listener::Peer;

const LINGER: Duration = Duration::from_millis(10);
/// What a silent connection keeps to read into, and the most that is read before room is taken for it.
const LEAST_READ: usize = 4 << 10;
const MOST_READ: usize = 128 << 10;
/// Each may become an acknowledgement and a reject record.
const MAX_MESSAGES: usize = 4096;
/// How long a stop goes on reading from a client that never pauses.
const STOP_PATIENCE: Duration = Duration::from_secs(1);
/// Docker's log driver cuts a line into messages of this size, and marks all but the last so.
const DOCKER_PART_BYTES: usize = 16 << 10;
const DOCKER_MORE_TO_COME: &[u8] = b"\xacpartial_last\xa5false";
const DOCKER_LINGERS: u32 = 100;

/// The memory that all connections share.
pub struct Room {
    bytes: Arc<Semaphore>,
    overdraft: Arc<Semaphore>,
}

impl Room {
    pub fn new(bytes: usize) -> Self {
        Self { bytes: Arc::new(Semaphore::new(bytes)), overdraft: Arc::new(Semaphore::new(1)) }
    }
}

/// Whole messages, one after another.
pub struct Messages {
    /// Where they start in their connection.
    pub offset: u64,
    pub bytes: Bytes,
    pub extents: Vec<Extent>,
    /// Of the bytes that follow the last extent. It ends the connection.
    pub refusal: Option<Refusal>,
}

pub struct Inflow<'a, R> {
    stream: R,
    peer: &'a Peer,
    room: &'a Room,
    bounds: Bounds,
    read_bytes: Counter,
    /// Whole messages up to `whole`, then the start of one. It starts at `offset`.
    buffer: Vec<u8>,
    offset: u64,
    whole: usize,
    extents: Vec<Extent>,
    scanner: Scanner,
    held: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
    stopped_at: Option<Instant>,
    has_ended: bool,
}

#[derive(Clone, Copy)]
pub struct Bounds {
    pub max_message_bytes: usize,
    pub idle_timeout: Duration,
}

/// What the messages gathered so far call for.
#[derive(Default)]
struct Wishes {
    is_full: bool,
    acknowledgement: bool,
    rest_of_line: bool,
}

impl<'a, R: AsyncRead + Unpin> Inflow<'a, R> {
    /// `early` was read along with the handshake.
    pub fn new(
        stream: R,
        early: Vec<u8>,
        peer: &'a Peer,
        room: &'a Room,
        bounds: Bounds,
        read_bytes: Counter,
    ) -> Self {
        Self {
            stream,
            peer,
            room,
            bounds,
            read_bytes,
            buffer: early,
            offset: 0,
            whole: 0,
            extents: Vec::new(),
            scanner: Scanner::default(),
            held: None,
            overdraft: None,
            stopped_at: None,
            has_ended: false,
        }
    }

    /// Reads nothing more. The whole messages that it holds still come out.
    pub fn end(&mut self) {
        self.has_ended = true;
    }

    /// The next batch, and the room to give back once it is delivered. `None` at the end.
    pub async fn next(
        &mut self,
        is_delivering: impl Fn() -> bool,
    ) -> Option<(Messages, [Option<OwnedSemaphorePermit>; 2])> {
        let refusal = self.gather(is_delivering).await.err();
        self.has_ended |= refusal.is_some();
        let length = if refusal.is_some() { self.buffer.len() } else { self.whole };
        if length == 0 {
            return None;
        }
        // The next batch is likely to be as large, and a buffer that grows is copied.
        let mut rest = Vec::with_capacity(length.min(2 * Outlet::BATCH_BYTES) + MOST_READ);
        rest.extend_from_slice(&self.buffer[length..]);
        let mut bytes = std::mem::replace(&mut self.buffer, rest);
        bytes.truncate(length);
        bytes.shrink_to_fit();
        let (offset, extents) = (self.offset, std::mem::take(&mut self.extents));
        (self.offset, self.whole) = (offset + length as u64, 0);
        let held = self.held.as_mut().and_then(|held| held.split(length.min(held.num_permits())));
        Some((
            Messages { offset, bytes: bytes.into(), extents, refusal },
            [held, self.overdraft.take()],
        ))
    }

    async fn gather(&mut self, is_delivering: impl Fn() -> bool) -> Result<(), Refusal> {
        let (peer, mut wishes, mut lingers) = (self.peer, Wishes::default(), 0);
        let mut overdue = pin!(None);
        if peer.stopping().now_or_never().is_some() {
            self.has_ended |=
                self.stopped_at.get_or_insert_with(Instant::now).elapsed() > STOP_PATIENCE;
        }
        loop {
            self.scan(&mut wishes)?;
            if self.take_room().await {
                overdue.set(None);
            }
            let has_whole = self.whole > 0;
            if wishes.is_full || self.has_ended && (has_whole || self.buffer.is_empty()) {
                return Ok(());
            } else if self.has_ended {
                return Err(Refusal::TORN);
            } else if self.read().now_or_never().is_some() {
                continue;
            } else if has_whole {
                let is_awaited = wishes.acknowledgement && !is_delivering();
                if is_awaited || lingers >= if wishes.rest_of_line { DOCKER_LINGERS } else { 1 } {
                    return Ok(());
                }
                lingers += 1;
                sleep(LINGER).await;
            } else if self.buffer.is_empty() {
                self.buffer.shrink_to(LEAST_READ);
                let idle = sleep(self.bounds.idle_timeout);
                tokio::select! {
                    biased;
                    () = self.read() => {}
                    () = peer.stopping() => self.end(),
                    () = idle => self.end(),
                }
            } else {
                if overdue.is_none() {
                    overdue.set(Some(peer.overdue()));
                }
                tokio::select! {
                    biased;
                    () = overdue.as_mut().as_pin_mut().expect("it was just set") => return Err(Refusal::STALLED),
                    () = self.read() => {}
                }
            }
        }
    }

    /// Cancel safe.
    async fn read(&mut self) {
        let wanted = (4 * self.buffer.len()).clamp(LEAST_READ, MOST_READ);
        self.buffer.reserve(wanted);
        match self.stream.read_buf(&mut (&mut self.buffer).limit(MOST_READ)).await {
            Ok(0) | Err(_) => self.end(),
            Ok(count) => self.read_bytes.add(count),
        }
    }

    fn scan(&mut self, wishes: &mut Wishes) -> Result<(), Error> {
        let limit = self.bounds.max_message_bytes;
        while !wishes.is_full {
            let rest = &self.buffer[self.whole..];
            Message::check_start(rest)?;
            let found = self.scanner.scan(rest)?;
            if found.map_or(rest.len(), |extent| extent.length) > limit {
                return Err(Error::TooLarge(limit));
            }
            let Some(extent) = found else { break };
            if let Some(message) = Message::parse(rest, extent)? {
                wishes.acknowledgement |= message.chunk.is_some();
                wishes.rest_of_line = (DOCKER_PART_BYTES..2 * DOCKER_PART_BYTES)
                    .contains(&extent.length)
                    && memchr::memmem::find(&rest[..extent.length], DOCKER_MORE_TO_COME).is_some();
                // So a batch inflates to no more than one message may.
                wishes.is_full = matches!(message.entries, Entries::Compressed(..));
            }
            self.whole += extent.length;
            self.extents.push(extent);
            let most = if wishes.rest_of_line {
                limit.max(Outlet::BATCH_BYTES)
            } else {
                Outlet::BATCH_BYTES
            };
            wishes.is_full |= self.whole >= most || self.extents.len() >= MAX_MESSAGES;
        }
        Ok(())
    }

    /// Takes room for all of the buffer. True if it had to wait, which is not the client's fault.
    async fn take_room(&mut self) -> bool {
        let held = self.held.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let owed = self.buffer.len().saturating_sub(held) as u32;
        if owed == 0 || self.overdraft.is_some() {
            return false;
        }
        let Room { bytes, overdraft } = self.room;
        let mut taken = bytes.clone().try_acquire_many_owned(owed).ok();
        let must_wait = taken.is_none();
        if must_wait {
            tokio::select! {
                biased;
                room = bytes.clone().acquire_many_owned(owed) => taken = room.ok(),
                turn = overdraft.clone().acquire_owned() => self.overdraft = turn.ok(),
            }
        }
        match (&mut self.held, taken) {
            (Some(held), Some(more)) => held.merge(more),
            (held @ None, first) => *held = first,
            _ => {}
        }
        must_wait
    }
}
