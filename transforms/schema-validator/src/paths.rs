//! Places in an event: those that options name, and those that messages may show.

use std::collections::BTreeSet;

use sealpipe_sdk::json::{Kind, Value};
use serde_json::Value as Tree;

/// Deeper steps are left out of a message.
const MAX_SHOWN_STEPS: usize = 16;

/// A field's name or, if it starts with `/`, a JSON Pointer.
pub struct FieldPath(pub Vec<String>);

impl FieldPath {
    pub fn new(text: &str) -> Self {
        if text.starts_with('/') { Self::of_pointer(text) } else { Self(vec![text.into()]) }
    }

    pub fn of_pointer(pointer: &str) -> Self {
        let steps = pointer.split('/').skip(1);
        Self(steps.map(|step| step.replace("~1", "/").replace("~0", "~")).collect())
    }

    #[inline]
    pub fn find<'a>(&self, start: Value<'a>) -> Option<Value<'a>> {
        self.0.iter().try_fold(start, |parent, step| match parent.kind() {
            Kind::Array => parent.elements().nth(step.parse().ok()?),
            _ => parent.get(step),
        })
    }

    pub fn pointer(&self) -> String {
        self.0.iter().map(|step| pointer_step(step)).collect()
    }
}

pub fn pointer_step(name: &str) -> String {
    format!("/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// The keys that the operator wrote. Any other key is the event's own text, and may be a secret.
#[derive(Default)]
pub struct KnownNames(BTreeSet<String>);

impl KnownNames {
    pub fn extend<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) {
        self.0.extend(names.into_iter().map(String::from));
    }

    pub fn learn(&mut self, schema: &Tree) {
        match schema {
            Tree::Array(items) => items.iter().for_each(|item| self.learn(item)),
            Tree::Object(members) => {
                let declared = schema["properties"].as_object().into_iter().flatten();
                self.extend(declared.map(|(name, _)| name.as_str()));
                let required = schema["required"].as_array().into_iter().flatten();
                self.extend(required.filter_map(Tree::as_str));
                members.values().for_each(|member| self.learn(member));
            }
            _ => {}
        }
    }

    /// A JSON Pointer from `root` to a value inside it, with `*` for each key that is not known.
    pub fn path_to(&self, root: Value<'_>, value: Value<'_>) -> String {
        let (mut path, mut parent) = (String::new(), root);
        for _ in 0..MAX_SHOWN_STEPS {
            let holds_value = |child: Value<'_>| {
                (child.position()..child.end_position()).contains(&value.position())
            };
            if let Some((index, child)) =
                parent.elements().enumerate().find(|(_, child)| holds_value(*child))
            {
                path += &format!("/{index}");
                parent = child;
            } else if let Some((key, child)) =
                parent.members().find(|(_, child)| holds_value(*child))
            {
                let name = key.as_str().filter(|name| self.0.contains(&**name));
                path += &pointer_step(name.as_deref().unwrap_or("*"));
                parent = child;
            }
        }
        if parent.position() == value.position() { path } else { path + "/…" }
    }
}
