//! The `archive` sink: gathers events in open segments, and seals each by size or age.
//!
//! - A batch is acknowledged after the fsync of its spool, or with `acknowledge = "sealed"` after
//!   its segment, signature and manifest have been read back.
//! - Everything is sealed when the input ends. What a crash left in a spool is sealed at the next start.
//! - While a seal fails, input pauses. There is one open segment for each retention label.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use sealpipe_archive::{Chain, Draft, Head, Label, RetentionPolicy, Unsealed};
use sealpipe_core::disk::{RealDisk, StateFile, gather_from, on_own_thread};
use sealpipe_core::own_output::Place;
use sealpipe_core::{Ack, Batch, Context, Outcome, Sink, metrics, queue};
use sealpipe_policy::Digest;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::journal::{self, Record};
use super::key::SigningKey;
use super::spool::{Kept, Spool};
use super::{Destination, persist};

/// A source that has this much unacknowledged and sends no more is probably waiting for us.
const STALLING_BYTES: u64 = 1 << 20;
const STALLING_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Acknowledge {
    Spooled,
    Sealed,
}

pub struct ArchiveSink {
    pub destination: Destination,
    pub key: SigningKey,
    pub acknowledge: Acknowledge,
    pub max_bytes: u64,
    pub max_age: Duration,
    pub compression_level: i32,
}

/// The end of the chain as this sink last saw it, in a file for each location.
#[derive(Serialize, Deserialize)]
struct Position {
    location: String,
    head: Option<Head>,
}

impl StateFile for Position {
    const VERSION: u32 = 1;
}

/// A segment that is yet to be sealed.
struct Lane {
    kept: Kept,
    unsealed: Unsealed,
    spool: Option<Spool>,
    /// The batches that wait for the seal.
    acks: Vec<Ack>,
    /// `None` if it was recovered, and so cannot grow.
    draft: Option<Draft>,
    due: Instant,
}

struct Sealer {
    context: Context,
    chain: Chain,
    policy: Option<RetentionPolicy>,
    position: Position,
    position_path: PathBuf,
    lanes: Vec<Lane>,
}

impl Sink for ArchiveSink {
    fn place(&self) -> Option<Place> {
        self.destination.place()
    }

    fn run(
        self: Box<Self>,
        input: queue::Receiver,
        context: Context,
    ) -> BoxFuture<'static, Result<()>> {
        Box::pin(async { on_own_thread(&context.name.clone(), self.write(input, context)).await })
    }
}

impl ArchiveSink {
    async fn write(self, mut input: queue::Receiver, context: Context) -> Result<()> {
        let Self { destination, key, acknowledge, max_bytes, max_age, compression_level } = self;
        let mut sealer = Sealer::start(destination, key, context.clone()).await?;
        let open = |kept| {
            let mut draft = Draft::new(compression_level)?;
            let spool = (acknowledge == Acknowledge::Spooled)
                .then(|| Spool::new(&context.state_dir, draft.id()));
            let (compressed, contents) = draft.flush()?;
            let unsealed = Unsealed { compressed, contents: contents.clone() };
            Ok(Lane {
                kept,
                unsealed,
                spool,
                acks: Vec::new(),
                draft: Some(draft),
                due: Instant::now() + max_age,
            })
        };
        loop {
            let now = Instant::now();
            sealer
                .seal(|lane| lane.due <= now || lane.unsealed.contents.event_bytes >= max_bytes)
                .await?;
            let due = sealer.lanes.iter().map(|lane| lane.due).min();
            tokio::select! {
                biased;
                batch = input.recv() => match batch {
                    Some(first) => sealer.add(gather_from(first, &mut input).await, open).await?,
                    None => return sealer.seal(|_| true).await,
                },
                () = sleep_until(due.unwrap_or(now)), if due.is_some() => {}
                () = stalled(&context, sealer.held_bytes()), if sealer.held_bytes() > 0 => sealer.seal(|_| true).await?,
            }
        }
    }
}

/// Resolves if no more input is likely until what is held has been acknowledged.
async fn stalled(context: &Context, held_bytes: u64) {
    if !context.once && held_bytes < STALLING_BYTES {
        context.stop.cancelled().await;
    }
    tokio::time::sleep(STALLING_PAUSE).await;
}

impl Sealer {
    async fn start(destination: Destination, key: SigningKey, context: Context) -> Result<Self> {
        let Destination { store, policy, kms_key_id } = destination;
        let location = store.location().to_string();
        let path = context
            .state_dir
            .join(format!("head-{}.json", &Digest::of(location.as_bytes()).hex()[..16]));
        let saved = Position::load(&RealDisk, &path).map_err(|error| {
            anyhow!("cannot read {}: {error}\n  fix: remove it, to go on from the last manifest that is stored", path.display())
        })?;
        let recovered = persist(&context, || Spool::recover(&context.state_dir)).await?;
        let due = Instant::now();
        let lane = |(spool, kept, unsealed)| Lane {
            kept,
            unsealed,
            spool: Some(spool),
            acks: Vec::new(),
            draft: None,
            due,
        };
        store.remove_partial_writes();
        let mut chain = Chain::new(store, key.load()?, kms_key_id);
        let head = match saved {
            None => persist(&context, || chain.resume_from_stored()).await?,
            Some(Position { head: None, .. }) => None,
            Some(Position { head: Some(head), .. }) => {
                if !persist(&context, || chain.resume_from(head.clone())).await? {
                    tracing::error!(
                        component = context.name,
                        "{location} has lost its end, {head}; the chain goes on from there, so that the gap \
                         stays evident. To begin a new archive instead, empty it and remove {}",
                        path.display()
                    );
                }
                Some(head)
            }
        };
        let lanes = recovered.into_iter().map(lane).collect();
        let mut sealer = Self {
            context,
            chain,
            policy,
            position: Position { location, head },
            position_path: path,
            lanes,
        };
        sealer.save_position().await?;
        Ok(sealer)
    }

    async fn save_position(&mut self) -> Result<()> {
        let Self { context, position, position_path: path, .. } = self;
        persist(context, || {
            position
                .save(&RealDisk, path)
                .with_context(|| format!("cannot write {}", path.display()))
        })
        .await
    }

    fn held_bytes(&self) -> u64 {
        let holding = self.lanes.iter().filter(|lane| !lane.acks.is_empty());
        holding.map(|lane| lane.unsealed.contents.event_bytes).sum()
    }

    async fn add(&mut self, group: Vec<Batch>, open: impl Fn(Kept) -> Result<Lane>) -> Result<()> {
        for Batch { events, ack } in &group {
            let events = events.documents();
            let label_at = |index| {
                self.policy
                    .as_ref()
                    .map(|policy| policy.label(events.root(index)))
                    .unwrap_or_default()
            };
            let mut start = 0;
            while start < events.len() {
                let label = label_at(start);
                let end = (start + 1..events.len())
                    .find(|&index| label_at(index) != label)
                    .unwrap_or(events.len());
                let place = self
                    .lanes
                    .iter()
                    .position(|lane| lane.label() == label)
                    .unwrap_or(self.lanes.len());
                if place == self.lanes.len() {
                    self.lanes.push(open(Kept {
                        class: label.class.into(),
                        legal_hold: label.legal_hold,
                    })?);
                }
                let draft =
                    self.lanes[place].draft.as_mut().expect("what is recovered is sealed first");
                draft.add(events, start..end, ack.provenance().map(|known| &**known))?;
                start = end;
            }
        }
        for Lane { kept, unsealed, spool, acks, draft, .. } in &mut self.lanes {
            let Some(draft) =
                draft.as_mut().filter(|draft| draft.event_bytes() > unsealed.contents.event_bytes)
            else {
                continue;
            };
            let (compressed, contents) = draft.flush()?;
            match spool {
                Some(spool) => {
                    persist(&self.context, || spool.append(kept, contents, &compressed)).await?;
                    self.context
                        .metrics
                        .counter(metrics::DELIVERED_EVENTS)
                        .add((contents.events - unsealed.contents.events) as usize);
                }
                None => acks.extend(group.iter().map(|batch| batch.ack.split())),
            }
            unsealed.compressed.extend(compressed);
            unsealed.contents = contents.clone();
        }
        group.into_iter().for_each(|batch| batch.ack.settle(Outcome::Delivered));
        Ok(())
    }

    async fn seal(&mut self, is_ready: impl Fn(&Lane) -> bool) -> Result<()> {
        let next = |lanes: &[Lane]| lanes.iter().position(&is_ready);
        while let Some(place) = next(&self.lanes) {
            let Self { context, chain, policy, lanes, .. } = self;
            let place_of = |lanes: &[Lane], id: &str| {
                lanes.iter().position(|lane| lane.unsealed.contents.id == id)
            };
            let shared = &mut *lanes;
            let sealed = persist(context, move || {
                let terms = policy.as_ref().map(|policy| policy.terms(shared[place].label()));
                chain.append(&shared[place].unsealed, terms, |id| place_of(shared, id).is_some())
            })
            .await?;
            let head = Some(&sealed.head);
            let records = || sealed.receipts.iter().map(|receipt| Record::Stored { receipt, head });
            persist(context, || journal::keep(&context.state_dir, records())).await?;
            // The position moves only after the spool is gone, so a spool is never sealed twice.
            if let Some(place) = place_of(lanes, &sealed.manifest.contents.id) {
                let (Lane { spool, acks, .. }, events) =
                    (lanes.remove(place), sealed.manifest.contents.events);
                match spool {
                    Some(spool) => persist(context, move || spool.remove()).await?,
                    None => context.metrics.counter(metrics::DELIVERED_EVENTS).add(events as usize),
                }
                acks.into_iter().for_each(|ack| ack.settle(Outcome::Delivered));
                tracing::info!(component = context.name, events, head = %sealed.head, "sealed");
            }
            self.position.head = Some(sealed.head);
            self.save_position().await?;
        }
        Ok(())
    }
}

impl Lane {
    fn label(&self) -> Label<'_> {
        Label { class: &self.kept.class, legal_hold: self.kept.legal_hold }
    }
}
