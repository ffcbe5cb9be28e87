use std::cell::RefCell;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use super::*;

const PROFILES: [&str; 4] = [
    r#"{"explain": true}"#,
    KEEP,
    r#"{"profile": "recursive-v2"}"#,
    r#"{"content": "keep", "actions": {"token-name": "remove", "sk-key": "pseudonym"}}"#,
];
const TELLING_KEYS: &[&str] = &[
    "a",
    "é\"",
    "password",
    "token",
    "type",
    "name",
    "key",
    "value",
    "stringValue",
    "delta",
    "content",
    "reasoning",
    "messages",
    "request_payload",
    "index",
    "sk-§",
    "sk-§x",
    "<redacted>",
    "a.0.type",
];
const TELLING_PIECES: &[&str] = &[
    " ",
    "\n",
    "\"",
    "'",
    "\\",
    "é😀",
    "a",
    "thinking",
    "password",
    " sk-§ ",
    " Bearer § ",
    "<think>",
    "</think>",
    " password=§ ",
    " 4111111111111111 ",
    "<redacted>",
    "{\"a\":",
    "['b',",
    "]",
    "}",
];

/// Objects whose strings are made of these pieces, or hold JSON, whole or cut short.
fn events(keys: &'static [&str], pieces: &'static [&str]) -> impl Strategy<Value = Value> {
    let text = prop::collection::vec(select(pieces), 0..5).prop_map(|text| json!(text.concat()));
    let leaf = prop_oneof![4 => text, 1 => select(vec![json!(null), json!(true), json!(-1.5e-9), json!(7)])];
    let object = move |value: BoxedStrategy<Value>| {
        prop::collection::vec((select(keys), value), 0..5).prop_map(Value::from_iter)
    };
    let value = leaf.prop_recursive(4, 32, 4, move |inner| {
        let cut = |(value, length): (Value, usize)| {
            json!(String::from_iter(value.to_string().chars().take(length)))
        };
        prop_oneof![
            3 => object(inner.clone()),
            2 => prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            2 => inner.clone().prop_map(|value| json!(value.to_string())),
            1 => (inner, 0..60usize).prop_map(cut),
        ]
    });
    object(value.boxed())
}

fn check(events: impl Strategy<Value = Value>, test: impl Fn(&mut Harness<Redactor>, String)) {
    let redactors = RefCell::new(PROFILES.map(redactor));
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let outcome = TestRunner::new(config).run(&events, |event| {
        let event = event.to_string().replace('§', RANDOM);
        redactors.borrow_mut().iter_mut().for_each(|redactor| test(redactor, event.clone()));
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn the_output_is_json_with_no_secret_and_a_second_pass_changes_nothing() {
    check(events(TELLING_KEYS, TELLING_PIECES), |redactor, event| {
        let once = redactor.apply(&event).text;
        serde_json::from_str::<Value>(&once).unwrap();
        assert!(!once.contains(&format!("sk-{RANDOM}")), "{once}");
        assert_eq!(redactor.apply(&once).text, once);
    });
}

#[test]
fn json_in_a_string_stays_json() {
    check(events(TELLING_KEYS, TELLING_PIECES), |redactor, event| {
        let output = redactor.apply(&json!({ "log": event }).to_string()).text;
        let output: Value = serde_json::from_str(&output).unwrap();
        serde_json::from_str::<Value>(output["log"].as_str().unwrap()).unwrap();
    });
}

#[test]
fn an_event_with_nothing_to_hide_is_byte_identical() {
    let keys = &["a", "é\"", "type", "name", "value", "index", "a.0.type", "event_id"];
    let pieces =
        &[" ", "\n", "\"", "'", "\\", "/", "é😀", "risk-based", "§", "{\"a\":", "['b',", "]"];
    check(events(keys, pieces), |redactor, event| {
        let event = event.replace('/', "\\/").replace('é', "\\u00E9").replace("\":[", "\": [");
        let applied = redactor.apply(&event);
        assert_eq!((applied.text, applied.counts), (event, vec![]));
    });
}
