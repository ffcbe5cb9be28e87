//! Says where an event breaks a schema and by which rule, in words that come from the schema alone.

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use sealpipe_sdk::Reason;
use sealpipe_sdk::json::Value;

use crate::instance::{Compiled, Instance};
use crate::paths::{FieldPath, KnownNames, pointer_step};

pub const CODE: &str = "schema_violation";
/// The host keeps 300 characters of a message.
const MAX_LISTED: usize = 5;
/// The library builds every error at once, each with its own copy of a path.
const MAX_NODES_TIMES_BYTES_TO_LIST: u64 = 1 << 24;
/// Even one error of `anyOf` holds all those of its branches.
const MAX_NODES_TO_LOCATE: u64 = 100_000;

#[cold]
pub fn explain<'a>(
    schema_name: &str,
    schema: &'a Compiled,
    instance: Instance<'a>,
    root: Value<'_>,
    names: &KnownNames,
) -> Reason {
    let target = instance.value();
    let nodes = (target.end_position() - target.position()) as u64;
    let describe = |error: ValidationError<'_>| {
        let place = FieldPath::of_pointer(error.instance_path().as_str()).find(target);
        describe(&error, &names.path_to(root, place.unwrap_or(target)))
    };
    let mut listed: Vec<_> = if nodes * target.raw().len() as u64 <= MAX_NODES_TIMES_BYTES_TO_LIST {
        schema.iter_errors(instance).take(MAX_LISTED + 1).map(describe).collect()
    } else if nodes <= MAX_NODES_TO_LOCATE {
        schema.validate(instance).err().map(describe).into_iter().collect()
    } else {
        vec!["the event is too large to say where".into()]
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
