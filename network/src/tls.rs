//! The `tls` table of a client.

use std::fs;
use std::path::{Path, PathBuf};

use reqwest::{Certificate, ClientBuilder, Identity};
use rustls::pki_types::pem::PemObject;
use schemars::JsonSchema;
use sealpipe_core::OptionError;
use serde::Deserialize;

/// How the server is verified, and how sealpipe identifies itself to it.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TlsOptions {
    /// PEM certificates to trust beside the system's.
    ca_file: Option<PathBuf>,
    /// A client certificate and its chain, in PEM. It may hold the key too.
    crt_file: Option<PathBuf>,
    /// The client certificate's key, in PEM with no password.
    key_file: Option<PathBuf>,
    /// `false` trusts anyone. Default: `true`.
    verify_certificate: Option<bool>,
    /// `false` needs `tls.ca_file`, which is then the only authority. Default: `true`.
    verify_hostname: Option<bool>,
}

impl TlsOptions {
    pub(super) fn apply(
        &self,
        mut client: ClientBuilder,
        base_dir: &Path,
    ) -> Result<ClientBuilder, OptionError> {
        let read = |key: &str, path: &Option<PathBuf>| {
            path.as_ref().map(|path| read_pem(key, &base_dir.join(path))).transpose()
        };
        let authorities = read("tls.ca_file", &self.ca_file)?.map(authorities).transpose()?;
        client = match (self.verify_certificate, self.verify_hostname, authorities) {
            (Some(false), ..) => client.tls_danger_accept_invalid_certs(true),
            (_, Some(false), Some(authorities)) => {
                client.tls_certs_only(authorities).tls_danger_accept_invalid_hostnames(true)
            }
            (_, Some(false), None) => {
                let problem = "anyone with a public certificate could pose as the service";
                let fix = "remove it, or set `tls.ca_file`, which is then the only authority";
                return Err(OptionError::new("tls.verify_hostname", problem, fix));
            }
            (_, _, authorities) => client.tls_certs_merge(authorities.unwrap_or_default()),
        };
        match (read("tls.crt_file", &self.crt_file)?, read("tls.key_file", &self.key_file)?) {
            (None, None) => Ok(client),
            (certificate, key) => {
                let pem = [certificate.unwrap_or_default(), key.unwrap_or_default()].join("\n");
                let identity = Identity::from_pem(pem.as_bytes()).map_err(|_| {
                    OptionError::new(
                        "tls",
                        "`crt_file` and `key_file` do not hold a certificate and its key",
                        "give both as PEM, the key without a password",
                    )
                })?;
                Ok(client.identity(identity))
            }
        }
    }
}

fn authorities(pem: String) -> Result<Vec<Certificate>, OptionError> {
    Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|all| !all.is_empty()).ok_or_else(
        || {
            let fix = "give a PEM file, with `-----BEGIN CERTIFICATE-----` in it";
            OptionError::new("tls.ca_file", "the file holds no certificate", fix)
        },
    )
}

/// The path is not quoted, since Vector allows a key's own text in its place.
pub fn read_pem(key: &str, path: &Path) -> Result<String, OptionError> {
    let text = fs::read_to_string(path).map_err(|error| {
        OptionError::new(key, format!("cannot read the file: {error}"), "give a PEM file's path")
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The items of one kind, such as "certificate", of which there must be at least one.
pub fn read_pem_items<T: PemObject>(
    key: &str,
    kind: &str,
    base_dir: &Path,
    path: Option<&PathBuf>,
) -> Result<Vec<T>, OptionError> {
    let refuse = |problem: String| {
        OptionError::new(key, problem, format!("give the path of a PEM file with the {kind}"))
    };
    let path = path.ok_or_else(|| refuse("it is missing".into()))?;
    T::pem_slice_iter(read_pem(key, &base_dir.join(path))?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|items| !items.is_empty())
        .ok_or_else(|| refuse(format!("the file holds no {kind}")))
}
