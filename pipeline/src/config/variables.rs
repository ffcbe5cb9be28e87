//! Expands `${VAR}` and `${VAR:-default}` inside a value that is already parsed, so that a
//! variable's text can never change the config's structure. `$${` stands for a literal `${`.

use sealpipe_core::OptionError;

pub fn expand(
    text: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<String, OptionError> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let malformed = || {
            OptionError::new(
                "",
                "a malformed variable",
                "write `${NAME}` or `${NAME:-default}`, or `$${` for `${`",
            )
        };
        let (reference, after) = after.split_once('}').ok_or_else(malformed)?;
        let (name, default) = reference
            .split_once(":-")
            .map_or((reference, None), |(name, default)| (name, Some(default)));
        if name.is_empty()
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            || reference.contains("${")
        {
            return Err(malformed());
        }
        let value = variable(name).filter(|value| !value.is_empty() || default.is_none());
        let value = value.as_deref().or(default).ok_or_else(|| {
            let problem = format!("the environment variable {name} is not set");
            OptionError::new(
                "",
                problem,
                format!("set it, or give a default: `${{{name}:-default}}`"),
            )
        })?;
        expanded.extend([before, value]);
        rest = after;
    }
    Ok(expanded + rest)
}

#[test]
fn variables_expand_once_as_in_a_shell() {
    let variable = |name: &str| {
        [("A", "${B}\""), ("EMPTY", "")]
            .iter()
            .find(|known| known.0 == name)
            .map(|known| known.1.into())
    };
    for (text, want) in [
        ("x${A}y${A:-z}", Some("x${B}\"y${B}\"")),
        ("${B:-./data}/${EMPTY:-e}${EMPTY}", Some("./data/e")),
        ("^a$ $A $${A}", Some("^a$ $A ${A}")),
        ("${B}", None),
        ("${A", None),
        ("${B:-${A}}", None),
    ] {
        assert_eq!(expand(text, variable).ok().as_deref(), want, "{text}");
    }
}
