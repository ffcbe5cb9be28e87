//! What a route asks of an event's fields.

use std::cmp::Ordering;

use sealpipe_sdk::ConfigError;
use sealpipe_sdk::json::{Kind, Value};
use serde_json::{Number, Value as Setting};

const TESTS: &str = "equals, not, exists, starts_with, ends_with, contains, at_least, below";

/// Fields by dotted path, each with a test. All must hold.
pub struct Condition(Vec<(String, Test)>);

enum Test {
    /// One of these.
    Equals(Vec<Setting>),
    Not(Vec<Setting>),
    Exists(bool),
    /// With one of these.
    Text(fn(&str, &str) -> bool, Vec<String>),
    Order(fn(Ordering) -> bool, Number),
}

pub fn alternatives(key: &str, setting: Setting) -> Result<Vec<Condition>, ConfigError> {
    let compile = |table| {
        let Setting::Object(fields) = table else {
            let fix =
                "give fields and their values, such as { level = \"error\" }; there is no VRL";
            return Err(ConfigError::new(key, "a condition is not a table", fix));
        };
        let mut condition = Condition(Vec::new());
        for (path, wanted) in fields {
            condition.add(key, path, wanted)?;
        }
        Ok(condition)
    };
    one_or_more(key, setting)?.into_iter().map(compile).collect()
}

fn one_or_more(key: &str, setting: Setting) -> Result<Vec<Setting>, ConfigError> {
    match setting {
        Setting::Array(list) if list.is_empty() => {
            Err(ConfigError::new(key, "the list is empty", "give at least one"))
        }
        Setting::Array(list) => Ok(list),
        one => Ok(vec![one]),
    }
}

impl Condition {
    fn add(&mut self, route: &str, path: String, wanted: Setting) -> Result<(), ConfigError> {
        let key = format!("{route}.{path}");
        if path.is_empty() || path.starts_with('.') {
            return Err(ConfigError::new(
                key,
                "not a field's path",
                "write it with no leading dot",
            ));
        }
        let tests = match wanted {
            Setting::Object(tests) if tests.is_empty() => {
                return Err(ConfigError::new(
                    key,
                    "it tests nothing",
                    format!("give a value, or some of: {TESTS}"),
                ));
            }
            Setting::Object(tests) => tests,
            value => [("equals".to_owned(), value)].into_iter().collect(),
        };
        for (name, setting) in tests {
            self.0.push((path.clone(), Test::new(&format!("{key}.{name}"), &name, setting)?));
        }
        Ok(())
    }

    pub fn holds(&self, event: Value<'_>) -> bool {
        self.0.iter().all(|(path, test)| test.holds(event.get_dotted(path)))
    }
}

impl Test {
    fn new(key: &str, name: &str, setting: Setting) -> Result<Self, ConfigError> {
        let wrong = |wanted: &str| ConfigError::new(key, "invalid type", format!("give {wanted}"));
        let scalars = |setting| {
            let list = one_or_more(key, setting)?;
            let is_flat = list.iter().all(|value| !value.is_array() && !value.is_object());
            is_flat
                .then_some(list)
                .ok_or_else(|| wrong("a string, a number or a boolean, or a list of them"))
        };
        let text = |test, setting| {
            let list = one_or_more(key, setting)?.into_iter();
            let texts: Option<_> = list.map(|text| text.as_str().map(String::from)).collect();
            texts
                .map(|texts| Self::Text(test, texts))
                .ok_or_else(|| wrong("a string, or a list of them"))
        };
        let order = |test, setting: Setting| {
            setting
                .as_number()
                .map(|bound| Self::Order(test, bound.clone()))
                .ok_or_else(|| wrong("a number"))
        };
        match name {
            "equals" => scalars(setting).map(Self::Equals),
            "not" => scalars(setting).map(Self::Not),
            "exists" => setting.as_bool().map(Self::Exists).ok_or_else(|| wrong("true or false")),
            "starts_with" => text(|text, part| text.starts_with(part), setting),
            "ends_with" => text(|text, part| text.ends_with(part), setting),
            "contains" => text(|text, part| text.contains(part), setting),
            "at_least" => order(Ordering::is_ge, setting),
            "below" => order(Ordering::is_lt, setting),
            _ => {
                let fix = format!(
                    "use one of: {TESTS}; for a nested field, put its whole path in quotes"
                );
                Err(ConfigError::new(key, "unknown test", fix))
            }
        }
    }

    fn holds(&self, field: Option<Value<'_>>) -> bool {
        // An array is as good as any of its elements.
        let mut values =
            field.into_iter().flat_map(|field| [field].into_iter().chain(field.elements()));
        let is_among =
            |value, wanted: &[Setting]| wanted.iter().any(|wanted| equals(value, wanted));
        match self {
            Self::Exists(wanted) => field.is_some_and(|field| !field.is_null()) == *wanted,
            Self::Equals(wanted) => values.any(|value| is_among(value, wanted)),
            Self::Not(unwanted) => !values.any(|value| is_among(value, unwanted)),
            Self::Text(test, parts) => values
                .filter_map(Value::as_str)
                .any(|text| parts.iter().any(|part| test(&text, part))),
            Self::Order(test, bound) => values.any(|value| compare(value, bound).is_some_and(test)),
        }
    }
}

fn equals(value: Value<'_>, wanted: &Setting) -> bool {
    match wanted {
        Setting::String(text) => value.is(text),
        Setting::Number(number) => compare(value, number) == Some(Ordering::Equal),
        Setting::Bool(truth) => value.as_bool() == Some(*truth),
        _ => value.kind() == Kind::Null,
    }
}

/// Integers are compared as integers, since two ids can round to one float.
fn compare(value: Value<'_>, bound: &Number) -> Option<Ordering> {
    match (value.as_number::<i128>(), bound.as_i128()) {
        (Some(value), Some(bound)) => Some(value.cmp(&bound)),
        _ => value.as_number::<f64>()?.partial_cmp(&bound.as_f64()?),
    }
}
