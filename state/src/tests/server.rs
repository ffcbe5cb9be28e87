//! A Redis that is set up wrongly, fails, or loses what it had.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{fs, thread};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use super::*;

#[test]
fn wrong_options_are_named_and_no_secret_is_quoted() {
    for (options, says) in [
        (json!({"url": "redis://localhost"}), "no effect on the embedded store"),
        (json!({"type": "redis"}), "`url` is missing"),
        (json!({"type": "redis", "url": "https://:hunter2@host"}), "not a Redis URL"),
        (json!({"type": "redis", "url": "rediss://hunter2:1#2@host"}), "not a Redis URL"),
        (json!({"type": "redis", "url": "rediss://hunter2:1?2@host"}), "not a Redis URL"),
        (json!({"type": "redis", "url": "rediss://hunter2:1/2@host"}), "not a Redis URL"),
        (json!({"type": "redis", "url": "redis://:hunter2@host.invalid"}), "unencrypted"),
        (json!({"type": "redis", "url": "redis://[::1]", "user": "u"}), "no `password`"),
        (json!({"type": "redis", "url": "redis://[::1]", "tls": {"ca_file": "a"}}), "without TLS"),
        (json!({"type": "redis", "url": "rediss://[::1]", "tls": {"ca_file": "a"}}), "cannot read"),
        (json!({"type": "redis", "url": "redis://[::1]", "key_prefix": "a{b}"}), "usable prefix"),
        (json!({"type": "redis", "url": "redis://[::1]", "replica_timeout_secs": 0}), "range"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let error = Stores::new(&parse_options(options).unwrap(), dir.path()).err().unwrap();
        let error = error.to_string();
        assert!(error.contains(says) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_could_drop_state_is_refused() {
    for (settings, allow_volatile, says) in [
        ("appendonly no", false, Some("appendonly yes")),
        ("appendfsync everysec", false, Some("appendfsync always")),
        ("appendonly no", true, None),
        ("rename-command CONFIG ''", false, None),
        ("maxmemory 1gb\nmaxmemory-policy allkeys-lru", true, Some("evicts keys")),
        ("maxmemory 1gb\nmaxmemory-policy volatile-lru", false, None),
        ("user default on nopass ~* +@all -zrem", false, Some("denies a command")),
        ("user default on nopass ~* +@all -info", false, Some("denies a command")),
    ] {
        let redis = Redis::with(settings);
        let site = Site::on(&redis).with("allow_volatile", allow_volatile);
        match says {
            Some(says) => assert!(site.refusal().contains(says), "{}", site.refusal()),
            None => write(&mut site.open(), b"key", b"value"),
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn tls_and_a_user_with_only_the_documented_rights() {
    let files = tempfile::tempdir().unwrap();
    let file = |name: &str, pem: String| {
        fs::write(files.path().join(name), pem).unwrap();
        files.path().join(name).display().to_string()
    };
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "Test CA");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let (key, params) =
        (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".into()]));
    let crt = file("crt", params.unwrap().signed_by(&key, &authority).unwrap().pem());
    let (ca, key) = (file("ca", authority.pem()), file("key", key.serialize_pem()));
    let password = format!("p@ss/{}#", fastrand::u64(..));
    let manual = include_str!("../../../docs/state.md");
    let rights = manual.lines().find(|line| line.starts_with("user sealpipe ")).unwrap();
    let redis = Redis::with(&format!(
        "port 0\ntls-port PORT\ntls-cert-file {crt}\ntls-key-file {key}\ntls-ca-cert-file {ca}\n\
         user default off\n{}",
        rights.replace("SECRET", &password)
    ));
    let site = || {
        (Site::on(&redis).with("url", redis.url().replace("redis", "rediss") + "/3"))
            .with("user", "sealpipe")
            .with("password", &*password)
            .with("tls", json!({"ca_file": ca, "crt_file": crt, "key_file": key}))
    };
    only_what_was_committed_and_not_rolled_back_survives(&site().with("key_prefix", "sealpipe:a"));
    a_full_state_has_room_again_once_entries_expire(&site());
    for (key, value, says) in [
        ("password", json!(password.clone() + "x"), "does not accept the credentials"),
        ("user", json!("other"), "does not accept the credentials"),
        ("key_prefix", json!("other"), "denies a command"),
        ("tls", json!({"crt_file": crt, "key_file": key}), "is not trusted"),
        ("tls", json!({"ca_file": ca}), "no answer from"),
    ] {
        let refusal = site().with(key, value).refusal();
        assert!(refusal.contains(says) && !refusal.contains(&password), "{refusal}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_loss_of_state_stops_every_replica_until_it_is_accepted() {
    type Loss = fn(&mut Redis, &[(std::path::PathBuf, Vec<u8>)]);
    let losses: [(&str, Loss); 5] = [
        ("flushed", |redis, _| redis.query(&["FLUSHALL"]).unwrap()),
        ("no entries", |redis, _| redis.query(&["DEL", "sealpipe:{detector}:entries"]).unwrap()),
        ("no timers", |redis, _| redis.query(&["DEL", "sealpipe:{detector}:order"]).unwrap()),
        ("restarted empty", |redis, _| {
            redis.kill();
            fs::remove_dir_all(redis.data()).unwrap();
            redis.restart();
        }),
        ("gone back in time", |redis, backup| {
            redis.kill();
            backup.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
            redis.restart();
        }),
    ];
    for (case, lose) in losses {
        let mut redis = Redis::start();
        let site = Site::on(&redis);
        let location = site.locate().unwrap();
        let mut state = location.open(owner(1)).unwrap();
        let files = fs::read_dir(redis.data()).unwrap().map(|entry| entry.unwrap().path());
        let backup: Vec<_> = files.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
        write(&mut state, b"key", b"value");
        lose(&mut redis, &backup);

        state.get(b"key").unwrap();
        assert!(state.commit().unwrap_err().is::<Refusal>(), "{case}: a cached read");
        assert!(Site::on(&redis).refusal().contains("has lost"), "{case}: a new replica");
        let refusal = site.refusal();
        let token = refusal.split('"').nth(1).unwrap();
        assert!(Site::on(&redis).with("accept_loss", "run-other").open_as(1).is_err(), "{case}");
        let accepts = Site::on(&redis).with("accept_loss", token);
        write(&mut accepts.open(), b"key", b"new");
        assert_eq!(read(&mut location.open(owner(1)).unwrap(), b"key").unwrap(), b"new", "{case}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn later_commits_do_not_cover_up_lost_ones() {
    let mut redis = Redis::start();
    let (witness, unaware) = (Site::on(&redis), Site::on(&redis));
    drop(unaware.open());
    let files = fs::read_dir(redis.data()).unwrap().map(|entry| entry.unwrap().path());
    let backup: Vec<_> = files.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    write(&mut witness.open(), b"lost", b"value");
    redis.kill();
    backup.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    redis.restart();
    let mut state = unaware.open();
    (0..9).for_each(|n| write(&mut state, b"later", &[n]));
    assert!(witness.refusal().contains("has lost"));
    assert!(state.slowest(0).unwrap_err().is::<Refusal>());
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_server_takes_no_part_of_a_commit() {
    let redis = Redis::start();
    let site = Site::on(&redis);
    let mut state = site.open();
    write(&mut state, b"old", b"value");
    redis.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]).unwrap();
    state.delete(b"old").unwrap();
    state.hold(&findings("held")).unwrap();
    assert!(state.commit().unwrap_err().to_string().contains("maxmemory"));
    redis.query::<()>(&["CONFIG", "SET", "maxmemory", "0"]).unwrap();
    let mut state = site.open();
    assert!(read(&mut state, b"old").is_some() && to_deliver(&mut state).is_empty());
}

type Filter = Box<dyn FnMut(&[u8]) -> bool + Send>;

/// Passes connections on to Redis, but hangs up in place of so many replies to a commit.
fn lossy_proxy(port: u16, to_lose: Arc<AtomicU32>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let pass = |from: &TcpStream, to: &TcpStream, mut passes: Filter| {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        thread::spawn(move || {
            let mut buffer = [0; 65_536];
            while let Ok(length @ 1..) = from.read(&mut buffer)
                && passes(&buffer[..length])
                && to.write_all(&buffer[..length]).is_ok()
            {}
            to.shutdown(Shutdown::Both)
        });
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
            let (commits, to_lose) = (Arc::new(AtomicU32::new(0)), to_lose.clone());
            let seen = commits.clone();
            let note = move |request: &[u8]| {
                let is_commit = String::from_utf8_lossy(request).contains(r#""name":"commit""#);
                seen.store(is_commit.into(), SeqCst);
                true
            };
            let spare = move |_: &[u8]| {
                commits.load(SeqCst) == 0
                    || to_lose.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_err()
            };
            pass(&client, &server, Box::new(note));
            pass(&server, &client, Box::new(spare));
        }
    });
    url
}

#[test]
#[ignore = "needs redis-server"]
fn a_commit_whose_reply_is_lost_counts_once_and_its_findings_are_delivered() {
    for (lost, want) in [(1, Some(Commit::Done)), (2, None)] {
        let (redis, to_lose) = (Redis::start(), Arc::new(AtomicU32::new(0)));
        let site = Site::on(&redis).with("url", lossy_proxy(redis.port, to_lose.clone()));
        let mut state = site.open();
        state.put(b"key", b"value", Millis::MAX).unwrap();
        state.hold(&findings("held")).unwrap();
        to_lose.store(lost, SeqCst);
        assert_eq!((state.commit().ok(), to_lose.load(SeqCst)), (want, 0));
        drop(state);
        let mut state = site.open();
        assert_eq!((to_deliver(&mut state), state.bytes()), (vec!["held".into()], 1 + 3 + 8 + 5));
    }
}

#[test]
fn a_server_that_repeats_a_refused_password_does_not_put_it_in_the_error() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        assert!(client.read(&mut [0; 512]).unwrap() > 0);
        client.write_all(b"-ERR unknown command 'AUTH', with args beginning with: 'hunter2'\r\n")
    });
    let site = Site::embedded().with("type", "redis").with("url", url).with("password", "hunter2");
    let refusal = site.refusal();
    assert!(refusal.contains("credentials") && !refusal.contains("hunter2"), "{refusal}");
}
