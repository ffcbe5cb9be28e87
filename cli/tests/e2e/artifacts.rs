//! Turns whose content and attachments are in a store, and the capability that reads them.

use std::fs;
use std::time::Duration;

use sealpipe_deployment::bucket::{Bucket, Version};
use sealpipe_producer::{Attachment, Conversation, NewTurn, Role, SigningKey, sha256};
use serde_json::{Value, json};

use crate::detectors::{Site, edited};
use crate::project::CONFIG;

const PHOTO: &str = "the bytes of a photo";
const OTHER: &str = "the bytes of a sound";
const CHAIN_VERIFIED: &str = "complete_chain_verified";
const FOLDER: &str = "[transforms.chain.stores.disk]\nlocation = \"disk\"\nprefixes = [\"up\"]\n";

/// A pipeline that may read `up/` in a folder and in a bucket.
struct Stores {
    site: Site,
    bucket: Bucket,
}

impl Stores {
    fn new() -> Self {
        Self::with("")
    }

    fn with(first_lines: &str) -> Self {
        let bucket = Bucket::start();
        let s3 = "[transforms.chain.stores.s3]\nlocation = \"s3://media\"\nprefixes = [\"up/\"]";
        let stores = format!("{FOLDER}max_object_size = 100\n{s3}\n{}", bucket.options());
        let site = Site::with(|config| format!("{first_lines}{config}{stores}"));
        site.project.write("disk/up/.keep", "");
        Self { site, bucket }
    }

    /// Stores the bytes, and returns the version id if there is one.
    fn put(&self, locator: &str, bytes: &str) -> Option<String> {
        match locator.split_once("://").unwrap() {
            ("s3", path) => Some(self.bucket.contents().put(path, Version::new(bytes))),
            (_, path) => {
                self.site.project.write(path, bytes);
                None
            }
        }
    }

    /// A turn with these objects attached for the tenant `acme`, and then a manifest.
    fn attached(&self, objects: &[(&str, &str, &str)]) -> (Conversation, Vec<Value>) {
        let mut conversation = Conversation::new(&sealpipe_producer::random_id());
        let mut turn = conversation.turn(&self.site.keys.turns, NewTurn::text(Role::User, "see"));
        for (n, &(locator, media_type, bytes)) in objects.iter().enumerate() {
            let version = self.put(locator, bytes);
            let attachment = Attachment {
                object_id: &n.to_string(),
                media_type,
                locator,
                version_id: version.as_deref(),
                tenant_id: Some("acme"),
            };
            conversation.attach(&mut turn.body, attachment, bytes.as_bytes()).unwrap();
        }
        let events = vec![json!(turn), self.site.manifest(&conversation)];
        (conversation, events)
    }

    fn by_reference(&self, key: &SigningKey, locator: &str) -> (Conversation, Value) {
        let mut conversation = Conversation::new(&sealpipe_producer::random_id());
        let mut turn = conversation.turn(key, NewTurn::text(Role::User, PHOTO));
        turn.body.refer_to(locator, self.put(locator, PHOTO).as_deref()).unwrap();
        (conversation, json!(turn))
    }

    fn resign(&self, manifest: &mut Value, edit: impl FnOnce(&mut Value)) {
        let mut payload = manifest["signed"]["payload"].take();
        edit(&mut payload);
        manifest["signed"] = json!(self.site.keys.manifests.sign(&payload));
    }

    fn edit_stored(&self, path: &str, edit: impl FnOnce(Version) -> Version) {
        let mut contents = self.bucket.contents();
        let stored = &mut contents.objects.get_mut(path).unwrap()[0];
        *stored = edit(stored.clone());
    }
}

fn populations(findings: &[Value]) -> Vec<&Value> {
    findings.iter().filter(|finding| finding.get("objects").is_some()).collect()
}

#[test]
fn sound_artifacts_give_equal_roots_and_name_their_readers() {
    let stores = Stores::new();
    let (_, events) = stores.attached(&[
        ("s3://media/up/acme/a", "image/png", PHOTO),
        ("folder://disk/up/acme/b", "audio/wav", OTHER),
    ]);
    let findings = stores.site.run(&events);
    let [chain, population] = &findings[..] else { panic!("{findings:?}") };
    assert_eq!(
        (&chain["reason"], &population["status"]),
        (&json!(CHAIN_VERIFIED), &json!("NO_FINDING"))
    );
    let envelope = &chain["chain_head_sha256"];
    let leaf = |id, bytes: &str| json!([envelope, id, bytes.len(), sha256(bytes.as_bytes())]);
    let root = json!(sha256(json!([leaf("0", PHOTO), leaf("1", OTHER)]).to_string().as_bytes()));
    assert_eq!(
        [&population["expected_root_sha256"], &population["observed_root_sha256"]],
        [&root; 2]
    );
    assert_eq!(population["outcome_counts"], json!({"artifact_verified": 2}));
    assert_eq!(population["objects"][0]["reader"], "s3: access key ending in 0001");
    assert!(population["objects"][1]["reader"].as_str().unwrap().starts_with("disk: uid "));
}

#[test]
fn each_fault_of_an_artifact_has_its_reason_in_either_order_of_arrival() {
    type Fault<'a> = &'a dyn Fn(&Stores, &str, &mut Vec<Value>);
    let carried = |field: &'static str, value: &'static str| {
        move |_: &Stores, _: &str, events: &mut Vec<Value>| {
            events[0]["artifacts"][0][field] = value.into()
        }
    };
    let signed = |field: &'static str, value: &'static str| {
        move |stores: &Stores, _: &str, events: &mut Vec<Value>| {
            events[0]["artifacts"][0][field] = value.into();
            stores
                .resign(&mut events[1], |manifest| manifest["artifacts"][0][field] = value.into());
        }
    };
    let holds = |bytes: String| {
        move |stores: &Stores, path: &str, _: &mut Vec<Value>| {
            stores.site.project.write(path, &bytes)
        }
    };
    let header = |name: &'static str, value: &'static str| {
        move |stores: &Stores, path: &str, _: &mut Vec<Value>| {
            stores.edit_stored(path, |stored| stored.with(name, value));
        }
    };
    let link = |stores: &Stores, path: &str, _: &mut Vec<Value>| {
        let [path, target] = [path, "outside"].map(|name| stores.site.project.path(name));
        fs::rename(&path, &target).unwrap();
        std::os::unix::fs::symlink(target, path).unwrap();
    };
    let (disk, s3) = ("folder://disk", "s3://media");
    let cases: &[(&str, Fault<'_>, &str)] = &[
        (
            disk,
            &|_, _, events| drop(events[0]["artifacts"].as_array_mut().unwrap().remove(0)),
            "not_carried",
        ),
        (
            disk,
            &|stores, _, events| stores.resign(&mut events[1], |it| it["artifacts"] = json!([])),
            "not_signed",
        ),
        (disk, &carried("locator", "folder://disk/up/acme/else"), "swapped"),
        (disk, &holds(OTHER.into()), "swapped"),
        (disk, &holds(PHOTO.to_uppercase()), "replaced"),
        (s3, &carried("version_id", "v2"), "replaced"),
        (s3, &|stores, path, _| drop(stores.put(&format!("s3://{path}"), "new")), "replaced"),
        (disk, &carried("media_type", "text/html"), "media_type_changed"),
        (s3, &header("content-type", "text/html"), "media_type_changed"),
        (s3, &header("content-type", "Application/GZIP; x=y"), "verified"),
        (disk, &holds(PHOTO[..5].into()), "truncated"),
        (disk, &holds(PHOTO.repeat(3)), "decompression_expansion"),
        (s3, &header("content-encoding", "gzip"), "decompression_expansion"),
        (disk, &holds(PHOTO.repeat(9)), "too_large"),
        (
            disk,
            &|stores, path, _| fs::remove_file(stores.site.project.path(path)).unwrap(),
            "missing",
        ),
        (s3, &signed("version_id", "v9"), "missing"),
        (s3, &signed("version_id", "null"), "mutable_alias"),
        (disk, &link, "mutable_alias"),
        (s3, &signed("locator", "s3://media/up/rival/acme/a"), "cross_tenant"),
        (s3, &signed("locator", "s3://media/up/acme/../rival/a"), "store_not_granted"),
        (s3, &signed("locator", "s3://media/uploads/acme/a"), "store_not_granted"),
        (disk, &signed("locator", "folder://disk/up/acme/../../../outside"), "store_not_granted"),
    ];
    let (stores, mut events, mut wanted) = (Stores::new(), Vec::new(), Vec::new());
    for (n, ((store, fault, want), is_reversed)) in
        cases.iter().flat_map(|case| [(case, false), (case, true)]).enumerate()
    {
        let [first, second] = ["a", "b"].map(|name| format!("{store}/up/acme/{n}{name}"));
        let objects = [(&*first, "application/gzip", PHOTO), (&second, "audio/wav", OTHER)];
        let (_, mut pair) = stores.attached(&objects);
        fault(&stores, first.split_once("://").unwrap().1, &mut pair);
        pair.rotate_left(is_reversed.into());
        events.extend(pair);
        wanted.push(format!("artifact_{want}"));
    }
    let findings = stores.site.run(&events);
    assert_eq!(populations(&findings).len(), wanted.len());
    for (population, want) in populations(&findings).into_iter().zip(&wanted) {
        let object = &population["objects"][0];
        assert_eq!((&object["reason"], &object["status"]), (&json!(want), &population["status"]));
        let is_reported = findings.iter().any(|finding| {
            finding["envelope_sha256"] == object["envelope_sha256"] && finding["reason"] == *want
        });
        assert_eq!(is_reported, want != "artifact_verified", "{want}");
    }
    let requests = stores.bucket.contents().requests.join("\n");
    assert!(!requests.contains("rival") && !requests.contains("uploads"), "{requests}");
}

#[test]
fn a_later_assembly_sees_a_late_mutation_and_a_late_addition() {
    let stores = Stores::new();
    let (conversation, events) =
        stores.attached(&[("folder://disk/up/acme/a", "image/png", PHOTO)]);
    assert_eq!(stores.site.reasons(&events), [CHAIN_VERIFIED, "all_artifacts_verified"]);
    stores.put("folder://disk/up/acme/a", OTHER);
    assert_eq!(
        stores.site.reasons([&stores.site.manifest(&conversation)]),
        [CHAIN_VERIFIED, "artifact_mutated_late", "artifact_population_differs"]
    );

    let (mut conversation, events) = stores.attached(&[]);
    assert_eq!(stores.site.reasons(&events), [CHAIN_VERIFIED]);
    let mut copy = edited(&events[0], "/event_id", "copy");
    copy["artifacts"] = json!([{"object_id": "smuggled"}]);
    let next = json!(conversation.turn(&stores.site.keys.turns, NewTurn::text(Role::User, "more")));
    let mut manifest = stores.site.manifest(&conversation);
    stores.resign(&mut manifest, |manifest| manifest["new_turn_count"] = 1.into());
    assert_eq!(
        stores.site.reasons([&copy, &next, &manifest]),
        [CHAIN_VERIFIED, "artifact_not_signed", "artifact_population_differs"]
    );
}

#[test]
fn a_store_that_fails_gives_errors_and_is_asked_again_later() {
    let stores = Stores::new();
    for (status, want) in [
        (503, "artifact_store_unavailable"),
        (403, "artifact_store_unavailable"),
        (307, "artifact_redirected"),
    ] {
        let locator = format!("s3://media/up/acme/private-name-{status}");
        let (_, events) = stores.attached(&[(&locator, "image/png", PHOTO)]);
        stores.bucket.contents().status = Some(status);
        assert_eq!(
            stores.site.reasons(&events),
            [CHAIN_VERIFIED, want, "artifact_population_unread"]
        );
        stores.bucket.contents().status = None;
        assert_eq!(stores.site.reasons(&events), [CHAIN_VERIFIED, "all_artifacts_verified"]);
    }
    assert!(stores.bucket.contents().requests.iter().all(|line| !line.contains("elsewhere")));

    let (_, events) =
        stores.attached(&[("folder://disk/up/acme/private-name", "image/png", PHOTO)]);
    fs::remove_dir_all(stores.site.project.path("disk/up")).unwrap();
    stores.site.append(&events);
    let ran = stores.site.project.run_once().says("a granted folder does not exist");
    assert!(!ran.stderr.contains("private-name"));
    assert_eq!(stores.site.project.column("findings.ndjson", "status").last().unwrap(), "ERROR");
}

#[test]
fn content_is_read_from_its_store_and_an_outage_leaves_no_mark() {
    let stores = Stores::new();
    let (site, key) = (&stores.site, &stores.site.keys.turns);
    let (sound, turn) = stores.by_reference(key, "s3://media/up/sound");
    let (resent, again) = stores.by_reference(key, "s3://media/up/resent");
    stores.bucket.contents().status = Some(503);
    assert_eq!(
        site.reasons([&turn, &again, &site.manifest(&sound)]),
        ["content_store_unavailable"; 3]
    );
    stores.bucket.contents().status = None;
    assert_eq!(
        site.reasons([&site.manifest(&sound), &again, &site.manifest(&resent)]),
        [CHAIN_VERIFIED; 2]
    );

    let (changed, turn) = stores.by_reference(key, "folder://disk/up/changed");
    stores.put("folder://disk/up/changed", OTHER);
    assert_eq!(site.reasons([&turn, &site.manifest(&changed)]), ["content_digest_mismatch"; 2]);
    let (absent, turn) = stores.by_reference(key, "folder://disk/up/absent");
    fs::remove_file(site.project.path("disk/up/absent")).unwrap();
    assert_eq!(site.reasons([&turn, &site.manifest(&absent)]), ["content_unavailable"]);

    let forger = SigningKey::generate(key.producer_id(), key.key_id());
    let (_, forged) = stores.by_reference(&forger, "s3://media/up/forged");
    assert_eq!(site.reasons([&forged]), ["signature_invalid"]);
    assert!(stores.bucket.contents().requests.iter().all(|line| !line.contains("forged")));
}

#[test]
fn a_slow_store_does_not_use_up_the_deadline() {
    let stores = Stores::with("limits.module_timeout_secs = 1\n");
    let (_, events) = stores.attached(&[("s3://media/up/acme/a", "image/png", PHOTO)]);
    stores.bucket.contents().delay = Duration::from_secs(1);
    assert_eq!(stores.site.reasons(&events), [CHAIN_VERIFIED, "all_artifacts_verified"]);
    assert_eq!(stores.bucket.contents().requests.len(), 2, "the call was not made again");

    stores.site.project.append(CONFIG, "timeout_secs = 0.1\n");
    let (_, events) = stores.attached(&[("s3://media/up/acme/b", "image/png", PHOTO)]);
    assert_eq!(stores.site.reasons(&events)[1], "artifact_store_unavailable");
}

#[test]
fn nothing_is_granted_unless_a_store_and_its_prefixes_are_named() {
    let stores = Stores::new();
    let (_, events) = stores.attached(&[("folder://disk/up/acme/a", "image/png", PHOTO)]);
    let with = |table: &str| {
        stores.site.project.write(CONFIG, [sealpipe_deployment::CONFIG, table].concat())
    };
    with("");
    assert_eq!(stores.site.reasons(&events)[1], "artifact_store_not_granted");
    for (from, to, cause) in [
        ("prefixes = [\"up\"]", "", "`prefixes` is missing"),
        ("[\"up\"]", "[]", "grants nothing"),
        ("[\"up\"]", "[\"../up\"]", "`..`"),
        ("prefixes", "region = \"x\"\nprefixes", "a folder has no such option"),
        ("chain.stores", "canary.stores", "unknown key"),
    ] {
        with(&FOLDER.replace(from, to));
        stores.site.project.sealpipe(&["validate", CONFIG]).expect(2).says(cause);
    }
}

#[test]
fn the_command_line_attaches_a_file() {
    let Stores { site, .. } = Stores::new();
    let project = &site.project;
    site.keys.turns.save(&project.path("turns.key")).unwrap();
    site.keys.manifests.save(&project.path("manifests.key")).unwrap();
    project.write("disk/up/a", PHOTO);
    let produce = |words: &str, stdin: &str| {
        let words = format!("produce {words} --conversation chat.json");
        project.pipe(&words.split(' ').collect::<Vec<_>>(), stdin)
    };
    let turn = produce("turn --key turns.key --role user", "see").expect(0).stdout;
    let attach = |locator: &str, turn: &str| {
        produce(
            &format!("attach disk/up/a --object-id a --media-type image/png --locator {locator}"),
            turn,
        )
    };
    attach("s3://media/up/a", &turn).expect(2).says("one fixed version");
    attach("folder://disk/up/a", "see").expect(2).says("not one turn event");
    let turn = attach("folder://disk/up/a", &turn).expect(0).stdout;
    attach("folder://disk/up/a", &turn).expect(2).says("already has");
    let manifest = produce("manifest --key manifests.key --policy-version 1", "").expect(0).stdout;
    let events = crate::project::ndjson(&(turn + &manifest));
    assert_eq!(site.reasons(&events), [CHAIN_VERIFIED, "all_artifacts_verified"]);
}
