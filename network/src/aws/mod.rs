//! AWS credentials, regions and request signing.
//!
//! - Credentials are looked for at the first request, never when a config is checked.
//! - They are looked for again when they near their end, and when the service refuses them.

mod platform;

use std::sync::{Mutex, PoisonError};

use aws_lc_rs::digest::{SHA256, digest};
use http::{HeaderMap, HeaderValue, Method};
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, Credential, DefaultCredentialProvider, RequestSigner,
    StaticCredentialProvider,
};
use reqsign_core::{Context, ErrorKind, Signer};
use reqwest::Url;
use schemars::JsonSchema;
use sealpipe_core::OptionError;
use serde::Deserialize;

use super::{Failure, FailureKind};

/// AWS credentials. Default: the [standard chain](sinks/aws_kinesis_firehose.md#credentials).
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AwsAuth {
    /// A fixed key's id. Prefer the workload's role.
    access_key_id: Option<String>,
    /// The fixed key's secret.
    secret_access_key: Option<String>,
    /// Goes with a temporary fixed key.
    session_token: Option<String>,
    /// A profile to use, even if the environment holds keys.
    profile: Option<String>,
    /// A role to take on with the credentials that are found.
    assume_role: Option<String>,
    /// Given when the role is taken on.
    external_id: Option<String>,
    /// The name of the role's session.
    session_name: Option<String>,
}

#[derive(Clone)]
pub struct Region(String);

impl Region {
    /// The option, or else the environment's region.
    pub fn new(option: Option<String>) -> Result<Self, OptionError> {
        let name =
            option.or_else(|| variable("AWS_REGION")).or_else(|| variable("AWS_DEFAULT_REGION"));
        let name = name.ok_or_else(|| {
            OptionError::new("", "`region` is missing", "add `region`, or set AWS_REGION")
        })?;
        // It becomes part of a host name.
        if name.is_empty() || !name.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
            return Err(OptionError::new(
                "region",
                "not a region",
                "give one such as \"us-east-1\"",
            ));
        }
        Ok(Self(name))
    }

    /// The service's address in this region, unless the environment names another.
    pub fn endpoint(&self, service: &str) -> String {
        let own = format!("AWS_ENDPOINT_URL_{}", service.to_uppercase());
        if let Some(url) = variable(&own).or_else(|| variable("AWS_ENDPOINT_URL")) {
            return url;
        }
        let domain = match self.0.split('-').next() {
            Some("cn") => "amazonaws.com.cn",
            Some("eusc") => "amazonaws.eu",
            _ => "amazonaws.com",
        };
        format!("https://{service}.{}.{domain}/", self.0)
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub struct AwsSigner {
    context: Context,
    auth: AwsAuth,
    service: &'static str,
    region: Region,
    /// Holds the credentials that were last found.
    current: Mutex<Option<Signer<Credential>>>,
}

impl AwsSigner {
    pub fn new(auth: AwsAuth, service: &'static str, region: Region) -> Result<Self, OptionError> {
        let (has_key, has_role) = (auth.access_key_id.is_some(), auth.assume_role.is_some());
        for (key, is_set, needed, is_there) in [
            ("access_key_id", has_key, "secret_access_key", auth.secret_access_key.is_some()),
            ("secret_access_key", auth.secret_access_key.is_some(), "access_key_id", has_key),
            ("session_token", auth.session_token.is_some(), "access_key_id", has_key),
            ("external_id", auth.external_id.is_some(), "assume_role", has_role),
            ("session_name", auth.session_name.is_some(), "assume_role", has_role),
        ] {
            if is_set && !is_there {
                let (problem, fix) =
                    (format!("it needs `{needed}`"), format!("add `auth.{needed}`"));
                return Err(OptionError::new(key, problem, fix).within("auth"));
            }
        }
        if has_key && auth.profile.is_some() {
            let problem = "`access_key_id` is set too";
            return Err(OptionError::new("auth.profile", problem, "remove one of them"));
        }
        Ok(Self { context: platform::context(), auth, service, region, current: Mutex::default() })
    }

    /// Adds the headers that sign a request, its body included.
    pub async fn sign(
        &self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        body: &[u8],
    ) -> Result<HeaderMap, Failure> {
        let request = http::Request::builder().method(method).uri(url.as_str()).body(());
        let request =
            request.map_err(|_| FailureKind::Unavailable.because("the URL is too long"))?;
        let (mut head, ()) = request.into_parts();
        head.headers = headers;
        let digest = HeaderValue::try_from(hex::encode(digest(&SHA256, body)));
        head.headers.insert("x-amz-content-sha256", digest.expect("hex is a header value"));
        let signer = self.current().get_or_insert_with(|| self.signer()).clone();
        // The library's own message can quote a credential service's answer.
        signer.sign(&mut head, None).await.map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::CredentialInvalid => {
                    "no usable AWS credentials are in the environment, a profile, a web identity, \
                     the container or the instance"
                }
                ErrorKind::PermissionDenied => "AWS refused to give credentials for the role",
                ErrorKind::ConfigInvalid => "the AWS profile or role is not set up correctly",
                _ => "the service that gives AWS credentials failed or could not be reached",
            };
            FailureKind::Unauthorized.because(cause)
        })?;
        Ok(head.headers)
    }

    /// A key in a file has no end date, so only a refusal shows that it has been replaced.
    pub fn forget_credentials(&self) {
        *self.current() = None;
    }

    fn current(&self) -> std::sync::MutexGuard<'_, Option<Signer<Credential>>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn signer(&self) -> Signer<Credential> {
        let Some(role) = &self.auth.assume_role else { return self.own_signer(self.service) };
        let session = self.auth.session_name.as_deref().unwrap_or("sealpipe");
        let mut provider = AssumeRoleCredentialProvider::new(role.clone(), self.own_signer("sts"))
            .with_role_session_name(session.into())
            .with_region(self.region.0.clone())
            .with_regional_sts_endpoint();
        if let Some(id) = &self.auth.external_id {
            provider = provider.with_external_id(id.clone());
        }
        Signer::new(
            self.context.clone(),
            provider,
            RequestSigner::new(self.service, &self.region.0),
        )
    }

    /// Signs with the credentials that need no role.
    fn own_signer(&self, service: &str) -> Signer<Credential> {
        let (context, signer) = (self.context.clone(), RequestSigner::new(service, &self.region.0));
        let AwsAuth { access_key_id, secret_access_key, session_token, profile, .. } = &self.auth;
        if let (Some(id), Some(secret)) = (access_key_id, secret_access_key) {
            let mut key = StaticCredentialProvider::new(id.trim(), secret.trim());
            if let Some(token) = session_token {
                key = key.with_session_token(token.trim());
            }
            return Signer::new(context, key, signer);
        }
        let mut chain = DefaultCredentialProvider::builder();
        if let Some(profile) = profile {
            // As with the AWS CLI's --profile, keys in the environment do not override it.
            chain = chain.with_profile(profile).no_env();
        }
        Signer::new(context, chain.build(), signer)
    }
}
