//! The log record of an event that did not come from OTLP. Its body is the whole event.

use jiff::Timestamp;
use sealpipe_json::Value;

use super::values::{KEY, STRING, Style, VALUE};
use super::{Envelope, fits};
use crate::protobuf::Writer;
use crate::schema::{LOG, RESOURCE, SEVERITIES};

const TIME_KEYS: [&str; 5] = ["observed_at", "observed_at_unix", "timestamp", "@timestamp", "time"];
const SEVERITY_KEYS: [&str; 2] = ["level", "severity"];

pub fn resource(out: &mut Writer, envelope: &Envelope<'_>) {
    out.message(RESOURCE[0].number, |out| {
        out.bytes(KEY, b"service.name");
        out.message(VALUE, |out| out.bytes(STRING, envelope.service_name.as_bytes()));
    });
}

pub fn record(out: &mut Writer, event: Value<'_>, envelope: &Envelope<'_>) {
    let severity = SEVERITY_KEYS.iter().find_map(|key| event.get(key).filter(|it| it.is_text()));
    for field in LOG {
        let number = match field.key {
            "time_unix_nano" => TIME_KEYS.iter().find_map(|key| unix_nanos(event.get(key)?)),
            "observed_time_unix_nano" => Some(envelope.observed_at_unix_nano),
            "severity_number" => severity.and_then(severity_number),
            _ => None,
        };
        number.into_iter().for_each(|value| out.number(field.number, field.kind, value));
        let copied = match field.key {
            "severity_text" => severity,
            "trace_id" | "span_id" => event.get(field.key).filter(|id| fits(*id, field.kind)),
            _ => None,
        };
        copied.into_iter().for_each(|value| out.field(field, value));
        if field.key == "body" {
            out.message(field.number, |out| out.any(event, Style::PLAIN));
        }
    }
}

/// RFC 3339, or seconds. A number too large for those is in some other unit, which is not guessed.
fn unix_nanos(time: Value<'_>) -> Option<u64> {
    match time.as_str() {
        Some(text) => text.parse::<Timestamp>().ok()?.as_nanosecond().try_into().ok(),
        None => {
            let seconds = time.as_number::<f64>().filter(|seconds| (1e8..1e10).contains(seconds));
            Some((seconds? * 1e6).round() as u64 * 1000)
        }
    }
}

fn severity_number(level: Value<'_>) -> Option<u64> {
    let level = level.as_str()?.to_ascii_uppercase();
    let name = match level.as_str() {
        "WARNING" => "WARN",
        "CRITICAL" => "FATAL",
        name => name,
    };
    SEVERITIES.split(' ').position(|known| known == name).map(|number| number as u64)
}
