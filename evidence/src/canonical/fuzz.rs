use std::fmt::Write;

use serde_json::Value as Tree;

use super::*;

const SEEDS: [&str; 3] = [
    r#"{"b":[1,-0.0,0.7,1.50,100.0,0.00001,1e16,123456789.12345678],"a":{"é":null,"\u00e8":true}}"#,
    r#"{"same_opening_1":"\/\u007f😀 and a tail that is longer than one block\n","same_opening_":[{}],"same":0}"#,
    r#"[{"a":1,"\u0061":2}]"#,
];

/// The same text by the plainest route, from serde_json's tree and Rust's own shortest floats.
fn plainly(tree: &Tree, spaces: &str) -> String {
    let list = |items: Vec<String>| items.join(&format!(",{spaces}"));
    match tree {
        Tree::Array(items) => {
            format!("[{}]", list(items.iter().map(|it| plainly(it, spaces)).collect()))
        }
        Tree::Object(members) => {
            let member = |(key, value): (&String, _)| {
                format!("{}:{spaces}{}", plainly(&key.as_str().into(), ""), plainly(value, spaces))
            };
            format!("{{{}}}", list(members.iter().map(member).collect()))
        }
        Tree::Number(number) if number.is_f64() => {
            let debug = format!("{:?}", number.as_f64().unwrap());
            let Some((digits, exponent)) = debug.split_once('e') else { return debug };
            format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap())
        }
        scalar => scalar.to_string().encode_utf16().fold(String::new(), |mut text, unit| {
            match u8::try_from(unit) {
                Ok(ascii @ ..0x7f) => text.push(ascii.into()),
                _ => write!(text, "\\u{unit:04x}").unwrap(),
            }
            text
        }),
    }
}

/// JavaScript does not tell `1` from `1.0`.
fn as_floats(tree: Tree) -> Tree {
    match tree {
        Tree::Array(items) => items.into_iter().map(as_floats).collect(),
        Tree::Object(members) => {
            members.into_iter().map(|(key, value)| (key, as_floats(value))).collect()
        }
        Tree::Number(number) => number.as_f64().into(),
        other => other,
    }
}

/// Past 15 digits, two shortest forms may tie, and serde_json reads an integer as a float. So it does `-0`.
fn has_one_reading(node: Value<'_>) -> bool {
    node.kind() != Kind::Number || node.raw() != b"-0" && node.raw().len() <= 16
}

#[test]
fn fuzz_canonical_json() {
    let (mut indexer, mut writer) = (Indexer::new(100), Writer::default());
    sealpipe_fuzz::run(SEEDS, move |text| {
        let Ok(document) = indexer.parse(text) else { return };
        let (root, mut compact, mut preview) = (document.root(), Vec::new(), Vec::new());
        let [mut javascript, mut again] = Default::default();
        writer.javascript(root, &mut javascript);
        writer.javascript(Indexer::new(100).parse(&javascript).unwrap().root(), &mut again);
        assert_eq!(again, javascript);
        let written = writer.compact(root, &mut compact);
        if document.facts.duplicate_key.is_some() {
            return assert!(written.is_err());
        } else if written.is_err() {
            return assert!(serde_json::from_slice::<Tree>(text).is_err());
        }
        assert_eq!(to_vec(indexer.parse(&compact).unwrap().root()).unwrap(), compact);
        if let Ok(tree) = serde_json::from_slice::<Tree>(text)
            && root.walk().all(has_one_reading)
        {
            assert_eq!(
                as_floats(serde_json::from_slice(&javascript).unwrap()),
                as_floats(tree.clone())
            );
            assert_eq!(str::from_utf8(&compact).unwrap(), plainly(&tree, ""));
            writer.spaced(root, 60, &mut preview).unwrap();
            assert_eq!(preview, Vec::from_iter(plainly(&tree, " ").bytes().take(60)));
        }
    });
}
