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

fn at_keywords(regex: &str, keywords: &[&str]) -> PatternSet {
    let keyword = |text: &&str| Keyword { text: text.to_string(), starts_word: true };
    let keywords = keywords.iter().map(keyword).collect();
    PatternSet::new(&[Pattern { regex: format!(r"\G{regex}"), keywords }]).unwrap()
}

#[test]
fn a_pattern_can_be_tried_only_where_a_keyword_starts() {
    let set = at_keywords(r"(?:id=([a-z]+);|[0-9]{3})", &["id=", "000"]);
    for (value, want) in [
        (r#""id=ab; grid=cd; id=e;""#, vec![3..5, 19..20]),
        (r#""é%20id=ab; \\nid=c;""#, vec![8..10, 17..18]),
        (r#""id=ab""#, vec![]),
        (r#""a1234 %2C567 \u00a0890""#, vec![9..12, 15..18]),
        ("[1.234,-987,654]", vec![1..4, 0..3]),
    ] {
        let found = scan(&set, &[format!(r#"{{"id=key;":{value}}}"#)]);
        let spans = found.into_iter().flat_map(|(_, _, matches)| matches).map(|found| found.span);
        assert_eq!(Vec::from_iter(spans), want, "{value}");
    }
}

#[test]
fn a_match_is_still_found_after_keywords_that_each_fail_late() {
    let text = format!("{} a-b.", "a-".repeat(500_000));
    let found = at_keywords(r"a-[a-z-]*\.", &["a-"]).find(text.as_bytes(), &mut Scratch::default());
    assert_eq!(found, [Match { pattern: 0, span: 1_000_001..1_000_005 }]);
}

#[test]
fn a_bad_pattern_is_named() {
    let list = [Pattern::default(), Pattern { regex: "(".into(), keywords: vec![] }];
    let bad = PatternSet::new(&list).err().unwrap();
    assert!(bad.pattern == 1 && bad.problem.contains("unclosed group"), "{bad:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn every_keyword_is_found_at_any_offset(
        keywords in prop::collection::vec("[a-cA-C_7é]{1,4}[a-c]{0,6}", 1..60),
        text in "[a-cA-C_7é ]{0,200}",
    ) {
        let pattern = |text: &String| Pattern {
            regex: format!(r"\G(?i-u:{})", text.replace('é', "(?u-i:é)")),
            keywords: vec![Keyword { text: text.clone(), starts_word: false }],
        };
        let set = PatternSet::new(&Vec::from_iter(keywords.iter().map(pattern))).unwrap();
        let found = set.find(text.as_bytes(), &mut Scratch::default());
        for (index, keyword) in keywords.iter().enumerate() {
            let got = found.iter().filter(|found| found.pattern == index).count();
            prop_assert_eq!(got, text.to_ascii_lowercase().matches(&keyword.to_ascii_lowercase()).count());
        }
    }

    #[test]
    fn keywords_never_change_what_is_found(
        texts in prop::collection::vec(r#"(sk-|SK-|s|x| |\\n|\\\\|\\"|é|\\u00E9|\\u0073|\\ud800){0,9}"#, 1..9),
    ) {
        let events: Vec<_> = texts.chunks(2).map(|pair| format!(r#"{{"{}":["{}"]}}"#, pair[0], pair.join("\",\""))).collect();
        prop_assert_eq!(scan(&patterns(true), &events), scan(&patterns(false), &events));
    }
}
