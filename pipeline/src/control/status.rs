//! What runs, and its counts since the start. Like the metrics, it holds no event's text.

use std::collections::BTreeMap;
use std::time::Instant;

use sealpipe_buffer::{BUFFER_BYTES, BUFFER_MAX_BYTES};
use sealpipe_core::metrics::{self, Series};
use serde::{Deserialize, Serialize};

use crate::run::Deployment;
use crate::topology::{ALERTS, DROPPED, FINDINGS, Kind};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub uptime_secs: f64,
    pub revision: String,
    /// What runs is not what is on disk.
    pub reload_refused: bool,
    /// Sources, then transforms from upstream down, then sinks.
    pub components: Vec<ComponentStatus>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ComponentStatus {
    pub name: String,
    /// `sources`, `transforms` or `sinks`.
    pub section: String,
    /// Its `type`, or its module's name.
    pub r#type: String,
    pub module_version: Option<String>,
    pub module_digest: Option<String>,
    pub inputs: Vec<String>,
    pub received: u64,
    /// Events put on its outputs or, for a sink, made durable.
    pub sent: u64,
    pub filtered: u64,
    /// By reason.
    pub rejected: BTreeMap<String, u64>,
    /// Records on `findings` and `alerts`.
    pub findings: u64,
    /// What its module counts, and its failed calls and requests, as `NAME: LABEL`.
    pub counts: BTreeMap<String, u64>,
    /// A source's unread input, or what waits in memory and on disk for any other.
    pub waiting_bytes: u64,
    pub buffer_bytes: u64,
    pub buffer_max_bytes: u64,
    pub state_bytes: u64,
    pub lag_secs: u64,
    /// It is retrying after a failure.
    pub blocked: bool,
    /// Its module is revoked.
    pub suspended: bool,
}

impl Status {
    pub(super) fn of(running: &Deployment, started: Instant) -> Self {
        let topology = &running.topology;
        let mut order = topology.upstream_first();
        order.sort_by_key(|&index| match topology.nodes[index].kind {
            Kind::Source | Kind::Audit => 0,
            Kind::Transform(_) => 1,
            Kind::Sink { .. } => 2 + u8::from(topology.nodes[index].name.starts_with('_')),
        });
        let component = |index: usize| {
            let node = &topology.nodes[index];
            let (spec, loaded) = (running.specs.get(&node.name), running.modules.get(&node.name));
            let module = spec.and_then(|spec| spec.module.as_ref());
            ComponentStatus {
                name: node.name.clone(),
                section: node.kind.section().into(),
                r#type: spec.map(|spec| spec.type_name()).unwrap_or_default(),
                module_version: module.map(|module| module.version.clone()),
                module_digest: module.map(|module| module.digest.to_string()),
                inputs: topology.reads[index].iter().map(|port| topology.id(port)).collect(),
                suspended: loaded.is_some_and(|loaded| loaded.suspension.get().is_some()),
                ..ComponentStatus::default()
            }
        };
        let mut status = Self {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            uptime_secs: started.elapsed().as_secs_f64(),
            revision: running.revision.id.clone(),
            reload_refused: false,
            components: order.into_iter().map(component).collect(),
        };
        let mut by_name: BTreeMap<_, _> =
            status.components.iter_mut().map(|each| (each.name.clone(), each)).collect();
        let all = running.recipe.services.metrics.snapshot();
        for (series, value) in all.into_iter().filter(|(_, value)| *value > 0) {
            status.reload_refused |= series.name == metrics::RELOAD_REFUSED;
            if let Some(component) = by_name.get_mut(&series.component) {
                component.add(series, value as u64);
            }
        }
        status
    }
}

impl ComponentStatus {
    fn add(&mut self, Series { name, label, .. }: Series, value: u64) {
        let label = label.map(|(_, label)| label).unwrap_or_default();
        match (name.as_str(), label.as_str()) {
            (metrics::RECEIVED_EVENTS, _) => self.received += value,
            (metrics::SENT_EVENTS, DROPPED) => {}
            (metrics::SENT_EVENTS, FINDINGS | ALERTS) => self.findings += value,
            (metrics::SENT_EVENTS | metrics::DELIVERED_EVENTS, _) => self.sent += value,
            (metrics::FILTERED_EVENTS, _) => self.filtered += value,
            (metrics::REJECTED_EVENTS, _) => _ = self.rejected.insert(label, value),
            (metrics::UNREAD_BYTES | metrics::QUEUED_BYTES, _) => self.waiting_bytes += value,
            (BUFFER_BYTES, _) => {
                self.buffer_bytes = value;
                self.waiting_bytes += value;
            }
            (BUFFER_MAX_BYTES, _) => self.buffer_max_bytes = value,
            (metrics::STATE_BYTES, _) => self.state_bytes = value,
            (metrics::ACKNOWLEDGEMENT_LAG, _) => self.lag_secs = value,
            (metrics::BLOCKED, _) => self.blocked = true,
            (name, label) => {
                if let Some(name) = name.strip_suffix("_total").filter(|_| !label.is_empty()) {
                    let name = name.trim_start_matches(metrics::MODULE_COUNT_PREFIX);
                    self.counts.insert(format!("{}: {label}", name.replace('_', " ")), value);
                }
            }
        }
    }
}
