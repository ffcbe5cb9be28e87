//! Runs the real pipeline with its sources and sinks swapped for ones in memory.
//!
//! Every output is recorded. An input is sent only when the one before it has been delivered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::ensure;
use futures_util::future::BoxFuture;
use sealpipe_core::{Ack, Context, Job, Outcome, Outputs, Sink, Source, queue};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::plan::Part;
use crate::topology::{Kind, MAIN, Node, Port, carries_content};
use crate::{Pipeline, Plan};

const QUEUE_BYTES: usize = 8 << 20;

pub struct Rig {
    plan: Plan,
    /// By the component that they feed.
    feeds: BTreeMap<String, mpsc::Sender<Job>>,
    /// By output or sink.
    recorders: BTreeMap<String, Recorder>,
    sinks: Vec<String>,
}

pub struct Recording {
    pub places: BTreeMap<String, Recorded>,
    /// The config's own, and those that store unread rejects and alerts.
    pub sinks: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Recorded {
    /// Each ends in LF.
    pub lines: Vec<String>,
    /// Whether events come here, rather than only records about events.
    pub has_content: bool,
}

impl Recording {
    /// Panics unless the place is one of [`Rig::places`].
    pub fn get(&self, place: &str) -> &Recorded {
        &self.places[place]
    }
}

impl Rig {
    pub fn new(plan: Plan) -> Self {
        let mut rig =
            Self { plan, feeds: BTreeMap::new(), recorders: BTreeMap::new(), sinks: Vec::new() };
        let ports: Vec<_> = rig.plan.topology.ports().collect();
        for node in 0..rig.plan.parts.len() {
            let Node { name, kind, .. } = &rig.plan.topology.nodes[node];
            let name = name.clone();
            match kind {
                // An input could not say which output it is for, so it goes in further down.
                Kind::Source if rig.plan.topology.nodes[node].sorts_its_input() => {
                    rig.plan.parts[node] = Part::Source(Box::new(Feed(mpsc::channel(1).1)));
                }
                Kind::Source | Kind::Audit => rig.plan.parts[node] = rig.feed(name),
                Kind::Transform(_) => {
                    let feed = rig.feed(name);
                    let port = Port { node: rig.add(Kind::Source, [], feed), output: MAIN.into() };
                    rig.plan.topology.reads[node].insert(port);
                }
                Kind::Sink { .. } => {
                    let has_content = rig.plan.topology.reads[node].iter().any(carries_content);
                    rig.sinks.push(name.clone());
                    rig.plan.parts[node] = rig.recorder(name, has_content);
                }
            }
        }
        for port in ports {
            let recorder = rig.recorder(rig.plan.topology.id(&port), carries_content(&port));
            rig.add(Kind::Sink { allow_unredacted: true }, [port], recorder);
        }
        rig
    }

    fn add(&mut self, kind: Kind, reads: impl Into<BTreeSet<Port>>, part: Part) -> usize {
        let Plan { topology, parts, .. } = &mut self.plan;
        let name = format!("_test{}", parts.len());
        topology.nodes.push(Node { name, kind, inputs: Vec::new(), named_outputs: Vec::new() });
        topology.reads.push(reads.into());
        parts.push(part);
        parts.len() - 1
    }

    fn feed(&mut self, component: String) -> Part {
        let (sender, jobs) = mpsc::channel(1);
        self.feeds.insert(component, sender);
        Part::Source(Box::new(Feed(jobs)))
    }

    fn recorder(&mut self, place: String, has_content: bool) -> Part {
        let recorder = Recorder(Arc::new(Mutex::new(Recorded { lines: Vec::new(), has_content })));
        self.recorders.insert(place, recorder.clone());
        Part::Sink { sink: Box::new(recorder), queue_bytes: QUEUE_BYTES }
    }

    /// The components that take input.
    pub fn inlets(&self) -> impl Iterator<Item = &str> + Clone {
        self.feeds.keys().map(String::as_str)
    }

    /// The outputs and sinks that are recorded.
    pub fn places(&self) -> impl Iterator<Item = &str> + Clone {
        self.recorders.keys().map(String::as_str)
    }

    /// Each input goes to one of [`Self::inlets`].
    pub async fn run(self, inputs: Vec<(&str, Outputs)>) -> anyhow::Result<Recording> {
        let Self { plan, feeds, recorders, sinks } = self;
        let pipeline = Pipeline::start(plan, true, CancellationToken::new())?;
        let send_all = async move {
            for (inlet, outputs) in inputs {
                let (ack, receipt) = Ack::new();
                // If the pipeline has failed, the job is dropped and the receipt says so.
                let _ = feeds[inlet].send(Job { work: Box::new(|| outputs), ack }).await;
                ensure!(receipt.await == Outcome::Delivered, "an input was not delivered");
            }
            Ok(())
        };
        let (ended, sent) = tokio::join!(pipeline.finished(), send_all);
        ended.and(sent)?;
        let take = |(place, recorder): (String, Recorder)| (place, recorder.with(std::mem::take));
        Ok(Recording { places: recorders.into_iter().map(take).collect(), sinks })
    }
}

struct Feed(mpsc::Receiver<Job>);

impl Source for Feed {
    fn run(mut self: Box<Self>, context: Context) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async move {
            while let Some(Job { work, ack }) = self.0.recv().await {
                context.outlet.send(ack, work).await;
            }
            Ok(())
        })
    }
}

#[derive(Clone)]
struct Recorder(Arc<Mutex<Recorded>>);

impl Recorder {
    fn with<T>(&self, change: impl FnOnce(&mut Recorded) -> T) -> T {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Sink for Recorder {
    fn run(
        self: Box<Self>,
        mut input: queue::Receiver,
        _: Context,
    ) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async move {
            while let Some(batch) = input.recv().await {
                let text = str::from_utf8(batch.events.ndjson())?;
                self.with(|kept| kept.lines.extend(text.split_inclusive('\n').map(String::from)));
                batch.ack.settle(Outcome::Delivered);
            }
            Ok(())
        })
    }
}
