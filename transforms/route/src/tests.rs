use sealpipe_sdk::testkit;

use crate::Route;

fn outputs(options: &str, event: &str) -> Vec<String> {
    let emitted = testkit::module::<Route>(options).apply(event).emitted;
    assert!(emitted.iter().all(|(_, text)| text == event));
    emitted.into_iter().map(|(output, _)| output).collect()
}

#[test]
fn a_condition_holds_when_every_field_passes_its_tests() {
    let event = r#"{ "level":"err\u006fr","n":2.0,"id":9007199254740993,"ok":false,"none":null,
        "tags":["a","b"],"usage":{"in":7},"attributes":{"gen_ai.system":"openai"}}"#
        .replace('\n', "");
    for (condition, want) in [
        (r#"{"level":"error"}"#, true),
        (r#"{"level":"Error"}"#, false),
        (r#"{"level":["warn","error"],"ok":false}"#, true),
        (r#"{"level":"error","ok":true}"#, false),
        (r#"[{"ok":true},{"n":2}]"#, true),
        (r#"{"n":"2.0"}"#, false),
        (r#"{"id":9007199254740992}"#, false),
        (r#"{"id":9007199254740993}"#, true),
        (r#"{"usage.in":{"at_least":7,"below":7.5}}"#, true),
        (r#"{"usage.in":{"below":7}}"#, false),
        (r#"{"level":{"at_least":0}}"#, false),
        (r#"{"attributes.gen_ai.system":{"starts_with":["x","open"],"ends_with":"ai"}}"#, true),
        (r#"{"level":{"contains":"rror"}}"#, true),
        (r#"{"tags":"b"}"#, true),
        (r#"{"tags":{"not":"b"}}"#, false),
        (r#"{"absent":{"not":"b"}}"#, true),
        (r#"{"none":{"exists":false},"absent":{"exists":false},"usage":{"exists":true}}"#, true),
        ("{}", true),
    ] {
        let want = if want { "it" } else { "_unmatched" };
        assert_eq!(
            outputs(&format!(r#"{{"route":{{"it":{condition}}}}}"#), &event),
            [want],
            "{condition}"
        );
    }
}

#[test]
fn an_event_goes_to_every_route_that_it_meets() {
    let options = r#"{"route":{"a":{"a":1},"b":{"b":1}},"reroute_unmatched":false}"#;
    assert_eq!(outputs(options, r#"{"a":1,"b":1}"#), ["a", "b"]);
    assert_eq!(outputs(options, "{}"), [""; 0]);
}

#[test]
fn a_route_that_could_not_mean_what_it_says_is_refused() {
    for (routes, key) in [
        ("{}", "route"),
        (r#"{"_unmatched":{}}"#, "route._unmatched"),
        (r#"{"Errors":{}}"#, "route.Errors"),
        (r#"{"a":".level == 1"}"#, "route.a"),
        (r#"{"a":{".level":1}}"#, "route.a..level"),
        (r#"{"a":{"usage":{"in":1}}}"#, "route.a.usage.in"),
        (r#"{"a":{"n":{"below":"1"}}}"#, "route.a.n.below"),
        (r#"{"a":{"n":[]}}"#, "route.a.n.equals"),
        (r#"{"a":{"n":{}}}"#, "route.a.n"),
    ] {
        let refused = testkit::setup(&format!(r#"{{"route":{routes}}}"#)).start::<Route>().err();
        assert_eq!(refused.unwrap().key, key);
    }
}
