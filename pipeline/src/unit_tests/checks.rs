//! Compares what came out with what a test expects.
//!
//! A failure names places and kinds. It shows a value only from an output that holds no content.

use sealpipe_core::OptionError;
use serde_json::Value;

use super::planted::Readings;
use super::rig::Recording;
use super::spec::{Expected, UnitTest};

/// What is wrong, and how many planted secrets were found.
pub fn compare(
    test: &UnitTest,
    recording: &Recording,
) -> Result<(Vec<String>, usize), OptionError> {
    let (mut failures, mut leaked) = (Vec::new(), 0);
    let mut search = |key: String, secrets: &[String], places: &[&String]| {
        let read = |place: &&String| Readings::of(recording.get(place).lines.concat().as_bytes());
        let readings: Vec<_> = places.iter().filter(|_| !secrets.is_empty()).map(read).collect();
        for (at, secret) in secrets.iter().enumerate() {
            let holders = places.iter().zip(&readings).filter(|(_, text)| text.contain(secret));
            let holders: Vec<_> = holders.map(|(place, _)| format!("\"{place}\"")).collect();
            if !holders.is_empty() {
                leaked += 1;
                failures.push(format!("`{key}[{at}]` appears in {}", holders.join(", ")));
            }
        }
    };
    search("must_not_contain".into(), &test.must_not_contain, &Vec::from_iter(&recording.sinks));
    for (at, output) in test.outputs.iter().enumerate() {
        let key = format!("outputs[{at}].must_not_contain");
        search(key, &output.must_not_contain, &[&output.extract_from]);
    }
    for (at, expected) in test.outputs.iter().enumerate() {
        let problems = check_output(expected, recording);
        let problems = problems.map_err(|error| error.within(&format!("outputs[{at}]")))?;
        let place = &expected.extract_from;
        failures.extend(problems.iter().map(|problem| format!("\"{place}\": {problem}")));
    }
    for place in &test.no_outputs_from {
        if let count @ 1.. = recording.get(place).lines.len() {
            failures.push(format!("\"{place}\": expected no events, got {count}"));
        }
    }
    Ok((failures, leaked))
}

fn check_output(expected: &Expected, recording: &Recording) -> Result<Vec<String>, OptionError> {
    let recorded = recording.get(&expected.extract_from);
    let parse = |(at, event): (usize, &super::spec::Event)| {
        serde_json::from_str::<Value>(&event.text()).ok().filter(Value::is_object).ok_or_else(
            || OptionError::new(format!("events[{at}]"), "it is not a JSON object", "correct it"),
        )
    };
    let wanted: Vec<_> =
        expected.events.iter().flatten().enumerate().map(parse).collect::<Result<_, _>>()?;
    let counts = [expected.count, expected.events.as_ref().map(Vec::len)];
    let got = recorded.lines.len();
    if let Some(count) = counts.into_iter().flatten().find(|&count| count != got) {
        return Ok(vec![format!("expected {count} events, got {got}")]);
    }
    if counts == [None, None] && got == 0 {
        return Ok(vec!["expected events, got none".into()]);
    }
    let comparison = Comparison { exact: expected.exact, may_show: !recorded.has_content };
    let mut problems = Vec::new();
    for (at, line) in recorded.lines.iter().enumerate() {
        let mut found = Vec::new();
        if wanted.is_empty() && expected.present.is_empty() && expected.absent.is_empty() {
            break;
        }
        match serde_json::from_str::<Value>(line) {
            Ok(event) => {
                wanted.get(at).inspect(|want| comparison.differences(want, &event, "", &mut found));
                let has = |path: &&String| {
                    if path.starts_with('/') { event.pointer(path) } else { event.get(path) }
                        .is_some()
                };
                let missing = expected.present.iter().filter(|path| !has(path));
                found.extend(missing.map(|path| format!("`{path}` is missing")));
                found.extend(
                    expected.absent.iter().filter(has).map(|path| format!("`{path}` is present")),
                );
            }
            Err(_) => {
                found.push("half a surrogate pair or a huge number prevents comparing it".into())
            }
        }
        problems.extend(found.iter().map(|problem| format!("event {}: {problem}", at + 1)));
    }
    Ok(problems)
}

struct Comparison {
    exact: bool,
    may_show: bool,
}

impl Comparison {
    fn differences(&self, want: &Value, got: &Value, path: &str, found: &mut Vec<String>) {
        match (want, got) {
            (Value::Object(wanted), Value::Object(members)) => {
                for (name, want) in wanted {
                    let path = format!("{path}/{}", name.replace('~', "~0").replace('/', "~1"));
                    match members.get(name) {
                        Some(got) => self.differences(want, got, &path, found),
                        None => found.push(format!("`{path}` is missing")),
                    }
                }
                let extra = members.keys().filter(|name| !wanted.contains_key(*name)).count();
                if self.exact && extra > 0 {
                    found.push(format!("`{path}/` has other fields: {extra}"));
                }
            }
            (Value::Array(wanted), Value::Array(items)) if wanted.len() == items.len() => {
                for (at, (want, got)) in wanted.iter().zip(items).enumerate() {
                    self.differences(want, got, &format!("{path}/{at}"), found);
                }
            }
            (Value::Number(a), Value::Number(b))
                if (a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64() => {}
            _ if want == got => {}
            _ if self.may_show => found.push(format!("`{path}` is {got}, not {want}")),
            _ => {
                found.push(format!("`{path}` differs: expected {}, got {}", kind(want), kind(got)))
            }
        }
    }
}

fn kind(value: &Value) -> String {
    match value {
        Value::Null | Value::Bool(_) => value.to_string(),
        Value::Number(_) => "a number".into(),
        Value::String(text) => format!("a string of {} characters", text.chars().count()),
        Value::Array(items) => format!("a list of {}", items.len()),
        Value::Object(_) => "an object".into(),
    }
}
