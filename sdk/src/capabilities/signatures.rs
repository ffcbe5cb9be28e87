//! Signature verification.

/// A public key, a message and its signature.
pub type Ed25519Check<'a> = (&'a [u8; 32], &'a [u8], &'a [u8; 64]);

/// Strict Ed25519: no small-order key or commitment, and no malleable encoding.
pub fn verify_ed25519(public_key: &[u8; 32], message: &[u8], signature: &[u8; 64]) -> bool {
    verify_each_ed25519(&[(public_key, message, signature)]) == [true]
}

/// The same verdicts as [`verify_ed25519`] gives, at less cost for each.
#[cfg(target_family = "wasm")]
pub fn verify_each_ed25519(checks: &[Ed25519Check<'_>]) -> Vec<bool> {
    use crate::wasm::bindings::sealpipe::module::signatures::{Check, verify_ed25519};
    // Larger requests save nothing more, and their copies would leave the cache.
    const PER_REQUEST: usize = 64;
    let check = |&(public_key, message, signature): &Ed25519Check<'_>| Check {
        public_key: public_key.into(),
        message: message.into(),
        signature: signature.into(),
    };
    let request = |checks: &[_]| verify_ed25519(&checks.iter().map(check).collect::<Vec<_>>());
    checks.chunks(PER_REQUEST).flat_map(request).collect()
}

/// The same verdicts as [`verify_ed25519`] gives, at less cost for each.
#[cfg(not(target_family = "wasm"))]
pub fn verify_each_ed25519(checks: &[Ed25519Check<'_>]) -> Vec<bool> {
    let holds = |&(public_key, message, signature): &Ed25519Check<'_>| {
        let key = ed25519_dalek::VerifyingKey::from_bytes(public_key);
        key.and_then(|key| key.verify_strict(message, &signature.into())).is_ok()
    };
    checks.iter().map(holds).collect()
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
