//! Rejects events that hold a model's raw reasoning, lack a required field or break a JSON Schema.
//!
//! - A message holds no text of the event: a key is named only if the options or a schema name it.
//! - An event that passes is not changed, unless `normalize` is set.

mod alert;
mod builtin;
mod files;
#[cfg(target_family = "wasm")]
mod hash_seeds;
mod instance;
mod options;
mod paths;
mod reasoning;
mod schemas;
mod security_event;
mod values;
mod violations;

use sealpipe_sdk::json::Value;
use sealpipe_sdk::{ConfigError, Configure, Event, Reason, Setup, Transform, Verdict};

use crate::options::{MissingCustody, Options};
use crate::paths::KnownNames;
use crate::schemas::Schemas;

struct Validator {
    options: Options,
    schemas: Option<Schemas>,
    names: KnownNames,
}

impl Configure for Validator {
    fn configure(setup: &Setup) -> Result<Self, ConfigError> {
        let options: Options = setup.options()?;
        let mut names = KnownNames::default();
        names.extend(options.required.iter().map(String::as_str).chain(reasoning::KEYS));
        let schemas = Schemas::compile(&options, setup, &mut names)?;
        Ok(Self { options, schemas, names })
    }
}

impl Transform for Validator {
    fn apply(&mut self, event: &mut Event<'_>) -> Verdict {
        self.check(event).map_or_else(Verdict::Reject, |()| Verdict::Keep)
    }

    fn outputs(&self) -> Vec<String> {
        vec![alert::OUTPUT.into()]
    }
}

impl Validator {
    fn check(&self, event: &mut Event<'_>) -> Result<(), Reason> {
        let (options, root) = (&self.options, event.root());
        // First, so that no other reason gets the bytes of raw reasoning kept.
        if options.reject_raw_reasoning {
            reasoning::check(event, options.allow_reasoning_flags, &self.names)?;
        }
        let is_missing = |name: &&String| root.get_dotted(name).is_none_or(Value::is_null);
        if let Some(name) = options.required.iter().find(is_missing) {
            return Err(Reason::new("missing_field", format!("`{name}` is missing or null")));
        }
        let Some(schemas) = &self.schemas else { return Ok(()) };
        match schemas.check(event.text(), root, &self.names)? {
            Some((builtin::SECURITY_EVENT, record)) => self.finish_security_event(event, record),
            _ => Ok(()),
        }
    }

    fn finish_security_event(
        &self,
        event: &mut Event<'_>,
        record: Value<'_>,
    ) -> Result<(), Reason> {
        if security_event::has_lone_surrogate(record) {
            return Err(Reason::new(violations::CODE, "a string escapes half a surrogate pair"));
        }
        if security_event::lacks_custody(record) {
            let reason = Reason::new(
                "missing_chain_of_custody",
                "this `retention_class` needs a `chain_of_custody_id`",
            );
            alert::raise(event, record, &reason);
            if self.options.missing_custody == MissingCustody::Reject {
                return Err(reason);
            }
        }
        if self.options.normalize {
            event.edit().splice_with(record.span(), |out| security_event::normalize(record, out));
        }
        Ok(())
    }
}

sealpipe_sdk::export!(Validator);

#[cfg(test)]
sealpipe_reference::module_options!(options::Options);

#[cfg(test)]
mod tests;
