//! What `aidefend.ai_security_event.v1` asks for beyond its schema file.

use std::num::NonZeroU64;

use sealpipe_sdk::json::Value;
use sealpipe_sdk::{ConfigError, File};
use serde::Deserialize;
use serde_json::Value as Tree;

const POLICY_FORMAT: &str = "aidefend.ai-security-event-schema-policy.v1";
const CLASSES_IN_CUSTODY: [&str; 2] = ["security_7y", "legal_hold"];

/// The normal form's fields in order, with the JSON that stands for an absent one.
const FIELDS: [(&str, &str); 19] = [
    ("schema_version", "\"aidefend.ai_security_event.v1\""),
    ("event_id", "null"),
    ("observed_at", "null"),
    ("event_type", "null"),
    ("severity", "null"),
    ("tenant_id", "null"),
    ("principal_id", "null"),
    ("session_id", "null"),
    ("trace_id", "null"),
    ("model_id", "null"),
    ("model_provider", "null"),
    ("tool_call_id", "null"),
    ("source_technique_id", "null"),
    ("evidence_refs", "[]"),
    ("retention_class", "null"),
    ("legal_hold", "false"),
    ("chain_of_custody_id", "null"),
    ("redaction_profile", "null"),
    ("policy_version", "null"),
];

/// The signed policy. Serde refuses a field that is missing, unknown or repeated.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bounds {
    schema_version: String,
    policy_version: String,
    event_id_min_length: NonZeroU64,
    event_type_min_length: NonZeroU64,
    event_type_max_length: NonZeroU64,
    evidence_refs_max_count: NonZeroU64,
    #[serde(rename = "validation_findings_max_count")]
    _for_the_report: NonZeroU64,
}

impl Bounds {
    pub fn parse(file: &File) -> Result<Self, ConfigError> {
        let refuse = |problem: &str| {
            let problem = format!("{} is not a usable policy: {problem}", file.path);
            ConfigError::new("policy", problem, "correct it, and sign it again")
        };
        let text = file.text()?;
        // Serde would read a struct from an array too.
        if !text.trim_start().starts_with('{') {
            return Err(refuse("it is not a JSON object"));
        }
        let bounds: Self =
            serde_json::from_str(text).map_err(|cause| refuse(&cause.to_string()))?;
        if bounds.schema_version != POLICY_FORMAT {
            Err(refuse(&format!("its `schema_version` is not \"{POLICY_FORMAT}\"")))
        } else if bounds.policy_version.is_empty() {
            Err(refuse("its `policy_version` is empty"))
        } else if bounds.event_type_min_length > bounds.event_type_max_length {
            Err(refuse("`event_type_min_length` is above `event_type_max_length`"))
        } else {
            Ok(bounds)
        }
    }

    pub fn apply(&self, schema: &mut Tree) {
        for (field, keyword, bound) in [
            ("event_id", "minLength", self.event_id_min_length),
            ("event_type", "minLength", self.event_type_min_length),
            ("event_type", "maxLength", self.event_type_max_length),
            ("evidence_refs", "maxItems", self.evidence_refs_max_count),
        ] {
            schema["properties"][field][keyword] = bound.get().into();
        }
    }
}

/// Such a string is not Unicode, and the control's own parser refuses the whole event.
pub fn has_lone_surrogate(record: Value<'_>) -> bool {
    let mut escaped = record.walk().filter(|node| node.is_text() && node.is_escaped());
    escaped.any(|text| str::from_utf8(&text.decoded()).is_err())
}

pub fn lacks_custody(record: Value<'_>) -> bool {
    let class = record.get("retention_class");
    class.is_some_and(|class| CLASSES_IN_CUSTODY.iter().any(|name| class.is(name)))
        && record.get("chain_of_custody_id").is_none_or(|id| id.unquoted().is_empty())
}

/// Writes a valid event as the control's emitter would: its own fields alone, in order.
pub fn normalize(record: Value<'_>, out: &mut Vec<u8>) {
    for (at, (name, absent)) in FIELDS.into_iter().enumerate() {
        out.extend(format!("{}\"{name}\":", if at == 0 { '{' } else { ',' }).bytes());
        let json = record.get(name).map_or(absent.as_bytes(), Value::raw);
        let value = match serde_json::from_slice(json).expect("the schema held") {
            Tree::String(time) if name == "observed_at" => normal_time(&time).into(),
            value => value,
        };
        out.extend(value.to_string().bytes());
    }
    out.push(b'}');
}

/// An RFC 3339 time, in whole seconds or microseconds, and with `Z` for UTC.
fn normal_time(time: &str) -> String {
    let time = time.to_ascii_uppercase();
    let (seconds, rest) = time.split_at("2026-07-10T12:00:00".len());
    let (fraction, offset) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or_default());
    let offset = if offset.ends_with("00:00") { "Z" } else { offset };
    match &*format!("{:0<6.6}", fraction.trim_start_matches('.')) {
        "000000" => format!("{seconds}{offset}"),
        microseconds => format!("{seconds}.{microseconds}{offset}"),
    }
}
