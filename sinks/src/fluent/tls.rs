//! The `tls` table. Its files are read for each new connection, so a renewal needs no restart.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use schemars::JsonSchema;
use sealpipe_core::OptionError;
use sealpipe_network::read_pem_items;
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::connection::Stream;

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TlsOptions {
    /// `false` turns the table off.
    pub enabled: bool,
    /// Authorities to trust beside the system's, in PEM.
    ca_file: Option<PathBuf>,
    /// This client's certificate and its chain, in PEM. It may hold the key too.
    crt_file: Option<PathBuf>,
    /// That certificate's key, in PEM with no password.
    key_file: Option<PathBuf>,
    /// The name that the server's certificate must hold. Default: the host of `address`.
    server_name: Option<String>,
}

impl Default for TlsOptions {
    fn default() -> Self {
        Self { enabled: true, ca_file: None, crt_file: None, key_file: None, server_name: None }
    }
}

pub struct Connector {
    options: TlsOptions,
    base_dir: PathBuf,
    name: ServerName<'static>,
    system_roots: RootCertStore,
}

impl TlsOptions {
    pub fn connector(self, host: &str, base_dir: &Path) -> Result<Connector, OptionError> {
        let name =
            self.server_name.as_deref().unwrap_or(host).to_owned().try_into().map_err(|_| {
                OptionError::new(
                    "tls.server_name",
                    "not a host's name",
                    "give a DNS name or an IP address",
                )
            })?;
        let mut system_roots = RootCertStore::empty();
        system_roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let connector = Connector { options: self, base_dir: base_dir.into(), name, system_roots };
        connector.config().map(|_| connector)
    }
}

impl Connector {
    pub async fn secure(&self, socket: TcpStream) -> io::Result<Box<dyn Stream>> {
        let config = self
            .config()
            .map_err(|error| io::Error::other(format!("`{}`: {}", error.key, error.problem)))?;
        Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(self.name.clone(), socket).await?))
    }

    fn config(&self) -> Result<ClientConfig, OptionError> {
        let TlsOptions { ca_file, crt_file, key_file, .. } = &self.options;
        let mut roots = self.system_roots.clone();
        if ca_file.is_some() || roots.is_empty() {
            roots.add_parsable_certificates(read_pem_items::<CertificateDer<'_>>(
                "tls.ca_file",
                "certificate",
                &self.base_dir,
                ca_file.as_ref(),
            )?);
        }
        let unusable = |error: rustls::Error| {
            OptionError::new(
                "tls",
                error.to_string(),
                "give a certificate and the key that belongs to it",
            )
        };
        let builder = ClientConfig::builder_with_provider(Arc::new(default_provider()));
        let builder = builder
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_root_certificates(roots);
        if crt_file.is_none() && key_file.is_none() {
            return Ok(builder.with_no_client_auth());
        }
        let chain =
            read_pem_items("tls.crt_file", "certificate", &self.base_dir, crt_file.as_ref())?;
        let mut keys: Vec<PrivateKeyDer<'_>> = read_pem_items(
            "tls.key_file",
            "unencrypted private key",
            &self.base_dir,
            key_file.as_ref().or(crt_file.as_ref()),
        )?;
        builder.with_client_auth_cert(chain, keys.remove(0)).map_err(unusable)
    }
}
