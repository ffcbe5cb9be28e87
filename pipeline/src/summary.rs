//! A pipeline's counts, for people.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use sealpipe_core::metrics::{self, Metrics, Series};

use crate::topology::{ALERTS, FINDINGS, Kind, Topology, carries_content};

/// The folder for unread rejects, and with `_` before it their sink.
const REJECTED: &str = "rejected";

#[derive(Clone)]
pub struct Summary {
    metrics: Metrics,
    sources: Vec<String>,
    /// Those that take events, rather than only records about events.
    sinks: Vec<String>,
    /// Where the rejects go that the config leaves unread.
    rejected_dir: PathBuf,
}

/// Counts by reason, rule or component.
type Parts = BTreeMap<String, i64>;

impl Summary {
    pub(crate) fn new(metrics: Metrics, topology: &Topology, data_dir: &Path) -> Self {
        let (mut sources, mut sinks) = (Vec::new(), Vec::new());
        for (node, reads) in topology.nodes.iter().zip(&topology.reads) {
            match node.kind {
                Kind::Source => sources.push(node.name.clone()),
                Kind::Sink { .. } if reads.iter().any(carries_content) => {
                    sinks.push(node.name.clone())
                }
                _ => {}
            }
        }
        Self { metrics, sources, sinks, rejected_dir: data_dir.join(REJECTED) }
    }

    /// The sum of one metric over all components.
    pub fn total(&self, name: &str) -> u64 {
        let series = self.metrics.snapshot().into_iter().filter(|(series, _)| series.name == name);
        series.map(|(_, value)| value.max(0) as u64).sum()
    }

    /// What a newcomer would ask after these counts.
    pub fn advice(&self) -> Option<String> {
        let stored = self.metrics.snapshot().into_iter().any(|(series, value)| {
            let is_store = series.component.strip_prefix('_') == Some(REJECTED);
            is_store && series.name == metrics::DELIVERED_EVENTS && value > 0
        });
        if stored {
            let folder = self.rejected_dir.display();
            return Some(format!("The records in {folder} say what was rejected and why."));
        }
        (self.total(metrics::RECEIVED_EVENTS) == 0).then(|| {
            "There was no new input. A source goes on from where its last run ended.".into()
        })
    }

    /// The line that a series counts towards, and its part of that line. The first three always show.
    fn place(&self, series: Series) -> Option<((u8, String), String)> {
        let label = series.label.map(|(_, value)| value).unwrap_or_default();
        let (rank, line, part) = match series.name.as_str() {
            metrics::RECEIVED_EVENTS if self.sources.contains(&series.component) => {
                (0, "read", series.component)
            }
            metrics::DELIVERED_EVENTS if self.sinks.contains(&series.component) => {
                (1, "delivered", series.component)
            }
            metrics::REJECTED_EVENTS => (2, "rejected", label),
            metrics::FILTERED_EVENTS => (3, "filtered", series.component),
            metrics::SENT_EVENTS if label == FINDINGS || label == ALERTS => {
                (4, label.as_str(), series.component)
            }
            name => {
                (5, name.strip_prefix(metrics::MODULE_COUNT_PREFIX)?.strip_suffix("_total")?, label)
            }
        };
        Some(((rank, line.replace('_', " ")), part))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let always = [(0, "read"), (1, "delivered"), (2, "rejected")];
        let mut lines: BTreeMap<_, Parts> =
            always.map(|(rank, line)| ((rank, line.to_owned()), Parts::new())).into();
        for (series, value) in self.metrics.snapshot().into_iter().filter(|(_, value)| *value > 0) {
            if let Some((line, part)) = self.place(series) {
                *lines.entry(line).or_default().entry(part).or_default() += value;
            }
        }
        let names = lines.iter().flat_map(|((_, line), parts)| {
            parts.keys().map(|part| part.len() + 2).chain([line.len()])
        });
        let width = names.max().unwrap_or_default();
        for ((_, line), parts) in &lines {
            writeln!(f, "{line:width$} {:>10}", parts.values().sum::<i64>())?;
            for (part, count) in parts {
                writeln!(f, "{:width$} {count:>10}", format!("  {}", part.escape_debug()))?;
            }
        }
        Ok(())
    }
}
