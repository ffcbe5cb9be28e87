//! What every network sink shares: batching, concurrency, retries and dead letters.
//!
//! A sink implements [`Service`], which knows one protocol, and is run by [`NetworkSink`].
//!
//! - An event is acknowledged only after the service has accepted it, or its reject record is durable.
//! - An outage, an authorisation failure or a wrong address is retried for ever.
//! - No text from a response, a header or a URL's path, query or credentials reaches a log or a record.

pub mod aws;
mod backlog;
mod client;
mod compression;
mod driver;
mod options;
mod refusals;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use sealpipe_core::{Context, Sink, queue};

pub use self::client::{Endpoint, Response};
pub use self::compression::Compression;
pub use self::options::{BatchOptions, Bounds, Pacing, RequestOptions, secret_header};
pub use self::tls::TlsOptions;

/// One protocol for handing events to a remote service.
pub trait Service: Send + Sync + 'static {
    /// What an event of this length, LF included, counts towards `batch.max_bytes`.
    fn size_of(&self, line_bytes: usize) -> usize;

    /// Makes one request's body from events that each end in LF. It may take its time.
    fn encode<'a>(&self, lines: impl Iterator<Item = &'a [u8]>) -> Bytes;

    /// Makes one attempt.
    fn send(&self, body: Bytes) -> impl Future<Output = Reply> + Send;
}

pub enum Reply {
    /// The same for every event of the request.
    All(Verdict),
    /// One for each event, in order.
    Each(Vec<Verdict>),
}

pub type Verdict = Result<(), Failure>;

#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: FailureKind,
    /// For logs and reject records, so it quotes nothing that the service sent.
    pub cause: String,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// No answer came.
    Unreachable,
    Unauthorized,
    Throttled,
    /// The service is down, or is not what the config says it is.
    Unavailable,
    /// The service blames what the request held.
    Refused,
    TooLarge,
}

impl FailureKind {
    const ALL: [Self; 6] = [
        Self::Unreachable,
        Self::Unauthorized,
        Self::Throttled,
        Self::Unavailable,
        Self::Refused,
        Self::TooLarge,
    ];

    pub fn of_status(status: u16) -> Self {
        match status {
            // 207 says that only a part was taken.
            207 | 400 | 422 => Self::Refused,
            413 => Self::TooLarge,
            401 | 403 | 407 => Self::Unauthorized,
            429 => Self::Throttled,
            _ => Self::Unavailable,
        }
    }

    pub fn because(self, cause: impl Into<String>) -> Failure {
        Failure { kind: self, cause: cause.into(), retry_after: None }
    }

    fn blames_events(self) -> bool {
        matches!(self, Self::Refused | Self::TooLarge)
    }

    /// A metric's label, and a reject record's reason.
    fn code(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::Unauthorized => "unauthorized",
            Self::Throttled => "throttled",
            Self::Unavailable => "unavailable",
            Self::Refused => "refused",
            Self::TooLarge => "too_large",
        }
    }
}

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
}
