//! Loads a config file, at start-up and again on a signal or a change, and accounts for a refusal.

mod attempt;
pub(crate) mod fingerprint;
mod watch;

use std::path::PathBuf;

use sealpipe_core::OptionError;
use sealpipe_policy::{Digest, Refusal, load_signed_config};
use tokio::signal::unix::Signal;

pub(crate) use self::attempt::{Attempt, Spec};
pub(crate) use self::watch::Watched;
use crate::audit::Audit;
use crate::{Config, ConfigError, Document, Keys, Plan, Services};

pub(crate) const AT_START: &str = "start";

/// Where a config is, and who has to have signed it.
#[derive(Clone)]
pub struct ConfigFile {
    pub path: PathBuf,
    pub key: Option<PathBuf>,
}

/// When a running pipeline loads its config again.
pub struct Reloads {
    pub file: ConfigFile,
    pub signal: Signal,
    /// Also when the config changes, or a file that it names.
    pub watch: bool,
}

impl ConfigFile {
    /// With stored keys, as for a run, a refusal is also written to the audit log.
    pub fn plan(&self, services: &Services, keys: Keys) -> Result<Plan, ConfigError> {
        let attempt = Attempt::default();
        let mut audit = Audit::default();
        let plan = self.read(&attempt).and_then(|document| {
            let data_dir = document.data_dir();
            audit = Audit::if_present(&data_dir);
            let config = Config::new(document)?;
            audit = Audit::in_data_dir(&data_dir);
            Plan::attempt(config, services, keys, &attempt)
        });
        if let (Err(error), Keys::Stored) = (&plan, keys) {
            // An unverified config may say which existing log is its own, and nothing more.
            if !audit.is_kept()
                && let Ok(unverified) = Document::read(&self.path)
            {
                audit = Audit::if_present(&unverified.data_dir());
            }
            audit.report(&[attempt.refused(error.to_string(), AT_START, None)]);
        }
        plan
    }

    pub(crate) fn read(&self, attempt: &Attempt) -> Result<Document, ConfigError> {
        let Some(key) = &self.key else {
            attempt.watch(&self.path);
            let document = Document::read(&self.path)?;
            attempt.notes().config_digest = Some(document.digest);
            return Ok(document);
        };
        attempt.watch_signed(&self.path);
        attempt.watch(key);
        let signed = load_signed_config(&self.path, key).map_err(|refusal| {
            attempt.notes().config_digest = refusal.digest();
            self.refuse(attempt, &refusal)
        })?;
        let mut notes = attempt.notes();
        notes.config_digest = Some(Digest(signed.digest()));
        Document::parse(&self.path, notes.signed_config.insert(signed).bytes())
    }

    fn refuse(&self, attempt: &Attempt, refusal: &Refusal) -> ConfigError {
        let OptionError { key, problem, fix } = attempt.refuse("", refusal);
        let file = self.path.display().to_string();
        let problem = problem.strip_prefix(&format!("{file}: ")).unwrap_or(&problem).into();
        ConfigError { file, line: None, key, problem, fix }
    }
}

impl Reloads {
    /// Waits for a reason to reload, and names it. Cancel safe.
    pub(crate) async fn next(&mut self, watched: &Watched) -> (ConfigFile, &'static str) {
        let trigger = tokio::select! {
            Some(()) = self.signal.recv() => "signal",
            () = watched.changed(), if self.watch => "watch",
            else => std::future::pending().await,
        };
        (self.file.clone(), trigger)
    }
}
