use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::{fs, thread};

use super::*;

#[test]
fn a_folder_keeps_the_first_bytes_and_leads_nowhere_else() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&"store".parse().unwrap(), &S3Options::default(), dir.path()).unwrap();
    let put = |body: &'static str| store.put_locked("a/b", body, "text/plain", &Lock::default());
    assert_eq!(put("one").unwrap().sha256, put("one").unwrap().sha256);
    for other in ["two", "on", "one more", ""] {
        assert_eq!(put(other).unwrap_err().kind, ErrorKind::Exists, "{other}");
    }
    assert_eq!(store.read("a/b", None, 3).unwrap().1, b"one");
    let keys: Vec<_> = store.list("").map(|entry| entry.unwrap().key).collect();
    assert_eq!(keys, ["a/b"]);

    fs::write(dir.path().join("outside"), "x").unwrap();
    std::os::unix::fs::symlink(dir.path(), dir.path().join("store/link")).unwrap();
    for (key, version, want) in [
        ("a/b", None, ErrorKind::TooLarge),
        ("a/b", Some("1"), ErrorKind::Absent),
        ("a/c", None, ErrorKind::Absent),
        ("a", None, ErrorKind::Alias),
        ("link/outside", None, ErrorKind::Alias),
        ("../outside", None, ErrorKind::BadKey),
        ("/a/b", None, ErrorKind::BadKey),
    ] {
        assert_eq!(store.read(key, version, 2).unwrap_err().kind, want, "{key}");
    }
}

#[test]
fn a_location_holds_only_what_lies_below_it() {
    for (location, uri, want) in [
        ("s3://logs/eu", "s3://logs/eu/a?versionId=7", Some("a")),
        ("s3://logs", "s3://logs/eu/a", Some("eu/a")),
        ("s3://logs/eu", "s3://logs/europe/a", None),
        ("s3://logs/eu", "s3://logs/eu/../us/a", None),
        ("s3://logs/eu", "s3://other/eu/a", None),
        ("/srv/logs", "file:///srv/logs/a", Some("a")),
        ("/srv/logs", "file:///srv/logs2/a", None),
        ("/srv/logs", "file:///srv/logs/../a", None),
    ] {
        let object = ObjectUri::parse(uri).unwrap();
        assert_eq!(location.parse::<Location>().unwrap().key_of(&object), want, "{uri}");
    }
}

/// A bucket that gives these answers, each a status with its headers and a body, in turn.
fn scripted(answers: Vec<(&'static str, String)>) -> Store {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for ((head, body), stream) in answers.into_iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let length = body.len();
            write!(
                stream,
                "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
            )
            .unwrap();
        }
    });
    let auth = serde_json::json!({"access_key_id": "a", "secret_access_key": "b"});
    let options = serde_json::json!({"endpoint": endpoint, "region": "us-east-1", "auth": auth});
    let options = serde_json::from_value(options).unwrap();
    Store::open(&"s3://logs/eu".parse().unwrap(), &options, Path::new(".")).unwrap()
}

#[test]
fn an_answer_says_absent_denied_or_outage() {
    for (head, code, want) in [
        ("404 X", "NoSuchVersion", ErrorKind::Absent),
        ("404 X", "NoSuchBucket", ErrorKind::Refused),
        ("405 X\r\nx-amz-delete-marker: true", "MethodNotAllowed", ErrorKind::Absent),
        ("403 X", "AccessDenied", ErrorKind::Denied),
        ("503 X", "SlowDown", ErrorKind::Outage),
        ("307 X\r\nlocation: /elsewhere", "TemporaryRedirect", ErrorKind::Alias),
        ("200 X\r\nx-amz-version-id: 8", "", ErrorKind::Absent),
    ] {
        let store = scripted(vec![(head, format!("<Error><Code>{code}</Code></Error>"))]);
        assert_eq!(store.read("a", Some("7"), 99).unwrap_err().kind, want, "{head}");
    }
}

#[test]
fn a_listing_joins_its_pages_and_keeps_delete_markers() {
    let page = |more: bool, items: &str| {
        let head =
            "<Name>logs</Name><EncodingType>url</EncodingType><NextKeyMarker>eu/a</NextKeyMarker>";
        (
            "200 X",
            format!("<R>{head}{items}<IsTruncated>{more}</IsTruncated><MaxKeys>2</MaxKeys></R>"),
        )
    };
    let item = |tag: &str, key: &str| {
        format!("<{tag}><Key>eu/{key}</Key><VersionId>1</VersionId></{tag}>")
    };
    let first = item("Version", "0") + &item("DeleteMarker", "a") + &item("Version", "a");
    let store = scripted(vec![page(true, &first), page(false, &item("Version", "b+c%2B"))]);
    let listed: Vec<_> = store
        .list("")
        .map(Result::unwrap)
        .map(|entry| (entry.key, entry.is_delete_marker))
        .collect();
    let want = [("0", false), ("a", true), ("a", false), ("b c+", false)];
    assert_eq!(listed, want.map(|(key, is_marker)| (key.to_owned(), is_marker)));
}

#[test]
fn a_write_is_confirmed_only_with_all_that_was_asked_for() {
    let (now, day) = (Timestamp::now(), jiff::SignedDuration::from_hours(24));
    let lock =
        Lock { retain_until: Some(now + day), legal_hold: true, kms_key_id: Some("k1".into()) };
    let good = Metadata {
        version_id: Some("1".into()),
        modified: Some(now),
        lock_mode: Some(LockMode::Compliance),
        retain_until: lock.retain_until,
        legal_hold: true,
        kms_key_id: Some("arn:aws:kms:k1".into()),
        ..Metadata::default()
    };
    let ok = || good.clone();
    let earlier =
        Metadata { modified: Some(now - day / 2), retain_until: Some(now + day / 2), ..ok() };
    for (case, stored, is_new, want) in [
        ("as asked", ok(), true, true),
        ("governance", Metadata { lock_mode: Some(LockMode::Governance), ..ok() }, true, false),
        ("shorter", earlier.clone(), true, false),
        ("as long, from an earlier write", earlier, false, true),
        (
            "shorter, from an earlier write",
            Metadata { retain_until: Some(now), ..ok() },
            false,
            false,
        ),
        ("no hold", Metadata { legal_hold: false, ..ok() }, true, false),
        ("another key", Metadata { kms_key_id: Some("k2".into()), ..ok() }, true, false),
    ] {
        assert_eq!(lock.confirm(&stored, is_new).is_ok(), want, "{case}");
    }
}
