use sealpipe_sdk::{Event, Reason, Transform, Verdict};
use serde::Deserialize;

/// The options that a pipeline's config gives this module.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Watchlist {
    field: String,
    values: Vec<String>,
}

impl Transform for Watchlist {
    fn apply(&mut self, event: &mut Event<'_>) -> Verdict {
        let root = event.root();
        let Some(value) = root.get(&self.field) else {
            // A reason is stored in the clear, so it never quotes the event.
            let message = format!("`{}` is missing", self.field);
            return Verdict::Reject(Reason::new("missing_field", message));
        };
        if self.values.iter().any(|watched| value.is(watched)) {
            event.edit().set(root, "watched", b"true");
        }
        Verdict::Keep
    }
}

sealpipe_sdk::export!(Watchlist);

#[test]
fn only_a_watched_value_is_marked() {
    let options = r#"{"field": "tool", "values": ["shell"]}"#;
    let mut module = sealpipe_sdk::testkit::module::<Watchlist>(options);
    assert_eq!(module.apply(r#"{"tool":"shell"}"#).text, r#"{"tool":"shell","watched":true}"#);
    assert_eq!(module.apply(r#"{"tool":"search"}"#).text, r#"{"tool":"search"}"#);
    assert!(matches!(module.apply("{}").verdict, Verdict::Reject(_)));
}
