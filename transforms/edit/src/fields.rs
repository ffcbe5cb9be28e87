//! `rename`, `remove` and `set`. All values are taken out first and put in after, so renames can swap.

use sealpipe_sdk::json::{Editor, Kind, Value, write_string};
use sealpipe_sdk::{ConfigError, Reason};

use crate::draft::Draft;
use crate::options::Options;
use crate::path::{self, Path};

pub struct Fields {
    rename: Vec<(Path, Path)>,
    remove: Vec<Path>,
    set: Vec<(Path, Vec<u8>)>,
}

/// The names that are left of a path, and the JSON to put there.
type Placement<'a> = (&'a [String], &'a [u8]);

impl Fields {
    pub fn new(options: &Options) -> Result<Self, ConfigError> {
        let rename = options
            .rename
            .iter()
            .map(|(from, to)| Ok((Path::parse("rename", from)?, Path::parse("rename", to)?)));
        let remove = options.remove.iter().map(|path| Path::parse("remove", path));
        let mut fields = Self {
            rename: rename.collect::<Result<_, _>>()?,
            remove: remove.collect::<Result<_, _>>()?,
            set: Vec::new(),
        };
        options.set.iter().try_for_each(|(path, value)| fields.add_setting(path, value))?;
        fields.check().map(|()| fields)
    }

    fn add_setting(&mut self, path: &str, value: &serde_json::Value) -> Result<(), ConfigError> {
        match value.as_object().filter(|table| !table.is_empty()) {
            Some(table) => table
                .iter()
                .try_for_each(|(name, value)| self.add_setting(&format!("{path}.{name}"), value)),
            None => {
                self.set.push((Path::parse("set", path)?, value.to_string().into()));
                Ok(())
            }
        }
    }

    fn check(&self) -> Result<(), ConfigError> {
        let (sources, targets): (Vec<_>, Vec<_>) =
            self.rename.iter().map(|(from, to)| (from, to)).unzip();
        let written: Vec<_> =
            targets.iter().copied().chain(self.set.iter().map(|(path, _)| path)).collect();
        let refuse = |path: &Path, problem: &str| {
            Err(ConfigError::new(
                "",
                format!("`{}` {problem}", path.0.join(".")),
                "keep one of the two, or use a second `edit`",
            ))
        };
        for (at, path) in written.iter().enumerate() {
            if written[..at].iter().any(|earlier| earlier.overlaps(path)) {
                return refuse(path, "is written twice, by `rename` or `set`");
            }
        }
        // Each would leave in the event what the config seems to take out.
        for (at, path) in sources.iter().enumerate() {
            if sources[..at].iter().any(|earlier| earlier.overlaps(path)) {
                return refuse(path, "is renamed twice, on its own and with what holds it");
            }
        }
        let is_moved =
            |path: &&Path| sources.iter().chain(&targets).any(|moved| path.0.starts_with(&moved.0));
        self.remove
            .iter()
            .find(is_moved)
            .map_or(Ok(()), |path| refuse(path, "is both removed and part of a `rename`"))
    }

    pub fn apply(&self, draft: &mut Draft<'_>) -> Result<(), Reason> {
        let mut moved = Vec::new();
        if !self.rename.is_empty() || !self.remove.is_empty() {
            draft.step(|root, editor| {
                for (from, to) in &self.rename {
                    if let Some(member) = from.find(root) {
                        editor.remove(member.object, member.value);
                        moved.push((to, member.value.raw().to_vec()));
                    }
                }
                self.remove.iter().for_each(|path| remove(root, &path.0, editor));
            });
        }
        let all = moved
            .iter()
            .map(|(path, json)| (*path, json))
            .chain(self.set.iter().map(|(path, json)| (path, json)));
        let placements: Vec<Placement<'_>> =
            all.map(|(path, json)| (&path.0[..], &json[..])).collect();
        if placements.is_empty() {
            Ok(())
        } else {
            draft.step(|root, editor| put(root, &placements, editor))
        }
    }
}

/// In every spelling, nested or flat, so that one cannot shield another.
fn remove(object: Value<'_>, names: &[String], editor: &mut Editor) {
    for at in 1..=names.len() {
        match object.get(&names[..at].join(".")) {
            Some(value) if at == names.len() => editor.remove(object, value),
            Some(inner) => remove(inner, &names[at..], editor),
            None => {}
        }
    }
}

fn put(object: Value<'_>, placements: &[Placement<'_>], editor: &mut Editor) -> Result<(), Reason> {
    let mut new = Vec::new();
    for &(names, json) in placements {
        match path::find(object, names) {
            Some(member) => editor.replace(member.value, json),
            None => new.push((names, json)),
        }
    }
    for (name, inner) in by_first_name(&new) {
        match object.get(name) {
            Some(child) if child.kind() == Kind::Object => put(child, &inner, editor)?,
            Some(child) if !child.is_null() => {
                let message = format!("`{name}` is not an object, so no field can be put in it");
                return Err(Reason::new("path_blocked", message));
            }
            _ => {
                let mut json = Vec::new();
                build(&inner, &mut json);
                editor.set(object, name, &json);
            }
        }
    }
    Ok(())
}

/// Writes the value that holds these placements and nothing else.
fn build(placements: &[Placement<'_>], json: &mut Vec<u8>) {
    if let [([], value)] = placements {
        return json.extend_from_slice(value);
    }
    for (at, (name, inner)) in by_first_name(placements).into_iter().enumerate() {
        json.push(if at == 0 { b'{' } else { b',' });
        write_string(json, name);
        json.push(b':');
        build(&inner, json);
    }
    json.push(b'}');
}

/// No path leads to where another ends, so each has a name left.
fn by_first_name<'a>(placements: &[Placement<'a>]) -> Vec<(&'a str, Vec<Placement<'a>>)> {
    let mut groups: Vec<(&str, Vec<_>)> = Vec::new();
    for &(names, json) in placements {
        match groups.iter_mut().find(|(name, _)| *name == names[0]) {
            Some((_, group)) => group.push((&names[1..], json)),
            None => groups.push((&names[0], vec![(&names[1..], json)])),
        }
    }
    groups
}
