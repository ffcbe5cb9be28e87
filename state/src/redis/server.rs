//! Connects to a Redis, and refuses one that could drop state without a word.
//!
//! No error or log from here holds the URL or the password.

use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

use anyhow::{anyhow, bail};
use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, Connection, ConnectionAddr, ConnectionInfo, ErrorKind, InfoDict,
    IntoConnectionInfo, RedisError, TlsCertificates,
};
use sealpipe_core::OptionError;
use sealpipe_network::{is_loopback, read_pem};

use crate::options::Tls;
use crate::{Refusal, StateOptions};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Server {
    pub options: StateOptions,
    info: ConnectionInfo,
    base_dir: PathBuf,
    unknown_fsync: Once,
}

impl Server {
    pub fn new(options: StateOptions, base_dir: &Path) -> Result<Self, OptionError> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:/".contains(c);
        if !(1..=128).contains(&options.key_prefix.len())
            || !options.key_prefix.chars().all(is_plain)
        {
            let fix = "use up to 128 letters, digits and `_-.:/`";
            return Err(OptionError::new("key_prefix", "not a usable prefix", fix));
        }
        if !(2..=86_400).contains(&options.replica_timeout_secs) {
            return Err(OptionError::new(
                "replica_timeout_secs",
                "out of range",
                "give 2 to 86400",
            ));
        }
        let (info, base_dir) = (connection_info(&options)?, base_dir.into());
        let server = Self { options, info, base_dir, unknown_fsync: Once::new() };
        server.client()?;
        Ok(server)
    }

    fn client(&self) -> Result<Client, OptionError> {
        let unusable = |_| {
            let fix = "give PEM files, and with `crt_file` its key, without a password";
            OptionError::new("tls", "a certificate or key cannot be read", fix)
        };
        let Tls { ca_file, crt_file, key_file } = &self.options.tls;
        if self.options.tls == Tls::default() {
            return Client::open(self.info.clone()).map_err(unusable);
        }
        let read = |key: &str, path: &Option<PathBuf>, label: &str| {
            let Some(path) = path else { return Ok(None) };
            let pem = read_pem(key, &self.base_dir.join(path))?;
            if !pem.contains(&format!("{label}-----")) {
                let problem = format!("the file holds no {}", label.to_lowercase());
                return Err(OptionError::new(key, problem, "give a PEM file"));
            }
            Ok(Some(pem.into_bytes()))
        };
        let root_cert = read("tls.ca_file", ca_file, "CERTIFICATE")?;
        let key = read("tls.key_file", key_file, "PRIVATE KEY")?;
        let client_tls = match (read("tls.crt_file", crt_file, "CERTIFICATE")?, key) {
            (None, None) => None,
            (None, Some(_)) => {
                return Err(OptionError::new("tls", "`crt_file` is missing", "add `crt_file`"));
            }
            (Some(client_cert), key) => {
                let client_key = key.unwrap_or_else(|| client_cert.clone());
                Some(ClientTlsConfig { client_cert, client_key })
            }
        };
        let certificates = TlsCertificates { client_tls, root_cert };
        Client::build_with_tls(self.info.clone(), certificates).map_err(unusable)
    }

    /// Also gives a name for this run of the server.
    pub fn connect(&self) -> anyhow::Result<(Connection, String)> {
        let client = self.client().map_err(|error| error.within("state"))?;
        let connect = || {
            let mut connection = client.get_connection_with_timeout(CONNECT_TIMEOUT)?;
            connection.set_read_timeout(Some(REPLY_TIMEOUT))?;
            connection.set_write_timeout(Some(REPLY_TIMEOUT))?;
            let info: InfoDict = redis::cmd("INFO").query(&mut connection)?;
            Ok((connection, info))
        };
        let (mut connection, info) = connect().map_err(|error| self.explain(&error))?;
        let field = |name| info.get::<String>(name).unwrap_or_default();
        if field("cluster_enabled") == "1" {
            bail!(self.refuse("is in cluster mode", "use a primary that is not in a cluster"));
        }
        if field("loading") == "1" {
            bail!("{self} is loading its data");
        }
        if field("role") == "slave" {
            bail!("{self} is a replica, and `state.url` has to lead to the primary");
        }
        if field("maxmemory") != "0" && field("maxmemory_policy").starts_with("allkeys") {
            bail!(self.refuse(
                "evicts keys when it is full, and would drop the state",
                "set `maxmemory-policy noeviction` in Redis"
            ));
        }
        if !self.options.allow_volatile
            && (field("aof_enabled") != "1" || !self.may_fsync_always(&mut connection)?)
        {
            bail!(self.refuse(
                "answers a write before it is on disk, and so could lose state in a crash",
                "set `appendonly yes` and `appendfsync always` in Redis, or `state.allow_volatile = true`"
            ));
        }
        // A letter first, so that YAML reads it as text.
        let run: String =
            field("run_id").chars().filter(char::is_ascii_alphanumeric).take(12).collect();
        Ok((connection, format!("run-{run}")))
    }

    /// Hosted servers often withhold `CONFIG`.
    fn may_fsync_always(&self, connection: &mut Connection) -> anyhow::Result<bool> {
        let setting = redis::cmd("CONFIG").arg("GET").arg("appendfsync").query(connection);
        match setting {
            Ok::<(String, String), _>((_, value)) => Ok(value == "always"),
            Err(error) if error.is_io_error() => Err(self.explain(&error)),
            Err(_) => {
                self.unknown_fsync.call_once(|| {
                    tracing::warn!("{self} does not show `appendfsync`; check that it is `always`")
                });
                Ok(true)
            }
        }
    }

    pub fn refuse(&self, problem: &str, fix: impl Into<String>) -> Refusal {
        Refusal::new(format!("{self} {problem}"), fix)
    }

    /// A server may repeat the command that it refuses, so its words on signing in are left out.
    pub fn explain(&self, error: &RedisError) -> anyhow::Error {
        let text = error.to_string().escape_debug().to_string().replace("\\'", "'");
        let is_denied = error.code() == Some("NOPERM") || text.contains("executing the script");
        if error.kind() == ErrorKind::AuthenticationFailed && text.contains("max number of") {
            anyhow!("{self} has too many clients")
        } else if error.kind() == ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
        {
            let fix = "check `state.user` and `state.password`";
            self.refuse("does not accept the credentials", fix).into()
        } else if is_denied || text.contains("ACL failure") {
            let fix = "give the user the rights that docs/state.md lists";
            self.refuse(&format!("denies a command ({text})"), fix).into()
        } else if text.contains("invalid peer certificate") {
            let fix = "check `state.tls.ca_file`, and the host in `state.url`";
            self.refuse(&format!("is not trusted ({text})"), fix).into()
        } else if error.is_timeout() {
            anyhow!("no answer from {self} in time")
        } else if error.is_io_error() {
            anyhow!("no answer from {self}: {text}")
        } else if error.kind() == ErrorKind::Parse {
            anyhow!("{self} does not answer as Redis does")
        } else {
            anyhow!("{self} answered: {text}")
        }
    }
}

impl std::fmt::Display for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Redis at {}", self.info.addr())
    }
}

fn connection_info(options: &StateOptions) -> Result<ConnectionInfo, OptionError> {
    let form = "write it as rediss://HOST[:PORT][/DATABASE], and give `password` apart";
    let url = options.url.as_deref().ok_or_else(|| {
        OptionError::new("", "`url` is missing", "add `url = \"rediss://HOST:6379\"`")
    })?;
    // An unescaped `/`, `?` or `#` in a password would make part of it the host, which is logged.
    let url = redis::parse_redis_url(url)
        .filter(|url| url.fragment().is_none() && url.query().is_none_or(|q| !q.contains('@')));
    let parsed = url.and_then(|url| Some((is_loopback(&url), url.into_connection_info().ok()?)));
    let (is_local, info) =
        parsed.ok_or_else(|| OptionError::new("url", "not a Redis URL", form))?;
    if matches!(info.addr(), ConnectionAddr::Tcp(..)) && !is_local && !options.allow_plain_tcp {
        let problem = "state and credentials would cross the network unencrypted";
        return Err(OptionError::new(
            "url",
            problem,
            "use rediss://, or set `allow_plain_tcp = true`",
        ));
    }
    if !matches!(info.addr(), ConnectionAddr::TcpTls { .. }) && options.tls != Tls::default() {
        let fix = "start `url` with rediss://, or remove `tls`";
        return Err(OptionError::new("tls", "it has no effect without TLS", fix));
    }
    let mut settings = info.redis_settings().clone().set_skip_set_lib_name();
    // A variable that is not set may leave these empty.
    if let Some(user) = options.user.as_ref().filter(|user| !user.is_empty()) {
        settings = settings.set_username(user);
    }
    if let Some(password) = options.password.as_ref().filter(|password| !password.is_empty()) {
        settings = settings.set_password(password);
    }
    if settings.username().is_some() && settings.password().is_none() {
        return Err(OptionError::new("", "there is a user and no `password`", "add `password`"));
    }
    Ok(info.set_redis_settings(settings).set_tcp_settings(TcpSettings::default().set_nodelay(true)))
}
