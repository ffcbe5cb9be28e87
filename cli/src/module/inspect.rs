//! `sealpipe module inspect` and `list`

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Args;
use sealpipe_pipeline::{ConfigFile, Keys, Services};
use sealpipe_policy::{
    Digest, DockerConfig, Manifest, Reference, Refusal, Trust, VerifiedModule,
    imported_capabilities, read_signable, signature_files,
};
use serde_json::{Value, json};

use crate::signing::{failed, usage};

/// Show what a module claims and asks for, and who signed it. None of its code runs
#[derive(Args)]
pub struct Inspect {
    /// A built-in module's name, the path of a .wasm file, or an oci:// reference
    module: String,
    /// Verify it against this public key; the exit status is 1 if that fails
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let path = Path::new(&self.module);
        let (wasm, signature): (Cow<'_, [u8]>, _) = match sealpipe_modules::get(&self.module) {
            Some(wasm) => (wasm.into(), "none needed: it is built in".into()),
            None if self.key.is_empty() => {
                ensure!(
                    !self.module.starts_with(Reference::SCHEME),
                    "a module is pulled only if its signature holds\n  fix: add --key"
                );
                let signature = match signature_files(path).len() {
                    0 => "none: nothing here can be trusted".into(),
                    bundles => format!("{bundles} beside it, NOT VERIFIED: add --key"),
                };
                (read_signable(path).map_err(usage)?.into(), signature)
            }
            None => match self.verified()? {
                Ok(module) => (
                    module.bytes().to_vec().into(),
                    format!("verified: {}", module.signers().join(", ")),
                ),
                Err(refusal) => return failed(refusal),
            },
        };
        let Manifest {
            name,
            version,
            description,
            role,
            state_version,
            capabilities,
            keys,
            files,
            policies,
            before_redaction,
        } = Manifest::of(&wasm).map_err(usage)?;
        let rows = [
            ("name", json!(name)),
            ("version", json!(version)),
            ("description", json!(description)),
            ("role", json!(role)),
            ("state_version", json!(state_version)),
            ("capabilities", json!(capabilities)),
            ("imports", json!(imported_capabilities(&wasm))),
            ("keys", json!(keys)),
            ("files", json!(files)),
            ("policies", json!(policies)),
            ("before_redaction", json!(before_redaction)),
            ("digest", json!(Digest::of(&wasm))),
            ("size", json!(wasm.len())),
            ("signature", json!(signature)),
        ];
        let mut out = io::stdout().lock();
        if self.json {
            writeln!(out, "{}", Value::from_iter(rows))?;
        } else {
            rows.iter()
                .try_for_each(|(name, value)| writeln!(out, "{name:14} {}", plain(value)))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn verified(&self) -> anyhow::Result<Result<VerifiedModule, Refusal>> {
        let settings = serde_json::from_value(json!({"modules": {"keys": self.key}}))?;
        let trust = Trust::load(&settings, Path::new("")).context("--key")?;
        if !self.module.starts_with(Reference::SCHEME) {
            return Ok(trust.load_module(Path::new(&self.module)));
        }
        let (reference, cache) = (self.module.parse().map_err(usage)?, tempfile::tempdir()?);
        Ok(trust.pull_module(&reference, cache.path(), &DockerConfig::from_env()))
    }
}

/// On one line, so that a module's description cannot pass for another row.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.escape_debug().to_string().replace("\\'", "'"),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// List the built-in modules, or those that a config loads
#[derive(Args)]
pub struct List {
    /// Verify this config's modules, and list them with their signers
    config: Option<PathBuf>,
}

impl List {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let row = |first: &str, manifest: &Manifest, wasm: &[u8], last: String| {
            let Manifest { version, role, .. } = manifest;
            format!("{first:24} {:8} {role:10} {}  {last}\n", version.to_string(), Digest::of(wasm))
        };
        let mut table = String::new();
        if let Some(path) = self.config {
            let plan = ConfigFile { path, key: None }.plan(&Services::new()?, Keys::Ephemeral)?;
            for (component, module) in plan.modules() {
                let (manifest, signers) = (module.manifest(), module.signers().join(", "));
                let signers = if signers.is_empty() { "built in".into() } else { signers };
                table += &row(
                    &format!("{component}: {}", manifest.name),
                    manifest,
                    module.bytes(),
                    signers,
                );
            }
        } else {
            for wasm in sealpipe_modules::names().filter_map(sealpipe_modules::get) {
                let manifest = Manifest::of(wasm)?;
                table += &row(&manifest.name, &manifest, wasm, manifest.description.clone());
            }
        }
        io::stdout().write_all(table.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}
