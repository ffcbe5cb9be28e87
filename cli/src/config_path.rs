//! Finds the config, and the running pipeline, that the command line does not name.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Args, ValueHint};
use sealpipe_pipeline::Config;
use sealpipe_pipeline::control::Client;

/// Looked for in the working folder, in this order. `sealpipe init` writes the first.
pub const DEFAULT_NAMES: [&str; 4] =
    ["sealpipe.toml", "sealpipe.yaml", "sealpipe.yml", "pipeline.toml"];
/// The service's. Commands that only watch fall back on it; none that would run it does.
const SYSTEM_CONFIG: &str = "/etc/sealpipe/sealpipe.toml";

#[derive(Args)]
pub struct ConfigPath {
    /// A TOML or YAML file [default: sealpipe.toml]
    #[arg(env = "SEALPIPE_CONFIG", value_hint = ValueHint::FilePath)]
    pub config: Option<PathBuf>,
}

#[derive(Args)]
pub struct Attach {
    /// The pipeline's data_dir, in place of its config
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    data_dir: Option<PathBuf>,
}

impl ConfigPath {
    pub fn find(self) -> anyhow::Result<PathBuf> {
        let here = || DEFAULT_NAMES.iter().map(PathBuf::from).find(|path| path.exists());
        self.config.or_else(here).context(
            "no config is named, and there is no sealpipe.toml here\n  \
             fix: name one, or write one with `sealpipe init`",
        )
    }
}

impl Attach {
    pub fn client(self, config: ConfigPath) -> anyhow::Result<Client> {
        if let Some(data_dir) = self.data_dir {
            return Ok(Client { data_dir });
        }
        let system = Path::new(SYSTEM_CONFIG);
        let path =
            config.find().or_else(|error| system.exists().then(|| system.into()).ok_or(error))?;
        Ok(Client { data_dir: Config::data_dir_named_in(&path)? })
    }
}
