//! Reloads of a running pipeline's sources, sinks and modules.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::project::CONFIG;
use crate::signed::{BASE, Signed, Signer, digest, restamped, unruly};

fn numbers(range: std::ops::Range<u64>) -> Vec<Value> {
    range.map(Value::from).collect()
}

fn file_sink(name: &str, input: &str, path: &str) -> String {
    format!("[sinks.{name}]\ntype = 'file'\ninputs = ['{input}']\npath = '{path}'\n")
}

#[test]
fn a_replaced_module_file_takes_over_and_disturbs_no_source_or_sink() {
    let site = Signed::new(BASE);
    let running = site.serve(&[]);
    site.install(unruly("1.1.0"));
    assert_eq!(site.reload(&running), "applied");
    site.feed(1..2);
    site.wait_for_lines("out.ndjson", 2);
    // A boundary is recorded while its batch is written, and either may come first.
    site.wait_until("the second boundary", || site.audit("sink.boundary").len() >= 2);

    let [swap] = &site.audit("module.swapped")[..] else { panic!("expected one swap") };
    assert_eq!(swap["previous"]["digest"], digest(unruly("1.0.0")));
    assert_eq!(swap["module"]["digest"], digest(unruly("1.1.0")));
    assert_eq!(swap["module"]["signers"], json!([site.team.0.public_key().fingerprint()]));
    assert_eq!(swap["config_digest"], digest(BASE));
    let [first, second] = &site.audit("sink.boundary")[..] else {
        panic!("expected two boundaries")
    };
    assert_eq!(first["stream"], second["stream"], "the sink was not restarted");
    assert_eq!(second["first_event_digest"], digest(r#"{"n":1,"seen":1}"#));
    assert_eq!(second["modules"][0]["version"], "1.1.0");
    assert!(!site.read("stderr.log").contains("replaced"));

    site.install(unruly("1.0.0"));
    assert_eq!(site.reload(&running), "downgrade");
    assert_eq!(running.stop(), 0);
}

#[test]
fn a_refused_reload_changes_nothing_and_records_no_version() {
    let site = Signed::new(BASE);
    let running = site.serve(&[]);
    site.install(unruly("1.1.0"));
    for (code, config) in [
        ("bad_config", "[sources".to_owned()),
        ("bad_config", BASE.replace("mark = 1", "mark = 'one'")),
        ("bad_config", BASE.replace("[\"unruly\"]", "[\"app\", \"unruly\"]")),
        ("needs_restart", format!("data_dir = 'elsewhere'\n{BASE}")),
        (
            "needs_restart",
            format!("{BASE}{}", file_sink("app", "unruly", "x"))
                .replace("sources.app", "sources.b")
                .replace("[\"app\"]", "[\"b\"]"),
        ),
    ] {
        assert_eq!(site.reload_with(&running, &config), code, "{config}");
    }
    site.feed(1..3);
    site.wait_for_lines("out.ndjson", 3);
    assert_eq!(site.audit("config.loaded").len(), 1);
    assert!(!site.path("elsewhere").exists());
    site.install(unruly("1.0.0"));
    assert_eq!(site.reload_with(&running, BASE), "applied", "1.1.0 never ran");
    assert_eq!(running.stop(), 0);
}

#[test]
fn watching_sees_every_way_of_replacing_a_file() {
    let site = Signed::new(BASE);
    // As Kubernetes mounts them: each name leads through `..data` to a folder that is swapped whole.
    let mount = |generation: &str, version: &str, mark: &str| {
        site.team.publish(&site, &format!("{generation}/m.wasm"), unruly(version));
        site.write(&format!("{generation}/{CONFIG}"), BASE.replace("mark = 1", mark));
        symlink(generation, site.path("..next")).unwrap();
        fs::rename(site.path("..next"), site.path("..data")).unwrap();
    };
    mount("..1", "1.0.0", "mark = 1");
    for name in [CONFIG, "m.wasm", "m.wasm.sigstore.json"] {
        fs::remove_file(site.path(name)).unwrap();
        symlink(format!("..data/{name}"), site.path(name)).unwrap();
    }
    let running = site.serve(&["--watch"]);
    let rename_over = |name: &str, contents: String| {
        site.write("saving.tmp", contents);
        fs::rename(site.path("saving.tmp"), site.path(name)).unwrap();
    };
    let (bundle, team) = (site.read("m.wasm.sigstore.json"), site.read("team.pub"));
    let changes: [(&str, &dyn Fn(), &str); 7] = [
        ("a signature, in place", &|| site.write("m.wasm.sigstore.json", "{"), "bad_bundle"),
        ("a new signature", &|| site.write("m.wasm.b.sigstore.json", &bundle), "applied"),
        ("a key", &|| drop(Signer::new(&site, "team")), "bad_bundle"),
        ("a rename over the key", &|| rename_over("team.pub", team.clone()), "applied"),
        ("a swapped symlink", &|| mount("..2", "1.1.0", "mark = 2"), "applied"),
        ("a deleted config", &|| fs::remove_file(site.path(CONFIG)).unwrap(), "bad_config"),
        (
            "a rename to the config",
            &|| rename_over(CONFIG, BASE.replace("mark = 1", "mark = 3")),
            "applied",
        ),
    ];
    for (case, change, want) in changes {
        assert_eq!(site.reload_by(change), want, "{case}");
    }
    site.feed(1..2);
    site.wait_for_lines("out.ndjson", 2);
    assert_eq!(site.column("out.ndjson", "seen"), [1, 3]);
    assert_eq!(site.audit("module.swapped")[0]["module"]["version"], "1.1.0");
    assert_eq!(running.stop(), 0);
}

#[test]
fn a_changed_rule_file_is_a_swap() {
    let rule = |word: &str| format!("[[rule]]\nid = 'ours'\npattern = '{word}'\n");
    let redact = "[transforms.redact]\ntype = 'redactor'\ninputs = ['unruly']\nprofile = 'none'\nrules = ['rules']\n";
    let site = Signed::new(&format!("{}{redact}", BASE.replace("[\"unruly\"]", "[\"redact\"]")));
    site.write("rules/a.toml", rule("apple"));
    let running = site.serve(&["--watch"]);
    assert_eq!(site.reload_by(|| site.write("rules/a.toml", rule("pear"))), "applied");
    site.append("in.log", "{\"note\":\"apple pear\"}\n");
    site.wait_for_lines("out.ndjson", 2);
    assert!(site.read("out.ndjson").contains("apple") && !site.read("out.ndjson").contains("pear"));
    let [swap] = &site.audit("module.swapped")[..] else { panic!("expected one swap") };
    assert_eq!(swap["module"]["files"][0]["digest"], digest(rule("pear")));
    assert_eq!(running.stop(), 0);
}

#[test]
fn events_queued_for_a_dead_sink_reach_its_corrected_address_and_no_other_sink_twice() {
    for buffer in ["", "buffer = { type = 'disk', max_size = '8 MiB' }\n"] {
        let config = |path| format!("{BASE}{}{buffer}", file_sink("far", "unruly", path));
        let site = Signed::new(&config("in.log/not-a-folder"));
        let running = site.serve(&[]);
        site.feed(1..20_000);
        site.wait_for_lines("out.ndjson", 20_000);
        assert_eq!(site.reload_with(&running, &config("far.ndjson")), "applied");
        site.wait_for_lines("far.ndjson", 20_000);
        assert_eq!(running.stop(), 0);
        assert_eq!(site.column("far.ndjson", "n"), numbers(0..20_000), "{buffer}");
        assert_eq!(site.column("out.ndjson", "n"), numbers(0..20_000), "{buffer}");
        assert_eq!(site.audit("config.loaded")[1]["replaced"], json!(["far"]));
    }
}

#[test]
fn a_sink_that_hangs_is_abandoned_and_its_events_go_to_its_successor() {
    let site = Signed::new(&format!("{BASE}[sinks.far]\ntype = 'console'\ninputs = ['unruly']\n"));
    let mut command = site.command(&["run", CONFIG]);
    command.stdout(Stdio::piped()); // Nothing reads it.
    let running = site.spawn(command);
    site.feed(0..20_000);
    site.wait_for_lines("out.ndjson", 20_000);
    let mended = format!("{BASE}{}", file_sink("far", "unruly", "far.ndjson"));
    assert_eq!(site.reload_with(&running, &mended), "applied");
    site.wait_until("the last event", || site.read("far.ndjson").contains("19999"));
    assert!(site.read("stderr.log").contains("replaced before it had finished"));
    assert_eq!(running.stop(), 0);
    assert_eq!(site.column("out.ndjson", "n"), numbers(0..20_000));
}

#[test]
fn queued_unredacted_events_never_reach_a_sink_that_now_refuses_them() {
    let raw = format!("{BASE}{}allow_unredacted = true\n", file_sink("far", "app", "in.log/x"));
    let site = Signed::new(&raw);
    let running = site.serve(&[]);
    let redacted = format!("{BASE}{}", file_sink("far", "unruly", "far.ndjson"));
    assert_eq!(site.reload_with(&running, &redacted), "applied");
    site.wait_for_lines("far.ndjson", 1);
    assert_eq!(running.stop(), 0);
    assert_eq!(site.events("far.ndjson"), [json!({"n": 0, "seen": 1})]);
}

#[test]
fn components_can_be_added_changed_and_removed_under_load() {
    let site = Signed::new(BASE);
    let running = site.serve(&[]);
    let second_source = "[sources.more]\ntype = 'file'\ninclude = ['more.log']\n";
    let grown = format!(
        "{}{second_source}{}",
        BASE.replace("[\"app\"]", "['app', 'more']"),
        file_sink("copy", "unruly", "copy.ndjson")
    );
    let changed = BASE.replace("[\"in.log\"]", "['in.log']\nsource_key = 'from'");
    site.write("more.log", "{\"extra\":true}\n");
    for (round, config) in (0..).zip([&grown, &changed, &grown, &changed]) {
        site.feed(1 + round * 30_000..1 + (round + 1) * 30_000);
        assert_eq!(site.reload_with(&running, config), "applied");
        site.wait_until("the added source's event", || site.read("copy.ndjson").contains("extra"));
    }
    site.feed(120_001..120_002);
    site.wait_for_lines("out.ndjson", 120_003);
    assert_eq!(running.stop(), 0);
    let mut events = site.events("out.ndjson");
    assert_eq!(events.last().unwrap()["from"], "app");
    assert_eq!(events.extract_if(.., |event| event["extra"] == true).count(), 1);
    assert!(events.iter().map(|event| &event["n"]).eq(&numbers(0..120_002)));
    assert!(!site.read("copy.ndjson").contains("120001"));
    let last = site.audit("config.loaded").pop().unwrap();
    assert_eq!([&last["removed"], &last["replaced"]], [&json!(["copy", "more"]), &json!(["app"])]);
}

#[test]
fn a_source_that_cannot_start_gives_way_to_its_previous_settings() {
    let config = |address| {
        let source = format!("[sources.web]\ntype = 'http_server'\naddress = '{address}'\n");
        format!("{}{source}", BASE.replace("[\"app\"]", "['app', 'web']"))
    };
    let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Signed::new(&config(free));
    let running = site.serve(&[]);
    site.reload_with(&running, &config(taken.local_addr().unwrap()));
    site.wait_until("the failure", || !site.audit("component.failed").is_empty());
    assert_eq!(site.audit("component.failed")[0]["restored_previous"], true);
    site.wait_until("the old address", || std::net::TcpStream::connect(free).is_ok());
    assert_eq!(running.stop(), 0);
}

#[test]
fn a_stalled_transform_resumes_when_it_is_mended() {
    let site = Signed::new(BASE);
    let running = site.serve(&[]);
    site.append("in.log", "{\"do\":\"trap\"}\n".repeat(40));
    site.feed(1..2);
    site.wait_for_log("input is paused");
    let mended = format!("{BASE}[limits]\nmodule_failures_in_a_row = 40\n");
    assert_eq!(site.reload_with(&running, &mended), "applied");
    site.wait_for_lines("out.ndjson", 2);
    assert_eq!(running.stop(), 0);
}

#[test]
fn a_revoked_module_is_suspended_until_it_is_replaced() {
    for (code, revocation) in [
        ("revoked_digest", format!("revoked_digests = ['{}']", digest(unruly("1.0.0")))),
        ("revoked_key", "revoked_keys = ['team.pub']".into()),
    ] {
        let site = Signed::new(BASE);
        let running = site.serve(&[]);
        let heir = Signer::new(&site, "heir");
        let config = format!(
            "[trust]\n{revocation}\n{}",
            BASE.replace("\"team.pub\"", "'team.pub', 'heir.pub'")
        );
        assert_eq!(site.reload_with(&running, &config), code);
        assert_eq!(site.audit("module.suspended")[0]["code"], code);
        site.feed(1..3);
        site.wait_for_log("Replace it and reload; retrying");

        heir.publish(&site, "m.wasm", unruly("1.1.0"));
        assert_eq!(site.reload_with(&running, &config.replace("mark = 1", "mark = 2")), "applied");
        site.wait_for_lines("out.ndjson", 3);
        assert_eq!(running.stop(), 0);
        assert_eq!(site.column("out.ndjson", "seen"), [1, 2, 2], "{code}");
    }
}

#[test]
fn state_of_another_version_is_refused_on_reload_and_before_any_input_is_read() {
    let stateful =
        |state: u32| restamped(&unruly("1.0.0"), |text| format!("{text}state_version = {state}\n"));
    let config =
        BASE.replace("mark = 1", "notes = true") + &file_sink("notes", "unruly.notes", "notes");
    let site = Signed::new(&config);
    site.install(stateful(1));
    let running = site.serve(&[]);
    site.append("in.log", "{\"do\":\"note\"}\n");
    site.wait_for_lines("notes", 1);
    for wasm in [stateful(2), unruly("1.1.0")] {
        site.install(wasm);
        assert_eq!(site.reload(&running), "incompatible_state");
    }
    assert_eq!(running.stop(), 0);

    site.install(restamped(&stateful(2), |text| text.replace("1.0.0", "2.0.0")));
    site.feed(1..2);
    let ran = site.sealpipe(&["run", CONFIG, "--once"]).expect(2).says("state version 1");
    assert_eq!(ran.count("read"), None);
    assert_eq!(site.audit("module.refused").pop().unwrap()["trigger"], "start");
    site.install(stateful(1));
    assert_eq!(site.run_once().count("read"), Some(1), "2.0.0 never ran");
}
