//! A schema as rows of a table: one for each option, by its dotted key.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{items, types};

const REQUIRED: &str = "required";

pub struct Row {
    /// A list's items are `KEY[]`, and the entries of a table of names are `KEY.NAME`.
    pub key: String,
    pub kind: String,
    pub default: String,
    /// Empty if the option has no doc comment.
    pub meaning: String,
}

/// Required options come first, and a table's options follow its own row.
pub fn rows(key: &str, schema: &Value, all: &mut Vec<Row>) {
    let forms = forms(schema);
    let tables: Vec<_> = forms.iter().filter(|form| form["properties"].is_object()).collect();
    let mut fields: BTreeMap<_, Vec<&Value>> = BTreeMap::new();
    for (name, field) in tables.iter().flat_map(|table| table["properties"].as_object()).flatten() {
        let requires = |table: &&&Value| items(&table["required"]).any(|listed| listed == name);
        let is_required = requires(&&schema) || tables.iter().all(requires);
        fields.entry((!is_required, name)).or_default().push(field);
    }
    for ((is_optional, name), field) in fields {
        let (key, mut inner) = (format!("{key}.{name}"), Vec::new());
        rows(&key, field[0], &mut inner);
        let is_table = inner.first().is_some_and(|row| !row.key[key.len()..].starts_with("[]"));
        let is_direct = |row: &&mut Row| row.key.rsplit_once('.').is_some_and(|(of, _)| of == key);
        for row in inner.iter_mut().filter(is_direct).filter(|_| is_optional) {
            if row.default == REQUIRED {
                row.default = format!("{REQUIRED} in `{name}`");
            }
        }
        // A table with one key says no more than that key does.
        if !(is_table && inner.len() == 1) {
            all.push(row(key, &field, is_optional));
        }
        all.extend(inner);
    }
    for form in forms {
        for (keyword, suffix) in [("items", "[]"), ("additionalProperties", ".NAME")] {
            if form[keyword].is_object() {
                rows(&format!("{key}{suffix}"), &form[keyword], all);
            }
        }
    }
}

/// A schema and all its alternatives.
fn forms(schema: &Value) -> Vec<&Value> {
    let inner = items(&schema["anyOf"]).chain(items(&schema["allOf"]));
    [schema].into_iter().chain(inner.flat_map(forms)).collect()
}

/// `field` has a schema for each form of its table that has this key.
fn row(key: String, field: &[&Value], is_optional: bool) -> Row {
    let forms: Vec<_> = field.iter().copied().flat_map(forms).collect();
    let own = forms.iter().find_map(|form| form["description"].as_str()).unwrap_or_default();
    let (text, default_in_words) = match own.rsplit_once("Default: ") {
        Some((text, words)) => (text, Some(words.trim_end_matches('.'))),
        None => (own, None),
    };
    let mut meaning = vec![text.trim_end().to_owned()];
    for form in &forms {
        if let (Some(value), Some(text)) = (form.get("const"), form["description"].as_str())
            && text != own
        {
            meaning.push(format!("`{value}`: {text}"));
        }
    }
    let default = match (default_in_words, &field[0]["default"]) {
        _ if !is_optional => REQUIRED.into(),
        (Some(words), _) => words.into(),
        (_, Value::Null | Value::Object(_)) => String::new(),
        (_, value) if value == "" || value.as_array().is_some_and(Vec::is_empty) => String::new(),
        (_, value) if value.is_f64() => format!("`{}`", value.as_f64().unwrap_or_default()),
        (_, value) => format!("`{value}`"),
    };
    if own.is_empty() && forms.iter().all(|form| form.get("const").is_some()) {
        meaning = vec!["Which of the other keys apply".into()];
    }
    let meaning = meaning.join(" ").trim().trim_end_matches('.').into();
    Row { key, kind: kind(&forms), default, meaning }
}

fn kind(forms: &[&Value]) -> String {
    if let Some(title) = forms.iter().find_map(|form| form["title"].as_str()) {
        return title.into();
    }
    let mut kinds: Vec<String> = Vec::new();
    for form in forms {
        let values = items(&form["enum"])
            .chain(form.get("const"))
            .chain(items(&form["aliases"]).filter(|_| form.get("const").is_some()));
        let mut named: Vec<_> =
            values.filter(|value| !value.is_null()).map(|value| format!("`{value}`")).collect();
        if named.is_empty() {
            named.extend(types(form).filter(|kind| *kind != "null").map(|kind| match kind {
                "array" => "list".into(),
                "object" => "table".into(),
                kind => kind.into(),
            }));
        }
        named.retain(|kind| !kinds.contains(kind));
        kinds.extend(named);
    }
    if kinds.is_empty() { "any".into() } else { kinds.join(", ") }
}
