//! A store in Redis or Valkey, which replicas share.
//!
//! - A read costs no round trip: it is answered from a cache, or else as "absent". The commit is a
//!   compare-and-set on all that was read, so a wrong guess never takes effect. A commit that fails
//!   brings back the true values, and the work is done again.
//! - Each value opens with the random stamp of the commit that wrote it, which is what is compared.
//! - No replica starves. After a second conflict it has the turn, for which others queue in order.
//!   It then reads from Redis what it does not know, so its next commit holds. The turn is a lease
//!   that serves fairness alone: a commit is compared whoever has it.

mod link;
mod replica;
mod server;

use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use redis::Cmd;

use self::link::{Call, Link, Reply, Status, Terms, random_id};
pub use self::replica::Replica;
pub use self::server::Server;
use crate::cache::Cache;
use crate::layout::{is_ordered, joined, split_number};
use crate::{Bytes, Change, Commit, Entry, Millis, Peers, STEP, Shared, Store};

/// With no more wrong guesses than this, the next attempt will read few keys that are new.
const FEW_STALE: usize = 64;
const MAX_GUESSES: u32 = 4;
const SHORTEST_LEASE: Duration = Duration::from_secs(2);
const LONGEST_LEASE: Duration = Duration::from_secs(120);
const LONGEST_POLL: Duration = Duration::from_millis(20);

pub struct Redis {
    link: Link,
    id: String,
    /// Here and below, a value has its stamp.
    cache: Cache,
    /// What the transaction has read.
    reads: Vec<Change>,
    /// What Redis has shown since the transaction's last attempt was compared.
    shown: HashMap<Bytes, Option<Bytes>>,
    conflicts: u32,
    is_guessing: bool,
    /// When this attempt first read.
    began: Instant,
    waited: Duration,
    bytes: u64,
    /// Last, so that it leaves once this connection is closed.
    replica: Arc<Replica>,
}

impl Redis {
    pub fn join(replica: Arc<Replica>) -> anyhow::Result<Self> {
        let mut link = Link::new(replica.target.clone());
        Ok(Self {
            id: replica.join(&mut link)?,
            link,
            cache: Cache::new(replica.target.server.options.cache_size.bytes()),
            reads: Vec::new(),
            shown: HashMap::new(),
            conflicts: 0,
            is_guessing: true,
            began: Instant::now(),
            waited: Duration::ZERO,
            bytes: 0,
            replica,
        })
    }

    fn call(&mut self, call: &Call<'_>, arguments: impl Fn(&mut Cmd)) -> anyhow::Result<Reply> {
        let reply = self.link.call(call, arguments)?;
        self.bytes = reply.bytes;
        Ok(reply)
    }

    /// Notes the keys and values of a reply.
    fn show(&mut self, mut values: impl Iterator<Item = Option<Vec<u8>>>) -> Vec<Change> {
        let mut entries = Vec::new();
        while let (Some(Some(key)), Some(value)) = (values.next(), values.next()) {
            entries.push((Bytes::from(key), value.map(Bytes::from)));
        }
        self.shown.extend(entries.iter().cloned());
        entries
    }

    /// With no `changes`, it takes the turn and learns what was stale, but does not commit.
    fn compare_and_set(
        &mut self,
        changes: Option<Vec<Change>>,
        growth: i64,
    ) -> anyhow::Result<Commit> {
        let (is_abandoned, mut changes) = (changes.is_none(), changes.unwrap_or_default());
        let (stamp, reads) = (random_id()?, std::mem::take(&mut self.reads));
        for value in changes.iter_mut().filter_map(|(_, value)| value.as_mut()) {
            *value = joined(&[&stamp.to_be_bytes(), value]);
        }
        let stamp_of = |value: &Option<Bytes>| split_number(value.as_deref().unwrap_or(&[])).0;
        let stamps: Vec<_> =
            reads.iter().flat_map(|(_, read)| stamp_of(read).to_be_bytes()).collect();
        let mut parts: [Vec<&[u8]>; 5] = Default::default();
        let [read, set, deleted, indexed, unindexed] = &mut parts;
        read.extend(reads.iter().map(|(key, _)| &key[..]));
        for (key, value) in &changes {
            match value {
                Some(value) => set.extend([&key[..], value]),
                None => deleted.push(key),
            }
            match value {
                _ if !is_ordered(key) => {}
                Some(_) => indexed.extend([b"0", &key[..]]),
                None => unindexed.push(key),
            }
        }
        // Long enough for an attempt that is a good deal slower than this one.
        let spent = if reads.is_empty() { Duration::ZERO } else { self.began.elapsed() };
        let terms = Terms {
            stamp: format!("{stamp:016x}"),
            growth,
            lengths: parts.each_ref().map(Vec::len),
            lease: (SHORTEST_LEASE + 4 * spent).min(LONGEST_LEASE).as_millis() as Millis,
            wants_turn: is_abandoned || self.conflicts > 0,
            is_abandoned,
        };
        let reply = loop {
            let reply = self.call(&Call::Commit(&terms), |command| {
                command.arg(&stamps[..]);
                parts.iter().flatten().for_each(|argument| _ = command.arg(*argument));
            })?;
            if reply.status != Status::Wait {
                break reply;
            }
            self.wait_for_turn(terms.lease)?;
        };

        self.shown.clear();
        if reply.status == Status::Ok {
            (self.conflicts, self.is_guessing) = (0, true);
            // Timers and held records are read only by `range`.
            let entries = changes.into_iter().filter(|(key, _)| !is_ordered(key));
            entries.for_each(|(key, value)| self.cache.set(key, value));
            return Ok(Commit::Done);
        }
        self.shown.extend(reads);
        let stale = self.show(reply.values.into_iter());
        self.conflicts += 1;
        let should_ask = stale.len() <= FEW_STALE || self.conflicts >= MAX_GUESSES;
        self.is_guessing &= !(is_abandoned || reply.has_turn && should_ask);
        stale.into_iter().for_each(|(key, value)| self.cache.set(key, value));
        Ok(Commit::Conflict)
    }

    fn wait_for_turn(&mut self, lease: Millis) -> anyhow::Result<()> {
        let start = Instant::now();
        while self.call(&Call::Queue { lease }, |_| {})?.status == Status::Wait {
            std::thread::sleep((start.elapsed() / 16).clamp(LONGEST_POLL / 20, LONGEST_POLL));
        }
        Ok(())
    }
}

impl Store for Redis {
    fn get(&mut self, key: &[u8]) -> anyhow::Result<Option<Bytes>> {
        if self.reads.is_empty() {
            self.began = Instant::now();
        }
        let value = match self.shown.get(key) {
            Some(value) => value.clone(),
            None if self.is_guessing => self.cache.get(key),
            None => {
                let start = Instant::now();
                let mut reply = self.call(&Call::Get, |command| _ = command.arg(key))?;
                self.waited += start.elapsed();
                let value = reply.values.pop().flatten().map(Bytes::from);
                self.cache.set(key.into(), value.clone());
                value
            }
        };
        let plain = value.as_deref().map(unstamped);
        self.reads.push((key.into(), value));
        Ok(plain)
    }

    fn range(&mut self, from: &[u8], to: &[u8], limit: usize) -> anyhow::Result<Vec<Entry>> {
        let bounds = [[b"[", from].concat(), [b"(", to].concat()];
        let reply = self.call(&Call::Range { limit }, |command| _ = command.arg(&bounds[..]))?;
        let entries = self.show(reply.values.into_iter()).into_iter();
        Ok(entries.filter_map(|(key, value)| Some((key, unstamped(&value?)))).collect())
    }

    /// Redis does the looking, so that entries which stay never cross the network.
    fn expired(
        &mut self,
        cursor: &[u8],
        before: Millis,
    ) -> anyhow::Result<(Vec<Bytes>, Option<Bytes>)> {
        let call = Call::Expired { before, count: STEP };
        let reply = self.call(&call, |command| _ = command.arg(cursor.max(b"0")))?;
        let mut values = reply.values.into_iter();
        let next = values.next().flatten().filter(|cursor| cursor != b"0").map(Bytes::from);
        Ok((self.show(values).into_iter().map(|(key, _)| key).collect(), next))
    }

    fn commit(&mut self, changes: Vec<Change>, growth: i64) -> anyhow::Result<Commit> {
        // After a conflict there may be a turn to give up.
        if changes.is_empty() && self.reads.is_empty() && self.conflicts == 0 {
            self.shown.clear();
            return Ok(Commit::Done);
        }
        self.compare_and_set(Some(changes), growth)
    }

    fn shared(&mut self) -> Option<&mut dyn Shared> {
        Some(self)
    }
}

impl Shared for Redis {
    fn holder(&self) -> &str {
        &self.id
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn meet(&mut self, progress: Option<Millis>) -> anyhow::Result<Peers> {
        let call =
            Call::Meet { progress: progress.unwrap_or_default(), is_finished: progress.is_none() };
        let Reply { progress, restarted_at, lost_at, others, values, .. } =
            self.call(&call, |_| {})?;
        let abandoned = values.into_iter().flatten().map(String::from_utf8);
        let (abandoned, grace) = (abandoned.collect::<Result<_, _>>()?, self.replica.timeout());
        Ok(Peers { progress, restarted_at, lost_at, grace, abandoned, others })
    }

    fn is_guessing(&self) -> bool {
        self.is_guessing
    }

    fn stop_guessing(&mut self) -> anyhow::Result<()> {
        self.compare_and_set(None, 0).map(drop)
    }

    fn waited(&self) -> Duration {
        self.waited
    }

    fn is_broken(&self) -> bool {
        !self.link.is_up()
    }
}

fn unstamped(value: &[u8]) -> Bytes {
    split_number(value).1.into()
}
