//! Joins the schemas of a config's parts, and makes the result accept what the config's reader does.

use schemars::Schema;
use schemars::transform::{RecursiveTransform, Transform, transform_subschemas};
use serde_json::{Map, Value, json};

use crate::{items, map_links, types};

const DEFINITIONS: &str = "#/definitions/";

/// Adds the keys of one table to another's.
pub fn merge(table: &mut Value, more: &Value) {
    for (name, field) in more["properties"].as_object().into_iter().flatten() {
        table["properties"][name] = field.clone();
        // Each form of a table that has several refuses the keys that it does not list.
        let forms = table.get_mut("anyOf").and_then(Value::as_array_mut);
        for form in forms.into_iter().flatten().filter(|form| form["properties"].is_object()) {
            form["properties"][name] = json!({});
        }
    }
    let required: Value =
        items(&table["required"]).chain(items(&more["required"])).cloned().collect();
    if items(&required).next().is_some() {
        table["required"] = required;
    }
}

/// Moves a part's own definitions among those of the whole, under names that start with the part's.
pub fn hoist_definitions(name: &str, part: Value, all: &mut Map<String, Value>) -> Value {
    let mut part = Schema::try_from(part).expect("a schema is an object");
    RecursiveTransform(|schema: &mut Schema| {
        if let Some(Value::String(target)) = schema.get_mut("$ref") {
            *target = target.replace(DEFINITIONS, &format!("{DEFINITIONS}{name}."));
        }
    })
    .transform(&mut part);
    if let Some(Value::Object(own)) = part.remove("definitions") {
        all.extend(own.into_iter().map(|(key, schema)| (format!("{name}.{key}"), schema)));
    }
    part.to_value()
}

/// Lets in aliases, and `"${VAR}"` for any scalar, since an editor sees the file before it is expanded.
pub fn for_editors(schema: Value) -> Value {
    let mut schema = Schema::try_from(schema).expect("a schema is an object");
    widen(&mut schema);
    let mut schema = schema.to_value();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["definitions"]["variable"] = json!({"type": "string", "pattern": r"\$\{[A-Za-z0-9_]+"});
    schema
}

fn widen(schema: &mut Schema) {
    // A variable must not choose every branch at once.
    let condition = schema.remove("if");
    transform_subschemas(&mut widen, schema);
    condition.map(|condition| schema.insert("if".into(), condition));
    let is_narrow = types(schema.as_value())
        .any(|kind| ["integer", "number", "boolean"].contains(&kind))
        || ["enum", "const", "pattern"].iter().any(|keyword| schema.get(*keyword).is_some());
    let Some(schema) = schema.as_object_mut() else { return };
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = map_links(text, |words, target| match target.contains("://") {
            true => format!("{words} ({target})"),
            false => format!("{words} (docs/{target})"),
        });
    }
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        for mut field in fields.values().cloned().collect::<Vec<_>>() {
            let aliases = field.as_object_mut().and_then(|field| field.remove("aliases"));
            for alias in items(&aliases.unwrap_or_default()).filter_map(Value::as_str) {
                fields.insert(alias.into(), field.clone());
            }
        }
        fields.values_mut().filter_map(Value::as_object_mut).for_each(|f| _ = f.remove("aliases"));
    }
    if schema.contains_key("const")
        && let Some(aliases) = schema.remove("aliases")
    {
        let names = schema.remove("const").into_iter().chain(items(&aliases).cloned()).collect();
        schema.insert("enum".into(), names);
    }
    if is_narrow {
        let is_note = |key: &str| ["description", "default", "title", "aliases"].contains(&key);
        let (notes, rules): (_, Map<_, _>) =
            std::mem::take(schema).into_iter().partition(|(key, _)| is_note(key));
        *schema = notes;
        schema.insert("anyOf".into(), json!([rules, {"$ref": format!("{DEFINITIONS}variable")}]));
    }
}
