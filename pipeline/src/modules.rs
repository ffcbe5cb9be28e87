//! Turns a transform's table into a verified module and what that module is granted.
//!
//! A module reads no file and sees no key. Its manifest says which options name files; those are
//! read here, once, and signed documents among them are verified first.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use schemars::JsonSchema;
use sealpipe_core::{HmacKey, KeyStore, OptionError, parse_options};
use sealpipe_host::{GrantedFile, GrantedKey, GrantedStore, Grants, ReceiptKey};
use sealpipe_policy::{
    Digest, DockerConfig, Manifest, Reference, Refusal, TransportProfile, Trust, VerifiedDocument,
    VerifiedModule, VersionHistory,
};
use serde::Deserialize;
use serde_json::Value;
use zeroize::Zeroizing;

use crate::audit::{FileFacts, ModuleFacts};
use crate::config::{Table, unknown};
use crate::plan::Part;
use crate::reload::{Attempt, Spec};
use crate::topology::Topology;

pub(crate) const FROM_FILE: &str = "wasm";
/// Under `data_dir`, so that it outlives a container.
const REGISTRY_CACHE: &str = "registry-cache";
const MAX_FILE_BYTES: u64 = 16 << 20;
/// From a folder, a module gets only files of these kinds, and so never a key.
const FOLDER_EXTENSIONS: [&str; 2] = ["json", "toml"];

pub struct Loader<'a> {
    pub base_dir: &'a Path,
    pub trust: &'a Trust,
    pub key_store: &'a KeyStore,
    pub data_dir: &'a Path,
    pub attempt: &'a Attempt,
}

/// An HMAC key that the module may use and cannot read. Default: made under `data_dir/keys`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct KeySettings {
    /// The key itself, of at least 32 bytes, usually as `"${VAR}"`.
    value: Option<String>,
    /// A file that holds the key, in place of `value`.
    file: Option<PathBuf>,
    /// Written beside digests, so that keys can rotate. Default: a fingerprint of the key.
    version: Option<String>,
}

impl sealpipe_sinks::Authority for Loader<'_> {
    fn signed_policy(&self, option: &str, path: &str) -> Result<VerifiedDocument, OptionError> {
        self.policy(option, path)
    }

    fn check_signing_key(
        &self,
        option: &str,
        path: Option<&str>,
        key: &sealpipe_policy::PublicKey,
    ) -> Result<(), OptionError> {
        if let Some(path) = path {
            self.attempt.watch(&self.base_dir.join(path));
            self.note_file(option, path, key.fingerprint(), &[]);
        }
        let checked = self.trust.check_own_key(key, self.attempt.notes().signed_config.as_ref());
        checked.map_err(|refusal| self.attempt.refuse(option, &refusal))
    }

    fn key_store(&self) -> &KeyStore {
        self.key_store
    }
}

impl Loader<'_> {
    pub fn module(&self, table: &mut Table) -> Result<VerifiedModule, OptionError> {
        let kind: String =
            table.require("type", "add `type`, with a built-in module's name or \"wasm\"")?;
        let module = if kind == FROM_FILE {
            let name: String = table.require("module", "add `module = \"NAME.wasm\"`")?;
            self.signed_module(&name)?
        } else {
            let names: Vec<_> = sealpipe_modules::names().chain([FROM_FILE]).collect();
            let built_in = sealpipe_modules::find(&kind)
                .ok_or_else(|| unknown("type", "transform type", &kind, names.into_iter()))?;
            self.trust
                .admit_builtin(built_in.wasm, sealpipe_policy::Digest(built_in.sha256))
                .map_err(|refusal| self.attempt.refuse("type", &refusal))?
        };
        self.attempt.notes().spec.module = Some(ModuleFacts::new(&module, &[]));
        VersionHistory::new(self.data_dir)
            .check(&module)
            .map_err(|refusal| self.attempt.refuse("module", &refusal))?;
        let allowed: Option<Vec<String>> = table.take("capabilities")?;
        let is_denied =
            |name: &&String| allowed.as_ref().is_some_and(|allowed| !allowed.contains(name));
        match module.manifest().capabilities.iter().find(is_denied) {
            Some(name) => {
                self.attempt.blame("over_privileged");
                let problem =
                    format!("the module asks for the capability {name:?}, which is not granted");
                Err(OptionError::new(
                    "capabilities",
                    problem,
                    "add it to the list, or use another module",
                ))
            }
            None => Ok(module),
        }
    }

    fn signed_module(&self, name: &str) -> Result<VerifiedModule, OptionError> {
        let refuse = |refusal| self.attempt.refuse("module", &refusal);
        if !name.starts_with(Reference::SCHEME) {
            let path = self.base_dir.join(name);
            self.attempt.watch_signed(&path);
            return self.trust.load_module(&path).map_err(refuse);
        }
        let reference = name.parse().map_err(refuse)?;
        let pull = |cache: &Path| {
            self.trust.pull_module(&reference, cache, &DockerConfig::from_env()).map_err(refuse)
        };
        match self.key_store {
            KeyStore::Folder(_) => pull(&self.data_dir.join(REGISTRY_CACHE)),
            KeyStore::Ephemeral => pull(
                tempfile::tempdir()
                    .map_err(|cause| {
                        OptionError::new(
                            "module",
                            format!("cannot make a scratch folder: {cause}"),
                            "set TMPDIR",
                        )
                    })?
                    .path(),
            ),
        }
    }

    /// The capacity that a signed transport profile gives a disk buffer.
    pub fn buffer_capacity(&self, path: &str) -> Result<u64, OptionError> {
        let profile = TransportProfile::of(&self.policy("profile", path)?)
            .map_err(|refusal| self.attempt.refuse("profile", &refusal))?;
        Ok(profile.disk_buffer_max_size_bytes)
    }

    /// A document that a signer under `[trust.policies]` has signed.
    fn policy(&self, option: &str, path: &str) -> Result<VerifiedDocument, OptionError> {
        let full_path = self.base_dir.join(path);
        self.attempt.watch_signed(&full_path);
        let document = self
            .trust
            .load_policy(&full_path)
            .map_err(|refusal| self.attempt.refuse(option, &refusal))?;
        self.note_file(option, path, Digest(document.digest()), document.signers());
        self.attempt.notes().spec.policies.push(document.clone());
        Ok(document)
    }

    fn note_file(&self, option: &str, path: &str, digest: Digest, signers: &[String]) {
        let (option, path, signers) = (option.into(), path.into(), signers.into());
        self.attempt.notes().spec.files.push(FileFacts { option, path, digest, signers });
    }

    /// Call it last, since what is left in the table becomes the module's options.
    pub fn grants(&self, manifest: &Manifest, table: &mut Table) -> Result<Grants, OptionError> {
        let keys = self
            .keys(manifest, table.take("keys")?.unwrap_or_default())
            .map_err(|error| error.within("keys"))?;
        let asks_for = |name: &str| manifest.capabilities.iter().any(|asked| asked == name);
        let stores = if asks_for("fetch") { self.stores(table)? } else { Vec::new() };
        let receipt_key = asks_for("receipts").then(|| self.receipt_key(manifest, table));
        let receipt_key = receipt_key.transpose()?;
        let options = table.options();
        let mut files = Vec::new();
        for option in manifest.files.iter().chain(&manifest.policies) {
            let signed = manifest.policies.contains(option);
            for path in paths(&options, option)? {
                let granted = |path: String, contents: Vec<u8>| {
                    let digest = Digest::of(&contents);
                    if !signed {
                        self.note_file(option, &path, digest, &[]);
                    }
                    let (option_name, sha256) = (option.clone(), digest.hex());
                    GrantedFile { option_name, path, contents, sha256, signed }
                };
                if signed {
                    let document = self.policy(option, &path)?;
                    files.push(granted(path, document.bytes().to_vec()));
                } else {
                    let full_path = self.base_dir.join(&path);
                    self.attempt.watch(&full_path);
                    let unreadable = |cause| {
                        OptionError::new(
                            option,
                            format!("cannot read {}: {cause}", full_path.display()),
                            "check the path",
                        )
                    };
                    let found = read_named(&full_path, path).map_err(unreadable)?;
                    files.extend(found.into_iter().map(|(path, contents)| granted(path, contents)));
                }
            }
        }
        Ok(Grants { options: options.to_string(), files, keys, stores: stores.into(), receipt_key })
    }

    fn stores(&self, table: &mut Table) -> Result<Vec<GrantedStore>, OptionError> {
        let tables: BTreeMap<String, _> = table.take("stores")?.unwrap_or_default();
        let grant = |(name, table): (String, _)| {
            GrantedStore::new(&name, table, self.base_dir)
                .map_err(|error| error.within(&format!("stores.{name}")))
        };
        tables.into_iter().map(grant).collect()
    }

    fn receipt_key(
        &self,
        manifest: &Manifest,
        table: &mut Table,
    ) -> Result<ReceiptKey, OptionError> {
        const OPTION: &str = "receipt_key";
        let named = |file: PathBuf| {
            let path = self.base_dir.join(file);
            self.attempt.watch(&path);
            let key = fs::read(&path).map_err(Into::into);
            let key = key.and_then(|text| ReceiptKey::from_pem(&Zeroizing::new(text)));
            key.with_context(|| format!("cannot use {}", path.display()))
        };
        let own = || {
            let file = |kind| format!("{}.receipts.{kind}", manifest.name);
            let text = self.key_store.stored(&file("key"), ReceiptKey::generate_pem)?;
            let key = ReceiptKey::from_pem(text.as_bytes()).with_context(|| file("key"))?;
            let public = self.key_store.stored(&file("pub"), || key.public_pem())?;
            let is_pair = public.trim() == key.public_pem();
            anyhow::ensure!(is_pair, "{} is of an earlier key; move it away", file("pub"));
            Ok(key)
        };
        table.take(OPTION)?.map_or_else(own, named).map_err(|cause| {
            let fix = "name a key such as `openssl genpkey -algorithm ed25519` makes";
            OptionError::new(OPTION, format!("{cause:#}"), fix)
        })
    }

    fn keys(
        &self,
        manifest: &Manifest,
        mut named: BTreeMap<String, KeySettings>,
    ) -> Result<Vec<GrantedKey>, OptionError> {
        if let Some(name) = named.keys().find(|name| !manifest.keys.contains(name)) {
            return Err(unknown(
                name,
                "key of this module named",
                name,
                manifest.keys.iter().map(String::as_str),
            ));
        }
        let grant = |name: &String| {
            let KeySettings { value, file, version } = named.remove(name).unwrap_or_default();
            let key = match (value, file) {
                (Some(_), Some(_)) => {
                    return Err(OptionError::new(
                        name,
                        "it has both `value` and `file`",
                        "remove one",
                    ));
                }
                (Some(value), None) => HmacKey::new(value.as_bytes()),
                (None, Some(file)) => {
                    let path = self.base_dir.join(file);
                    self.attempt.watch(&path);
                    HmacKey::read(&path)
                }
                // By module, so that no other module can use this one's key as an oracle.
                (None, None) => self.key_store.hmac_key(&format!("{}.{name}", manifest.name)),
            };
            let key = key.map_err(|cause| {
                OptionError::new(
                    name,
                    format!("{cause:#}"),
                    "use a key such as `openssl rand -hex 32` makes",
                )
            })?;
            Ok(GrantedKey {
                name: name.clone(),
                version: version.unwrap_or_else(|| key.fingerprint()),
                key,
            })
        };
        manifest.keys.iter().map(grant).collect()
    }
}

/// Refuses an option that its module's manifest allows only on events that no redactor has seen.
pub(crate) fn check_order(
    topology: &Topology,
    parts: &[Part],
    specs: &BTreeMap<String, Spec>,
) -> Result<(), OptionError> {
    for (node, part) in parts.iter().enumerate() {
        let Part::Transform { module, .. } = part else { continue };
        let name = &topology.nodes[node].name;
        let options = specs[name].table.as_ref().map(Table::options).unwrap_or_default();
        let used = module
            .manifest()
            .before_redaction
            .iter()
            .find(|option| !matches!(options[option], Value::Null | Value::Bool(false)));
        if let Some(option) = used
            && let Some(redactor) = topology.redactor_before(node)
        {
            return Err(OptionError::new(
                format!("transforms.{name}.{option}"),
                format!(
                    "\"{}\" redacts events before this, so it could miss what this brings together",
                    redactor.name
                ),
                "put this transform before the redactor",
            ));
        }
    }
    Ok(())
}

pub fn refused(key: &str, refusal: &Refusal) -> OptionError {
    OptionError::new(key, refusal.to_string(), refusal.fix())
}

fn paths(options: &Value, option: &str) -> Result<Vec<String>, OptionError> {
    match &options[option] {
        Value::Null => Ok(Vec::new()),
        Value::String(path) => Ok(vec![path.clone()]),
        list => parse_options(list.clone()).map_err(|error| error.within(option)),
    }
}

/// A file under the name it was given, or a folder's files under their paths from that folder.
fn read_named(path: &Path, name: String) -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut found = Vec::new();
    if path.is_dir() {
        list_folder(path, "", &mut found)?;
        found.sort();
    } else {
        found.push((name, path.to_owned()));
    }
    let mut room = MAX_FILE_BYTES;
    let read = |(name, path): (String, PathBuf)| {
        let mut contents = Vec::new();
        File::open(path)?.take(room + 1).read_to_end(&mut contents)?;
        room = room
            .checked_sub(contents.len() as u64)
            .ok_or(io::Error::other("it holds more than 16 MiB"))?;
        Ok((name, contents))
    };
    found.into_iter().map(read).collect()
}

pub fn list_folder(dir: &Path, prefix: &str, found: &mut Vec<(String, PathBuf)>) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        if name.starts_with('.') {
            continue;
        } else if entry.file_type()?.is_dir() {
            list_folder(&path, &format!("{prefix}{name}/"), found)?;
        } else if path
            .extension()
            .is_some_and(|extension| FOLDER_EXTENSIONS.iter().any(|known| extension == *known))
        {
            found.push((format!("{prefix}{name}"), path));
        }
    }
    Ok(())
}
