use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sealpipe_json::{DocumentBuf, Indexer};

use super::*;

fn patterns(with_keywords: bool) -> PatternSet {
    let pattern = |regex: &str, text: &str, starts_word| Pattern {
        regex: regex.into(),
        keywords: Vec::from_iter(with_keywords.then(|| Keyword { text: text.into(), starts_word })),
    };
    let list = [
        pattern(r"(?:^|[^a-zA-Z0-9])((?i-u:sk-)[a-z]+)", "sk-", true),
        pattern(r"(?i-u)sk-s[a-z]", "SK-S", false),
        pattern("é\"[a-z]", "é\"", false),
    ];
    PatternSet::new(&list).unwrap()
}

fn scan(set: &PatternSet, events: &[String]) -> Vec<(usize, usize, Vec<Match>)> {
    let (mut batch, mut found) = (DocumentBuf::default(), Vec::new());
    for event in events {
        batch
            .push_with(&mut Indexer::new(4), usize::MAX, |text| text.extend(event.as_bytes()))
            .unwrap();
    }
    set.scan(batch.view(), &mut Scratch::default(), |event, node, matches| {
        found.push((event, node, matches))
    });
    found
}

#[test]
fn a_match_is_narrowed_to_its_groups_in_the_decoded_text() {
    let found = scan(&patterns(true), &[r#"{"sk-key":"risk-based","b":"x\nsk-a sk-b"}"#.into()]);
    assert_eq!(
        found,
        [(0, 4, vec![Match { pattern: 0, span: 2..6 }, Match { pattern: 0, span: 7..11 }])]
    );
}

#[test]
fn a_bad_pattern_is_named() {
    let list = [Pattern::default(), Pattern { regex: "(".into(), keywords: vec![] }];
    let bad = PatternSet::new(&list).err().unwrap();
    assert!(bad.pattern == 1 && bad.problem.contains("unclosed group"), "{bad:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..ProptestConfig::default() })]

    #[test]
    fn keywords_never_change_what_is_found(
        texts in prop::collection::vec(r#"(sk-|SK-|s|x| |\\n|\\\\|\\"|é|\\u00E9|\\u0073|\\ud800){0,9}"#, 1..9),
    ) {
        let events: Vec<_> = texts.chunks(2).map(|pair| format!(r#"{{"{}":["{}"]}}"#, pair[0], pair.join("\",\""))).collect();
        prop_assert_eq!(scan(&patterns(true), &events), scan(&patterns(false), &events));
    }
}
