//! What one attempt to build a plan learns on the way, whether or not it succeeds.

use std::cell::{RefCell, RefMut};
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use sealpipe_core::own_output::Place;
use sealpipe_core::{OptionError, Revision};
use sealpipe_host::WasmTransform;
use sealpipe_policy::{Digest, Refusal, Trust, VerifiedDocument};

use super::Watched;
use crate::audit::{Event, FileFacts, ModuleFacts, Refused};
use crate::config::Table;

/// The code of a refusal that is not the trust policy's.
const BAD_CONFIG: &str = "bad_config";

#[derive(Default)]
pub struct Attempt {
    /// The transforms that run now. One whose fingerprint has not changed is not started anew.
    pub running: HashMap<[u8; 32], Arc<WasmTransform>>,
    notes: RefCell<Notes>,
}

#[derive(Default)]
pub struct Notes {
    pub watched: Watched,
    pub config_digest: Option<Digest>,
    pub signed_config: Option<VerifiedDocument>,
    pub trust: Option<Arc<Trust>>,
    /// The name of the component being built, and whether it is a transform.
    pub component: Option<(String, bool)>,
    pub spec: Spec,
    /// The code of the refusal, and the digest of what it refused.
    pub cause: Option<(&'static str, Option<Digest>)>,
}

/// What one component was built from.
#[derive(Clone, Default)]
pub struct Spec {
    /// Equal only if the component would behave the same.
    pub fingerprint: [u8; 32],
    pub table: Option<Table>,
    pub module: Option<ModuleFacts>,
    pub files: Vec<FileFacts>,
    pub policies: Vec<VerifiedDocument>,
    pub provenance_key: Option<String>,
    /// Where a sink writes.
    pub place: Option<Place>,
}

impl Spec {
    /// Its module's name, or else its `type`.
    pub fn type_name(&self) -> String {
        let written = || Some(self.table.as_ref()?.options()["type"].as_str()?.to_owned());
        self.module.as_ref().map(|module| module.name.clone()).or_else(written).unwrap_or_default()
    }
}

impl Attempt {
    pub fn beside(running: HashMap<[u8; 32], Arc<WasmTransform>>) -> Self {
        Self { running, ..Self::default() }
    }

    pub fn notes(&self) -> RefMut<'_, Notes> {
        self.notes.borrow_mut()
    }

    /// Call it before reading, so that no change can fall between the two.
    pub fn watch(&self, path: &Path) {
        self.notes().watched.add(path, false);
    }

    pub fn watch_signed(&self, path: &Path) {
        self.notes().watched.add(path, true);
    }

    pub fn begin(&self, component: &str, spec: Spec, is_transform: bool) {
        let mut notes = self.notes();
        (notes.component, notes.spec) = (Some((component.into(), is_transform)), spec);
    }

    pub fn finish(&self) -> Spec {
        let mut notes = self.notes();
        notes.component = None;
        std::mem::take(&mut notes.spec)
    }

    pub fn refuse(&self, key: &str, refusal: &Refusal) -> OptionError {
        self.notes().cause = Some((refusal.code(), refusal.digest()));
        crate::modules::refused(key, refusal)
    }

    pub fn blame(&self, code: &'static str) {
        self.notes().cause = Some((code, None));
    }

    pub fn code(&self) -> &'static str {
        self.notes().cause.map_or(BAD_CONFIG, |(code, _)| code)
    }

    pub fn refused(
        &self,
        message: String,
        trigger: &'static str,
        running: Option<&Revision>,
    ) -> Event {
        let (code, notes) = (self.code(), self.notes());
        let (component, is_transform) = notes.component.clone().unzip();
        let module = notes.spec.module.clone();
        let digest = notes.cause.and_then(|(_, digest)| digest);
        let refused = Refused {
            code,
            message,
            trigger,
            component,
            digest: digest.or(module.as_ref().map(|module| module.digest)),
            module,
            config_digest: notes.config_digest,
            running_revision: running.map(|revision| revision.id.clone()),
        };
        match is_transform {
            Some(true) => Event::ModuleRefused(refused),
            _ => Event::ConfigRefused(refused),
        }
    }
}
