//! The schema files that the options name. `$ref` reaches these and nothing else.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;

use jsonschema::{Retrieve, Uri};
use sealpipe_sdk::json::Indexer;
use sealpipe_sdk::{ConfigError, File, Setup};
use serde_json::Value as Tree;

use crate::options::Options;

const MAX_DEPTH: usize = 128;

pub struct SchemaFile {
    pub option: &'static str,
    /// From the config's folder.
    pub path: String,
    pub in_folder: bool,
    pub uri: String,
    pub tree: Arc<Tree>,
}

/// Each file under every URI that stands for it: its path, its `$id`, and its place below `ref_base_uri`.
#[derive(Clone, Default)]
pub struct Library(Arc<BTreeMap<String, Arc<Tree>>>);

impl Retrieve for Library {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Tree, Box<dyn Error + Send + Sync>> {
        let found = normal_uri(uri.as_str()).and_then(|uri| self.0.get(&uri));
        Ok(Tree::clone(found.ok_or("no local file has this path or `$id`")?))
    }
}

pub fn read(options: &Options, setup: &Setup) -> Result<(Vec<SchemaFile>, Library), ConfigError> {
    let (mut files, mut by_uri) = (Vec::new(), BTreeMap::new());
    for (option, named) in [
        ("schema", options.schema.as_slice()),
        ("schemas", options.schemas.0.as_slice()),
        ("ref_dir", options.ref_dir.as_slice()),
    ] {
        let folder = folder_among(named, option, setup)?;
        for file in setup.files(option) {
            let folder = folder.filter(|_| !named.contains(&file.path));
            if folder.is_some() && !file.path.ends_with(".json") {
                continue;
            }
            let path = folder.map_or_else(|| file.path.clone(), |folder| join(folder, &file.path));
            let uri = normal_uri(&join("file:///", &percent_encoded(&path))).unwrap_or_default();
            let tree = Arc::new(parse(file, &path)?);
            let mirrored = options.ref_base_uri.as_deref().filter(|_| option == "ref_dir");
            let mirrored = mirrored.map(|base| join(base, &percent_encoded(&file.path)));
            for place in [Some(uri.clone()), mirrored.as_deref().and_then(normal_uri)] {
                by_uri.extend(place.map(|place| (place, tree.clone())));
            }
            files.push(SchemaFile { option, path, in_folder: folder.is_some(), uri, tree });
        }
    }
    add_ids(&files, &mut by_uri);
    Ok((files, Library(Arc::new(by_uri))))
}

/// A place comes before an `$id`, and an `$id` that two different files claim leads to neither.
fn add_ids(files: &[SchemaFile], by_uri: &mut BTreeMap<String, Arc<Tree>>) {
    let mut claims = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        if let Some(id) = file.tree["$id"].as_str().and_then(normal_uri) {
            claims.entry(id).or_default().push(&file.tree);
        }
    }
    for (id, trees) in claims {
        if trees.iter().all(|tree| *tree == trees[0]) {
            by_uri.entry(id).or_insert_with(|| trees[0].clone());
        }
    }
}

/// The host gives a folder's files without the folder's name, so an option can hold only one.
fn folder_among<'a>(
    named: &'a [String],
    option: &str,
    setup: &Setup,
) -> Result<Option<&'a str>, ConfigError> {
    let is_file = |name: &String| setup.files(option).any(|file| file.path == *name);
    let folders: Vec<_> = named.iter().filter(|name| !is_file(name)).collect();
    let (problem, fix) = match (option, folders.as_slice()) {
        (_, []) => return Ok(None),
        ("schema", _) => ("it names a folder", "name one file, or use `schemas`"),
        (_, [folder]) => return Ok(Some(folder)),
        _ => ("it names more than one folder", "name the folder that holds them all"),
    };
    Err(ConfigError::new(option, problem, fix))
}

fn parse(file: &File, path: &str) -> Result<Tree, ConfigError> {
    let text = file.text()?;
    let refuse = |problem| {
        ConfigError::new(&file.option_name, format!("{path} {problem}"), "correct the file")
    };
    let tree =
        serde_json::from_str(text).map_err(|cause| refuse(format!("is not JSON: {cause}")))?;
    let indexed = Indexer::new(MAX_DEPTH).parse(text.as_bytes());
    match indexed.ok().and_then(|document| document.facts.duplicate_key) {
        Some(offset) => {
            let line = text.as_bytes()[..offset].split(|&byte| byte == b'\n').count();
            Err(refuse(format!("repeats a key at line {line}")))
        }
        None => Ok(tree),
    }
}

fn join(folder: &str, path: &str) -> String {
    format!("{}/{}", folder.strip_suffix('/').unwrap_or(folder), path.trim_start_matches('/'))
}

fn percent_encoded(path: &str) -> String {
    let encode = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"/-._~!$&'()*+,;=:@".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    path.bytes().map(encode).collect()
}

fn normal_uri(uri: &str) -> Option<String> {
    jsonschema::uri::from_str(uri.trim_end_matches('#')).ok().map(|uri| uri.to_string())
}
