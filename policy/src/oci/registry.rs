//! A blocking client for one repository of an OCI registry.
//!
//! - Plain HTTP is used only between a loopback registry and loopback addresses. That holds for
//!   redirects, token services and upload locations too.
//! - Credentials go only to the registry and to the token service that it names.
//! - Every request has a deadline, and every answer a size limit.

use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::blocking::{Client, ClientBuilder, RequestBuilder, Response};
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE};
use reqwest::{Method, StatusCode, Url, redirect};
use serde_json::Value;

use super::challenge::Challenge;
use super::credentials::Login;
use super::layout::{ACCEPTED_MANIFESTS, Descriptor, IMAGE_MANIFEST, bad_artifact};
use super::{DockerConfig, Reference};
use crate::files::{MAX_METADATA_BYTES, read_at_most, too_large};
use crate::{Cause, Digest, Refusal};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(15);
/// A transfer gets [`TIMEOUT`] plus the time that it takes at this rate.
const SLOWEST_BYTES_PER_SECOND: u64 = 100_000;
const MAX_REDIRECTS: usize = 5;

#[derive(Clone, Copy)]
pub(super) enum Access {
    Pull,
    Push,
}

enum Authorization {
    None,
    Basic(Login),
    Bearer(String),
}

impl Authorization {
    fn apply(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::None => request,
            Self::Basic(login) => request.basic_auth(&login.username, Some(&login.secret)),
            Self::Bearer(token) => request.bearer_auth(token),
        }
    }
}

pub(super) struct Registry<'a> {
    client: Client,
    /// `…/v2/REPOSITORY/`.
    base: Url,
    reference: &'a Reference,
    docker: &'a DockerConfig,
    access: Access,
    authorization: Authorization,
}

impl<'a> Registry<'a> {
    pub fn connect(
        reference: &'a Reference,
        docker: &'a DockerConfig,
        access: Access,
    ) -> Result<Self, Refusal> {
        let base = reference.url()?;
        let (client, base) = if is_loopback(&base) {
            connect_to_loopback(base)?
        } else {
            (client_for(&base).build().map_err(unreachable)?, base)
        };
        Ok(Self { client, base, reference, docker, access, authorization: Authorization::None })
    }

    /// The manifest with this tag or digest, if there is one.
    pub fn manifest(&mut self, target: &str) -> Result<Option<Vec<u8>>, Refusal> {
        self.document(&format!("manifests/{target}"))
    }

    /// The index of manifests that refer to `digest`, if the registry has that API.
    pub fn referrers(&mut self, digest: Digest) -> Result<Option<Vec<u8>>, Refusal> {
        match self.document(&format!("referrers/{digest}")) {
            // Registries that lack the API do not all say 404.
            Err(refusal) if refusal.cause() == Cause::RegistryRefused => Ok(None),
            answer => answer,
        }
    }

    fn document(&mut self, path: &str) -> Result<Option<Vec<u8>>, Refusal> {
        let url = join(&self.base, path)?;
        let response =
            self.send(Method::GET, url, |request| request.header(ACCEPT, ACCEPTED_MANIFESTS))?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        body(self.succeeded(response)?, MAX_METADATA_BYTES).map(Some)
    }

    /// Returns only bytes that have the digest that `blob` names.
    pub fn blob(&mut self, blob: &Descriptor, limit: u64) -> Result<Vec<u8>, Refusal> {
        if blob.size > limit {
            return Err(too_large(limit));
        }
        let url = join(&self.base, &format!("blobs/{}", blob.digest))?;
        let response =
            self.send(Method::GET, url, |request| request.timeout(transfer_time(blob.size)))?;
        match body(self.succeeded(response)?, blob.size) {
            Ok(bytes) if Digest::of(&bytes) == blob.digest => Ok(bytes),
            Err(refusal) if refusal.cause() != Cause::TooLarge => Err(refusal),
            _ => Err(Cause::Altered.because(
                format!(
                    "the registry's copy of {} was altered: it has another digest",
                    blob.digest
                ),
                "check the registry's storage, and publish the module again",
            )),
        }
    }

    pub fn put_blob(&mut self, media_type: &str, bytes: &[u8]) -> Result<Descriptor, Refusal> {
        let blob = Descriptor::of(media_type, bytes);
        let url = join(&self.base, "blobs/uploads/")?;
        let response =
            self.send(Method::POST, url, |request| request.header("content-length", 0))?;
        let response = self.succeeded(response)?;
        let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
        let mut url = join(
            response.url(),
            location.ok_or_else(|| misbehaved("named no place to upload to"))?,
        )?;
        url.query_pairs_mut().append_pair("digest", &blob.digest.to_string());
        self.put(url, "application/octet-stream", bytes).map(|()| blob)
    }

    pub fn put_manifest(&mut self, target: &str, bytes: &[u8]) -> Result<(), Refusal> {
        self.put(join(&self.base, &format!("manifests/{target}"))?, IMAGE_MANIFEST, bytes)
    }

    fn put(&mut self, url: Url, media_type: &str, bytes: &[u8]) -> Result<(), Refusal> {
        let response = self.send(Method::PUT, url, |request| {
            let timeout = transfer_time(bytes.len() as u64);
            request.header(CONTENT_TYPE, media_type).body(bytes.to_vec()).timeout(timeout)
        })?;
        self.succeeded(response).map(drop)
    }

    /// Sends a request, and once more with credentials if the registry asks for them.
    fn send(
        &mut self,
        method: Method,
        url: Url,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Refusal> {
        let attempt = |this: &Self| {
            let mut request = complete(this.request(method.clone(), &url)?);
            if url.origin() == this.base.origin() {
                request = this.authorization.apply(request);
            }
            request.send().map_err(unreachable)
        };
        let response = attempt(self)?;
        if response.status() != StatusCode::UNAUTHORIZED
            || response.url().origin() != self.base.origin()
        {
            return Ok(response);
        }
        let headers = response.headers().get_all(WWW_AUTHENTICATE);
        let Some(challenge) =
            headers.iter().find_map(|value| Challenge::parse(value.to_str().ok()?))
        else {
            return Ok(response);
        };
        self.authorization = self.answer(challenge)?;
        attempt(self)
    }

    fn request(&self, method: Method, url: &Url) -> Result<RequestBuilder, Refusal> {
        if !may_contact(&self.base, url) {
            return Err(misbehaved("pointed to an address that does not use HTTPS"));
        }
        Ok(self.client.request(method, url.clone()).timeout(TIMEOUT))
    }

    fn answer(&self, challenge: Challenge<'_>) -> Result<Authorization, Refusal> {
        let login = self.docker.login(&self.reference.registry)?;
        let basic = login.map_or(Authorization::None, Authorization::Basic);
        let Challenge::Bearer { realm, service } = challenge else { return Ok(basic) };
        let actions = match self.access {
            Access::Pull => "pull",
            Access::Push => "pull,push",
        };
        let mut url = join(&self.base, realm)?;
        url.query_pairs_mut()
            .extend_pairs(service.map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:{actions}", self.reference.repository));
        let response = basic.apply(self.request(Method::GET, &url)?).send().map_err(unreachable)?;
        let grant = body(self.succeeded(response)?, MAX_METADATA_BYTES)?;
        let grant: Value = serde_json::from_slice(&grant).unwrap_or_default();
        let token = grant["token"].as_str().or(grant["access_token"].as_str());
        Ok(Authorization::Bearer(token.ok_or_else(|| misbehaved("sent no token"))?.into()))
    }

    fn succeeded(&self, response: Response) -> Result<Response, Refusal> {
        let status = response.status();
        match status.as_u16() {
            200..=299 => Ok(response),
            300..=399 => {
                Err(misbehaved("redirected too often, or to an address that does not use HTTPS"))
            }
            401 | 403 => Err(Cause::RegistryRefused.because(
                format!("the registry denied access ({status})"),
                format!(
                    "check the repository's name, and run `docker login {}`",
                    self.reference.registry
                ),
            )),
            408 | 429 | 500.. => Err(unavailable(format!("it answered {status}"))),
            _ => Err(misbehaved(&format!("answered {status}"))),
        }
    }
}

fn client_for(registry: &Url) -> ClientBuilder {
    let registry = registry.clone();
    let redirects = redirect::Policy::custom(move |attempt| {
        let follow =
            attempt.previous().len() <= MAX_REDIRECTS && may_contact(&registry, attempt.url());
        if follow { attempt.follow() } else { attempt.stop() }
    });
    Client::builder()
        .user_agent(concat!("sealpipe/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(redirects)
}

/// Uses plain HTTP if the registry does not speak TLS, even on a system with no CA certificates.
fn connect_to_loopback(mut base: Url) -> Result<(Client, Url), Refusal> {
    let direct = || client_for(&base).no_proxy();
    let client =
        direct().build().or_else(|_| direct().tls_certs_only([]).build()).map_err(unreachable)?;
    match client.head(join(&base, "/v2/")?).timeout(CONNECT_TIMEOUT).send().map_err(unreachable) {
        Ok(_) => {}
        // It does speak TLS, and over HTTP would only answer 400.
        Err(refusal) if refusal.to_string().contains("certificate") => return Err(refusal),
        Err(_) => base.set_scheme("http").expect("http can replace https"),
    }
    Ok((client, base))
}

fn body(response: Response, limit: u64) -> Result<Vec<u8>, Refusal> {
    let announced = response.content_length().unwrap_or(0);
    read_at_most(response, announced, limit)
        .map_err(|error| unavailable(format!("its answer broke off ({})", error.kind())))?
        .ok_or_else(|| too_large(limit))
}

fn transfer_time(bytes: u64) -> Duration {
    TIMEOUT + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND)
}

fn join(base: &Url, path: &str) -> Result<Url, Refusal> {
    base.join(path).map_err(|_| bad_artifact("the registry named an invalid URL"))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn may_contact(registry: &Url, url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(registry) && is_loopback(url))
}

/// Only the innermost error is shown: the outer ones quote the URL, which may hold a token.
fn unreachable(error: reqwest::Error) -> Refusal {
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    unavailable(cause.to_string())
}

fn unavailable(why: String) -> Refusal {
    Cause::RegistryUnavailable.because(
        format!("the registry is unavailable: {why}"),
        "check its address and certificate; only a loopback registry may use plain HTTP",
    )
}

fn misbehaved(what: &str) -> Refusal {
    Cause::RegistryRefused
        .because(format!("the registry {what}"), "check the reference, and the registry's log")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_stays_on_loopback() {
        for (registry, url, want) in [
            ("https://r.example", "https://storage.example", true),
            ("https://r.example", "http://r.example", false),
            ("https://r.example", "http://127.0.0.1", false),
            ("http://localhost:5000", "http://[::1]:5001", true),
            ("http://127.0.0.1", "http://r.example", false),
            ("http://127.0.0.1", "http://localhost.example", false),
            ("http://127.0.0.1", "ftp://127.0.0.1", false),
        ] {
            assert_eq!(
                may_contact(&registry.parse().unwrap(), &url.parse().unwrap()),
                want,
                "{registry} to {url}"
            );
        }
    }
}
