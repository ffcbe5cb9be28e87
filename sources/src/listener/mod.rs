//! What the sources that listen on TCP share: the address rule, TLS, principals, limits and stopping.
//!
//! - An address off loopback needs authentication, or an explicit opt-out.
//! - At most `connection_limit` connections are served. A few more are held, only to be turned away.
//! - A connection on which no request is being attended to ends after `read_timeout_secs`.
//! - On a stop it accepts no more, and a client has five seconds to finish what it is sending.
//! - Progress stands still while a client may be waiting to send again, so no detector times it out.

mod peer;
mod tls;
mod tokens;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use futures_util::FutureExt;
use sealpipe_core::own_output::Place;
use sealpipe_core::{BuildContext, Context, OptionError, now_millis};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use self::peer::Backlog;
pub use self::peer::{Peer, RETRY_AFTER_SECS, Unauthenticated};
pub use self::tls::TlsOptions;
pub use self::tokens::AuthOptions;
use self::tokens::Tokens;

const PROGRESS_EVERY: Duration = Duration::from_millis(250);
const SPARE_CONNECTIONS: usize = 64;
const MIN_EXPOSED_TOKEN_BYTES: usize = 16;
const LONGEST_LINGER: Duration = Duration::from_secs(5);
const LINGER_SILENCE: Duration = Duration::from_millis(250);
/// Lets a protocol tell a stalled client that the connection is ending.
const PARTING: Duration = Duration::from_millis(100);
const FAILED_HANDSHAKES: &str = "failed_handshakes_total";

/// Serde cannot flatten these into a source's options and still refuse unknown keys.
pub struct ListenOptions {
    pub address: SocketAddr,
    pub tls: Option<TlsOptions>,
    pub auth: Option<AuthOptions>,
    pub allow_unauthenticated: bool,
    pub connection_limit: u16,
    pub read_timeout_secs: f64,
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub trait Protocol: Send + Sync + 'static {
    /// Serves one connection. On a stop it finishes the request under way and returns.
    fn converse(&self, stream: &mut dyn Stream, peer: &Peer) -> impl Future<Output = ()> + Send;
}

pub struct Listener {
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    verifies_clients: bool,
    tokens: Option<Tokens>,
    connection_limit: usize,
    read_timeout: Duration,
    backlog: Arc<Backlog>,
}

impl Listener {
    pub fn new(options: ListenOptions, context: &BuildContext<'_>) -> Result<Self, OptionError> {
        let is_exposed = !options.address.ip().to_canonical().is_loopback();
        let shortest_token = if is_exposed { MIN_EXPOSED_TOKEN_BYTES } else { 1 };
        let tokens = options.auth.map(|auth| Tokens::new(auth, shortest_token)).transpose()?;
        let tls = options.tls.filter(|tls| tls.enabled);
        let verifies_clients = tls.as_ref().is_some_and(TlsOptions::verifies_clients);
        if is_exposed && tokens.is_none() && !verifies_clients && !options.allow_unauthenticated {
            return Err(OptionError::new(
                "address",
                "anyone who can reach this address could send events",
                "set `auth.tokens` or `tls.ca_file`, or `allow_unauthenticated = true`, or use 127.0.0.1",
            ));
        }
        if options.connection_limit == 0 {
            return Err(OptionError::new("connection_limit", "out of range", "use 1 or more"));
        }
        Ok(Self {
            address: options.address,
            tls: tls.map(|tls| tls.acceptor(context.base_dir)).transpose()?,
            verifies_clients,
            tokens,
            connection_limit: options.connection_limit.into(),
            read_timeout: seconds("read_timeout_secs", options.read_timeout_secs)?,
            backlog: Arc::default(),
        })
    }

    /// Offers HTTP/2 in the TLS handshake, without which gRPC clients go away.
    pub fn offer_http2(&mut self) {
        if let Some(tls) = &mut self.tls {
            let mut config = rustls::ServerConfig::clone(tls.config());
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            *tls = Arc::new(config).into();
        }
    }

    /// For the listeners of one source, whose progress stands still while any has a client waiting.
    pub fn share_progress_with(&mut self, other: &Self) {
        self.backlog = other.backlog.clone();
    }

    /// Whether a sink that writes there would be its client.
    pub fn is_at(&self, place: &Place) -> bool {
        let Place::Socket(target) = place else { return false };
        let (own, port) = (self.address.ip(), self.address.port());
        port == target.port() && (own == target.ip() || own.is_unspecified())
    }

    /// Serves until the stop, and until the last connection has ended.
    pub async fn serve(self, protocol: impl Protocol, context: Context) -> anyhow::Result<()> {
        let component = context.name.as_str();
        if context.once {
            tracing::warn!(
                component,
                "not listening, since --once reads only input that has an end"
            );
            return Ok(());
        }
        let socket = TcpListener::bind(self.address)
            .await
            .with_context(|| format!("cannot listen on {}", self.address))?;
        self.serve_on(socket, protocol, context).await
    }

    pub async fn serve_on(
        self,
        socket: TcpListener,
        protocol: impl Protocol,
        context: Context,
    ) -> anyhow::Result<()> {
        let (component, address) = (context.name.as_str(), socket.local_addr()?);
        tracing::info!(component, %address, "listening");
        if self.tokens.is_some() && self.tls.is_none() && !address.ip().is_loopback() {
            tracing::warn!(component, "tokens and events arrive unencrypted; set `tls`");
        }
        // Clients that found nobody listening are waiting to send again too.
        self.backlog.note();

        let slots = Arc::new(Semaphore::new(self.connection_limit));
        let (listener, protocol) = (Arc::new(self), Arc::new(protocol));
        let (mut connections, mut ticks) = (JoinSet::new(), interval(PROGRESS_EVERY));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let has_room = connections.len() < listener.connection_limit + SPARE_CONNECTIONS;
            tokio::select! {
                () = context.stop.cancelled() => break,
                Some(ended) = connections.join_next() => ended?,
                _ = ticks.tick() => if has_room && !listener.backlog.is_likely() {
                    context.outlet.progress().caught_up(now_millis());
                },
                accepted = socket.accept(), if has_room => match accepted {
                    Ok((stream, _)) => {
                        let peer = Peer::new(&listener, &context, slots.clone().try_acquire_owned().ok());
                        connections.spawn(connection(stream, peer, protocol.clone()));
                    }
                    Err(error) => {
                        tracing::warn!(component, "cannot accept a connection: {error}");
                        listener.backlog.note();
                        sleep(PROGRESS_EVERY).await;
                    }
                },
            }
        }
        drop(socket);
        connections.join_all().await;
        Ok(())
    }
}

pub fn seconds(option: &str, seconds: f64) -> Result<Duration, OptionError> {
    (0.01..=3600.0)
        .contains(&seconds)
        .then(|| Duration::from_secs_f64(seconds))
        .ok_or_else(|| OptionError::new(option, "out of range", "use a value from 0.01 to 3600"))
}

async fn connection(mut stream: TcpStream, peer: Peer, protocol: Arc<impl Protocol>) {
    let _ = stream.set_nodelay(true); // A connection that is already gone fails on its first read.
    let talk = async {
        let Some(tls) = &peer.listener.tls else {
            return protocol.converse(&mut stream, &peer).await;
        };
        match tls.accept(&mut stream).await {
            Ok(mut secured) => {
                peer.certify(tls::principal(secured.get_ref().1));
                protocol.converse(&mut secured, &peer).await;
            }
            Err(error) => {
                peer.metrics.counter(FAILED_HANDSHAKES).add(1);
                tracing::debug!(component = peer.metrics.component(), "no TLS handshake: {error}");
            }
        }
    };
    tokio::select! {
        () = talk => {}
        () = peer.stalled().then(|()| sleep(PARTING)) => return,
    }
    drop(peer);
    let _ = timeout(LONGEST_LINGER, linger(stream)).await;
}

/// Closing with input unread resets the connection, and a client that is still sending would never
/// see why it was refused.
async fn linger(mut stream: TcpStream) {
    let _ = stream.shutdown().await;
    let mut discarded = vec![0; 16 << 10];
    while let Ok(Ok(1..)) = timeout(LINGER_SILENCE, stream.read(&mut discarded)).await {}
}
