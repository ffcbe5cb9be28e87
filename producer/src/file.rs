//! The files that a producer keeps between runs.

use std::io::{self, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;
use zeroize::Zeroizing;

use crate::Error;

pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

pub fn read(path: &Path) -> Result<Zeroizing<Vec<u8>>, Error> {
    std::fs::read(path).map(Zeroizing::new).map_err(failed("read", path))
}

/// serde's own message is left out, since it can quote the file.
pub fn load<T: DeserializeOwned>(path: &Path, kind: &str, fix: &'static str) -> Result<T, Error> {
    serde_json::from_slice(without_bom(&read(path)?))
        .map_err(|_| Error::invalid(format!("{} is not a saved {kind}", path.display()), fix))
}

pub fn replace(path: &Path, contents: &[u8]) -> Result<(), Error> {
    write(path, contents, |file| file.persist(path).map_err(|failure| failure.error))
}

/// Fails if the file exists.
pub fn create(path: &Path, contents: &[u8]) -> Result<(), Error> {
    write(path, contents, |file| file.persist_noclobber(path).map_err(|failure| failure.error))
}

fn write(
    path: &Path,
    contents: &[u8],
    rename: impl FnOnce(NamedTempFile) -> io::Result<std::fs::File>,
) -> Result<(), Error> {
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let steps = || {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        rename(file)?;
        std::fs::File::open(folder)?.sync_all()
    };
    steps().map_err(failed("write", path))
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::File { action, path: path.into(), cause }
}
