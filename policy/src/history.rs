//! The highest version of each module that has run, so that a restart cannot be a downgrade.
//!
//! - A recorded version never goes down, not even during a pinned rollback.
//! - [`VersionHistory::check`] writes nothing, and a crash in `record` leaves the old file or
//!   the new one.
//! - A record that cannot be read refuses every module: it is never taken for an empty one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use semver::Version;
use serde::{Deserialize, Serialize};

use crate::{Cause, Manifest, Refusal, VerifiedModule, files};

const FILE_NAME: &str = "module-versions.json";
const FORMAT: u32 = 1;

/// One process at a time may `record` in a data folder.
#[derive(Clone, Debug)]
pub struct VersionHistory {
    path: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    #[serde(default)]
    modules: BTreeMap<String, Version>,
}

impl VersionHistory {
    pub fn new(data_dir: &Path) -> Self {
        Self { path: data_dir.join(FILE_NAME) }
    }

    /// Refuses a module older than one that has run under its name, unless its digest is pinned.
    pub fn check(&self, module: &VerifiedModule) -> Result<(), Refusal> {
        let Manifest { name, version, .. } = module.manifest();
        match self.read()?.modules.get(name) {
            Some(highest) if version.cmp_precedence(highest).is_lt() && !module.pinned => {
                Err(Cause::Downgrade.because(
                    format!("{name} {version} is a downgrade: {highest} has already run here"),
                    format!(
                        "use {highest} or later or, to roll back, write `pins = [\"{}\"]` under [trust.modules.rules.{name}]",
                        module.contents.digest
                    ),
                ))
            }
            _ => Ok(()),
        }
    }

    /// Notes that `modules`, all those of one config, are about to handle events.
    ///
    /// Where two versions of a module run side by side the lower one is noted, so that a config
    /// that started can start again.
    pub fn record<'a>(
        &self,
        modules: impl IntoIterator<Item = &'a VerifiedModule>,
    ) -> Result<(), Refusal> {
        let mut running = BTreeMap::new();
        for Manifest { name, version, .. } in modules.into_iter().map(VerifiedModule::manifest) {
            let lowest = running.entry(name).or_insert(version);
            *lowest = version.min(*lowest);
        }
        let mut record = self.read()?;
        running.retain(|name, version| {
            record.modules.get(*name).is_none_or(|highest| *version > highest)
        });
        if running.is_empty() {
            return Ok(());
        }
        record
            .modules
            .extend(running.into_iter().map(|(name, version)| (name.clone(), version.clone())));
        files::replace(&self.path, &serde_json::to_vec_pretty(&record).expect("strings serialise"))
    }

    fn read(&self) -> Result<Record, Refusal> {
        if matches!(self.path.try_exists(), Ok(false)) {
            return Ok(Record { format: FORMAT, modules: BTreeMap::new() });
        }
        let refuse = |problem: String| {
            let fix = "restore it from a backup, or delete it to forget which versions have run";
            Cause::BadHistory.because(problem, fix).about(self.path.display())
        };
        match serde_json::from_slice::<Record>(&files::read_text(&self.path)?) {
            Ok(record) if record.format == FORMAT => Ok(record),
            Ok(record) => Err(refuse(format!(
                "has format {}, and this release reads {FORMAT}",
                record.format
            ))),
            Err(error) => Err(refuse(format!("the record of module versions is damaged: {error}"))),
        }
    }
}
