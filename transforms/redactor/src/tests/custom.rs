use super::*;

fn with_rules(file: &str) -> Result<Harness<Redactor>, ConfigError> {
    testkit::setup(r#"{"rules": "my.toml"}"#).file("rules", "my.toml", file).start()
}

#[test]
fn users_add_rules_and_exceptions() {
    for (rule, event, want) in [
        (
            "names = ['customerName', '*_dob']",
            r#"{"customer-name":"a","x.userDob":1,"name":"b"}"#,
            r#"{"customer-name":"█","x.userDob":"█","name":"b"}"#,
        ),
        (
            "paths = ['user.*.city']\naction = 'remove'",
            r#"{"user":{"a":[{"city":1,"b":2}]},"user.b.0.city":3,"city":4}"#,
            r#"{"user":{"a":[{"b":2}]},"city":4}"#,
        ),
        (
            "paths = ['a.value']",
            r#"{"a":{"name":"b","value":1}}"#,
            r#"{"a":{"name":"b","value":"█"}}"#,
        ),
        (
            "paths = ['**.a.b']",
            r#"{"a":{"b":1},"x":{"a":"{\"b\":\"c\"}","b":2}}"#,
            r#"{"a":{"b":"█"},"x":{"a":"{\"b\":\"█\"}","b":2}}"#,
        ),
        (
            "pattern = 'EMP-[0-9]+'\naction = 'pseudonym'",
            r#"{"a":"by EMP-12."}"#,
            r#"{"a":"by @."}"#,
        ),
        ("pattern = ' ?EMP-[0-9]+'\naction = 'remove'", r#"{"a":"by EMP-12."}"#, r#"{"a":"by."}"#),
        (
            "paths = ['debug']\naction = 'keep'",
            r#"{"debug":{"password":"a","b":"sk-§"},"password":"a"}"#,
            r#"{"debug":{"password":"a","b":"sk-§"},"password":"█"}"#,
        ),
        (
            "names = ['prompt']\naction = 'keep'\nfrom = ['content']",
            r#"{"prompt":"use sk-§"}"#,
            r#"{"prompt":"use █"}"#,
        ),
        (
            "pattern = 'sk-demo-[A-Za-z0-9]+'\naction = 'keep'",
            r#"{"a":"sk-demo-§ sk-§"}"#,
            r#"{"a":"sk-demo-§ █"}"#,
        ),
    ] {
        let file = format!("\u{feff}[[rule]]\r\nid = 'mine'\r\n{rule}");
        assert_eq!(sketch(&mut with_rules(&file).unwrap(), event), want, "{rule}");
    }
}

#[test]
fn a_pseudonym_joins_across_events_and_rules() {
    let mut redactor = redactor(
        r#"{"actions": {"email": "pseudonym"}, "rule": [{"id": "u", "names": ["user"], "action": "pseudonym"}]}"#,
    );
    let field = redactor.apply(r#"{"user":"a@example.com"}"#).text;
    assert!(field.starts_with(r#"{"user":"<pseudonym:1:"#), "{field}");
    assert_eq!(redactor.apply(r#"{"from":"a@example.com"}"#).text, field.replace("user", "from"));
    assert_ne!(redactor.apply(r#"{"user":"b@example.com"}"#).text, field);
}

#[test]
fn a_faulty_rule_is_refused_with_its_place() {
    for (rule, want) in [
        ("name = 'a'", "my.toml:3: unknown field `name`"),
        ("", "rule `mine` in my.toml: it picks nothing"),
        ("pattern = '('", "unclosed group"),
        ("pattern = '<<gone>>'", "the term `gone` is not defined"),
        ("pattern = 'a'\nnames = ['b']", "picks no field"),
        ("paths = ['a[0]']", "`a[0]` is not a name"),
        ("names = ['a']\ninside = ['nowhere']", "no rule opens or marks the scope `nowhere`"),
        ("names = ['a']\naction = 'keep'\nfrom = ['emial']", "no rule or class is named `emial`"),
        ("names = ['a']\n[[rule]]\nid = 'jwt'\nnames = ['b']", "another rule has this id"),
    ] {
        let error = with_rules(&format!("[[rule]]\nid = 'mine'\n{rule}")).err().unwrap();
        assert!(error.key == "rules" && error.problem.contains(want), "{rule}: {error:?}");
    }
    let error = testkit::setup(r#"{"enable": ["mail"]}"#).start::<Redactor>().err().unwrap();
    assert!(error.fix.unwrap().contains("email, iban"));
}

#[test]
fn each_hit_is_counted_and_explained_without_its_secret() {
    let event = r#"{"a":[0,{"password":"§"}],"sk-§":{"b":"{\"c\":[\"hf_§\"]}"},"thinking":"§","prompt":"§"}"#;
    let applied = redactor(r#"{"explain": true}"#).apply(&event.replace('§', RANDOM));
    let want = [
        ("secrets_masked", "secret-name.scalar", "secret", "mask", "a[1].password"),
        ("secrets_masked", "sk-key", "secret", "mask", "<redacted>"),
        ("secrets_masked", "hugging-face", "secret", "mask", "<redacted>.b.c[0]"),
        ("reasoning_masked", "reasoning.field", "reasoning", "mask", "thinking"),
        ("content_digested", "content.value", "content", "digest", "prompt"),
    ];
    assert_eq!(applied.counts, want.map(|(name, rule, ..)| (name, rule.to_owned(), 1)));
    let record = |(_, rule, class, action, path)| {
        let json =
            format!(r#"{{"rule":"{rule}","class":"{class}","action":"{action}","path":"{path}"}}"#);
        ("explain".to_owned(), json)
    };
    assert_eq!(applied.emitted, want.map(record));
}
