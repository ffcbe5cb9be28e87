//! Sends spans and log records by OTLP: gRPC, or HTTP with protobuf or JSON.
//!
//! Each signal has requests, retries and refusals of its own, so that a service which takes only
//! one is not mistaken for one that works.

mod exporter;

use std::sync::Arc;

use futures_util::future::{BoxFuture, try_join, try_join_all};
use http::{HeaderValue, header};
use schemars::JsonSchema;
use sealpipe_core::metrics;
use sealpipe_core::own_output::Place;
use sealpipe_core::{Batch, BuildContext, Context, OptionError, Outcome, Sink, SinkConfig, queue};
use sealpipe_otlp::{Encoding, Signal, grpc};
use serde::Deserialize;

use self::exporter::Exporter;
use crate::network::{
    Auth, BatchOptions, Compression, Endpoint, NetworkSink, RequestOptions, TlsOptions,
};

/// Well within the 4 MiB that gRPC servers take by default.
const DEFAULT_BATCH_BYTES: usize = 1_000_000;
const LARGEST_BATCH: (usize, usize) = (100 << 20, 10_000);
const SIGNAL_QUEUE_BYTES: usize = 4 << 20;

/// Sends spans and log records by OTLP. Events that did not come from OTLP go as log records.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OpenTelemetryConfig {
    /// The service's URL. Over HTTP, `/v1/logs` and `/v1/traces` are added to it.
    endpoint: String,
    /// The transport and encoding. Default: `"grpc"` for port 4317, else `"http/protobuf"`.
    protocol: Option<Protocol>,
    /// Of each request. OTLP has no zlib.
    #[serde(default)]
    compression: Compression,
    /// The `service.name` of events that did not come from OTLP.
    #[serde(default = "default_service_name")]
    service_name: String,
    /// A bearer token, or a user and password.
    auth: Option<Auth>,
    /// Authorities to trust, and a client certificate.
    #[serde(default)]
    tls: TlsOptions,
    /// Allows `http://` to an address off loopback.
    #[serde(default)]
    allow_plain_http: bool,
    /// By default a request holds up to 1,000,000 bytes of events, and 10,000 of them.
    #[serde(default)]
    batch: BatchOptions,
    /// Headers, concurrency, timeouts and retries.
    #[serde(default)]
    request: RequestOptions,
}

fn default_service_name() -> String {
    "sealpipe".into()
}

/// The names are those of `OTEL_EXPORTER_OTLP_PROTOCOL`.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
enum Protocol {
    #[serde(rename = "grpc")]
    Grpc,
    #[serde(rename = "http/protobuf")]
    HttpProtobuf,
    #[serde(rename = "http/json")]
    HttpJson,
}

impl SinkConfig for OpenTelemetryConfig {
    fn build(self, context: &BuildContext<'_>) -> Result<Box<dyn Sink>, OptionError> {
        if self.compression == Compression::Zlib {
            return Err(OptionError::new("compression", "OTLP has no zlib", "write \"gzip\""));
        }
        let bounds = self.batch.bounds(DEFAULT_BATCH_BYTES, LARGEST_BATCH, usize::MAX)?;
        let pacing = self.request.pacing()?;
        let sink = |signal| {
            Ok((signal, NetworkSink { service: self.exporter(signal, context)?, bounds, pacing }))
        };
        Ok(Box::new(BySignal(Signal::ALL.into_iter().map(sink).collect::<Result<_, _>>()?)))
    }
}

impl OpenTelemetryConfig {
    fn exporter(
        &self,
        signal: Signal,
        context: &BuildContext<'_>,
    ) -> Result<Exporter, OptionError> {
        let Self { endpoint, allow_plain_http, tls, compression, .. } = self;
        let mut endpoint =
            Endpoint::new("endpoint", endpoint, *allow_plain_http, tls, context.base_dir)?;
        let mut url = endpoint.url().clone();
        let by_port =
            if url.port() == Some(4317) { Protocol::Grpc } else { Protocol::HttpProtobuf };
        let protocol = self.protocol.unwrap_or(by_port);
        let is_grpc = protocol == Protocol::Grpc;
        let encoding =
            if protocol == Protocol::HttpJson { Encoding::Json } else { Encoding::Protobuf };

        // Services often give the URL for one signal, which stands for both here.
        let base = url.path().trim_end_matches('/');
        let base =
            Signal::ALL.iter().find_map(|it| base.strip_suffix(it.http_path())).unwrap_or(base);
        let path = if is_grpc { signal.grpc_path() } else { signal.http_path() };
        url.set_path(&format!("{base}{path}"));

        let mut headers = Auth::headers(self.auth.as_ref(), &self.request, &endpoint)?;
        let mut set = |name, value| _ = headers.insert(name, HeaderValue::from_static(value));
        if is_grpc {
            endpoint = endpoint.http2_only(context.base_dir)?;
            set("content-type", grpc::CONTENT_TYPE);
            set("te", "trailers");
        } else {
            set("content-type", encoding.content_type());
        }
        if let Some(name) = compression.content_encoding() {
            set(if is_grpc { grpc::ENCODING } else { header::CONTENT_ENCODING.as_str() }, name);
        }
        Ok(Exporter {
            endpoint,
            url,
            headers,
            format: (signal, encoding),
            is_grpc,
            compression: *compression,
            service_name: self.service_name.clone(),
            has_warned: Default::default(),
        })
    }
}

struct BySignal(Vec<(Signal, NetworkSink<Exporter>)>);

impl Sink for BySignal {
    fn run(
        self: Box<Self>,
        input: queue::Receiver,
        context: Context,
    ) -> BoxFuture<'static, anyhow::Result<()>> {
        let start = |(signal, sink): (Signal, NetworkSink<Exporter>)| {
            let queued_bytes = context.metrics.gauge(metrics::QUEUED_BYTES);
            let (queue, input) = queue::bounded(SIGNAL_QUEUE_BYTES, queued_bytes);
            ((signal, queue), Box::new(sink).run(input, context.clone()))
        };
        let (queues, sinks): (Vec<_>, Vec<_>) = self.0.into_iter().map(start).unzip();
        Box::pin(async { try_join(sort(input, queues), try_join_all(sinks)).await.map(drop) })
    }

    fn place(&self) -> Option<Place> {
        self.0.first()?.1.service.endpoint.local_address().map(Place::Socket)
    }
}

async fn sort(
    mut input: queue::Receiver,
    queues: Vec<(Signal, queue::Sender)>,
) -> anyhow::Result<()> {
    while let Some(Batch { events, ack }) = input.recv().await {
        let spans =
            events.documents().roots().filter(|it| Signal::of(*it) == Signal::Traces).count();
        for (signal, queue) in &queues {
            let events = match if *signal == Signal::Traces { spans } else { events.len() - spans }
            {
                0 => continue,
                all if all == events.len() => events.clone(),
                _ => Arc::new(signal.select(&events)),
            };
            queue.send(Batch { events, ack: ack.split() }).await;
        }
        ack.settle(Outcome::Delivered);
    }
    Ok(())
}
