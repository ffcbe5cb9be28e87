//! Takes events by Fluentd's Forward protocol.
//!
//! - A chunk is acknowledged only once all that came of it is durable.
//! - What has been read is kept, and offered again, until it is delivered, since a client that asks
//!   for no acknowledgement will never send it again.
//! - The protocol's one refusal is to close without an acknowledgement. Each leaves a reject record.

mod connection;
mod decoder;
mod inflow;
mod record;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context as _;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use sealpipe_core::{
    BuildContext, ByteSize, Context, Decode, Limits, OptionError, Source, SourceConfig,
};
use sealpipe_forward::handshake::{Party, Server};
use serde::Deserialize;
use tokio::net::UdpSocket;

use self::connection::{Endpoint, Settings};
use self::decoder::Decoder;
use self::inflow::Room;
use self::record::Keys;
use crate::listener::{ListenOptions, Listener, TlsOptions, seconds};

const MIN_EXPOSED_KEY_BYTES: usize = 16;

/// Takes events from Fluentd, Fluent Bit, Docker and the Fluent loggers, by the Forward protocol.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FluentConfig {
    /// Where to listen. Off loopback it needs `security`, client certificates or `allow_unauthenticated`.
    address: SocketAddr,
    /// Asks each client to show, in a handshake, that it holds a shared key.
    security: Option<Security>,
    /// The listener's certificate, and the authorities that clients' certificates must come from.
    tls: Option<TlsOptions>,
    /// Allows an address off loopback with no authentication.
    allow_unauthenticated: bool,
    /// The field for a message's tag, unless the record has that field. If empty, the tag is left out.
    tag_key: String,
    /// The field for an entry's time, unless the record has that field. If empty, the time is left out.
    timestamp_key: String,
    /// The field for the metadata that Fluent Bit may send with an entry. If empty, it is left out.
    metadata_key: String,
    /// The field that says who sent an event. If empty, clients' claims are left alone.
    principal_key: String,
    /// A field for the source's name.
    source_key: Option<String>,
    /// The largest message, both as sent and once inflated.
    max_message_bytes: ByteSize,
    /// The most input, over all connections, that is held until it is durable.
    max_in_flight_bytes: ByteSize,
    /// How many connections are served at once.
    connection_limit: u16,
    /// How long a client has for a handshake, to finish a message, or to read an acknowledgement.
    read_timeout_secs: f64,
    /// How long a connection may be silent between messages.
    idle_timeout_secs: f64,
    /// Answers Fluentd's UDP heartbeats on the same port. Heartbeats by TCP need no setting.
    udp_heartbeats: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Security {
    /// The key that clients must hold. Off loopback it needs 16 characters.
    shared_key: String,
    /// This end's name in the handshake, which must differ from each client's.
    #[serde(default = "default_hostname")]
    self_hostname: String,
    /// Passwords by user name. If there are any, a client needs one too, and its user is the principal.
    #[serde(default)]
    users: BTreeMap<String, String>,
}

fn default_hostname() -> String {
    "sealpipe-source".into()
}

impl Default for FluentConfig {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 24224).into(),
            security: None,
            tls: None,
            allow_unauthenticated: false,
            tag_key: "tag".into(),
            timestamp_key: "timestamp".into(),
            metadata_key: "fluent_metadata".into(),
            principal_key: "principal_id".into(),
            source_key: None,
            max_message_bytes: ByteSize(16 << 20),
            max_in_flight_bytes: ByteSize(64 << 20),
            connection_limit: 512,
            read_timeout_secs: 30.0,
            idle_timeout_secs: 3600.0,
            udp_heartbeats: false,
        }
    }
}

impl SourceConfig for FluentConfig {
    fn build(self, context: &BuildContext<'_>) -> Result<Box<dyn Source>, OptionError> {
        Ok(Box::new(self.source(context)?))
    }
}

impl FluentConfig {
    fn source(self, context: &BuildContext<'_>) -> Result<Fluent, OptionError> {
        self.check()?;
        let Self { address, tls, connection_limit, read_timeout_secs, .. } = self;
        let server = self.security.map(|security| security.server(address)).transpose()?;
        let listen = ListenOptions {
            address,
            tls,
            auth: None,
            allow_unauthenticated: self.allow_unauthenticated || server.is_some(),
            connection_limit,
            read_timeout_secs,
        };
        let listener = Listener::new(listen, context).map_err(|error| {
            let fix = "set `security.shared_key` or `tls.ca_file`, or `allow_unauthenticated = true`, or use 127.0.0.1";
            if error.key == "address" { OptionError { fix: fix.into(), ..error } } else { error }
        })?;
        let keys = Keys::new([
            self.tag_key,
            self.timestamp_key,
            self.metadata_key,
            self.source_key.unwrap_or_default(),
            self.principal_key,
        ])?;
        let settings = Settings {
            server,
            decoder: Arc::new(Decoder::new(keys, self.max_message_bytes.bytes(), context)?),
            room: Room::new(self.max_in_flight_bytes.bytes()),
            idle_timeout: seconds("idle_timeout_secs", self.idle_timeout_secs)?,
        };
        Ok(Fluent { listener, settings, heartbeats: self.udp_heartbeats.then_some(address) })
    }

    fn check(&self) -> Result<(), OptionError> {
        let (message, in_flight) = (self.max_message_bytes, self.max_in_flight_bytes);
        let (option, fix) = if !(1 << 10..=Limits::LARGEST_EVENT).contains(&message.bytes()) {
            ("max_message_bytes", "use \"1 KiB\" to \"64 MiB\"")
        } else if !(ByteSize(1 << 20)..=ByteSize(1 << 40)).contains(&in_flight) {
            ("max_in_flight_bytes", "use \"1 MiB\" to \"1 TiB\"")
        } else if self.udp_heartbeats && self.address.port() == 0 {
            ("address", "give a port other than 0, or remove `udp_heartbeats`")
        } else {
            return Ok(());
        };
        Err(OptionError::new(option, "out of range", fix))
    }
}

impl Security {
    fn server(self, address: SocketAddr) -> Result<Server, OptionError> {
        // A secret that was read from a file ends in a newline.
        let unended = |secret: &str| secret.trim_end_matches(['\r', '\n']).to_owned();
        let refuse = |key: &str, problem: &str| {
            let fix = "give a value such as one from `openssl rand -hex 32`";
            Err(OptionError::new(format!("security.{key}"), problem, fix))
        };
        let shared_key = unended(&self.shared_key);
        let is_exposed = !address.ip().to_canonical().is_loopback();
        if shared_key.len() < if is_exposed { MIN_EXPOSED_KEY_BYTES } else { 1 } {
            return refuse("shared_key", "the key is empty, or short enough to guess");
        }
        let users: BTreeMap<_, _> =
            self.users.into_iter().map(|(name, password)| (name, unended(&password))).collect();
        if let Some((name, _)) = users.iter().find(|(_, password)| password.is_empty()) {
            return refuse(&format!("users.{name}"), "the password is empty");
        }
        Ok(Server { party: Party { hostname: self.self_hostname, shared_key }, users })
    }
}

struct Fluent {
    listener: Listener,
    settings: Settings,
    heartbeats: Option<SocketAddr>,
}

impl Source for Fluent {
    fn run(self: Box<Self>, context: Context) -> BoxFuture<'static, anyhow::Result<()>> {
        let heartbeats = self.heartbeats.filter(|_| !context.once);
        let serve = self.listener.serve(Endpoint::new(self.settings, &context), context);
        Box::pin(async move {
            let Some(address) = heartbeats else { return serve.await };
            let socket = UdpSocket::bind(address).await;
            let socket = socket.with_context(|| format!("cannot listen on {address} by UDP"))?;
            tokio::select! {
                ended = serve => ended,
                never = answer_heartbeats(socket) => never,
            }
        })
    }

    fn decoder(&self) -> Option<Arc<dyn Decode>> {
        Some(self.settings.decoder.clone())
    }
}

/// The answer is one zero byte, and only that draws it, so it amplifies nothing.
async fn answer_heartbeats(socket: UdpSocket) -> anyhow::Result<()> {
    let mut beat = [0; 2];
    loop {
        if let (Ok((1, client)), [0, _]) = (socket.recv_from(&mut beat).await, beat) {
            let _ = socket.send_to(&[0], client).await; // The client's next beat asks again.
        }
    }
}
