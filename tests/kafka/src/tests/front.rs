//! Puts mutual TLS and SASL (PLAIN, and SCRAM as in RFC 5802) in front of a broker that has neither.

use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use sealpipe_testkit::Rig;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub const USER: &str = "sealpipe";
pub const PASSWORD: &str = "made-up, with = in it";
const API_VERSIONS: i16 = 18;
const HANDSHAKE: i16 = 17;
const AUTHENTICATE: i16 = 36;
const AUTHENTICATION_FAILED: i16 = 58;
const ROUNDS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

/// Writes `ca.pem`, `client.pem`, `client.key` and `stranger.pem`. The server is `localhost`.
pub fn acceptor(rig: &Rig) -> TlsAcceptor {
    let params = |name: &str| {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params
    };
    let [authority, _] = ["ca", "stranger"].map(|name| {
        let mut params = params(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        rig.append(&format!("{name}.pem"), authority.pem());
        authority
    });
    let [(client, client_key), (server, server_key)] = ["client", "localhost"].map(|name| {
        let key = KeyPair::generate().unwrap();
        (params(name).signed_by(&key, &authority).unwrap(), key)
    });
    rig.append("client.pem", client.pem());
    rig.append("client.key", client_key.serialize_pem());
    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_single_cert(vec![server.into()], PrivatePkcs8KeyDer::from(server_key).into());
    Arc::new(config.unwrap()).into()
}

pub async fn serve(listener: TcpListener, acceptor: TlsAcceptor, broker: String) {
    while let Ok((client, _)) = listener.accept().await {
        let (acceptor, broker) = (acceptor.clone(), broker.clone());
        tokio::spawn(async move {
            let mut client = acceptor.accept(client).await?;
            let mut broker = TcpStream::connect(broker).await?;
            authenticate(&mut client, &mut broker).await?;
            tokio::io::copy_bidirectional(&mut client, &mut broker).await
        });
    }
}

async fn authenticate(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
    broker: &mut TcpStream,
) -> io::Result<()> {
    let (mut mechanism, mut transcript) = (String::new(), String::new());
    loop {
        let request = read_frame(client).await?;
        let number = |at: usize| i16::from_be_bytes([request[at], request[at + 1]]);
        let (id, body) = (&request[4..8], &request[10 + number(8) as usize..]);
        let text = |from: usize| String::from_utf8_lossy(&body[from..]).into_owned();
        match number(0) {
            API_VERSIONS => {
                write_frame(broker, &[&request]).await?;
                write_frame(client, &[&read_frame(broker).await?]).await?;
            }
            HANDSHAKE => {
                mechanism = text(2);
                write_frame(client, &[id, &[0, 0, 0, 0, 0, 1], body]).await?;
            }
            AUTHENTICATE => {
                let answer = match &*mechanism {
                    "PLAIN" => (text(4) == format!("\0{USER}\0{PASSWORD}")).then(String::new),
                    _ => scram(&mechanism, &mut transcript, &text(4)),
                };
                let error = answer.as_ref().map_or(AUTHENTICATION_FAILED, |_| 0).to_be_bytes();
                let bytes = answer.as_deref().unwrap_or_default().as_bytes();
                let (no_message, length) = ([0xff; 2], (bytes.len() as u32).to_be_bytes());
                let lifetime = &[0; 8][..if number(2) > 0 { 8 } else { 0 }];
                write_frame(client, &[id, &error, &no_message, &length, bytes, lifetime]).await?;
                if answer.is_some_and(|answer| !answer.starts_with("r=")) {
                    return Ok(());
                }
            }
            _ => return Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}

fn scram(mechanism: &str, transcript: &mut String, message: &str) -> Option<String> {
    if let Some(nonce) = message.strip_prefix(&format!("n,,n={USER},r=")) {
        let challenge = format!("r={nonce}front,s={},i={ROUNDS}", BASE64_STANDARD.encode("salt"));
        *transcript = format!("{},{challenge}", &message[3..]);
        return Some(challenge);
    }
    let (kdf, mac) = match mechanism {
        "SCRAM-SHA-256" => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
        _ => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
    };
    let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
    let mut salted = vec![0; mac.digest_algorithm().output_len()];
    pbkdf2::derive(kdf, ROUNDS, b"salt", PASSWORD.as_bytes(), &mut salted);
    let (last, proof) = message.rsplit_once(",p=")?;
    let (signed, client_key) = (format!("{transcript},{last}"), sign(&salted, "Client Key"));
    let signature =
        sign(digest::digest(mac.digest_algorithm(), client_key.as_ref()).as_ref(), &signed);
    let want: Vec<_> =
        client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
    let own_proof = sign(sign(&salted, "Server Key").as_ref(), &signed);
    (BASE64_STANDARD.encode(want) == proof)
        .then(|| format!("v={}", BASE64_STANDARD.encode(own_proof)))
}

async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut frame).await.map(|_| frame)
}

async fn write_frame(stream: &mut (impl AsyncWrite + Unpin), parts: &[&[u8]]) -> io::Result<()> {
    let frame = parts.concat();
    stream.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat()).await?;
    stream.flush().await
}
