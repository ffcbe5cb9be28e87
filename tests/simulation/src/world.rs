//! One run: a source with a checkpoint, perhaps a disk buffer, and a file sink, taking steps in a
//! random order through many crashes.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use anyhow::{bail, ensure};
use fastrand::Rng;
use futures_util::FutureExt;
use sealpipe_buffer::{Cipher, Item, Spool};
use sealpipe_core::metrics::Counter;
use sealpipe_core::{Batch, HmacKey, Outcome, Receipt};
use sealpipe_sinks::file::Appender;
use sealpipe_sources::file::checkpoint::{Checkpoint, Entry, Position, Store, Window};
use sealpipe_testkit::{batch, numbered};

use crate::disk::{Fault, Faults, SimulatedDisk};

const STEPS: usize = 600;
/// A few batches, so that the buffer fills up and changes segments all the time.
const BUFFER_BYTES: u64 = 1500;
const MAX_IN_FLIGHT: usize = 6;

/// What outlasts a crash, apart from the disk.
struct World {
    rng: Rng,
    disk: SimulatedDisk,
    has_buffer: bool,
    /// A caller that has been answered never sends again, where a file is read from its checkpoint.
    source_forgets: bool,
    /// Events are numbered from 0. All below these were acknowledged, and saved in a checkpoint.
    acknowledged: u64,
    checkpointed: u64,
    /// The output's name changes with the time.
    hour: u32,
}

struct Process {
    store: Store,
    spool: Option<Spool>,
    appender: Appender,
    next_event: u64,
    /// The end of each batch that the source has sent.
    in_flight: VecDeque<(u64, Receipt)>,
    delivered: u64,
    for_buffer: Vec<Batch>,
    for_sink: Vec<Batch>,
}

/// Fails if a promise is broken. The fsyncs of paths that end in `unsynced` do nothing.
pub fn run(seed: u64, unsynced: Option<&'static str>) -> anyhow::Result<Faults> {
    let mut rng = Rng::with_seed(seed);
    let disk = SimulatedDisk::new(rng.fork(), unsynced);
    disk.state().fault_rate = [0.002, 0.01, 0.04][rng.usize(..3)];
    let (has_buffer, source_forgets) = (rng.u8(..3) > 0, rng.bool());
    let mut world =
        World { rng, disk, has_buffer, source_forgets, acknowledged: 0, checkpointed: 0, hour: 0 };
    let mut process = None;
    for _ in 0..STEPS {
        match &mut process {
            None => process = world.start()?,
            Some(process) => world.step(process)?,
        }
        if world.disk.state().is_killed {
            process = None;
            world.disk.state().restart(world.rng.bool());
        }
    }
    world.finish()
}

impl World {
    /// `None` if the disk failed the attempt.
    fn start(&mut self) -> anyhow::Result<Option<Process>> {
        let disk = Arc::new(self.disk.clone());
        let store = Store::new(disk.clone(), Path::new("/data/source"));
        let Ok(checkpoint) = store.load() else { return Ok(None) };
        let saved = checkpoint.and_then(|saved| Some(saved.files.first()?.delivered.mark.end));
        let saved = saved.unwrap_or(0);
        ensure!(saved >= self.checkpointed, "the checkpoint went back to {saved}");
        ensure!(saved <= self.acknowledged, "the checkpoint ran ahead to {saved}");
        let cipher = Cipher::new(&HmacKey::new(&[7; 32])?, self.rng.bool());
        let open =
            || Spool::open(disk.clone(), Path::new("/data/sink/buffer"), BUFFER_BYTES, cipher);
        let Ok(spool) = self.has_buffer.then(open).transpose() else { return Ok(None) };
        let next_event = if self.source_forgets { self.acknowledged } else { saved };
        Ok(Some(Process {
            store,
            spool,
            appender: Appender::new(disk, Path::new("/data/sink"), Counter::default()),
            next_event,
            in_flight: VecDeque::new(),
            delivered: next_event,
            for_buffer: Vec::new(),
            for_sink: Vec::new(),
        }))
    }

    fn step(&mut self, process: &mut Process) -> anyhow::Result<()> {
        match self.rng.u8(..40) {
            0..10 => self.read(process),
            10..16 => self.note_receipts(process),
            16..18 => self.save_checkpoint(process),
            18..25 => self.write_output(process),
            25..38 => self.work_buffer(process, true)?,
            38 => self.hour += u32::from(self.rng.bool()),
            _ => {
                let mut disk = self.disk.state();
                let room = if self.rng.u8(..3) == 0 { self.rng.usize(..400) } else { usize::MAX };
                disk.capacity = disk.used().saturating_add(room);
            }
        }
        Ok(())
    }

    fn read(&mut self, process: &mut Process) {
        if process.in_flight.len() < MAX_IN_FLIGHT {
            let end = process.next_event + self.rng.u64(1..6);
            let (batch, receipt) = batch(&numbered(process.next_event..end));
            process.next_event = end;
            process.in_flight.push_back((end, receipt));
            if self.has_buffer { &mut process.for_buffer } else { &mut process.for_sink }
                .push(batch);
        }
    }

    fn note_receipts(&mut self, process: &mut Process) {
        while let Some((end, receipt)) = process.in_flight.front_mut()
            && let Some(outcome) = receipt.now_or_never()
        {
            if outcome == Outcome::Delivered {
                process.delivered = *end;
                self.acknowledged = self.acknowledged.max(*end);
                process.in_flight.pop_front();
            } else {
                process.next_event = process.delivered;
                process.in_flight.clear();
            }
        }
    }

    fn save_checkpoint(&mut self, process: &mut Process) {
        let delivered = Position { mark: Window::new(process.delivered, &[]), exhausted_at: None };
        let files = vec![Entry { delivered, ..Entry::default() }];
        if process.store.save(&Checkpoint { since: UNIX_EPOCH, files }).is_ok() {
            self.checkpointed = process.delivered;
        }
    }

    fn write_output(&mut self, process: &mut Process) {
        if !process.for_sink.is_empty() && self.disk.state().strikes(Fault::DroppedBatch, 2.0) {
            process.for_sink.remove(self.rng.usize(..process.for_sink.len()));
        }
        let path = format!("/logs/out/{}.ndjson", self.hour);
        let _ = process.appender.deliver(Path::new(&path), &mut process.for_sink);
    }

    /// Takes some of the buffer's steps, or all of them.
    fn work_buffer(&mut self, process: &mut Process, at_random: bool) -> anyhow::Result<()> {
        let Some(spool) = &mut process.spool else { return Ok(()) };
        let mut takes = |odds| !at_random || self.rng.u8(..odds) == 0;
        if takes(2) && !process.for_buffer.is_empty() {
            let _ = spool.accept(&mut process.for_buffer);
        }
        if spool.can_hand_out() {
            match spool.hand_out() {
                Ok((Item::Events(events), ack)) => process.for_sink.push(Batch { events, ack }),
                Ok((Item::Damage(reject), _)) if reject.message.contains("has lost") => {
                    bail!("bytes that were durable are lost: {}", reject.message);
                }
                Ok((Item::Damage(_), ack)) => ack.settle(Outcome::Delivered),
                Err(_) => {}
            }
        }
        while spool.settle().now_or_never().flatten().is_some() {}
        if takes(4) {
            let _ = spool.save();
        }
        Ok(())
    }

    /// After one more power cut, a healthy disk must be enough to deliver all that was acknowledged.
    fn finish(mut self) -> anyhow::Result<Faults> {
        let mut disk = self.disk.state();
        (disk.fault_rate, disk.capacity) = (0.0, usize::MAX);
        disk.restart(true);
        drop(disk);
        let Some(mut process) = self.start()? else { bail!("it cannot start") };
        process.appender.recover()?;
        for round in 0.. {
            let backlog = process.spool.as_ref().map_or(0, Spool::backlog);
            if backlog == 0
                && process.delivered >= self.acknowledged
                && process.in_flight.is_empty()
            {
                break;
            }
            ensure!(round < 10_000, "it makes no progress");
            if process.next_event < self.acknowledged {
                self.read(&mut process);
            }
            self.work_buffer(&mut process, false)?;
            self.write_output(&mut process);
            self.note_receipts(&mut process);
        }
        let mut disk = self.disk.state();
        disk.restart(true);
        let mut missing = BTreeSet::from_iter(0..self.acknowledged);
        let mut torn = None;
        for line in
            disk.files_in("/logs/out").flat_map(|file| file.split_inclusive(|byte| *byte == b'\n'))
        {
            let line = String::from_utf8_lossy(line);
            let number = line.strip_prefix("{\"n\":").and_then(|rest| rest.strip_suffix("}\n"));
            match number.and_then(|number| number.parse().ok()) {
                Some(number) => drop(missing.remove(&number)),
                None => torn = Some(line.into_owned()),
            }
        }
        ensure!(missing.is_empty(), "acknowledged events are lost: {missing:?}");
        ensure!(torn.is_none(), "a line is torn: {torn:?}");
        Ok(std::mem::take(&mut disk.faults))
    }
}
