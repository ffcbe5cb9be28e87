//! Takes events by HTTP, and can answer with the detectors' verdicts on them.
//!
//! - One request is one batch. Success is answered only once all that came of it is durable.
//! - A refusal other than 503 has delivered no event. After a 503 a retry may repeat some.
//! - A body is read only after authentication, and counts against `max_in_flight_bytes` until it is answered.

mod answer;
mod endpoint;
#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use sealpipe_core::{BuildContext, ByteSize, Context, Decode, OptionError, Source, SourceConfig};
use serde::{Deserialize, Serialize};

use self::endpoint::{Endpoint, Settings};
use crate::OneOrMore;
use crate::decode::{DecodeOptions, Decoding, Framing, RequestDecoder};
use crate::intake::Bodies;
use crate::listener::{AuthOptions, ListenOptions, Listener, TlsOptions, seconds};

/// Takes events by HTTP, and answers success only once they are durable.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HttpServerConfig {
    /// Off loopback it needs `auth`, client certificates or `allow_unauthenticated = true`. With
    /// port 0, the log gives the port.
    address: SocketAddr,
    /// The path that takes events.
    path: String,
    /// With `false`, any path that starts with `path` does.
    strict_path: bool,
    /// The method that takes events.
    method: Method,
    auth: Option<AuthOptions>,
    tls: Option<TlsOptions>,
    /// Allows an address off loopback with no authentication.
    allow_unauthenticated: bool,
    /// The field that says [who sent the event](sources/http_server.md#principals). `""` turns it
    /// off.
    principal_key: String,
    /// A field to hold the source's name. It overrides the event's own.
    source_key: Option<String>,
    /// A `NAME.findings` output downstream, or a list of them, whose
    /// [verdicts](sources/http_server.md#inline-verdicts) go in the response.
    respond_with: OneOrMore,
    decoding: Decoding,
    framing: Framing,
    /// A longer event is rejected. Default: `limits.max_event_bytes`.
    max_line_bytes: Option<ByteSize>,
    /// Of a body, both as sent and once inflated.
    max_request_bytes: ByteSize,
    /// Bad lines count too.
    max_request_events: usize,
    /// Of all bodies that have not been answered, as sent.
    max_in_flight_bytes: ByteSize,
    /// 64 more are accepted to be told 429, and any others wait to be accepted.
    connection_limit: u16,
    /// For a request's head, for its body, and for the client to read the response. Idle
    /// connections close after it.
    read_timeout_secs: f64,
    /// How long a request waits for its sinks.
    delivery_timeout_secs: f64,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum Method {
    Post,
    Put,
}

impl Default for HttpServerConfig {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 8080).into(),
            path: "/".into(),
            strict_path: true,
            method: Method::Post,
            auth: None,
            tls: None,
            allow_unauthenticated: false,
            principal_key: "principal_id".into(),
            source_key: None,
            respond_with: OneOrMore::default(),
            decoding: Decoding::default(),
            framing: Framing::default(),
            max_line_bytes: None,
            max_request_bytes: ByteSize(10 << 20),
            max_request_events: 50_000,
            max_in_flight_bytes: ByteSize(64 << 20),
            connection_limit: 512,
            read_timeout_secs: 30.0,
            delivery_timeout_secs: 20.0,
        }
    }
}

impl SourceConfig for HttpServerConfig {
    fn build(self, context: &BuildContext<'_>) -> Result<Box<dyn Source>, OptionError> {
        Ok(Box::new(self.server(context)?))
    }
}

impl HttpServerConfig {
    fn server(self, context: &BuildContext<'_>) -> Result<HttpServer, OptionError> {
        self.check()?;
        let Self { decoding, framing, max_line_bytes, source_key, .. } = self;
        let decode =
            DecodeOptions { decoding, framing, max_line_bytes, source_key, ..Default::default() };
        let OneOrMore(mut respond_with) = self.respond_with;
        respond_with.sort();
        respond_with.dedup();
        let settings = Settings {
            path: self.path,
            strict_path: self.strict_path,
            method: match self.method {
                Method::Post => http::Method::POST,
                Method::Put => http::Method::PUT,
            },
            respond_with: respond_with.into(),
            bodies: Bodies::new(self.max_request_bytes, self.max_in_flight_bytes)?.into(),
            decoder: Arc::new(RequestDecoder::new(
                decode,
                self.principal_key,
                self.max_request_events,
                context,
            )?),
            delivery_timeout: seconds("delivery_timeout_secs", self.delivery_timeout_secs)?,
        };
        let Self { address, tls, auth, allow_unauthenticated, .. } = self;
        let Self { connection_limit, read_timeout_secs, .. } = self;
        let listen = ListenOptions {
            address,
            tls,
            auth,
            allow_unauthenticated,
            connection_limit,
            read_timeout_secs,
        };
        Ok(HttpServer { listener: Listener::new(listen, context)?, settings })
    }

    fn check(&self) -> Result<(), OptionError> {
        if self.max_request_events == 0 {
            Err(OptionError::new("max_request_events", "out of range", "use 1 or more"))
        } else if self.path.starts_with('/') || (self.path.is_empty() && !self.strict_path) {
            Ok(())
        } else {
            Err(OptionError::new("path", "no request has this path", "start it with /"))
        }
    }
}

struct HttpServer {
    listener: Listener,
    settings: Settings,
}

impl Source for HttpServer {
    fn run(self: Box<Self>, context: Context) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(self.listener.serve(Endpoint::new(self.settings, &context), context))
    }

    fn responds_with(&self) -> &[String] {
        &self.settings.respond_with
    }

    fn decoder(&self) -> Option<Arc<dyn Decode>> {
        Some(self.settings.decoder.clone())
    }
}
