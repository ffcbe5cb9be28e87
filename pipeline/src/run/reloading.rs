//! One reload: the new plan is built beside the one that runs, and takes over or is refused whole.
//!
//! A refusal leaves the old plan running, with one exception. A module that the refused config
//! revokes is suspended, so that input pauses rather than pass through it.

use std::sync::Arc;

use sealpipe_core::metrics::{self, Metrics};
use sealpipe_policy::{Digest, Trust};
use tokio::task::spawn_blocking;

use super::Pipeline;
use super::deployment::{Deployment, Prepared};
use crate::audit::{Event, Refused};
use crate::plan::load_trust;
use crate::reload::Attempt;
use crate::{Config, ConfigFile, Keys, Plan};

/// The `component` of the metrics about reloads. No config can use the name.
const COMPONENT: &str = "_config";

/// The target of the log's lines about reloads. None may be left out, or the last would mislead.
pub const RELOAD_LOG: &str = module_path!();

impl Pipeline {
    pub(super) async fn reload(&mut self, file: ConfigFile, trigger: &'static str) {
        let around = &self.graph.around;
        let running = self.deployment.clone();
        let (data_dir, mut watched) = (around.data_dir.clone(), self.watched.clone());
        let building = spawn_blocking(move || {
            let reusable = running
                .modules
                .iter()
                .map(|(name, loaded)| (running.spec(name).fingerprint, loaded.transform.clone()));
            let attempt = Attempt::beside(reusable.collect());
            watched = watched.again();
            let build = || {
                let config = Config::new(file.read(&attempt)?)?;
                if let Err(error) = running.check_settings(&config, &attempt) {
                    // What it revokes counts all the same.
                    let _ = load_trust(&config, &attempt);
                    return Err(error);
                }
                let plan = Plan::attempt(config, &running.recipe.services, Keys::Stored, &attempt)?;
                Prepared::new(plan, Some(&running), &data_dir, &attempt)
            };
            (build(), attempt, watched)
        });
        // A registry may be slow, and a stop does not wait for it.
        let Some(Ok((built, attempt, watched))) = around.stop.run_until_cancelled(building).await
        else {
            return;
        };
        self.watched = std::mem::take(&mut attempt.notes().watched);

        let (running, audit) = (self.deployment.clone(), around.audit.clone());
        let data_dir = around.data_dir.clone();
        let recorded = spawn_blocking(move || {
            let committed = built.and_then(|prepared| {
                prepared.commit(Some(&running), trigger, &audit, &data_dir, &attempt)
            });
            committed.map_err(|error| {
                let (code, message) = (attempt.code(), format!("{error:#}"));
                let trust = attempt.notes().trust.clone();
                let config_digest = attempt.notes().config_digest;
                let mut events =
                    vec![attempt.refused(message.clone(), trigger, Some(&running.revision))];
                if let Some(trust) = trust {
                    events.extend(suspend_revoked(&running, &trust, trigger, config_digest));
                }
                audit.report(&events);
                (code, message)
            })
        });
        let Ok(outcome) = recorded.await else { return };
        let metrics = around.metrics.of(COMPONENT);
        let code = outcome.as_ref().map_or_else(|(code, _)| *code, |_| "applied");
        metrics.counter_by(metrics::RELOADS, "outcome", code).add(1);
        metrics.gauge(metrics::RELOAD_REFUSED).set(outcome.is_err().into());
        match outcome {
            Ok(prepared) => {
                let old = std::mem::replace(&mut self.deployment, prepared.deployment.clone());
                let outgoing = self.graph.take_over(prepared);
                self.control.iter().for_each(|control| control.show(self.deployment.clone()));
                announce(Some(&old), &self.deployment, &metrics, true);
                outgoing.retire().await;
                tracing::info!(revision = self.deployment.revision.id, trigger, "reloaded");
                // Freeing a module's memory takes long enough to hold up a batch.
                spawn_blocking(move || drop(old));
            }
            Err((code, message)) => {
                self.watched.extend(watched);
                tracing::error!(code, "reload refused, so the previous config stays: {message}");
            }
        }
    }
}

/// Shows which modules run, in the metrics and perhaps the log.
pub(super) fn announce(old: Option<&Deployment>, new: &Deployment, metrics: &Metrics, logs: bool) {
    let gauge = |component: &str, digest: Digest| {
        metrics.of(component).gauge_by(metrics::LOADED_MODULE, "digest", &digest.to_string())
    };
    for (component, loaded) in old.iter().flat_map(|old| &old.modules) {
        gauge(component, Digest(loaded.module.digest())).set(0);
    }
    for (component, loaded) in &new.modules {
        let (manifest, digest) = (loaded.module.manifest(), Digest(loaded.module.digest()));
        gauge(component, digest).set(1);
        let before = old.and_then(|old| old.modules.get(component));
        if logs && before.is_none_or(|before| !Arc::ptr_eq(&before.transform, &loaded.transform)) {
            tracing::info!(component, module = manifest.name, version = %manifest.version, sha256 = digest.hex(), "loaded");
        }
    }
}

fn suspend_revoked(
    running: &Deployment,
    trust: &Trust,
    trigger: &'static str,
    config_digest: Option<Digest>,
) -> Vec<Event> {
    let mut events = Vec::new();
    for (component, loaded) in &running.modules {
        let policies = running.spec(component).policies;
        let by_policy = policies.iter().find_map(|policy| trust.revocation_of_policy(policy));
        let by_module = trust.revocation_of_module(&loaded.module);
        let what = if by_module.is_some() { "the module" } else { "a policy of the module" };
        let Some(revocation) = by_module.or(by_policy) else { continue };
        let message = format!(
            "input is paused, since {what} may no longer be used: {revocation}. Replace it and reload"
        );
        if loaded.suspension.set(message.clone()).is_ok() {
            tracing::error!(component, "{message}");
            events.push(Event::ModuleSuspended(Refused {
                code: revocation.code(),
                message,
                trigger,
                component: Some(component.clone()),
                digest: Some(Digest(loaded.module.digest())),
                module: Some(running.facts(component)),
                config_digest,
                running_revision: Some(running.revision.id.clone()),
            }));
        }
    }
    events
}
