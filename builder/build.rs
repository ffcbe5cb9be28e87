//! Embeds the sources of the SDK and of the crates that it needs, for `sealpipe module new`.

use std::path::Path;
use std::{env, fs, io};

const CRATES: [&str; 3] = ["sdk", "json", "search"];

fn main() -> io::Result<()> {
    let workspace = env::current_dir()?.join("..");
    let mut entries = Vec::new();
    for name in CRATES {
        println!("cargo::rerun-if-changed=../{name}");
        list(&workspace, Path::new(name), &mut entries)?;
    }
    entries.sort();
    let out_dir = env::var_os("OUT_DIR").expect("cargo sets it");
    fs::write(Path::new(&out_dir).join("sdk.rs"), format!("&[{}]", entries.concat()))
}

fn list(workspace: &Path, dir: &Path, entries: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(workspace.join(dir))? {
        let entry = entry?;
        let (name, path) = (dir.join(entry.file_name()), entry.path());
        if path.is_dir() {
            list(workspace, &name, entries)?;
        } else if name
            .extension()
            .is_some_and(|kind| ["rs", "toml", "wit"].iter().any(|known| kind == *known))
        {
            entries.push(format!("({name:?}, include_str!({path:?})),"));
        }
    }
    Ok(())
}
