use sealpipe_sdk::testkit;

use super::*;

#[test]
fn an_event_needs_its_fields_and_no_raw_reasoning() {
    let mut validator = testkit::module::<Validator>(r#"{"required": ["event_id"]}"#);
    for (case, event, want) in [
        ("present", r#"{"event_id":0}"#, None),
        ("absent", "{}", Some(("missing_field", false))),
        ("null", r#"{"event_id":null}"#, Some(("missing_field", false))),
        ("only nested", r#"{"meta":{"event_id":"a"}}"#, Some(("missing_field", false))),
        ("reasoning as a value", r#"{"event_id":"thought"}"#, None),
        (
            "deep reasoning",
            r#"{"event_id":1,"a":[{"scratchpad":""}]}"#,
            Some(("raw_reasoning", true)),
        ),
        ("escaped reasoning", r#"{"event_id":1,"th\u006fught":1}"#, Some(("raw_reasoning", true))),
        ("both faults", r#"{"raw_reasoning":"x"}"#, Some(("raw_reasoning", true))),
    ] {
        let got = match validator.apply(event).verdict {
            Verdict::Reject(reason) => Some((reason.code, reason.barred)),
            _ => None,
        };
        assert_eq!(got, want, "{case}");
    }
}
