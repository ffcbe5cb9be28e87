//! A registry on loopback that keeps whatever is put, for the faults that a real one will not make.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

#[derive(Default)]
pub struct State {
    /// By path.
    pub objects: BTreeMap<String, Vec<u8>>,
    /// Answer everything with this status; 0 closes the connection instead.
    pub fault: Option<u16>,
    /// The `Authorization` header of the one valid login.
    pub login: Option<String>,
    /// Exchange the login for a token, rather than take it on each request.
    pub issues_tokens: bool,
    /// Send downloads of blobs there.
    pub blob_store: Option<SocketAddr>,
    /// The path and `Authorization` header of each request.
    pub requests: Vec<(String, Option<String>)>,
}

pub struct MockRegistry {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl MockRegistry {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = mock.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // A client may hang up on an answer that it refuses.
                let _ = serve(&stream, &state);
            }
        });
        mock
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let is_tls = !reader.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase);
    if is_tls {
        return Ok(());
    }
    let head: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header =
        |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).map(String::from);
    let mut body = vec![0; header("content-length: ").map_or(0, |size| size.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let request: Vec<_> = head[0].split(' ').collect();
    let answer =
        state.lock().unwrap().answer(request[0], request[1], header("authorization: "), body);
    let (status, headers, body) = answer;
    if status == 0 {
        return Ok(());
    }
    write!(stream, "HTTP/1.1 {status} -\r\n{headers}connection: close\r\n\r\n")?;
    stream.write_all(&body)
}

impl State {
    fn answer(
        &mut self,
        method: &str,
        path: &str,
        authorization: Option<String>,
        body: Vec<u8>,
    ) -> (u16, String, Vec<u8>) {
        let empty = |status, headers: &str| (status, headers.to_string(), Vec::new());
        self.requests.push((path.into(), authorization.clone()));
        if let Some(status) = self.fault {
            return empty(status, "");
        }
        if path.starts_with("/token?service=mock&scope=repository%3Am%3Apull") {
            let grant = (200, String::new(), br#"{"token":"granted"}"#.to_vec());
            return if authorization == self.login { grant } else { empty(401, "") };
        }
        if self.issues_tokens && authorization.as_deref() != Some("Bearer granted") {
            return empty(401, "www-authenticate: Bearer realm=\"/token\",service=\"mock\"\r\n");
        }
        if !self.issues_tokens && self.login.is_some() && authorization != self.login {
            return empty(401, "www-authenticate: Basic realm=\"mock\"\r\n");
        }
        match (method, self.blob_store) {
            ("POST", _) => empty(202, "location: /upload?id=1\r\n"),
            ("PUT", _) => {
                self.objects.insert(
                    path.replace("/upload?id=1&digest=sha256%3A", "/v2/m/blobs/sha256:"),
                    body,
                );
                empty(201, "")
            }
            (_, Some(store)) if path.contains("/blobs/") => {
                empty(307, &format!("location: http://{store}{path}\r\n"))
            }
            _ => self
                .objects
                .get(path)
                .map_or(empty(404, ""), |bytes| (200, String::new(), bytes.clone())),
        }
    }
}
