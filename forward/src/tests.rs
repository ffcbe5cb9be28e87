use proptest::prelude::*;
use sealpipe_json::Indexer;

use crate::handshake::{Challenge, Client, Party, Response, Server};
use crate::pack::Packer;
use crate::{Error, Message, Scanner, to_json};

fn bytes(spaced_hex: &str) -> Vec<u8> {
    hex::decode(spaced_hex.replace(' ', "")).unwrap()
}

fn json_of(msgpack: &[u8]) -> Result<String, Error> {
    let mut json = Vec::new();
    to_json(msgpack, 4, &mut json).map(|()| String::from_utf8(json).unwrap())
}

fn msgpack_of(json: &str) -> Vec<u8> {
    Packer::default().json(Indexer::new(8).parse(json.as_bytes()).unwrap().root()).finish()
}

#[test]
fn each_kind_of_value_has_one_form_in_json_or_is_refused() {
    let unknown = Error::Unsupported("an extension other than a valid time");
    for (msgpack, want) in [
        ("94 c0 c2 c3 90", Ok("[null,false,true,[]]")),
        ("94 7f e0 cc ff d0 80", Ok("[127,-32,255,-128]")),
        (
            "92 cf ffffffffffffffff d3 8000000000000000",
            Ok("[18446744073709551615,-9223372036854775808]"),
        ),
        ("92 ca 3dcccccd cb 4000000000000000", Ok("[0.1,2.0]")),
        ("92 ca 7fc00000 cb fff0000000000000", Ok(r#"["NaN","-Infinity"]"#)),
        ("93 a3 220a01 c4 02 c3a9 da 0001 5b", Ok(r#"["\"\n\u0001","é","["]"#)),
        ("83 01 80 c0 91 90 a1 7b de 0000", Ok(r#"{"1":{},"null":[[]],"{":{}}"#)),
        ("d7 00 00000001 00000002", Ok(r#""1970-01-01T00:00:01.000000002Z""#)),
        ("c7 08 00 00000001 3b9aca00", Ok(r#""1970-01-01T00:00:02Z""#)),
        ("d7 ff 00000004 00000002", Ok(r#""1970-01-01T00:00:02.000000001Z""#)),
        ("c7 0c ff 00000000 ffffffffffffffff", Ok(r#""1969-12-31T23:59:59Z""#)),
        ("c7 0c ff 00000000 7fffffffffffffff", Err(unknown)),
        ("d4 07 00", Err(unknown)),
        ("81 90 01", Err(Error::Unsupported("a key that is an array or a map"))),
        ("a2 ff 0a", Err(Error::InvalidUtf8)),
        ("91 91 91 91 90", Err(Error::TooDeep(4))),
        ("dd ffffffff 01", Err(Error::Truncated)),
        ("db ffffffff 61", Err(Error::Truncated)),
        ("91 c1", Err(Error::Reserved)),
    ] {
        assert_eq!(json_of(&bytes(msgpack)), want.map(String::from), "{msgpack}");
    }
}

#[test]
fn json_comes_back_with_its_values_and_a_number_that_does_not_fit_keeps_its_digits() {
    let same = r#"{"b":[1046.8333333333335,2.0,2882429806056571124,18446744073709551615,-7],"a":{"\n":"é"}}"#;
    for (json, want) in [
        (same, same),
        ("[18446744073709551616,1e999,-0]", r#"["18446744073709551616","1e999",-0.0]"#),
        (r#"["\u0041\ud800"]"#, "[\"A\u{fffd}\"]"),
    ] {
        assert_eq!(json_of(&msgpack_of(json)).unwrap(), want);
    }
}

#[test]
fn a_handshake_needs_the_key_on_both_ends_and_the_user() {
    let party =
        |hostname: &str, key: &str| Party { hostname: hostname.into(), shared_key: key.into() };
    let server =
        Server { party: party("server", "key"), users: [("app".into(), "word".into())].into() };
    for (hostname, key, username, password, want) in [
        ("client", "key", "app", "word", Ok(Some("app"))),
        ("client", "other", "app", "word", Err("shared_key mismatch")),
        ("client", "key", "app", "other", Err("username/password mismatch")),
        ("client", "key", "appw", "ord", Err("username/password mismatch")),
        ("server", "key", "app", "word", Err("both ends have the same self_hostname")),
    ] {
        let client = Client {
            party: party(hostname, key),
            username: username.into(),
            password: password.into(),
        };
        let (challenge, later) = (Challenge::new(&server), Challenge::new(&server));
        let helo = challenge.helo();
        let response = Response::new(&client, &helo).unwrap();
        let (pong, verdict) = challenge.judge(&response.ping());
        assert_eq!((verdict, response.check(&pong).is_ok()), (want, want.is_ok()));
        assert!(later.judge(&response.ping()).1.is_err(), "a PING was replayed");
        assert!(
            Response::new(&client, &helo).unwrap().check(&pong).is_err(),
            "a PONG was replayed"
        );
    }
}

proptest! {
    #[test]
    fn a_string_comes_back_wherever_it_needs_an_escape(text in "[a-z]{0,40}[\"\\\\\n\u{1}é]?[a-z]{0,20}") {
        let json = json_of(&Packer::default().str(&text).finish()).unwrap();
        let document = Indexer::new(1).parse(json.as_bytes()).unwrap();
        prop_assert_eq!(document.root().as_str().unwrap(), text);
    }

    #[test]
    fn any_bytes_end_where_they_end_however_they_arrive_and_give_json_or_an_error(
        msgpack in prop::collection::vec(prop_oneof![0x80..0x84u8, 0x90..0x95u8, 0xa0..0xa3u8, 0..4u8, any::<u8>()], 1..40)
    ) {
        let (whole, mut scanner) = (Scanner::default().scan(&msgpack), Scanner::default());
        let in_parts = (0..=msgpack.len()).map(|end| scanner.scan(&msgpack[..end]));
        prop_assert_eq!({ in_parts }.find(|found| *found != Ok(None)).unwrap_or(Ok(None)), whole);
        if let Ok(Some(extent)) = whole {
            let _ = Message::parse(&msgpack, extent);
        }
        let mut json = Vec::new();
        if to_json(&msgpack, 8, &mut json).is_ok() && str::from_utf8(&json).is_ok() {
            prop_assert!(matches!(whole, Ok(Some(_))) && Indexer::new(8).parse(&json).is_ok());
        }
    }
}
