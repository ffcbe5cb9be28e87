//! Modules in OCI registries.
//!
//! - cosign signs an artifact's manifest, which names the module by digest. The signatures are
//!   checked before the module is downloaded, and the module is checked against that digest.
//! - The cache is not trusted: what comes from it is verified like what comes from a registry.
//! - Only an outage falls back to the cache. A registry that answers "no" is believed.
//! - These calls block, and must not run on an async runtime's threads.

mod cache;
mod challenge;
mod credentials;
mod layout;
mod push;
mod reference;
mod registry;

use std::path::Path;

pub use credentials::DockerConfig;
pub use push::push_module;
pub use reference::Reference;

use self::cache::Cache;
use self::layout::{Descriptor, Image, SignedManifest, bad_artifact};
use self::registry::{Access, Registry};
use crate::files::MAX_SIGNED_BYTES;
use crate::signature::Subject;
use crate::trust::unsigned;
use crate::{Cause, Purpose, Refusal, Trust, VerifiedModule};

impl Trust {
    /// Pulls a module and verifies it against `[trust.modules]`, keeping a copy under `cache_dir`.
    ///
    /// A tag is looked up at every load. A digest that is in the cache needs no registry.
    pub fn pull_module(
        &self,
        reference: &Reference,
        cache_dir: &Path,
        docker: &DockerConfig,
    ) -> Result<VerifiedModule, Refusal> {
        let cache = Cache::new(cache_dir);
        if reference.digest().is_some()
            && let Some(Ok(module)) = self.cached(reference, &cache)
        {
            return Ok(module);
        }
        let module = match self.download(reference, &cache, docker) {
            Err(outage) if outage.cause() == Cause::RegistryUnavailable => {
                match self.cached(reference, &cache) {
                    Some(Ok(module)) => {
                        tracing::warn!("{reference}: using the cached copy, because {outage}");
                        Ok(module)
                    }
                    Some(Err(refusal)) => Err(refusal.about(format!("{outage}; the cached copy"))),
                    None => Err(outage),
                }
            }
            answer => answer,
        };
        module.map_err(|refusal| refusal.about(reference))
    }

    fn cached(
        &self,
        reference: &Reference,
        cache: &Cache,
    ) -> Option<Result<VerifiedModule, Refusal>> {
        let signed = cache.manifest(reference)?;
        let module = |layer: &Descriptor| {
            cache
                .module(layer.digest)
                .ok_or_else(|| bad_artifact("the module is missing or damaged"))
        };
        Some(self.admit_artifact(reference, &signed, module))
    }

    fn download(
        &self,
        reference: &Reference,
        cache: &Cache,
        docker: &DockerConfig,
    ) -> Result<VerifiedModule, Refusal> {
        let mut registry = Registry::connect(reference, docker, Access::Pull)?;
        let signed = SignedManifest::fetch(&mut registry, reference)?;
        let mut downloaded = false;
        let module = self.admit_artifact(reference, &signed, |layer| {
            cache.module(layer.digest).map(Ok).unwrap_or_else(|| {
                downloaded = true;
                registry.blob(layer, MAX_SIGNED_BYTES)
            })
        })?;
        let stored = if downloaded { cache.store_module(&module) } else { Ok(()) };
        if let Err(refusal) = stored.and_then(|()| cache.store_manifest(reference, &signed)) {
            tracing::warn!(
                "{reference}: not cached, so a restart will need the registry: {refusal}"
            );
        }
        Ok(module)
    }

    /// `fetch` returns only bytes that have the layer's digest.
    fn admit_artifact(
        &self,
        reference: &Reference,
        signed: &SignedManifest,
        fetch: impl FnOnce(&Descriptor) -> Result<Vec<u8>, Refusal>,
    ) -> Result<VerifiedModule, Refusal> {
        let subject = Subject::of(signed.manifest.as_bytes());
        if reference.digest().is_some_and(|wanted| wanted != subject.digest) {
            return Err(bad_artifact("its manifest does not have the digest that was asked for"));
        }
        let signatures = signed.signatures.iter().map(|signature| signature.parse());
        let tally = self.tally(Purpose::Modules, subject, signatures, || {
            Cause::Unsigned.because(
                "not signed: the registry has no cosign signature for it",
                "publish it with `sealpipe module push`, or sign it with `cosign sign`",
            )
        });
        let tally = tally.map_err(|refusal| refusal.of(subject.digest))?;
        let layer = Image::parse(subject.bytes)?.module_layer()?;
        let module = self
            .admit(unsigned(fetch(&layer)?.into(), layer.digest), Some(tally))
            .map_err(|refusal| refusal.of(layer.digest))?;
        Ok(VerifiedModule { artifact: Some(subject.digest), ..module })
    }
}
