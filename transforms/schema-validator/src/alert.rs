//! Records for the `alerts` output, which may be stored without passing a redactor.

use sealpipe_sdk::json::Value;
use sealpipe_sdk::{Event, Reason};
use serde_json::json;

pub const OUTPUT: &str = "alerts";
const FORMAT: &str = "sealpipe.alert.v1";
const IDS: [&str; 3] = ["event_id", "trace_id", "session_id"];

pub fn raise(event: &mut Event<'_>, record: Value<'_>, reason: &Reason) {
    let mut alert =
        json!({"schema_version": FORMAT, "alert": reason.code, "message": reason.message});
    for name in IDS {
        if let Some(id) = record.get(name).and_then(Value::as_str).filter(|id| is_plain_id(id)) {
            alert[name] = id.into();
        }
    }
    event.emit(OUTPUT, alert.to_string().into_bytes());
}

/// A UUID, a hex digest, or a name too short to hold a sentence or an API key.
fn is_plain_id(id: &str) -> bool {
    let is_hex = |byte: u8| byte.is_ascii_hexdigit() || byte == b'-';
    let is_word = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
    id.len() <= 64 && id.bytes().all(is_hex) || id.len() <= 16 && id.bytes().all(is_word)
}
