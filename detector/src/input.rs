//! Reading what events and signed policies hold.

use std::borrow::Cow;
use std::fmt::Display;

use base64::prelude::{BASE64_STANDARD, Engine};
use sealpipe_evidence::Digest;
use sealpipe_sdk::json::{Indexer, Kind, Problem, Value};
use sealpipe_sdk::{ConfigError, Event, Setup, digest};
use serde::de::DeserializeOwned;

const MAX_ID_BYTES: usize = 256;

pub fn sha256(message: &[u8]) -> Digest {
    Digest(digest::sha256(message))
}

/// An id as a finding may hold it. A long one, or a structure in its place, becomes its digest.
pub fn bounded_id(id: Value<'_>) -> String {
    match id.as_str() {
        Some(text) => bounded(&text),
        None if id.is_container() => format!("sha256:{}", sha256(id.raw())),
        None => bounded(&String::from_utf8_lossy(id.raw())),
    }
}

pub fn bounded(id: &str) -> String {
    if id.len() <= MAX_ID_BYTES {
        id.to_owned()
    } else {
        format!("sha256:{}", sha256(id.as_bytes()))
    }
}

/// A member that is a string.
pub fn text<'a>(object: Value<'a>, name: &str) -> Option<Cow<'a, [u8]>> {
    object.get(name).filter(|value| value.kind() == Kind::String).map(Value::decoded)
}

/// Bytes given as text under `name`, or in base64 under `name_b64`.
pub enum Bytes<'a> {
    Absent,
    /// Not a string, not base64, or given both ways.
    Malformed,
    Present(Cow<'a, [u8]>),
}

/// Reads bytes from an event, and takes both of their fields out of it.
pub fn take_bytes<'a>(event: &mut Event<'a>, name: &str, name_b64: &str) -> Bytes<'a> {
    let is_string = |value: Value<'_>| value.kind() == Kind::String;
    match (take(event, name), take(event, name_b64)) {
        (None, None) => Bytes::Absent,
        (Some(text), None) if is_string(text) => Bytes::Present(text.decoded()),
        (None, Some(encoded)) if is_string(encoded) => BASE64_STANDARD
            .decode(encoded.decoded())
            .map_or(Bytes::Malformed, |bytes| Bytes::Present(bytes.into())),
        _ => Bytes::Malformed,
    }
}

/// Takes a top-level field out of an event. Null counts as absent.
pub fn take<'a>(event: &mut Event<'a>, name: &str) -> Option<Value<'a>> {
    let root = event.root();
    root.get(name)
        .inspect(|value| event.edit().remove(root, *value))
        .filter(|value| !value.is_null())
}

/// A JSON object with exactly the fields of a `T`.
pub fn parse<T: DeserializeOwned>(object: Value<'_>) -> Option<T> {
    serde_json::from_slice(object.raw()).ok().filter(|_| object.kind() == Kind::Object)
}

/// The signed document that an option names, parsed from the bytes that the host verified.
pub fn policy<T: DeserializeOwned>(setup: &Setup, option: &str) -> Result<Option<T>, ConfigError> {
    let Some(file) = setup.policies().find(|file| file.option_name == option) else {
        return Ok(None);
    };
    let refuse = |problem: &dyn Display| {
        let fix = "correct the document and sign it again";
        ConfigError::new(option, format!("{}: {problem}", file.path), fix)
    };
    let text = file.text()?;
    let policy = serde_json::from_str(text).map_err(|error| refuse(&error))?;
    // serde lets the last of a map's repeated keys win, and reads a struct from an array too.
    let document =
        Indexer::new(usize::MAX).parse(text.as_bytes()).map_err(|error| refuse(&error))?;
    match (document.facts.duplicate_key, document.root().kind()) {
        (Some(at), _) => Err(refuse(&Problem::DuplicateKey.at(at))),
        (None, Kind::Object) => Ok(Some(policy)),
        (None, _) => Err(refuse(&Problem::NotAnObject.at(0))),
    }
}

pub fn required_policy<T: DeserializeOwned>(setup: &Setup, option: &str) -> Result<T, ConfigError> {
    let missing = || {
        ConfigError::new(
            "",
            format!("`{option}` is missing"),
            format!("add `{option}`, the path of a signed document"),
        )
    };
    policy(setup, option)?.ok_or_else(missing)
}
