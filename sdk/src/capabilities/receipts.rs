//! Signed statements. The key stays in the host, which signs only payloads that it wrote itself.

/// Takes a JSON object, and returns `{payload, signature_b64}`. The payload names the module, its
/// policies and the time, and holds the object as `statement`.
#[cfg(target_family = "wasm")]
pub fn sign(statement: &[u8]) -> Vec<u8> {
    crate::wasm::bindings::sealpipe::module::receipts::sign(statement)
}

/// A unit test has no host and no key, so its payload holds only `statement`, and is not signed.
#[cfg(not(target_family = "wasm"))]
pub fn sign(statement: &[u8]) -> Vec<u8> {
    [br#"{"payload":{"statement":"#, statement, br#"},"signature_b64":""}"#].concat()
}
