//! The kinds of audit event. `docs/audit.md` describes their fields.

use sealpipe_core::Revision;
use sealpipe_policy::{Digest, Role, VerifiedModule};
use serde::Serialize;

use super::boundaries::Boundary;

#[derive(Serialize)]
#[serde(tag = "event_type")]
pub enum Event {
    #[serde(rename = "config.loaded")]
    ConfigLoaded {
        #[serde(flatten)]
        revision: Revision,
        previous_revision: Option<String>,
        trigger: &'static str,
        sealpipe_version: &'static str,
        config_signers: Vec<String>,
        /// The signed documents that sources and sinks named.
        files: Vec<FileFacts>,
        /// Sources and sinks.
        added: Vec<String>,
        replaced: Vec<String>,
        removed: Vec<String>,
    },
    #[serde(rename = "config.refused")]
    ConfigRefused(Refused),
    #[serde(rename = "module.loaded")]
    ModuleLoaded {
        #[serde(flatten)]
        revision: Revision,
        component: String,
        module: ModuleFacts,
    },
    #[serde(rename = "module.swapped")]
    ModuleSwapped {
        #[serde(flatten)]
        revision: Revision,
        component: String,
        module: ModuleFacts,
        previous: ModuleFacts,
    },
    #[serde(rename = "module.unloaded")]
    ModuleUnloaded {
        #[serde(flatten)]
        revision: Revision,
        component: String,
        module: ModuleFacts,
    },
    #[serde(rename = "module.refused")]
    ModuleRefused(Refused),
    #[serde(rename = "module.suspended")]
    ModuleSuspended(Refused),
    #[serde(rename = "cache.refused")]
    CacheRefused { digest: Digest },
    #[serde(rename = "component.failed")]
    ComponentFailed {
        #[serde(flatten)]
        revision: Revision,
        component: String,
        message: String,
        restored_previous: bool,
    },
    #[serde(rename = "sink.boundary")]
    Boundary(Boundary),
}

#[derive(Serialize)]
pub struct Refused {
    pub code: &'static str,
    pub message: String,
    pub trigger: &'static str,
    pub component: Option<String>,
    /// Of the bytes that were refused.
    pub digest: Option<Digest>,
    /// Only of a module whose signature held. What any other says of itself is not recorded.
    pub module: Option<ModuleFacts>,
    pub config_digest: Option<Digest>,
    pub running_revision: Option<String>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct ModuleFacts {
    pub name: String,
    pub version: String,
    pub digest: Digest,
    pub role: Role,
    pub state_version: u32,
    pub capabilities: Vec<String>,
    /// A built-in module has none.
    pub signers: Vec<String>,
    pub files: Vec<FileFacts>,
}

/// A rule file, schema or signed document that an option named.
#[derive(Clone, PartialEq, Serialize)]
pub struct FileFacts {
    pub option: String,
    pub path: String,
    pub digest: Digest,
    pub signers: Vec<String>,
}

impl ModuleFacts {
    pub fn new(module: &VerifiedModule, files: &[FileFacts]) -> Self {
        let manifest = module.manifest();
        Self {
            name: manifest.name.clone(),
            version: manifest.version.to_string(),
            digest: Digest(module.digest()),
            role: manifest.role,
            state_version: manifest.state_version,
            capabilities: manifest.capabilities.clone(),
            signers: module.signers().to_vec(),
            files: files.to_vec(),
        }
    }
}
