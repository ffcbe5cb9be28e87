//! A field's place, as a config writes it: names joined by dots, and in quotes if they hold one.

use sealpipe_sdk::ConfigError;
use sealpipe_sdk::json::Value;

const MAX_NAMES: usize = 16;

#[derive(Clone, PartialEq)]
pub struct Path(pub Vec<String>);

/// A field that an event has.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub object: Value<'a>,
    pub value: Value<'a>,
}

impl Path {
    pub fn parse(option: &str, text: &str) -> Result<Self, ConfigError> {
        let mut names = vec![String::new()];
        let mut is_quoted = false;
        for character in text.chars() {
            match character {
                '"' => is_quoted = !is_quoted,
                '.' if !is_quoted => names.push(String::new()),
                '[' if !is_quoted => {
                    return Err(ConfigError::new(
                        option,
                        "a path cannot lead into an array",
                        "name a whole field",
                    ));
                }
                other => names.last_mut().expect("there is one").push(other),
            }
        }
        if is_quoted || names.len() > MAX_NAMES || names.iter().any(String::is_empty) {
            let fix = "write up to 16 names joined by dots, with no leading dot, such as usage.input_tokens";
            return Err(ConfigError::new(option, "not a field's path", fix));
        }
        Ok(Self(names))
    }

    pub fn find<'a>(&self, root: Value<'a>) -> Option<Member<'a>> {
        find(root, &self.0)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(one, other)| one == other)
    }
}

/// As in [`Value::get_dotted`], a key that holds dots stands for several names.
pub fn find<'a>(object: Value<'a>, names: &[String]) -> Option<Member<'a>> {
    if let [name] = names {
        return object.get(name).map(|value| Member { object, value });
    }
    let flat = object.get(&names.join(".")).map(|value| Member { object, value });
    let nested = |at| find(object.get(&names[..at].join("."))?, &names[at..]);
    flat.or_else(|| (1..names.len()).find_map(nested))
}
