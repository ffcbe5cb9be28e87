//! One configured instance of a module, under its memory cap and deadline.

use std::sync::Arc;

use sealpipe_core::{Events, Limits, OptionError};
use sealpipe_json::Indexer;
use sealpipe_policy::VerifiedModule;
use wasmtime::component::Linker;
use wasmtime::{ResourceLimiter, Store, Trap};

use crate::bindings::exports::sealpipe::module::transform as wit;
use crate::bindings::{Module, ModulePre};
use crate::capabilities::hmac::Hmac;
use crate::capabilities::search::{CompiledSets, Search};
use crate::outcome::{self, Answer, is_code};
use crate::runtime::TICK;
use crate::{Grants, Runtime, capabilities};

/// A module may wrap a value that stands at the nesting limit.
const EXTRA_DEPTH: usize = 8;
const MAX_OUTPUTS: usize = 256;

/// Why a call failed. No variant can hold text from the module, which may have come from an event.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("the module stopped ({0})")]
    Trap(Trap),
    #[error("the module ran past its deadline")]
    Timeout,
    #[error("the module ran past its memory cap")]
    OutOfMemory,
    #[error("the module {0}")]
    Misuse(&'static str),
    #[error("the module's output is refused: {0}")]
    BadJson(sealpipe_json::Error),
}

impl Fault {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Trap(_) => "module_trap",
            Self::Timeout => "module_timeout",
            Self::OutOfMemory => "module_out_of_memory",
            Self::Misuse(_) | Self::BadJson(_) => "module_bad_output",
        }
    }
}

impl From<wasmtime::Error> for Fault {
    fn from(error: wasmtime::Error) -> Self {
        match (error.downcast_ref::<Self>(), error.downcast_ref::<Trap>()) {
            (Some(fault), _) => fault.clone(),
            (_, Some(Trap::Interrupt)) => Self::Timeout,
            (_, Some(trap)) => Self::Trap(*trap),
            _ => Self::Misuse("broke the calling convention"),
        }
    }
}

/// The host's side of one instance.
pub struct Guest {
    pub hmac: Hmac,
    pub search: Search,
    memory: MemoryCap,
}

/// One allowance for all of an instance's memories and tables.
struct MemoryCap {
    left: usize,
}

impl MemoryCap {
    fn take(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.left = self.left.checked_sub(bytes).ok_or(Fault::OutOfMemory)?;
        Ok(true)
    }
}

impl ResourceLimiter for MemoryCap {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.take(desired.saturating_sub(current))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.take(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))
    }

    fn memories(&self) -> usize {
        16
    }
}

/// A compiled and linked module with its grants: all that it takes to make an instance.
pub struct Blueprint {
    linked: ModulePre<Guest>,
    grants: Grants,
    sets: CompiledSets,
    pub limits: Limits,
}

impl Blueprint {
    pub fn new(
        runtime: &Runtime,
        module: &VerifiedModule,
        grants: Grants,
        limits: Limits,
    ) -> Result<Self, OptionError> {
        let refuse = |problem: String, fix: &str| OptionError::new("", problem, fix);
        let mut linker = Linker::new(&runtime.engine);
        for name in &module.manifest().capabilities {
            let (_, link) =
                capabilities::ALL.iter().find(|(known, _)| known == name).ok_or_else(|| {
                    refuse(
                        format!(
                            "the module needs the capability `{}`, which this sealpipe lacks",
                            name.escape_debug()
                        ),
                        "upgrade sealpipe",
                    )
                })?;
            link(&mut linker).map_err(|_| {
                refuse(format!("the module lists `{name}` twice"), "correct its module.toml")
            })?;
        }
        let component = runtime.compile(module).map_err(|cause| {
            refuse(format!("the module does not compile: {cause:#}"), "build it again")
        })?;
        let linked = linker.instantiate_pre(&component).map_err(|cause| {
            let problem = format!("the module imports more than its manifest asks for: {cause}");
            refuse(
                problem,
                "list each capability that it uses in its module.toml; WASI is not offered",
            )
        })?;
        let linked = ModulePre::new(linked).map_err(|cause| {
            refuse(
                format!("the module does not follow sealpipe's contract: {cause}"),
                "build it with sealpipe-sdk",
            )
        })?;
        Ok(Self { linked, grants, sets: CompiledSets::default(), limits })
    }

    pub fn instantiate(&self) -> Result<Instance, OptionError> {
        let guest = Guest {
            hmac: Hmac(self.grants.keys.clone()),
            search: Search::new(self.sets.clone()),
            memory: MemoryCap { left: self.limits.module_memory.bytes() },
        };
        let mut store = Store::new(self.linked.engine(), guest);
        store.limiter(|guest| &mut guest.memory);
        store.set_hostcall_fuel(self.limits.module_memory.bytes());
        // One more, since the first tick may come at once.
        let ticks = self.limits.module_timeout().div_duration_f64(TICK).ceil() as u64 + 1;
        store.set_epoch_deadline(ticks);

        let failed = |error: wasmtime::Error| {
            OptionError::new(
                "",
                format!("{} while starting", Fault::from(error)),
                "check its options and `[limits]`",
            )
        };
        let module = self.linked.instantiate(&mut store).map_err(failed)?;
        let outputs = self.configure(&module, &mut store).map_err(failed)?.map_err(|error| {
            match error.fix {
                Some(fix) => OptionError::new(error.key, error.problem, fix),
                None => OptionError::from_serde(&error.key, &error.problem),
            }
        })?;
        if outputs.len() > MAX_OUTPUTS
            || outputs.iter().any(|name| !is_code(name) || name == "dropped")
        {
            let fix = "name each with `a-z`, `0-9` and `_`, and none `dropped`";
            return Err(OptionError::new("", "the module's outputs are misnamed or too many", fix));
        }
        let indexer = Indexer::new(self.limits.max_depth + EXTRA_DEPTH);
        Ok(Instance { store, module, ticks, indexer, outputs, is_fresh: true })
    }

    fn configure(
        &self,
        module: &Module,
        store: &mut Store<Guest>,
    ) -> wasmtime::Result<Result<Vec<String>, wit::ConfigError>> {
        let Grants { options, files, keys } = &self.grants;
        let files: Vec<_> = files
            .iter()
            .map(|file| wit::File {
                option_name: &file.option_name,
                path: &file.path,
                contents: &file.contents,
                sha256: &file.sha256,
            })
            .collect();
        let keys: Vec<_> =
            keys.iter().map(|key| wit::Key { name: &key.name, version: &key.version }).collect();
        module
            .sealpipe_module_transform()
            .call_configure(store, wit::Setup { options, files: &files, keys: &keys })
    }
}

/// After a fault it must be dropped.
pub struct Instance {
    store: Store<Guest>,
    module: Module,
    ticks: u64,
    indexer: Indexer,
    pub outputs: Vec<String>,
    /// It has seen no event, so a fault cannot be the legacy of an earlier one.
    pub is_fresh: bool,
}

impl Instance {
    pub fn process(&mut self, events: &Arc<Events>, limits: &Limits) -> Result<Answer, Fault> {
        let documents = events.documents();
        let batch = wit::Batch {
            text: documents.text,
            nodes: documents.nodes.as_flattened(),
            ends: documents.ends.as_flattened(),
        };
        self.is_fresh = false;
        self.store.set_epoch_deadline(self.ticks);
        self.store.data_mut().search.batch = Some(events.clone());
        let outcome = self.module.sealpipe_module_transform().call_process(&mut self.store, batch);
        self.store.data_mut().search.batch = None;
        outcome::Reader { events, outputs: &self.outputs, indexer: &mut self.indexer, limits }
            .read(outcome?)
    }
}
