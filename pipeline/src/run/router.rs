//! Carries one component's outputs through every stateless transform downstream, in one call.
//!
//! So a batch stays in one core's cache from decoding to its last module, and transforms need
//! neither a task nor a queue. A pass that stalls has no effect, and can be made again.

use std::collections::HashMap;
use std::sync::Arc;

use sealpipe_core::metrics::{self, Counter, Metrics};
use sealpipe_core::{
    Ack, Batch, Events, Outcome, Outputs, Provenance, Records, RejectSealer, Revision, Rounds,
    Stalled, Transform, queue,
};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::deployment::{Deployment, Loaded};
use crate::control::Taps;
use crate::topology::{CONTENT_FREE, DROPPED, Kind, MAIN};

/// What a node does with the events that it reads.
pub enum Inlet {
    None,
    Transform(Arc<Loaded>),
    Queue(queue::Sender),
}

pub struct Router {
    nodes: Vec<Node>,
    sealer: Arc<RejectSealer>,
    revision: Arc<Revision>,
    passes: TaskTracker,
    taps: Arc<Taps>,
}

struct Node {
    name: String,
    kind: Kind,
    reads_redacted: bool,
    inlet: Inlet,
    metrics: Metrics,
    received: Counter,
    /// By output, the nodes that read it.
    readers: HashMap<String, Vec<usize>>,
    /// By output, the id of each that is redacted.
    tappable: HashMap<String, String>,
}

/// What a pass would put in queues and add to counters.
#[derive(Default)]
pub struct Routed {
    deliveries: Vec<(queue::Sender, Arc<Events>, Arc<Provenance>)>,
    counts: Vec<(Counter, usize)>,
    tapped: Vec<(Arc<Taps>, String, Arc<Events>)>,
    /// What a caller may be answered with.
    records: Vec<Records>,
    /// A source had events for an output that nothing reads.
    is_unread: bool,
    input_bytes: usize,
}

impl Routed {
    /// Gives each delivery a part of the `Ack`, and waits for room in its queue.
    pub async fn deliver(self, ack: Ack, rounds: &mut Rounds) {
        let ack = ack.with_round(Some(rounds.current()));
        self.counts.iter().for_each(|(counter, amount)| counter.add(*amount));
        self.tapped.into_iter().for_each(|(taps, output, events)| taps.offer(&output, &events));
        match ack.reply() {
            Some(reply) if self.is_unread => reply.mark_unread(),
            Some(reply) => reply.add(self.records),
            None if self.is_unread => return ack.settle(Outcome::Retry),
            None => {}
        }
        for (queue, events, provenance) in self.deliveries {
            queue.send(Batch { events, ack: ack.split().with_provenance(Some(provenance)) }).await;
        }
        rounds.sent(self.input_bytes);
        ack.settle(Outcome::Delivered);
    }
}

pub struct Stall {
    pub transform: Metrics,
    pub cause: Stalled,
}

impl Router {
    pub fn new(deployment: &Deployment, inlets: Vec<Inlet>, metrics: &Metrics) -> Self {
        let Deployment { topology, sealer, revision, .. } = deployment;
        let node = |(index, inlet): (usize, Inlet)| {
            let (spec, reads_redacted) =
                (&topology.nodes[index], topology.raw_source(index).is_none());
            let (name, metrics) = (spec.name.clone(), metrics.of(&spec.name));
            let received = metrics.counter(metrics::RECEIVED_EVENTS);
            Node {
                name,
                kind: spec.kind,
                reads_redacted,
                inlet,
                metrics,
                received,
                readers: HashMap::new(),
                tappable: HashMap::new(),
            }
        };
        let mut nodes: Vec<_> = inlets.into_iter().enumerate().map(node).collect();
        for (reader, ports) in topology.reads.iter().enumerate() {
            for port in ports {
                nodes[port.node].readers.entry(port.output.clone()).or_default().push(reader);
            }
        }
        for port in topology.ports().filter(|port| topology.is_redacted(port)) {
            nodes[port.node].tappable.insert(port.output.clone(), topology.id(&port));
        }
        Self {
            taps: deployment.recipe.services.taps.clone(),
            nodes,
            sealer: sealer.clone(),
            revision: revision.clone(),
            passes: TaskTracker::new(),
        }
    }

    /// Hold it until the pass has been delivered.
    pub fn begin_pass(&self) -> TaskTrackerToken {
        self.passes.token()
    }

    pub async fn idle(&self) {
        self.passes.close();
        self.passes.wait().await;
    }

    /// `before` is the provenance of what a detector or a sink made these outputs from.
    pub fn route(
        &self,
        from: &str,
        before: Option<Arc<Provenance>>,
        outputs: &Outputs,
    ) -> Result<Routed, Stall> {
        let node = self
            .nodes
            .iter()
            .find(|node| node.name == from)
            .expect("a running component is in the graph");
        let mut routed = Routed { input_bytes: outputs.bytes(), ..Routed::default() };
        if matches!(node.kind, Kind::Source | Kind::Audit) {
            let named: usize = outputs.named.iter().map(|(_, events)| events.len()).sum();
            let received = outputs.events.len() + named + outputs.rejects.len();
            let is_unread = |(output, _): &(String, _)| !node.readers.contains_key(output);
            if outputs.named.iter().any(is_unread) {
                return Ok(Routed { is_unread: true, ..routed });
            }
            routed.counts.push((node.received.clone(), received));
        }
        let provenance = before.unwrap_or_else(|| {
            let (revision, is_unredacted) = (self.revision.clone(), node.kind == Kind::Source);
            Arc::new(Provenance { revision, modules: Vec::new(), is_unredacted })
        });
        self.spread(node, outputs, &provenance, &mut routed)?;
        Ok(routed)
    }

    fn spread(
        &self,
        node: &Node,
        outputs: &Outputs,
        provenance: &Arc<Provenance>,
        routed: &mut Routed,
    ) -> Result<(), Stall> {
        self.send(node, MAIN, &outputs.events, provenance.clone(), routed)?;
        for (output, events) in &outputs.named {
            self.send(node, output, &Arc::new(events.clone()), provenance.clone(), routed)?;
        }
        if !outputs.rejects.is_empty() {
            for run in outputs.rejects.chunk_by(|a, b| a.reason == b.reason) {
                routed.counts.push((
                    node.metrics.counter_by(metrics::REJECTED_EVENTS, "reason", &run[0].reason),
                    run.len(),
                ));
            }
            self.send(
                node,
                DROPPED,
                &Arc::new(self.sealer.seal(&node.name, node.reads_redacted, &outputs.rejects)),
                provenance.clone(),
                routed,
            )?;
        }
        Ok(())
    }

    fn send(
        &self,
        node: &Node,
        output: &str,
        events: &Arc<Events>,
        mut provenance: Arc<Provenance>,
        routed: &mut Routed,
    ) -> Result<(), Stall> {
        if events.is_empty() {
            return Ok(());
        }
        routed
            .counts
            .push((node.metrics.counter_by(metrics::SENT_EVENTS, "output", output), events.len()));
        if CONTENT_FREE.contains(&output) {
            routed.records.push((format!("{}.{output}", node.name), events.clone()));
            Arc::make_mut(&mut provenance).is_unredacted = false;
        }
        // The graph speaks for this revision, and the provenance for a batch that began under another.
        if self.taps.is_watched()
            && !provenance.is_unredacted
            && let Some(id) = node.tappable.get(output)
        {
            routed.tapped.push((self.taps.clone(), id.clone(), events.clone()));
        }
        for reader in
            node.readers.get(output).into_iter().flatten().map(|&reader| &self.nodes[reader])
        {
            routed.counts.push((reader.received.clone(), events.len()));
            match &reader.inlet {
                Inlet::None => unreachable!("a source reads nothing"),
                Inlet::Queue(queue) => {
                    routed.deliveries.push((queue.clone(), events.clone(), provenance.clone()))
                }
                Inlet::Transform(loaded) => {
                    let outputs = loaded
                        .usable()
                        .and_then(|transform| transform.apply(events))
                        .map_err(|cause| Stall { transform: reader.metrics.clone(), cause })?;
                    self.spread(reader, &outputs, &loaded.extend(Some(&provenance)), routed)?;
                }
            }
        }
        Ok(())
    }
}
