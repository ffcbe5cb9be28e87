use futures_util::future::join_all;
use sealpipe_core::Outcome;
use sealpipe_testkit::{Rig, numbered, numbers, patiently, send};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::front::{self, PASSWORD, USER};
use super::{merged, sink, source};
use crate::Broker;

/// The broker, and the address of its front.
async fn guarded(rig: &Rig) -> (Broker, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("localhost:{}", listener.local_addr().unwrap().port());
    let broker = Broker::tansu_behind(1, Some(&address));
    tokio::spawn(front::serve(listener, front::acceptor(rig), broker.servers.clone()));
    (broker, address)
}

fn credentials(mechanism: &str, tls: Value, password: &str) -> Value {
    let files = json!({"ca_file": "ca.pem", "crt_file": "client.pem", "key_file": "client.key"});
    json!({
        "tls": merged(files, tls),
        "sasl": {"mechanism": mechanism, "username": USER, "password": password},
    })
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tansu"]
async fn events_go_there_and_back_over_mutual_tls_with_each_mechanism() {
    let rig = Rig::default();
    let (_broker, address) = guarded(&rig).await;
    let by_number = address.replace("localhost", "127.0.0.1");
    let cases = [
        ("PLAIN", &address, json!({})),
        ("SCRAM-SHA-256", &address, json!({})),
        ("SCRAM-SHA-512", &by_number, json!({"verify_hostname": false})),
    ];
    for (number, (mechanism, servers, tls)) in (0..).zip(cases) {
        let options = credentials(mechanism, tls, &format!("{PASSWORD}\n"));
        let (input, _sink) = rig.start_sink(sink(&rig, servers, options.clone()).unwrap());
        let receipt = send(&input, &numbered(number..number + 1)).await;
        assert_eq!(patiently(receipt).await, Outcome::Delivered, "{mechanism}");
        let mut source = rig.start_source(source(&rig, servers, options).unwrap(), true);
        source.finish().await.unwrap();
        assert_eq!(numbers(&source.events), [number], "{mechanism}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tansu"]
async fn a_failed_handshake_names_the_option_and_no_secret() {
    let rig = &Rig::default();
    let (_broker, address) = guarded(rig).await;
    let by_number = address.replace("localhost", "127.0.0.1");
    let cases = [
        (&address, json!({}), "made-up and wrong", "check `sasl`"),
        (&address, json!({"ca_file": "stranger.pem"}), PASSWORD, "check `tls.ca_file`"),
        (&address, json!({"ca_file": null}), PASSWORD, "check `tls.ca_file`"),
        (&by_number, json!({}), PASSWORD, "the broker's name"),
        (&address, json!({"crt_file": null, "key_file": null}), PASSWORD, "`tls"),
    ];
    join_all(cases.map(|(servers, tls, password, advice)| async move {
        let source = source(rig, servers, credentials("SCRAM-SHA-256", tls.clone(), password));
        let error = rig.start_source(source.unwrap(), true).finish().await.unwrap_err();
        let error = format!("{error:#}");
        assert!(error.contains(advice) && !error.contains("made-up"), "{tls}: {error}");
    }))
    .await;
}
