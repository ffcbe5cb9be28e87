//! One configured instance of a module, under its memory cap and deadline.

use std::sync::Arc;

use sealpipe_core::{Events, Limits, OptionError, now_millis};
use sealpipe_json::Indexer;
use sealpipe_policy::{Role, VerifiedModule};
use wasmtime::component::Linker;
use wasmtime::{ResourceLimiter, Store};

use crate::bindings::exports::sealpipe::module::transform as wit;
use crate::bindings::{Module, ModulePre};
use crate::capabilities::clock::Clock;
use crate::capabilities::digest::Digest;
use crate::capabilities::fetch::Fetch;
use crate::capabilities::hmac::Hmac;
use crate::capabilities::receipts::Receipts;
use crate::capabilities::search::{CompiledSets, Search};
use crate::capabilities::signatures::Signatures;
use crate::capabilities::state::Lent;
use crate::fault::Fault;
use crate::outcome::{self, Answer, is_code};
use crate::runtime::TICK;
use crate::{Grants, Runtime, Session, capabilities};

/// A module may wrap a value that stands at the nesting limit.
const EXTRA_DEPTH: usize = 8;
const MAX_OUTPUTS: usize = 256;

/// The host's side of one instance.
pub struct Guest {
    pub clock: Clock,
    pub digest: Digest,
    pub fetch: Fetch,
    pub hmac: Hmac,
    pub receipts: Receipts,
    pub search: Search,
    pub signatures: Signatures,
    pub state: Lent,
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
    pub grants: Grants,
    module_name: String,
    module_sha256: String,
    only_routes: bool,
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
        Ok(Self {
            linked,
            grants,
            module_name: module.manifest().name.clone(),
            module_sha256: hex::encode(module.digest()),
            only_routes: module.manifest().role == Role::Routes,
            sets: CompiledSets::default(),
            limits,
        })
    }

    pub fn instantiate(&self) -> Result<Instance, OptionError> {
        let guest = Guest {
            clock: Clock::default(),
            digest: Digest,
            signatures: Signatures::default(),
            state: Lent::default(),
            fetch: Fetch::new(self.grants.stores.clone()),
            receipts: Receipts::new(&self.module_name, &self.module_sha256, &self.grants),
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
        let timeout = self.limits.module_timeout();
        store.epoch_deadline_callback(move |mut store| {
            let Guest { fetch, state, .. } = store.data_mut();
            Ok(fetch.extend_deadline(timeout, state.waited()))
        });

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
        let Self { limits, only_routes, .. } = *self;
        Ok(Instance { store, module, ticks, indexer, outputs, limits, only_routes, is_fresh: true })
    }

    fn configure(
        &self,
        module: &Module,
        store: &mut Store<Guest>,
    ) -> wasmtime::Result<Result<Vec<String>, wit::ConfigError>> {
        let Grants { options, files, keys, .. } = &self.grants;
        let files: Vec<_> = files
            .iter()
            .map(|file| wit::File {
                option_name: &file.option_name,
                path: &file.path,
                contents: &file.contents,
                sha256: &file.sha256,
                signed: file.signed,
            })
            .collect();
        let keys: Vec<_> =
            keys.iter().map(|key| wit::Key { name: &key.name, version: &key.version }).collect();
        module.sealpipe_module_transform().call_configure(
            store,
            wit::Setup { options, files: &files, keys: &keys, module_sha256: &self.module_sha256 },
        )
    }
}

/// After a fault it must be dropped.
pub struct Instance {
    store: Store<Guest>,
    module: Module,
    ticks: u64,
    indexer: Indexer,
    limits: Limits,
    only_routes: bool,
    pub outputs: Vec<String>,
    /// It has seen no event, so a fault cannot be the legacy of an earlier one.
    pub is_fresh: bool,
}

/// What a module is called with.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    Events(&'a Arc<Events>),
    Timers(&'a [&'a [u8]]),
}

impl Instance {
    /// A fault leaves the session's state as it was.
    pub fn call(&mut self, input: Input<'_>, session: &mut Session) -> Result<Answer, Fault> {
        let events = match input {
            Input::Events(events) => events.clone(),
            Input::Timers(_) => Arc::default(),
        };
        let savepoint = session.savepoint();
        let (guest, now_millis) = (self.store.data_mut(), now_millis());
        guest.clock = Clock {
            now_millis,
            received_at_micros: events.origin().received_at_micros,
            reply_awaited: session.reply_awaited,
        };
        guest.fetch.restart();
        guest.search.batch = Some(events.clone());
        guest.state = Lent::new(session.state.take(), now_millis);
        self.is_fresh = false;
        self.store.set_epoch_deadline(self.ticks);

        let (module, documents) = (self.module.sealpipe_module_transform(), events.documents());
        let batch = wit::Batch {
            text: documents.text,
            nodes: documents.nodes.as_flattened(),
            ends: documents.ends.as_flattened(),
        };
        let outcome = match input {
            Input::Events(_) => module.call_process(&mut self.store, batch),
            Input::Timers(timers) => module.call_fire(&mut self.store, timers),
        };

        let guest = self.store.data_mut();
        guest.search.batch = None;
        session.state = guest.state.state.take();
        let reader = outcome::Reader {
            events: &events,
            outputs: &self.outputs,
            indexer: &mut self.indexer,
            limits: &self.limits,
            only_routes: self.only_routes,
        };
        outcome
            .map_err(Fault::from)
            .and_then(|outcome| reader.read(outcome))
            .inspect_err(|_| session.roll_back(savepoint))
    }
}
