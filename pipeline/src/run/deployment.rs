//! Makes a plan ready to take over, while what runs is left alone. All of this blocks.
//!
//! - [`Prepared::new`] does all that can fail, and [`Prepared::commit`] puts it on record.
//!   Taking over after that cannot fail, so the version history names only modules that ran.
//! - A detector's state is open, and known to fit its module, before any input is read.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, bail, ensure};
use sealpipe_core::{ModuleStamp, Provenance, RejectSealer, Revision, Stalled};
use sealpipe_host::WasmTransform;
use sealpipe_policy::{Digest, Role, VerifiedModule, VersionHistory};
use sealpipe_state::{Location, Owner, State};

use super::data_dir::{places, reject_sealer};
use super::workers;
use crate::audit::{Audit, Event, ModuleFacts};
use crate::plan::{Part, Recipe};
use crate::reload::fingerprint::Fingerprint;
use crate::reload::{Attempt, Spec};
use crate::topology::{Kind, Topology};
use crate::{Config, Plan};

/// The top-level keys that a reload may change.
const RELOADABLE: [&str; 8] = [
    "sources",
    "transforms",
    "sinks",
    "trust",
    "limits",
    "rejects",
    "shutdown_timeout_secs",
    "tests",
];

const NEEDS_RESTART: &str = "needs_restart";

/// What is kept of a plan while it runs.
pub struct Deployment {
    pub recipe: Arc<Recipe>,
    pub revision: Arc<Revision>,
    pub topology: Topology,
    pub sealer: Arc<RejectSealer>,
    pub specs: BTreeMap<String, Spec>,
    pub modules: BTreeMap<String, Arc<Loaded>>,
    pub is_replay: bool,
}

/// One transform's module, in one revision.
pub struct Loaded {
    pub transform: Arc<WasmTransform>,
    pub module: VerifiedModule,
    /// Set when it is revoked. It handles no event from then on.
    pub suspension: OnceLock<String>,
    stamp: Arc<ModuleStamp>,
    revision: Arc<Revision>,
}

pub struct Prepared {
    pub deployment: Arc<Deployment>,
    /// In the order of the topology's nodes.
    pub parts: Vec<Part>,
    /// Of the detectors that do not run yet.
    pub sessions: HashMap<String, (Location, State)>,
    config_signers: Vec<String>,
}

impl Loaded {
    pub fn usable(&self) -> Result<&WasmTransform, Stalled> {
        self.suspension.get().map_or(Ok(&self.transform), |cause| Err(Stalled(cause.clone())))
    }

    /// `None` for a stateless module.
    pub fn owner(&self) -> Option<Owner> {
        let manifest = self.module.manifest();
        (manifest.state_version > 0)
            .then(|| Owner { module: manifest.name.clone(), state_version: manifest.state_version })
    }

    /// The provenance of what it makes of a batch or, with none, of a timer.
    pub fn extend(&self, before: Option<&Provenance>) -> Arc<Provenance> {
        let mut after = before.cloned().unwrap_or_else(|| Provenance {
            revision: self.revision.clone(),
            modules: Vec::new(),
            is_unredacted: false,
        });
        after.modules.push(self.stamp.clone());
        after.is_unredacted &= self.module.manifest().role != Role::Redacts;
        Arc::new(after)
    }
}

impl Deployment {
    pub fn spec(&self, component: &str) -> Spec {
        self.specs.get(component).cloned().unwrap_or_default()
    }

    pub fn kind(&self, component: &str) -> Option<Kind> {
        self.topology.nodes.iter().find(|node| node.name == component).map(|node| node.kind)
    }

    pub fn facts(&self, component: &str) -> ModuleFacts {
        ModuleFacts::new(&self.modules[component].module, &self.spec(component).files)
    }

    fn sources_and_sinks(&self) -> impl Iterator<Item = (&String, &Spec)> {
        self.specs.iter().filter(|(name, _)| !self.modules.contains_key(*name))
    }

    /// Before anything is built from `next`, which might name another `data_dir`.
    pub fn check_settings(&self, next: &Config, attempt: &Attempt) -> anyhow::Result<()> {
        let [old, new] = [&*self.recipe.config, next].map(|config| &config.document.tree);
        let keys = [old, new].into_iter().flat_map(|tree| tree.as_object()).flatten();
        for (key, _) in keys.filter(|(key, _)| !RELOADABLE.contains(&key.as_str())) {
            if old[key] != new[key] {
                attempt.blame(NEEDS_RESTART);
                bail!("`{key}` changed\n  fix: restart, or change it back");
            }
        }
        Ok(())
    }

    fn check_follows(&self, running: &Self, attempt: &Attempt) -> anyhow::Result<()> {
        attempt.blame(NEEDS_RESTART);
        let old = &running.recipe.config.document.tree;
        for node in &self.topology.nodes {
            let (name, spec) = (&node.name, self.spec(&node.name));
            let Some(was) = running.kind(name) else { continue };
            ensure!(
                was.section() == node.kind.section(),
                "\"{name}\" moved from `{}` to `{}`\n  fix: restart, or give it a new name",
                was.section(),
                node.kind.section(),
            );
            // Batches in a detector's queue have passed the old upstream, and will meet the new downstream.
            if running.modules.get(name).is_some_and(|loaded| loaded.owner().is_some()) {
                let [was_before, was_after] = running.topology.transforms_around(name);
                let [before, after] = self.topology.transforms_around(name);
                ensure!(
                    (before.is_subset(&was_before) || was_after.is_subset(&after))
                        && was_before.is_disjoint(&after),
                    "a transform moved from one side of \"{name}\" to the other, so queued events could miss it\n  fix: restart"
                );
            }
            // What the old one has read from the pipe could not be handed on.
            ensure!(
                old["sources"][name]["type"] != "stdin"
                    || running.spec(name).fingerprint == spec.fingerprint,
                "\"{name}\" reads standard input, and cannot be replaced\n  fix: restart"
            );
        }
        Ok(())
    }

    /// `None` for a stateless module, and for one that takes over a running detector's state.
    fn open_state(
        &self,
        name: &str,
        running: Option<&Self>,
        data_dir: &Path,
    ) -> anyhow::Result<Option<(Location, State)>> {
        let (loaded, dir) = (&self.modules[name], state_dir(data_dir, name));
        match (running.and_then(|running| running.modules.get(name)?.owner()), loaded.owner()) {
            (None, None) => Ok(None),
            (None, Some(owner)) => {
                let location = self.recipe.stores.locate(name, &dir)?;
                let state = location.open(owner);
                let state = state.with_context(|| format!("cannot use the state in {location}"))?;
                Ok(Some((location, state)))
            }
            (Some(old), new) if new.as_ref() == Some(&old) => Ok(None),
            (Some(Owner { module, state_version }), _) => {
                let manifest = loaded.module.manifest();
                bail!(
                    "its state is {module}'s, with state version {state_version}, which {} {} with state version {} cannot read\n  \
                     fix: use a matching module, or rename the transform to start afresh",
                    manifest.name,
                    manifest.version,
                    manifest.state_version,
                )
            }
        }
    }
}

impl Prepared {
    pub fn new(
        plan: Plan,
        running: Option<&Deployment>,
        data_dir: &Path,
        attempt: &Attempt,
    ) -> anyhow::Result<Self> {
        let revision = Arc::new(revision_of(&plan));
        let Plan {
            config,
            topology,
            parts,
            key_store,
            recipe,
            specs,
            config_signers,
            is_replay,
            ..
        } = plan;
        let mut modules = BTreeMap::new();
        for (node, part) in topology.nodes.iter().zip(&parts) {
            let Part::Transform { transform, module } = part else { continue };
            let ModuleFacts { name, version, digest, .. } = ModuleFacts::new(module, &[]);
            let (component, digest) = (node.name.clone(), digest.to_string());
            let stamp =
                ModuleStamp { component, name, version, digest, revision: revision.id.clone() };
            let loaded = Loaded {
                transform: transform.clone(),
                module: (**module).clone(),
                suspension: OnceLock::new(),
                stamp: Arc::new(stamp),
                revision: revision.clone(),
            };
            modules.insert(node.name.clone(), Arc::new(loaded));
        }
        let sealer = Arc::new(reject_sealer(&config, &key_store, data_dir)?);
        let deployment =
            Deployment { recipe, revision, topology, sealer, specs, modules, is_replay };
        running.map_or(Ok(()), |running| deployment.check_follows(running, attempt))?;

        let mut sessions = HashMap::new();
        for (name, loaded) in &deployment.modules {
            attempt.begin(name, deployment.spec(name), true);
            attempt.blame("incompatible_state");
            let session = deployment.open_state(name, running, data_dir);
            let session = session.with_context(|| format!("`transforms.{name}`"))?;
            sessions.extend(session.map(|session| (name.clone(), session)));
            attempt.notes().cause = None;
            if running.is_some() && loaded.owner().is_none() {
                loaded.transform.warm_up(workers::count())?;
            }
            attempt.finish();
        }
        Ok(Self { deployment: Arc::new(deployment), parts, sessions, config_signers })
    }

    /// Its modules must take over next.
    pub fn commit(
        self,
        running: Option<&Deployment>,
        trigger: &'static str,
        audit: &Audit,
        data_dir: &Path,
        attempt: &Attempt,
    ) -> anyhow::Result<Self> {
        attempt.blame("unwritable");
        if audit.is_kept() {
            audit.record(&self.events(running, trigger))?;
            let modules = self.deployment.modules.values().map(|loaded| &loaded.module);
            VersionHistory::new(data_dir).record(modules)?;
        }
        let Deployment { recipe, specs, .. } = &*self.deployment;
        recipe.services.own_output.add(places(recipe.config.data_dir(), specs.values()));
        Ok(self)
    }

    fn events(&self, old: Option<&Deployment>, trigger: &'static str) -> Vec<Event> {
        let (new, revision) = (&self.deployment, || Revision::clone(&self.deployment.revision));
        let refused_code = new.recipe.services.runtime.take_refused_cache_entries().into_iter();
        let mut events: Vec<_> =
            refused_code.map(|digest| Event::CacheRefused { digest: Digest(digest) }).collect();

        let was = |name: &String| Some(old?.specs.get(name)?.fingerprint);
        let names = |side: Option<&Deployment>, wanted: &dyn Fn(&String, &Spec) -> bool| {
            let all = side.into_iter().flat_map(Deployment::sources_and_sinks);
            all.filter(|(name, spec)| wanted(name, spec)).map(|(name, _)| name.clone()).collect()
        };
        events.push(Event::ConfigLoaded {
            revision: revision(),
            previous_revision: old.map(|old| old.revision.id.clone()),
            trigger,
            sealpipe_version: env!("CARGO_PKG_VERSION"),
            config_signers: self.config_signers.clone(),
            files: new.sources_and_sinks().flat_map(|(_, spec)| spec.files.clone()).collect(),
            added: names(Some(new), &|name, _| was(name).is_none()),
            replaced: names(Some(new), &|name, spec| {
                was(name).is_some_and(|was| was != spec.fingerprint)
            }),
            removed: names(old, &|name, _| !new.specs.contains_key(name)),
        });

        for name in new.modules.keys() {
            let (revision, component, module) = (revision(), name.clone(), new.facts(name));
            match old.filter(|old| old.modules.contains_key(name)) {
                None => events.push(Event::ModuleLoaded { revision, component, module }),
                Some(old) if was(name) != Some(new.spec(name).fingerprint) => {
                    let previous = old.facts(name);
                    events.push(Event::ModuleSwapped { revision, component, module, previous });
                }
                // The same code runs on, but on another authority.
                Some(old)
                    if old.modules[name].suspension.get().is_some()
                        || old.facts(name) != module =>
                {
                    events.push(Event::ModuleLoaded { revision, component, module });
                }
                Some(_) => {}
            }
        }
        for (old, name) in old.iter().flat_map(|old| old.modules.keys().map(move |n| (old, n))) {
            if !new.modules.contains_key(name) {
                let (component, module) = (name.clone(), old.facts(name));
                events.push(Event::ModuleUnloaded { revision: revision(), component, module });
            }
        }
        events
    }
}

pub fn state_dir(data_dir: &Path, component: &str) -> PathBuf {
    data_dir.join("components").join(component)
}

/// Options are left out, since a variable may have put a secret in one.
fn revision_of(plan: &Plan) -> Revision {
    let (config_digest, mut id) = (plan.config.document.digest, Fingerprint::default());
    id.add(config_digest.0);
    for spec in plan.specs.values() {
        let files = spec.files.iter().map(|file| file.digest);
        for digest in spec.module.iter().map(|module| module.digest).chain(files) {
            id.add(digest.0);
        }
    }
    Revision { id: hex::encode(&id.finish()[..12]), config_digest: config_digest.to_string() }
}
