//! Sends events by Fluentd's Forward protocol.
//!
//! - Every message asks for an acknowledgement, and a request is delivered only when all have come.
//! - The protocol cannot blame an event, so every failure is an outage and is retried for ever.

mod connection;
mod encoder;
#[cfg(test)]
mod tests;
mod tls;

use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use schemars::JsonSchema;
use sealpipe_core::{BuildContext, ByteSize, OptionError, Sink, SinkConfig};
use sealpipe_forward::MAX_TAG_BYTES;
use sealpipe_forward::handshake::{Client, Party};
use sealpipe_network::refuse_template;
use serde::Deserialize;

use self::connection::{Connection, Destination};
use self::encoder::{Encoder, Mode};
use self::tls::TlsOptions;
use crate::network::{BatchOptions, Compression, NetworkSink, Reply, RequestOptions, Service};

const DEFAULT_BATCH_BYTES: usize = 1_000_000;
/// Bytes and events.
const LARGEST_BATCH: (usize, usize) = (64 << 20, 10_000);

/// Sends events to Fluentd, Fluent Bit, Vector or another sealpipe, by the Forward protocol.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FluentConfig {
    /// The server, as `HOST:PORT`.
    address: String,
    /// The tag of every event that `tag_key` gives none for.
    #[serde(default = "default_tag")]
    tag: String,
    /// A field that holds an event's tag. It is used only if it is plain words joined by dots.
    tag_key: Option<String>,
    /// The field that holds an event's time in RFC 3339. Without one, the time is that of sending.
    #[serde(default = "default_timestamp_key")]
    timestamp_key: String,
    /// How events are laid out. Default: `"forward"`, or `"packed_forward"` with compression.
    mode: Option<Mode>,
    /// Only `"gzip"` is in the protocol. It makes messages CompressedPackedForward.
    #[serde(default)]
    compression: Compression,
    /// For a server that asks for a handshake.
    security: Option<Security>,
    /// Turns TLS on.
    tls: Option<TlsOptions>,
    /// Allows a server off loopback with no TLS.
    #[serde(default)]
    allow_plain_text: bool,
    /// A longer event is rejected without being sent. Set it if the server limits a chunk's size.
    max_event_bytes: Option<ByteSize>,
    /// A request holds up to 1,000,000 bytes by default, and up to 10,000 events, which is also the most.
    #[serde(default)]
    batch: BatchOptions,
    /// Connections at once, timeouts and pauses.
    #[serde(default)]
    request: RequestOptions,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Security {
    /// The key that both ends hold.
    shared_key: String,
    /// This end's name in the handshake, which must differ from the server's.
    #[serde(default = "default_hostname")]
    self_hostname: String,
    /// For a server that asks for a user too.
    #[serde(default)]
    username: String,
    /// The password of `username`.
    #[serde(default)]
    password: String,
}

fn default_tag() -> String {
    "sealpipe".into()
}

fn default_timestamp_key() -> String {
    "timestamp".into()
}

fn default_hostname() -> String {
    "sealpipe-sink".into()
}

impl SinkConfig for FluentConfig {
    fn build(self, context: &BuildContext<'_>) -> Result<Box<dyn Sink>, OptionError> {
        self.check()?;
        let (host, is_loopback) = host_of(&self.address)?;
        let tls = self.tls.filter(|tls| tls.enabled);
        if tls.is_none() && !is_loopback && !self.allow_plain_text {
            let problem = "events would cross the network unencrypted";
            let fix = "set `tls.enabled = true`, or `allow_plain_text = true`";
            return Err(OptionError::new("address", problem, fix));
        }
        let destination = Destination {
            tls: tls.map(|tls| tls.connector(host, context.base_dir)).transpose()?,
            client: self.security.map(Security::client),
            address: self.address,
        };
        let Self { tag, tag_key, timestamp_key, compression, .. } = self;
        let usual =
            if compression == Compression::None { Mode::Forward } else { Mode::PackedForward };
        let mode = self.mode.unwrap_or(usual);
        let encoder = Encoder { tag, tag_key, timestamp_key, mode, compression };
        let max_event_bytes = self.max_event_bytes.map_or(usize::MAX, ByteSize::bytes);
        Ok(Box::new(NetworkSink {
            service: Fluent { encoder, destination, idle: Mutex::default() },
            bounds: self.batch.bounds(DEFAULT_BATCH_BYTES, LARGEST_BATCH, max_event_bytes)?,
            pacing: self.request.pacing()?,
        }))
    }
}

impl FluentConfig {
    fn check(&self) -> Result<(), OptionError> {
        refuse_template("tag", &self.tag)
            .map_err(|error| OptionError { fix: "name the field in `tag_key`".into(), ..error })?;
        let is_packed = self.mode.is_none_or(|mode| mode == Mode::PackedForward);
        let (option, problem, fix) = if !(1..=MAX_TAG_BYTES).contains(&self.tag.len()) {
            ("tag", "it is empty or too long", "give 1 to 1,024 bytes")
        } else if ![Compression::None, Compression::Gzip].contains(&self.compression) {
            ("compression", "the protocol does not have it", "use \"gzip\"")
        } else if self.compression == Compression::Gzip && !is_packed {
            ("mode", "only `packed_forward` can be compressed", "remove `mode` or `compression`")
        } else if !self.request.headers()?.is_empty() {
            ("request.headers", "the protocol has no headers", "remove it")
        } else {
            return Ok(());
        };
        Err(OptionError::new(option, problem, fix))
    }
}

impl Security {
    fn client(self) -> Client {
        // A secret that was read from a file ends in a newline.
        let [shared_key, password] = [self.shared_key, self.password]
            .map(|secret| secret.trim_end_matches(['\r', '\n']).to_owned());
        Client {
            party: Party { hostname: self.self_hostname, shared_key },
            username: self.username,
            password,
        }
    }
}

/// The host, and whether it is this machine.
fn host_of(address: &str) -> Result<(&str, bool), OptionError> {
    let parts = address.rsplit_once(':').filter(|(host, port)| {
        !host.is_empty()
            && !host.contains(['/', '@', ' '])
            && port.parse::<u16>().is_ok_and(|port| port > 0)
    });
    let (host, _) = parts.ok_or_else(|| {
        OptionError::new("address", "not a host and a port", "write it as HOST:24224")
    })?;
    Ok((host.trim_matches(['[', ']']), sealpipe_network::is_loopback_host(host)))
}

struct Fluent {
    encoder: Encoder,
    destination: Destination,
    /// At most one for each request at once. One that failed or timed out never comes back here.
    idle: Mutex<Vec<Connection>>,
}

impl Fluent {
    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn open_connection(&self) -> Option<Connection> {
        let mut idle = self.idle();
        idle.retain_mut(Connection::is_open);
        idle.pop()
    }
}

impl Service for Fluent {
    fn size_of(&self, line_bytes: usize) -> usize {
        line_bytes
    }

    fn encode<'a>(&self, lines: impl Iterator<Item = &'a [u8]>) -> Bytes {
        self.encoder.encode(lines).into()
    }

    async fn send(&self, body: Bytes) -> Reply {
        let attempt = async {
            let mut waiting = &encoder::messages(&body)[..];
            while !waiting.is_empty() {
                let mut connection = match self.open_connection() {
                    Some(open) => open,
                    None => self.destination.connect().await?,
                };
                let (now, later) =
                    waiting.split_at(if connection.keeps_alive { waiting.len() } else { 1 });
                self.destination.exchange(&mut connection, &body, now).await?;
                self.idle().extend(connection.keeps_alive.then_some(connection));
                waiting = later;
            }
            Ok(())
        };
        Reply::All(attempt.await)
    }
}
