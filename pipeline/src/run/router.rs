//! Carries one component's outputs through every stateless transform downstream, in one call.
//!
//! So a batch stays in one core's cache from decoding to its last module, and transforms need
//! neither a task nor a queue. A pass that stalls has no effect, and can be made again.

use std::collections::HashMap;
use std::sync::Arc;

use sealpipe_core::metrics::{self, Counter, Metrics};
use sealpipe_core::{
    Ack, Batch, Events, Outcome, Outputs, Records, RejectSealer, Stalled, Transform, queue,
};

use crate::topology::{CONTENT_FREE, DROPPED, Kind, MAIN, Topology};

/// What a node does with the events that it reads.
pub enum Inlet {
    None,
    Transform(Arc<dyn Transform>),
    Queue(queue::Sender),
}

pub struct Router {
    nodes: Vec<Node>,
    sealer: Arc<RejectSealer>,
}

struct Node {
    name: String,
    is_source: bool,
    inlet: Inlet,
    metrics: Metrics,
    received: Counter,
    /// By output, the nodes that read it.
    readers: HashMap<String, Vec<usize>>,
}

/// What a pass would put in queues and add to counters.
#[derive(Default)]
pub struct Routed {
    deliveries: Vec<(queue::Sender, Arc<Events>)>,
    counts: Vec<(Counter, usize)>,
    /// What a caller may be answered with.
    records: Vec<Records>,
}

impl Routed {
    /// Gives each delivery a part of the `Ack`, and waits for room in its queue.
    pub async fn deliver(self, ack: Ack) {
        self.counts.iter().for_each(|(counter, amount)| counter.add(*amount));
        if let Some(reply) = ack.reply() {
            reply.add(self.records);
        }
        for (queue, events) in self.deliveries {
            queue.send(Batch { events, ack: ack.split() }).await;
        }
        ack.settle(Outcome::Delivered);
    }
}

pub struct Stall {
    pub transform: Metrics,
    pub cause: Stalled,
}

impl Router {
    pub fn new(
        topology: &Topology,
        inlets: Vec<Inlet>,
        metrics: &Metrics,
        sealer: Arc<RejectSealer>,
    ) -> Self {
        let node = |(spec, inlet): (&crate::topology::Node, Inlet)| {
            let (name, metrics) = (spec.name.clone(), metrics.of(&spec.name));
            let received = metrics.counter(metrics::RECEIVED_EVENTS);
            Node {
                name,
                is_source: spec.kind == Kind::Source,
                inlet,
                metrics,
                received,
                readers: HashMap::new(),
            }
        };
        let mut nodes: Vec<_> = topology.nodes.iter().zip(inlets).map(node).collect();
        for (reader, ports) in topology.reads.iter().enumerate() {
            for port in ports {
                nodes[port.node].readers.entry(port.output.clone()).or_default().push(reader);
            }
        }
        Self { nodes, sealer }
    }

    pub fn route(&self, from: &str, outputs: &Outputs) -> Result<Routed, Stall> {
        let node = self
            .nodes
            .iter()
            .find(|node| node.name == from)
            .expect("a running component is in the graph");
        let mut routed = Routed::default();
        if node.is_source {
            routed
                .counts
                .push((node.received.clone(), outputs.events.len() + outputs.rejects.len()));
        }
        self.spread(node, outputs, &mut routed)?;
        Ok(routed)
    }

    fn spread(&self, node: &Node, outputs: &Outputs, routed: &mut Routed) -> Result<(), Stall> {
        self.send(node, MAIN, &outputs.events, routed)?;
        for (output, events) in &outputs.named {
            self.send(node, output, &Arc::new(events.clone()), routed)?;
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
                &Arc::new(self.sealer.seal(&node.name, &outputs.rejects)),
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
        }
        for reader in
            node.readers.get(output).into_iter().flatten().map(|&reader| &self.nodes[reader])
        {
            routed.counts.push((reader.received.clone(), events.len()));
            match &reader.inlet {
                Inlet::None => unreachable!("a source reads nothing"),
                Inlet::Queue(queue) => routed.deliveries.push((queue.clone(), events.clone())),
                Inlet::Transform(transform) => {
                    let outputs = transform
                        .apply(events)
                        .map_err(|cause| Stall { transform: reader.metrics.clone(), cause })?;
                    self.spread(reader, &outputs, routed)?;
                }
            }
        }
        Ok(())
    }
}
