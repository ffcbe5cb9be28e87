//! Signature verification.

/// Strict Ed25519: no small-order key or commitment, and no malleable encoding.
#[cfg(target_family = "wasm")]
pub fn verify_ed25519(public_key: &[u8; 32], message: &[u8], signature: &[u8; 64]) -> bool {
    use crate::wasm::bindings::sealpipe::module::signatures::{Check, verify_ed25519};
    verify_ed25519(&[Check {
        public_key: public_key.into(),
        message: message.into(),
        signature: signature.into(),
    }]) == [true]
}

/// Strict Ed25519: no small-order key or commitment, and no malleable encoding.
#[cfg(not(target_family = "wasm"))]
pub fn verify_ed25519(public_key: &[u8; 32], message: &[u8], signature: &[u8; 64]) -> bool {
    let key = ed25519_dalek::VerifyingKey::from_bytes(public_key);
    key.and_then(|key| key.verify_strict(message, &signature.into())).is_ok()
}

/// ECDSA over the message's SHA-256. The key is an uncompressed point, and the signature is DER.
#[cfg(target_family = "wasm")]
pub fn verify_p256(public_key: &[u8; 65], message: &[u8], signature: &[u8]) -> bool {
    use crate::wasm::bindings::sealpipe::module::signatures::{Check, verify_p256};
    verify_p256(&[Check {
        public_key: public_key.into(),
        message: message.into(),
        signature: signature.into(),
    }]) == [true]
}

/// ECDSA over the message's SHA-256. The key is an uncompressed point, and the signature is DER.
#[cfg(all(not(target_family = "wasm"), feature = "native-p256"))]
pub fn verify_p256(public_key: &[u8; 65], message: &[u8], signature: &[u8]) -> bool {
    use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
    UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, public_key).verify(message, signature).is_ok()
}
