//! Hands each original to the stand-in of its component, and waits until it is durable.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context as _;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sealpipe_buffer::BUFFER_DAMAGED;
use sealpipe_core::disk::on_own_thread;
use sealpipe_core::{
    Ack, Context, Decode, Events, HmacKey, Kept, Limits, Origin, Outcome, Outlet, Outputs, Receipt,
    RejectRecord, Source,
};
use sealpipe_json::{Indexer, MAX_DOCUMENT_BYTES, Problem};
use tokio_util::sync::CancellationToken;

use super::ledger::{Ledger, RecordId};
use super::records::{Lines, Rejects};
use super::tally::{Skip, Tally};

const MAX_BYTES_IN_FLIGHT: usize = 16 << 20;
/// Neighbours with one origin and one way in are sent together, up to about this size.
const BATCH_BYTES: usize = 256 << 10;
/// What one event costs in bookkeeping along the pipeline.
const EVENT_OVERHEAD: usize = 1 << 10;
/// The highest `limits.max_depth`. These events have passed the config's own limit once.
const MAX_DEPTH: usize = 1024;

pub struct Keys {
    pub digest: HmacKey,
    pub record: HmacKey,
}

pub enum Input {
    Rejects { rejects: Rejects, keys: Box<Keys>, ledger: PathBuf, again: bool },
    Mended { lines: Lines, component: String },
}

/// The way in to one component.
pub struct Entrance {
    pub outlet: Outlet,
    /// Only a source has one.
    pub decoder: Option<Arc<dyn Decode>>,
    pub reads_redacted: bool,
}

impl Entrance {
    fn decode(&self, origin: Arc<Origin>, offset: u64, text: &[u8]) -> Result<Outputs, Skip> {
        if let Some(decoder) = &self.decoder {
            return Ok(decoder.decode_again(&origin, offset, text));
        }
        let (mut events, write) = (Events::new(origin), |out: &mut Vec<u8>| out.extend(text));
        let pushed =
            events.push_with(&mut Indexer::new(MAX_DEPTH), MAX_DOCUMENT_BYTES, offset, write);
        pushed.or(Err(Skip::Malformed))?;
        Ok(Outputs { events: Arc::new(events), ..Outputs::default() })
    }
}

pub struct Feeder {
    pub input: Input,
    pub entrances: HashMap<String, Arc<Entrance>>,
    pub tally: Tally,
}

impl Source for Feeder {
    fn run(self: Box<Self>, context: Context) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async { on_own_thread("replay", self.feed(context.stop)).await })
    }
}

impl Feeder {
    async fn feed(self: Box<Self>, stop: CancellationToken) -> anyhow::Result<()> {
        let Self { input, entrances, tally } = *self;
        let mut in_flight = InFlight::default();
        let fed = match input {
            Input::Rejects { rejects, keys, ledger, again } => {
                let problem = || format!("cannot use {}", ledger.display());
                let (ledger, earlier) = Ledger::open(&ledger).with_context(problem)?;
                in_flight.ledger = Some(ledger);
                let seen = if again { HashSet::new() } else { earlier };
                Records { rejects, keys, seen }.feed(&entrances, &mut in_flight, &stop).await
            }
            Input::Mended { lines, component } => {
                let entrance = entrances.get(&component).context("this source takes no lines")?;
                feed_lines(lines, component, entrance, &tally, &mut in_flight, &stop).await
            }
        };
        let flushed = in_flight.flush().await;
        drop(entrances);
        let all_delivered = flushed.and(in_flight.finish().await);
        let all_delivered = all_delivered.context("cannot note what was replayed")?;
        // No error, which would hide that of the sink that failed.
        if !all_delivered || stop.is_cancelled() {
            tally.leave_unfinished();
        }
        fed
    }
}

async fn feed_lines(
    mut lines: Lines,
    source: String,
    entrance: &Arc<Entrance>,
    tally: &Tally,
    in_flight: &mut InFlight,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let origin = Arc::new(Origin {
        source,
        file: Some(lines.path.to_string_lossy().into()),
        ..Origin::default()
    });
    while !stop.is_cancelled()
        && let Some(line) = lines.next()?
    {
        match entrance.decode(origin.clone(), lines.offset, &line) {
            Ok(outputs) => in_flight.send(entrance, outputs, line.len(), None).await?,
            Err(why) => tally.skip(why, lines.place()),
        }
    }
    Ok(())
}

struct Records {
    rejects: Rejects,
    keys: Box<Keys>,
    seen: HashSet<RecordId>,
}

impl Records {
    async fn feed(
        mut self,
        entrances: &HashMap<String, Arc<Entrance>>,
        in_flight: &mut InFlight,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        while !stop.is_cancelled()
            && let Some(record) = self.rejects.next()?
        {
            match self.open(&record, entrances) {
                Ok((id, entrance, outputs)) => {
                    self.seen.insert(id);
                    in_flight.send(entrance, outputs, record.size as usize, Some(id)).await?;
                }
                Err(why) => self.rejects.skip(why),
            }
        }
        Ok(())
    }

    fn open<'a>(
        &self,
        record: &RejectRecord,
        entrances: &'a HashMap<String, Arc<Entrance>>,
    ) -> Result<(RecordId, &'a Arc<Entrance>, Outputs), Skip> {
        let id = record.authentic_id(&self.keys.record).ok_or(Skip::NotAuthentic)?;
        if self.seen.contains(&id) {
            return Err(Skip::AlreadyReplayed);
        }
        if record.reason == BUFFER_DAMAGED {
            return Err(Skip::NoEvent);
        }
        let original = self.rejects.decrypt(record)?;
        let entrance = entrances.get(&record.component).ok_or(Skip::UnknownComponent)?;
        if entrance.reads_redacted != record.redacted {
            return Err(Skip::Moved);
        }
        let is_oversized = matches!(record.original, Kept::File(_));
        if is_oversized && record.size > Limits::LARGEST_EVENT as u64 {
            return Err(Skip::StillTooLarge);
        }
        let mut text = Vec::new();
        original.take(record.size + 1).read_to_end(&mut text).or(Err(Skip::Damaged))?;
        if hex::encode(self.keys.digest.digest(&text)) != record.hmac_sha256 {
            return Err(Skip::NotAuthentic);
        }
        let outputs =
            entrance.decode(Arc::new(record.origin.origin.clone()), record.origin.offset, &text)?;
        // Its file is kept as it is, rather than copied into a new record.
        let too_large = Problem::TooLarge { limit: 0 }.code();
        if is_oversized
            && outputs.events.is_empty()
            && outputs.rejects.iter().any(|reject| reject.reason == too_large)
        {
            return Err(Skip::StillTooLarge);
        }
        Ok((id, entrance, outputs))
    }
}

struct Gathered {
    entrance: Arc<Entrance>,
    outputs: Outputs,
    bytes: usize,
    ids: Vec<RecordId>,
}

#[derive(Default)]
struct InFlight {
    gathering: Option<Gathered>,
    sent: VecDeque<(Receipt, usize, Vec<RecordId>)>,
    bytes: usize,
    ledger: Option<Ledger>,
    has_failed: bool,
}

impl InFlight {
    async fn send(
        &mut self,
        entrance: &Arc<Entrance>,
        outputs: Outputs,
        bytes: usize,
        id: Option<RecordId>,
    ) -> std::io::Result<()> {
        let (bytes, events) = (bytes + EVENT_OVERHEAD, &outputs.events);
        if let Some(batch) = &mut self.gathering
            && batch.bytes + bytes <= BATCH_BYTES
            && Arc::ptr_eq(&batch.entrance, entrance)
            && outputs.named.is_empty()
            && batch.outputs.events.origin() == events.origin()
            && let Some(gathered) = Arc::get_mut(&mut batch.outputs.events)
        {
            gathered.extend_from(events, 0..events.len());
            batch.outputs.rejects.extend(outputs.rejects);
            batch.bytes += bytes;
            batch.ids.extend(id);
            return Ok(());
        }
        self.flush().await?;
        let (entrance, ids) = (entrance.clone(), Vec::from_iter(id));
        self.gathering = Some(Gathered { entrance, outputs, bytes, ids });
        Ok(())
    }

    async fn flush(&mut self) -> std::io::Result<()> {
        let Some(Gathered { entrance, outputs, bytes, ids }) = self.gathering.take() else {
            return Ok(());
        };
        while self.bytes >= MAX_BYTES_IN_FLIGHT {
            self.settle_oldest().await?;
        }
        let (ack, receipt) = Ack::new();
        entrance.outlet.send(ack, || outputs).await;
        self.bytes += bytes;
        self.sent.push_back((receipt, bytes, ids));
        while !self.sent.is_empty()
            && let Some(settled) = self.settle_oldest().now_or_never()
        {
            settled?;
        }
        Ok(())
    }

    /// Cancel safe.
    async fn settle_oldest(&mut self) -> std::io::Result<()> {
        let Some((receipt, ..)) = self.sent.front_mut() else { return Ok(()) };
        let outcome = receipt.await;
        let (_, bytes, ids) = self.sent.pop_front().expect("it was just awaited");
        self.bytes -= bytes;
        self.has_failed |= outcome == Outcome::Retry;
        match (outcome, &mut self.ledger) {
            (Outcome::Delivered, Some(ledger)) => ids.into_iter().try_for_each(|id| ledger.add(id)),
            _ => Ok(()),
        }
    }

    /// Whether everything was delivered.
    async fn finish(mut self) -> std::io::Result<bool> {
        while !self.sent.is_empty() {
            self.settle_oldest().await?;
        }
        self.ledger.map(Ledger::close).transpose()?;
        Ok(!self.has_failed)
    }
}
