//! Checks on options that become part of a request.

use sealpipe_core::OptionError;

/// Vector would fill `{{ field }}` in, so sending it as it stands would be a silent change.
pub fn refuse_template(key: &str, value: &str) -> Result<(), OptionError> {
    if value.contains("{{") {
        let fix = "use a fixed value, with one sink for each destination";
        return Err(OptionError::new(key, "an event's fields cannot be part of this", fix));
    }
    Ok(())
}
