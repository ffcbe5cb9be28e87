//! Which config and which modules a batch went through. It travels beside the events, never in them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq)]
pub struct Provenance {
    /// What was in force when the batch was read.
    pub revision: Arc<Revision>,
    /// In the order in which they handled it.
    pub modules: Vec<Arc<ModuleStamp>>,
    /// It holds content that no redacting module has seen.
    pub is_unredacted: bool,
}

/// One config with all the modules and files that it named.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    /// Derived from their digests, so replicas that run the same things share it.
    #[serde(rename = "revision")]
    pub id: String,
    /// `sha256:` and the digest of the config file.
    pub config_digest: String,
}

/// The module that one transform ran in one revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModuleStamp {
    pub component: String,
    pub name: String,
    pub version: String,
    /// `sha256:` and the digest of the `.wasm` file.
    pub digest: String,
    pub revision: String,
}
