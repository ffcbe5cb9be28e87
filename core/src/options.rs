//! Reads a component's options, and says what is wrong with them without quoting a value.

use serde::de::DeserializeOwned;

/// The pipeline adds the file, the line and the component to this.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{key}`: {problem}\n  fix: {fix}")]
pub struct OptionError {
    /// A dotted path from the component's table, or empty for the table itself.
    pub key: String,
    pub problem: String,
    pub fix: String,
}

impl OptionError {
    pub fn new(key: impl Into<String>, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into(), fix: fix.into() }
    }

    /// The same error, as seen from the table that holds `table`.
    pub fn within(self, table: &str) -> Self {
        let dot = if table.is_empty() || self.key.is_empty() { "" } else { "." };
        Self { key: format!("{table}{dot}{}", self.key), ..self }
    }

    /// Rewords one of serde's messages. A module's options are read by serde too, inside the module.
    pub fn from_serde(path: &str, message: &str) -> Self {
        let key = if path == "." { "" } else { path };
        let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
        fn quoted(text: &str) -> impl Iterator<Item = &str> {
            text.split('`').skip(1).step_by(2)
        }
        let choices = || quoted(expected).collect::<Vec<_>>().join(", ");
        let suggestion = || quoted(found).next().and_then(|name| nearest(name, quoted(expected)));
        let (problem, fix) = if found.starts_with("unknown field") {
            let listed = || {
                if expected.is_empty() {
                    "remove it".into()
                } else {
                    format!("remove it; the keys are: {}", choices())
                }
            };
            (
                Self::UNKNOWN_KEY.into(),
                suggestion().map_or_else(listed, |name| format!("write `{name}`")),
            )
        } else if found.starts_with("unknown variant") {
            let listed = || format!("use one of: {}", choices());
            (
                "unknown value".into(),
                suggestion().map_or_else(listed, |name| format!("write \"{name}\"")),
            )
        } else if let Some(name) = found.strip_prefix("missing field ") {
            (format!("{name} is missing"), format!("add {name}"))
        } else if found.starts_with("invalid type") || found.starts_with("invalid value") {
            // Serde quotes the value next, and it may be a credential.
            let kind = found.split(['`', '"']).next().unwrap_or_default().trim_end();
            (in_config_words(kind), format!("give {}", in_config_words(expected)))
        } else if expected.is_empty() {
            (found.into(), "correct this value".into())
        } else {
            (found.into(), format!("give {expected}"))
        };
        Self::new(key, problem, fix)
    }

    pub const UNKNOWN_KEY: &str = "unknown key";
}

fn in_config_words(serde_words: &str) -> String {
    match serde_words {
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number, not negative".into(),
        "f32" | "f64" => "a number".into(),
        "a boolean" => "true or false, without quotes".into(),
        "a sequence" => "a list, such as [\"a\", \"b\"]".into(),
        words if words == "a map" || words.starts_with("struct ") => "a table".into(),
        words => words.replace("sequence", "list").replace(": map", ": table"),
    }
}

pub fn parse_options<T: DeserializeOwned>(options: serde_json::Value) -> Result<T, OptionError> {
    serde_path_to_error::deserialize(options).map_err(|error| {
        OptionError::from_serde(&error.path().to_string(), &error.inner().to_string())
    })
}

/// Only a shell expands `~` and `~name/`. Taken as it is, it would name a folder that nobody meant.
pub fn refuse_tilde(key: &str, path: &str) -> Result<(), OptionError> {
    if path == "~" || path.starts_with('~') && path.contains('/') {
        let fix = "write ${HOME} or the full path, or ./~ for a folder of that name";
        return Err(OptionError::new(key, "`~` does not stand for a home folder here", fix));
    }
    Ok(())
}

/// The known name that `name` most likely misspells.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored = known.into_iter().map(|candidate| {
        (strsim::damerau_levenshtein(&name, &candidate.to_lowercase()), candidate)
    });
    scored
        .min()
        .filter(|(distance, _)| *distance <= (name.len() / 3).max(1))
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Debug, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    #[expect(dead_code)]
    struct Options {
        include: Vec<String>,
        size: Option<crate::ByteSize>,
    }

    #[test]
    fn an_error_names_the_key_and_the_fix_and_no_value() {
        for (options, key, problem, fix) in [
            (json!({"inculde": []}), "inculde", "unknown key", "write `include`"),
            (
                json!({"colour": 1}),
                "colour",
                "unknown key",
                "remove it; the keys are: include, size",
            ),
            (json!({}), "", "`include` is missing", "add `include`"),
            (
                json!({"include": "hunter2"}),
                "include",
                "invalid type: string",
                "give a list, such as [\"a\", \"b\"]",
            ),
            (json!({"include": [7]}), "include[0]", "invalid type: integer", "give a string"),
            (
                json!({"size": "much"}),
                "size",
                "not a size",
                "give a number of bytes or a string like \"8 MiB\"",
            ),
        ] {
            assert_eq!(
                parse_options::<Options>(options).unwrap_err(),
                OptionError::new(key, problem, fix)
            );
        }
    }
}
