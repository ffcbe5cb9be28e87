//! Keyed digests. A module names the key; its bytes stay in the host.

/// HMAC-SHA256 under one of the manifest's `keys`.
#[cfg(target_family = "wasm")]
pub fn sha256(key_name: &str, message: &[u8]) -> [u8; 32] {
    let digest = crate::wasm::bindings::sealpipe::module::hmac::sha256(key_name, message);
    digest.try_into().expect("the host returns 32 bytes")
}

/// HMAC-SHA256 under one of the manifest's `keys`. In unit tests every key is [`crate::testkit::KEY`].
#[cfg(not(target_family = "wasm"))]
pub fn sha256(_key_name: &str, message: &[u8]) -> [u8; 32] {
    use ::hmac::{Hmac, KeyInit, Mac};
    let key = Hmac::<sha2::Sha256>::new_from_slice(crate::testkit::KEY)
        .expect("HMAC takes a key of any length");
    key.chain_update(message).finalize().into_bytes().into()
}
