//! Plain digests. The host has the CPU's SHA instructions, and WebAssembly does not.

pub fn sha256(message: &[u8]) -> [u8; 32] {
    #[cfg(target_family = "wasm")]
    return crate::wasm::bindings::sealpipe::module::digest::sha256(message)
        .try_into()
        .expect("the host returns 32 bytes");
    #[cfg(not(target_family = "wasm"))]
    return <sha2::Sha256 as sha2::Digest>::digest(message).into();
}
