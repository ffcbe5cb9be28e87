//! Reads reject records and decrypts what they keep.
//!
//! A file is read only as far as it reached at the start, since a replay may add to it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use age::{DecryptError, Decryptor, Identity, IdentityFile};
use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sealpipe_core::{Kept, Limits, RejectRecord};
use zeroize::Zeroizing;

use super::tally::{Skip, Tally};
use super::{AGE_KEY, OVERSIZED_DIR};
use crate::Config;

/// Room for the largest event in base64.
const MAX_LINE_BYTES: u64 = 4 * Limits::LARGEST_EVENT as u64;
const BOM: &str = "\u{feff}";

pub struct Selection {
    /// With none, the rejects that no sink of the config reads.
    pub files: Vec<PathBuf>,
    /// With none, the key that was made under `data_dir`.
    pub identities: Vec<PathBuf>,
    /// With none, all.
    pub components: Vec<String>,
    pub reasons: Vec<String>,
}

/// The lines of a file that are not blank, less a BOM and line ends.
pub(super) struct Lines {
    pub path: PathBuf,
    reader: BufReader<io::Take<File>>,
    number: u64,
    /// Where the last line starts.
    pub offset: u64,
    end: u64,
}

impl Lines {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_up_to(path, extent(path)?)
    }

    fn open_up_to(path: &Path, extent: u64) -> io::Result<Self> {
        let reader = BufReader::new(File::open(path)?.take(extent));
        Ok(Self { path: path.into(), reader, number: 0, offset: 0, end: 0 })
    }

    pub fn place(&self) -> String {
        format!("{}:{}", self.path.display(), self.number)
    }

    pub fn next(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        loop {
            let mut line = Vec::new();
            let read = (&mut self.reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
            let length =
                read.with_context(|| format!("cannot read {}", self.path.display()))? as u64;
            (self.number, self.offset, self.end) = (self.number + 1, self.end, self.end + length);
            ensure!(length < MAX_LINE_BYTES, "{}: the line is too long", self.place());
            let text = line.strip_prefix(BOM.as_bytes()).unwrap_or(&line);
            let text = text.strip_suffix(b"\n").unwrap_or(text);
            let text = text.strip_suffix(b"\r").unwrap_or(text);
            if length == 0 || !text.trim_ascii().is_empty() {
                return Ok((length > 0).then(|| text.to_vec()));
            }
        }
    }
}

/// A pipe has no length, and is read to its end.
fn extent(path: &Path) -> io::Result<u64> {
    fs::metadata(path).map(|metadata| if metadata.is_file() { metadata.len() } else { u64::MAX })
}

pub struct Rejects {
    /// Last first, each with its extent.
    files: Vec<(PathBuf, u64)>,
    current: Option<Lines>,
    selection: Selection,
    identities: Vec<Box<dyn Identity + Send + Sync>>,
    oversized_dir: PathBuf,
    tally: Tally,
}

impl Rejects {
    pub fn open(config: &Config, mut selection: Selection) -> anyhow::Result<Self> {
        let data_dir = config.data_dir();
        if selection.files.is_empty() {
            let folder = data_dir.join("rejected");
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            let is_records = |path: &PathBuf| path.extension().is_some_and(|end| end == "ndjson");
            selection.files = entries.map(|entry| entry.path()).filter(is_records).collect();
            selection.files.sort();
            ensure!(
                !selection.files.is_empty(),
                "there are no reject records in {}\n  \
                 fix: if a sink reads the `.dropped` outputs, name its files after the config",
                folder.display()
            );
        }
        if selection.identities.is_empty() {
            let stored = data_dir.join("keys").join(format!("{AGE_KEY}.age"));
            ensure!(
                stored.exists(),
                "there is no key to decrypt with\n  \
                 fix: give --identity the secret key of one of `rejects.recipients`"
            );
            selection.identities.push(stored);
        }
        let mut identities = Vec::new();
        for path in &selection.identities {
            let problem = || format!("cannot use {} as an age identity", path.display());
            identities.extend(read_identities(path).with_context(problem)?);
        }
        let measure = |path: &PathBuf| {
            let extent = extent(path).with_context(|| format!("cannot read {}", path.display()))?;
            Ok((path.clone(), extent))
        };
        Ok(Self {
            files: selection.files.iter().rev().map(measure).collect::<anyhow::Result<_>>()?,
            current: None,
            selection,
            identities,
            oversized_dir: data_dir.join(OVERSIZED_DIR),
            tally: Tally::default(),
        })
    }

    pub fn tally(&self) -> Tally {
        self.tally.clone()
    }

    /// Writes each original on a line of its own, with spaces for the line breaks within it.
    pub fn print(mut self, out: &mut dyn Write) -> anyhow::Result<()> {
        let mut part = vec![0; 64 << 10];
        while let Some(record) = self.next()? {
            let mut original = match self.decrypt(&record) {
                Ok(original) => original,
                Err(why) => {
                    self.skip(why);
                    continue;
                }
            };
            while let Ok(length @ 1..) =
                original.read(&mut part).inspect_err(|_| self.skip(Skip::Damaged))
            {
                part.iter_mut()
                    .take(length)
                    .filter(|byte| **byte == b'\n')
                    .for_each(|byte| *byte = b' ');
                out.write_all(&part[..length])?;
            }
            out.write_all(b"\n")?;
        }
        Ok(out.flush()?)
    }

    /// The next selected record.
    pub(super) fn next(&mut self) -> anyhow::Result<Option<RejectRecord>> {
        while let Some(line) = self.next_line()? {
            let record = serde_json::from_slice::<RejectRecord>(&line).ok();
            let allows =
                |wanted: &[String], value: &String| wanted.is_empty() || wanted.contains(value);
            match record.filter(|record| record.schema_version == RejectRecord::FORMAT) {
                None => self.skip(Skip::Malformed),
                Some(record)
                    if allows(&self.selection.components, &record.component)
                        && allows(&self.selection.reasons, &record.reason) =>
                {
                    return Ok(Some(record));
                }
                Some(_) => self.skip(Skip::NotSelected),
            }
        }
        Ok(None)
    }

    /// Counts the record that was read last as left out.
    pub(super) fn skip(&self, why: Skip) {
        self.tally.skip(why, self.current.as_ref().map(Lines::place).unwrap_or_default());
    }

    pub(super) fn decrypt(&self, record: &RejectRecord) -> Result<impl Read + use<>, Skip> {
        let ciphertext: Box<dyn Read> = match &record.original {
            _ if record.size == 0 => return Err(Skip::NoEvent),
            Kept::Withheld(_) => return Err(Skip::Withheld),
            Kept::Inline(text) | Kept::BreakGlass(text) => {
                Box::new(io::Cursor::new(BASE64_STANDARD.decode(text).or(Err(Skip::Damaged))?))
            }
            Kept::File(name) if name.contains('/') => return Err(Skip::Damaged),
            Kept::File(name) => {
                Box::new(File::open(self.oversized_dir.join(name)).or(Err(Skip::Damaged))?)
            }
        };
        let identities = self.identities.iter().map(|identity| &**identity as &dyn Identity);
        let decryptor = Decryptor::new_buffered(BufReader::new(ciphertext));
        decryptor.and_then(|decryptor| decryptor.decrypt(identities)).map_err(|error| match error {
            DecryptError::NoMatchingKeys => Skip::NoKey,
            _ => Skip::Damaged,
        })
    }

    fn next_line(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        loop {
            if let Some(line) = self.current.as_mut().map(Lines::next).transpose()?.flatten() {
                return Ok(Some(line));
            }
            let Some((path, extent)) = self.files.pop() else { return Ok(None) };
            let lines = Lines::open_up_to(&path, extent);
            self.current = Some(lines.with_context(|| format!("cannot read {}", path.display()))?);
        }
    }
}

fn read_identities(path: &Path) -> anyhow::Result<Vec<Box<dyn Identity + Send + Sync>>> {
    let text = Zeroizing::new(fs::read_to_string(path)?);
    let identities = IdentityFile::from_buffer(text.trim_start_matches(BOM).trim().as_bytes())?;
    let identities = identities.into_identities()?;
    ensure!(!identities.is_empty(), "it holds no AGE-SECRET-KEY line");
    Ok(identities)
}
