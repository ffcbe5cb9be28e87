//! Sends each event, unchanged, to every route whose conditions it meets, or else to `_unmatched`.

mod condition;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use sealpipe_sdk::{ConfigError, Configure, Event, Setup, Transform, Verdict};
use serde::Deserialize;

use crate::condition::Condition;

const UNMATCHED: &str = "_unmatched";
/// The host allows 256 outputs.
const MAX_ROUTES: usize = 255;

/// Sends events to named outputs by conditions on their fields.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct Options {
    /// By output name, a table of fields and what each must be, or a list of such tables of which one must hold.
    route: BTreeMap<String, serde_json::Value>,
    /// If false, an event that meets no route is discarded and counted, and there is no `_unmatched`.
    #[serde(default = "yes")]
    reroute_unmatched: bool,
}

fn yes() -> bool {
    true
}

pub struct Route {
    /// Each output, and its alternatives.
    routes: Vec<(String, Vec<Condition>)>,
    reroute_unmatched: bool,
}

impl Configure for Route {
    fn configure(setup: &Setup) -> Result<Self, ConfigError> {
        let Options { route, reroute_unmatched } = setup.options()?;
        if !(1..=MAX_ROUTES).contains(&route.len()) {
            let fix = "give 1 to 255, such as `route.errors = { level = \"error\" }`";
            return Err(ConfigError::new("route", "there are no routes, or too many", fix));
        }
        let compile = |(name, conditions): (String, _)| {
            let key = format!("route.{name}");
            check_name(&key, &name)?;
            Ok((name, condition::alternatives(&key, conditions)?))
        };
        Ok(Self {
            routes: route.into_iter().map(compile).collect::<Result<_, _>>()?,
            reroute_unmatched,
        })
    }
}

fn check_name(key: &str, name: &str) -> Result<(), ConfigError> {
    let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    if [UNMATCHED, "dropped"].contains(&name) {
        Err(ConfigError::new(key, "that output has a meaning of its own", "choose another name"))
    } else if !(1..=64).contains(&name.len()) || !name.bytes().all(is_plain) {
        Err(ConfigError::new(
            key,
            "not a name for an output",
            "use up to 64 of `a-z`, `0-9` and `_`",
        ))
    } else {
        Ok(())
    }
}

impl Transform for Route {
    fn apply(&mut self, event: &mut Event<'_>) -> Verdict {
        let (root, mut is_matched) = (event.root(), false);
        for (name, alternatives) in &self.routes {
            if alternatives.iter().any(|condition| condition.holds(root)) {
                event.emit(name, event.text().to_vec());
                is_matched = true;
            }
        }
        if !is_matched && self.reroute_unmatched {
            event.emit(UNMATCHED, event.text().to_vec());
        }
        Verdict::Filter
    }

    fn outputs(&self) -> Vec<String> {
        let unmatched = self.reroute_unmatched.then(|| UNMATCHED.to_owned());
        self.routes.iter().map(|(name, _)| name.clone()).chain(unmatched).collect()
    }
}

sealpipe_sdk::export!(Route);

#[cfg(test)]
sealpipe_reference::module_options!(Options);
