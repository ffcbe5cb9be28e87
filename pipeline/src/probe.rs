//! The source `probe`: signed events at a steady pace, and the signed population that lists them.
//!
//! - A probe is in its day's population before it is sent, so a lost one is always missed.
//! - A probe is sent until it is delivered, across restarts, and no other is made meanwhile.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use schemars::JsonSchema;
use sealpipe_completeness::probe::Probe;
use sealpipe_completeness::{Member, Population};
use sealpipe_core::disk::{RealDisk, StateFile, on_own_thread};
use sealpipe_core::{
    Ack, Context, Events, OptionError, Origin, Outage, Outcome, Outputs, Source, durable,
    parse_options,
};
use sealpipe_json::Indexer;
use sealpipe_policy::{PrivateKey, default_bundle_path};
use sealpipe_sinks::SigningKey;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config::Table;
use crate::modules::Loader;

pub const SOURCE_TYPE: &str = "probe";
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Sends signed probes, by which a reconciliation shows that the whole path delivers.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    /// The pause after a probe is delivered. `--once` sends one.
    interval_secs: u32,
    /// A probe's deadline.
    max_delay_secs: u32,
    /// The folder for the populations. Copy them to where the pipeline cannot write. Default:
    /// `data_dir/components/NAME`.
    populations: Option<PathBuf>,
    /// A cosign key, as for an archive. Default: `data_dir/keys/archive.key`.
    signing_key: Option<String>,
    /// Added to each probe, for validators that require them.
    fields: Map<String, Value>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            interval_secs: 60,
            max_delay_secs: 900,
            populations: None,
            signing_key: None,
            fields: Map::new(),
        }
    }
}

struct ProbeSource {
    options: Options,
    key: SigningKey,
}

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    pending: Option<Pending>,
    /// The list as it was last signed, so that an edit to it is never signed for.
    signed: Option<Population>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Pending {
    probe: Probe,
    /// Where its line starts in its day's list, so that listing it again adds nothing.
    offset: u64,
}

impl StateFile for Saved {
    const VERSION: u32 = 1;
}

pub fn source(table: &mut Table, loader: &Loader<'_>) -> Result<Box<dyn Source>, OptionError> {
    table.take::<String>("type")?;
    let mut options: Options = parse_options(table.options())?;
    if options.interval_secs == 0 {
        return Err(OptionError::new("interval_secs", "it is 0", "use 1 or more"));
    }
    options.populations = options.populations.map(|dir| loader.base_dir.join(dir));
    Ok(Box::new(ProbeSource {
        key: SigningKey::new(options.signing_key.as_deref(), loader.base_dir, loader)?,
        options,
    }))
}

impl Source for ProbeSource {
    fn run(self: Box<Self>, context: Context) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async move {
            let Self { options, key } = *self;
            let name = context.name.clone();
            on_own_thread(&name, async move {
                Prober { options, key: key.load()?, context }.run().await
            })
            .await
        })
    }
}

struct Prober {
    options: Options,
    key: PrivateKey,
    context: Context,
}

impl Prober {
    async fn run(self) -> anyhow::Result<()> {
        let context = &self.context;
        // No timer waits for a probe, so this source never holds one back.
        context.outlet.progress().caught_up(u64::MAX);
        let mut outage = Outage::new(&context.metrics, LONGEST_PAUSE);
        loop {
            let pause = match self.send_next().await {
                result if context.once => return result,
                Err(cause) => outage.failed(cause),
                Ok(()) => {
                    outage.recovered();
                    Duration::from_secs(self.options.interval_secs.into())
                }
            };
            if context.stop.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
                return Ok(());
            }
        }
    }

    async fn send_next(&self) -> anyhow::Result<()> {
        let path = self.context.state_dir.join("pending.json");
        durable::create_dir(&self.context.state_dir)?;
        let saved = Saved::load(&RealDisk, &path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let Saved { pending, signed } = saved.unwrap_or_default();
        let pending = pending.map_or_else(|| self.next(signed.as_ref()), Ok)?;
        let save = |pending, signed| {
            Saved { pending, signed }
                .save(&RealDisk, &path)
                .with_context(|| format!("cannot write {}", path.display()))
        };
        save(Some(pending.clone()), signed)?;
        let signed = self.enlist(&pending).context("cannot write the population")?;
        anyhow::ensure!(
            self.send(&pending.probe).await? == Outcome::Delivered,
            "a probe was not delivered"
        );
        save(None, Some(signed))
    }

    fn next(&self, signed: Option<&Population>) -> anyhow::Result<Pending> {
        let probe = Probe::new(format!("probe-{:032x}", fastrand::u128(..)), Timestamp::now());
        let list = self.list_of(&probe);
        if let Some(signed) = signed.filter(|signed| list.ends_with(&signed.list)) {
            anyhow::ensure!(
                Population::of(&list, "").is_ok_and(|now| now.list_sha256 == signed.list_sha256),
                "{} changed after it was signed\n  fix: restore it, or probes go on with tomorrow's list",
                list.display()
            );
        }
        Ok(Pending { offset: list.metadata().map_or(0, |list| list.len()), probe })
    }

    fn list_of(&self, probe: &Probe) -> PathBuf {
        let dir = self.options.populations.as_ref().unwrap_or(&self.context.state_dir);
        dir.join(format!("{}-{}.ndjson", self.context.name, probe.issued_at.strftime("%Y-%m-%d")))
    }

    fn enlist(&self, Pending { probe, offset }: &Pending) -> anyhow::Result<Population> {
        let deadline =
            Some(probe.issued_at + Duration::from_secs(self.options.max_delay_secs.into()));
        let line = serde_json::to_string(&Member {
            id: probe.event_id.clone(),
            deadline,
            excluded: None,
        })? + "\n";
        let path = self.list_of(probe);
        durable::create_once(&path, b"")?;
        let list = File::options().write(true).open(&path)?;
        let offset = list.metadata()?.len().min(*offset);
        list.set_len(offset)?;
        list.write_all_at(line.as_bytes(), offset)?;
        list.sync_data()?;

        let mut population = Population::of(&path, "event_id")?;
        population.probes = true;
        let (header, text) =
            (Population::header_path(&path), serde_json::to_vec_pretty(&population)?);
        durable::replace(&default_bundle_path(&header), self.key.bundle_for(&text)?.as_bytes())?;
        durable::replace(&header, &text)?;
        Ok(population)
    }

    async fn send(&self, probe: &Probe) -> anyhow::Result<Outcome> {
        let mut event = self.options.fields.clone();
        event.extend(probe.event(&self.key)?.as_object().cloned().unwrap_or_default());
        let mut events = Events::new(Arc::new(Origin {
            source: self.context.name.clone(),
            ..Origin::default()
        }));
        events.push_record(&mut Indexer::new(usize::MAX), 0, &event);
        let (ack, receipt) = Ack::new();
        self.context
            .outlet
            .send(ack, || Outputs { events: events.into(), ..Outputs::default() })
            .await;
        Ok(receipt.await)
    }
}
