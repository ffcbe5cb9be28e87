//! What is refused and why, signed configs and profiles, audit events, and registries.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::project::{CONFIG, Ran, Running, files_below};
use crate::signed::{BASE, Signed, Signer, digest, restamped, unruly};

const BUNDLE: &str = "m.wasm.sigstore.json";
const ROUTE_AUDIT: &str = r#"
[sources.trail]
type = "audit"

[sinks.trail_out]
type = "file"
inputs = ["trail"]
path = "trail.ndjson"
"#;

#[test]
fn each_kind_of_bad_module_is_refused_with_its_cause_and_none_of_its_code_runs() {
    fn with_trust(site: &Signed, table: &str) {
        site.write(CONFIG, format!("{table}\n{BASE}"));
    }
    fn asking_for_keys(site: &Signed, config: &str) {
        site.install(restamped(&unruly("1.0.0"), |text| {
            format!("{text}capabilities = ['hmac']\n")
        }));
        site.write(CONFIG, config);
    }
    type Spoil = fn(&Signed);
    let cases: [(&str, &str, Spoil); 13] = [
        ("unsigned", "not signed", |site| fs::remove_file(site.path(BUNDLE)).unwrap()),
        ("altered", "altered after signing", |site| site.write("m.wasm", unruly("1.0.1"))),
        ("untrusted_signer", "[trust.modules]", |site| {
            Signer::new(site, "stranger").publish(site, "m.wasm", unruly("1.0.0"));
        }),
        ("revoked_digest", "is revoked", |site| {
            with_trust(site, &format!("trust.revoked_digests = ['{}']", digest(unruly("1.0.0"))));
        }),
        ("revoked_key", "which is revoked", |site| {
            with_trust(site, "trust.revoked_keys = ['team.pub']")
        }),
        ("downgrade", "1.0.0 has already run", |site| site.install(unruly("0.9.0"))),
        ("below_min_version", "minimum version", |site| {
            site.append(CONFIG, "[trust.modules.rules.unruly]\nmin_version = '2.0.0'");
        }),
        ("not_pinned", "not pinned", |site| {
            site.append(CONFIG, format!("[trust.modules.rules.unruly]\npins = ['{}']", digest("")));
        }),
        ("over_privileged", "hmac", |site| {
            asking_for_keys(
                site,
                &BASE.replace(
                    "keys = [\"team.pub\"]",
                    "signers = [{ key = 'team.pub', capabilities = [] }]",
                ),
            );
        }),
        ("over_privileged", "not granted", |site| {
            asking_for_keys(site, &BASE.replace("mark = 1", "capabilities = []"));
        }),
        ("over_privileged", "imports more than its manifest asks for", |site| {
            let redactor = sealpipe_modules::get("redactor").unwrap();
            site.install(restamped(redactor, |text| text.replace("\"search\", ", "")));
        }),
        ("wrong_purpose", "trusted for policies", |site| {
            Signer::new(site, "policy").publish(site, "m.wasm", unruly("1.0.0"));
            site.append(CONFIG, "[trust.policies]\nkeys = ['policy.pub']");
        }),
        ("bad_bundle", BUNDLE, |site| site.write(BUNDLE, &site.read(BUNDLE)[..100])),
    ];
    for (code, cause, spoil) in cases {
        let site = Signed::new(BASE);
        site.run_once();
        site.feed(0..1);
        spoil(&site);
        site.sealpipe(&["run", CONFIG, "--once"])
            .expect(2)
            .says(cause)
            .says("`transforms.unruly")
            .says("fix: ");
        assert_eq!(site.read("out.ndjson"), "", "{code}");
        let [refusal] = &site.audit(".refused")[..] else { panic!("{code}: expected one refusal") };
        assert_eq!([&refusal["event_type"], &refusal["code"]], ["module.refused", code]);
        assert_eq!(refusal["digest"], digest(fs::read(site.path("m.wasm")).unwrap()), "{code}");
        assert_eq!(refusal["config_digest"], digest(site.read(CONFIG)), "{code}");
    }
}

#[test]
fn tampered_cached_code_is_refused_on_the_record() {
    let site = Signed::new(BASE);
    let run = || {
        let mut command = site.command(&["run", CONFIG, "--once"]);
        Ran::from(command.env("XDG_CACHE_HOME", site.path("cache")).output().unwrap()).expect(0)
    };
    run();
    fs::write(&files_below(&site.path("cache"))[0], "other code").unwrap();
    run().says("fails authentication");
    assert_eq!(site.audit("cache.refused")[0]["digest"], digest(unruly("1.0.0")));
}

#[test]
fn a_config_key_refuses_any_other_config_at_the_start_and_on_reload() {
    let site = Signed::new(BASE);
    let owner = Signer::new(&site, "owner");
    let validate = |key| site.sealpipe(&["validate", CONFIG, "--config-key", key]);
    validate("owner.pub").expect(2).says("not signed");
    site.sealpipe(&["run", CONFIG, "--config-key", "owner.pub"]).expect(2);
    assert!(!site.path("data").exists(), "an unverified config creates nothing");
    site.team.publish(&site, CONFIG, BASE);
    validate("owner.pub").expect(2).says("expected signer");
    validate("team.pub").expect(2).says("trusted for modules and not for configs");
    owner.publish(&site, CONFIG, format!("trust.revoked_keys = ['owner.pub']\n{BASE}"));
    validate("owner.pub").expect(2).says("revoked");

    owner.publish(&site, CONFIG, BASE);
    let running = site.serve(&["--config-key", "owner.pub"]);
    let edited = BASE.replace("mark = 1", "mark = 2");
    assert_eq!(site.reload_with(&running, &edited), "altered");
    owner.publish(&site, CONFIG, &edited);
    assert_eq!(site.reload(&running), "applied");
    assert_eq!(running.stop(), 0);
    assert_eq!(
        site.audit("config.loaded")[1]["config_signers"],
        json!([owner.0.public_key().fingerprint()])
    );

    site.append(CONFIG, "# edited\n");
    site.sealpipe(&["run", CONFIG, "--config-key", "owner.pub"]).expect(2);
    let refusal = site.audit("config.refused").pop().unwrap();
    assert_eq!(
        [&refusal["trigger"], &refusal["config_digest"]],
        ["start", &digest(site.read(CONFIG))]
    );
}

#[test]
fn a_signed_transport_profile_sets_a_disk_buffers_capacity() {
    let config = |buffer: &str| {
        format!("{BASE}buffer = {{ {buffer} }}\n[trust.policies]\nkeys = ['policy.pub']\n")
    };
    let profile = |bytes: u64| {
        json!({"schema_version": "aidefend.vector-transport-profile.v1", "profile_version": "1", "deployment_id": "eu", "disk_buffer_max_size_bytes": bytes}).to_string()
    };
    let (site, on_disk) = (Signed::new(""), "type = 'disk', profile = 'p.json'");
    let policy = Signer::new(&site, "policy");
    for (buffer, signer, text, cause) in [
        (on_disk, &site.team, profile(1 << 20), "trusted for modules and not for policies"),
        (on_disk, &policy, profile(0), "not a positive whole number"),
        (on_disk, &policy, profile(4096), "too small"),
        ("profile = 'p.json'", &policy, profile(1 << 20), "disk buffer"),
        (
            "type = 'disk', profile = 'p.json', max_size = '9 MiB'",
            &policy,
            profile(1 << 20),
            "remove `max_size`",
        ),
    ] {
        site.write(CONFIG, config(buffer));
        signer.publish(&site, "p.json", text);
        site.sealpipe(&["validate", CONFIG])
            .expect(2)
            .says("`sinks.out.buffer.profile`")
            .says(cause);
    }

    // With the sink dead, the buffer fills to the profile's size, and to a new profile's after a reload.
    site.write(CONFIG, config(on_disk).replace("out.ndjson", "in.log/x"));
    site.feed(0..200_000);
    let running = site.start();
    let stored = || {
        let files = files_below(&site.path("data/components/out/buffer"));
        files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>()
    };
    site.wait_until("a full buffer", || stored() > 256 << 10);
    assert!(stored() < 2 << 20);
    policy.publish(&site, "p.json", profile(64 << 20));
    assert_eq!(site.reload(&running), "applied");
    site.wait_until("a larger buffer", || stored() > 6 << 20);
    assert_eq!(site.audit("config.loaded")[1]["files"][0]["digest"], digest(profile(64 << 20)));
}

#[test]
fn audit_events_reach_any_sink_once_with_no_redactor_and_no_secret() {
    let hidden = "an-option-that-is-secret";
    let site =
        Signed::new(&(BASE.replace("mark = 1", &format!("mark = '{hidden}'")) + ROUTE_AUDIT));
    site.sealpipe(&["run", CONFIG]).expect(2);
    site.write(CONFIG, format!("{BASE}{ROUTE_AUDIT}"));
    let running = site.serve(&[]);
    site.wait_for_lines("trail.ndjson", 4);
    assert_eq!(running.stop(), 0);
    site.run_once();
    assert_eq!(
        site.column("trail.ndjson", "event_type"),
        [
            "module.refused",
            "config.loaded",
            "module.loaded",
            "sink.boundary",
            "config.loaded",
            "module.loaded"
        ]
    );
    assert_eq!(site.events("trail.ndjson"), site.audit(""));
    assert_eq!(site.column("trail.ndjson", "schema_version"), ["sealpipe.audit.v1"; 6]);
    assert!(!site.leaks(hidden, &[]));
}

#[test]
fn events_carry_their_provenance_only_if_a_sink_asks() {
    let stamping = "[sinks.stamped]\ntype = 'file'\ninputs = ['unruly']\npath = 'stamped'\nprovenance_key = 'by'\n";
    let site = Signed::new(&format!("{BASE}{stamping}"));
    site.write("in.log", "{\"x\":1.0}\n{\"by\":\"a forgery\"}\n");
    site.run_once();
    assert_eq!(
        site.read("out.ndjson"),
        "{\"x\":1.0,\"seen\":1}\n{\"by\":\"a forgery\",\"seen\":1}\n"
    );
    let revision = &site.audit("config.loaded")[0]["revision"];
    let stamp = json!({"revision": revision, "modules": {"unruly": digest(unruly("1.0.0"))}});
    assert_eq!(site.column("stamped", "by"), [stamp.clone(), stamp]);
}

#[test]
#[ignore = "needs docker-registry"]
fn a_module_comes_from_a_registry_and_an_outage_stops_no_restart() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let reference = format!("oci://{address}/modules/unruly:stable");
    let site = Signed::new(&BASE.replace("m.wasm", &reference).replace("team.pub", "cosign.pub"));
    site.write("registry.yml", format!("version: 0.1\nstorage: {{filesystem: {{rootdirectory: store}}}}\nhttp: {{addr: '{address}'}}\n"));
    let mut serve = Command::new("docker-registry");
    serve.args(["serve", "registry.yml"]).current_dir(site.path("")).stdout(Stdio::null());
    let registry =
        Running(serve.stderr(Stdio::null()).spawn().expect("docker-registry is on PATH"));
    site.wait_until("the registry", || TcpStream::connect(address).is_ok());
    site.sealpipe(&["keygen"]).expect(0);
    let push = || {
        site.sealpipe(&["module", "push", "--key", "cosign.key", "m.wasm", &reference]).expect(0)
    };
    push();

    let applied = site.pipe(&["apply", &reference, "--key", "cosign.pub"], "{}\n").expect(0);
    assert_eq!(applied.stdout, "{\"seen\":0}\n");
    site.pipe(&["apply", &reference, "--key", "team.pub"], "{}\n").expect(2).says("not listed");
    let inspected =
        site.sealpipe(&["module", "inspect", &reference, "--key", "cosign.pub"]).expect(0);
    assert!(inspected.stdout.contains(&digest(unruly("1.0.0"))));

    let running = site.serve(&[]);
    site.install(unruly("1.1.0"));
    push();
    assert_eq!(site.reload(&running), "applied");
    assert_eq!(running.stop(), 0);
    drop(registry);
    site.feed(1..2);
    site.run_once().says("using the cached copy");
    assert_eq!(site.column("out.ndjson", "n"), [0, 1]);
    assert_eq!(site.audit("module.loaded").pop().unwrap()["module"]["version"], "1.1.0");
}
