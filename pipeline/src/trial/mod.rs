//! Tries a module on a file of events, outside any pipeline, to [`diff`], [`bench`] or [`rerun`] it.
//!
//! It is verified, sandboxed and fed as in a run. Its keys and state go to a scratch folder.

mod bench;
mod diff;
mod rerun;
mod withheld;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use sealpipe_core::{BuildContext, Events, Outlet, Outputs};
use sealpipe_host::{Session, WasmTransform};
use sealpipe_policy::{Digest, VerifiedModule};
use sealpipe_sources::decode::{Codec, DecodeOptions, Decoder, Decoding, Framer};
use sealpipe_state::Owner;
use tempfile::TempDir;

pub use self::bench::Speed;
pub use self::diff::Differences;
pub use self::rerun::Rerun;
use crate::plan::Part;
use crate::run::reject_sealer;
use crate::{Keys, Plan, Services, SingleModule};

pub struct Trials {
    services: Services,
    /// Shared, so that two versions of a module get the same generated keys.
    scratch: TempDir,
    input: PathBuf,
    is_plain_text: bool,
}

struct Trial {
    plan: Plan,
    transform: Arc<WasmTransform>,
    module: VerifiedModule,
    session: Session,
    _state_dir: Option<TempDir>,
}

impl Trials {
    pub fn on(input: &Path, is_plain_text: bool) -> anyhow::Result<Self> {
        let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
        Ok(Self { services: Services::new()?, scratch, input: input.into(), is_plain_text })
    }

    fn start(&self, module: &SingleModule) -> anyhow::Result<Trial> {
        let mut config = module.between_stdio(self.is_plain_text)?;
        config.settings.data_dir = self.scratch.path().into();
        // Nobody would mend a stall, and each failure is a result here.
        config.settings.limits.module_failures_in_a_row = u32::MAX;
        let plan = Plan::build(config, &self.services, Keys::Stored)?;
        let found = plan.parts.iter().find_map(|part| match part {
            Part::Transform { transform, module } => Some((transform.clone(), (**module).clone())),
            _ => None,
        });
        let (transform, module) = found.expect("the config has a transform");
        let mut trial =
            Trial { plan, transform, module, session: Session::default(), _state_dir: None };
        trial.forget()?;
        Ok(trial)
    }

    fn read(&self, Trial { plan, .. }: &Trial) -> anyhow::Result<Input> {
        let codec = if self.is_plain_text { Codec::Bytes } else { Codec::Json };
        let options = DecodeOptions { decoding: Decoding { codec }, ..DecodeOptions::default() };
        let context =
            BuildContext { base_dir: plan.config.base_dir(), limits: plan.config.settings.limits };
        let decoder = Arc::new(Decoder::new(options, &context)?);
        let sealer = reject_sealer(&plan.config, &plan.key_store, self.scratch.path())?;
        let path = self.input.clone();
        let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let framer = Some(Framer::new(decoder.clone(), Arc::new(sealer)));
        Ok(Input { path, file, decoder, framer, malformed: 0 })
    }
}

/// The input, decoded as a source would.
struct Input {
    path: PathBuf,
    file: File,
    decoder: Arc<Decoder>,
    framer: Option<Framer>,
    /// Lines that a source would reject, and no module sees.
    malformed: usize,
}

impl Input {
    /// `None` at the end.
    fn next_batches(&mut self) -> anyhow::Result<Option<Vec<Arc<Events>>>> {
        let Some(mut framer) = self.framer.take() else { return Ok(None) };
        let read = (&mut self.file)
            .take(Outlet::BATCH_BYTES as u64)
            .read_to_end(framer.room(Outlet::BATCH_BYTES))
            .with_context(|| format!("cannot read {}", self.path.display()))?;
        let pieces = if read == 0 {
            Vec::from_iter(framer.finish()?)
        } else {
            self.framer.insert(framer).frames()?.into_iter().map(|frame| frame.piece).collect()
        };
        let decoded = pieces.into_iter().map(|piece| piece.decode(&self.decoder, Arc::default()));
        let batches = decoded.inspect(|outputs| self.malformed += outputs.rejects.len());
        Ok(Some(batches.map(|outputs| outputs.events).filter(|batch| !batch.is_empty()).collect()))
    }
}

impl Trial {
    fn title(&self) -> String {
        let manifest = self.module.manifest();
        format!("{} {} ({})", manifest.name, manifest.version, Digest(self.module.digest()))
    }

    /// Gives a stateful module an empty state.
    fn forget(&mut self) -> anyhow::Result<()> {
        let manifest = self.module.manifest();
        if manifest.state_version > 0 {
            let owner =
                Owner { module: manifest.name.clone(), state_version: manifest.state_version };
            let dir = tempfile::tempdir().context("cannot make a scratch folder")?;
            let location = self.plan.recipe.stores.locate(SingleModule::NAME, dir.path())?;
            self.session = Session::new(location.open(owner)?);
            self._state_dir = Some(dir);
        }
        Ok(())
    }

    fn process(&mut self, events: &Arc<Events>) -> anyhow::Result<Outputs> {
        loop {
            let attempt = self.transform.process(events, &mut self.session);
            if let Some(outputs) = self.session.conclude(attempt.map_err(Into::into))? {
                return Ok(outputs);
            }
        }
    }

    /// What its timers emit when the input ends.
    fn finish(&mut self) -> anyhow::Result<Vec<(String, Events)>> {
        let mut emitted = Vec::new();
        while let Some(state) = &mut self.session.state
            && let Some(timers) = state.take_due_timers(None)?
        {
            let timers: Vec<_> = timers.iter().map(Vec::as_slice).collect();
            let (outputs, failed) = self.transform.fire(&timers, &mut self.session)?;
            anyhow::ensure!(failed.is_empty(), "{} fails on its timers", self.title());
            emitted.extend(self.session.conclude(Ok(outputs.named))?.unwrap_or_default());
        }
        Ok(emitted)
    }
}
