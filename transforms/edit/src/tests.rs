use sealpipe_sdk::{Verdict, testkit};

use crate::Edit;

/// The edited event, or the reason for its rejection.
fn edited(options: &str, event: &str) -> String {
    let applied = testkit::module::<Edit>(options).apply(event);
    if let Verdict::Reject(reason) = applied.verdict { reason.code.into() } else { applied.text }
}

#[test]
fn fields_are_set_renamed_and_removed_and_other_bytes_stay() {
    for (options, event, want) in [
        (
            r#"{"remove":["x"],"rename":{"y":"z"}}"#,
            r#"{ "n" : 1e-5, "\u0061":2.0 }"#,
            r#"{ "n" : 1e-5, "\u0061":2.0 }"#,
        ),
        (
            r#"{"set":{"a":1,"b":[true]}}"#,
            r#"{"a":{"x":0}, "n":2.0}"#,
            r#"{"a":1, "n":2.0,"b":[true]}"#,
        ),
        (
            r#"{"set":{"a":{"b":1},"a.c.d":2,"a.c.e":3}}"#,
            r#"{"a":{"x":0}}"#,
            r#"{"a":{"x":0,"b":1,"c":{"d":2,"e":3}}}"#,
        ),
        (r#"{"set":{"a.b":1}}"#, r#"{"a":null}"#, r#"{"a":{"b":1}}"#),
        (r#"{"set":{"a.b":1}}"#, r#"{"a":"text"}"#, "path_blocked"),
        (
            r#"{"set":{"a.b.c":1,"a.\"d.e\"":2}}"#,
            r#"{"a":{"b.c":0}}"#,
            r#"{"a":{"b.c":1,"d.e":2}}"#,
        ),
        (
            r#"{"rename":{"a":"b","b":"a"}}"#,
            r#"{"a":1.0,"b":"\u0041"}"#,
            r#"{"b":1.0,"a":"\u0041"}"#,
        ),
        (r#"{"rename":{"a":"b"}}"#, r#"{"a":1,"b":2}"#, r#"{"b":1}"#),
        (r#"{"rename":{"a":"a.text"}}"#, r#"{"a":"x"}"#, r#"{"a":{"text":"x"}}"#),
        (r#"{"rename":{"a.b":"b"},"remove":["a"]}"#, r#"{"a":{"b":1,"c":2}}"#, r#"{"b":1}"#),
        (r#"{"remove":["a.b"]}"#, r#"{"a.b":1,"a":{"\u0062":2,"c":3}}"#, r#"{"a":{"c":3}}"#),
    ] {
        assert_eq!(edited(options, event), want, "{options}");
    }
}

#[test]
fn json_in_a_field_is_parsed_as_it_was_written_and_overwrites_nothing() {
    let (parse, merge) = (r#"{"parse_json":["m","m.k"]}"#, r#"{"merge_json":"m"}"#);
    let deep = format!(r#"{{"m":"{}{}"}}"#, "[".repeat(200), "]".repeat(200));
    for (options, event, want) in [
        (parse, r#"{"m":" {\"n\": 1e-5,\"k\":\"[2.0]\"}\n"}"#, r#"{"m":{"n": 1e-5,"k":[2.0]}}"#),
        (parse, r#"{"m":"12"}"#, r#"{"m":"12"}"#),
        (parse, r#"{"m":"{\"a\":1,\"a\":2}"}"#, r#"{"m":"{\"a\":1,\"a\":2}"}"#),
        (parse, r#"{"m":"[\"\ud800\"]"}"#, r#"{"m":"[\"\ud800\"]"}"#),
        (parse, &deep, &deep),
        (r#"{"parse_json":["m"],"require_json":true}"#, r#"{"m":"{"}"#, "malformed_json"),
        (merge, r#"{"m":"{\"a\":1,\"m\":2}"}"#, r#"{"a":1,"m":2}"#),
        (merge, r#"{"m":"{}"}"#, "{}"),
        (merge, r#"{"x":0,"m":"{}"}"#, r#"{"x":0}"#),
        (merge, r#"{"x":0,"m":{"a":1}}"#, r#"{"x":0,"a":1}"#),
        (
            merge,
            r#"{"m":"{\"wh\\u006f\":\"root\",\"m\":2,\"a\":1}","who":"app"}"#,
            r#"{"who":"app","m":2,"a":1,"merge_conflicts":{"wh\u006f":"root"}}"#,
        ),
        (
            merge,
            r#"{"a":0,"m":{"a":1,"merge_conflicts":2}}"#,
            r#"{"a":0,"merge_conflicts":2,"merge_conflicts_":{"a":1}}"#,
        ),
        (merge, r#"{"m":"[1]"}"#, r#"{"m":"[1]"}"#),
        (r#"{"merge_json":"k.m"}"#, r#"{"k":{"m":"{\"a\":1}"}}"#, r#"{"k":{},"a":1}"#),
    ] {
        assert_eq!(edited(options, event), want, "{event}");
    }
}

#[test]
fn a_containers_line_is_unwrapped_and_a_part_of_one_is_rejected() {
    let (plain, merged) = (r#"{"unwrap":true}"#, r#"{"unwrap":true,"merge_json":"message"}"#);
    let part = format!(r#"{{"log":"{}","stream":"stdout"}}"#, "x".repeat(16 << 10));
    for (options, event, want) in [
        (plain, r#"{"log":"a\r\n","stream":"stdout"}"#, r#"{"message":"a","stream":"stdout"}"#),
        (plain, r#"{"log":"C:\\n"}"#, r#"{"message":"C:\\n"}"#),
        (plain, r#"{"log":"a\n","message":1}"#, r#"{"log":"a","message":1}"#),
        (plain, r#"{"message":"a\n"}"#, r#"{"message":"a\n"}"#),
        (plain, &part, "incomplete_line"),
        (
            plain,
            r#"{"log":"end","partial_message":"true","partial_ordinal":"2","partial_last":"true"}"#,
            "incomplete_line",
        ),
        (
            merged,
            r#"{"message":"2026-01-01T00:00:00Z stderr F a b"}"#,
            r#"{"message":"a b","time":"2026-01-01T00:00:00Z","stream":"stderr"}"#,
        ),
        (
            merged,
            r#"{"message":"1 stdout F {\"stream\":true,\"n\":1}"}"#,
            r#"{"time":"1","stream":"stdout","n":1,"merge_conflicts":{"stream":true}}"#,
        ),
        (merged, r#"{"log":"a","_p":"P"}"#, r#"{"message":"a"}"#),
        (merged, r#"{"message":"not a CRI line"}"#, r#"{"message":"not a CRI line"}"#),
        (merged, r#"{"message":"1 stdout P a"}"#, "incomplete_line"),
        (merged, r#"{"message":"a","logtag":"P"}"#, "incomplete_line"),
        (merged, r#"{"message":"1 stdout F the end of a prompt\"}]}"}"#, "incomplete_line"),
    ] {
        assert_eq!(edited(options, event), want, "{event:.80}");
    }
}

#[test]
fn options_that_contradict_each_other_are_refused() {
    for (options, problem) in [
        (r#"{"remove":[".a"]}"#, "not a field's path"),
        (r#"{"remove":["a[0].b"]}"#, "into an array"),
        (r#"{"set":{"a.b":1},"rename":{"x":"a"}}"#, "written twice"),
        (r#"{"rename":{"a":"x","a.b":"y"}}"#, "renamed twice"),
        (r#"{"rename":{"a":"x"},"remove":["a.secret"]}"#, "both removed"),
        (r#"{"rename":{"a":"x"},"remove":["x.secret"]}"#, "both removed"),
        (r#"{"require_json":true}"#, "no field is parsed"),
    ] {
        let refused = testkit::setup(options).start::<Edit>().err().unwrap();
        assert!(refused.problem.contains(problem), "{options}: {refused:?}");
    }
}
