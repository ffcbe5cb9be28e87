use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn write(json: &str, spaced_chars: Option<usize>) -> Result<String, Error> {
    let document = Indexer::new(1024).parse(json.as_bytes()).unwrap();
    let (mut writer, mut out) = (Writer::default(), b"[".to_vec());
    match spaced_chars {
        Some(max_chars) => writer.spaced(document.root(), max_chars, &mut out),
        None => writer.compact(document.root(), &mut out),
    }
    .inspect_err(|_| assert_eq!(out, b"["))?;
    Ok(String::from_utf8(out.split_off(1)).unwrap())
}

#[test]
fn the_text_is_what_python_writes() {
    for (json, want) in [
        (r#"{"b": [1, {}], "a": [], "": null}"#, Ok(r#"{"":null,"a":[],"b":[1,{}]}"#)),
        (r#"{"😀":1,"\uFFFF":2,"\u0061":3}"#, Ok(r#"{"a":3,"\uffff":2,"\ud83d\ude00":1}"#)),
        ("\"é\u{7f}\\/\\u000A\\u0022\\ud800\"", Ok(r#""\u00e9\u007f/\n\"\ud800""#)),
        ("[-0,-0.0,1E5,1e15,1e16]", Ok("[0,-0.0,100000.0,1000000000000000.0,1e+16]")),
        ("[0.0001,0.00001,-0.000012,1e-7,1e-10]", Ok("[0.0001,1e-05,-1.2e-05,1e-07,1e-10]")),
        ("123456789012345678901234567890", Ok("123456789012345678901234567890")),
        ("[1,1e400]", Err(Error::NonFiniteNumber)),
        (r#"{"a":1,"b":2,"\u0061":3}"#, Err(Error::DuplicateKey)),
    ] {
        assert_eq!(write(json, None), want.map(String::from), "{json}");
    }
}

#[test]
fn the_javascript_form_covers_every_value() {
    for (json, want, is_safe) in [
        (r#"{"\uFFFF":2,"😀":1,"a":0,"\u0061":3}"#, "{\"a\":3,\"😀\":1,\"\u{ffff}\":2}", true),
        (r#""\u00e9\/\u0001\n\"\ud800""#, r#""é/\u0001\n\"\ud800""#, true),
        ("[-0,-0.0,1.0,1E5,1e-400,-9007199254740991]", "[0,0,1,100000,0,-9007199254740991]", true),
        ("[1.50,-0.000001,1e-7,1.25e-9]", "[1.5,-0.000001,1e-7,1.25e-9]", false),
        ("[1e20,1e21,1.5e300]", "[100000000000000000000,1e+21,1.5e+300]", false),
        ("[9007199254740993,1e400]", "[9007199254740993,1e400]", false),
    ] {
        let (document, mut out) = (Indexer::new(8).parse(json.as_bytes()).unwrap(), Vec::new());
        Writer::default().javascript(document.root(), &mut out);
        assert_eq!(String::from_utf8(out).unwrap(), want);
        assert_eq!(holds_only_safe_integers(document.root()), is_safe, "{json}");
    }
}

#[test]
fn a_preview_is_a_prefix_of_the_spaced_text() {
    let json = r#"{"z":"café, 😀 and a long plain tail","a":[1,{"b":"["}]}"#;
    let whole = r#"{"a": [1, {"b": "["}], "z": "caf\u00e9, \ud83d\ude00 and a long plain tail"}"#;
    for max_chars in 0..whole.len() + 2 {
        assert_eq!(write(json, Some(max_chars)).unwrap(), whole[..max_chars.min(whole.len())]);
    }
}

#[test]
fn depth_takes_no_stack() {
    let json = format!("{}1{}", r#"[{"a":"#.repeat(512), "}]".repeat(512));
    assert_eq!(write(&json, None).unwrap(), json);
}

#[test]
fn a_struct_is_written_with_sorted_keys() {
    #[derive(Serialize)]
    struct Record {
        z: f64,
        a: &'static str,
    }
    assert_eq!(serialize(&Record { z: 1e-7, a: "é" }).unwrap(), br#"{"a":"\u00e9","z":1e-07}"#);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_value_survives(text in any::<String>(), float in prop::num::f64::NORMAL) {
        let value = serde_json::json!({ text.clone(): [text, float] });
        let written = serialize(&value).unwrap();
        prop_assert!(written.iter().all(|byte| (b' '..=b'~').contains(byte)));
        prop_assert_eq!(serde_json::from_slice::<serde_json::Value>(&written).unwrap(), value);
    }
}
