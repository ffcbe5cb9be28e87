//! Replaces each AI security event by one span, in the shape that the `opentelemetry` sink sends.
//!
//! - A span depends on its event and the options alone, so a verifier can make it again.
//! - Only listed fields are copied, and only while they read as identifiers, so no content is.

mod attributes;
mod ids;
mod step;

use sealpipe_sdk::json::{Value, write_string};
use sealpipe_sdk::{Event, Reason, Transform, Verdict};
use serde::Deserialize;

use crate::attributes::Attributes;
use crate::ids::Ids;
use crate::step::Step;

/// The version is that of the mapping, and the URL pins that of the semantic conventions.
const SCOPE: &str = r#"{"name":"sealpipe.genai-spans","version":"1","schema_url":"https://opentelemetry.io/schemas/1.37.0"}"#;
const INTERNAL: u8 = 1;
const CLIENT: u8 = 3;

/// Maps AI security events to OpenTelemetry GenAI spans.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
struct GenAiSpans {
    /// The `service.name` of the spans' resource.
    service_name: String,
    /// The `gen_ai.provider.name` of events that name none, such as `"openai"`.
    provider: Option<String>,
}

impl Default for GenAiSpans {
    fn default() -> Self {
        Self { service_name: "sealpipe".into(), provider: None }
    }
}

impl Transform for GenAiSpans {
    fn apply(&mut self, event: &mut Event<'_>) -> Verdict {
        let root = event.root();
        let Some(step) = Step::of(root) else { return Verdict::Filter };
        let Some(ids) = Ids::of(root, step) else {
            return Verdict::Reject(Reason::new("missing_field", "`event_id` is not a string"));
        };
        let Some(times) = start_and_end(root) else {
            let message = "it needs `observed_at` in RFC 3339, or `observed_at_unix` in seconds";
            return Verdict::Reject(Reason::new("invalid_time", message));
        };
        event.edit().splice_with(root.span(), |out| self.write(root, step, &ids, times, out));
        Verdict::Keep
    }
}

impl GenAiSpans {
    fn write(&self, event: Value<'_>, step: Step, ids: &Ids, times: [u64; 2], out: &mut Vec<u8>) {
        let attributes = Attributes::of(event, step, self.provider.as_deref());
        let (kind, [start, end]) = (if step == Step::ModelCall { CLIENT } else { INTERNAL }, times);
        out.extend(br#"{"schema_version":"sealpipe.otlp_span.v1","#);
        ids.write(out);
        out.extend(br#","name":"#);
        write_string(out, &attributes.span_name(step));
        let timing =
            format!(r#","kind":{kind},"start_time_unix_nano":{start},"end_time_unix_nano":{end},"#);
        out.extend(timing.as_bytes());
        attributes.write(out);
        out.extend(br#","resource":{"attributes":{"service.name":"#);
        write_string(out, &self.service_name);
        out.extend([br#"}},"scope":"#, SCOPE.as_bytes(), b"}"].concat());
    }
}

/// An event is written when its work ends.
fn start_and_end(event: Value<'_>) -> Option<[u64; 2]> {
    let end: u64 = match event.get("observed_at").and_then(Value::as_str) {
        Some(text) => text.parse::<jiff::Timestamp>().ok()?.as_nanosecond().try_into().ok()?,
        None => {
            let seconds = event.get("observed_at_unix")?.as_number::<f64>();
            (seconds.filter(|seconds| (0.0..1e10).contains(seconds))? * 1e6).round() as u64 * 1000
        }
    };
    let millis = ["latency_ms", "duration_ms"].iter().find_map(|key| event.get(key)?.as_number());
    Some([end.saturating_sub((millis.unwrap_or(0f64) * 1e6) as u64), end])
}

sealpipe_sdk::export!(GenAiSpans);

#[cfg(test)]
sealpipe_reference::module_options!(GenAiSpans);

#[cfg(test)]
mod tests;
