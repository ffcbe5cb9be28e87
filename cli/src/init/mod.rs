//! `sealpipe init`

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::{Args, ValueHint};

use crate::config_path::DEFAULT_NAMES;

const CONFIG: &str = DEFAULT_NAMES[0];
const SAMPLE: &str = "sample.log";
/// Hidden, so that no `*.json` takes it for a log.
const SCHEMA: &str = ".sealpipe.schema.json";
/// What a run of the starter config appends to.
const OUTPUT: &str = "out/redacted.ndjson";

/// Write a starter config in this folder, which redacts your log files or a sample
///
/// Then `sealpipe run --once` writes the redacted events to out/redacted.ndjson. Nothing is overwritten.
#[derive(Args)]
pub struct Init {
    /// Log files, folders of them, or patterns in quotes [default: a sample]
    #[arg(value_name = "LOG", value_hint = ValueHint::AnyPath)]
    logs: Vec<String>,
}

impl Init {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let exists = |name: &str| Path::new(name).symlink_metadata().is_ok();
        let mut include: Vec<_> =
            self.logs.iter().map(|log| pattern(log)).collect::<Result<_, _>>()?;
        let mut files = Vec::new();
        if include.is_empty() {
            include.push(SAMPLE.into());
            files.push((SAMPLE, include_str!("sample.log.in").to_owned()));
        }
        if let Some(config) = DEFAULT_NAMES.into_iter().find(|name| exists(name)) {
            bail!(
                "{config} is here already, and nothing was written\n  \
                 fix: put your files in its `include`, or run this in another folder"
            );
        }
        if let Some(name) =
            files.iter().map(|file| file.0).chain([OUTPUT]).find(|name| exists(name))
        {
            bail!(
                "{name} is here already, and nothing was written\n  fix: run this in another folder"
            );
        }
        if !exists(SCHEMA) {
            files.push((SCHEMA, crate::schema::text()));
        }
        let list = toml::Value::from(include).to_string();
        // Last, so that it can be run again after a failure.
        files.push((CONFIG, include_str!("sealpipe.toml.in").replace("@INCLUDE@", &list)));
        for (name, text) in &files {
            let written =
                File::create_new(name).and_then(|mut file| file.write_all(text.as_bytes()));
            written.with_context(|| format!("cannot write {name}"))?;
        }
        let names: Vec<_> = files.iter().rev().map(|(name, _)| *name).collect();
        let mut text =
            format!("Wrote {}. Next:\n\n  sealpipe run --once\n  cat {OUTPUT}\n", names.join(", "));
        if self.logs.is_empty() {
            text += &format!("\nFor your own logs, change `include` in {CONFIG}.\n");
        }
        let _ = crate::terminal::print(text)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// An entry of `include` that means what the argument does, whatever characters a name has.
fn pattern(log: &str) -> anyhow::Result<String> {
    let (path, literal) = (Path::new(log), glob::Pattern::escape(log));
    let pattern = if path.is_dir() {
        format!("{}/*", literal.trim_end_matches('/'))
    } else if path.exists() {
        literal
    } else if literal != log && glob::Pattern::new(log).is_ok() {
        log.into()
    } else {
        bail!("there is no file {log:?}\n  fix: check the path");
    };
    let start = if pattern.starts_with('~') && path.exists() { "./" } else { "" };
    Ok(format!("{start}{}", pattern.replace("${", "$${")))
}
