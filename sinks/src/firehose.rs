//! Sends events to an Amazon Data Firehose stream with `PutRecordBatch`.
//!
//! - An event is one record. It ends in LF, since Firehose joins records with nothing between them.
//! - Of a call that partly failed, only the failed records are sent again.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header};
use schemars::JsonSchema;
use sealpipe_core::{BuildContext, OptionError, Sink, SinkConfig};
use serde::Deserialize;

use crate::Encoding;
use crate::network::aws::{AwsAuth, AwsSigner, Region};
use crate::network::{
    BatchOptions, Compression, Endpoint, Failure, FailureKind, NetworkSink, Reply, RequestOptions,
    Response, Service, TlsOptions,
};

const MAX_RECORDS: usize = 500;
/// Before base64.
const MAX_RECORD_BYTES: usize = 1_024_000;
/// The whole body stays within this, however the service's "4 MB" is counted.
const MAX_CALL_BYTES: usize = 4_000_000;
/// What a config may ask for: Vector's default.
const LARGEST_BATCH_OPTION: usize = 4 << 20;
const RECORD: [&str; 2] = ["{\"Data\":\"", "\"},"];
const CLOSING: &str = "]}";

/// Nearly every error comes as a 400, so only its name says whose fault it is.
/// Messages take the name from here rather than from the answer.
const ERRORS: [(&str, FailureKind); 19] = [
    ("InvalidArgumentException", FailureKind::Refused),
    ("ValidationException", FailureKind::Refused),
    ("RequestEntityTooLargeException", FailureKind::TooLarge),
    ("ServiceUnavailableException", FailureKind::Throttled),
    ("ThrottlingException", FailureKind::Throttled),
    ("LimitExceededException", FailureKind::Throttled),
    ("AccessDeniedException", FailureKind::Unauthorized),
    ("ExpiredTokenException", FailureKind::Unauthorized),
    ("IncompleteSignatureException", FailureKind::Unauthorized),
    ("InvalidClientTokenId", FailureKind::Unauthorized),
    ("InvalidSignatureException", FailureKind::Unauthorized),
    ("MissingAuthenticationTokenException", FailureKind::Unauthorized),
    ("RequestExpired", FailureKind::Unauthorized),
    ("UnrecognizedClientException", FailureKind::Unauthorized),
    ("InternalFailure", FailureKind::Unavailable),
    ("InvalidKMSResourceException", FailureKind::Unavailable),
    ("InvalidSourceException", FailureKind::Unavailable),
    ("ResourceNotFoundException", FailureKind::Unavailable),
    ("SerializationException", FailureKind::Unavailable),
];

/// Sends events to an Amazon Data Firehose stream.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FirehoseConfig {
    /// The stream's name, not its ARN.
    stream_name: String,
    /// The AWS region. Default: `AWS_REGION`, `AWS_DEFAULT_REGION`.
    region: Option<String>,
    /// The service's URL. Default: `AWS_ENDPOINT_URL_FIREHOSE`, `AWS_ENDPOINT_URL`, or the
    /// region's.
    endpoint: Option<String>,
    #[serde(default)]
    auth: AwsAuth,
    /// Of each record on its own.
    #[serde(default)]
    compression: Compression,
    #[serde(default)]
    tls: TlsOptions,
    /// Needed for `http://` to anything but loopback.
    #[serde(default)]
    allow_plain_http: bool,
    /// A call holds up to 500 events and 4,000,000 bytes, with records in base64. Both are also the
    /// most.
    #[serde(default)]
    batch: BatchOptions,
    #[serde(default)]
    request: RequestOptions,
    /// Accepted if `true`. Failed records are always sent again.
    request_retry_partial: Option<bool>,
    #[serde(default, rename = "encoding")]
    _encoding: Encoding,
}

impl SinkConfig for FirehoseConfig {
    fn build(self, context: &BuildContext<'_>) -> Result<Box<dyn Sink>, OptionError> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        if !(1..=64).contains(&self.stream_name.len()) || !self.stream_name.chars().all(is_allowed)
        {
            let fix = "give the name, not the ARN: up to 64 letters, digits, `_`, `.` and `-`";
            return Err(OptionError::new("stream_name", "not a stream's name", fix));
        }
        if self.request_retry_partial == Some(false) {
            let problem = "failed records are always sent again";
            return Err(OptionError::new("request_retry_partial", problem, "remove it"));
        }
        let region = Region::new(self.region)?;
        let url = self.endpoint.unwrap_or_else(|| region.endpoint("firehose"));
        let endpoint =
            Endpoint::new("endpoint", &url, self.allow_plain_http, &self.tls, context.base_dir)?;
        let mut headers = self.request.headers()?;
        headers
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-amz-json-1.1"));
        headers
            .insert("x-amz-target", HeaderValue::from_static("Firehose_20150804.PutRecordBatch"));

        let opening = format!("{{\"DeliveryStreamName\":\"{}\",\"Records\":[", self.stream_name);
        let growth = self.compression.bound(MAX_RECORD_BYTES) - MAX_RECORD_BYTES;
        let max_event_bytes = MAX_RECORD_BYTES - growth - "\n".len();
        let largest = (LARGEST_BATCH_OPTION, MAX_RECORDS);
        let mut bounds = self.batch.bounds(MAX_CALL_BYTES, largest, max_event_bytes)?;
        bounds.max_bytes = bounds.max_bytes.min(MAX_CALL_BYTES - opening.len() - CLOSING.len());

        let signer = AwsSigner::new(self.auth, "firehose", region)?;
        let service =
            Firehose { endpoint, signer, headers, opening, compression: self.compression };
        Ok(Box::new(NetworkSink { service, bounds, pacing: self.request.pacing()? }))
    }
}

struct Firehose {
    endpoint: Endpoint,
    signer: AwsSigner,
    headers: HeaderMap,
    opening: String,
    compression: Compression,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    failed_put_count: usize,
    request_responses: Vec<RecordAnswer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RecordAnswer {
    error_code: Option<String>,
}

#[derive(Deserialize)]
struct ErrorAnswer {
    #[serde(rename = "__type")]
    name: String,
}

impl Service for Firehose {
    fn size_of(&self, line_bytes: usize) -> usize {
        RECORD[0].len() + self.compression.bound(line_bytes).div_ceil(3) * 4 + RECORD[1].len()
    }

    fn encode<'a>(&self, lines: impl Iterator<Item = &'a [u8]>) -> Bytes {
        let (mut body, mut compressor) = (self.opening.clone(), self.compression.compressor());
        for line in lines {
            let compressed = compressor.as_mut().map(|compressor| compressor.compress(line));
            body.push_str(RECORD[0]);
            BASE64_STANDARD.encode_string(compressed.as_deref().unwrap_or(line), &mut body);
            body.push_str(RECORD[1]);
        }
        body.pop(); // The last comma.
        (body + CLOSING).into()
    }

    async fn send(&self, body: Bytes) -> Reply {
        self.put_record_batch(body).await.unwrap_or_else(|failure| {
            if failure.kind == FailureKind::Unauthorized {
                self.signer.forget_credentials();
            }
            Reply::All(Err(failure))
        })
    }
}

impl Firehose {
    async fn put_record_batch(&self, body: Bytes) -> Result<Reply, Failure> {
        let url = self.endpoint.url();
        let headers = self.signer.sign(Method::POST, url, self.headers.clone(), &body).await?;
        let response = self.endpoint.call(Method::POST, url.clone(), headers, body).await?;
        if let Err(mut by_status) = self.endpoint.check(&response) {
            let in_header = response.headers.get("x-amzn-errortype").map(HeaderValue::to_str);
            let in_body = serde_json::from_slice(&response.body).map(|ErrorAnswer { name }| name);
            let name = in_header.and_then(Result::ok).or(in_body.as_deref().ok());
            if by_status.kind == FailureKind::Refused {
                by_status.kind = FailureKind::Unavailable;
            }
            return Err(self.named(name.unwrap_or_default(), &response).unwrap_or(by_status));
        }
        let unknown = |note| self.endpoint.failure(FailureKind::Unavailable, &response, note);
        let answer = serde_json::from_slice(&response.body).ok().filter(|answer: &Answer| {
            let failed = answer.request_responses.iter().filter(|record| record.error().is_some());
            failed.count() == answer.failed_put_count
        });
        let answer = answer.ok_or_else(|| unknown(", but not as Firehose does"))?;
        let verdict = |record: &RecordAnswer| match record.error() {
            None => Ok(()),
            Some(name) => {
                Err(self.named(name, &response).unwrap_or_else(|| unknown(", and records failed")))
            }
        };
        Ok(Reply::Each(answer.request_responses.iter().map(verdict).collect()))
    }

    /// A name may come as `namespace#Name` or `Name:url`.
    fn named(&self, name: &str, response: &Response) -> Option<Failure> {
        let name = name.split(':').next()?.rsplit('#').next()?;
        let (name, kind) = ERRORS.iter().find(|(known, _)| *known == name)?;
        Some(self.endpoint.failure(*kind, response, &format!(" with {name}")))
    }
}

impl RecordAnswer {
    fn error(&self) -> Option<&str> {
        self.error_code.as_deref().filter(|code| !code.is_empty())
    }
}
