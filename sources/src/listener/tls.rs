//! A listener's `tls` table, and the principal that a client's certificate names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection};
use schemars::JsonSchema;
use sealpipe_core::OptionError;
use sealpipe_network::read_pem_items;
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

/// With this table, the source speaks only TLS.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TlsOptions {
    /// `false` turns the table off.
    pub enabled: bool,
    /// The server's certificate and its chain, in PEM, read when the source starts. It may hold the
    /// key too.
    crt_file: Option<PathBuf>,
    /// The certificate's key, in PEM.
    key_file: Option<PathBuf>,
    /// Clients need a certificate from one of these authorities, unless `tls.verify_certificate =
    /// false`.
    ca_file: Option<PathBuf>,
    /// Whether clients need a certificate. Default: `true` with `tls.ca_file`.
    verify_certificate: Option<bool>,
}

impl Default for TlsOptions {
    fn default() -> Self {
        Self {
            enabled: true,
            crt_file: None,
            key_file: None,
            ca_file: None,
            verify_certificate: None,
        }
    }
}

impl TlsOptions {
    pub fn verifies_clients(&self) -> bool {
        self.verify_certificate.unwrap_or(self.ca_file.is_some())
    }

    pub fn acceptor(&self, base_dir: &Path) -> Result<TlsAcceptor, OptionError> {
        let provider = Arc::new(default_provider());
        let clients = if self.verifies_clients() {
            let mut roots = RootCertStore::empty();
            let authorities =
                read_pem_items("tls.ca_file", "certificate", base_dir, self.ca_file.as_ref())?;
            roots.add_parsable_certificates(authorities);
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
            verifier.build().map_err(|_| {
                let fix = "name the certificate of the authority that signs clients' certificates";
                OptionError::new("tls.ca_file", "no certificate in the file can be used", fix)
            })?
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let chain: Vec<CertificateDer<'_>> =
            read_pem_items("tls.crt_file", "certificate", base_dir, self.crt_file.as_ref())?;
        let key_file = self.key_file.as_ref().or(self.crt_file.as_ref());
        let mut keys: Vec<PrivateKeyDer<'_>> =
            read_pem_items("tls.key_file", "unencrypted private key", base_dir, key_file)?;
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder.with_client_cert_verifier(clients).with_single_cert(chain, keys.remove(0))
            });
        config.map(|config| Arc::new(config).into()).map_err(|error| {
            let fix = "give a certificate, first in its file, and the key that belongs to it";
            OptionError::new("tls", error.to_string(), fix)
        })
    }
}

/// The first URI among the verified certificate's alternative names, or else the first DNS name.
pub fn principal(connection: &ServerConnection) -> Option<Arc<str>> {
    let certificate =
        webpki::EndEntityCert::try_from(connection.peer_certificates()?.first()?).ok()?;
    certificate.valid_uri_names().chain(certificate.valid_dns_names()).next().map(Arc::from)
}
