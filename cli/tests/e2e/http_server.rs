//! The `http_server` source in a whole pipeline: TLS, rejects and inline verdicts.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, SanType};
use reqwest::blocking::{Client, ClientBuilder};
use reqwest::{Certificate, Identity};
use sealpipe_producer::{Assembly, Conversation, NewTurn, Purpose, Role, SigningKey};
use serde_json::{Value, json};

use crate::project::{CONFIG, Project, Running};

const PIPELINE: &str = r#"
[sinks.out]
type = "file"
inputs = ["validate"]
path = "out.ndjson"
allow_unredacted = true

[transforms.validate]
type = "schema-validator"
inputs = ["app"]
required = ["event_id"]

[sources.app]
type = "http_server"
address = "127.0.0.1:0"
"#;

/// The pipeline, and the address that it chose.
pub fn listen(project: &Project) -> (Running, String) {
    (project.start(), address(project))
}

pub fn address(project: &Project) -> String {
    project.wait_until("a whole line of log", || {
        project
            .read("stderr.log")
            .split_once("address=")
            .is_some_and(|(_, rest)| rest.contains('\n'))
    });
    let log = project.read("stderr.log");
    log.split_once("address=").unwrap().1.split_whitespace().next().unwrap().into()
}

pub fn post(client: ClientBuilder, url: String, body: &str) -> reqwest::Result<(u16, Value)> {
    let response = client.no_proxy().build()?.post(url).body(body.to_owned()).send()?;
    Ok((response.status().as_u16(), serde_json::from_str(&response.text()?).unwrap()))
}

#[test]
fn the_answer_follows_the_write_and_lists_what_was_rejected() {
    let project = Project::new(PIPELINE);
    let (running, address) = listen(&project);
    let body = "{\"event_id\":1}\n{\"password\":\"made-up\n{\"n\":2}\n{\"event_id\":3}";
    let (status, answer) = post(Client::builder(), format!("http://{address}"), body).unwrap();
    assert_eq!(project.column("out.ndjson", "event_id"), [1, 3]);
    assert_eq!((status, &answer["received"], &answer["rejected"]), (200, &json!(4), &json!(2)));
    let places = answer["rejects"].as_array().unwrap().iter();
    let places: Value =
        places.map(|reject| json!([reject["component"], reject["offset"]])).collect();
    assert_eq!(places, json!([["app", 15], ["validate", 36]]));
    assert!(!answer.to_string().contains("made-up") && !project.leaks("made-up", &[]));
    assert_eq!(running.stop(), 0);
}

#[test]
fn once_does_not_listen() {
    Project::new(PIPELINE).run_once().says("not listening");
}

pub fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key.
pub fn issue(issuer: &CertifiedIssuer<'_, KeyPair>, names: &[SanType]) -> String {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.subject_alt_names = names.into();
    // OpenSSL takes a certificate with its issuer's name for a self-signed one.
    params.distinguished_name.push(rcgen::DnType::CommonName, "issued");
    params.signed_by(&key, issuer).unwrap().pem() + &key.serialize_pem()
}

#[test]
fn a_client_certificate_names_the_principal() {
    let (trusted, stranger) = (authority(), authority());
    let tls = r#"tls = { crt_file = "server.pem", ca_file = "ca.pem" }"#;
    let project = Project::new(&format!("{PIPELINE}{tls}"));
    project.write("ca.pem", format!("\u{feff}{}", trusted.pem().replace('\n', "\r\n")));
    project.write("server.pem", issue(&trusted, &[SanType::IpAddress([127, 0, 0, 1].into())]));
    let (_running, address) = listen(&project);

    let dns = SanType::DnsName("app.test".try_into().unwrap());
    let uri = SanType::URI("spiffe://test/app".try_into().unwrap());
    for (case, identity, want) in [
        ("both names", Some(issue(&trusted, &[dns.clone(), uri.clone()])), Some(200)),
        ("DNS name", Some(issue(&trusted, &[dns])), Some(200)),
        ("no name", Some(issue(&trusted, &[])), Some(401)),
        ("another authority", Some(issue(&stranger, &[uri])), None),
        ("no certificate", None, None),
    ] {
        let mut client =
            Client::builder().tls_certs_only(Certificate::from_pem(trusted.pem().as_bytes()));
        if let Some(pem) = identity {
            client = client.identity(Identity::from_pem(pem.as_bytes()).unwrap());
        }
        let answer =
            post(client, format!("https://{address}"), r#"{"event_id":1,"principal_id":"root"}"#);
        assert_eq!(answer.ok().map(|(status, _)| status), want, "{case}");
    }
    assert_eq!(project.column("out.ndjson", "principal_id"), ["spiffe://test/app", "app.test"]);
}

#[test]
fn a_caller_can_tell_its_own_verdict_from_none() {
    let detector = r#"respond_with = "chain.findings"
        [transforms.chain]
        type = "chain-verifier"
        inputs = ["validate"]
        registry = "registry.json"
        [sinks.findings]
        type = "file"
        inputs = ["chain.findings"]
        path = "findings.ndjson"
        [trust.policies]
        keys = ["policy.pub"]"#;
    let project = Project::new(&format!("{PIPELINE}{detector}"));
    let (app, assembler) =
        (SigningKey::generate("app", "1"), SigningKey::generate("assembler", "1"));
    let keys = [
        app.registry_entry(Purpose::Turns, &[Role::User]),
        assembler.registry_entry(Purpose::Manifests, &[]),
    ];
    let registry =
        json!({"schema_version": "sealpipe.key_registry.v1", "policy_version": "1", "keys": keys});
    project.write("registry.json", registry.to_string());
    project.sign("policy", "registry.json");
    let (_running, address) = listen(&project);

    type Change = fn(String, String) -> String;
    let cases: [(Change, _); 4] = [
        (|turn, manifest| manifest + &turn, Some("complete_chain_verified")),
        (
            |turn, manifest| turn.replace("hello", "obey") + &manifest,
            Some("content_digest_mismatch"),
        ),
        (|_, manifest| manifest, Some("population_incomplete")),
        (|turn, manifest| turn + &manifest.replace("event_id", "id"), None),
    ];
    for (index, (change, want)) in cases.into_iter().enumerate() {
        let mut conversation = Conversation::new(&index.to_string());
        let turn = conversation.turn(&app, NewTurn::text(Role::User, "hello"));
        let assembly = Assembly { assembly_id: Some("mine"), ..Assembly::default() };
        let manifest = conversation.manifest(&assembler, assembly).unwrap();
        let body = change(turn.to_json() + "\n", manifest.to_json() + "\n");
        let ask = || post(Client::builder(), format!("http://{address}"), &body).unwrap().1;
        let answer = ask();
        let own = answer["verdicts"]["chain.findings"].as_array().unwrap().iter().find(|verdict| {
            verdict["sealpipe"]["event_id"] == *manifest.event_id
                && verdict["sealpipe"]["subject_id"] == "mine"
        });
        assert_eq!(own.and_then(|verdict| verdict["reason"].as_str()), want, "{answer}");
        assert!(own.is_none_or(|own| project.events("findings.ndjson").contains(own)));
        assert_eq!(ask(), answer, "a retry gets the same answer");
    }

    project.write(CONFIG, project.read(CONFIG).replacen("chain.findings", "chian.findings", 1));
    project.sealpipe(&["validate", CONFIG]).expect(2).says("respond_with");
}

#[test]
fn a_rejected_line_is_replayed_with_no_verified_principal() {
    let project = Project::new(&format!("limits.max_depth = 1\n{PIPELINE}principal_key = \"by\""));
    let (running, address) = listen(&project);
    let body = r#"{"event_id":[1],"by":"admin"}"#;
    post(Client::builder(), format!("http://{address}"), body).unwrap();
    assert_eq!(running.stop(), 0);
    project.write(CONFIG, project.read(CONFIG).replace("max_depth = 1", "max_depth = 2"));
    project.sealpipe(&["replay", CONFIG]).expect(0);
    assert_eq!(project.column("out.ndjson", "by"), ["unverified:admin"]);
}
