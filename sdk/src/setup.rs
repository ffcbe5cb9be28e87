//! What a module is given when an instance starts.

use serde::de::DeserializeOwned;

/// Builds a module from its options. Any type that serde can read has this already; implement it
/// for one that has to check its options or compile them into something else.
pub trait Configure: Sized + 'static {
    fn configure(setup: &Setup) -> Result<Self, ConfigError>;
}

impl<T: DeserializeOwned + 'static> Configure for T {
    fn configure(setup: &Setup) -> Result<Self, ConfigError> {
        setup.options()
    }
}

#[derive(Clone, Default)]
pub struct Setup {
    pub(crate) options: String,
    pub(crate) files: Vec<File>,
    /// Names and versions.
    pub(crate) keys: Vec<(String, String)>,
    pub(crate) module_sha256: String,
}

/// A file that the host read, because an option listed in the manifest names it or its folder.
#[derive(Clone)]
pub struct File {
    pub option_name: String,
    /// As the option wrote it. A file found in a named folder has its path from that folder.
    pub path: String,
    pub contents: Vec<u8>,
    /// Lower-case hex.
    pub sha256: String,
    /// The manifest lists the option under `policies`, so the host has verified the file's signature.
    pub signed: bool,
}

impl Setup {
    pub fn options<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        // Through a tree, so that serde's messages carry no line and column of this made-up text.
        let options: serde_json::Value =
            serde_json::from_str(&self.options).expect("the host sends JSON");
        serde_path_to_error::deserialize(options).map_err(|error| ConfigError {
            key: error.path().to_string(),
            problem: error.inner().to_string(),
            fix: None,
        })
    }

    /// The files that one option names, in its order.
    pub fn files<'a>(&'a self, option_name: &'a str) -> impl Iterator<Item = &'a File> {
        self.files.iter().filter(move |file| file.option_name == option_name)
    }

    /// Every signed policy that the module was given.
    pub fn policies(&self) -> impl Iterator<Item = &File> {
        self.files.iter().filter(|file| file.signed)
    }

    /// The digest of this very module, in lower-case hex.
    pub fn module_sha256(&self) -> &str {
        &self.module_sha256
    }

    /// The version of one of the manifest's HMAC keys. Put it beside digests, so that keys can rotate.
    pub fn key_version(&self, name: &str) -> Option<&str> {
        self.keys.iter().find(|(key, _)| key == name).map(|(_, version)| version.as_str())
    }
}

impl File {
    /// The contents as UTF-8, less any BOM.
    pub fn text(&self) -> Result<&str, ConfigError> {
        let text = str::from_utf8(&self.contents).map_err(|error| {
            ConfigError::new(
                &self.option_name,
                format!("{} is not UTF-8: {error}", self.path),
                "save it as UTF-8",
            )
        })?;
        Ok(text.trim_start_matches('\u{feff}'))
    }
}

/// The host adds the config's file and line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    /// A dotted path to the option at fault.
    pub key: String,
    pub problem: String,
    pub fix: Option<String>,
}

impl ConfigError {
    pub fn new(key: impl Into<String>, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into(), fix: Some(fix.into()) }
    }
}
