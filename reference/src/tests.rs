use schemars::JsonSchema;
use serde_json::{Map, json};

use crate::{Tables, describe, hoist_definitions};

#[derive(JsonSchema)]
#[expect(dead_code)]
struct Options {
    /// Where to [listen](sources/x.md#ports), or a | b. Default: any port.
    port: Option<u16>,
    /// See [keys](signing.md).
    /// Required.
    key: Option<String>,
    /// More of the same.
    nested: Option<Vec<Options>>,
    bare: Option<Mode>,
}

#[derive(JsonSchema)]
#[expect(dead_code)]
enum Mode {
    Fast,
    Slow,
}

fn tables() -> Tables {
    Tables::new([(&"sources.x".to_owned(), &describe::<Options>())])
}

#[test]
fn a_table_is_filled_from_doc_comments_and_filling_it_again_changes_nothing() {
    let page = "a\n<!-- options: sources.x except nested -->\nold\n<!-- /options -->\nb";
    let want = "a\n<!-- options: sources.x except nested -->\n\
        | Option | Type | Default | Meaning |\n|---|---|---|---|\n\
        | `key` | string | required | See [keys](../signing.md) |\n\
        | `bare` | `\"Fast\"`, `\"Slow\"` | | |\n\
        | `port` | integer | any port | Where to [listen](#ports), or a \\| b |\n\
        <!-- /options -->\nb";
    for text in [page, want] {
        assert_eq!(tables().fill("sources/x.md", text).unwrap(), want);
    }
    assert_eq!(tables().without_doc_comment().collect::<Vec<_>>(), ["sources.x.bare"]);
}

#[test]
fn a_wrong_marker_is_refused_and_never_swallows_the_page() {
    for (page, want) in [
        ("<!-- options: sources.y -->\n<!-- /options -->", "has no options"),
        ("<!-- options: sources.x only prot -->\n<!-- /options -->", "no option `sources.x.prot`"),
        (
            "<!-- options: sources.x -->\ntext\n<!-- options: sources.x -->\n<!-- /options -->",
            "has no `<!--",
        ),
    ] {
        let error = tables().fill("x.md", page).unwrap_err();
        assert!(error.contains(want), "{error}");
    }
}

#[test]
fn a_type_that_holds_itself_is_still_found_inside_a_larger_schema() {
    let mut definitions = Map::new();
    let part = hoist_definitions("x", describe::<Options>(), &mut definitions);
    assert_eq!(part["properties"]["nested"]["items"], json!({"$ref": "#/definitions/x.Options"}));
    assert!(definitions["x.Options"]["properties"]["port"].is_object());
}
