//! Turns config types and their doc comments into a JSON Schema for editors, and into the manual's tables.
//!
//! - A doc comment that ends in `Default: WORDS.` says what the type cannot, and one that ends in
//!   `Required.` marks a field that is checked after it is read.
//! - A link in a doc comment starts at `docs/`.
//! - schemars does not see `#[serde(alias)]`, so `#[schemars(extend("aliases" = ["NAME"]))]` repeats it.

mod editor;
mod pages;
mod rows;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::{env, fs};

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

pub use self::editor::{for_editors, hoist_definitions, merge};
pub use self::pages::Tables;

/// While this variable is set, [`keep_current`] writes instead of comparing.
const REWRITE: &str = "SEALPIPE_REWRITE_REFERENCE";

pub fn describe<T: JsonSchema>() -> Value {
    describe_with(SchemaGenerator::subschema_for::<T>)
}

/// A draft 7 schema that stands alone. Only a type that holds itself leaves `definitions`.
pub fn describe_with(schema_of: fn(&mut SchemaGenerator) -> Schema) -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut generator = settings.into_generator();
    let mut schema = schema_of(&mut generator);
    let definitions = generator.take_definitions(false);
    if !definitions.is_empty() {
        schema.insert("definitions".into(), definitions.into());
    }
    generator.transforms_mut().for_each(|transform| transform.transform(&mut schema));
    RecursiveTransform(tidy).transform(&mut schema);
    schema.to_value()
}

fn tidy(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    // These are Rust's types, such as `uint64`, which no editor knows.
    schema.remove("format");
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    }
    // A variable in place of a tag fits several variants at once.
    if let Some(variants) = schema.remove("oneOf") {
        schema.insert("anyOf".into(), variants);
    }
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
    let mut required = Vec::new();
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
    for (name, field) in fields.into_iter().flatten() {
        if let Some(text) = field["description"].as_str().and_then(|t| t.strip_suffix("Required."))
        {
            field["description"] = text.trim_end().into();
            field.as_object_mut().map(|field| field.remove("default"));
            required.push(json!(name));
        }
    }
    if !required.is_empty()
        && let Value::Array(all) = schema.entry("required").or_insert(json!([]))
    {
        required.retain(|name| !all.contains(name));
        all.extend(required);
    }
}

/// For tests: fails unless the file holds this text. Under `cargo xtask reference` it writes it.
pub fn keep_current(path: &Path, text: &str) {
    if fs::read_to_string(path).is_ok_and(|found| found == text) {
        return;
    }
    let name = path.display();
    assert!(env::var_os(REWRITE).is_some(), "{name} is stale; run `cargo xtask reference`");
    fs::write(path, text).unwrap_or_else(|cause| panic!("cannot write {name}: {cause}"));
}

/// The test that keeps `modules/NAME.schema.json` in step with a built-in module's options. Since the
/// schema is made in a test, neither the WebAssembly nor the binary holds the code that makes it.
#[macro_export]
macro_rules! module_options {
    ($options:ty) => {
        #[test]
        fn the_reference_is_current() {
            let modules = concat!(env!("CARGO_MANIFEST_DIR"), "/../../modules");
            let path = format!("{modules}/{}.schema.json", env!("CARGO_PKG_NAME"));
            $crate::keep_current(path.as_ref(), &format!("{:#}\n", $crate::describe::<$options>()));
        }
    };
}

/// Replaces each Markdown link by what `write` makes of its words and its target.
fn map_links(text: &str, write: impl Fn(&str, &str) -> String) -> String {
    let (mut mapped, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("](")
        && let Some((before, words)) = before.rsplit_once('[')
        && let Some((target, after)) = after.split_once(')')
    {
        mapped.extend([before, &write(words, target)]);
        rest = after;
    }
    mapped + rest
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A schema's `type`, which may be one name or several.
fn types(schema: &Value) -> impl Iterator<Item = &str> {
    items(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str)
}
