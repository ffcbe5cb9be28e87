//! The file source's loop: scan, read, send, and save what was delivered.
//!
//! The more files there are, the rarer the polls: they take about a thousandth of the time.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use rustix::process::{Resource, getrlimit};
use sealpipe_core::disk::RealDisk;
use sealpipe_core::metrics::{self, Gauge};
use sealpipe_core::{Context, Origin, Outage, now_millis};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::checkpoint::{Checkpoint, Store};
use super::cursor::Tools;
use super::finder::Finder;
use super::saver::Saver;
use super::tracker::{Outgoing, Token, Tracker};
use super::watch::{Changes, Watch};
use super::{FileSource, ReadFrom};
use crate::decode::InFlight;

const POLL_EVERY: Duration = Duration::from_secs(1);
const POLL_UNWATCHED_EVERY: Duration = Duration::from_millis(250);
/// About what a scan spends on each file that it lists.
const SCAN_COST: Duration = Duration::from_micros(3);
/// A busy writer's lines are collected for this long, rather than sent one at a time.
const LOOK_EVERY: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

struct Tail {
    context: Context,
    finder: Finder,
    tracker: Tracker,
    watch: Watch,
    saver: Saver,
    read_outage: Outage,
    /// Whether a read has failed since the last scan.
    is_failing: bool,
    unread_bytes: Gauge,
    /// How many places of the pipeline's own the last scan knew of, and how many files it left out.
    own_places: usize,
    own_files: usize,
    /// When the last scan began, in milliseconds since the Unix epoch.
    scanned_at: u64,
    next_poll: Instant,
    /// The earliest times for what is done only on demand.
    next_scan: Instant,
    next_look: Instant,
}

pub async fn run(source: FileSource, context: Context) -> anyhow::Result<()> {
    let store = Store::new(Arc::new(RealDisk), &context.state_dir);
    let stored = store.load()?;
    let skip_existing = stored.is_none() && source.read_from == ReadFrom::End;
    let checkpoint = stored.unwrap_or(Checkpoint { since: SystemTime::now(), files: Vec::new() });
    let tools = Tools {
        decoder: source.decoder.clone(),
        sealer: context.rejects.clone(),
        read_bytes: context.metrics.counter(metrics::READ_BYTES),
    };
    let max_open =
        getrlimit(Resource::Nofile).current.map_or(4096, |limit| (limit / 4).clamp(4, 4096));
    let now = Instant::now();
    let mut in_flight = InFlight::new(source.decoder, &context);
    let mut tail = Tail {
        finder: source.finder,
        tracker: Tracker::new(tools, checkpoint, context.once, max_open as usize),
        watch: Watch::default(),
        saver: Saver::new(store, &context.metrics),
        read_outage: Outage::new(&context.metrics, LONGEST_PAUSE),
        is_failing: false,
        unread_bytes: context.metrics.gauge(metrics::UNREAD_BYTES),
        own_places: 0,
        own_files: 0,
        scanned_at: 0,
        next_poll: now,
        next_scan: now,
        next_look: now,
        context,
    };
    let matched =
        tail.scan(skip_existing) || tail.tracker.follows_rotated(|path| tail.finder.includes(path));
    if !matched && tail.tracker.failures.is_empty() {
        let but = if tail.own_files > 0 { " but this pipeline's own output" } else { "" };
        let problem = format!("no file matches `include` ({}){but}", tail.finder.describe());
        ensure!(!tail.context.once, "{problem}; relative paths start at the config file's folder");
        tracing::warn!(component = tail.context.name, "{problem}; waiting for one");
    }
    // From here on the files are found again after a crash, whatever they are renamed to.
    tail.tracker.needs_save = true;
    let _ = tail.save().await; // A failure is logged and retried.
    let result = tail.follow(&mut in_flight).await;
    while let Some(token) = in_flight.drain().await {
        tail.tracker.delivered(token);
    }
    result.and(tail.save().await)
}

impl Tail {
    async fn follow(&mut self, in_flight: &mut InFlight<Token>) -> anyhow::Result<()> {
        let once = self.context.once;
        let mut has_read = false;
        while !self.context.stop.is_cancelled() {
            self.send(in_flight).await;
            self.report_failures()?;
            if !self.tracker.has_ready() && !self.tracker.needs_scan && !self.is_failing {
                self.context.outlet.progress().caught_up(self.scanned_at);
            }
            let can_read = self.tracker.has_ready() && in_flight.has_room();
            if once && !self.tracker.has_ready() && !self.tracker.needs_scan {
                // A file may have been rotated or added while the others were read.
                if std::mem::take(&mut has_read) {
                    self.scan(false);
                    continue;
                } else if in_flight.is_empty() {
                    break;
                }
            }
            let scan_at = if self.tracker.needs_scan { self.next_scan } else { self.next_poll };
            let now = Instant::now();
            let save_at = self
                .saver
                .due_at(self.tracker.unsaved_bytes, now)
                .filter(|_| self.tracker.needs_save);
            if scan_at <= now {
                self.scan(false);
                continue;
            } else if save_at.is_some_and(|save_at| save_at <= now) {
                self.saver.start(self.tracker.take_checkpoint());
                continue;
            }
            let look_at = (self.next_look > now).then_some(self.next_look);
            let wake_at = [save_at, look_at].into_iter().flatten().fold(scan_at, Instant::min);
            tokio::select! {
                biased;
                outcome = in_flight.outcome() => {
                    if let Some(token) = in_flight.settle(outcome).await {
                        self.tracker.delivered(token);
                    }
                }
                Some(saved) = self.saver.finished() => self.tracker.needs_save |= saved.is_err(),
                changes = self.watch.changes(), if look_at.is_none() => self.note(changes),
                () = std::future::ready(()), if can_read => {
                    if self.own_places != self.finder.own_output.count() {
                        self.scan(false);
                    }
                    self.unread_bytes.add(self.tracker.read());
                    has_read |= !self.tracker.outgoing.is_empty();
                }
                () = self.context.stop.cancelled() => {}
                () = sleep_until(wake_at) => {}
            }
        }
        Ok(())
    }

    async fn send(&mut self, in_flight: &mut InFlight<Token>) {
        while let Some(Outgoing { path, piece, token }) = self.tracker.outgoing.pop_front() {
            let (source, file) = (self.context.name.clone(), path.to_string_lossy().into_owned());
            let origin = Origin { source, file: Some(file), ..Origin::default() };
            let mut sending = pin!(in_flight.send(Arc::new(origin), piece, token));
            // However long the pipeline is stalled, new files are opened before rotation deletes them.
            while timeout_at(self.next_poll, &mut sending).await.is_err() {
                self.scan(false);
            }
        }
    }

    fn note(&mut self, changes: Changes) {
        self.next_look = Instant::now() + LOOK_EVERY;
        self.tracker.needs_scan |= changes.needs_scan;
        for path in changes.written {
            match self.tracker.touch(&path) {
                Some(growth) => self.unread_bytes.add(growth),
                None => self.tracker.needs_scan |= self.finder.includes(&path),
            }
        }
    }

    /// False if no file is included.
    fn scan(&mut self, skip_existing: bool) -> bool {
        self.scanned_at = now_millis();
        self.own_places = self.finder.own_output.count();
        let listing = self.finder.list();
        if std::mem::replace(&mut self.own_files, listing.own.len()) < self.own_files {
            let (component, files) = (&self.context.name, self.own_files);
            let example = listing.own[0].path.display();
            tracing::info!(component, files, %example, "leaving out this pipeline's own output");
        }
        let files = listing.included.len() + listing.rotated.len() + listing.others.len() / 4;
        let matched = !listing.included.is_empty();
        let has_new_watch = !self.context.once && self.watch.update(&listing.dirs);
        self.tracker.scan(listing, skip_existing);
        self.tracker.needs_scan |= has_new_watch;
        self.unread_bytes.set(self.tracker.unread_bytes());
        if !std::mem::take(&mut self.is_failing) {
            self.read_outage.recovered();
        }
        let (now, cost) = (Instant::now(), SCAN_COST * files as u32);
        let (every, share) =
            if self.watch.is_complete { (POLL_EVERY, 1000) } else { (POLL_UNWATCHED_EVERY, 100) };
        self.next_poll = now + (cost * share).max(every);
        self.next_scan = now + (cost * 20).max(LOOK_EVERY);
        matched
    }

    /// Saves now, and waits for it.
    async fn save(&mut self) -> anyhow::Result<()> {
        let has_failed = self.saver.finished().await.is_some_and(|saved| saved.is_err());
        if has_failed || self.tracker.needs_save {
            self.saver.start(self.tracker.take_checkpoint());
        }
        self.saver
            .finished()
            .await
            .unwrap_or(Ok(()))
            .inspect_err(|_| self.tracker.needs_save = true)
    }

    fn report_failures(&mut self) -> anyhow::Result<()> {
        for (path, error) in self.tracker.failures.drain(..) {
            let failure =
                anyhow::Error::new(error).context(format!("cannot read {}", path.display()));
            if self.context.once {
                return Err(failure);
            }
            self.read_outage.failed(failure);
            self.is_failing = true;
        }
        Ok(())
    }
}
