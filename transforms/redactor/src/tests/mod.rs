mod content;
mod custom;
mod fuzz;
mod properties;
mod reasoning;
mod recursive_v2;
mod secrets;

use sealpipe_sdk::testkit::{self, Harness};

use super::*;

/// Stands for `§` in a test's event, so that no source file holds a secret-looking string.
const RANDOM: &str = concat!("Zq7Lm2Xv9Rt4", "Kp8Wn3Hs6Bd1", "Fy5Gc0Ja");

fn redactor(options: &str) -> Harness<Redactor> {
    testkit::module(options)
}

const KEEP: &str = r#"{"content": "keep"}"#;

/// Redacts an event, and checks that a second pass changes nothing. In the result `█` is a mask,
/// `#` a digest and `@` a pseudonym.
fn sketch(redactor: &mut Harness<Redactor>, event: &str) -> String {
    let got = redactor.apply(&event.replace('§', RANDOM)).text;
    assert_eq!(redactor.apply(&got).text, got, "a second pass over {event}");
    let mut sketch = got.replace(RANDOM, "§").replace(markers::MASK, "█");
    for (opening, sign) in [("<hmac-sha256:", "#"), ("<pseudonym:", "@")] {
        while let Some(start) = sketch.find(opening) {
            sketch.replace_range(start..=start + sketch[start..].find('>').unwrap(), sign);
        }
    }
    sketch
}

fn assert_redacts(options: &str, cases: &[(&str, &str)]) {
    let mut redactor = redactor(options);
    let got = cases.iter().map(|(event, want)| (sketch(&mut redactor, event), want));
    let wrong = got.filter(|(got, want)| got != *want);
    let wrong = Vec::from_iter(wrong.map(|(got, want)| format!(" got {got}\nwant {want}")));
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

/// In each event, exactly what stands between `«` and `»` must become `sign`.
fn assert_marked(options: &str, sign: &str, events: &[impl AsRef<str>]) {
    let split = |event: &str| {
        let parts = event.split(['«', '»']).enumerate();
        let want = parts.map(|(index, part)| if index % 2 == 0 { part } else { sign });
        (event.replace(['«', '»'], ""), want.collect::<String>())
    };
    let cases = Vec::from_iter(events.iter().map(|event| split(event.as_ref())));
    assert_redacts(options, &Vec::from_iter(cases.iter().map(|(a, b)| (a.as_str(), b.as_str()))));
}

/// As `assert_marked`, for texts that are each put in an event's string.
fn assert_masked_in_text(options: &str, texts: &[impl AsRef<str>]) {
    let event = |text: &str| serde_json::json!({ "log": text }).to_string();
    assert_marked(options, "█", &Vec::from_iter(texts.iter().map(|text| event(text.as_ref()))));
}
