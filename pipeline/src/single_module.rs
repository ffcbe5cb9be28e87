//! The config for running one module on its own.

use std::path::PathBuf;

use anyhow::Context;
use sealpipe_policy::Reference;
use serde_json::{Value, json};

use crate::{Config, ConfigError, Document};

pub struct SingleModule {
    transform: Value,
    signer_keys: Vec<PathBuf>,
    policy_keys: Vec<PathBuf>,
    state: Value,
}

impl SingleModule {
    /// The transform's name in the config.
    pub const NAME: &str = "module";

    /// `module` is a built-in's name, a path that ends in `.wasm`, or an `oci://` reference.
    pub fn new(module: &str, signer_keys: &[PathBuf]) -> Self {
        let transform = if module.ends_with(".wasm") || module.starts_with(Reference::SCHEME) {
            json!({"type": "wasm", "module": module})
        } else {
            json!({"type": module})
        };
        Self {
            transform,
            signer_keys: signer_keys.to_vec(),
            policy_keys: Vec::new(),
            state: json!({}),
        }
    }

    /// Trusts these keys for the signed documents that the module's options name.
    pub fn trust_policies(&mut self, keys: &[PathBuf]) -> &mut Self {
        self.policy_keys = keys.to_vec();
        self
    }

    /// Gives the config a `[state]` table.
    pub fn keep_state(&mut self, table: Value) -> &mut Self {
        self.state = table;
        self
    }

    /// Sets an option by its dotted key.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        let slot = key.split('.').fold(&mut self.transform, |table, name| {
            if !table.is_object() {
                *table = json!({});
            }
            &mut table[name]
        });
        *slot = value.into();
        self
    }

    /// Takes `KEY=VALUE`. A value that is not TOML is a string, so that most need no quotes.
    pub fn assign(&mut self, assignment: &str) -> anyhow::Result<()> {
        let (key, text) = assignment
            .split_once('=')
            .context("an option has no `=`\n  fix: write OPTION=VALUE")?;
        let value = text.trim().parse::<toml::Value>().ok().filter(|value| !value.is_datetime());
        self.set(key.trim(), value.map_or_else(|| Ok(text.into()), serde_json::to_value)?);
        Ok(())
    }

    /// Events go from stdin to stdout, and all other outputs to stderr.
    pub fn between_stdio(&self, plain_text: bool) -> Result<Config, ConfigError> {
        let mut transform = self.transform.clone();
        transform["inputs"] = json!(["stdin"]);
        let tree = json!({
            // Never created. It only keeps a real pipeline's history out of this run.
            "data_dir": "/nonexistent",
            "rejects": {"recipients": []},
            "state": self.state,
            "trust": {"modules": {"keys": self.signer_keys}, "policies": {"keys": self.policy_keys}},
            "sources": {"stdin": {"type": "stdin", "decoding": {"codec": if plain_text { "text" } else { "json" }}}},
            "transforms": {Self::NAME: transform},
            "sinks": {
                "stdout": {"type": "console", "inputs": [Self::NAME], "allow_unredacted": true},
                "stderr": {"type": "console", "inputs": ["*.*"], "allow_unredacted": true, "target": "stderr"},
            },
        });
        Config::new(Document::from_tree("the command line", tree)?)
    }
}
