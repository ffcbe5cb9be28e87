//! The options of the two sinks, most of which they share.

use std::time::Duration;

use schemars::{JsonSchema, Schema};
use sealpipe_archive::{MAX_EVENT_BYTES_IN_SEGMENT, RetentionPolicy};
use sealpipe_core::{BuildContext, ByteSize, OptionError, Sink, refuse_tilde};
use sealpipe_network::aws::AwsAuth;
use sealpipe_network::{TlsOptions, refuse_template};
use sealpipe_objects::{Location, S3Options, Store};
use serde::Deserialize;

use super::evidence::EvidenceSink;
use super::key::SigningKey;
use super::sealer::{Acknowledge, ArchiveSink};
use super::{Authority, Destination, TrustingSink};
use crate::Encoding;
use crate::network::within;

const DEFAULT_SEGMENT_BYTES: usize = 64 << 20;
/// On JSON logs it compresses about as well as zstd's default, 3, for less work.
const DEFAULT_LEVEL: i32 = 1;

/// Stores events as compressed segments, each with a signed manifest that names the one before it.
#[derive(JsonSchema)]
#[schemars(transform = without(&["event_types"]))]
pub struct ArchiveConfig(pub Options);

/// Stores each record as an object of its own.
#[derive(JsonSchema)]
#[schemars(transform = without(&["signing_key", "acknowledge", "segment"]))]
pub struct EvidenceConfig(pub Options);

fn without(keys: &'static [&str]) -> impl FnMut(&mut Schema) {
    move |schema| {
        let options = schema.get_mut("properties").and_then(|options| options.as_object_mut());
        options.expect("the options are a table").retain(|key, _| !keys.contains(&key.as_str()));
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// A folder that holds nothing else. Its files can be read by their group. Default: `"archive"`
    /// or `"evidence"`, as the type is.
    path: Option<String>,
    /// An S3 bucket with Object Lock, in place of `path`.
    bucket: Option<String>,
    /// The folder inside the bucket.
    key_prefix: Option<String>,
    /// The AWS region. Default: `AWS_REGION`, `AWS_DEFAULT_REGION`.
    region: Option<String>,
    /// The URL of S3, or of a store that speaks its protocol. Default: `AWS_ENDPOINT_URL_S3`,
    /// `AWS_ENDPOINT_URL`, or the region's.
    endpoint: Option<String>,
    /// Put the bucket in the path, not the host name. Default: `false` only on AWS.
    force_path_style: Option<bool>,
    auth: Option<AwsAuth>,
    tls: Option<TlsOptions>,
    /// Needed for `http://` to anything but loopback. Default: `false`.
    allow_plain_http: Option<bool>,
    /// For an answer. An upload gets a second more for each 128 KiB. Default: `60`.
    timeout_secs: Option<f64>,
    /// The KMS key that encrypts each object. Default: the bucket's.
    ssekms_key_id: Option<String>,
    /// A signed [retention policy](archive.md#retention). A bucket needs one.
    retention_policy: Option<String>,
    /// For events that name no class. Default: the policy's.
    retention_class: Option<String>,
    #[serde(rename = "encoding")]
    _encoding: Encoding,

    /// A cosign key, with its password in `COSIGN_PASSWORD`. It is refused if it is revoked, is
    /// under `[trust]`, or signs the config. The default one is made on first run, with no
    /// password. Default: `data_dir/keys/archive.key`.
    signing_key: Option<String>,
    /// When a source hears that an event is safe. Default: `"sealed"` for a bucket, else
    /// `"spooled"`.
    acknowledge: Option<Acknowledge>,
    /// When a segment is closed, and how it is compressed.
    segment: Option<SegmentOptions>,

    /// Store findings and events with these as their `event_type`, and pass over the rest.
    /// Default: all.
    event_types: Option<Vec<String>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct SegmentOptions {
    /// Before compression; at most 256 MiB. The last 3 MiB or so may go past it. Default: `"64
    /// MiB"`.
    max_bytes: Option<ByteSize>,
    /// The longest that a segment stays open. Default: `2` if `"sealed"`, else `60`.
    max_age_secs: Option<f64>,
    /// zstd's, from -7 to 19. Default: `1`.
    compression_level: Option<i32>,
}

impl TrustingSink for ArchiveConfig {
    fn build(
        self: Box<Self>,
        context: &BuildContext<'_>,
        authority: &dyn Authority,
    ) -> Result<Box<dyn Sink>, OptionError> {
        let mut options = self.0;
        refuse_set(
            &[("event_types", options.event_types.is_some())],
            "only an `evidence` sink has this option",
        )?;
        let destination = options.destination("archive", context, authority)?;
        let is_remote = destination.store.bucket().is_some();
        let acknowledge = options.acknowledge.unwrap_or(if is_remote {
            Acknowledge::Sealed
        } else {
            Acknowledge::Spooled
        });
        let SegmentOptions { max_bytes, max_age_secs, compression_level } =
            options.segment.unwrap_or_default();
        let max_bytes = max_bytes.map_or(DEFAULT_SEGMENT_BYTES, ByteSize::bytes);
        let max_age =
            max_age_secs.unwrap_or(if acknowledge == Acknowledge::Sealed { 2.0 } else { 60.0 });
        Ok(Box::new(ArchiveSink {
            max_bytes: within("segment.max_bytes", max_bytes, 1..=MAX_EVENT_BYTES_IN_SEGMENT)?
                as u64,
            max_age: Duration::from_secs_f64(within(
                "segment.max_age_secs",
                max_age,
                0.01..=86_400.0,
            )?),
            compression_level: within(
                "segment.compression_level",
                compression_level.unwrap_or(DEFAULT_LEVEL),
                -7..=19,
            )?,
            key: SigningKey::new(options.signing_key.as_deref(), context.base_dir, authority)?,
            acknowledge,
            destination,
        }))
    }
}

impl TrustingSink for EvidenceConfig {
    fn build(
        self: Box<Self>,
        context: &BuildContext<'_>,
        authority: &dyn Authority,
    ) -> Result<Box<dyn Sink>, OptionError> {
        let mut options = self.0;
        let of_archives = [
            ("signing_key", options.signing_key.is_some()),
            ("acknowledge", options.acknowledge.is_some()),
            ("segment", options.segment.is_some()),
        ];
        refuse_set(&of_archives, "only an `archive` sink has this option")?;
        let destination = options.destination("evidence", context, authority)?;
        Ok(Box::new(EvidenceSink { destination, event_types: options.event_types }))
    }
}

impl Options {
    fn destination(
        &mut self,
        default_path: &str,
        context: &BuildContext<'_>,
        authority: &dyn Authority,
    ) -> Result<Destination, OptionError> {
        let location = self.location(default_path)?;
        if let Location::Folder(_) = location {
            let of_buckets = [
                ("region", self.region.is_some()),
                ("endpoint", self.endpoint.is_some()),
                ("force_path_style", self.force_path_style.is_some()),
                ("auth", self.auth.is_some()),
                ("tls", self.tls.is_some()),
                ("allow_plain_http", self.allow_plain_http.is_some()),
                ("timeout_secs", self.timeout_secs.is_some()),
                ("ssekms_key_id", self.ssekms_key_id.is_some()),
            ];
            refuse_set(&of_buckets, "it has no effect without `bucket`")?;
        } else if self.retention_policy.is_none() {
            let fix = format!(
                "add `retention_policy`, a signed JSON file with {}",
                RetentionPolicy::SHAPE
            );
            return Err(OptionError::new(
                "",
                "a lock cannot be undone, so its length has no default",
                fix,
            ));
        }
        let s3 = S3Options {
            region: self.region.take(),
            endpoint: self.endpoint.take(),
            force_path_style: self.force_path_style,
            auth: self.auth.take().unwrap_or_default(),
            tls: self.tls.take().unwrap_or_default(),
            allow_plain_http: self.allow_plain_http.unwrap_or_default(),
            timeout_secs: self.timeout_secs,
        };
        Ok(Destination {
            store: Store::open(&location, &s3, context.base_dir)?,
            policy: self.policy(authority)?,
            kms_key_id: self.ssekms_key_id.take(),
        })
    }

    fn location(&self, default_path: &str) -> Result<Location, OptionError> {
        let (key, text) = match &self.bucket {
            Some(bucket) => {
                refuse_set(&[("path", self.path.is_some())], "`bucket` is set too")?;
                (
                    "bucket",
                    format!("s3://{bucket}/{}", self.key_prefix.as_deref().unwrap_or_default()),
                )
            }
            None => {
                refuse_set(
                    &[("key_prefix", self.key_prefix.is_some())],
                    "it has no effect without `bucket`",
                )?;
                ("path", self.path.as_deref().unwrap_or(default_path).to_owned())
            }
        };
        let varying = if self.key_prefix.is_some() { "key_prefix" } else { key };
        refuse_template(varying, &text)?;
        refuse_tilde(key, &text)?;
        if ["%Y", "%F", "%m", "%d", "%H"].iter().any(|field| text.contains(field)) {
            return Err(OptionError::new(
                varying,
                "the location cannot change with the time",
                "remove the time fields",
            ));
        }
        text.parse().map_err(|error| OptionError::new(key, format!("{error}"), "correct it"))
    }

    fn policy(&self, authority: &dyn Authority) -> Result<Option<RetentionPolicy>, OptionError> {
        const KEY: &str = "retention_policy";
        let Some(path) = &self.retention_policy else {
            let class = [("retention_class", self.retention_class.is_some())];
            return refuse_set(&class, "it has no effect without `retention_policy`")
                .map(|()| None);
        };
        let policy =
            RetentionPolicy::of(&authority.signed_policy(KEY, path)?).map_err(|problem| {
                let fix = format!("write {}, then sign it again", RetentionPolicy::SHAPE);
                OptionError::new(KEY, format!("not a retention policy: {problem}"), fix)
            })?;
        let Some(class) = &self.retention_class else { return Ok(Some(policy)) };
        policy.with_default_class(class).map(Some).ok_or_else(|| {
            OptionError::new(
                "retention_class",
                "the policy has no such class",
                "name one from its `retention_days`",
            )
        })
    }
}

fn refuse_set(options: &[(&str, bool)], problem: &str) -> Result<(), OptionError> {
    let set = options.iter().find(|(_, is_set)| *is_set);
    set.map_or(Ok(()), |(key, _)| Err(OptionError::new(*key, problem, "remove it")))
}
