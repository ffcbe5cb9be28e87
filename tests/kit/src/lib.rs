//! Runs one source or sink in a test, with no pipeline around it.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sealpipe_core::metrics::{Gauge, Metrics};
use sealpipe_core::{
    Ack, Batch, BuildContext, Component, Context, Events, Job, KeyStore, Limits, OptionError,
    Outcome, Outlet, Receipt, Reject, RejectKeys, RejectSealer, Sink, Source, queue,
};
use sealpipe_json::Indexer;
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// A folder that stands for a config's, with `data_dir` inside it. It outlives a component's runs.
pub struct Rig(TempDir);

impl Default for Rig {
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl Rig {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let file = fs::File::options().create(true).append(true).open(self.path(name));
        file.unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn build_context(&self) -> BuildContext<'_> {
        BuildContext { base_dir: self.0.path(), limits: Limits::default() }
    }

    pub fn build<T: ?Sized>(
        &self,
        registry: &[Component<T>],
        name: &str,
        options: Value,
    ) -> Result<Box<T>, OptionError> {
        let component = registry.iter().find(|component| component.name == name).unwrap();
        (component.build)(options, &self.build_context())
    }

    pub fn sealer(&self) -> Arc<RejectSealer> {
        let keys = RejectKeys {
            record: KeyStore::Ephemeral.hmac_key("record").unwrap(),
            digest: KeyStore::Ephemeral.hmac_key("digest").unwrap(),
            recipients: vec![KeyStore::Ephemeral.recipient("rejects").unwrap()],
            break_glass: Vec::new(),
        };
        Arc::new(RejectSealer::new(keys, self.path("data/oversized")))
    }

    /// Starts a component named `under-test`, whose state is in `data/state`.
    pub fn start<F>(&self, once: bool, run: impl FnOnce(Context) -> F) -> Running
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let (outlet, jobs) = Outlet::new();
        let (metrics, stop) = (Metrics::default().of("under-test"), CancellationToken::new());
        let task = tokio::spawn(run(Context {
            name: metrics.component().into(),
            outlet,
            state_dir: self.path("data/state"),
            rejects: self.sealer(),
            metrics: metrics.clone(),
            stop: stop.clone(),
            once,
        }));
        Running { jobs, task, stop, metrics, events: Vec::new(), rejects: Vec::new() }
    }

    pub fn start_source(&self, source: Box<dyn Source>, once: bool) -> Running {
        self.start(once, |context| source.run(context))
    }

    pub fn start_sink(&self, sink: Box<dyn Sink>) -> (queue::Sender, Running) {
        let (sender, input) = queue::bounded(16 << 20, Gauge::default());
        (sender, self.start(false, |context| sink.run(input, context)))
    }
}

/// A running component, and what it has put on its outlet so far.
pub struct Running {
    jobs: mpsc::Receiver<Job>,
    task: JoinHandle<anyhow::Result<()>>,
    pub stop: CancellationToken,
    pub metrics: Metrics,
    pub events: Vec<String>,
    pub rejects: Vec<Reject>,
}

impl Running {
    /// Does the next job, and leaves its outcome to the caller. `None` once the component has ended.
    pub async fn take(&mut self) -> Option<Ack> {
        let Job { work, ack } = patiently(self.jobs.recv()).await?;
        let outputs = work();
        self.events.extend(lines(&outputs.events));
        self.events.extend(outputs.named.iter().flat_map(|(_, events)| lines(events)));
        self.rejects.extend(outputs.rejects);
        Some(ack)
    }

    /// Delivers until this many events and rejects have come.
    pub async fn deliver(&mut self, events: usize, rejects: usize) {
        while self.events.len() < events || self.rejects.len() < rejects {
            self.take().await.expect("the component goes on").settle(Outcome::Delivered);
        }
    }

    /// Delivers until the component ends.
    pub async fn finish(&mut self) -> anyhow::Result<()> {
        while let Some(ack) = self.take().await {
            ack.settle(Outcome::Delivered);
        }
        patiently(&mut self.task).await?
    }

    pub async fn stop(&mut self) -> anyhow::Result<()> {
        self.stop.cancel();
        self.finish().await
    }

    pub fn reasons(&self) -> Vec<&str> {
        self.rejects.iter().map(|reject| reject.reason.as_str()).collect()
    }

    /// The sum of the series with this name.
    pub fn metric(&self, name: &str) -> i64 {
        let series = self.metrics.snapshot().into_iter();
        series.filter(|(series, _)| series.name == name).map(|(_, value)| value).sum()
    }
}

pub async fn patiently<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it happens in the end")
}

pub async fn eventually(mut holds: impl FnMut() -> bool) {
    patiently(async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

/// NDJSON events `{"n":…}`, so that loss and repeats can be counted.
pub fn numbered(numbers: Range<u64>) -> String {
    numbers.map(|number| format!("{{\"n\":{number}}}\n")).collect()
}

/// The number of each event. It panics on a torn line.
pub fn numbers(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<u64> {
    let number = |line: &str| serde_json::from_str::<Value>(line).ok()?["n"].as_u64();
    let checked = |line: &str| number(line).unwrap_or_else(|| panic!("torn line: {line:?}"));
    lines.into_iter().map(|line| checked(line.as_ref())).collect()
}

pub fn lines(events: &Events) -> Vec<String> {
    str::from_utf8(events.ndjson()).unwrap().lines().map(String::from).collect()
}

pub fn batch(ndjson: &str) -> (Batch, Receipt) {
    let (mut events, mut indexer) = (Events::default(), Indexer::new(1024));
    for (offset, line) in (0..).zip(ndjson.lines()) {
        events
            .push_with(&mut indexer, usize::MAX, offset, |text| text.extend(line.bytes()))
            .unwrap();
    }
    let (ack, receipt) = Ack::new();
    (Batch { events: Arc::new(events), ack }, receipt)
}

pub async fn send(sink: &queue::Sender, ndjson: &str) -> Receipt {
    let (batch, receipt) = batch(ndjson);
    sink.send(batch).await;
    receipt
}
