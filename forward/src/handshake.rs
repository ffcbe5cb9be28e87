//! The handshake in which both ends show that they hold a shared key, and a client may name a user.
//!
//! ```text
//! server  ["HELO", {nonce, auth: the salt for passwords or "", keepalive}]
//! client  ["PING", hostname, salt, sha512(salt, hostname, nonce, key), user, sha512(auth, user, password)]
//! server  ["PONG", is_accepted, reason, hostname, sha512(salt, hostname, nonce, key)]
//! ```
//!
//! It authenticates the start of a connection and no more: only TLS protects what follows.

use std::collections::BTreeMap;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Context, SHA512};

use crate::pack::Packer;
use crate::{Reader, Token};

pub struct Party {
    pub hostname: String,
    pub shared_key: String,
}

impl Party {
    fn proof(&self, salt: &[u8], hostname: &[u8], nonce: &[u8]) -> String {
        sha512_hex(&[salt, hostname, nonce, self.shared_key.as_bytes()])
    }
}

pub struct Server {
    pub party: Party,
    /// Passwords by name. With none, no user is asked for.
    pub users: BTreeMap<String, String>,
}

/// The server's side of one handshake.
pub struct Challenge<'a> {
    server: &'a Server,
    nonce: [u8; 16],
    password_salt: [u8; 16],
}

impl<'a> Challenge<'a> {
    pub fn new(server: &'a Server) -> Self {
        Self { server, nonce: random(), password_salt: random() }
    }

    pub fn helo(&self) -> Vec<u8> {
        let auth = if self.server.users.is_empty() { &[][..] } else { &self.password_salt };
        let mut helo = Packer::default();
        helo.array(2).str("HELO").map(3).str("nonce").bin(&self.nonce).str("auth").bin(auth);
        helo.str("keepalive").bool(true).finish()
    }

    /// The PONG, and either the user, if one was asked for, or why the client is refused.
    pub fn judge(&self, ping: &[u8]) -> (Vec<u8>, Result<Option<&'a str>, &'static str>) {
        let (verdict, hostname) = (self.verify(ping), &self.server.party.hostname);
        let mut pong = Packer::default();
        pong.array(5).str("PONG").bool(verdict.is_ok());
        match &verdict {
            Ok((proof, _)) => pong.str("").str(hostname).str(proof),
            Err(reason) => pong.str(reason).str("").str(""),
        };
        (pong.finish(), verdict.map(|(_, user)| user))
    }

    fn verify(&self, ping: &[u8]) -> Result<(String, Option<&'a str>), &'static str> {
        let Server { party, users } = self.server;
        let fields = fields("PING", ping).map(|fields| fields.map(Token::bytes));
        let Some([Some(hostname), Some(salt), Some(proof), user, password]) = fields else {
            return Err("a handshake with a shared key must come first");
        };
        if !equal(&party.proof(salt, hostname, &self.nonce), proof) {
            return Err("shared_key mismatch");
        }
        // Our proof would then be the client's own, which it must refuse.
        if hostname == party.hostname.as_bytes() {
            return Err("both ends have the same self_hostname");
        }
        let known = users.iter().fold(None, |found, (name, secret)| {
            let digest = sha512_hex(&[&self.password_salt, name.as_bytes(), secret.as_bytes()]);
            let fits =
                equal(&digest, password.unwrap_or_default()) && user == Some(name.as_bytes());
            if fits { Some(name.as_str()) } else { found }
        });
        if known.is_none() && !users.is_empty() {
            return Err("username/password mismatch");
        }
        Ok((party.proof(salt, party.hostname.as_bytes(), &self.nonce), known))
    }
}

pub struct Client {
    pub party: Party,
    pub username: String,
    pub password: String,
}

/// The client's side of one handshake, once it has the HELO.
pub struct Response<'a> {
    client: &'a Client,
    nonce: &'a [u8],
    password_salt: &'a [u8],
    salt: [u8; 16],
    /// Whether the connection may carry more than one message.
    pub keeps_alive: bool,
}

impl<'a> Response<'a> {
    /// `None` if this is no HELO.
    pub fn new(client: &'a Client, helo: &'a [u8]) -> Option<Self> {
        let (mut nonce, mut password_salt, mut keeps_alive) = (None, None, true);
        let read = after_name("HELO", 1, helo)?.options(|key, value| match key {
            b"nonce" => nonce = value.bytes(),
            b"auth" => password_salt = value.bytes(),
            b"keepalive" => keeps_alive = value != Token::Bool(false),
            _ => {}
        });
        let (nonce, password_salt) = (read.ok().and(nonce)?, password_salt.unwrap_or_default());
        Some(Self { client, nonce, password_salt, salt: random(), keeps_alive })
    }

    pub fn ping(&self) -> Vec<u8> {
        let Client { party, username, password } = self.client;
        // Fluent Bit takes the salt only as a string, and Node decodes a string as UTF-8.
        let salt = self.salt();
        let mut ping = Packer::default();
        ping.array(6).str("PING").str(&party.hostname).str(&salt);
        ping.str(party.proof(salt.as_bytes(), party.hostname.as_bytes(), self.nonce));
        match self.password_salt {
            [] => ping.str("").str(""),
            salt => ping.str(username).str(sha512_hex(&[
                salt,
                username.as_bytes(),
                password.as_bytes(),
            ])),
        };
        ping.finish()
    }

    /// The error completes "the server …", and quotes nothing that it sent.
    pub fn check(&self, pong: &[u8]) -> Result<(), &'static str> {
        let party = &self.client.party;
        let [verdict, _, hostname, proof] = fields("PONG", pong).ok_or("sent no PONG")?;
        let [hostname, proof] = [hostname, proof].map(|field| field.bytes().unwrap_or_default());
        if verdict != Token::Bool(true) {
            Err("refused the shared key, the user or `security.self_hostname`")
        } else if hostname == party.hostname.as_bytes() {
            Err("claims our own hostname, so its proof may be a copy of ours")
        } else if !equal(&party.proof(self.salt().as_bytes(), hostname, self.nonce), proof) {
            Err("does not hold the shared key")
        } else {
            Ok(())
        }
    }

    fn salt(&self) -> String {
        hex::encode(self.salt)
    }
}

pub fn is_helo(value: &[u8]) -> bool {
    after_name("HELO", 1, value).is_some()
}

pub fn random() -> [u8; 16] {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system gives random bytes");
    bytes
}

fn after_name<'a>(name: &str, fields: usize, value: &'a [u8]) -> Option<Reader<'a>> {
    let mut reader = Reader(value);
    let fits = reader.token().ok()? == Token::Array(fields as u32 + 1)
        && reader.token().ok()?.bytes()? == name.as_bytes();
    fits.then_some(reader)
}

fn fields<'a, const N: usize>(name: &str, value: &'a [u8]) -> Option<[Token<'a>; N]> {
    let (mut reader, mut fields) = (after_name(name, N, value)?, [Token::Nil; N]);
    for field in &mut fields {
        *field = reader.token().ok()?;
    }
    Some(fields)
}

fn sha512_hex(parts: &[&[u8]]) -> String {
    let mut digest = Context::new(&SHA512);
    parts.iter().for_each(|part| digest.update(part));
    hex::encode(digest.finish())
}

fn equal(wanted: &str, offered: &[u8]) -> bool {
    verify_slices_are_equal(wanted.as_bytes(), offered).is_ok()
}
