//! A stand-in for a versioned S3 bucket on loopback, for the answers that a real one will not give.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

pub struct Bucket {
    pub url: String,
    contents: Arc<Mutex<Contents>>,
}

#[derive(Default)]
pub struct Contents {
    /// By `BUCKET/KEY`, oldest first. A version's id is `v` and its place, from 1.
    pub objects: BTreeMap<String, Vec<Version>>,
    /// Given for every key and version.
    pub any: Option<Version>,
    /// Given in place of every answer.
    pub status: Option<u16>,
    pub delay: Duration,
    /// Such as `GET /bucket/key?versionId=v1`.
    pub requests: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Version {
    /// In lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Version {
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self { headers: BTreeMap::new(), body: body.into() }
    }

    pub fn with(mut self, header: &str, value: &str) -> Self {
        self.headers.insert(header.into(), value.into());
        self
    }
}

impl Contents {
    /// Returns the new version's id.
    pub fn put(&mut self, path: &str, version: Version) -> String {
        let versions = self.objects.entry(path.into()).or_default();
        let id = format!("v{}", versions.len() + 1);
        versions.push(version.with("x-amz-version-id", &id));
        id
    }

    fn answer(&mut self, method: &str, target: &str, mut sent: Version) -> (u16, Version) {
        self.requests.push(format!("{method} {target}"));
        let (path, id) = match target[1..].split_once("?versionId=") {
            Some((path, id)) => (path, Some(id)),
            None => (&target[1..], None),
        };
        if let Some(status) = self.status {
            return (status, Version::default().with("location", "/elsewhere"));
        }
        if method == "PUT" {
            let kept = ["x-amz-object-lock", "x-amz-server-side", "content-type"];
            sent.headers.retain(|name, _| kept.iter().any(|start| name.starts_with(start)));
            return (200, Version::default().with("x-amz-version-id", &self.put(path, sent)));
        }
        let mut versions = self.objects.get(path).into_iter().flatten().rev();
        let found = versions.find(|of| id.is_none_or(|id| of.headers["x-amz-version-id"] == id));
        found.or(self.any.as_ref()).map_or((404, Version::default()), |found| (200, found.clone()))
    }
}

impl Bucket {
    pub fn start() -> Self {
        let contents = Arc::<Mutex<Contents>>::default();
        let shared = contents.clone();
        let url = listen(move |method, target, sent| {
            let mut contents = shared.lock().expect("no answer panicked");
            let (answer, delay) = (contents.answer(method, target, sent), contents.delay);
            drop(contents);
            thread::sleep(delay);
            answer
        });
        Self { url, contents }
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().expect("no answer panicked")
    }

    /// The lines of a table under `stores` that reach it.
    pub fn options(&self) -> String {
        let auth = r#"{ access_key_id = "reader-0001", secret_access_key = "none" }"#;
        format!("endpoint = {:?}\nregion = \"us-east-1\"\nauth = {auth}\n", self.url)
    }
}

/// Serves HTTP/1.1 on loopback until the process ends, and returns the URL.
/// `answer` gets each request's method, target, headers and body.
pub fn listen(
    answer: impl Fn(&str, &str, Version) -> (u16, Version) + Clone + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
    let url = format!("http://{}", listener.local_addr().expect("it is bound"));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = answer.clone();
            thread::spawn(move || while serve(&stream, &answer).is_ok() {});
        }
    });
    url
}

fn serve(
    mut stream: &TcpStream,
    answer: impl Fn(&str, &str, Version) -> (u16, Version),
) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let first = head.first().ok_or(io::ErrorKind::UnexpectedEof)?;
    let [method, target, _] = first.split(' ').collect::<Vec<_>>()[..] else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let mut sent = headers.fold(Version::default(), |sent, (name, value)| sent.with(name, value));
    let length = sent.headers.get("content-length").and_then(|length| length.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_end(&mut sent.body)?;

    let (status, Version { headers, body }) = answer(method, target, sent);
    let headers: String =
        headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
    stream.write_all(&[head.as_bytes(), if method == "HEAD" { &[] } else { &body }].concat())
}
