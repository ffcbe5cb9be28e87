//! Runs events through a built-in module in the real host.

use std::sync::Arc;

use sealpipe_core::{Events, Limits, Outputs, Transform};
use sealpipe_deployment::redis::Redis;
use sealpipe_json::Indexer;
use sealpipe_pipeline::{ConfigError, Keys, Plan, Services, SingleModule};

pub struct Harness {
    pub services: Services,
    /// Where detectors keep their state, if not in the embedded store.
    pub redis: Option<Redis>,
}

pub struct Module(Arc<dyn Transform>);

impl Harness {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self { services: Services::new()?, redis: None })
    }

    pub fn empty_redis(&self) -> anyhow::Result<Option<&Redis>> {
        self.redis.iter().try_for_each(|redis| redis.query::<()>(&["FLUSHALL"]))?;
        Ok(self.redis.as_ref())
    }

    pub fn start(&self, module: &SingleModule) -> Result<Module, ConfigError> {
        let plan = Plan::build(module.between_stdio(false)?, &self.services, Keys::Ephemeral)?;
        Ok(Module(plan.transform(SingleModule::NAME).expect("the config has this transform")))
    }
}

impl Module {
    /// The inner error is a line that a source would reject before any module saw it.
    pub fn apply(&self, line: &[u8]) -> anyhow::Result<Result<Outputs, sealpipe_json::Error>> {
        let (limits, mut events) = (Limits::default(), Events::default());
        match events.push_with(
            &mut Indexer::new(limits.max_depth),
            limits.max_event_bytes.bytes(),
            0,
            |text| text.extend(line),
        ) {
            Ok(()) => Ok(Ok(self.0.apply(&Arc::new(events))?)),
            Err(refused) => Ok(Err(refused)),
        }
    }
}
