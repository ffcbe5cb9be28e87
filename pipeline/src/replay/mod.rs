//! Feeds rejected input through a pipeline again.
//!
//! - An event goes in at the component that rejected it, so nothing upstream or beside it sees the
//!   event twice. What a source rejected is decoded again with that source's options.
//! - The config's own sources do not run, and their checkpoints do not move.
//! - Only a record that this `data_dir` wrote, unchanged, is replayed, and only once.

mod feeder;
mod ledger;
mod records;
mod tally;

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context as _, anyhow, bail, ensure};
use futures_util::future::BoxFuture;
use sealpipe_core::{Context, Job, Outlet, Source};
use tokio::sync::mpsc;

use self::feeder::{Entrance, Feeder, Input, Keys};
use self::records::Lines;
pub use self::records::{Rejects, Selection};
pub use self::tally::Tally;
use crate::Plan;
use crate::plan::Part;
use crate::topology::{Kind, MAIN, Node, Port, REPLAY_TO};

/// The names of the stored keys that reject records are made with.
pub(crate) const AGE_KEY: &str = "rejects";
pub(crate) const DIGEST_KEY: &str = "rejects";
pub(crate) const RECORD_KEY: &str = "reject-records";
/// Under `data_dir`.
pub(crate) const OVERSIZED_DIR: &str = "rejected/oversized";

/// Turns a plan into one that replays these records. With `again`, also those replayed before.
pub fn of_rejects(plan: &mut Plan, selection: Selection, again: bool) -> anyhow::Result<Tally> {
    let rejects = Rejects::open(&plan.config, selection)?;
    let (store, tally) = (&plan.key_store, rejects.tally());
    let keys = Keys { digest: store.hmac_key(DIGEST_KEY)?, record: store.hmac_key(RECORD_KEY)? };
    let ledger = plan.config.data_dir().join("rejected").join("replayed");
    attach(plan, Input::Rejects { rejects, keys: Box::new(keys), ledger, again }, tally.clone());
    Ok(tally)
}

/// Turns a plan into one that feeds a file's lines to a component, by default its only source.
pub fn of_mended(
    plan: &mut Plan,
    path: &Path,
    component: Option<&str>,
    already_redacted: bool,
) -> anyhow::Result<Tally> {
    let nodes = &plan.topology.nodes;
    let is_meant =
        |node: &Node| component.map_or(node.kind == Kind::Source, |name| node.name == name);
    let meant: Vec<_> = (0..nodes.len()).filter(|&node| is_meant(&nodes[node])).collect();
    let [node] = meant[..] else {
        let names: Vec<_> = nodes.iter().map(|node| node.name.as_str()).collect();
        bail!("say where the lines go in\n  fix: give --at one of: {}", names.join(", "));
    };
    let component = nodes[node].name.clone();
    ensure!(
        already_redacted || plan.topology.raw_source(node).is_some(),
        "lines that go in at \"{component}\" pass no redacting module\n  \
         fix: give --at a component before the redactor, or --already-redacted"
    );
    let tally = Tally::default();
    let lines = Lines::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    attach(plan, Input::Mended { lines, component }, tally.clone());
    Ok(tally)
}

/// Puts a stand-in in place of each source, and one more before each transform and sink.
fn attach(plan: &mut Plan, input: Input, tally: Tally) {
    plan.is_replay = true;
    let mut entrances = HashMap::new();
    for node in 0..plan.parts.len() {
        let (outlet, jobs) = Outlet::new();
        let (name, stand_in) = (plan.topology.nodes[node].name.clone(), Box::new(StandIn(jobs)));
        let reads_redacted = plan.topology.raw_source(node).is_none();
        let mut decoder = None;
        if let Part::Source(source) = &mut plan.parts[node] {
            decoder = std::mem::replace(source, stand_in).decoder();
            if decoder.is_none() {
                continue;
            }
        } else {
            let port = add_source(plan, format!("{REPLAY_TO}{name}"), stand_in);
            plan.topology.reads[node].insert(port);
        }
        entrances.insert(name, Entrance { outlet, decoder, reads_redacted }.into());
    }
    add_source(plan, "_replay".into(), Box::new(Feeder { input, entrances, tally }));
}

fn add_source(plan: &mut Plan, name: String, source: Box<dyn Source>) -> Port {
    let (kind, inputs, named_outputs) = (Kind::Source, Vec::new(), Vec::new());
    plan.topology.nodes.push(Node { name, kind, inputs, named_outputs });
    plan.topology.reads.push(Default::default());
    plan.parts.push(Part::Source(source));
    Port { node: plan.parts.len() - 1, output: MAIN.into() }
}

/// Passes on what the feeder hands it.
struct StandIn(mpsc::Receiver<Job>);

impl Source for StandIn {
    fn run(mut self: Box<Self>, context: Context) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async move {
            while let Some(Job { work, ack }) = self.0.recv().await {
                context.outlet.send(ack, work).await;
            }
            Ok(())
        })
    }
}

/// Rewords the refusal to share a `data_dir`, whose usual advice does not fit a replay.
pub fn explain(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<crate::DataDirInUse>() {
        Some(crate::DataDirInUse(data_dir)) => anyhow!(
            "a running sealpipe is using {}, and two cannot share its files and buffers\n  \
             fix: stop it, replay, and start it again; it resumes where it stopped. --print works meanwhile",
            data_dir.display()
        ),
        None => error,
    }
}
