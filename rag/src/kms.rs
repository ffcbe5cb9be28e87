//! AWS KMS's `Sign`, on a digest.

use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderValue, Method, header};
use sealpipe_evidence::Digest;
use sealpipe_evidence::chunk::Algorithm;
use sealpipe_network::aws::{AwsAuth, AwsSigner, Region};
use sealpipe_network::{Endpoint, Failure, FailureKind, TlsOptions};
use serde::Deserialize;
use serde_json::json;
use tokio::runtime::{Builder, Runtime};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Kms {
    endpoint: Endpoint,
    signer: AwsSigner,
    runtime: Runtime,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Signature {
    /// Always the ARN, however the request named the key.
    pub key_id: String,
    /// DER, in base64.
    pub signature: String,
}

#[derive(Deserialize)]
struct Refusal {
    #[serde(rename = "__type")]
    name: String,
}

impl Kms {
    /// What is `None` comes from the environment, as for the AWS CLI.
    pub fn new(region: Option<String>, url: Option<String>, auth: AwsAuth) -> anyhow::Result<Self> {
        let region = Region::new(region)?;
        let url = url.unwrap_or_else(|| region.endpoint("kms"));
        Ok(Self {
            endpoint: Endpoint::new(
                "endpoint",
                &url,
                false,
                &TlsOptions::default(),
                Path::new(""),
            )?,
            signer: AwsSigner::new(auth, "kms", region)?,
            runtime: Builder::new_multi_thread().worker_threads(1).enable_all().build()?,
        })
    }

    pub(crate) fn sign(&self, key_id: &str, digest: Digest) -> anyhow::Result<Signature> {
        let request = json!({
            "KeyId": key_id,
            "Message": BASE64_STANDARD.encode(digest.0),
            "MessageType": "DIGEST",
            "SigningAlgorithm": Algorithm::TEXT,
        });
        let attempt = || {
            let call =
                async { tokio::time::timeout(TIMEOUT, self.call(request.to_string())).await };
            let late = |_| Err(FailureKind::Unreachable.because("no answer came in time"));
            self.runtime.block_on(call).unwrap_or_else(late)
        };
        let may_pass = |failure: &Failure| {
            !failure.kind.blames_events() && failure.kind != FailureKind::Unauthorized
        };
        crate::retry(attempt, may_pass)
            .map_err(|failure| anyhow!("KMS did not sign with {key_id:?}: {}", failure.cause))
    }

    async fn call(&self, body: String) -> Result<Signature, Failure> {
        let (url, mut headers) = (self.endpoint.url(), HeaderMap::new());
        headers
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-amz-json-1.1"));
        headers.insert("x-amz-target", HeaderValue::from_static("TrentService.Sign"));
        let headers = self.signer.sign(Method::POST, url, headers, body.as_bytes()).await?;
        let response = self.endpoint.call(Method::POST, url.clone(), headers, body.into()).await?;
        self.endpoint.check(&response).map_err(|mut failure| {
            let refusal = serde_json::from_slice(&response.body).map(|Refusal { name }| name);
            let name =
                refusal.as_deref().unwrap_or_default().rsplit('#').next().unwrap_or_default();
            if (1..=64).contains(&name.len()) && name.bytes().all(|c| c.is_ascii_alphabetic()) {
                failure.cause += &format!(" ({name})");
            }
            // KMS gives status 400 for this too.
            if name == "ThrottlingException" {
                failure.kind = FailureKind::Throttled;
            }
            failure
        })?;
        serde_json::from_slice(&response.body).map_err(|_| {
            self.endpoint.failure(FailureKind::Refused, &response, ", but not as KMS does")
        })
    }
}
