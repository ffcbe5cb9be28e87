//! Signs what a guest states. The key stays in the host.
//!
//! Only the canonical JSON of a [`Receipt`] is ever signed, and the guest chooses nothing in it but
//! `statement`. So a signature can pass neither for another kind of record nor for another module's.

use std::sync::Arc;

use anyhow::Context as _;
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use sealpipe_evidence::receipt::{Receipt, ReceiptVersion};
use sealpipe_evidence::{Digest, Signed, canonical};
use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};
use wasmtime::component::{HasSelf, Linker};

use crate::Grants;
use crate::bindings::sealpipe::module::receipts as wit;
use crate::fault::Fault;
use crate::instance::Guest;

/// The deadline cannot interrupt the host, so one request must stay short.
const MAX_STATEMENT_BYTES: usize = 8 << 20;
const PRIVATE_TAG: &str = "PRIVATE KEY";

/// An Ed25519 key that can be used but not read back.
#[derive(Clone)]
pub struct ReceiptKey {
    pair: Arc<Ed25519KeyPair>,
    spki: Vec<u8>,
}

impl ReceiptKey {
    /// A new key, as PKCS#8 in PEM.
    pub fn generate_pem() -> String {
        let pkcs8 = Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1());
        pem_of(PRIVATE_TAG, pkcs8.expect("the system has a random source").as_ref())
    }

    pub fn from_pem(text: &[u8]) -> anyhow::Result<Self> {
        let block = pem::parse(text).ok().filter(|block| block.tag() == PRIVATE_TAG);
        let pair = block
            .and_then(|block| Ed25519KeyPair::from_pkcs8(block.contents()).ok())
            .context("it is not an unencrypted Ed25519 private key in PEM")?;
        let spki = pair.public_key().as_der()?.as_ref().to_vec();
        Ok(Self { pair: Arc::new(pair), spki })
    }

    pub fn public_pem(&self) -> String {
        pem_of("PUBLIC KEY", &self.spki)
    }

    pub fn id(&self) -> Digest {
        Digest(Sha256::digest(&self.spki).into())
    }
}

fn pem_of(tag: &str, der: &[u8]) -> String {
    format!("-----BEGIN {tag}-----\n{}\n-----END {tag}-----", BASE64_STANDARD.encode(der))
}

/// The key, and a receipt that lacks only its time and statement.
pub struct Receipts(Option<(ReceiptKey, Receipt<Box<RawValue>>)>);

impl Receipts {
    pub fn new(module: &str, module_sha256: &str, grants: &Grants) -> Self {
        let policies = grants.files.iter().filter(|file| file.signed);
        let blank = |key: ReceiptKey| {
            let receipt = Receipt {
                schema_version: ReceiptVersion::V1,
                key_id: key.id(),
                module: module.into(),
                module_sha256: module_sha256.into(),
                policy_sha256s: policies
                    .map(|file| (file.option_name.clone(), file.sha256.clone()))
                    .collect(),
                issued_at: Timestamp::UNIX_EPOCH,
                statement: Box::default(),
            };
            (key, receipt)
        };
        Self(grants.receipt_key.clone().map(blank))
    }
}

impl wit::Host for Receipts {
    fn sign(&mut self, statement: Vec<u8>) -> wasmtime::Result<Vec<u8>> {
        const UNFIT: Fault = Fault::Misuse("asked to sign what is not a JSON object, or too much");
        let (key, blank) = self.0.as_ref().ok_or(Fault::Misuse("was granted no receipt key"))?;
        if statement.len() > MAX_STATEMENT_BYTES || !statement.starts_with(b"{") {
            return Err(UNFIT.into());
        }
        let payload = Receipt {
            // To the second, so that it is no use as a timing probe.
            issued_at: Timestamp::from_second(Timestamp::now().as_second())?,
            statement: serde_json::from_slice(&statement).map_err(|_| UNFIT)?,
            ..blank.clone()
        };
        let message = canonical::serialize(&payload).map_err(|_| UNFIT)?;
        let signature_b64 = BASE64_STANDARD.encode(key.pair.sign(&message));
        Ok(serde_json::to_vec(&Signed { payload, signature_b64 })?)
    }
}

pub fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    wit::add_to_linker::<_, HasSelf<Receipts>>(linker, |guest| &mut guest.receipts)
}
