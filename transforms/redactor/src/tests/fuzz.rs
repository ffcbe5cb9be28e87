use sealpipe_sdk::json::{DocumentBuf, Indexer};
use serde_json::Value;

use super::*;

const PROFILES: [&str; 4] = [
    r#"{"explain": true}"#,
    KEEP,
    r#"{"preview_chars": 40}"#,
    r#"{"profile": "recursive-v2", "evidence": ["request_payload"], "preview_chars": 80}"#,
];
/// The secret stands for `§`, so that no mutation can spoil it.
const SEEDS: [&str; 6] = [
    r#"{"password":"§","log":"use § or Bearer abc123abc123abc123 <think>so</think> 4111111111111111"}"#,
    r#"{"request_payload":{"messages":[{"role":"user","content":"a §"}],"max_tokens":7},"§":1}"#,
    r#"{"body":"{\"api_key\": \"x\", 'a': ['token', '§'], \"n\": \"{\\\"secret\\\":1"}"#,
    r#"{"attributes":[{"key":"authorization","value":{"stringValue":"§"}}],"argv":["x","--token","y"]}"#,
    r#"{"chunks":[{"index":0,"delta":{"content":"sk-"}},{"index":0,"delta":{"content":"abcdefghijkl1234567890"}}]}"#,
    r#"{"parts":[{"type":"reasoning","text":"§"}],"a.0.type":"thinking","url":"https://u:p@h/?sig=\u0061"}"#,
];

#[test]
fn fuzz_redactor() {
    let (mut redactors, mut indexer) = (PROFILES.map(redactor), Indexer::new(100));
    sealpipe_fuzz::run(SEEDS, move |text| {
        // libFuzzer learns the secret from comparisons, and would plant it with no prefix.
        let Some(text) = str::from_utf8(text).ok().filter(|text| !text.contains(RANDOM)) else {
            return;
        };
        let event = text.replace('§', &format!(" sk-{RANDOM} "));
        let write = |out: &mut Vec<u8>| out.extend(event.bytes());
        if DocumentBuf::default().push_with(&mut indexer, usize::MAX, write).is_err() {
            return;
        }
        for redactor in &mut redactors {
            // The harness checks that the result is an object with no repeated key.
            let applied = redactor.apply(&event);
            if applied.verdict == Verdict::Keep {
                assert!(!applied.text.contains(RANDOM), "{}", applied.text);
                let is_tree = |text| serde_json::from_str::<Value>(text).is_ok();
                assert!(is_tree(&applied.text) || !is_tree(&event));
            }
        }
    });
}
