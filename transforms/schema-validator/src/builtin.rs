//! The schemas of the control's four event formats.
//!
//! `jsonschema` looks up fewer than 15 `properties` by name, which the index makes quick, and
//! otherwise goes through every member. So the busiest formats keep theirs in two groups.

use sealpipe_sdk::{ConfigError, Setup};
use serde_json::Value as Tree;

use crate::options::{MissingCustody, Options};
use crate::security_event::Bounds;

pub const SECURITY_EVENT: &str = "aidefend.ai_security_event.v1";
const ALL: &str = "*";
const PREFIX: &str = "aidefend.";

const SCHEMAS: [(&str, &str); 4] = [
    ("aidefend.ai_interaction.v2", include_str!("../schemas/ai_interaction.v2.json")),
    ("aidefend.agent_forensic.v2", include_str!("../schemas/agent_forensic.v2.json")),
    (SECURITY_EVENT, include_str!("../schemas/ai_security_event.v1.json")),
    ("aidefend.mcp_security_event.v2", include_str!("../schemas/mcp_security_event.v2.json")),
];

/// Those that the options ask for, with the policy's bounds in place.
pub fn chosen(options: &Options, setup: &Setup) -> Result<Vec<(&'static str, Tree)>, ConfigError> {
    let wanted = &options.builtin_schemas.0;
    let means = |given: &str, name: &str| [ALL, name, &name[PREFIX.len()..]].contains(&given);
    if let Some(at) =
        wanted.iter().position(|given| !SCHEMAS.iter().any(|(name, _)| means(given, name)))
    {
        let fix = format!("use \"{ALL}\", or any of: {}", SCHEMAS.map(|(name, _)| name).join(", "));
        return Err(ConfigError::new(
            format!("builtin_schemas[{at}]"),
            "no built-in schema has this name",
            fix,
        ));
    }
    let mut chosen: Vec<(_, Tree)> = (SCHEMAS.into_iter())
        .filter(|(name, _)| wanted.iter().any(|given| means(given, name)))
        .map(|(name, text)| (name, serde_json::from_str(text).expect("it is JSON")))
        .collect();
    if let Some((_, schema)) = chosen.iter_mut().find(|(name, _)| *name == SECURITY_EVENT) {
        if let Some(policy) = setup.files("policy").next() {
            Bounds::parse(policy)?.apply(schema);
        }
        return Ok(chosen);
    }
    let given = [
        ("policy", options.policy.is_some()),
        ("missing_custody", options.missing_custody != MissingCustody::Alert),
        ("normalize", options.normalize),
    ];
    match given.into_iter().find(|(_, is_given)| *is_given) {
        Some((option, _)) => Err(ConfigError::new(
            option,
            "the schema that it is for is not in use",
            format!("add \"{SECURITY_EVENT}\" to `builtin_schemas`"),
        )),
        None => Ok(chosen),
    }
}
