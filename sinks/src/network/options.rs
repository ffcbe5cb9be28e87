//! The `batch` and `request` tables.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, header};
use schemars::JsonSchema;
use sealpipe_core::{ByteSize, OptionError};
use sealpipe_network::refuse_template;
use serde::Deserialize;
use serde_json::Value;

const DEFAULT_CONCURRENCY: usize = 4;
const MAX_CONCURRENCY: u64 = 256;

/// How much one request holds.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BatchOptions {
    /// The most bytes in a request. A larger event goes alone. Default: see `batch`.
    max_bytes: Option<ByteSize>,
    /// The most events in a request. Default: see `batch`.
    max_events: Option<usize>,
    /// How long an event waits for others.
    timeout_secs: f64,
}

impl Default for BatchOptions {
    fn default() -> Self {
        Self { max_bytes: None, max_events: None, timeout_secs: 0.1 }
    }
}

/// How much one request may hold.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// By [`super::Service::size_of`]. An event that is larger goes alone.
    pub max_bytes: usize,
    pub max_events: usize,
    /// A longer event is rejected without being sent.
    pub max_event_bytes: usize,
    /// How long an event waits for others.
    pub linger: Duration,
}

impl BatchOptions {
    /// Checks the options against the most bytes and events that the service takes at once.
    pub fn bounds(
        &self,
        default_bytes: usize,
        (most_bytes, most_events): (usize, usize),
        max_event_bytes: usize,
    ) -> Result<Bounds, OptionError> {
        let max_bytes = self.max_bytes.map_or(default_bytes, ByteSize::bytes);
        let max_events = self.max_events.unwrap_or(most_events);
        Ok(Bounds {
            max_bytes: within("batch.max_bytes", max_bytes, 1..=most_bytes)?,
            max_events: within("batch.max_events", max_events, 1..=most_events)?,
            max_event_bytes,
            linger: seconds("batch.timeout_secs", self.timeout_secs, 0.0)?,
        })
    }
}

/// How requests are made and repeated.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RequestOptions {
    /// Requests at once, up to 256. With 1, events keep their order, except around a refusal or a
    /// partial failure. Vector's `"none"` means 1, and `"adaptive"` 4.
    #[schemars(extend("type" = ["integer", "string"], "pattern" = "^(none|adaptive)$"))]
    concurrency: Value,
    /// For one attempt.
    timeout_secs: f64,
    /// The longest pause between attempts. Pauses start at 50 ms and double, with jitter.
    retry_max_duration_secs: f64,
    /// See [Refused events](sinks/http.md#refused-events).
    refusals_in_a_row: Option<usize>,
    /// More headers, by name.
    headers: BTreeMap<String, String>,
}

impl Default for RequestOptions {
    fn default() -> Self {
        Self {
            concurrency: DEFAULT_CONCURRENCY.into(),
            timeout_secs: 60.0,
            retry_max_duration_secs: 10.0,
            refusals_in_a_row: None,
            headers: BTreeMap::new(),
        }
    }
}

/// How hard the service is pressed.
#[derive(Clone, Copy)]
pub struct Pacing {
    pub concurrency: usize,
    /// For a whole attempt, the search for credentials included.
    pub timeout: Duration,
    pub longest_pause: Duration,
    pub refusals_in_a_row: Option<usize>,
}

impl RequestOptions {
    pub fn pacing(&self) -> Result<Pacing, OptionError> {
        let concurrency = match (self.concurrency.as_u64(), self.concurrency.as_str()) {
            (Some(count @ 1..=MAX_CONCURRENCY), _) => count as usize,
            (_, Some("none")) => 1,
            (_, Some("adaptive")) => DEFAULT_CONCURRENCY,
            _ => {
                let fix = format!("use a number from 1 to {MAX_CONCURRENCY}");
                return Err(OptionError::new("request.concurrency", "out of range", fix));
            }
        };
        let longest_pause = self.retry_max_duration_secs;
        Ok(Pacing {
            concurrency,
            timeout: seconds("request.timeout_secs", self.timeout_secs, 0.1)?,
            longest_pause: seconds("request.retry_max_duration_secs", longest_pause, 0.05)?,
            refusals_in_a_row: self.refusals_in_a_row,
        })
    }

    pub fn headers(&self) -> Result<HeaderMap, OptionError> {
        let header = |(name, value): (&String, &String)| {
            let refuse = |problem, fix| OptionError::new("request.headers", problem, fix);
            let name = HeaderName::try_from(name).map_err(|_| {
                refuse("a name is not a header's name", "use letters, digits and `-`")
            })?;
            let key = format!("request.headers.{name}");
            if [header::CONTENT_LENGTH, header::CONTENT_ENCODING, header::TRANSFER_ENCODING]
                .contains(&name)
            {
                let fix = "remove it; to compress requests, set `compression`";
                return Err(OptionError::new(key, "the sink sets this header itself", fix));
            }
            refuse_template(&key, value)?;
            Ok((name, secret_header(&key, value)?))
        };
        self.headers.iter().map(header).collect()
    }
}

/// A line end is dropped, since a secret that came from a file often has one.
pub fn secret_header(key: &str, value: &str) -> Result<HeaderValue, OptionError> {
    let mut value = HeaderValue::try_from(value.trim()).map_err(|_| {
        OptionError::new(key, "a header cannot hold a line break or control character", "remove it")
    })?;
    value.set_sensitive(true);
    Ok(value)
}

fn seconds(key: &str, value: f64, least: f64) -> Result<Duration, OptionError> {
    within(key, value, least..=3600.0).map(Duration::from_secs_f64)
}

pub fn within<T: PartialOrd + std::fmt::Display>(
    key: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T, OptionError> {
    let fix = format!("use a value from {} to {}", range.start(), range.end());
    range
        .contains(&value)
        .then_some(value)
        .ok_or_else(|| OptionError::new(key, "out of range", fix))
}
