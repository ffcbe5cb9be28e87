//! The built-in modules. `cargo xtask modules` makes them from the crates under `transforms/`.

static BUILT_IN: &[BuiltIn] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));

pub struct BuiltIn {
    name: &'static str,
    pub wasm: &'static [u8],
    /// Taken at build time, so that a start with a warm compile cache never reads the code.
    pub sha256: [u8; 32],
    schema: &'static str,
}

pub fn names() -> impl Iterator<Item = &'static str> {
    BUILT_IN.iter().map(|module| module.name)
}

pub fn find(name: &str) -> Option<&'static BuiltIn> {
    BUILT_IN.iter().find(|module| module.name == name)
}

pub fn get(name: &str) -> Option<&'static [u8]> {
    Some(find(name)?.wasm)
}

/// The JSON Schema of a module's own options, which `cargo xtask reference` writes.
pub fn schema(name: &str) -> Option<&'static str> {
    Some(find(name)?.schema)
}
