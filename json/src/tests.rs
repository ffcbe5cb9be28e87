use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value as Tree, json};

use super::*;

pub fn tree_of(value: Value<'_>) -> Tree {
    match value.kind() {
        Kind::Array => value.elements().map(tree_of).collect(),
        Kind::Object => {
            value.members().map(|(key, value)| (key.as_str().unwrap(), tree_of(value))).collect()
        }
        Kind::String => value.as_str().unwrap().into(),
        _ => serde_json::from_slice(value.raw()).unwrap(),
    }
}

fn trees() -> impl Strategy<Value = Tree> {
    let text = || "[a-c\"\\\\/\n\u{1}é😀 ]{0,40}";
    let leaf = prop_oneof![
        Just(Tree::Null),
        any::<bool>().prop_map(Tree::from),
        any::<i64>().prop_map(Tree::from),
        (-1e30..1e30).prop_map(Tree::from),
        text().prop_map(Tree::from),
    ];
    leaf.prop_recursive(4, 40, 6, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Tree::from),
            prop::collection::btree_map(text(), inner, 0..6).prop_map(Tree::from_iter),
        ]
    })
}

fn push(text: &[u8]) -> Result<String, &'static str> {
    let mut documents = DocumentBuf::default();
    let pushed = documents.push_with(&mut Indexer::new(3), 64, |out| out.extend_from_slice(text));
    assert_eq!(
        pushed.is_err(),
        documents.view().text.is_empty() && documents.view().nodes.is_empty()
    );
    pushed
        .map(|()| String::from_utf8(documents.view().text.to_vec()).unwrap())
        .map_err(|error| error.problem.code())
}

#[test]
fn only_an_object_within_the_limits_becomes_a_document() {
    for (case, text, want) in [
        ("number text is kept", &br#"{"a":1E5,"b":2.0}"#[..], Ok("{\"a\":1E5,\"b\":2.0}\n")),
        ("line breaks become spaces", b"{\r\n\"a\":1\n}", Ok("{  \"a\":1 }\n")),
        ("at the depth limit", br#"{"a":[[1]]}"#, Ok("{\"a\":[[1]]}\n")),
        ("lone surrogate", br#"{"a":"\ud83d"}"#, Ok("{\"a\":\"\\ud83d\"}\n")),
        ("one key at two depths", br#"{"a":{"a":1}}"#, Ok("{\"a\":{\"a\":1}}\n")),
        ("past the depth limit", br#"{"a":[[[1]]]}"#, Err("too_deep")),
        ("past the size limit", &[b' '; 65], Err("too_large")),
        ("array", b"[1]", Err("not_an_object")),
        ("empty", b"", Err("malformed_json")),
        ("cut short", br#"{"a":1"#, Err("malformed_json")),
        ("two objects", b"{}{}", Err("malformed_json")),
        ("trailing NUL", b"{}\0", Err("malformed_json")),
        ("Latin-1", b"{\"a\":\"\xe9\"}", Err("invalid_utf8")),
        ("repeated key", br#"{"a":1,"b":{"a":1},"a":2}"#, Err("duplicate_key")),
        ("repeated behind an escape", br#"{"x":[{"a":1,"\u0061":2}]}"#, Err("duplicate_key")),
    ] {
        assert_eq!(push(text), want.map(String::from), "{case}");
    }
}

#[test]
fn decoded_offsets_map_back_through_escapes() {
    let text = br#""a\n\ud83d\ude00\ud800\u00e9KEY\"""#;
    let document = Indexer::new(1).parse(text).unwrap();
    let start = document.root().as_str().unwrap().find("KEY").unwrap();
    let mut offsets = document.root().raw_offsets();
    assert_eq!(&text[offsets.of(start)..offsets.of(start + 3)], b"KEY");
}

#[test]
fn an_edit_inside_a_replaced_value_is_dropped() {
    let text = br#"{"a":{"b":1},"c":2}"#;
    let document = Indexer::new(2).parse(text).unwrap();
    let (mut editor, mut out, a) =
        (Editor::default(), Vec::new(), document.root().get("a").unwrap());
    editor.set(a, "b", b"7");
    editor.set(a, "new", b"8");
    editor.replace(a, b"null");
    editor.write(text, document.root(), &mut out);
    assert_eq!(out, br#"{"a":null,"c":2}"#);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn the_index_reads_what_serde_wrote(tree in trees(), pretty: bool) {
        let text = if pretty { format!("{tree:#}") } else { tree.to_string() };
        let document = Indexer::new(128).parse(text.as_bytes()).unwrap();
        prop_assert_eq!(document.facts.duplicate_key, None);
        prop_assert_eq!(tree_of(document.root()), tree);
    }

    #[test]
    fn damaged_text_is_judged_as_serde_judges_it(
        tree in trees(),
        at: prop::sample::Index,
        byte in prop::sample::select(&b"\"\\{}[],:0-+.eu \t\n\0\x7f\xff"[..]),
        cut: bool,
    ) {
        let mut text = tree.to_string().into_bytes();
        let at = at.index(text.len());
        text[at] = byte;
        text.truncate(if cut { at + 1 } else { text.len() });
        let valid = str::from_utf8(&text).is_ok_and(|text| serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok());
        prop_assert_eq!(Indexer::new(128).parse(&text).is_ok(), valid);
    }

    #[test]
    fn a_spliced_document_is_judged_and_indexed_as_a_new_one(
        tree in trees(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..3usize, 0..3usize, prop::sample::select(
            &["", "7", "\"x\"", "a", "\\", "\\/", "\"", " ", "\n", "[]", "1,2", "\",\"k\":\"", "\u{e9}"][..],
        )), 1..4),
    ) {
        let (mut indexer, mut old) = (Indexer::new(128), DocumentBuf::default());
        let text = json!({"k": tree, "l": "m"}).to_string();
        old.push_with(&mut indexer, usize::MAX, |out| out.extend(text.as_bytes())).unwrap();
        let mut splices: Vec<Splice<'_>> = Vec::from_iter(edits.iter().map(|(node, head, tail, text)| {
            let span = old.view().root(0).at(node.index(old.view().nodes.len())).span();
            let start = (span.start + head).min(span.end);
            (start..span.end.saturating_sub(*tail).max(start), text.as_bytes())
        }));
        splices.sort_by_key(|(span, _)| (span.start, span.end));
        splices.dedup_by(|next, last| next.0.start < last.0.end);
        let (mut patched, mut fresh) = (old.clone(), old.clone());
        let got = patched.push_spliced(&mut indexer, usize::MAX, (old.view(), 0), &splices);
        let want = fresh.push_with(&mut indexer, usize::MAX, |out| splice::write(text.as_bytes(), 0..text.len(), &splices, out));
        prop_assert_eq!(got, want);
        prop_assert_eq!((patched.view().text, patched.view().nodes), (fresh.view().text, fresh.view().nodes));
    }

    #[test]
    fn text_is_escaped_as_serde_escapes_it(text in "([a-c !#\\]é😀\"\\\\]{0,50}[\n\t\u{1}\u{1f}]?){0,4}") {
        let mut out = Vec::new();
        write_string(&mut out, &text);
        prop_assert_eq!(String::from_utf8(out).unwrap(), json!(text).to_string());
    }

    #[test]
    fn a_repeated_key_is_found_among_any_others(keys in prop::collection::vec("[a-z]{0,2}", 0..80)) {
        let members: Vec<_> = keys.iter().map(|key| format!(r#""{key}":{{"{key}":0,"-":0}}"#)).collect();
        let text = format!("{{{}}}", members.join(","));
        let distinct = keys.iter().collect::<std::collections::BTreeSet<_>>().len() == keys.len();
        prop_assert_eq!(Indexer::new(2).parse(text.as_bytes()).unwrap().facts.duplicate_key.is_none(), distinct);
    }

    #[test]
    fn any_removals_and_insertions_leave_the_right_json(drop in prop::collection::vec(any::<bool>(), 0..6), added in 0..3) {
        let build = |keep: &dyn Fn(usize) -> bool| {
            let kept = || (0..drop.len()).filter(|&n| keep(n));
            json!({"list": kept().collect::<Tree>(), "map": kept().map(|n| (n.to_string(), n)).collect::<Tree>()})
        };
        let (text, mut want) = (format!("{:#}", build(&|_| true)), build(&|n| !drop[n]));
        let document = Indexer::new(2).parse(text.as_bytes()).unwrap();
        let (list, map) = (document.root().get("list").unwrap(), document.root().get("map").unwrap());
        let (mut editor, mut out) = (Editor::default(), Vec::new());
        for ((element, (_, value)), _) in list.elements().zip(map.members()).zip(&drop).filter(|(_, drop)| **drop) {
            editor.remove(map, value);
            editor.remove(list, element);
        }
        for n in 0..added {
            editor.set(map, &format!("new\"{n}"), b"true");
            want["map"][format!("new\"{n}")] = true.into();
        }
        editor.write(text.as_bytes(), document.root(), &mut out);
        prop_assert_eq!(serde_json::from_slice::<Tree>(&out).unwrap(), want);
    }
}
