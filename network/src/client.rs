//! One HTTP service, and what its answers mean.
//!
//! - Redirects are not followed, so credentials and events go only where the config says.
//! - Messages name the service by scheme, host and port alone: a path can hold a token too.
//! - Certificate files are read again after a failed connection, so a renewal needs no restart.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::{Client, ClientBuilder, Url, redirect};
use sealpipe_core::OptionError;

use super::failure::LONGEST_RETRY_AFTER;
use super::options::refuse_template;
use super::{Failure, FailureKind, TlsOptions};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 16 << 20;

pub struct Endpoint {
    client: Mutex<Client>,
    /// What the client is made from, if it reads certificate files.
    tls: Option<(TlsOptions, PathBuf)>,
    is_http2_only: bool,
    url: Url,
    name: String,
}

pub struct Response {
    pub status: StatusCode,
    /// With any trailers.
    pub headers: HeaderMap,
    /// Cut short if it is longer than any service's report on one request.
    pub body: Vec<u8>,
}

impl Endpoint {
    /// `key` is the option that holds the URL.
    pub fn new(
        key: &str,
        url: &str,
        allow_plain_http: bool,
        tls: &TlsOptions,
        base_dir: &Path,
    ) -> Result<Self, OptionError> {
        refuse_template(key, url)?;
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            OptionError::new(key, "not an HTTP URL", "write it as https://HOST[:PORT]/PATH")
        })?;
        let is_plain = url.scheme() == "http";
        if is_plain && !is_loopback(&url) && !allow_plain_http {
            let problem = "events and credentials would cross the network unencrypted";
            let fix = "use https://, or set `allow_plain_http = true`";
            return Err(OptionError::new(key, problem, fix));
        }
        if is_plain && *tls != TlsOptions::default() {
            let fix = format!("start `{key}` with https://, or remove `tls`");
            return Err(OptionError::new("tls", "it has no effect on plain HTTP", fix));
        }
        Ok(Self {
            client: Mutex::new(client_for(&url, tls, base_dir, false)?),
            is_http2_only: false,
            tls: (*tls != TlsOptions::default()).then(|| (tls.clone(), base_dir.into())),
            name: url.origin().ascii_serialization(),
            url,
        })
    }

    /// For gRPC, which speaks HTTP/2 from the first byte even without TLS.
    pub fn http2_only(self, base_dir: &Path) -> Result<Self, OptionError> {
        let tls = self.tls.as_ref().map(|(tls, _)| tls.clone()).unwrap_or_default();
        let client = Mutex::new(client_for(&self.url, &tls, base_dir, true)?);
        Ok(Self { client, is_http2_only: true, ..self })
    }

    fn client(&self) -> MutexGuard<'_, Client> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It may hold credentials, so it is not for messages.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Its address, if that is on loopback.
    pub fn local_address(&self) -> Option<SocketAddr> {
        let host = self.url.host_str()?.trim_matches(['[', ']']);
        let address = host.parse().unwrap_or(IpAddr::from([127, 0, 0, 1]));
        is_loopback(&self.url).then_some((address, self.url.port_or_known_default()?).into())
    }

    /// Credentials in the URL are sent as basic authentication.
    pub async fn call(
        &self,
        method: http::Method,
        url: Url,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response, Failure> {
        let response = self.stream(method, url, headers, body).await?;
        Response::read(response).await.map_err(|error| self.unreachable(error))
    }

    /// Like `call`, but leaves the answer's body to be read.
    pub async fn stream(
        &self,
        method: http::Method,
        url: Url,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<reqwest::Response, Failure> {
        let request = self.client().request(method, url).headers(headers).body(body);
        request.send().await.map_err(|error| self.unreachable(error))
    }

    fn unreachable(&self, error: reqwest::Error) -> Failure {
        if let Some((tls, base_dir)) = &self.tls
            && let Ok(renewed) = client_for(&self.url, tls, base_dir, self.is_http2_only)
        {
            *self.client() = renewed;
        }
        let cause = format!("no answer from {}: {}", self.name, describe(error));
        FailureKind::Unreachable.because(cause)
    }

    /// What a status means when the protocol has nothing to add.
    pub fn check(&self, response: &Response) -> Result<(), Failure> {
        let status = response.status;
        if status.is_success() && status != StatusCode::MULTI_STATUS {
            return Ok(());
        }
        let note = if status.is_redirection() { ", and redirects are not followed" } else { "" };
        Err(self.failure(FailureKind::of_status(status.as_u16()), response, note))
    }

    /// `note` follows the status in the message, and must not come from the response.
    pub fn failure(&self, kind: FailureKind, response: &Response, note: &str) -> Failure {
        let asked = response.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
        Failure {
            kind,
            cause: format!("{} answered {}{note}", self.name, response.status),
            retry_after: asked.and_then(|asked| retry_after(asked, Timestamp::now())),
        }
    }
}

impl Response {
    pub(super) async fn read(response: reqwest::Response) -> reqwest::Result<Self> {
        let (head, mut frames) = http::Response::from(response).into_parts();
        let (mut headers, mut body) = (head.headers, Vec::new());
        while body.len() < MAX_RESPONSE_BYTES
            && let Some(frame) = frames.frame().await
        {
            match frame?.into_data() {
                Ok(chunk) => body.extend_from_slice(&chunk),
                Err(frame) => headers.extend(frame.into_trailers().unwrap_or_default()),
            }
        }
        Ok(Self { status: head.status, headers, body })
    }
}

fn client_for(
    url: &Url,
    tls: &TlsOptions,
    base_dir: &Path,
    is_http2_only: bool,
) -> Result<Client, OptionError> {
    let client =
        if url.scheme() == "http" { plain_client() } else { tls.apply(client(), base_dir)? };
    let client = if is_loopback(url) { client.no_proxy() } else { client };
    let client = if is_http2_only { client.http2_prior_knowledge() } else { client };
    client.build().map_err(|error| {
        let fix = "check that the key is the certificate's, and that the system has CA \
                   certificates or `tls.ca_file` is set";
        OptionError::new("tls", describe(error), fix)
    })
}

pub(super) fn client() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("sealpipe/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
}

/// Works on a system that has no CA certificates.
pub(super) fn plain_client() -> ClientBuilder {
    client().tls_certs_only([])
}

/// The innermost cause says the most, and holds no URL.
pub(super) fn describe(error: reqwest::Error) -> String {
    anyhow::Error::new(error.without_url()).root_cause().to_string()
}

pub fn is_loopback(url: &Url) -> bool {
    is_loopback_host(url.host_str().unwrap_or_default())
}

/// An IPv6 address may stand in brackets.
pub fn is_loopback_host(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

fn retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    let pause = value.trim().parse().map(Duration::from_secs).ok().or_else(|| {
        DateTimeParser::new().parse_timestamp(value).ok()?.duration_since(now).try_into().ok()
    });
    pause.map(|pause| pause.min(LONGEST_RETRY_AFTER))
}

#[test]
fn retry_after_is_seconds_or_a_date_and_is_capped() {
    let now = "2015-10-21T07:27:30Z".parse().unwrap();
    for (value, seconds) in [
        ("7", Some(7)),
        ("Wed, 21 Oct 2015 07:28:00 GMT", Some(30)),
        ("Wed, 21 Oct 2015 07:00:00 GMT", None),
        ("18446744073709551615", Some(3600)),
        ("-1", None),
        ("soon", None),
    ] {
        assert_eq!(retry_after(value, now), seconds.map(Duration::from_secs), "{value}");
    }
}
