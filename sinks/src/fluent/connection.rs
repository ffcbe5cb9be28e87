//! A connection to a Forward server. No failure quotes what the server sent.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use futures_util::FutureExt;
use sealpipe_forward::handshake::{Client, Response, is_helo};
use sealpipe_forward::{acknowledged_chunk, read_small_value};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::encoder::chunk_of;
use super::tls::Connector;
use crate::network::{Failure, FailureKind};

/// For connecting, and again for the server's HELO.
const PATIENCE: Duration = Duration::from_secs(10);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Destination {
    pub address: String,
    pub tls: Option<Connector>,
    pub client: Option<Client>,
}

pub struct Connection {
    stream: Box<dyn Stream>,
    unread: Vec<u8>,
    /// If not, the server takes one message and closes.
    pub keeps_alive: bool,
}

impl Connection {
    /// A server has nothing to say between requests, so anything to read is its leaving.
    pub fn is_open(&mut self) -> bool {
        self.unread.is_empty() && self.stream.read_u8().now_or_never().is_none()
    }
}

impl Destination {
    pub async fn connect(&self) -> Result<Connection, Failure> {
        let open = async {
            let socket = TcpStream::connect(&self.address).await?;
            socket.set_nodelay(true)?;
            match &self.tls {
                Some(tls) => tls.secure(socket).await,
                None => Ok(Box::new(socket) as Box<dyn Stream>),
            }
        };
        let opened = timeout(PATIENCE, open).await.map_err(|error| self.unreachable(error))?;
        let stream = opened.map_err(|error| self.unreachable(error))?;
        let mut connection = Connection { stream, unread: Vec::new(), keeps_alive: true };
        if let Some(client) = &self.client {
            self.shake_hands(client, &mut connection).await?;
        }
        Ok(connection)
    }

    async fn shake_hands(
        &self,
        client: &Client,
        connection: &mut Connection,
    ) -> Result<(), Failure> {
        let Connection { stream, unread, keeps_alive } = connection;
        let no_helo = || {
            self.unauthorized("offers no handshake; give it the shared key, or remove `security`")
        };
        let helo =
            timeout(PATIENCE, read_small_value(stream, unread)).await.map_err(|_| no_helo())?;
        let helo = helo.map_err(|error| self.unreachable(error))?;
        let response = Response::new(client, &helo).ok_or_else(no_helo)?;
        self.write(stream, &response.ping()).await?;
        let pong =
            read_small_value(stream, unread).await.map_err(|error| self.unreachable(error))?;
        *keeps_alive = response.keeps_alive;
        response.check(&pong).map_err(|problem| self.unauthorized(problem))
    }

    /// Sends neighbouring messages of a body, and waits until each is acknowledged.
    pub async fn exchange(
        &self,
        connection: &mut Connection,
        body: &[u8],
        messages: &[Range<usize>],
    ) -> Result<(), Failure> {
        let mut awaited: HashSet<_> =
            messages.iter().map(|span| chunk_of(&body[span.clone()])).collect();
        let (mut reader, mut writer) = tokio::io::split(&mut connection.stream);
        // Reading goes on during the write, or acknowledgements could fill the socket and block both ends.
        let read = async {
            while !awaited.is_empty() {
                let answer = read_small_value(&mut reader, &mut connection.unread).await;
                let answer = answer.map_err(|error| self.unreachable(error))?;
                if is_helo(&answer) {
                    return Err(
                        self.unauthorized("asks for a handshake; set `security.shared_key`")
                    );
                } else if !acknowledged_chunk(&answer).is_some_and(|chunk| awaited.remove(chunk)) {
                    let cause = format!(
                        "{} answered, but acknowledged nothing that was sent",
                        self.address
                    );
                    return Err(FailureKind::Unavailable.because(cause));
                }
            }
            Ok(())
        };
        let all = &body[messages[0].start..messages[messages.len() - 1].end];
        tokio::try_join!(biased; read, self.write(&mut writer, all)).map(drop)
    }

    async fn write(
        &self,
        stream: &mut (impl AsyncWrite + Unpin),
        bytes: &[u8],
    ) -> Result<(), Failure> {
        stream
            .write_all(bytes)
            .await
            .and(stream.flush().await)
            .map_err(|error| self.unreachable(error))
    }

    fn unreachable(&self, error: impl Display) -> Failure {
        FailureKind::Unreachable.because(format!("no answer from {}: {error}", self.address))
    }

    fn unauthorized(&self, problem: &str) -> Failure {
        FailureKind::Unauthorized.because(format!("{} {problem}", self.address))
    }
}
