//! The wasmtime engine that all modules share, and the clock behind their deadlines.

use std::time::Duration;
use std::{env, thread};

use sealpipe_policy::VerifiedModule;
use wasmtime::component::Component;
use wasmtime::{Config, Engine, ProfilingStrategy};

use crate::cache::Cache;

/// Deadlines count ticks, not wall time, so a suspended process times nothing out.
pub(crate) const TICK: Duration = Duration::from_millis(100);

pub struct Runtime {
    pub(crate) engine: Engine,
    cache: Option<Cache>,
}

impl Runtime {
    pub fn new() -> anyhow::Result<Self> {
        let mut config = Config::new();
        config.epoch_interruption(true).wasm_backtrace_max_frames(None).generate_address_map(false);
        config.native_unwind_info(false);
        config.wasm_relaxed_simd(false); // Its results differ from one CPU to another.
        if env::var_os("SEALPIPE_PERF_MAP").is_some() {
            config.profiler(ProfilingStrategy::PerfMap);
        }
        let engine = Engine::new(&config)?;
        let weak = engine.weak();
        thread::Builder::new().name("deadlines".into()).spawn(move || {
            while weak.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                thread::sleep(TICK);
            }
        })?;
        let cache = Cache::for_this_user()
            .inspect_err(|cause| tracing::warn!("modules are compiled at each start: {cause:#}"));
        Ok(Self { engine, cache: cache.ok() })
    }

    /// The digests of the modules whose cached code has been refused since the last call.
    pub fn take_refused_cache_entries(&self) -> Vec<[u8; 32]> {
        self.cache.as_ref().map(Cache::take_refused).unwrap_or_default()
    }

    pub(crate) fn compile(&self, module: &VerifiedModule) -> wasmtime::Result<Component> {
        let cached = || self.cache.as_ref()?.load(&self.engine, module);
        if let Some(component) = cached() {
            return Ok(component);
        }
        let _turn = self.cache.as_ref().and_then(Cache::take_turn);
        if let Some(component) = cached() {
            return Ok(component);
        }
        tracing::debug!(module = module.manifest().name, "compiling");
        let component = Component::from_binary(&self.engine, module.bytes())?;
        if let Some(Err(cause)) =
            self.cache.as_ref().map(|cache| cache.store(&self.engine, module, &component))
        {
            tracing::warn!("cannot cache a compiled module: {cause:#}");
        }
        Ok(component)
    }
}
