//! Embeds each `NAME.wasm` of this folder, and the `NAME.schema.json` beside it.

use std::path::Path;
use std::{env, fs, io};

use sha2::{Digest, Sha256};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=.");
    let mut entries = Vec::new();
    for entry in fs::read_dir(env::current_dir()?)? {
        let path = entry?.path();
        if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".wasm")) {
            let schema = path.with_extension("schema.json");
            if !schema.exists() {
                println!("cargo::error={name} has no schema; run `cargo xtask reference {name}`");
            }
            let sha256: [u8; 32] = Sha256::digest(fs::read(&path)?).into();
            entries.push(format!(
                "BuiltIn {{ name: {name:?}, wasm: include_bytes!({path:?}), sha256: {sha256:?}, schema: include_str!({schema:?}) }},"
            ));
        }
    }
    entries.sort();
    let out_dir = env::var_os("OUT_DIR").expect("cargo sets it");
    fs::write(Path::new(&out_dir).join("built_in.rs"), format!("&[{}]", entries.concat()))
}
