//! One table under a transform's `stores`, and reading an object from it.

use std::io::Read;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use sealpipe_core::{ByteSize, OptionError, parse_options};
use sealpipe_objects::{Error, ErrorKind, Location, LockMode, S3Options, Store};
use serde::Deserialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{Fetched, wit};

const DEFAULT_MAX_OBJECT_SIZE: ByteSize = ByteSize(256 << 20);
const DEFAULT_TIMEOUT_SECS: f64 = 30.0;
const RETRY_AFTER: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(200)];
const LOG_EVERY: Duration = Duration::from_secs(30);
/// What S3 gives an object that was written while its bucket kept no versions, and can overwrite.
const NO_VERSION: &str = "null";

/// The keys that are not those of [`S3Options`].
const OWN_KEYS: [&str; 4] = ["location", "prefixes", "max_object_size", "timeout_secs"];

#[derive(Deserialize, JsonSchema)]
struct Options {
    /// A folder, or `s3://BUCKET[/PREFIX]`.
    location: String,
    /// The folders below it that may be read. `up` does not grant `uploads/`. `""` grants all.
    prefixes: Vec<String>,
    /// A larger object is not read. Default: `"256 MiB"`.
    max_object_size: Option<ByteSize>,
    /// No read of an object starts after this long, and none waits longer. Default: `30`.
    timeout_secs: Option<f64>,
}

/// The whole of a store's table, as [`GrantedStore::new`] reads it in two parts.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, description = "A place that the module may read objects from.")]
#[expect(dead_code, reason = "only its schema is used")]
pub struct StoreTable {
    #[schemars(flatten)]
    bucket: S3Options,
    #[schemars(flatten)]
    own: Options,
}

pub struct GrantedStore {
    name: String,
    store: Store,
    /// What stands before a key in a locator.
    root: String,
    /// Each is empty or ends in `/`.
    prefixes: Vec<String>,
    reader: String,
    max_bytes: u64,
    timeout: Duration,
    logged: Mutex<Option<Instant>>,
    /// The table as it was written. It may hold credentials, so it is only for telling a change.
    pub settings: String,
}

impl GrantedStore {
    /// Checks the table and touches nothing.
    pub fn new(
        name: &str,
        table: Map<String, Value>,
        base_dir: &Path,
    ) -> Result<Self, OptionError> {
        let settings = format!("{name} {}", Value::from(table.clone()));
        let (own, s3): (Map<_, _>, Map<_, _>) =
            table.into_iter().partition(|(key, _)| OWN_KEYS.contains(&key.as_str()));
        let options: Options = parse_options(own.into())?;
        let location: Location = options.location.parse().map_err(|error: Error| {
            OptionError::new("location", error.to_string(), "name a folder or s3://BUCKET")
        })?;
        let timeout_secs = options.timeout_secs.unwrap_or(DEFAULT_TIMEOUT_SECS);
        if !(0.01..=3600.0).contains(&timeout_secs) {
            let fix = "use a value from 0.01 to 3600";
            return Err(OptionError::new("timeout_secs", "out of range", fix));
        }
        let (root, identity) = match (&location, s3.keys().next()) {
            (Location::S3 { .. }, _) => (location.to_string(), aws_identity(s3.get("auth"))),
            (Location::Folder(_), None) => (
                format!("folder://{name}/"),
                format!("uid {}", rustix::process::geteuid().as_raw()),
            ),
            (Location::Folder(_), Some(key)) => {
                return Err(OptionError::new(key, "a folder has no such option", "remove it"));
            }
        };
        let s3 = S3Options { timeout_secs: Some(timeout_secs), ..parse_options(s3.into())? };
        Ok(Self {
            name: name.into(),
            store: Store::open(&location, &s3, base_dir)?,
            root,
            prefixes: checked(&options.prefixes)?,
            reader: format!("{name}: {identity}"),
            max_bytes: options.max_object_size.unwrap_or(DEFAULT_MAX_OBJECT_SIZE).0,
            timeout: Duration::from_secs_f64(timeout_secs),
            logged: Mutex::default(),
            settings,
        })
    }

    pub(super) fn grants(&self) -> impl Iterator<Item = wit::Grant> {
        self.prefixes.iter().map(|prefix| wit::Grant {
            prefix: format!("{}{prefix}", self.root),
            reader: self.reader.clone(),
        })
    }

    /// The longest start of a locator that is granted.
    pub(super) fn prefix_of<'a>(&self, locator: &'a str) -> Option<&'a str> {
        let key = locator.strip_prefix(&self.root)?;
        let covering = self.prefixes.iter().filter(|prefix| key.starts_with(*prefix));
        Some(&locator[..self.root.len() + covering.map(String::len).max()?])
    }

    pub(super) fn fetch(
        &self,
        prefix: &str,
        request: &wit::Request,
        on_outage: impl FnOnce(),
    ) -> Fetched {
        let folder = match self.store.location() {
            Location::Folder(root) => Some(root.join(&prefix[self.root.len()..])),
            Location::S3 { .. } => None,
        };
        if ["", NO_VERSION].contains(&request.version.as_str()) {
            return Err(wit::Failure::Mutable);
        }
        let (deadline, mut pauses) = (Instant::now() + self.timeout, RETRY_AFTER.into_iter());
        let kind = loop {
            match (self.read(request, deadline), pauses.next()) {
                (Ok(object), _) => return Ok(object),
                (Err(ErrorKind::Outage), Some(pause)) if Instant::now() + pause < deadline => {
                    thread::sleep(pause);
                }
                (Err(kind), _) => break kind,
            }
        };
        Err(match kind {
            ErrorKind::BadKey => wit::Failure::NotGranted,
            ErrorKind::TooLarge => wit::Failure::TooLarge,
            ErrorKind::Alias if folder.is_some() => wit::Failure::Mutable,
            // Without the granted folder itself, it is the volume that is missing.
            ErrorKind::Absent if folder.is_none_or(|folder| folder.is_dir()) => {
                wit::Failure::Missing
            }
            _ => {
                self.log(kind);
                match kind {
                    ErrorKind::Alias => return Err(wit::Failure::Redirected),
                    ErrorKind::Outage => on_outage(),
                    _ => {}
                }
                wit::Failure::Unavailable
            }
        })
    }

    fn read(&self, request: &wit::Request, deadline: Instant) -> Result<wit::Object, ErrorKind> {
        let key = &request.locator[self.root.len()..];
        let version = self.store.bucket().map(|_| request.version.as_str());
        let mut object = self.store.get(key, version).map_err(|error| error.kind)?;
        let size = object.metadata.length;
        if size > self.max_bytes {
            return Err(ErrorKind::TooLarge);
        }
        let (mut digest, mut start) = (Sha256::new(), Vec::new());
        let (mut buffer, mut left) = (vec![0; size.min(128 << 10) as usize], size);
        while left > 0 {
            let room = left.min(buffer.len() as u64) as usize;
            let part = match object.read(&mut buffer[..room]) {
                Ok(length @ 1..) if Instant::now() < deadline => &buffer[..length],
                _ => return Err(ErrorKind::Outage),
            };
            digest.update(part);
            start.extend(part.iter().take(request.keep_bytes as usize - start.len()));
            left -= part.len() as u64;
        }
        let (sha256, metadata) = (digest.finalize().to_vec(), object.metadata);
        let is_requested_version = version.is_some() || hex::encode(&sha256) == request.version;
        let latest = version.filter(|_| request.check_latest).map(|_| self.store.head(key, None));
        let is_superseded = match latest.transpose() {
            Ok(latest) => latest.is_some_and(|latest| latest.version_id != metadata.version_id),
            Err(error) if error.kind == ErrorKind::Absent => true,
            Err(error) => return Err(error.kind),
        };
        Ok(wit::Object {
            is_requested_version,
            is_superseded,
            size,
            sha256,
            start: if is_requested_version { start } else { Vec::new() },
            content_type: metadata.content_type,
            content_encoding: metadata.content_encoding,
            is_locked: metadata.lock_mode == Some(LockMode::Compliance),
            retain_until: metadata.retain_until.map(|time| time.as_microsecond()),
        })
    }

    /// The error's own message is left out, since it holds a key that came from an event.
    fn log(&self, kind: ErrorKind) {
        let mut logged = self.logged.lock().unwrap_or_else(PoisonError::into_inner);
        if logged.is_some_and(|logged| logged.elapsed() < LOG_EVERY) {
            return;
        }
        *logged = Some(Instant::now());
        let cause = match kind {
            ErrorKind::Absent => "a granted folder does not exist",
            ErrorKind::Alias => "it redirects; check `region`",
            ErrorKind::Denied => "access is denied; check the credentials and their permissions",
            ErrorKind::Outage => "it does not answer in time, or reports a fault",
            _ => "it refuses the request; check that the bucket exists",
        };
        tracing::warn!(store = self.name, "cannot fetch from {}: {cause}", self.store.location());
    }
}

/// Whole folders, so that `logs` does not grant `logs-private`.
fn checked(prefixes: &[String]) -> Result<Vec<String>, OptionError> {
    let refuse = |problem| {
        let fix = "list folders such as \"uploads/\", or \"\" for the whole location";
        OptionError::new("prefixes", problem, fix)
    };
    let prefix = |prefix: &String| match prefix.strip_suffix('/').unwrap_or(prefix) {
        _ if prefix.is_empty() => Ok(String::new()),
        path if path.split('/').any(|part| matches!(part, "" | "." | "..")) => {
            Err(refuse("a prefix has a part that is empty, `.` or `..`"))
        }
        path => Ok(format!("{path}/")),
    };
    if prefixes.is_empty() {
        return Err(refuse("it is empty, which grants nothing"));
    }
    prefixes.iter().map(prefix).collect()
}

fn aws_identity(auth: Option<&Value>) -> String {
    let text = |name| auth?.get(name)?.as_str();
    let key_end = |id: &str| id.trim().chars().rev().take(4).collect::<Vec<_>>();
    match (text("assume_role"), text("profile"), text("access_key_id").map(key_end)) {
        (Some(role), ..) => format!("role {role}"),
        (_, Some(profile), _) => format!("profile {profile}"),
        (.., Some(end)) => format!("access key ending in {}", String::from_iter(end.iter().rev())),
        _ => "default AWS credentials".into(),
    }
}
