//! The `http` sink's options, formats and TLS, and the example configs.

use std::collections::HashSet;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::json;

use crate::mock::{Mock, events, numbers, status};
use crate::network::{ndjson_sink, pipeline};
use crate::project::{CONFIG, Project, files_below, repository};

const A: &str = r#"{ "n":1, "x":1e-5 }"#;
const B: &str = r#"{"\u006e":18446744073709551615}"#;

fn http_sink(uri: &str, options: &str, input: &str) -> Project {
    let project = Project::new(&pipeline(&format!("type = \"http\"\nuri = \"{uri}\"\n{options}")));
    project.write("in.log", input);
    project
}

#[test]
fn options_shape_the_request_and_events_keep_their_bytes() {
    let array = format!("[{A},{B}]");
    for (options, body, (header, value)) in [
        ("encoding.codec = \"json\"", array.clone(), ("content-type", "application/json")),
        (
            "framing.method = \"newline_delimited\"",
            format!("{A}\n{B}\n"),
            ("content-type", "application/x-ndjson"),
        ),
        (
            "payload_prefix = '{\"logs\":'\npayload_suffix = '}'",
            format!("{{\"logs\":{array}}}"),
            ("content-type", "application/json"),
        ),
        (
            "protocol = \"splunk_hec\"",
            format!("{{\"event\":{A}}}\n{{\"event\":{B}}}\n"),
            ("content-type", "application/json"),
        ),
        ("compression = \"gzip\"", array.clone(), ("content-encoding", "gzip")),
        ("compression = \"zlib\"", array.clone(), ("content-encoding", "deflate")),
        ("request.headers.Content-Type = \"a/b\"", array.clone(), ("content-type", "a/b")),
        (
            "auth = { strategy = \"basic\", user = \"a\", password = \"b\" }",
            array.clone(),
            ("authorization", "Basic YTpi"),
        ),
        (
            "auth = { strategy = \"bearer\", token = \"t\\r\\n\" }",
            array.clone(),
            ("authorization", "Bearer t"),
        ),
    ] {
        let mock = Mock::start(|_| status(200).body(json!({"code": 0})));
        let options = format!("method = \"put\"\n{options}");
        http_sink(&format!("{}/in?a=b", mock.url()), &options, &format!("{A}\n{B}\n")).run_once();
        let [request] = &mock.requests()[..] else { panic!("{options}: expected one request") };
        assert_eq!((&*request.line, &request.body), ("PUT /in?a=b", &body), "{options}");
        assert_eq!(request.headers[header], value, "{options}");
    }
}

#[test]
fn a_bulk_answer_is_read_item_by_item() {
    let (mut throttled, mut is_first) = (HashSet::new(), true);
    let mock = Mock::start(move |request| {
        if std::mem::take(&mut is_first) {
            return status(200).body("<html>Please sign in</html>");
        }
        assert!(request.body.lines().step_by(2).all(|action| action == r#"{"create":{}}"#));
        let item = |n| match n {
            3 => json!({"create": {"status": 400, "error": {"reason": "echoed-value"}}}),
            5 | 6 if throttled.insert(n) => json!({"create": {"status": 429}}),
            _ => json!({"create": {"status": 201}}),
        };
        let items: Vec<_> = numbers(&request.body).into_iter().map(item).collect();
        status(200).body(json!({"errors": true, "items": items}))
    });
    let project =
        http_sink(&mock.url(), "protocol = \"elasticsearch_bulk\"", &events(0..9, |_| false));
    let ran = project.run_once().says("not as the bulk API does");
    let sent: Vec<_> = mock.requests().iter().map(|request| numbers(&request.body)).collect();
    assert_eq!(sent, [(0..9).collect(), (0..9).collect(), vec![5, 6]]);
    assert_eq!((ran.count("delivered"), ran.count("refused")), (Some(8), Some(1)));
    assert!(!project.leaks("echoed-value", &[]) && !ran.stderr.contains("echoed-value"));
}

#[test]
fn a_200_that_counts_failures_is_not_a_success() {
    let mock = Mock::start(|sent| {
        status(200).body(json!({"failed": sent.body.matches("poison").count()}))
    });
    let options = "response.expect = { \"/failed\" = 0 }";
    let ran = ndjson_sink(&mock.url(), options, &events(0..40, |n| n == 7)).run_once();
    assert_eq!((ran.count("delivered"), ran.count("refused")), (Some(39), Some(1)));
}

#[test]
fn tls_needs_a_trusted_server_of_the_right_name_and_can_show_a_client_certificate() {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "Test CA");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let issue = |name: &str| {
        let (key, params) = (KeyPair::generate().unwrap(), CertificateParams::new([name.into()]));
        (params.unwrap().signed_by(&key, &authority).unwrap(), key)
    };
    let (client, client_key) = issue("client");
    let (ca, identity) =
        ("tls.ca_file = \"ca.pem\"", "tls.crt_file = \"c.pem\"\ntls.key_file = \"k.pem\"");
    for (name, options, symptom) in [
        ("127.0.0.1", format!("{ca}\n{identity}"), None),
        ("other", format!("{ca}\n{identity}\ntls.verify_hostname = false"), None),
        ("other", format!("{ca}\n{identity}"), Some("not valid for name")),
        ("127.0.0.1", format!("tls.ca_file = \"stale.pem\"\n{identity}"), Some("UnknownIssuer")),
        ("127.0.0.1", ca.into(), Some("no answer from")),
    ] {
        let (mut roots, (certificate, key)) = (RootCertStore::empty(), issue(name));
        roots.add(authority.der().clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let clients =
            WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone());
        let server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients.build().unwrap())
            .with_single_cert(
                vec![certificate.der().clone()],
                PrivateKeyDer::Pkcs8(key.serialize_der().into()),
            );
        let mock = Mock::start_with_tls(Some(server.unwrap()), |_| status(200));
        let project =
            ndjson_sink(&format!("https://{}", mock.address), &options, &events(0..1, |_| false));
        project.write("ca.pem", format!("\u{feff}{}", authority.pem().replace('\n', "\r\n")));
        project.write("c.pem", client.pem().trim_end());
        project.write("stale.pem", client.pem());
        project.write("k.pem", client_key.serialize_pem());
        let _running = project.start();
        if let Some(symptom) = symptom {
            project.wait_for_log(symptom);
            assert_eq!(mock.count(), 0, "{options}");
            project.write("stale.pem", authority.pem());
        }
        if symptom.is_none() || options.contains("stale.pem") {
            project.wait_until(&options, || mock.accepted() == [0]);
        }
    }
}

#[test]
fn a_wrong_option_is_named_and_its_value_is_not_quoted() {
    let (local, secure) = ("http://127.0.0.1:1/hunter2", "https://127.0.0.1:1/hunter2");
    for (uri, options, says) in [
        ("http://u:hunter2@logs.example", "", "allow_plain_http"),
        ("http://127.0.0.1.logs.example/hunter2", "", "allow_plain_http"),
        ("hunter2", "", "not an HTTP URL"),
        ("https://logs.example/{{ hunter2 }}", "", "an event's fields"),
        ("http://u:hunter2@[::1]", "request.headers.authorization = \"hunter2\"", "given twice"),
        (local, "request.headers.key = \"hunter2\\nb: c\"", "line break"),
        (local, "request.headers.Content-Encoding = \"hunter2\"", "`compression`"),
        (local, "auth = { strategy = \"bearer\", token = [\"hunter2\"] }", "give a string"),
        (local, "batch.max_events = 0", "from 1 to 10000"),
        (local, "request.concurrency = 0", "from 1 to 256"),
        (local, "payload_prefix = \"hunter2\"", "do not make JSON"),
        (local, "tls.ca_file = \"hunter2\"", "no effect on plain HTTP"),
        (secure, "tls.key_file = \"hunter2\"", "cannot read the file"),
        (secure, "tls.ca_file = \"in.log\"", "holds no certificate"),
        (secure, "tls.verify_hostname = false", "could pose as"),
    ] {
        let ran =
            http_sink(uri, options, "hunter2").sealpipe(&["validate", CONFIG]).expect(2).says(says);
        assert!(!ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
    http_sink("http://logs.example", "allow_plain_http = true", "")
        .sealpipe(&["validate", CONFIG])
        .expect(0);
}

#[test]
fn the_network_examples_are_valid() {
    let folders = ["firehose", "http-sinks"].map(|name| repository().join("examples").join(name));
    let mut configs: Vec<_> = folders.iter().flat_map(|folder| files_below(folder)).collect();
    configs.retain(|path| path.extension().is_some_and(|end| end == "toml"));
    assert_eq!(configs.len(), 6);
    for config in configs {
        let text = std::fs::read_to_string(&config).unwrap();
        let project = Project::new(&text);
        let mut command = project.command(&["validate", CONFIG]);
        let variables = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        for name in variables.filter(|name| !name.contains(":-")) {
            command.env(
                name,
                if name.ends_with("URL") { "https://127.0.0.1:1" } else { "1000000000" },
            );
        }
        let ran = crate::project::Ran::from(command.output().unwrap());
        assert_eq!(ran.status, 0, "{}: {}", config.display(), ran.stderr);
    }
}
