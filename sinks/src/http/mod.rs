//! Sends batches of events to an HTTP endpoint.

mod protocol;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use schemars::JsonSchema;
use sealpipe_core::{BuildContext, ByteSize, OptionError, Sink, SinkConfig};
use serde::{Deserialize, Serialize};

use self::protocol::{Expectations, Framing, Layout, Protocol};
use crate::Encoding;
use crate::network::{
    Auth, BatchOptions, Compression, Endpoint, NetworkSink, Reply, RequestOptions, Service,
    TlsOptions,
};

/// Within the 1 MiB that proxies commonly allow.
const DEFAULT_BATCH_BYTES: usize = 1_000_000;
/// Bytes and events. A report on more events than this could be too long to read.
const LARGEST_BATCH: (usize, usize) = (100 << 20, 10_000);

/// Sends batches of events to an HTTP endpoint.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpConfig {
    /// A user and password in it are sent as basic authentication.
    uri: String,
    /// The requests' method.
    #[serde(default)]
    method: Method,
    /// See [Log stores](sinks/http.md#log-stores).
    #[serde(default)]
    protocol: Protocol,
    /// How a body holds its events.
    framing: Option<Framing>,
    /// Text before the array, such as `'{"logs":'`.
    #[serde(default)]
    payload_prefix: String,
    /// Text after the array, such as `'}'`.
    #[serde(default)]
    payload_suffix: String,
    /// Of each body.
    #[serde(default)]
    compression: Compression,
    /// The `Authorization` header.
    auth: Option<Auth>,
    #[serde(default)]
    tls: TlsOptions,
    /// Needed for `http://` to anything but loopback.
    #[serde(default)]
    allow_plain_http: bool,
    /// A longer event is rejected without being sent. It is for stores that cut or skip such an
    /// event and still answer with success.
    max_event_bytes: Option<ByteSize>,
    /// A body holds up to 1,000,000 bytes before compression by default, and up to 10,000 events,
    /// which is also the most.
    #[serde(default)]
    batch: BatchOptions,
    #[serde(default)]
    request: RequestOptions,
    #[serde(default)]
    response: Expectations,
    #[serde(default, rename = "encoding")]
    _encoding: Encoding,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Method {
    #[default]
    Post,
    Put,
    Patch,
}

impl SinkConfig for HttpConfig {
    fn build(self, context: &BuildContext<'_>) -> Result<Box<dyn Sink>, OptionError> {
        let endpoint =
            Endpoint::new("uri", &self.uri, self.allow_plain_http, &self.tls, context.base_dir)?;
        let layout =
            self.protocol.layout(self.framing, &self.payload_prefix, &self.payload_suffix)?;
        let mut headers = Auth::headers(self.auth.as_ref(), &self.request, &endpoint)?;
        headers
            .entry(header::CONTENT_TYPE)
            .or_insert(HeaderValue::from_static(layout.content_type));
        if let Some(encoding) = self.compression.content_encoding() {
            headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static(encoding));
        }
        let max_event_bytes = self.max_event_bytes.map_or(usize::MAX, ByteSize::bytes);
        let mut bounds = self.batch.bounds(DEFAULT_BATCH_BYTES, LARGEST_BATCH, max_event_bytes)?;
        bounds.max_bytes = bounds.max_bytes.saturating_sub(layout.fixed_bytes()).max(1);
        let method = match self.method {
            Method::Post => http::Method::POST,
            Method::Put => http::Method::PUT,
            Method::Patch => http::Method::PATCH,
        };
        self.response.check()?;
        let Self { protocol, compression, response: expectations, .. } = self;
        let service =
            Http { endpoint, method, headers, protocol, layout, compression, expectations };
        Ok(Box::new(NetworkSink { service, bounds, pacing: self.request.pacing()? }))
    }
}

struct Http {
    endpoint: Endpoint,
    method: http::Method,
    headers: HeaderMap,
    protocol: Protocol,
    layout: Layout,
    compression: Compression,
    expectations: Expectations,
}

impl Service for Http {
    fn size_of(&self, line_bytes: usize) -> usize {
        self.layout.size_of(line_bytes)
    }

    fn encode<'a>(&self, lines: impl Iterator<Item = &'a [u8]>) -> Bytes {
        let body = self.layout.body(lines);
        match self.compression.compressor() {
            Some(mut compressor) => compressor.compress(&body).into(),
            None => body.into(),
        }
    }

    async fn send(&self, body: Bytes) -> Reply {
        let Self { endpoint, method, headers, .. } = self;
        let called =
            endpoint.call(method.clone(), endpoint.url().clone(), headers.clone(), body).await;
        let reply = called.and_then(|response| {
            endpoint.check(&response)?;
            self.expectations.judge(endpoint, &response)?;
            self.protocol.reply(endpoint, &response)
        });
        reply.unwrap_or_else(|failure| Reply::All(Err(failure)))
    }
}
