//! The contract of sources, transforms and sinks. `docs/architecture.md` tells how they are run.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use crate::metrics::Metrics;
use crate::own_output::{OwnOutput, Place};
use crate::{
    Events, Limits, OptionError, Origin, Outlet, Reject, RejectSealer, parse_options, queue,
};

/// Brings events in.
///
/// - It moves a checkpoint, or answers success, only for input whose receipt said `Delivered`, and
///   sends again, after a pause, what came back as `Retry`.
/// - It bounds the input that awaits a receipt.
/// - On `stop` it reads no more, awaits its receipts, saves its position and returns.
pub trait Source: Send {
    fn run(self: Box<Self>, context: Context) -> BoxFuture<'static, anyhow::Result<()>>;

    /// The outputs that it has in place of `NAME`, by the part after the dot. A config may leave all
    /// but one unread, so it must refuse input whose [`Reply`](crate::Reply) says `is_unread`.
    fn outputs(&self) -> Vec<String> {
        Vec::new()
    }

    /// The outputs, such as `chain.findings`, that it answers its callers with.
    fn responds_with(&self) -> &[String] {
        &[]
    }

    /// Lets `sealpipe replay` offer again what this source rejected.
    fn decoder(&self) -> Option<Arc<dyn Decode>> {
        None
    }

    /// Refuses to take its input from where the same config writes.
    fn check_apart_from(&self, _written: &[Place]) -> Result<(), OptionError> {
        Ok(())
    }

    /// Gives it the places that it must not read. A reload may add more while it runs.
    fn avoid(&mut self, _own_output: OwnOutput) {}
}

pub trait Decode: Send + Sync {
    /// Decodes what one reject record kept, as if it had just been read at `offset`.
    fn decode_again(&self, origin: &Arc<Origin>, offset: u64, original: &[u8]) -> Outputs;
}

/// Turns a batch into outputs with no memory of earlier batches. It is called from every core at once.
pub trait Transform: Send + Sync {
    /// Every event is accounted for in the outputs, or the batch is not touched at all.
    fn apply(&self, events: &Arc<Events>) -> Result<Outputs, Stalled>;
}

/// A transform cannot work at present, through no fault of any one event. Input pauses.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Stalled(pub String);

/// Takes events out.
///
/// - It settles a batch as `Delivered` only once the batch is durable, and retries an outage for ever.
/// - An event that can never be delivered goes to the outlet as a reject, with a part of the `Ack`.
/// - It returns when the queue is closed and empty. On `stop` it gives up what keeps failing.
pub trait Sink: Send {
    fn run(
        self: Box<Self>,
        input: queue::Receiver,
        context: Context,
    ) -> BoxFuture<'static, anyhow::Result<()>>;

    /// Where its output goes, so that no source reads it.
    fn place(&self) -> Option<Place> {
        None
    }
}

/// What a component made of one piece of input.
#[derive(Default)]
pub struct Outputs {
    /// For the output `NAME`.
    pub events: Arc<Events>,
    /// For outputs such as `NAME.findings`, by the part after the dot.
    pub named: Vec<(String, Events)>,
    /// For `NAME.dropped`.
    pub rejects: Vec<Reject>,
}

impl Outputs {
    /// The text of its events, and of those that were rejected.
    pub fn bytes(&self) -> usize {
        let named = self.named.iter().map(|(_, events)| events.ndjson().len());
        let rejected = self.rejects.iter().map(|reject| reject.original.size() as usize);
        self.events.ndjson().len() + named.chain(rejected).sum::<usize>()
    }
}

/// What a running source or sink is given.
#[derive(Clone)]
pub struct Context {
    pub name: String,
    pub outlet: Outlet,
    /// A folder of its own under `data_dir`. It may not exist yet.
    pub state_dir: PathBuf,
    pub rejects: Arc<RejectSealer>,
    pub metrics: Metrics,
    pub stop: CancellationToken,
    /// Whether to end when the input does, rather than wait for more.
    pub once: bool,
}

/// What a component's config is read against.
pub struct BuildContext<'a> {
    /// The config file's folder, where relative paths start.
    pub base_dir: &'a Path,
    pub limits: Limits,
}

/// A source's options. Building checks them and has no side effect, since `validate` does it too.
pub trait SourceConfig: DeserializeOwned + JsonSchema {
    fn build(self, context: &BuildContext<'_>) -> Result<Box<dyn Source>, OptionError>;
}

/// A sink's options. Building checks them and has no side effect, since `validate` does it too.
pub trait SinkConfig: DeserializeOwned + JsonSchema {
    fn build(self, context: &BuildContext<'_>) -> Result<Box<dyn Sink>, OptionError>;
}

pub type Factory<T> = fn(serde_json::Value, &BuildContext<'_>) -> Result<Box<T>, OptionError>;

/// A value of `type` in a config, and how to build it.
pub struct Component<T: ?Sized> {
    pub name: &'static str,
    pub build: Factory<T>,
    /// Of its options, for editors and the manual.
    pub schema: fn(&mut SchemaGenerator) -> Schema,
}

impl Component<dyn Source> {
    pub const fn source<C: SourceConfig>(name: &'static str) -> Self {
        Self {
            name,
            build: |options, context| parse_options::<C>(options)?.build(context),
            schema: SchemaGenerator::subschema_for::<C>,
        }
    }
}

impl Component<dyn Sink> {
    pub const fn sink<C: SinkConfig>(name: &'static str) -> Self {
        Self {
            name,
            build: |options, context| parse_options::<C>(options)?.build(context),
            schema: SchemaGenerator::subschema_for::<C>,
        }
    }
}
