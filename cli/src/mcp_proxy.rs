//! `sealpipe mcp-proxy`.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use sealpipe_core::{HmacKey, KeyStore};
use sealpipe_mcp_proxy::{HttpOptions, Identities, Identity, Options, serve_http, serve_stdio};
use sealpipe_policy::FileCheck;
use sealpipe_producer::mcp::{Phase, TelemetryPolicy};

use crate::reconcile::public_key;
use crate::signing::usage;

/// Stand in front of an MCP server, and record each operation with no raw argument
///
/// For a stdio server, give its command after `--`; the exit status is then the server's. For a
/// Streamable HTTP server, give --upstream, and point clients at the same path on --listen.
#[derive(Args)]
#[command(group(ArgGroup::new("server").required(true).args(["command", "upstream"])))]
pub struct McpProxy {
    /// The folder for events-*.ndjson and ingress-*.ndjson; proxies may share it
    #[arg(long, value_name = "DIR")]
    log_dir: PathBuf,
    /// The server's MCP endpoint, such as http://127.0.0.1:8000/mcp
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// Where clients connect
    #[arg(
        long,
        value_name = "ADDRESS",
        default_value = "127.0.0.1:8687",
        conflicts_with = "command"
    )]
    listen: SocketAddr,
    /// Listen on an address other than loopback, leaving authentication to the server
    #[arg(long, conflicts_with = "command")]
    allow_unauthenticated: bool,
    /// Reach a server on another machine without TLS
    #[arg(long, conflicts_with = "command")]
    allow_plain_http: bool,
    /// Forward a request only once its first event is fsynced, and refuse it otherwise
    #[arg(long, conflicts_with = "policy")]
    audit_before_effect: bool,
    /// A signed telemetry policy
    #[arg(long, value_name = "FILE", requires = "policy_key")]
    policy: Option<PathBuf>,
    /// The public key that signed the policy
    #[arg(long, value_name = "FILE", requires = "policy")]
    policy_key: Option<PathBuf>,
    /// The HMAC key, of 32 bytes or more [default: made in DIR/keys]
    #[arg(long, value_name = "FILE")]
    digest_key: Option<PathBuf>,
    /// A value, or header:NAME [default: the user's id, or header:authorization]
    #[arg(long, value_name = "WHO")]
    principal: Option<Identity>,
    /// A value, or header:NAME [default: default]
    #[arg(long, value_name = "WHO")]
    tenant: Option<Identity>,
    /// A value, or header:NAME [default: stdio, or the peer's address]
    #[arg(long, value_name = "WHO")]
    client: Option<Identity>,
    /// [default: what the server says of itself]
    #[arg(long, value_name = "TEXT")]
    server_version: Option<String>,
    /// A larger message from a client is refused; one from the server passes, and only its id is read
    #[arg(long, value_name = "MIB", default_value_t = 16, value_parser = clap::value_parser!(u8).range(1..))]
    max_message_mib: u8,
    /// The stdio server's command and arguments
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl McpProxy {
    pub fn run(self) -> Result<ExitCode> {
        let policy = self.telemetry_policy()?;
        let digest_key = match &self.digest_key {
            Some(path) => HmacKey::read(path).context("--digest-key")?,
            None => KeyStore::Folder(self.log_dir.join("keys")).hmac_key("mcp")?,
        };
        let options = Options {
            log_dir: self.log_dir,
            digest_key,
            policy,
            identities: Identities {
                principal: self.principal,
                tenant: self.tenant,
                client: self.client,
            },
            server_version: self.server_version,
            max_message_bytes: usize::from(self.max_message_mib) << 20,
        };
        if let Some((program, arguments)) = self.command.split_first() {
            return serve_stdio(options, program, arguments).map(ExitCode::from);
        }
        let http = HttpOptions {
            listen: self.listen,
            upstream: self.upstream.context("give --upstream or a command")?,
            allow_plain_http: self.allow_plain_http,
            allow_unauthenticated: self.allow_unauthenticated,
        };
        serve_http(options, http).map(|()| ExitCode::SUCCESS)
    }

    fn telemetry_policy(&self) -> Result<TelemetryPolicy> {
        let Some((path, key)) = self.policy.as_ref().zip(self.policy_key.as_ref()) else {
            let required = self.audit_before_effect.then_some(Phase::RequestReceived);
            return Ok(TelemetryPolicy::built_in(required.as_slice())?);
        };
        let signer = sealpipe_policy::Identity::Key(public_key(key)?);
        let document = FileCheck::by(signer).verify(path, None).map_err(usage)?;
        TelemetryPolicy::parse(document.bytes()).with_context(|| path.display().to_string())
    }
}
