//! Signed requests to one bucket, for callers that block.
//!
//! Requests run on a thread of their own, so a caller may itself be inside an async runtime.

use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::{HeaderMap, Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use schemars::JsonSchema;
use sealpipe_core::OptionError;
use sealpipe_network::aws::{AwsAuth, AwsSigner, Region};
use sealpipe_network::{Endpoint, Failure, FailureKind, TlsOptions};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};

use crate::{Error, ErrorKind};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// For a request that gets no answer, as on a pooled connection that the service has just closed.
/// Every request may be repeated: a write is conditional, and a delete names its version.
const ATTEMPTS: u32 = 3;
/// An upload has the timeout, and a second for each of these.
const SLOWEST_UPLOAD_BYTES: u64 = 128 << 10;
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');

/// How to reach a bucket. The default takes everything from the environment, as the AWS CLI does.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct S3Options {
    /// The AWS region. Default: `AWS_REGION`, `AWS_DEFAULT_REGION`.
    pub region: Option<String>,
    /// The URL of S3, or of a store that speaks its protocol. Default: `AWS_ENDPOINT_URL_S3`,
    /// `AWS_ENDPOINT_URL`, or the region's.
    pub endpoint: Option<String>,
    /// Put the bucket in the path, not the host name. Default: `false` only on AWS.
    pub force_path_style: Option<bool>,
    pub auth: AwsAuth,
    pub tls: TlsOptions,
    /// Needed for `http://` to anything but loopback.
    pub allow_plain_http: bool,
    /// For an answer to begin, and for each further part of it.
    pub timeout_secs: Option<f64>,
}

pub(super) struct Client {
    service: Arc<(Endpoint, AwsSigner)>,
    /// The bucket's own URL, ending in `/`.
    base: String,
    timeout: Duration,
}

pub(super) struct Request {
    pub method: Method,
    /// The encoded key and query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn new(method: Method, key: &str, query: &[(&str, &str)]) -> Self {
        let mut target = utf8_percent_encode(key, ESCAPED_IN_PATH).to_string();
        for (index, (name, value)) in query.iter().enumerate() {
            let separator = if index == 0 { '?' } else { '&' };
            target += &format!("{separator}{name}={}", utf8_percent_encode(value, ESCAPED));
        }
        Self { method, target, headers: HeaderMap::new(), body: Bytes::new() }
    }
}

impl Client {
    pub fn new(bucket: &str, options: &S3Options, base_dir: &Path) -> Result<Self, OptionError> {
        let S3Options {
            region,
            endpoint,
            force_path_style,
            auth,
            tls,
            allow_plain_http,
            timeout_secs,
        } = options.clone();
        let timeout = match timeout_secs {
            None => DEFAULT_TIMEOUT,
            Some(seconds @ 0.01..=3600.0) => Duration::from_secs_f64(seconds),
            Some(_) => {
                return Err(OptionError::new(
                    "timeout_secs",
                    "out of range",
                    "use a value from 0.01 to 3600",
                ));
            }
        };
        let region = Region::new(region)?;
        let url = endpoint.unwrap_or_else(|| region.endpoint("s3"));
        let endpoint = Endpoint::new("endpoint", &url, allow_plain_http, &tls, base_dir)?;
        let base = bucket_url(endpoint.url(), bucket, force_path_style).ok_or_else(|| {
            OptionError::new(
                "force_path_style",
                "the bucket cannot be part of this host's name",
                "remove it",
            )
        })?;
        let signer = AwsSigner::new(auth, "s3", region)?;
        Ok(Self { service: Arc::new((endpoint, signer)), base, timeout })
    }

    /// The headers and body of a success.
    pub fn send(&self, request: Request) -> Result<(HeaderMap, Body), Error> {
        let Request { method, target, headers, body } = request;
        let url = Url::parse(&format!("{}{target}", self.base))
            .map_err(|error| ErrorKind::BadKey.because(error))?;
        let timeout = self.timeout + Duration::from_secs(body.len() as u64 / SLOWEST_UPLOAD_BYTES);
        let service = self.service.clone();
        let exchange = async move {
            let (endpoint, signer) = &*service;
            let headers = signer.sign(method.clone(), &url, headers, &body).await?;
            let send =
                || endpoint.stream(method.clone(), url.clone(), headers.clone(), body.clone());
            for _ in 1..ATTEMPTS {
                if let Ok(response) = send().await {
                    return Ok(response);
                }
            }
            send().await
        };
        let mut response =
            wait(timeout, exchange).map_err(|error| ErrorKind::Outage.because(error))??;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        let body = Body { response: Some(response), part: Bytes::new(), timeout: self.timeout };
        if status == StatusCode::OK || status == StatusCode::NO_CONTENT {
            return Ok((headers, body));
        }
        let error = refusal(status, &headers, &body.xml().unwrap_or_default());
        if matches!(error.kind, ErrorKind::Denied | ErrorKind::Refused) {
            self.service.1.forget_credentials();
        }
        Err(error)
    }

    /// A document about the bucket.
    pub fn query<T: DeserializeOwned>(&self, query: &[(&str, &str)]) -> Result<T, Error> {
        self.send(Request::new(Method::GET, "", query))?.1.xml()
    }
}

/// A certificate for `*.s3.REGION.amazonaws.com` does not cover a bucket with a dot in its name.
fn bucket_url(endpoint: &Url, bucket: &str, force_path_style: Option<bool>) -> Option<String> {
    let (mut url, host) = (endpoint.clone(), endpoint.host_str()?);
    let is_aws = host.starts_with("s3.") && host.contains(".amazonaws.");
    let mut path = format!("{}/", url.path().trim_end_matches('/'));
    if force_path_style.unwrap_or(!is_aws || bucket.contains('.')) {
        path += &format!("{bucket}/");
    } else {
        url.set_host(Some(&format!("{bucket}.{}", endpoint.domain()?))).ok()?;
    }
    Some(url.origin().ascii_serialization() + &path)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ErrorDocument {
    code: String,
}

/// Only the error's code is quoted: its message can hold parts of the request.
fn refusal(
    status: StatusCode,
    headers: &HeaderMap,
    ErrorDocument { code }: &ErrorDocument,
) -> Error {
    let is_name =
        code.len() <= 64 && code.bytes().all(|c| c.is_ascii_alphanumeric() || b".:".contains(&c));
    let code = if is_name { code } else { "" };
    let (kind, note) = match (status.as_u16(), code) {
        (300..=399, _) => (ErrorKind::Alias, "; redirects are not followed, so check the region"),
        (_, "NoSuchBucket" | "kms:KeyNotFound") => (ErrorKind::Refused, ""),
        (404, _) => (ErrorKind::Absent, ""),
        (405, _) if headers.contains_key("x-amz-delete-marker") => (ErrorKind::Absent, ""),
        (401 | 403, _) | (_, "ExpiredToken" | "InvalidToken") => {
            (ErrorKind::Denied, "; check the credentials and their permissions")
        }
        (412, _) => (ErrorKind::Exists, ""),
        (408 | 409 | 429 | 500.., _) | (_, "RequestTimeout") => (ErrorKind::Outage, ""),
        _ => (ErrorKind::Refused, ""),
    };
    let code = if code.is_empty() { String::new() } else { format!(" ({code})") };
    kind.because(format!("the service answered {status}{code}{note}"))
}

impl From<Failure> for Error {
    fn from(Failure { kind, cause, .. }: Failure) -> Self {
        if kind == FailureKind::Unauthorized { ErrorKind::Denied } else { ErrorKind::Outage }
            .because(cause)
    }
}

pub(super) struct Body {
    /// Lost after a failure.
    response: Option<reqwest::Response>,
    part: Bytes,
    timeout: Duration,
}

impl Body {
    fn xml<T: DeserializeOwned>(self) -> Result<T, Error> {
        let text = io::read_to_string(self.take(MAX_DOCUMENT_BYTES))
            .map_err(|error| ErrorKind::Outage.because(error))?;
        quick_xml::de::from_str(&text)
            .map_err(|_| ErrorKind::Outage.because("the service answered, but not as S3 does"))
    }
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.part.is_empty() {
            let broken = || io::Error::other("the connection broke before the end of the answer");
            let mut response = self.response.take().ok_or_else(broken)?;
            let (part, response) =
                wait(self.timeout, async move { (response.chunk().await, response) })?;
            let part = part.map_err(|_| broken())?;
            self.response = Some(response);
            let Some(part) = part else { return Ok(0) };
            self.part = part;
        }
        let length = buffer.len().min(self.part.len());
        self.part.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}

fn wait<T: Send + 'static>(
    timeout: Duration,
    work: impl Future<Output = T> + Send + 'static,
) -> io::Result<T> {
    static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
        Builder::new_multi_thread().worker_threads(1).thread_name("s3").enable_all().build()
    });
    let runtime = RUNTIME.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
    let (sender, result) = mpsc::sync_channel(1);
    let task = runtime.spawn(async move { sender.send(work.await).is_ok() });
    result.recv_timeout(timeout).map_err(|_| {
        task.abort();
        io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {timeout:?}"))
    })
}

#[test]
fn only_aws_has_the_bucket_in_the_host_name() {
    let aws = "https://s3.eu-west-1.amazonaws.com/";
    for (endpoint, bucket, forced, want) in [
        (aws, "logs", None, Some("https://logs.s3.eu-west-1.amazonaws.com/")),
        (aws, "a.logs", None, Some("https://s3.eu-west-1.amazonaws.com/a.logs/")),
        (aws, "logs", Some(true), Some("https://s3.eu-west-1.amazonaws.com/logs/")),
        ("http://127.0.0.1:9000", "logs", None, Some("http://127.0.0.1:9000/logs/")),
        ("http://127.0.0.1:9000", "logs", Some(false), None),
    ] {
        assert_eq!(bucket_url(&endpoint.parse().unwrap(), bucket, forced).as_deref(), want);
    }
}
