//! Takes logs and traces by OTLP: gRPC, and HTTP with protobuf or JSON.
//!
//! - Success is answered only once all that came of a request is durable. Records that were
//!   rejected on the way make it a partial success.
//! - A refusal that the protocol does not retry has delivered no event.
//! - Both addresses serve all three encodings, and share the bound on bytes in flight.

mod answer;
mod endpoint;
#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};
use schemars::JsonSchema;
use sealpipe_core::own_output::Place;
use sealpipe_core::{
    BuildContext, ByteSize, Context, Decode, OptionError, Origin, Outputs, Source, SourceConfig,
};
use sealpipe_otlp::{Decoder, Signal};
use serde::Deserialize;

use self::endpoint::Endpoint;
use crate::decode::{DecodeOptions, RequestDecoder};
use crate::intake::Bodies;
use crate::listener::{AuthOptions, ListenOptions, Listener, TlsOptions, seconds};

const GRPC_PORT: u16 = 4317;
const HTTP_PORT: u16 = 4318;
const MOST_DECODED_BYTES: ByteSize = ByteSize(256 << 20);

/// Takes logs and traces by OTLP. Its outputs are `NAME.logs` and `NAME.traces`.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OpenTelemetryConfig {
    /// The listener for OTLP/gRPC. If only one of `grpc` and `http` is set, the other is off.
    grpc: Option<Port>,
    /// The listener for OTLP/HTTP, in protobuf or JSON.
    http: Option<Port>,
    /// The bearer tokens that clients must send.
    auth: Option<AuthOptions>,
    /// TLS for each listener that has no `tls` of its own.
    tls: Option<TlsOptions>,
    /// Allows an address off loopback with no authentication.
    allow_unauthenticated: bool,
    /// The field that names the authenticated sender. An empty name turns it off.
    principal_key: String,
    /// A field to hold this source's name.
    source_key: Option<String>,
    /// The largest request, both as sent and once inflated.
    max_request_bytes: ByteSize,
    /// The most spans or log records in one request.
    max_request_events: usize,
    /// The most memory for one request's events, each of which repeats its resource and scope.
    max_decoded_bytes: ByteSize,
    /// The most bytes, as sent, of all the requests that have not been answered.
    max_in_flight_bytes: ByteSize,
    /// The most connections to each listener.
    connection_limit: u16,
    /// How long a client has for a request's head, for its body, and to read the answer.
    read_timeout_secs: f64,
    /// How long a request waits for its events to be durable.
    delivery_timeout_secs: f64,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Port {
    /// Off loopback it needs `auth`, client certificates or `allow_unauthenticated = true`.
    /// Default: 127.0.0.1, with port 4317 for gRPC and 4318 for HTTP.
    address: Option<SocketAddr>,
    /// TLS for this listener alone.
    tls: Option<TlsOptions>,
}

impl Default for OpenTelemetryConfig {
    fn default() -> Self {
        Self {
            grpc: None,
            http: None,
            auth: None,
            tls: None,
            allow_unauthenticated: false,
            principal_key: "principal_id".into(),
            source_key: None,
            max_request_bytes: ByteSize(20 << 20),
            max_request_events: 50_000,
            max_decoded_bytes: ByteSize(64 << 20),
            max_in_flight_bytes: ByteSize(64 << 20),
            connection_limit: 512,
            read_timeout_secs: 30.0,
            delivery_timeout_secs: 20.0,
        }
    }
}

impl SourceConfig for OpenTelemetryConfig {
    fn build(self, context: &BuildContext<'_>) -> Result<Box<dyn Source>, OptionError> {
        Ok(Box::new(self.receiver(context)?))
    }
}

impl OpenTelemetryConfig {
    fn receiver(self, context: &BuildContext<'_>) -> Result<Receiver, OptionError> {
        self.check()?;
        let listeners = self.listeners(context)?;
        let Self { source_key, principal_key, max_request_events: max_events, .. } = self;
        let options = DecodeOptions { source_key: source_key.clone(), ..Default::default() };
        let replay = RequestDecoder::new(options, principal_key.clone(), max_events, context)?;
        let (limits, max_decoded_bytes) = (context.limits, self.max_decoded_bytes.bytes());
        let settings = Settings {
            bodies: Bodies::new(self.max_request_bytes, self.max_in_flight_bytes)?.into(),
            decoder: Decoder { limits, max_events, max_decoded_bytes },
            principal_key,
            source_key: source_key.unwrap_or_default(),
            delivery_timeout: seconds("delivery_timeout_secs", self.delivery_timeout_secs)?,
        };
        Ok(Receiver { listeners, settings: settings.into(), replay: Replay(replay).into() })
    }

    fn check(&self) -> Result<(), OptionError> {
        let source_key = self.source_key.as_deref().unwrap_or_default();
        for (option, key) in [("principal_key", &*self.principal_key), ("source_key", source_key)] {
            if sealpipe_otlp::is_reserved(key) {
                let problem = "a span or log record has a field of that name";
                return Err(OptionError::new(option, problem, "choose another name"));
            }
        }
        let (option, fix) = if self.max_request_events == 0 {
            ("max_request_events", "use 1 or more")
        } else if !(ByteSize(1 << 10)..=MOST_DECODED_BYTES).contains(&self.max_decoded_bytes) {
            ("max_decoded_bytes", "use \"1 KiB\" to \"256 MiB\"")
        } else {
            return Ok(());
        };
        Err(OptionError::new(option, "out of range", fix))
    }

    fn listeners(&self, context: &BuildContext<'_>) -> Result<Vec<Listener>, OptionError> {
        let unset = Port::default();
        let fallback = (self.grpc.is_none() && self.http.is_none()).then_some(&unset);
        let (mut listeners, mut taken) = (Vec::new(), None);
        for (table, port, number) in
            [("grpc", &self.grpc, GRPC_PORT), ("http", &self.http, HTTP_PORT)]
        {
            let Some(port) = port.as_ref().or(fallback) else { continue };
            let address = port.address.unwrap_or((Ipv4Addr::LOCALHOST, number).into());
            if taken.replace(address) == Some(address) && address.port() != 0 {
                let fix = "use another port, or remove `http`: one address serves both";
                return Err(OptionError::new("http.address", "`grpc` has this address", fix));
            }
            let options = ListenOptions {
                address,
                tls: port.tls.clone().or_else(|| self.tls.clone()),
                auth: self.auth.clone(),
                allow_unauthenticated: self.allow_unauthenticated,
                connection_limit: self.connection_limit,
                read_timeout_secs: self.read_timeout_secs,
            };
            let mut listener = Listener::new(options, context).map_err(|error| {
                let is_own_tls = port.tls.is_some() && error.key.starts_with("tls");
                if is_own_tls || error.key == "address" { error.within(table) } else { error }
            })?;
            listener.offer_http2();
            if let Some(first) = listeners.first() {
                listener.share_progress_with(first);
            }
            listeners.push(listener);
        }
        Ok(listeners)
    }
}

/// An empty key is not stamped.
struct Settings {
    bodies: Arc<Bodies>,
    decoder: Decoder,
    principal_key: String,
    source_key: String,
    delivery_timeout: Duration,
}

struct Receiver {
    listeners: Vec<Listener>,
    settings: Arc<Settings>,
    replay: Arc<Replay>,
}

impl Source for Receiver {
    fn run(self: Box<Self>, context: Context) -> BoxFuture<'static, anyhow::Result<()>> {
        let endpoint = Endpoint::new(self.settings, &context);
        let serve = |listener: Listener| listener.serve(endpoint.clone(), context.clone());
        let serving = try_join_all(Vec::from_iter(self.listeners.into_iter().map(serve)));
        Box::pin(async { serving.await.map(drop) })
    }

    fn outputs(&self) -> Vec<String> {
        Signal::ALL.map(|signal| signal.name().into()).into()
    }

    fn check_apart_from(&self, written: &[Place]) -> Result<(), OptionError> {
        if written.iter().any(|place| self.listeners.iter().any(|listener| listener.is_at(place))) {
            let problem =
                "a sink of this config sends to this source, so events would go round for ever";
            return Err(OptionError::new("", problem, "give it or the back end another port"));
        }
        Ok(())
    }

    fn decoder(&self) -> Option<Arc<dyn Decode>> {
        Some(self.replay.clone())
    }
}

/// What a reject record keeps is an event's text, so it is read as JSON.
struct Replay(RequestDecoder);

impl Decode for Replay {
    fn decode_again(&self, origin: &Arc<Origin>, offset: u64, original: &[u8]) -> Outputs {
        let Outputs { events, rejects, .. } = self.0.decode_again(origin, offset, original);
        let named = Signal::ALL.map(|signal| (signal.name().to_owned(), signal.select(&events)));
        let named = named.into_iter().filter(|(_, events)| !events.is_empty()).collect();
        Outputs { named, rejects, ..Outputs::default() }
    }
}
