//! The module's options.

use std::collections::BTreeMap;

use serde::Deserialize;

/// Sets, renames and removes fields, parses JSON that a field holds, and unwraps container logs.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Puts the line of a Docker or CRI log record in `message`, and joins the parts of a long one.
    pub unwrap: bool,
    /// Fields whose text, if it is a JSON object or array, is replaced by that value.
    pub parse_json: Vec<String>,
    /// A field whose JSON object gives its members to the event. Those that would overwrite a field go in `merge_conflicts`.
    pub merge_json: Option<String>,
    /// Rejects an event in which a field of `parse_json` or `merge_json` holds other text.
    pub require_json: bool,
    /// New paths by old path.
    pub rename: BTreeMap<String, String>,
    /// Fields to take out.
    pub remove: Vec<String>,
    /// Values by path. A table sets its own fields and leaves the others.
    pub set: serde_json::Map<String, serde_json::Value>,
}
