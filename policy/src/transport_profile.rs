//! The signed transport profile of AID-D-005.001-G004, which sets a disk buffer's capacity.
//!
//! It has exactly four members, each once, and there is no default for any of them.

use serde::Deserialize;
use serde_json::Number;

use crate::{Cause, Refusal, VerifiedDocument};

const SCHEMA: &str = "aidefend.vector-transport-profile.v1";
/// Up to here a whole number means the same to every JSON reader.
const LARGEST_EXACT: f64 = (1u64 << 53) as f64;

#[derive(Debug, PartialEq)]
pub struct TransportProfile {
    pub disk_buffer_max_size_bytes: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Members {
    schema_version: String,
    profile_version: String,
    deployment_id: String,
    disk_buffer_max_size_bytes: Number,
}

impl TransportProfile {
    pub fn of(document: &VerifiedDocument) -> Result<Self, Refusal> {
        Self::parse(document.bytes()).map_err(|problem| {
            let fix = format!(
                "write `schema_version` ({SCHEMA}), `profile_version`, `deployment_id` and \
                 `disk_buffer_max_size_bytes`, then sign it again"
            );
            Cause::BadProfile
                .because(format!("not a transport profile: {problem}"), fix)
                .of(document.digest)
        })
    }

    fn parse(text: &[u8]) -> Result<Self, String> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        // Serde would also take a list of the four values.
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err("it is not a JSON object".into());
        }
        let members: Members = serde_json::from_slice(text).map_err(|error| error.to_string())?;
        if members.schema_version != SCHEMA {
            return Err("it has another `schema_version`".into());
        }
        if members.profile_version.is_empty() || members.deployment_id.is_empty() {
            return Err("`profile_version` or `deployment_id` is empty".into());
        }
        // As in the control, `1e9` and `1000.0` are whole numbers.
        let size = members.disk_buffer_max_size_bytes.as_f64();
        match size.filter(|size| size.fract() == 0.0 && (1.0..LARGEST_EXACT).contains(size)) {
            Some(size) => Ok(Self { disk_buffer_max_size_bytes: size as u64 }),
            None => {
                Err("`disk_buffer_max_size_bytes` is not a positive whole number below 2^53".into())
            }
        }
    }
}

#[test]
fn a_profile_has_exactly_the_controls_members() {
    let profile = format!(
        r#"{{"schema_version":"{SCHEMA}","profile_version":"7","deployment_id":"eu","disk_buffer_max_size_bytes":4096}}"#
    );
    let with = |from: &str, to: &str| profile.replace(from, to);
    for (case, text, want) in [
        ("plain", profile.clone(), Some(4096)),
        ("as Windows saves it", format!("\u{feff}{}\r\n", with(",", ",\r\n")), Some(4096)),
        ("an exponent", with("4096", "1e9"), Some(1_000_000_000)),
        ("zero", with("4096", "0"), None),
        ("negative", with("4096", "-1"), None),
        ("a fraction", with("4096", "4096.5"), None),
        ("a string", with("4096", "\"4096\""), None),
        ("inexact", with("4096", "18446744073709551615"), None),
        ("another schema", with(".v1", ".v2"), None),
        ("an empty id", with("\"eu\"", "\"\""), None),
        ("a member missing", with(r#""profile_version":"7","#, ""), None),
        ("a member too many", with("4096", r#"4096,"region":"eu""#), None),
        ("a member twice", with("4096", r#"4096,"disk_buffer_max_size_bytes":1"#), None),
        ("two documents", profile.repeat(2), None),
        ("a list", format!(r#"["{SCHEMA}","7","eu",4096]"#), None),
    ] {
        let got = TransportProfile::parse(text.as_bytes()).ok();
        assert_eq!(got.map(|profile| profile.disk_buffer_max_size_bytes), want, "{case}");
    }
}
