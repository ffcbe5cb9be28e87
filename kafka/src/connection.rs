//! Turns a component's options into librdkafka's settings.
//!
//! - Nothing crosses a network in the clear unless the config says `allow_plaintext`.
//! - Checking settings connects to nothing, and an error never quotes a value.

use std::net::IpAddr;
use std::path::Path;

use rdkafka::ClientConfig;
use rdkafka::config::{FromClientConfig, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use sealpipe_core::OptionError;

use crate::{NativeOptions, Sasl, Tls};

const DEFAULT_PORT: u16 = 9092;

/// The options that both components have. Serde cannot flatten them and still refuse unknown keys.
pub struct Connection {
    pub bootstrap_servers: String,
    pub tls: Tls,
    pub sasl: Sasl,
    pub allow_plaintext: bool,
    pub socket_timeout_ms: Option<u32>,
    pub librdkafka_options: NativeOptions,
}

#[derive(Clone)]
pub struct Settings {
    pub client: ClientConfig,
    /// Each as `host:port`, in lower case.
    pub servers: Vec<String>,
}

impl Connection {
    /// `own` is what the component sets for a client of type `T`, before `librdkafka_options`.
    pub fn settings<T: FromClientConfig>(
        self,
        own: &[(&str, &str)],
        base_dir: &Path,
    ) -> Result<Settings, OptionError> {
        let servers = servers(&self.bootstrap_servers)?;
        let mut client = ClientConfig::new();
        client.set_log_level(RDKafkaLogLevel::Emerg);
        let socket_timeout = self.socket_timeout_ms.unwrap_or(60_000);
        let protocol = match (self.sasl.apply(&mut client)?, self.tls.apply(&mut client, base_dir)?)
        {
            (false, false) => "plaintext",
            (false, true) => "ssl",
            (true, false) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        let shared = [
            ("client.id", "sealpipe"),
            ("security.protocol", protocol),
            ("socket.keepalive.enable", "true"),
            ("socket.timeout.ms", &milliseconds("socket_timeout_ms", socket_timeout, 300_000)?),
        ];
        shared.iter().chain(own).for_each(|(name, value)| _ = client.set(*name, *value));
        self.librdkafka_options.apply(&mut client)?;
        if client.get("ssl.ca.pem").or(client.get("ssl.ca.location")).is_none() {
            // The OpenSSL that is built in does not know where this system keeps its authorities.
            client.set("ssl.ca.location", "probe");
        }

        let protocol = client.get("security.protocol").unwrap_or_default().to_lowercase();
        let is_local = servers.iter().all(|server| is_loopback(server));
        if !protocol.ends_with("ssl") && !is_local && !self.allow_plaintext {
            let problem = "events and credentials would cross the network unencrypted";
            let fix = "set `tls.enabled = true`, or `allow_plaintext = true`";
            return Err(OptionError::new("bootstrap_servers", problem, fix));
        }
        // It has no servers yet, so it connects to nothing.
        client.create::<T>().map_err(refusal)?;
        client.set("bootstrap.servers", servers.join(","));
        Ok(Settings { client, servers })
    }
}

fn refusal(error: KafkaError) -> OptionError {
    match error {
        KafkaError::ClientCreation(cause) if cause.contains("ssl.") => {
            let problem = "the certificates or the key cannot be used";
            let fix = "give PEM files, the key that belongs to the certificate, and its `key_pass`";
            OptionError::new("tls", problem, fix)
        }
        // These name settings and their bounds, not values.
        KafkaError::ClientCreation(cause) if cause.starts_with('`') => {
            OptionError::new("librdkafka_options", cause, "make the settings agree")
        }
        _ => {
            let problem = "librdkafka cannot make a client with these settings";
            let fix = "check `sasl` and `librdkafka_options`; GSSAPI and OIDC are not built in";
            OptionError::new("", problem, fix)
        }
    }
}

fn servers(list: &str) -> Result<Vec<String>, OptionError> {
    let server = |text: &str| {
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, port.parse::<u16>().ok()?),
            None => (text, DEFAULT_PORT),
        };
        let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let is_address = host.starts_with('[') && address(host).is_some();
        (is_name && !host.is_empty() || is_address)
            .then(|| format!("{}:{port}", host.to_lowercase()))
    };
    let listed = list.split(',').map(str::trim).filter(|text| !text.is_empty());
    listed.map(server).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()).ok_or_else(|| {
        let fix = "write \"HOST:PORT,HOST:PORT\", with no scheme or credentials";
        OptionError::new("bootstrap_servers", "not a list of brokers", fix)
    })
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

fn is_loopback(server: &str) -> bool {
    server.rsplit_once(':').is_some_and(|(host, _)| sealpipe_network::is_loopback_host(host))
}

pub fn check_topic(key: &str, name: &str) -> Result<(), OptionError> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if !(1..=249).contains(&name.len()) || !name.chars().all(is_allowed) {
        let fix = "use up to 249 letters, digits, `.`, `_` and `-`";
        return Err(OptionError::new(key, "not a topic's name", fix));
    }
    Ok(())
}

/// Checks a duration, and writes it as librdkafka takes it.
pub fn milliseconds(key: &str, value: u32, most: u32) -> Result<String, OptionError> {
    if !(10..=most).contains(&value) {
        return Err(OptionError::new(
            key,
            "out of range",
            format!("use a value from 10 to {most}"),
        ));
    }
    Ok(value.to_string())
}
