use super::*;

const OPTIONS: &str = r#"{"profile": "recursive-v2"}"#;

#[test]
fn keys_and_values_are_masked_as_the_reference_masks_them() {
    assert_redacts(
        OPTIONS,
        &[
            (r#"{"a": 1.0E2, "b": "caf\u00E9\/"}"#, r#"{"a": 1.0E2, "b": "caf\u00E9\/"}"#),
            (r#"{"max_tokens":9,"Cookie":{"a":[1]}}"#, r#"{"max_tokens":"█","Cookie":"█"}"#),
            (r#"{"pass\u0077ord":null,"apı_Key":""}"#, r#"{"pass\u0077ord":"█","apı_Key":"█"}"#),
            (r#"{"a":"\u00e9\nsk-§--, BEARER\u001c§."}"#, r#"{"a":"\u00e9\n█--, █"}"#),
            (
                r#"{"a":["task-§","ésk-§","²sk-§","ſk-§"]}"#,
                r#"{"a":["task-§","ésk-§","²sk-§","█"]}"#,
            ),
        ],
    );
}

#[test]
fn a_secret_is_also_found_in_a_key_a_pair_and_json_held_in_a_string() {
    assert_redacts(
        OPTIONS,
        &[
            (r#"{"sk-§":1,"sk-§2":2,"<redacted> #2":3}"#, r#"{"█":1,"█ #3":2,"█ #2":3}"#),
            (
                r#"{"a":[["Authorization","§"],["b","c"]]}"#,
                r#"{"a":[["Authorization","█"],["b","c"]]}"#,
            ),
            (
                r#"{"a":{"value":"§","name":"X-Api-Key"}}"#,
                r#"{"a":{"value":"█","name":"X-Api-Key"}}"#,
            ),
            (r#"{"a":"{\"token\": 7}"}"#, r#"{"a":"{\"token\": \"█\"}"}"#),
        ],
    );
}

#[test]
fn a_payload_becomes_its_digest_and_a_redacted_preview() {
    let options =
        r#"{"profile": "recursive-v2", "evidence": ["request_payload"], "preview_chars": 30}"#;
    let event = r#"{"request_payload":{"z":"é","token":1.0},"a":{"request_payload":1}}"#;
    let digest = sealpipe_sdk::hmac::sha256("digest", br#"{"token":1.0,"z":"\u00e9"}"#);
    let want = format!(
        r#"{{"request_hmac_sha256":"{}","request_preview":"{}","a":{{"request_payload":1}}}}"#,
        hex::encode(digest),
        r#"{\"token\": \"█\", \"z\": \""#
    );
    assert_redacts(options, &[(event, &want)]);
}
