//! Compiles the schemas, and picks each event's.
//!
//! - An event can pick only a schema that pins `schema_field`, so never a file of shared definitions.
//! - An event that picks none is rejected, unless `unknown_schema = "keep"`.

use jsonschema::error::ValidationErrorKind;
use jsonschema::json::Node;
use jsonschema::{ValidationError, options_for};
use sealpipe_sdk::json::Value;
use sealpipe_sdk::{ConfigError, Reason, Setup};
use serde_json::Value as Tree;

use crate::files::{self, Library, SchemaFile};
use crate::instance::{Compiled, Indexed, Instance, Subject};
use crate::options::{Draft, Options, UnknownSchema};
use crate::paths::{FieldPath, KnownNames};
use crate::{builtin, violations};

pub struct Schemas {
    target: Option<FieldPath>,
    for_all: Option<Schema>,
    choices: Vec<Choice>,
    field: FieldPath,
    /// The choice for an event that lacks the field.
    default: Option<usize>,
    unknown: UnknownSchema,
}

struct Schema {
    name: String,
    compiled: Compiled,
}

struct Choice {
    /// The values of `schema_field` that pick it.
    values: Vec<Tree>,
    builtin: Option<&'static str>,
    schema: Schema,
}

impl Schemas {
    /// `None` if the options name no schema.
    pub fn compile(
        options: &Options,
        setup: &Setup,
        names: &mut KnownNames,
    ) -> Result<Option<Self>, ConfigError> {
        let (files, library) = files::read(options, setup)?;
        let mut schemas = Self {
            target: options.target_field.as_deref().map(FieldPath::new),
            for_all: None,
            choices: Vec::new(),
            field: FieldPath::new(&options.schema_field),
            default: None,
            unknown: options.unknown_schema,
        };
        names.extend(schemas.target.iter().flat_map(|path| &path.0).map(String::as_str));
        for (name, tree) in builtin::chosen(options, setup)? {
            names.learn(&tree);
            let compiled = options_for::<Indexed>().should_validate_formats(true).build(&tree);
            let schema = Schema { name: name.into(), compiled: compiled.expect("it is a schema") };
            schemas.choices.push(Choice { values: vec![name.into()], builtin: Some(name), schema });
        }
        for file in &files {
            names.learn(&file.tree);
            schemas.add(file, options, &library)?;
        }
        if !options.schemas.0.is_empty() && schemas.choices.iter().all(|c| c.builtin.is_some()) {
            return Err(schemas.unpinned("no file in it"));
        }
        if let Some(value) = &options.default_schema {
            let position = schemas.choices.iter().position(|choice| choice.values.contains(value));
            schemas.default = Some(position.ok_or_else(|| {
                let fix = "give a value that one of `schemas` or `builtin_schemas` is chosen by";
                ConfigError::new("default_schema", "no schema is chosen by this value", fix)
            })?);
        }
        if schemas.for_all.is_some() || !schemas.choices.is_empty() {
            return Ok(Some(schemas));
        }
        match [("target_field", &options.target_field), ("ref_dir", &options.ref_dir)] {
            [(option, Some(_)), _] | [_, (option, Some(_))] => {
                let fix = "add `schema` or `schemas`";
                Err(ConfigError::new(option, "there is no schema to use it for", fix))
            }
            _ => Ok(None),
        }
    }

    fn add(
        &mut self,
        file: &SchemaFile,
        options: &Options,
        library: &Library,
    ) -> Result<(), ConfigError> {
        let values = pinned_values(&file.tree, &self.field);
        match file.option {
            "schema" => self.for_all = Some(compile_file(file, options, library)?),
            "schemas" if values.is_empty() && !file.in_folder => {
                return Err(self.unpinned(&format!("nothing in {}", file.path)));
            }
            "schemas" if !values.is_empty() => {
                let overlaps = |other: &&Choice| other.values.iter().any(|v| values.contains(v));
                if let Some(other) = self.choices.iter().find(overlaps) {
                    let problem = format!(
                        "one value would choose both {} and {}",
                        other.schema.name, file.path
                    );
                    return Err(ConfigError::new("schemas", problem, "leave one of them out"));
                }
                let schema = compile_file(file, options, library)?;
                self.choices.push(Choice { values, builtin: None, schema });
            }
            _ => {}
        }
        Ok(())
    }

    fn unpinned(&self, subject: &str) -> ConfigError {
        ConfigError::new(
            "schemas",
            format!("{subject} says which value of `{}` chooses it", self.field.pointer()),
            "give that field a `const` or an `enum` under `properties`, or use `schema` for every event",
        )
    }

    /// If a built-in schema was chosen, returns its name and the value that fits it.
    pub fn check<'a>(
        &self,
        text: &'a [u8],
        root: Value<'a>,
        names: &KnownNames,
    ) -> Result<Option<(&'static str, Value<'a>)>, Reason> {
        let target = self.target.as_ref().map_or(Ok(root), |path| {
            let missing =
                || Reason::new("missing_field", format!("`{}` is missing", path.pointer()));
            path.find(root).ok_or_else(missing)
        })?;
        let subject = Subject::new(text, target);
        let instance = subject.instance();
        let choice = self.choose(instance)?;
        for Schema { name, compiled } in
            self.for_all.iter().chain(choice.map(|choice| &choice.schema))
        {
            if !compiled.is_valid(instance) {
                return Err(violations::explain(name, compiled, instance, root, names));
            }
        }
        Ok(choice.and_then(|choice| choice.builtin).zip(Some(target)))
    }

    fn choose(&self, instance: Instance<'_>) -> Result<Option<&Choice>, Reason> {
        if self.choices.is_empty() {
            return Ok(None);
        }
        let given = self.field.find(instance.value()).map(|value| instance.at(value.position()));
        let choice = match given {
            Some(given) => (self.choices.iter())
                .find(|choice| choice.values.iter().any(|value| given.equals_value(value))),
            None => self.default.map(|position| &self.choices[position]),
        };
        if choice.is_some() || self.unknown == UnknownSchema::Keep {
            return Ok(choice);
        }
        let field = self.field.pointer();
        let message = match given {
            Some(_) => format!("`{field}` names no known schema; add one, or set `unknown_schema`"),
            None => format!(
                "`{field}` is missing, so no schema applies; add it, or set `default_schema`"
            ),
        };
        Err(Reason::new("unknown_schema", message))
    }
}

/// The `const` or `enum` that a schema gives a field.
fn pinned_values(schema: &Tree, field: &FieldPath) -> Vec<Tree> {
    let rule = field.0.iter().fold(schema, |rule, name| &rule["properties"][name]);
    let constant = rule.get("const").map(|value| vec![value.clone()]);
    constant.or_else(|| rule["enum"].as_array().cloned()).unwrap_or_default()
}

fn compile_file(
    file: &SchemaFile,
    options: &Options,
    library: &Library,
) -> Result<Schema, ConfigError> {
    let mut compiler =
        options_for::<Indexed>().with_base_uri(&file.uri).with_retriever(library.clone());
    if let (Draft::V7, None) = (options.draft, file.tree.get("$schema")) {
        compiler = compiler.with_draft(jsonschema::Draft::Draft7);
    }
    if let Some(yes) = options.validate_formats {
        compiler = compiler.should_validate_formats(yes);
    }
    let compiled = compiler.build(&file.tree).map_err(|error| refusal(file, &error))?;
    Ok(Schema { name: file.path.clone(), compiled })
}

fn refusal(file: &SchemaFile, error: &ValidationError<'_>) -> ConfigError {
    let (problem, fix) = match error.kind() {
        ValidationErrorKind::Referencing(cause) => (
            format!("{} has a reference that leads nowhere: {cause}", file.path),
            "nothing is fetched, so put the file that it means in `ref_dir`, and see `ref_base_uri`",
        ),
        _ => (
            format!(
                "{} is not a schema, at #{}: {}",
                file.path,
                error.instance_path(),
                error.masked()
            ),
            "correct the file, or name its draft in `$schema`",
        ),
    };
    ConfigError::new(file.option, problem, fix)
}
