//! An open segment on disk, so that its events can be acknowledged before it is sealed.
//!
//! - A record is `length, CRC-32, description, LF, compressed bytes`. Its description covers every
//!   record so far, so the records up to any point make a whole segment.
//! - A record that a crash cut short was never acknowledged, and is left out.

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use sealpipe_archive::{Contents, Unsealed};
use sealpipe_core::disk::{Disk, DiskFile, RealDisk, parent};
use sealpipe_core::durable;
use serde::{Deserialize, Serialize};

const EXTENSION: &str = "spool";
const VERSION: u32 = 1;

/// What the events of one segment have in common.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    /// Empty with no retention policy.
    pub class: String,
    pub legal_hold: bool,
}

#[derive(Serialize, Deserialize)]
struct Description<K, C> {
    version: u32,
    kept: K,
    contents: C,
}

pub struct Spool {
    path: PathBuf,
    file: Option<Box<dyn DiskFile>>,
    durable: u64,
}

impl Spool {
    pub fn new(dir: &Path, id: &str) -> Self {
        Self { path: dir.join(id).with_extension(EXTENSION), file: None, durable: 0 }
    }

    /// The record is durable when this succeeds. After a failure it may be given again.
    pub fn append(
        &mut self,
        kept: &Kept,
        contents: &Contents,
        compressed: &[u8],
    ) -> anyhow::Result<()> {
        let mut description =
            serde_json::to_vec(&Description { version: VERSION, kept, contents })?;
        description.push(b'\n');
        let mut crc = crc32fast::Hasher::new();
        [&description, compressed].iter().for_each(|part| crc.update(part));
        let length = u32::try_from(description.len() + compressed.len())?;
        let header = [length, crc.finalize()].map(u32::to_le_bytes);
        self.write([header.as_flattened(), &description, compressed])
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn write(&mut self, parts: [&[u8]; 3]) -> io::Result<()> {
        let mut file = match self.file.take() {
            Some(file) => file,
            None => {
                RealDisk.create_dir(parent(&self.path))?;
                let mut file = RealDisk.open(&self.path)?;
                file.truncate(self.durable)?;
                RealDisk.sync_dir(parent(&self.path))?;
                file
            }
        };
        let mut end = self.durable;
        file.append_all(&mut parts.map(IoSlice::new), &mut end)?;
        file.sync()?;
        file.release_cache(self.durable..end);
        (self.file, self.durable) = (Some(file), end);
        Ok(())
    }

    pub fn remove(&self) -> anyhow::Result<()> {
        match RealDisk.remove(&self.path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => RealDisk.sync_dir(parent(&self.path)),
        }
        .with_context(|| format!("cannot remove {}", self.path.display()))
    }

    /// What an earlier run left unsealed, oldest first.
    pub fn recover(dir: &Path) -> anyhow::Result<Vec<(Self, Kept, Unsealed)>> {
        RealDisk.create_dir(dir)?;
        let mut recovered = Vec::new();
        for path in RealDisk.list(dir)? {
            if is_spool(&path) {
                let read = std::fs::read(&path).map_err(Into::into).and_then(|bytes| {
                    let mut remainder = &bytes[..];
                    let whole = parse(&mut remainder)?;
                    keep_remainder(&path, remainder)?;
                    anyhow::Ok(whole)
                });
                let read = read.with_context(|| format!("cannot recover {}", path.display()))?;
                let spool = Self { path, file: None, durable: 0 };
                match read {
                    Some((kept, unsealed)) => recovered.push((spool, kept, unsealed)),
                    None => spool.remove()?,
                }
            }
        }
        recovered.sort_by_key(|(_, _, unsealed)| unsealed.contents.written[0]);
        Ok(recovered)
    }
}

/// A torn last record was never acknowledged, but one that was damaged later looks the same.
fn keep_remainder(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if bytes.iter().any(|&byte| byte != 0) {
        let copy = path.with_extension("torn");
        durable::replace(&copy, bytes)?;
        let (bytes, kept_in) = (bytes.len(), copy.display());
        tracing::warn!(bytes, %kept_in, "a spool ends in a broken record, as after a crash");
    }
    Ok(())
}

/// Whether a sink left acknowledged events in this folder that it has yet to seal.
pub fn has_unsealed(state_dir: &Path) -> bool {
    RealDisk.list(state_dir).unwrap_or_default().iter().any(|path| is_spool(path))
}

fn is_spool(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == EXTENSION)
}

/// The first record if it is whole, and what follows it.
fn split_record(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (crc, rest) = rest.split_first_chunk()?;
    let (record, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    (record.starts_with(b"{") && crc32fast::hash(record) == u32::from_le_bytes(*crc))
        .then_some((record, rest))
}

/// Moves `bytes` past its whole records.
fn parse(bytes: &mut &[u8]) -> anyhow::Result<Option<(Kept, Unsealed)>> {
    let (mut compressed, mut last) = (Vec::new(), None);
    while let Some((record, rest)) = split_record(bytes) {
        let end = memchr::memchr(b'\n', record).context("a record has no description")?;
        compressed.extend_from_slice(&record[end + 1..]);
        (*bytes, last) = (rest, Some(&record[..end]));
    }
    // A crash can spoil only the last record, so a whole one further on shows other damage.
    let mut descriptions = memchr::memmem::find_iter(bytes, br#"{"version":"#);
    ensure!(
        !descriptions.any(|start| start > 8 && split_record(&bytes[start - 8..]).is_some()),
        "it is damaged, and holds events that were acknowledged\n  fix: restore it, or move it away and accept their loss"
    );
    let Some(last) = last else { return Ok(None) };
    let Description { version, kept, contents }: Description<serde_json::Value, serde_json::Value> =
        serde_json::from_slice(last)?;
    ensure!(version == VERSION, "it has format {version}, and this release reads {VERSION}");
    Ok(Some((
        Kept::deserialize(kept)?,
        Unsealed { compressed, contents: Contents::deserialize(contents)? },
    )))
}

#[test]
fn a_spool_cut_anywhere_keeps_its_whole_records_and_other_damage_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let (mut spool, mut ends) = (Spool::new(dir.path(), "a"), Vec::new());
    let contents = sealpipe_archive::Draft::new(1).unwrap().flush().unwrap().1.clone();
    for events in 1..=3 {
        spool.append(&Kept::default(), &Contents { events, ..contents.clone() }, b"ab\n").unwrap();
        ends.push(spool.durable as usize);
    }
    let bytes = std::fs::read(&spool.path).unwrap();
    for cut in 0..=bytes.len() {
        let whole = ends.iter().filter(|&&end| end <= cut).count();
        for zeros in [0, 64] {
            let got = parse(&mut &[&bytes[..cut], &vec![0; zeros]].concat()[..]).unwrap();
            let got = got.map(|(_, unsealed)| (unsealed.contents.events, unsealed.compressed));
            assert_eq!(got, (whole > 0).then(|| (whole as u64, b"ab\n".repeat(whole))), "{cut}");
        }
    }
    for place in 0..ends[1] {
        let mut damaged = bytes.clone();
        damaged[place] ^= 0x40;
        assert!(parse(&mut &damaged[..]).is_err(), "{place}");
    }
}
