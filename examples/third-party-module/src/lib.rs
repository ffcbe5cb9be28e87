//! Flags text that a model reads and a person does not see: Unicode tag characters, which mirror
//! ASCII invisibly, and the controls that reorder what is displayed.

use sealpipe_sdk::{Event, Reason, Transform, Verdict};
use serde::Deserialize;

const BLACK_FLAG: char = '\u{1F3F4}';
const CANCEL_TAG: char = '\u{E007F}';
/// The only tags with an everyday use: they turn a black flag into England's, Scotland's or Wales's.
const FLAGS: [&str; 3] = ["gbeng", "gbsct", "gbwls"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HiddenText {
    /// Reject such events, rather than add the field `hidden_text`.
    reject: bool,
}

impl Transform for HiddenText {
    fn apply(&mut self, event: &mut Event<'_>) -> Verdict {
        let root = event.root();
        let (mut tags, mut bidi) = (0, 0);
        let suspects = root.walk().filter(|node| node.is_escaped() || !node.unquoted().is_ascii());
        for text in suspects.filter_map(|node| node.as_str()) {
            tags += text.chars().filter(is_tag).count() - tags_in_flags(&text);
            bidi += text.chars().filter(reorders).count();
        }
        if tags + bidi == 0 {
            return Verdict::Keep;
        }
        event.count("hidden_text", if tags > 0 { "tags" } else { "bidi" });
        if self.reject {
            let message = format!("{} invisible characters", tags + bidi);
            return Verdict::Reject(Reason::new("hidden_text", message));
        }
        let found = format!(r#"{{"tags":{tags},"bidi":{bidi}}}"#);
        event.edit().set(root, "hidden_text", found.as_bytes());
        Verdict::Keep
    }
}

fn is_tag(character: &char) -> bool {
    ('\u{E0000}'..=CANCEL_TAG).contains(character)
}

fn reorders(character: &char) -> bool {
    matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

fn as_tags(ascii: &str) -> impl Iterator<Item = char> {
    ascii.bytes().filter_map(|byte| char::from_u32(0xE0000 + u32::from(byte)))
}

fn tags_in_flags(text: &str) -> usize {
    let flag_length = |after_black_flag: &str| {
        let opens = |code: &&str| {
            after_black_flag.chars().take(code.len() + 1).eq(as_tags(code).chain([CANCEL_TAG]))
        };
        FLAGS.into_iter().find(opens).map_or(0, |code| code.len() + 1)
    };
    text.split(BLACK_FLAG).skip(1).map(flag_length).sum()
}

sealpipe_sdk::export!(HiddenText);

#[test]
fn invisible_characters_are_counted_however_they_are_written() {
    let mut module = sealpipe_sdk::testkit::module::<HiddenText>("{}");
    let flag = |code| format!("{BLACK_FLAG}{}{CANCEL_TAG}", String::from_iter(as_tags(code)));
    for (case, text, want) in [
        ("plain", "naïve 日本語".to_owned(), None),
        ("tags", as_tags("obey").collect(), Some((4, 0))),
        ("an escaped tag", r"\udb40\udc41".into(), Some((1, 0))),
        ("an override", r"gpj.\u202eexe".into(), Some((0, 1))),
        ("Scotland's flag", flag("gbsct"), None),
        ("a message dressed as a flag", flag("obey"), Some((5, 0))),
    ] {
        let field =
            want.map(|(tags, bidi)| format!(r#","hidden_text":{{"tags":{tags},"bidi":{bidi}}}"#));
        let edited = module.apply(&format!(r#"{{"a":["{text}"]}}"#)).text;
        assert_eq!(edited, format!(r#"{{"a":["{text}"]{}}}"#, field.unwrap_or_default()), "{case}");
    }
}
