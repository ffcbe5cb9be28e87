//! What every network sink shares: batching, concurrency, retries and dead letters.
//!
//! A sink implements [`Service`], which knows one protocol, and is run by [`NetworkSink`].
//!
//! - An event is acknowledged only after the service has accepted it, or its reject record is durable.
//! - An outage, an authorisation failure or a wrong address is retried for ever.
//! - No text from a response, a header or a URL's path, query or credentials reaches a log or a record.

mod auth;
mod backlog;
mod compression;
mod driver;
mod options;
mod refusals;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use sealpipe_core::own_output::Place;
use sealpipe_core::{Context, Sink, queue};
pub use sealpipe_network::{Endpoint, Failure, FailureKind, Response, TlsOptions, aws};

pub use self::auth::Auth;
pub use self::compression::Compression;
pub use self::options::{BatchOptions, Bounds, Pacing, RequestOptions, secret_header, within};

/// One protocol for handing events to a remote service.
pub trait Service: Send + Sync + 'static {
    /// Whether an event that is refused while its neighbours are accepted is sure to be at fault.
    const BLAMES_EACH_EVENT: bool = true;

    /// What an event of this length, LF included, counts towards `batch.max_bytes`.
    fn size_of(&self, line_bytes: usize) -> usize;

    /// Makes one request's body from events that each end in LF. It may take its time.
    fn encode<'a>(&self, lines: impl Iterator<Item = &'a [u8]>) -> Bytes;

    /// Makes one attempt.
    fn send(&self, body: Bytes) -> impl Future<Output = Reply> + Send;

    /// See [`Sink::place`].
    fn place(&self) -> Option<Place> {
        None
    }
}

pub enum Reply {
    /// The same for every event of the request.
    All(Verdict),
    /// One for each event, in order.
    Each(Vec<Verdict>),
    /// The protocol says that this request can never succeed, so an event alone is not sent again.
    Invalid(Failure),
    /// The service took some events and rejected others, did not say which, and must not be asked again.
    PartlyRejected(String),
}

pub type Verdict = Result<(), Failure>;

pub struct NetworkSink<S> {
    pub service: S,
    pub bounds: Bounds,
    pub pacing: Pacing,
}

impl<S: Service> Sink for NetworkSink<S> {
    fn run(
        self: Box<Self>,
        input: queue::Receiver,
        context: Context,
    ) -> BoxFuture<'static, anyhow::Result<()>> {
        let Self { service, bounds, pacing } = *self;
        Box::pin(driver::Driver::new(Arc::new(service), bounds, pacing, context).run(input))
    }

    fn place(&self) -> Option<Place> {
        self.service.place()
    }
}
