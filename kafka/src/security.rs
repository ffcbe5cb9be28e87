//! The `tls` and `sasl` tables.

use std::path::{Path, PathBuf};

use rdkafka::ClientConfig;
use schemars::JsonSchema;
use sealpipe_core::OptionError;
use serde::Deserialize;

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "KafkaTls")]
pub struct Tls {
    /// Whether to use TLS. It is on if any other key of this table is set.
    enabled: Option<bool>,
    /// A PEM file with the authorities to trust, in place of the system's.
    ca_file: Option<PathBuf>,
    /// A PEM file with the client's certificate and its chain. It may hold the key too.
    crt_file: Option<PathBuf>,
    /// A PEM file with the client's private key.
    key_file: Option<PathBuf>,
    /// The password of that key.
    key_pass: Option<String>,
    /// `false` accepts any certificate, so anyone on the path can pose as a broker.
    verify_certificate: Option<bool>,
    /// `false` accepts any certificate from `ca_file`, whichever host it names.
    verify_hostname: Option<bool>,
}

impl Tls {
    /// Returns whether TLS is on.
    pub(crate) fn apply(
        &self,
        client: &mut ClientConfig,
        base_dir: &Path,
    ) -> Result<bool, OptionError> {
        if !self.enabled.unwrap_or(*self != Self::default()) {
            return Ok(false);
        }
        if self.key_file.is_some() && self.crt_file.is_none() {
            return Err(OptionError::new(
                "tls.key_file",
                "it has no certificate",
                "add `crt_file`",
            ));
        }
        for (key, setting, path) in [
            ("tls.ca_file", "ssl.ca.pem", self.ca_file.as_ref()),
            ("tls.crt_file", "ssl.certificate.pem", self.crt_file.as_ref()),
            ("tls.key_file", "ssl.key.pem", self.key_file.as_ref().or(self.crt_file.as_ref())),
        ] {
            if let Some(path) = path {
                client.set(setting, sealpipe_network::read_pem(key, &base_dir.join(path))?);
            }
        }
        if let Some(password) = &self.key_pass {
            client.set("ssl.key.password", password);
        }
        if self.verify_certificate == Some(false) {
            client.set("enable.ssl.certificate.verification", "false");
        } else if self.verify_hostname == Some(false) {
            if self.ca_file.is_none() {
                let problem = "anyone with a public certificate could pose as a broker";
                let fix = "remove it, or set `tls.ca_file`";
                return Err(OptionError::new("tls.verify_hostname", problem, fix));
            }
            client.set("ssl.endpoint.identification.algorithm", "none");
        }
        Ok(true)
    }
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sasl {
    /// Whether to authenticate. It is on if any other key of this table is set.
    enabled: Option<bool>,
    /// How to authenticate.
    mechanism: Option<Mechanism>,
    /// The account's name.
    username: Option<String>,
    /// Its password. Take it from a variable.
    password: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
enum Mechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    Scram256,
    #[serde(rename = "SCRAM-SHA-512")]
    Scram512,
}

impl Sasl {
    /// Returns whether SASL is on.
    pub(crate) fn apply(&self, client: &mut ClientConfig) -> Result<bool, OptionError> {
        if !self.enabled.unwrap_or(*self != Self::default()) {
            return Ok(false);
        }
        let mechanism = self.mechanism.map(|mechanism| match mechanism {
            Mechanism::Plain => "PLAIN",
            Mechanism::Scram256 => "SCRAM-SHA-256",
            Mechanism::Scram512 => "SCRAM-SHA-512",
        });
        for (name, value) in [
            ("mechanism", mechanism),
            ("username", self.username.as_deref()),
            ("password", self.password.as_deref()),
        ] {
            // A secret that came from a file often has a line end.
            let value = value.unwrap_or_default().trim_end_matches(['\r', '\n']);
            if value.is_empty() {
                let problem = format!("`{name}` is missing or empty");
                return Err(OptionError::new("sasl", problem, format!("add `{name}`")));
            }
            client.set(format!("sasl.{name}"), value);
        }
        Ok(true)
    }
}
