//! A TOML or YAML file as one tree, with the line of every key and its variables expanded.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{env, fs};

use saphyr::{LoadableYamlNode, MarkedYaml, Scalar, YamlData};
use sealpipe_core::OptionError;
use sealpipe_policy::Digest;
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::{ConfigError, variables};

const MAX_BYTES: u64 = 4 << 20;

pub struct Document {
    pub(crate) tree: Value,
    /// Where relative paths start.
    pub(crate) base_dir: PathBuf,
    /// Of the file's bytes.
    pub(crate) digest: Digest,
    name: String,
    /// By dotted key, with list items as `key[0]`.
    lines: HashMap<String, usize>,
    keys_with_variables: HashSet<String>,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(path, &Self::bytes_of(path)?)
    }

    /// The file with only one of its top-level keys.
    pub(crate) fn read_key(path: &Path, key: &str) -> Result<Self, ConfigError> {
        let mut document = Self::as_written(path, &Self::bytes_of(path)?)?;
        document
            .tree
            .as_object_mut()
            .into_iter()
            .for_each(|keys| keys.retain(|name, _| name == key));
        document.expanded()
    }

    /// Even of a config that is refused for another of its keys.
    pub(crate) fn data_dir(&self) -> PathBuf {
        let named = self.tree["data_dir"].as_str().map(Path::new);
        self.base_dir
            .join(named.unwrap_or(&super::Settings::default().data_dir))
            .components()
            .collect()
    }

    fn bytes_of(path: &Path) -> Result<Vec<u8>, ConfigError> {
        let mut bytes = Vec::new();
        let read =
            fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        read.map_err(|cause| {
            Self::empty(path).refuse(None, format!("cannot read it: {cause}"), "check the path")
        })?;
        Ok(bytes)
    }

    /// The path's extension gives the format, and its folder is where relative paths start.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, ConfigError> {
        Self::as_written(path, bytes)?.expanded()
    }

    /// The tree that an editor sees, with each `${VAR}` left in it.
    pub fn unexpanded(path: &Path, bytes: &[u8]) -> Result<Value, ConfigError> {
        Ok(Self::as_written(path, bytes)?.tree)
    }

    fn as_written(path: &Path, bytes: &[u8]) -> Result<Self, ConfigError> {
        let mut document = Self { digest: Digest::of(bytes), ..Self::empty(path) };
        if bytes.len() as u64 > MAX_BYTES {
            return Err(document.refuse(
                None,
                "it is larger than 4 MiB",
                "check that this is the config",
            ));
        }
        let text = str::from_utf8(bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            document.refuse(Some(line), "it is not UTF-8", "save it as UTF-8")
        })?;
        let text = text.trim_start_matches('\u{feff}');
        document.tree = match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if ["yaml", "yml", "json"].iter().any(|known| extension == *known) => {
                document.parse_yaml(text)?
            }
            _ => document.parse_toml(text)?,
        };
        Ok(document)
    }

    /// A config that was never a file. Errors call it by `name`, and paths start at the working folder.
    pub fn from_tree(name: &str, tree: Value) -> Result<Self, ConfigError> {
        Self { tree, ..Self::empty(Path::new(name)) }.expanded()
    }

    /// Places an error at the line of its key, or of the nearest table around it.
    pub fn locate(&self, error: OptionError) -> ConfigError {
        let key = &error.key;
        let enclosing = key.rmatch_indices(['.', '[']).map(|(at, _)| &key[..at]);
        let line = [key.as_str()]
            .into_iter()
            .chain(enclosing)
            .find_map(|key| self.lines.get(key).copied());
        ConfigError {
            file: self.name.clone(),
            line,
            key: error.key,
            problem: error.problem,
            fix: error.fix,
        }
    }

    fn empty(path: &Path) -> Self {
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let base_dir = absolute.parent().unwrap_or(&absolute).into();
        Self {
            tree: Value::Null,
            base_dir,
            digest: Digest([0; 32]),
            name: path.display().to_string(),
            lines: HashMap::new(),
            keys_with_variables: HashSet::new(),
        }
    }

    fn refuse(&self, line: Option<usize>, problem: impl Into<String>, fix: &str) -> ConfigError {
        ConfigError {
            file: self.name.clone(),
            line,
            key: String::new(),
            problem: problem.into(),
            fix: fix.into(),
        }
    }

    /// A variable always expands to a string. This reads a table, and where a variable turns out
    /// to stand for a number or a boolean, gives it that type and reads the table again.
    pub(crate) fn read_typed<T>(
        &self,
        table_key: &str,
        mut table: Value,
        mut read: impl FnMut(&Value) -> Result<T, OptionError>,
    ) -> Result<T, OptionError> {
        loop {
            let error = match read(&table) {
                Ok(read) => return Ok(read),
                Err(error) => error.within(table_key),
            };
            let mut is_retyped = false;
            if error.problem == "invalid type: string"
                && self.keys_with_variables.contains(&error.key)
            {
                each_string(&mut table, table_key, &mut |key, value| {
                    let typed = value.as_str().and_then(|text| serde_json::from_str(text).ok());
                    if let Some(typed @ (Value::Number(_) | Value::Bool(_))) =
                        typed.filter(|_| key == error.key)
                    {
                        (*value, is_retyped) = (typed, true);
                    }
                    Ok(())
                })?;
            }
            if !is_retyped {
                return Err(error);
            }
        }
    }

    fn expanded(mut self) -> Result<Self, ConfigError> {
        let expanded = each_string(&mut self.tree, "", &mut |key, value| {
            if let Some(text) = value.as_str().filter(|text| text.contains("${")) {
                *value = variables::expand(text, |name| env::var(name).ok())
                    .map_err(|error| error.within(key))?
                    .into();
                self.keys_with_variables.insert(key.into());
            }
            Ok(())
        });
        expanded.map_err(|error| self.locate(error)).map(|()| self)
    }

    fn parse_toml(&mut self, text: &str) -> Result<Value, ConfigError> {
        let line_ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let line_of = |offset: usize| line_ends.partition_point(|&end| end < offset) + 1;
        let table = DeTable::parse(text).map_err(|error| {
            let fix = "correct the TOML (a variable goes inside quotes); a YAML config's name must end in .yaml";
            self.refuse(error.span().map(|span| line_of(span.start)), error.message(), fix)
        })?;
        self.toml_value(&DeValue::Table(table.into_inner()), "", &line_of)
    }

    fn toml_value(
        &mut self,
        value: &DeValue<'_>,
        key: &str,
        line_of: &dyn Fn(usize) -> usize,
    ) -> Result<Value, ConfigError> {
        let mut child = |key: String, offset: usize, value: &DeValue<'_>| {
            self.lines.insert(key.clone(), line_of(offset));
            self.toml_value(value, &key, line_of)
        };
        let scalar = match value {
            DeValue::Table(table) => {
                let members = table.iter().map(|(name, value)| {
                    Ok((
                        name.get_ref().to_string(),
                        child(join(key, name.get_ref()), name.span().start, value.get_ref())?,
                    ))
                });
                return members.collect();
            }
            DeValue::Array(items) => {
                let items = items.iter().enumerate();
                return items
                    .map(|(at, item)| {
                        child(format!("{key}[{at}]"), item.span().start, item.get_ref())
                    })
                    .collect();
            }
            DeValue::String(text) => Some(text.as_ref().into()),
            DeValue::Boolean(flag) => Some((*flag).into()),
            DeValue::Datetime(time) => Some(time.to_string().into()),
            DeValue::Integer(number) => {
                i64::from_str_radix(number.as_str(), number.radix()).ok().map(Value::from)
            }
            DeValue::Float(number) => number.as_str().parse().ok().and_then(finite),
        };
        scalar.ok_or_else(|| {
            self.locate(OptionError::new(key, "the number is out of range", "use a smaller one"))
        })
    }

    fn parse_yaml(&mut self, text: &str) -> Result<Value, ConfigError> {
        let documents = MarkedYaml::load_from_str(text).map_err(|error| {
            self.refuse(Some(error.marker().line()), error.info(), "correct the YAML")
        })?;
        match &documents[..] {
            [] => Ok(Value::Object(Default::default())),
            [root] => self.yaml_value(root, ""),
            [_, second, ..] => Err(self.refuse(
                Some(second.span.start.line()),
                "a second YAML document",
                "keep one",
            )),
        }
    }

    fn yaml_value(&mut self, node: &MarkedYaml<'_>, key: &str) -> Result<Value, ConfigError> {
        let mut child = |key: String, at: &MarkedYaml<'_>, value: &MarkedYaml<'_>| {
            self.lines.insert(key.clone(), at.span.start.line());
            self.yaml_value(value, &key)
        };
        let scalar = match &node.data {
            YamlData::Mapping(members) if members.keys().all(|name| name.data.is_string()) => {
                let members = members.iter().map(|(at, value)| {
                    let name = at.data.as_str().unwrap_or_default();
                    Ok((name.to_owned(), child(join(key, name), at, value)?))
                });
                return members.collect();
            }
            YamlData::Sequence(items) => {
                return items
                    .iter()
                    .enumerate()
                    .map(|(at, item)| child(format!("{key}[{at}]"), item, item))
                    .collect();
            }
            YamlData::Value(Scalar::Null) => Some(Value::Null),
            YamlData::Value(Scalar::Boolean(flag)) => Some((*flag).into()),
            YamlData::Value(Scalar::Integer(number)) => Some((*number).into()),
            YamlData::Value(Scalar::FloatingPoint(number)) => finite(number.0),
            YamlData::Value(Scalar::String(text)) => Some(text.as_ref().into()),
            _ => None,
        };
        let unsupported = || {
            OptionError::new(
                key,
                "a tag, a key that is not a string, or an infinite number",
                "put it in quotes",
            )
        };
        scalar.ok_or_else(|| self.locate(unsupported()))
    }
}

fn finite(number: f64) -> Option<Value> {
    serde_json::Number::from_f64(number).map(Value::Number)
}

fn join(table: &str, name: &str) -> String {
    if table.is_empty() { name.to_owned() } else { format!("{table}.{name}") }
}

type Visit<'a> = dyn FnMut(&str, &mut Value) -> Result<(), OptionError> + 'a;

fn each_string(value: &mut Value, key: &str, visit: &mut Visit<'_>) -> Result<(), OptionError> {
    match value {
        Value::String(_) => visit(key, value),
        Value::Array(items) => items
            .iter_mut()
            .enumerate()
            .try_for_each(|(at, item)| each_string(item, &format!("{key}[{at}]"), visit)),
        Value::Object(members) => members
            .iter_mut()
            .try_for_each(|(name, value)| each_string(value, &join(key, name), visit)),
        _ => Ok(()),
    }
}
