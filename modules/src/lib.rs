//! The built-in modules. `cargo xtask modules` makes them from the crates under `transforms/`.

static BUILT_IN: &[(&str, &[u8], &str)] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));

pub fn names() -> impl Iterator<Item = &'static str> {
    BUILT_IN.iter().map(|(name, ..)| *name)
}

pub fn get(name: &str) -> Option<&'static [u8]> {
    BUILT_IN.iter().find(|(built_in, ..)| *built_in == name).map(|(_, wasm, _)| *wasm)
}

/// The JSON Schema of a module's own options, which `cargo xtask reference` writes.
pub fn schema(name: &str) -> Option<&'static str> {
    BUILT_IN.iter().find(|(built_in, ..)| *built_in == name).map(|(.., schema)| *schema)
}
