//! Says where an event breaks a schema and by which rule, in words that come from the schema alone.

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use sealpipe_sdk::Reason;
use sealpipe_sdk::json::{Kind, Value};

use crate::instance::{Compiled, Instance};
use crate::paths::{FieldPath, KnownNames, pointer_step};

pub const CODE: &str = "schema_violation";
/// The host keeps 300 characters of a message.
const MAX_LISTED: usize = 5;
/// The memory that the library may spend on errors, each of which has its own copy of a path.
const ERROR_BUDGET_BYTES: usize = 1 << 20;
const BYTES_PER_ERROR: usize = 256;

#[cold]
pub fn explain<'a>(
    schema_name: &str,
    schema: &'a Compiled,
    instance: Instance<'a>,
    root: Value<'_>,
    names: &KnownNames,
) -> Reason {
    let target = instance.value();
    let keys = target.walk().filter(|node| node.kind() == Kind::Key);
    let longest_path: usize = keys.map(|key| key.span().len()).sum();
    let budget = (ERROR_BUDGET_BYTES / (BYTES_PER_ERROR + longest_path)).max(1);
    let describe = |error: ValidationError<'_>| {
        let place = FieldPath::of_pointer(error.instance_path().as_str()).find(target);
        describe(&error, &names.path_to(root, place.unwrap_or(target)))
    };
    let all = || schema.iter_errors(instance).take(MAX_LISTED + 1).collect::<Vec<_>>();
    let first = || Vec::from_iter(schema.validate(instance).err());
    let errors =
        instance.within_errors(budget, all).or_else(|| instance.within_errors(budget, first));
    let mut listed = match errors {
        Some(errors) => errors.into_iter().map(describe).collect(),
        None => vec!["it fails every branch of a choice, in too many ways to list".to_owned()],
    };
    if let Some(last) = listed.get_mut(MAX_LISTED) {
        *last = "and more".into();
    }
    Reason::new(CODE, format!("does not fit {schema_name}: {}", listed.join("; ")))
}

fn describe(error: &ValidationError<'_>, path: &str) -> String {
    let subject = match error.kind() {
        ValidationErrorKind::Required { property } => {
            format!("`{path}{}`", pointer_step(property.as_str().unwrap_or_default()))
        }
        _ if path.is_empty() => "the event".into(),
        _ => format!("`{path}`"),
    };
    match error.kind().keyword() {
        // These say little without their place in the schema.
        rule @ ("anyOf" | "oneOf" | "not" | "falseSchema") => {
            format!("{subject} fails {rule} (#{})", error.schema_path())
        }
        rule => format!("{subject} fails {rule}"),
    }
}
