use sealpipe_policy::{Digest, Trust, VerifiedModule, VersionHistory};

use crate::support::{Folder, module, outcome};

fn admitted(name: &str, version: &str) -> VerifiedModule {
    let wasm = module(name, version, "").leak();
    Trust::default().admit_builtin(wasm, Digest::of(wasm)).unwrap()
}

#[test]
fn a_version_below_one_that_has_run_is_refused_after_a_restart() {
    let folder = Folder::new();
    let data_dir = folder.path("data");
    VersionHistory::new(&data_dir).check(&admitted("a", "9.0.0")).unwrap();
    assert!(!data_dir.exists(), "a check writes nothing");
    VersionHistory::new(&data_dir).record([&admitted("a", "1.10.0+b")]).unwrap();
    for (name, version, want) in [
        ("a", "1.10.0+a", "ok"),
        ("a", "2.0.0", "ok"),
        ("a", "1.9.0", "downgrade"),
        ("a", "1.10.0-rc.1", "downgrade"),
        ("b", "0.1.0", "ok"),
    ] {
        let checked = VersionHistory::new(&data_dir).check(&admitted(name, version));
        assert_eq!(outcome(&checked), want, "{name} {version}");
    }
}

#[test]
fn a_pin_allows_a_rollback_only_while_it_stands() {
    let folder = Folder::new();
    let history = VersionHistory::new(&folder.path("data"));
    history.record([&admitted("a", "2.0.0")]).unwrap();
    let old = module("a", "1.0.0", "");
    let trust = folder.trust(&format!("modules.rules.a.pins = ['{}']", Digest::of(&old)));
    let pinned = trust.admit_builtin(old.clone().leak(), Digest::of(&old)).unwrap();
    history.check(&pinned).unwrap();
    history.record([&pinned]).unwrap();
    assert_eq!(outcome(&history.check(&admitted("a", "1.0.0"))), "downgrade");
}

#[test]
fn a_config_with_two_versions_of_a_module_can_restart() {
    let folder = Folder::new();
    let history = VersionHistory::new(&folder.path("data"));
    history.record([&admitted("a", "2.0.0"), &admitted("a", "1.0.0")]).unwrap();
    assert_eq!(outcome(&history.check(&admitted("a", "1.0.0"))), "ok");
    assert_eq!(outcome(&history.check(&admitted("a", "0.9.0"))), "downgrade");
}

#[test]
fn a_damaged_record_is_not_taken_for_an_empty_one() {
    let folder = Folder::new();
    let history = VersionHistory::new(&folder.path(""));
    for text in ["", "{}", r#"{"format":1,"modules":{"a":"2"#, r#"{"format":2}"#] {
        folder.write("module-versions.json", text);
        assert_eq!(outcome(&history.check(&admitted("a", "1.0.0"))), "bad_history", "{text}");
        assert_eq!(outcome(&history.record([&admitted("a", "1.0.0")])), "bad_history", "{text}");
    }
}
