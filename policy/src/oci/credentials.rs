//! Registry credentials, from where `docker login` puts them.

use std::collections::BTreeMap;
use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use super::reference::{DOCKER_HUB, canonical_host};
use crate::manifest::is_plain_name;
use crate::{Cause, Refusal, files};

/// The name under which Docker files the credentials of its own registry.
const DOCKER_HUB_LOGIN: &str = "https://index.docker.io/v1/";

/// Docker's `config.json`. It is read only when a registry asks for credentials. The default
/// is no credentials.
#[derive(Clone, Debug, Default)]
pub struct DockerConfig(Option<PathBuf>);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Login {
    pub username: String,
    pub secret: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    auths: BTreeMap<String, Stored>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    auth: String,
    username: String,
    password: String,
}

impl DockerConfig {
    /// `$DOCKER_CONFIG/config.json`, or else `~/.docker/config.json`.
    pub fn from_env() -> Self {
        let folder =
            env::var_os("DOCKER_CONFIG").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let folder = folder.or_else(|| Some(env::home_dir()?.join(".docker")));
        Self(folder.map(|folder| folder.join("config.json")))
    }

    pub fn at(path: &Path) -> Self {
        Self(Some(path.into()))
    }

    pub(super) fn login(&self, registry: &str) -> Result<Option<Login>, Refusal> {
        let Some(path) = self.0.as_deref().filter(|path| path.exists()) else { return Ok(None) };
        // A parser's message could quote a password.
        let malformed = || {
            Cause::RegistryRefused
                .because("not a valid Docker config", "run `docker login` to write it again")
                .about(path.display())
        };
        let config: Config =
            serde_json::from_slice(&files::read_text(path)?).map_err(|_| malformed())?;
        let helper = entry_for(&config.cred_helpers, registry).or(config.creds_store.as_ref());
        if let Some(login) = helper.and_then(|helper| ask_helper(helper, registry)) {
            return Ok(Some(login));
        }
        Ok(match entry_for(&config.auths, registry) {
            Some(Stored { auth, .. }) if !auth.is_empty() => {
                Some(decode(auth).ok_or_else(malformed)?)
            }
            Some(Stored { username, password, .. }) if !username.is_empty() => {
                Some(Login { username: username.clone(), secret: password.clone() })
            }
            _ => None,
        })
    }
}

/// An entry may be filed under a host or under a URL.
fn entry_for<'a, T>(entries: &'a BTreeMap<String, T>, registry: &str) -> Option<&'a T> {
    let matches = |name: &str| {
        let name = name.split_once("://").map_or(name, |(_, rest)| rest);
        canonical_host(name.split_once('/').map_or(name, |(host, _)| host)) == registry
    };
    entries.iter().find(|(name, _)| matches(name)).map(|(_, entry)| entry)
}

fn decode(auth: &str) -> Option<Login> {
    let text = String::from_utf8(BASE64_STANDARD.decode(auth).ok()?).ok()?;
    let (username, secret) = text.split_once(':')?;
    Some(Login { username: username.into(), secret: secret.into() })
}

/// A helper also fails when it simply has no login, and a public module needs none.
fn ask_helper(helper: &str, registry: &str) -> Option<Login> {
    let program = is_plain_name(helper).then(|| format!("docker-credential-{helper}"))?;
    let mut command = Command::new(&program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command
        .spawn()
        .inspect_err(|error| tracing::warn!("cannot run {program}: {error}"))
        .ok()?;
    let server = if registry == DOCKER_HUB { DOCKER_HUB_LOGIN } else { registry };
    // A helper that does not read its input is judged by its answer.
    let _ = child.stdin.take()?.write_all(server.as_bytes());
    let output = child.wait_with_output().ok().filter(|output| output.status.success())?;
    serde_json::from_slice(&output.stdout).ok()
}
