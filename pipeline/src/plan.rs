//! Builds every component of a config and checks the graph. No input is read and no output written.

use std::sync::Arc;

use sealpipe_buffer::BufferConfig;
use sealpipe_core::metrics::Metrics;
use sealpipe_core::{BuildContext, Component, KeyStore, OptionError, Sink, Source, Transform};
use sealpipe_host::{Runtime, WasmTransform};
use sealpipe_policy::{Trust, VerifiedModule, VersionHistory};
use serde::Deserialize;
use serde_json::json;

use crate::config::{Table, unknown};
use crate::modules::{Loader, refused};
use crate::topology::{ALERTS, DROPPED, Kind, Node, Topology};
use crate::{Config, ConfigError};

/// Outputs that go to a folder under `data_dir` when nothing reads them.
const STORED_IF_UNREAD: [(&str, &str); 2] = [(DROPPED, "rejected"), (ALERTS, "alerts")];
const INPUTS_FIX: &str = "add `inputs = [\"NAME\"]`, naming a source or a transform";

/// What lasts for the whole process.
pub struct Services {
    pub metrics: Metrics,
    runtime: Runtime,
}

impl Services {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self { metrics: Metrics::default(), runtime: Runtime::new()? })
    }
}

/// Where the keys that the config does not name come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    /// Made on first use, under `data_dir`.
    Stored,
    /// Made afresh, so that nothing is written.
    Ephemeral,
}

pub struct Plan {
    pub(crate) config: Config,
    pub(crate) topology: Topology,
    /// In the order of the topology's nodes.
    pub(crate) parts: Vec<Part>,
    pub(crate) key_store: KeyStore,
    pub(crate) metrics: Metrics,
}

pub(crate) enum Part {
    Source(Box<dyn Source>),
    Transform { transform: Arc<WasmTransform>, module: Box<VerifiedModule> },
    Sink { sink: Box<dyn Sink>, queue_bytes: usize },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Acknowledgements {
    enabled: bool,
}

impl Plan {
    pub fn build(config: Config, services: &Services, keys: Keys) -> Result<Self, ConfigError> {
        let key_store = match keys {
            Keys::Stored => KeyStore::Folder(config.data_dir().join("keys")),
            Keys::Ephemeral => KeyStore::Ephemeral,
        };
        let (topology, parts) = build_all(&config, services, &key_store)
            .map_err(|error| config.document.locate(error))?;
        Ok(Self { config, topology, parts, key_store, metrics: services.metrics.clone() })
    }

    /// Each transform's name and module.
    pub fn modules(&self) -> impl Iterator<Item = (&str, &VerifiedModule)> {
        self.topology.nodes.iter().zip(&self.parts).filter_map(|(node, part)| match part {
            Part::Transform { module, .. } => Some((node.name.as_str(), &**module)),
            _ => None,
        })
    }

    /// A stateless transform on its own, for callers that bring their own batches.
    pub fn transform(&self, name: &str) -> Option<Arc<dyn Transform>> {
        match &self.parts[self.topology.nodes.iter().position(|node| node.name == name)?] {
            Part::Transform { transform, .. } => Some(transform.clone()),
            _ => None,
        }
    }

    /// Each component that reads something, upstream first, with the outputs that it reads.
    pub fn links(&self) -> Vec<(&str, Vec<String>)> {
        let topology = &self.topology;
        let readers =
            topology.upstream_first().into_iter().filter(|&node| !topology.reads[node].is_empty());
        readers
            .map(|node| {
                (
                    &*topology.nodes[node].name,
                    topology.reads[node].iter().map(|port| topology.id(port)).collect(),
                )
            })
            .collect()
    }
}

struct Builder<'a> {
    config: &'a Config,
    services: &'a Services,
    context: BuildContext<'a>,
    loader: Loader<'a>,
}

fn build_all(
    config: &Config,
    services: &Services,
    key_store: &KeyStore,
) -> Result<(Topology, Vec<Part>), OptionError> {
    let (settings, base_dir) = (&config.settings, config.base_dir());
    let trust = Trust::load(&settings.trust, base_dir)
        .map_err(|error| OptionError::new(error.key, error.problem, error.fix).within("trust"))?;
    let context = BuildContext { base_dir, limits: settings.limits };
    let builder = Builder {
        config,
        services,
        context,
        loader: Loader { base_dir, trust: &trust, key_store },
    };

    type Build<'a> = fn(&Builder<'a>, &str, &mut Table) -> Result<(Node, Part), OptionError>;
    let sections: [(_, _, Build<'_>); 3] = [
        ("sources", &settings.sources, Builder::source),
        ("transforms", &settings.transforms, Builder::transform),
        ("sinks", &settings.sinks, Builder::sink),
    ];
    let (mut nodes, mut parts) = (Vec::new(), Vec::new());
    for (section, tables, build) in sections {
        for (name, table) in tables {
            let mut table = table.clone();
            let built = build(&builder, name, &mut table);
            let (node, part) = built.map_err(|error| {
                table.with_suggestion(error).within(&format!("{section}.{name}"))
            })?;
            nodes.push(node);
            parts.push(part);
        }
    }
    let mut topology = Topology::new(nodes)?;
    for (node, part) in parts.iter().enumerate() {
        if let Part::Source(source) = part {
            source
                .responds_with()
                .iter()
                .try_for_each(|output_id| topology.check_response(node, output_id))?;
        }
    }
    builder.store_unread(&mut topology, &mut parts)?;
    Ok((topology, parts))
}

impl Builder<'_> {
    fn source(&self, name: &str, table: &mut Table) -> Result<(Node, Part), OptionError> {
        require_acknowledgements(table)?;
        let source = self.component("source", sealpipe_sources::SOURCES, table)?;
        Ok((
            Node {
                name: name.into(),
                kind: Kind::Source,
                inputs: Vec::new(),
                named_outputs: Vec::new(),
            },
            Part::Source(source),
        ))
    }

    fn transform(&self, name: &str, table: &mut Table) -> Result<(Node, Part), OptionError> {
        let inputs = table.require("inputs", INPUTS_FIX)?;
        let module = self.loader.module(table)?;
        VersionHistory::new(self.config.data_dir())
            .check(&module)
            .map_err(|refusal| refused("module", &refusal))?;
        let grants = self.loader.grants(module.manifest(), table)?;
        let metrics = self.services.metrics.of(name);
        let transform = WasmTransform::new(
            &self.services.runtime,
            &module,
            grants,
            self.context.limits,
            metrics,
        )?;
        let node = Node {
            name: name.into(),
            kind: Kind::Transform(module.manifest().role),
            inputs,
            named_outputs: transform.outputs().to_vec(),
        };
        Ok((node, Part::Transform { transform: Arc::new(transform), module: Box::new(module) }))
    }

    fn sink(&self, name: &str, table: &mut Table) -> Result<(Node, Part), OptionError> {
        let inputs = table.require("inputs", INPUTS_FIX)?;
        let keeps_nothing = table.options()["type"] == "blackhole";
        let allow_unredacted = table.take("allow_unredacted")?.unwrap_or(keeps_nothing);
        let kind = Kind::Sink { allow_unredacted };
        require_acknowledgements(table)?;
        let buffer: BufferConfig = table.take("buffer")?.unwrap_or_default();
        let sink = self.component("sink", sealpipe_sinks::SINKS, table)?;
        let sink = buffer
            .wrap(sink, self.loader.key_store, allow_unredacted)
            .map_err(|error| error.within("buffer"))?;
        let node = Node { name: name.into(), kind, inputs, named_outputs: Vec::new() };
        Ok((node, Part::Sink { sink, queue_bytes: buffer.queue_bytes() }))
    }

    fn component<T: ?Sized>(
        &self,
        what: &str,
        known: &[Component<T>],
        table: &mut Table,
    ) -> Result<Box<T>, OptionError> {
        let names = known.iter().map(|component| component.name);
        let kind: String = table.require(
            "type",
            &format!("add `type`, one of: {}", names.clone().collect::<Vec<_>>().join(", ")),
        )?;
        let component = known.iter().find(|component| component.name == kind);
        (component.ok_or_else(|| unknown("type", &format!("{what} type"), &kind, names))?.build)(
            table.options(),
            &self.context,
        )
    }

    /// Adds file sinks for the rejects and alerts that the config leaves unread.
    fn store_unread(
        &self,
        topology: &mut Topology,
        parts: &mut Vec<Part>,
    ) -> Result<(), OptionError> {
        let unread: Vec<_> = topology.unread_ports().collect();
        for (output, folder) in STORED_IF_UNREAD {
            let ports: std::collections::BTreeSet<_> =
                unread.iter().filter(|port| port.output == output).cloned().collect();
            if ports.is_empty() {
                continue;
            }
            let dir = self.config.data_dir().join(folder).to_string_lossy().replace('%', "%%");
            let options = json!({"type": "file", "inputs": [], "path": format!("{dir}/{folder}-%Y-%m-%d.ndjson")});
            let mut table = serde_json::from_value(options).expect("it is a table");
            let (node, part) = self
                .sink(&format!("_{folder}"), &mut table)
                .map_err(|error| OptionError { key: "data_dir".into(), ..error })?;
            topology.nodes.push(node);
            topology.reads.push(ports);
            parts.push(part);
        }
        Ok(())
    }
}

/// Accepted so that Vector's configs carry over.
fn require_acknowledgements(table: &mut Table) -> Result<(), OptionError> {
    match table.take("acknowledgements")? {
        Some(Acknowledgements { enabled: false }) => Err(OptionError::new(
            "acknowledgements.enabled",
            "acknowledgements are always on",
            "remove it",
        )),
        _ => Ok(()),
    }
}
