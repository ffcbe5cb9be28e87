use sealpipe_policy::{Manifest, Role};

use crate::support::{COMPONENT, manifest, manifest_section, module, outcome, section};

#[test]
fn omitted_fields_mean_no_state_and_no_privileges() {
    let manifest = Manifest::of(&module("geo-ip", "1.2.3", "")).unwrap();
    assert_eq!(
        (manifest.name.as_str(), manifest.role, manifest.state_version),
        ("geo-ip", Role::Redacts, 0)
    );
    assert!(manifest.capabilities.is_empty() && manifest.keys.is_empty());
}

#[test]
fn a_module_has_one_valid_manifest_at_its_top_level() {
    let own = manifest_section(&manifest("a", "1.0.0", ""));
    let core = [b"\0asm\x01\0\0\0", &own[..]].concat();
    let whole = module("a", "1.0.0", "");
    let nested = [section(1, &core), section(4, &whole)].concat();
    for (case, wasm, want) in [
        ("beside nested ones", [COMPONENT, &nested, &own].concat(), "ok"),
        ("only nested", [COMPONENT, &nested].concat(), "bad_manifest"),
        ("two", [COMPONENT, &own, &own].concat(), "bad_manifest"),
        ("none", COMPONENT.to_vec(), "bad_manifest"),
        ("a core module", core.clone(), "bad_manifest"),
        ("empty file", Vec::new(), "bad_manifest"),
        ("truncated", whole[..whole.len() - 1].to_vec(), "bad_manifest"),
        ("unknown field", module("a", "1.0.0", "network = true"), "bad_manifest"),
        ("short version", module("a", "1.0", ""), "bad_manifest"),
        ("path as name", module("../a", "1.0.0", ""), "bad_manifest"),
        ("dots as name", module("..", "1.0.0", ""), "bad_manifest"),
        ("empty name", module("", "1.0.0", ""), "bad_manifest"),
        ("long name", module(&"a".repeat(65), "1.0.0", ""), "bad_manifest"),
        ("path as key", module("a", "1.0.0", "keys = ['a/b']"), "bad_manifest"),
        ("huge", module("a", "1.0.0", &"\n".repeat(70_000)), "bad_manifest"),
    ] {
        assert_eq!(outcome(&Manifest::of(&wasm)), want, "{case}");
    }
}

#[test]
fn a_manifest_cannot_put_control_characters_in_a_message() {
    let refusal = Manifest::of(&module("a", "1.0.0", r#""\u001b[2J" = 1"#)).unwrap_err();
    assert!(refusal.to_string().contains(r"\u{1b}[2J"), "{refusal}");
}
