//! All that a module gets from outside. A new instance is a function of these and nothing else.

use std::sync::Arc;

use sealpipe_core::HmacKey;

use crate::{GrantedStore, ReceiptKey};

#[derive(Clone, Default)]
pub struct Grants {
    /// The module's own options, as a JSON object.
    pub options: String,
    pub files: Vec<GrantedFile>,
    pub keys: Vec<GrantedKey>,
    pub stores: Arc<[GrantedStore]>,
    pub receipt_key: Option<ReceiptKey>,
}

#[derive(Clone)]
pub struct GrantedFile {
    pub option_name: String,
    pub path: String,
    pub contents: Vec<u8>,
    /// Lower-case hex.
    pub sha256: String,
    pub signed: bool,
}

#[derive(Clone)]
pub struct GrantedKey {
    pub name: String,
    pub version: String,
    pub key: HmacKey,
}
