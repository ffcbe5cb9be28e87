//! Acknowledges events and discards them.

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use sealpipe_core::{BuildContext, Context, OptionError, Sink, SinkConfig, metrics, queue};
use serde::Deserialize;

/// Discards events on purpose.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Blackhole {}

impl SinkConfig for Blackhole {
    fn build(self, _: &BuildContext<'_>) -> Result<Box<dyn Sink>, OptionError> {
        Ok(Box::new(self))
    }
}

impl Sink for Blackhole {
    fn run(
        self: Box<Self>,
        mut input: queue::Receiver,
        context: Context,
    ) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async move {
            let delivered = context.metrics.counter(metrics::DELIVERED_EVENTS);
            while let Some(batch) = input.recv().await {
                crate::acknowledge([batch], &delivered);
            }
            Ok(())
        })
    }
}
