//! `oci://HOST[:PORT]/REPOSITORY[:TAG][@sha256:HEX]`.
//!
//! Each part is limited to the characters that the distribution spec allows, so it can be put
//! in a URL as it is.

use std::fmt;
use std::str::FromStr;

use reqwest::Url;

use crate::{Cause, Digest, Refusal};

pub(super) const DOCKER_HUB: &str = "docker.io";
const DOCKER_HUB_API: &str = "registry-1.docker.io";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub(super) registry: String,
    pub(super) repository: String,
    pub(super) tag: Option<String>,
    digest: Option<Digest>,
}

impl Reference {
    pub const SCHEME: &str = "oci://";

    /// The digest of the artifact's manifest, if the reference gives it.
    pub fn digest(&self) -> Option<Digest> {
        self.digest
    }

    pub(super) fn with_digest(&self, digest: Digest) -> Self {
        Self { digest: Some(digest), ..self.clone() }
    }

    /// What to ask the registry for. A digest wins over a tag.
    pub(super) fn target(&self) -> String {
        self.digest
            .map(String::from)
            .or_else(|| self.tag.clone())
            .unwrap_or_else(|| "latest".into())
    }

    /// The root of the repository's API, over HTTPS.
    pub(super) fn url(&self) -> Result<Url, Refusal> {
        let host = if self.registry == DOCKER_HUB { DOCKER_HUB_API } else { &self.registry };
        Url::parse(&format!("https://{host}/v2/{}/", self.repository))
            .map_err(|_| invalid("its registry is not a host and port"))
    }
}

/// The scheme is optional, as other tools write references without it.
impl FromStr for Reference {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let text = text.strip_prefix(Self::SCHEME).unwrap_or(text);
        let (registry, rest) =
            text.split_once('/').ok_or_else(|| invalid("it names no repository"))?;
        if registry.contains('@') {
            return Err(invalid("credentials belong in Docker's config.json"));
        }
        let is_host = registry == "localhost" || registry.contains(['.', ':']);
        if !is_host || !registry.bytes().all(|b| b.is_ascii_alphanumeric() || b"-.:[]".contains(&b))
        {
            return Err(invalid("it does not start with a registry's host"));
        }
        let (rest, digest) = match rest.split_once('@') {
            Some((rest, digest)) => (rest, Some(digest.parse().map_err(invalid)?)),
            None => (rest, None),
        };
        let (repository, tag) =
            rest.split_once(':').map_or((rest, None), |(name, tag)| (name, Some(tag)));
        if repository.len() > 255 || !repository.split('/').all(is_path_part) {
            return Err(invalid(
                "a repository has lower-case letters, digits, '.', '_', '-' and '/'",
            ));
        }
        if !tag.is_none_or(is_tag) {
            return Err(invalid("a tag has up to 128 letters, digits, '.', '_' and '-'"));
        }
        let registry = canonical_host(registry);
        let is_official = registry == DOCKER_HUB && !repository.contains('/');
        let repository =
            if is_official { format!("library/{repository}") } else { repository.into() };
        let reference = Self { registry, repository, tag: tag.map(String::from), digest };
        reference.url().map(|_| reference)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}/{}", Self::SCHEME, self.registry, self.repository)?;
        if let Some(tag) = &self.tag {
            write!(formatter, ":{tag}")?;
        }
        self.digest.map_or(Ok(()), |digest| write!(formatter, "@{digest}"))
    }
}

/// Docker Hub goes by three names.
pub(super) fn canonical_host(host: &str) -> String {
    match host.to_ascii_lowercase().as_str() {
        "index.docker.io" | DOCKER_HUB_API => DOCKER_HUB.into(),
        host => host.into(),
    }
}

fn is_path_part(part: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    part.starts_with(is_plain)
        && part.ends_with(is_plain)
        && part.chars().all(|c| is_plain(c) || "._-".contains(c))
}

fn is_tag(tag: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    tag.len() <= 128
        && tag.starts_with(is_word)
        && tag.chars().all(|c| is_word(c) || ".-".contains(c))
}

/// The text is not quoted, in case it holds a password.
fn invalid(problem: &str) -> Refusal {
    Cause::BadReference.because(
        format!("not an OCI reference: {problem}"),
        "write oci://HOST/REPOSITORY:TAG or oci://HOST/REPOSITORY@sha256:DIGEST",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_names_one_manifest_url() {
        let digest = Digest::of(b"");
        let url = |text: &str| {
            text.parse()
                .ok()
                .map(|r: Reference| format!("{}manifests/{}", r.url().unwrap(), r.target()))
        };
        for (text, want) in [
            ("oci://r.example/a/b:1.0".into(), "https://r.example/v2/a/b/manifests/1.0".into()),
            ("localhost:5000/a".into(), "https://localhost:5000/v2/a/manifests/latest".into()),
            ("oci://[::1]:5000/a:v".into(), "https://[::1]:5000/v2/a/manifests/v".into()),
            (
                format!("r.example/a:1@{digest}"),
                format!("https://r.example/v2/a/manifests/{digest}"),
            ),
            (
                "docker.io/a".into(),
                format!("https://{DOCKER_HUB_API}/v2/library/a/manifests/latest"),
            ),
        ] {
            assert_eq!(url(&text), Some(want), "{text}");
        }
        for text in [
            "oci://r.example",
            "oci://team/a",
            "https://r.example/a",
            "oci://r.example:port/a",
            "oci://user:password@r.example/a",
            "oci://r.example/../a",
            "oci://r.example/a//b",
            "oci://r.example/A",
            "oci://r.example/a?b",
            "oci://r.example/a:",
            "oci://r.example/a:1/../2",
            "oci://r.example/a@sha256:12",
        ] {
            assert_eq!(url(text), None, "{text}");
        }
    }
}
