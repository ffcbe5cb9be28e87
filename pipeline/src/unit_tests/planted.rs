//! Finds a planted secret in JSON text, however often it was escaped.
//!
//! It reads bytes and knows nothing of any redactor, so it also sees into a preview that was cut short.

/// JSON in a string in a string… Past this depth each quote takes hundreds of backslashes.
const MAX_ROUNDS: usize = 10;

/// A text as it stands, and after each round of unescaping.
pub struct Readings(Vec<String>);

impl Readings {
    pub fn of(text: &[u8]) -> Self {
        let first = String::from_utf8_lossy(text).into_owned();
        let next = |last: &String| Some(unescape(last)).filter(|next| next != last);
        Self(std::iter::successors(Some(first), next).take(MAX_ROUNDS).collect())
    }

    pub fn contain(&self, secret: &str) -> bool {
        self.0.iter().any(|reading| reading.contains(secret))
    }
}

fn unescape(mut rest: &str) -> String {
    let mut plain = String::with_capacity(rest.len());
    while let Some(at) = rest.find('\\') {
        plain += &rest[..at];
        rest = &rest[at..];
        // A short escape, one UTF-16 unit, or a surrogate pair.
        let read = |length| {
            let escape = format!("\"{}\"", rest.get(..length)?);
            Some((serde_json::from_str::<char>(&escape).ok()?, length))
        };
        let (character, length) = [2, 6, 12].into_iter().find_map(read).unwrap_or(('\\', 1));
        plain.push(character);
        rest = &rest[length..];
    }
    plain + rest
}

#[test]
fn a_secret_is_found_behind_any_escape() {
    for (case, text, secret, want) in [
        ("plain", r#"{"a":"x-s3cret-x"}"#, "s3cret", true),
        ("in a key", r#"{"s3cret":1}"#, "s3cret", true),
        ("needless escape", r#"{"a":"s3\u0063ret"}"#, "s3cret", true),
        ("JSON in a string, cut short", r#"{"a":"{\"b\": \"s\\\"\\u00e9"}"#, "s\"é", true),
        ("surrogate pair", r#"{"a":"k\ud83d\ude42"}"#, "k🙂", true),
        ("backslash in the secret", r#"{"a":"C:\\new"}"#, r"C:\new", true),
        ("masked", r#"{"a":"s3<redacted>\ud800\"#, "s3cret", false),
    ] {
        assert_eq!(Readings::of(text.as_bytes()).contain(secret), want, "{case}");
    }
}
