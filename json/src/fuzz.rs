use serde_json::value::RawValue;

use crate::tests::tree_of;
use crate::*;

const SEEDS: [&str; 4] = [
    r#"{"a":[1,-0.5e+3,true,false,null],"b":{"":"x\n\u00e9\ud83d\ude00\/"},"\u0063":[[],{}]}"#,
    r#"{"held":"{\"a\":\"b\\\\\",\"c\":[\"d\\n\",\"e\"],\"f\":\"a text that runs on past one block of the scanner\\t\"}"}"#,
    "{ \"é😀\" :\r\n\t\"\\ud800\" , \"k\":1,\"k\":2}",
    "12",
];

#[test]
fn fuzz_json_index() {
    let mut indexer = Indexer::new(100);
    sealpipe_fuzz::run(SEEDS, move |text| {
        let is_json =
            str::from_utf8(text).is_ok_and(|text| serde_json::from_str::<&RawValue>(text).is_ok());
        match indexer.parse(text) {
            Err(error) => assert!(!is_json || error.problem.code() == "too_deep", "{error}"),
            Ok(document) => {
                assert!(is_json);
                let repeats = |object: Value<'_>| {
                    let keys = Vec::from_iter(object.members().map(|(key, _)| key.decoded()));
                    std::collections::BTreeSet::from_iter(&keys).len() < keys.len()
                };
                assert_eq!(
                    document.facts.duplicate_key.is_some(),
                    document.root().walk().any(repeats)
                );
                // serde_json's tree has no place for a lone surrogate or a huge number.
                if let Ok(tree) = serde_json::from_slice::<serde_json::Value>(text) {
                    assert_eq!(tree_of(document.root()), tree);
                }
            }
        }
        if let Ok(text) = str::from_utf8(text) {
            let mut escaped = Vec::new();
            write_string(&mut escaped, text);
            assert_eq!(serde_json::from_slice::<String>(&escaped).unwrap(), text);
        }
    });
}
