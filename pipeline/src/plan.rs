//! Builds every component of a config and checks the graph. No input is read and no output written.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use sealpipe_buffer::BufferConfig;
use sealpipe_core::metrics::Metrics;
use sealpipe_core::own_output::OwnOutput;
use sealpipe_core::{
    BuildContext, Component, KeyStore, OptionError, Sink, Source, Transform, parse_options,
};
use sealpipe_host::{Runtime, WasmTransform};
use sealpipe_policy::{Trust, VerifiedModule};
use sealpipe_sinks::TRUSTING_SINKS;
use sealpipe_state::Stores;
use serde::Deserialize;
use serde_json::json;

use crate::audit;
use crate::config::{Table, unknown};
use crate::modules::{Loader, check_order};
use crate::probe;
use crate::reload::{Attempt, Spec, Watched, fingerprint};
use crate::run::places;
use crate::topology::{ALERTS, DROPPED, Kind, Node, Topology};
use crate::{Config, ConfigError};

/// Outputs that go to a folder under `data_dir` when nothing reads them.
const STORED_IF_UNREAD: [(&str, &str); 2] = [(DROPPED, "rejected"), (ALERTS, "alerts")];
const INPUTS_FIX: &str = "add `inputs = [\"NAME\"]`, naming a source or a transform";

/// What lasts for the whole process.
#[derive(Clone)]
pub struct Services {
    pub metrics: Metrics,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) own_output: OwnOutput,
    pub(crate) taps: Arc<crate::control::Taps>,
}

impl Services {
    pub fn new() -> anyhow::Result<Self> {
        let runtime = Arc::new(Runtime::new()?);
        Ok(Self {
            metrics: Metrics::default(),
            runtime,
            own_output: OwnOutput::default(),
            taps: Arc::default(),
        })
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
    pub(crate) config: Arc<Config>,
    pub(crate) topology: Topology,
    /// In the order of the topology's nodes.
    pub(crate) parts: Vec<Part>,
    pub(crate) key_store: KeyStore,
    pub(crate) recipe: Arc<Recipe>,
    /// By component.
    pub(crate) specs: BTreeMap<String, Spec>,
    pub(crate) config_signers: Vec<String>,
    pub(crate) watched: Watched,
    pub(crate) is_replay: bool,
}

/// All that it takes to build a plan's components.
pub(crate) struct Recipe {
    pub stores: Stores,
    pub config: Arc<Config>,
    pub services: Services,
    trust: Arc<Trust>,
    key_store: KeyStore,
}

pub(crate) enum Part {
    Source(Box<dyn Source>),
    Transform { transform: Arc<WasmTransform>, module: Box<VerifiedModule> },
    Sink { sink: Box<dyn Sink>, queue_bytes: usize },
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Acknowledgements {
    /// Accepted if `true`. They are always on.
    enabled: bool,
}

impl Plan {
    pub fn build(config: Config, services: &Services, keys: Keys) -> Result<Self, ConfigError> {
        Self::attempt(config, services, keys, &Attempt::default())
    }

    pub(crate) fn attempt(
        config: Config,
        services: &Services,
        keys: Keys,
        attempt: &Attempt,
    ) -> Result<Self, ConfigError> {
        let config = Arc::new(config);
        let locate = |error| config.document.locate(error);
        let key_store = match keys {
            Keys::Stored => KeyStore::Folder(config.data_dir().join("keys")),
            Keys::Ephemeral => KeyStore::Ephemeral,
        };
        let trust = load_trust(&config, attempt).map_err(locate)?;
        let stores = Stores::new(&config.settings.state, config.base_dir());
        let recipe = Recipe {
            stores: stores.map_err(|error| locate(error.within("state")))?,
            config: config.clone(),
            services: services.clone(),
            trust,
            key_store: key_store.clone(),
        };
        let mut builder = recipe.builder(attempt);
        let (topology, parts) = builder.all().map_err(locate)?;
        let specs = builder.specs;
        let notes = attempt.notes();
        let signers = notes.signed_config.iter().flat_map(|signed| signed.signers());
        let (config_signers, watched) = (signers.cloned().collect(), notes.watched.clone());
        let plan = Self {
            config,
            topology,
            parts,
            key_store,
            recipe: Arc::new(recipe),
            specs,
            config_signers,
            watched,
            is_replay: false,
        };
        for name in plan.recipe.trust.ruled_modules() {
            if plan.modules().all(|(_, module)| module.manifest().name != name) {
                tracing::warn!(
                    "`trust.modules.rules.{name}` has no effect: no module has that name"
                );
            }
        }
        Ok(plan)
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

pub(crate) fn load_trust(config: &Config, attempt: &Attempt) -> Result<Arc<Trust>, OptionError> {
    let (settings, base_dir) = (&config.settings.trust, config.base_dir());
    settings.files().for_each(|file| attempt.watch(&base_dir.join(file)));
    let trust = Trust::load(settings, base_dir)
        .map_err(|error| OptionError::new(error.key, error.problem, error.fix).within("trust"))?;
    let checked =
        attempt.notes().signed_config.as_ref().map(|signed| trust.check_config_signer(signed));
    checked.transpose().map_err(|refusal| attempt.refuse("trust", &refusal))?;
    Ok(attempt.notes().trust.insert(Arc::new(trust)).clone())
}

impl Recipe {
    /// A source or sink once more, since running one uses it up.
    pub fn rebuild(&self, name: &str, spec: Spec, is_sink: bool) -> Result<Part, OptionError> {
        let mut table = spec.table.expect("a plan's own components have tables");
        let build = if is_sink { Builder::sink } else { Builder::source };
        Ok(build(&self.builder(&Attempt::default()), name, &mut table)?.1)
    }

    fn builder<'a>(&'a self, attempt: &'a Attempt) -> Builder<'a> {
        let Self { config, services, trust, key_store, .. } = self;
        let (base_dir, data_dir) = (config.base_dir(), config.data_dir());
        Builder {
            config,
            services,
            context: BuildContext { base_dir, limits: config.settings.limits },
            loader: Loader { base_dir, trust, key_store, data_dir, attempt },
            specs: BTreeMap::new(),
        }
    }
}

struct Builder<'a> {
    config: &'a Config,
    services: &'a Services,
    context: BuildContext<'a>,
    loader: Loader<'a>,
    specs: BTreeMap<String, Spec>,
}

impl Builder<'_> {
    fn all(&mut self) -> Result<(Topology, Vec<Part>), OptionError> {
        let settings = &self.config.settings;
        let (mut nodes, mut parts) = (Vec::new(), Vec::new());
        for (section, tables) in [
            ("sources", &settings.sources),
            ("transforms", &settings.transforms),
            ("sinks", &settings.sinks),
        ] {
            for (name, table) in tables {
                let (document, key) = (&self.config.document, format!("{section}.{name}"));
                let one = |table: &serde_json::Value| {
                    self.one(section, name, parse_options(table.clone())?)
                };
                let (node, part) = document.read_typed(&key, table.options(), one)?;
                nodes.push(node);
                parts.push(part);
            }
        }
        let mut topology = Topology::new(nodes)?;
        let written = places(self.config.data_dir(), self.specs.values());
        for (node, part) in parts.iter().enumerate() {
            if let Part::Source(source) = part {
                if let Node { name, kind: Kind::Source, .. } = &topology.nodes[node] {
                    let apart = source.check_apart_from(&written);
                    apart.map_err(|error| error.within(&format!("sources.{name}")))?;
                }
                source
                    .responds_with()
                    .iter()
                    .try_for_each(|output_id| topology.check_response(node, output_id))?;
            }
        }
        check_order(&topology, &parts, &self.specs)?;
        self.store_unread(&mut topology, &mut parts)?;
        Ok((topology, parts))
    }

    fn one(
        &mut self,
        section: &str,
        name: &str,
        mut table: Table,
    ) -> Result<(Node, Part), OptionError> {
        let (attempt, is_transform) = (self.loader.attempt, section == "transforms");
        attempt.begin(name, Spec { table: Some(table.clone()), ..Spec::default() }, is_transform);
        let options =
            (!is_transform).then(|| fingerprint::of_options(self.config, table.options(), attempt));
        let built = match section {
            "sources" => self.source(name, &mut table),
            "transforms" => self.transform(name, &mut table),
            _ => self.sink(name, &mut table),
        };
        let built = built.map_err(|error| table.with_suggestion(error))?;
        let mut spec = attempt.finish();
        if let Some(mut options) = options {
            spec.files.iter().for_each(|file| _ = options.add(file.digest.0));
            spec.fingerprint = options.finish();
        }
        self.specs.insert(name.into(), spec);
        Ok(built)
    }

    fn source(&self, name: &str, table: &mut Table) -> Result<(Node, Part), OptionError> {
        require_acknowledgements(table)?;
        let (kind, source) = if table.options()["type"] == audit::SOURCE_TYPE {
            (Kind::Audit, audit::source(table, self.config)?)
        } else if table.options()["type"] == probe::SOURCE_TYPE {
            (Kind::Source, probe::source(table, &self.loader)?)
        } else {
            let mut source = self.component("source", sealpipe_sources::SOURCES, table)?;
            source.avoid(self.services.own_output.clone());
            (Kind::Source, source)
        };
        let named_outputs = source.outputs();
        let node = Node { name: name.into(), kind, inputs: Vec::new(), named_outputs };
        Ok((node, Part::Source(source)))
    }

    fn transform(&self, name: &str, table: &mut Table) -> Result<(Node, Part), OptionError> {
        let inputs = table.require("inputs", INPUTS_FIX)?;
        let module = self.loader.module(table)?;
        let grants = self.loader.grants(module.manifest(), table)?;
        let (attempt, limits) = (self.loader.attempt, self.context.limits);
        let fingerprint = fingerprint::of_transform(name, &module, &grants, limits);
        attempt.notes().spec.fingerprint = fingerprint;
        let transform = match attempt.running.get(&fingerprint) {
            Some(unchanged) => unchanged.clone(),
            None => {
                let Services { runtime, metrics, .. } = self.services;
                let started =
                    WasmTransform::new(runtime, &module, grants, limits, metrics.of(name));
                if started.is_err() && module.manifest().undeclared_import(module.bytes()).is_some()
                {
                    attempt.blame("over_privileged");
                }
                Arc::new(started?)
            }
        };
        let node = Node {
            name: name.into(),
            kind: Kind::Transform(module.manifest().role),
            inputs,
            named_outputs: transform.outputs().to_vec(),
        };
        Ok((node, Part::Transform { transform, module: Box::new(module) }))
    }

    fn sink(&self, name: &str, table: &mut Table) -> Result<(Node, Part), OptionError> {
        let inputs = table.require("inputs", INPUTS_FIX)?;
        let keeps_nothing = table.options()["type"] == "blackhole";
        let allow_unredacted = table.take("allow_unredacted")?.unwrap_or(keeps_nothing);
        let kind = Kind::Sink { allow_unredacted };
        require_acknowledgements(table)?;
        self.loader.attempt.notes().spec.provenance_key = table.take("provenance_key")?;
        let buffer: BufferConfig = table.take("buffer")?.unwrap_or_default();
        let buffer = buffer
            .with_profile(|path| self.loader.buffer_capacity(path))
            .map_err(|error| error.within("buffer"))?;
        let sink = if TRUSTING_SINKS.iter().any(|sink| table.options()["type"] == sink.name) {
            self.component("sink", TRUSTING_SINKS, table)?.build(&self.context, &self.loader)?
        } else {
            self.component("sink", sealpipe_sinks::SINKS, table)?
        };
        self.loader.attempt.notes().spec.place = sink.place();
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
        let own = [audit::SOURCE_TYPE, probe::SOURCE_TYPE].into_iter().filter(|_| what == "source");
        let names = known.iter().map(|component| component.name).chain(own);
        let names =
            names.chain(TRUSTING_SINKS.iter().map(|sink| sink.name).filter(|_| what == "sink"));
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
        &mut self,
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
            let table = serde_json::from_value(options).expect("it is a table");
            let (node, part) = self
                .one("sinks", &format!("_{folder}"), table)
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
