//! Bounded reads, atomic writes, and where a file's signatures are kept.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Cause, Refusal};

/// The limit on a module, a document, or any other file that is signed.
pub(crate) const MAX_SIGNED_BYTES: u64 = 256 << 20;
/// The limit on a key, a bundle, a trusted root or a registry's manifest.
pub(crate) const MAX_METADATA_BYTES: u64 = 4 << 20;
pub(crate) const MAX_SIGNATURES: usize = 32;

const BUNDLE_SUFFIX: &str = ".sigstore.json";

/// Reads a file that is to be signed or verified.
pub fn read_signable(path: &Path) -> Result<Vec<u8>, Refusal> {
    read(path, MAX_SIGNED_BYTES)
}

/// Reads a key, a bundle or other small text, without the byte order mark that editors add.
pub(crate) fn read_text(path: &Path) -> Result<Vec<u8>, Refusal> {
    let mut text = read(path, MAX_METADATA_BYTES)?;
    if text.starts_with("\u{feff}".as_bytes()) {
        text.drain(..3);
    }
    Ok(text)
}

fn read(path: &Path, limit: u64) -> Result<Vec<u8>, Refusal> {
    let contents = || {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        read_at_most(file, size, limit)
    };
    let unreadable = |error| {
        Cause::Unreadable
            .because(format!("cannot be read: {error}"), "check the path and its permissions")
    };
    contents()
        .map_err(unreadable)
        .and_then(|bytes| bytes.ok_or_else(|| too_large(limit)))
        .map_err(|refusal| refusal.about(path.display()))
}

/// `None` past `limit`. `announced` is the size that the source claims, or 0.
pub(crate) fn read_at_most(
    source: impl Read,
    announced: u64,
    limit: u64,
) -> io::Result<Option<Vec<u8>>> {
    if announced > limit {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(announced as usize);
    source.take(limit + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= limit).then_some(bytes))
}

pub(crate) fn too_large(limit: u64) -> Refusal {
    Cause::TooLarge.because(
        format!("larger than the limit of {} MiB", limit >> 20),
        "check that this is the right file",
    )
}

pub(crate) fn too_many_signatures() -> Refusal {
    Cause::TooLarge.because(
        format!("has more than {MAX_SIGNATURES} signatures"),
        "remove the signatures that are no longer needed",
    )
}

pub(crate) fn unwritable(path: &Path, error: io::Error) -> Refusal {
    Cause::Unwritable
        .because(
            format!("cannot be written: {error}"),
            "check the folder's permissions and free space",
        )
        .about(path.display())
}

/// Write, fsync, rename, fsync the folder: a crash leaves the old file or the new one, whole.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> Result<(), Refusal> {
    let write = || {
        let folder = folder_of(path);
        fs::create_dir_all(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| unwritable(path, error))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(suffix);
    name.into()
}

/// `FILE.sigstore.json`.
pub fn default_bundle_path(file: &Path) -> PathBuf {
    with_suffix(file, BUNDLE_SUFFIX)
}

/// The bundles that exist for `file`: `FILE.sigstore.json`, then each `FILE.LABEL.sigstore.json`.
pub fn signature_files(file: &Path) -> Vec<PathBuf> {
    let prefix = with_suffix(Path::new(file.file_name().unwrap_or_default()), ".");
    let is_labelled = |name: &OsString| {
        name.as_encoded_bytes()
            .strip_prefix(prefix.as_os_str().as_encoded_bytes())
            .is_some_and(|rest| rest.ends_with(BUNDLE_SUFFIX.as_bytes()))
    };
    // A folder that cannot be listed can only hide signatures, which fails closed.
    let entries = fs::read_dir(folder_of(file)).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name()).filter(is_labelled);
    let mut bundles: Vec<_> = names.map(|name| file.with_file_name(name)).collect();
    bundles.sort();
    let default = default_bundle_path(file);
    if default.exists() {
        bundles.insert(0, default);
    }
    bundles
}
