//! An HTTP server on loopback that answers as a test tells it to, and remembers what it was sent.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

#[derive(Clone)]
pub struct Request {
    /// Such as `POST /path?query`.
    pub line: String,
    /// By name in lower case.
    pub headers: HashMap<String, String>,
    /// Decompressed.
    pub body: String,
    pub at: Instant,
    /// What it was answered.
    pub status: u16,
}

pub struct Answer {
    status: u16,
    headers: String,
    body: String,
}

pub fn status(status: u16) -> Answer {
    Answer { status, headers: String::new(), body: String::new() }
}

impl Answer {
    /// Closes the connection instead of answering.
    pub const HANG_UP: u16 = 0;

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { headers: format!("{}{name}: {value}\r\n", self.headers), ..self }
    }

    pub fn body(self, body: impl ToString) -> Self {
        Self { body: body.to_string(), ..self }
    }
}

type Handler = Box<dyn FnMut(&Request) -> Answer + Send>;

struct State {
    handler: Handler,
    requests: Vec<Request>,
}

pub struct Mock {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub fn start(handler: impl FnMut(&Request) -> Answer + Send + 'static) -> Self {
        Self::start_with_tls(None, handler)
    }

    pub fn start_with_tls(
        tls: Option<ServerConfig>,
        handler: impl FnMut(&Request) -> Answer + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state =
            Arc::new(Mutex::new(State { handler: Box::new(handler), requests: Vec::new() }));
        let mock = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        let tls = tls.map(Arc::new);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (state, tls) = (state.clone(), tls.clone());
                thread::spawn(move || match tls.map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(connection) => serve(StreamOwned::new(connection, stream), &state),
                    None => serve(stream, &state),
                });
            }
        });
        mock
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn answer(&self, handler: impl FnMut(&Request) -> Answer + Send + 'static) {
        self.state.lock().unwrap().handler = Box::new(handler);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    pub fn count(&self) -> usize {
        self.state.lock().unwrap().requests.len()
    }

    /// The `n` of each NDJSON event in the requests that were answered with 200, sorted.
    pub fn accepted(&self) -> Vec<u64> {
        let accepted = self.requests().into_iter().filter(|request| request.status == 200);
        let mut numbers: Vec<_> = accepted.flat_map(|request| numbers(&request.body)).collect();
        numbers.sort_unstable();
        numbers
    }
}

pub fn numbers(ndjson: &str) -> Vec<u64> {
    let events = ndjson.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.filter_map(|event| event["n"].as_u64()).collect()
}

/// A numbered event for each of these, with the marked ones holding the word "poison".
pub fn events(range: std::ops::Range<u64>, poisoned: impl Fn(u64) -> bool) -> String {
    let text = |n| if poisoned(n) { "poison" } else { "fine" };
    range.map(|n| format!("{{\"n\":{n},\"text\":\"{}\"}}\n", text(n))).collect()
}

pub fn refuse_poison(request: &Request) -> Answer {
    status(if request.body.contains("poison") { 400 } else { 200 })
}

fn serve(stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    while let Some(mut request) = read_request(&mut stream)? {
        let mut state = state.lock().unwrap();
        let Answer { status, headers, body } = (state.handler)(&request);
        request.status = status;
        state.requests.push(request);
        drop(state);
        if status == Answer::HANG_UP {
            break;
        }
        let length = body.len();
        let text =
            format!("HTTP/1.1 {status} X\r\ncontent-length: {length}\r\n{headers}\r\n{body}");
        stream.get_mut().write_all(text.as_bytes())?;
        stream.get_mut().flush()?;
    }
    Ok(())
}

fn read_request(stream: &mut impl BufRead) -> io::Result<Option<Request>> {
    let mut lines = stream.lines();
    let Some(first) = lines.next().transpose()? else { return Ok(None) };
    let mut headers = HashMap::new();
    while let Some((name, value)) = lines.next().transpose()?.unwrap_or_default().split_once(": ") {
        headers.insert(name.to_lowercase(), value.to_owned());
    }
    let mut bytes = vec![0; headers.get("content-length").map_or(0, |text| text.parse().unwrap())];
    stream.read_exact(&mut bytes)?;
    let body = match headers.get("content-encoding").map(String::as_str) {
        Some("gzip") => io::read_to_string(flate2::read::GzDecoder::new(&bytes[..]))?,
        Some("deflate") => io::read_to_string(flate2::read::ZlibDecoder::new(&bytes[..]))?,
        _ => String::from_utf8(bytes).unwrap(),
    };
    let line = first.trim_end_matches(" HTTP/1.1").to_owned();
    Ok(Some(Request { line, headers, body, at: Instant::now(), status: 0 }))
}
